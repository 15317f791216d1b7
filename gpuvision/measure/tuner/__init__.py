"""Amortised tuning: every real call runs one candidate, and is that candidate's measurement.

A strategy is a file with one function, `propose(space, start, scores, rng)`. It only proposes; `tuning.py`
measures, compares and decides.
"""

from gpuvision.measure.tuner.trials import Trial
from gpuvision.measure.tuner.tuning import Tuning

__all__ = ["Trial", "Tuning"]

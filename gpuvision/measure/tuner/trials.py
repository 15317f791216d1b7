"""Comparing calls of different lengths fairly.

Time a frame would not do: every call has a fixed cost, so short calls look slow whatever their setting.
Each trial is compared with the default's calls of about the same length instead.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

ALIKE = 1.5  # calls whose lengths differ by less than this factor are compared


@dataclass(frozen=True)
class Trial:
    knobs: dict[str, int]
    frames: int
    seconds: float


def relative_times(trials: Sequence[Trial], default: Mapping[str, int]) -> list[float]:
    usual = [trial for trial in trials if trial.knobs == default]
    growth = _growth(usual)

    @cache
    def alike(frames: int) -> list[float]:
        """The default's times, each scaled to this length."""
        near = [trial for trial in usual if 1 / ALIKE <= trial.frames / frames <= ALIKE]
        return sorted(trial.seconds * (frames / trial.frames) ** growth for trial in near)

    def score(trial: Trial) -> float:
        others = list(alike(trial.frames))
        if trial.knobs == default:
            others.remove(trial.seconds)  # or a lone call would seem to have no noise
        return trial.seconds / statistics.median(others) if others else math.nan

    return list(map(score, trials))


def _growth(trials: Sequence[Trial]) -> float:
    """The power of a call's length that its time follows: 1 if it is all work, 0 if all fixed cost."""
    lengths = [math.log(trial.frames) for trial in trials]
    if not trials or max(lengths) - min(lengths) < math.log(ALIKE):
        return 1.0
    slope = statistics.linear_regression(lengths, [math.log(trial.seconds) for trial in trials]).slope
    return min(max(slope, 0.0), 1.0)

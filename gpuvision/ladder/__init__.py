"""`gv.optimize`: take a pipeline through the stages, checking and timing each."""

from gpuvision.ladder.climbing import optimize
from gpuvision.ladder.payback import specialization
from gpuvision.ladder.rungs import Goal, Ladder, Rung

__all__ = ["Goal", "Ladder", "Rung", "optimize", "specialization"]

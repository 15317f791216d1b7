"""`gv.optimize`: take a pipeline through the stages, checking and timing each."""

from gpuvision.ladder.climbing import optimize
from gpuvision.ladder.goal import Goal
from gpuvision.ladder.payback import specialization
from gpuvision.ladder.rungs import Rung
from gpuvision.ladder.table import Ladder

__all__ = ["Goal", "Ladder", "Rung", "optimize", "specialization"]

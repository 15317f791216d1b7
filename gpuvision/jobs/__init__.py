"""Long runs that write to files as they go, and carry on after an interruption."""

from gpuvision.jobs.each import run_each
from gpuvision.jobs.running import run_to_file

__all__ = ["run_each", "run_to_file"]

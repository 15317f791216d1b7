"""What a camera asks of a program, and the rules that judge a measurement by it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpuvision.run.report import Report

NOISE = 1.03  # a stage must win by this much, since two timings of one program differ by about that
HEADROOM = 1.1  # a machine's speed drifts, and a stream with nothing to spare never makes up for a pause
MOST_LATE = 0.01  # of the frames


@dataclass(frozen=True)
class Trial:
    """One program, measured."""

    fps: float  # with frames always waiting, as from a file
    live_fps: float  # the most that its stream takes
    replay: Report  # with frames arriving at the camera's rate

    @classmethod
    def from_saved(cls, stage: Mapping[str, Any]) -> "Trial":
        """From `Ladder.to_dict`. Some files have no live rate."""
        replay = Report(**stage["replay"], deadline_us=None, hardware="", histogram=())
        return cls(stage["fps"], stage.get("live_fps", stage["fps"]), replay)


@dataclass(frozen=True)
class Goal:
    fps: float | None = None
    deadline_us: float | None = None

    def lag(self, trial: Trial) -> str:
        """Why it does not keep up with the camera. Empty if it does."""
        if self.fps is None:
            return ""
        if trial.replay.dropped:
            return "drops frames"
        if trial.replay.fell_behind or trial.live_fps < self.fps:
            return "falls behind"
        return "lacks headroom" if trial.live_fps < HEADROOM * self.fps else ""

    def is_in_time(self, trial: Trial) -> bool:
        """In the replay, nothing was dropped and 99% of the frames met the deadline."""
        report = trial.replay
        return self.deadline_us is None or (not report.dropped and report.late <= MOST_LATE * report.frames)

    def failure(self, trial: Trial) -> str:
        """Why it does not meet the goal. Empty if it does."""
        return self.lag(trial) or ("" if self.is_in_time(trial) else "is late")

    def objection(self, trial: Trial, rival: Trial) -> str:
        """Why it does not beat its rival. Empty if it does.

        First the camera's rate, then the deadline, then speed. If neither is in time, the less late wins.
        """
        ours, theirs = ((not self.lag(each), not self.failure(each)) for each in (trial, rival))
        if ours != theirs:
            return "" if ours > theirs else self.failure(trial)
        if ours == (True, False):
            return "" if trial.replay.p99_us * NOISE < rival.replay.p99_us else "is late"
        if trial.fps > rival.fps * NOISE:
            return ""
        return "is slower" if trial.fps * NOISE < rival.fps else "is no faster"

    def delay(self, trial: Trial) -> tuple[bool, float]:
        """Least for the program to give a live camera, of those that keep up."""
        return not self.is_in_time(trial), trial.replay.p50_us

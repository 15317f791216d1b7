"""A recording's one clock. A reader reports what its file says, as a `Timing`, and decides nothing.

    recorded times (ms)   0   2   4      10  12       the header says 1,000 frames a second
    frame_numbers         0   2   4      10  12       so frame_step is 2, and two saved frames are missing

Recorded times come before a header's rate. Where they settle nothing, the user has to say.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuvision.io.errors import RecordingError

SPACINGS = ("even", "counted")
AT_ONCE = 2**16  # times that are in memory together
SAMPLE = 1024  # the rate is measured on this many frames, so that it takes no longer for a long file
JITTER = 0.2  # of a frame's period: how far a stamp may be from where a steady camera would have put it
DRIFT = (
    1e-3  # a camera's period is a whole number of its own ticks, so its true rate is this near the set one
)

PerFrame = Callable[[np.ndarray], np.ndarray]  # from frames' indices


@dataclass(frozen=True)
class Timing:
    """All that a file says about time. Any of it may be absent."""

    fps: float | None = None
    seconds: PerFrame | None = None  # the time recorded with each frame
    numbers: PerFrame | None = None  # the camera's own count
    step: int | None = 1  # between saved frames' numbers; None if only the times can show it
    first: int = 0  # where a count that comes from the times starts, in steps
    has_trigger: bool = False  # or else time starts at the first frame
    rate_doubt: str = ""  # why the rate is unknown, though the file speaks of one
    count_doubt: str = ""  # why frames may be missing, or `numbers` may be no count

    def of(self, stored: np.ndarray) -> "Timing":
        """For a recording of only these frames."""
        seconds, numbers = self.seconds, self.numbers
        return replace(
            self,
            seconds=seconds and (lambda indices: seconds(stored[indices])),
            numbers=numbers and (lambda indices: numbers(stored[indices])),
        )

    def counted_by(self, numbers: np.ndarray) -> "Timing":
        """With this count for each frame."""
        steps = np.diff(numbers := numbers.astype(np.int64))
        if (steps < 1).any():
            return replace(self, count_doubt="its frames' numbers do not rise")
        return replace(self, numbers=numbers.take, step=int(np.gcd.reduce(steps)) or 1)


class Pace(NamedTuple):
    fps: float | None
    step: int
    period: float | None = None  # seconds between saved frames, if the count comes from the times
    doubt: str = ""


class Clock:
    """It answers for a `Recording`, whose members of the same names say what each means.

    `fps` and `spacing` are what the user told `gv.open`.
    """

    def __init__(
        self, path: Path, count: int, said: Timing, fps: float | None = None, spacing: str | None = None
    ) -> None:
        self._path, self._count, self._given_fps, self._spacing = path, count, fps, spacing
        self._said = said if 0 < (said.fps or 0) < math.inf else replace(said, fps=None)
        self._last_read = (
            0,
            np.empty(0),
        )  # a run asks for the same times twice: for its gaps, and for its table

    @property
    def fps(self) -> float | None:
        return self._given_fps or self._pace.fps

    @property
    def frame_step(self) -> int:
        self._refuse(self._doubt)
        return self._pace.step

    @property
    def has_frame_numbers(self) -> bool:
        return not self._doubt

    @property
    def has_times(self) -> bool:
        return self._is_recorded or (self.fps is not None and not self._doubt)

    @property
    def timestamps(self) -> np.ndarray | None:
        is_stated = self._is_recorded or (self._said.has_trigger and not self._given_fps)
        return self.times() if is_stated and self.has_times else None

    def frame_numbers(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        self._refuse(self._doubt)
        indices = np.arange(*slice(start, stop).indices(self._count), dtype=np.int64)
        if self._spacing == "even":
            return indices
        if self._said.numbers:
            return self._said.numbers(indices)
        places, missing = self._gaps or (indices[:0], np.zeros(1, np.int64))
        return (self._said.first + indices + missing[places.searchsorted(indices)]) * self._pace.step

    def times(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        if self._is_recorded:
            wanted = range(self._count)[start:stop]
            zero = 0 if self._said.has_trigger else self._ends[0]
            return self._seconds(wanted.start, wanted.start + len(wanted)) - zero
        if not self.fps and self._said.rate_doubt:
            self._refuse(f"{self._said.rate_doubt}. Give the camera's rate with gv.open(path, fps=...).")
        is_from_trigger = self._said.has_trigger and not (self._given_fps or self._spacing == "even")
        zero = 0 if is_from_trigger else self.frame_numbers(0, 1)
        return (self.frame_numbers(start, stop) - zero) / (self.fps or math.nan)

    def _refuse(self, doubt: str) -> None:
        if doubt:
            raise RecordingError(f"{self._path} does not settle its frames' times: {doubt}")

    @property
    def _is_recorded(self) -> bool:
        return not self._given_fps and self._has_seconds

    @cached_property
    def _ends(self) -> np.ndarray:
        """The first and last frames' recorded times, or NaN."""
        seconds = self._said.seconds
        return seconds(np.array([0, self._count - 1])) if seconds and self._count else np.full(2, np.nan)

    @property
    def _has_seconds(self) -> bool:
        """False too if the file has only room for times, and they stand still."""
        first, last = self._ends
        return math.isfinite(last - first) and bool(last != first or self._count == 1)

    def _seconds(self, start: int, stop: int) -> np.ndarray:
        assert self._said.seconds
        first, seconds = self._last_read
        if not first <= start <= stop <= first + len(seconds):
            first, seconds = start, self._said.seconds(np.arange(start, stop))
            self._last_read = first, seconds
        return seconds[start - first : stop - first]

    @cached_property
    def _doubt(self) -> str:
        """Why the frames have no numbers, and what the user can say."""
        even = 'If the frames are evenly spaced and none is missing, give gv.open(path, spacing="even").'
        said, step = self._said, self._pace.step
        if self._spacing == "even":
            return ""
        if said.count_doubt and not (said.numbers and self._spacing):
            counted = ' If the numbers are the camera\'s count, give spacing="counted".'
            return f"{said.count_doubt}. {even}{counted if said.numbers else ''}"
        if step > 1 and not self._spacing and self._given_fps not in (None, self._pace.fps):
            return (
                f"one frame in {step} was saved. If {self._given_fps:g} is the camera's rate, give "
                'gv.open(path, spacing="counted"), and if it is that of the saved frames, spacing="even".'
            )
        # A rate from the user replaces times that make no sense.
        if (self._pace.doubt or (self._pace.period and not self._gaps)) and not self._given_fps:
            return f"{self._pace.doubt or 'its recorded times change pace on the way'}. {even}"
        return ""

    @cached_property
    def _pace(self) -> Pace:
        said, ends = self._said, np.array([0, self._count - 1])
        step = 1 if self._spacing == "even" else said.step or 1
        if not self._has_seconds or self._count < 2:
            return Pace(said.fps and said.fps * (step / (said.step or 1)), step)
        if self._spacing == "even" or said.numbers:  # the count is known, and only the rate is not
            counts = said.numbers(ends) if said.numbers and self._spacing != "even" else ends
            fps = float(np.diff(counts)[0] / np.diff(self._ends)[0])
            return Pace(_rounded(fps) if fps > 0 else None, step)
        return _measure(np.diff(self._seconds(0, min(self._count, SAMPLE))), said)

    @cached_property
    def _gaps(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The frames that a gap follows, and how many saved frames are missing before and after each."""
        if not self._pace.period:
            return None
        places, missing = [], [np.zeros(1, np.int64)]
        for start in range(0, self._count - 1, AT_ONCE):
            intervals = np.diff(self._seconds(start, min(start + AT_ONCE + 1, self._count)))
            if (periods := _whole(intervals / self._pace.period, JITTER)) is None:
                return None
            places.append(start + np.flatnonzero(periods > 1))
            missing.append(periods[periods > 1] - 1)
        return np.concatenate(places), np.concatenate(missing).cumsum()


def _measure(intervals: np.ndarray, said: Timing) -> Pace:
    """The steady camera that gives these intervals between frames, if there is one."""
    if not (intervals > 0).all():
        return Pace(None, 1, doubt="its recorded times do not rise")
    irregular = f"its recorded times are irregular, from {intervals.min():g} to {intervals.max():g} s apart"
    periods = _whole(intervals * (said.fps or 0), JITTER / 10)
    # Times that are exact in the stated rate. But intervals of 9, 10 and 11 are jitter, and no count.
    if periods is not None and periods.min() * JITTER < (said.step or np.gcd.reduce(periods)):
        periods //= np.gcd.reduce(periods)
    else:
        shortest = intervals[intervals < 1.5 * intervals.min()]
        periods = _whole(intervals / shortest.mean(), JITTER)
        if periods is None or 4 * len(shortest) < len(
            intervals
        ):  # a few short ones are stamps that came late
            return Pace(None, 1, doubt=irregular)
    period = float(intervals.sum() / periods.sum())
    ratio = period * (said.fps or 0)
    step = said.step or max(round(ratio), 1)
    uncertainty = np.ptp(intervals / period - periods) / periods.sum()
    if abs(ratio / step - 1) <= DRIFT + uncertainty:
        return Pace(said.fps, step, period)
    return Pace(_rounded(1 / period), 1, period)


def _whole(periods: np.ndarray, tolerance: float) -> np.ndarray | None:
    """Each as a whole number from 1, or None if one is not. In a long pause, a period more is no matter."""
    whole = np.rint(periods)
    is_near = np.abs(periods - whole) <= tolerance * np.maximum(whole / 10, 1)
    return whole.astype(np.int64) if (is_near & (whole >= 1) & (whole < 2**53)).all() else None


def _rounded(fps: float) -> float:
    """So that times a millisecond apart give 1000, and not 999.9999999999."""
    return float(f"{fps:.10g}")

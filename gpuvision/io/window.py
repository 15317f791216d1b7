"""Running on part of a recording: a range of frames that stays on disk, and the rows to keep of it."""

from concurrent.futures import Executor, Future
from typing import Any

import numpy as np

from gpuvision.io.statistics import EVERY_ROW, Statistics


class Window(Statistics):
    """Frames `start` to `stop` of anything sliceable, numbered from 0, for a pipeline to run on.

    It keeps the whole recording's clock, and `start` is its first frame's index there. See `Recording`.
    Given a `reader`, it fetches the next frames on that while the last are being worked on.

    Example: `sparks.run(Window(gv.open("run7.cine"), 1_000_000, 2_000_000))`
    """

    def __init__(self, frames: Any, start: int, stop: int, reader: Executor | None = None) -> None:
        self._frames = frames
        self._numbers = range(len(frames))[start:stop]
        self._reader = reader
        self._ahead: dict[range, Future[np.ndarray]] = {}
        self.start: int = self._numbers.start + (frames.start if isinstance(frames, Window) else 0)
        self.shape = (len(self._numbers), *frames.shape[1:])
        self.dtype = frames.dtype
        self.is_read_in_order = getattr(frames, "is_read_in_order", False)
        self.is_thread_safe = reader is None and getattr(frames, "is_thread_safe", False)
        self.can_read_into = getattr(frames, "can_read_into", False)

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def fps(self) -> float | None:
        return getattr(self._frames, "fps", None)

    @property
    def frame_step(self) -> int:
        return getattr(self._frames, "frame_step", 1)

    @property
    def has_frame_numbers(self) -> bool:
        return getattr(self._frames, "has_frame_numbers", True)

    @property
    def has_times(self) -> bool:
        return getattr(self._frames, "has_times", self.fps is not None)

    @property
    def timestamps(self) -> np.ndarray | None:
        return None if getattr(self._frames, "timestamps", None) is None else self.times()

    def frame_numbers(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        wanted = self._numbers[start:stop]
        if hasattr(self._frames, "frame_numbers"):
            return self._frames.frame_numbers(wanted.start, wanted.stop)
        return np.arange(wanted.start, wanted.stop, dtype=np.int64)

    def times(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        wanted = self._numbers[start:stop]
        if callable(getattr(self._frames, "times", None)):
            return self._frames.times(wanted.start, wanted.stop)
        return self.frame_numbers(start, stop) / (self.fps or np.nan)

    def lend(self, start: int, stop: int, wanted: slice = EVERY_ROW) -> np.ndarray:
        numbers = self._numbers[start:stop]
        if self._reader is None and isinstance(self._frames, Statistics):
            return self._frames.lend(numbers.start, numbers.stop, wanted)
        return self[start:stop]

    def read_into(self, out: np.ndarray, first: int, threads: Executor) -> None:
        """As `Recording.read_into`."""
        self._frames.read_into(out, self._numbers[first], threads)

    def __getitem__(self, key: int | slice) -> np.ndarray:
        wanted = self._numbers[key]
        if isinstance(wanted, int):
            return self._frames[wanted]
        fetched = self._ahead.pop(wanted, None)
        frames = self._read(wanted) if fetched is None else fetched.result()
        following = range(wanted.stop, min(wanted.stop + len(wanted), self._numbers.stop))
        if self._reader is not None and following:
            self._ahead = {following: self._reader.submit(self._read, following)}
        return frames

    def _read(self, numbers: range) -> np.ndarray:
        stop = None if numbers.stop < 0 else numbers.stop  # going backwards to frame 0
        return self._frames[numbers.start : stop : numbers.step] if numbers else self._frames[:0]

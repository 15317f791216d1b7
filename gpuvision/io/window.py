"""Running on part of a recording: a range of frames that stays on disk, and the rows to keep of it."""

from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any

import numpy as np

from gpuvision.io.statistics import EVERY_ROW, Pieces, Statistics


class Window(Statistics):
    """Frames `start` to `stop` of anything sliceable, numbered from 0, for a pipeline to run on.

    It keeps the whole recording's clock, and `start` is its first frame's index there. See `Recording`.
    Given a `reader`, it fetches the next frames on that while the last are being worked on.

    Example: `sparks.run(Window(gv.open("run7.cine"), 1_000_000, 2_000_000))`
    """

    def __init__(self, frames: Any, start: int, stop: int, reader: Executor | None = None) -> None:
        self.whole = frames
        self.indices = range(len(frames))[start:stop]
        self._reader = reader
        self._ahead: dict[range, Future[np.ndarray]] = {}
        self.start: int = self.indices.start + (frames.start if isinstance(frames, Statistics) else 0)
        self.shape = (len(self.indices), *frames.shape[1:])
        self.dtype = frames.dtype
        self.is_read_in_order = getattr(frames, "is_read_in_order", False)
        self.is_read_once = getattr(frames, "is_read_once", False)
        self.is_thread_safe = reader is None and getattr(frames, "is_thread_safe", False)
        self.can_lend = reader is None and getattr(frames, "can_lend", False)
        self.can_read_into = getattr(frames, "can_read_into", False)

    def __len__(self) -> int:
        return len(self.indices)

    def sources(self) -> list[Path]:
        return self.whole.sources() if hasattr(self.whole, "sources") else []

    @property
    def fps(self) -> float | None:
        return getattr(self.whole, "fps", None)

    @property
    def frame_step(self) -> int:
        return getattr(self.whole, "frame_step", 1)

    @property
    def has_frame_numbers(self) -> bool:
        return getattr(self.whole, "has_frame_numbers", True)

    @property
    def has_times(self) -> bool:
        return getattr(self.whole, "has_times", self.fps is not None)

    @property
    def timestamps(self) -> np.ndarray | None:
        return None if getattr(self.whole, "timestamps", None) is None else self.times()

    def frame_numbers(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        wanted = self.indices[start:stop]
        if hasattr(self.whole, "frame_numbers"):
            return self.whole.frame_numbers(wanted.start, wanted.stop)
        return np.arange(wanted.start, wanted.stop, dtype=np.int64)

    def times(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        wanted = self.indices[start:stop]
        if callable(getattr(self.whole, "times", None)):
            return self.whole.times(wanted.start, wanted.stop)
        return self.frame_numbers(start, stop) / (self.fps or np.nan)

    def lend(self, start: int, stop: int, most: int, wanted: slice = EVERY_ROW) -> Pieces:
        numbers = self.indices[start:stop]
        if self.can_lend:
            return self.whole.lend(numbers.start, numbers.stop, most, wanted)
        return super().lend(start, stop, most)

    def read_into(self, out: np.ndarray, first: int, threads: Executor) -> None:
        """As `Recording.read_into`."""
        self.whole.read_into(out, self.indices[first], threads)

    def __getitem__(self, key: int | slice) -> np.ndarray:
        wanted = self.indices[key]
        if isinstance(wanted, int):
            return self.whole[wanted]
        fetched = self._ahead.pop(wanted, None)
        frames = self._read(wanted) if fetched is None else fetched.result()
        following = range(wanted.stop, min(wanted.stop + len(wanted), self.indices.stop))
        if self._reader is not None and following:
            self._ahead = {following: self._reader.submit(self._read, following)}
        return frames

    def _read(self, numbers: range) -> np.ndarray:
        stop = None if numbers.stop < 0 else numbers.stop  # going backwards to frame 0
        return self.whole[numbers.start : stop : numbers.step] if numbers else self.whole[:0]

"""Stretches of a file's bytes, for any number of threads."""

import os
import struct
import threading
import weakref
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpuvision.io import mapping, recycling
from gpuvision.io.errors import RecordingError

BLOCK_BYTES = 2**22  # small enough to be still in the processor's cache when it is used
WINDOW_BYTES = 2**26  # that are mapped together
LONGEST_GAP = 2**14  # reading past this many unwanted bytes is quicker than another call
# Reading a few bytes here and there leaves a file cached in small pages, and then every later read is slow.
LONGEST_MAPPED_GAP = 2**20
SHORTEST_RUN = 16  # values; for fewer, a call each is quicker
CAN_READ_ANYWHERE = hasattr(os, "preadv")  # on Windows, the threads share one position in the file
EVERY_BYTE = slice(None)


class Run(NamedTuple):
    """Stretches of a file that are evenly spaced. With these, reading many takes little Python."""

    first: int  # where the first starts
    step: int
    many: int
    after: int = 0  # this many others

    @property
    def which(self) -> slice:
        return slice(self.after, self.after + self.many)


def runs_of(starts: np.ndarray, usual_step: int) -> list[Run]:
    steps, runs, start = starts[1:] - starts[:-1], [], 0
    for last in [*((steps[1:] != steps[:-1]).nonzero()[0] + 1).tolist(), len(starts) - 1]:
        if last > start or start == len(starts) - 1:  # any two are evenly spaced
            step = steps.item(start) if last > start else usual_step
            runs.append(Run(starts.item(start), step, last + 1 - start, start))
            start = last + 1
    return runs


class ByteFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.closing = ExitStack()  # what is let go with the file
        self._file = self.closing.enter_context(path.open("rb", buffering=0))
        self._lock = threading.Lock()
        self.close = weakref.finalize(self, self.closing.close)
        self.size = os.fstat(self._file.fileno()).st_size

    def read_into(self, out: np.ndarray, start: int) -> None:
        """Fill a flat array of bytes."""
        target, filled = out.data, 0
        while filled < len(target):
            count = self._read_some(target[filled:], start + filled)
            if not count:
                raise self.shrunk()
            filled += count

    def shrunk(self) -> RecordingError:
        return RecordingError(f"{self.path} has been cut off since it was opened. Open it again.")

    def read(self, start: int, length: int, is_promised: bool = False) -> bytes:
        """Up to `length` bytes. If they are promised, fewer are an error."""
        stored = self._read_at(length, min(start, self.size))
        if is_promised and len(stored) < length:
            raise self.shrunk()
        return stored

    def _read_at(self, length: int, start: int) -> bytes:
        if CAN_READ_ANYWHERE:
            return os.pread(self._file.fileno(), length, start)
        with self._lock:
            self._file.seek(start)
            return self._file.read(length)

    def _read_some(self, out: memoryview, start: int) -> int:
        if CAN_READ_ANYWHERE:
            return os.preadv(self._file.fileno(), [out], start)
        with self._lock:
            self._file.seek(start)
            return self._file.readinto(out) or 0

    def unpack(self, layout: str, start: int) -> tuple[Any, ...]:
        """As `struct.unpack`."""
        return struct.unpack(layout, self.read(start, struct.calcsize(layout), is_promised=True))

    def read_rows(self, out: np.ndarray, first: int, step: int, wanted: slice = EVERY_BYTE) -> None:
        """Fill rows of bytes from places that are `step` apart. Those not `wanted` may be left."""
        count, length = out.shape
        start, stop, _ = wanted.indices(length)
        if step == out.strides[0] and step - (stop - start) <= LONGEST_GAP:
            return self.read_into(as_strided(out, ((count - 1) * step + length,), (1,)), first)
        for place, row in enumerate(out[:, wanted]):
            self.read_into(row, first + start + place * step)

    def stretches(
        self, run: Run, length: int, most: int, wanted: slice = EVERY_BYTE, mapped_gap: int = LONGEST_GAP
    ) -> Generator[np.ndarray, None, None]:
        """A row of `length` bytes for each, up to `most` at a time. An array lasts only until the next.

        It may be the file itself, so close this rather than leave it unfinished.
        """
        first, step, count, _ = run
        width = step if 0 < step <= length + LONGEST_GAP else length
        at_once = min(max(BLOCK_BYTES // max(width, length), 1), most, count)
        together, room = max(WINDOW_BYTES // max(step, length), 1), None
        together -= together % at_once if together > at_once else 0
        for done in range(0, count, together):
            stop = min(done + together, count)
            if 0 < step <= length + mapped_gap:
                place = first + done * step
                for rows in mapping.rows(self._file.fileno(), place, step, stop - done, length, at_once):
                    yield rows
                    done += len(rows)
            for start in range(done, stop, at_once):
                if room is None:
                    memory = recycling.empty(((at_once - 1) * width + length,), np.uint8)
                    room = np.ndarray((at_once, length), np.uint8, memory, strides=(width, 1))
                self.read_rows(rows := room[: stop - start], first + start * step, step, wanted)
                yield rows

    def gather(self, starts: np.ndarray, length: int) -> np.ndarray:
        """A row of a few bytes from each start. What lies past the end that the file had is zero."""
        is_whole = starts <= self.size - length
        if not is_whole.all():
            rows = np.zeros((len(starts), length), np.uint8)
            rows[is_whole] = self.gather(starts[is_whole], length)
            for place in np.flatnonzero(~is_whole & (starts < self.size)):
                self.read_into(rows[place, : self.size - starts[place]], starts.item(place))
            return rows
        if SHORTEST_RUN * (1 + np.count_nonzero(np.diff(starts, 2))) > len(starts):
            stored = b"".join([self._read_at(length, start) for start in starts.tolist()])
            if len(stored) < len(starts) * length:
                raise self.shrunk()
            return np.frombuffer(stored, np.uint8).reshape(-1, length)
        runs = runs_of(starts, length)
        each = (self.stretches(run, length, run.many, mapped_gap=LONGEST_MAPPED_GAP) for run in runs)
        return np.concatenate([rows.copy() for stretches in each for rows in stretches])

    def values(self, starts: np.ndarray, dtype: np.dtype | str) -> np.ndarray:
        """One small value from each start."""
        return self.gather(starts, np.dtype(dtype).itemsize).view(dtype)[:, 0]

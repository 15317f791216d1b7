"""Stretches of a file's bytes, for any number of threads.

They are read, not mapped. Mapping a page costs more than copying it, mapped pages count as this process's
memory, and touching one that has left the file kills the process.
"""

import os
import struct
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpuvision.io import recycling
from gpuvision.io.errors import RecordingError

BLOCK_BYTES = 2**21  # small enough to be still in the processor's cache when it is unpacked or flipped
LONGEST_GAP = 2**14  # reading past this many unwanted bytes is quicker than another call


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
        filled = 0
        while filled < len(out):
            count = self._read_some(out[filled:].data, start + filled)
            if not count:
                raise self.shrunk()
            filled += count

    def shrunk(self) -> RecordingError:
        return RecordingError(f"{self.path} has been cut off since it was opened. Open it again.")

    def read(self, start: int, length: int, is_promised: bool = False) -> bytes:
        """Up to `length` bytes. If they are promised, fewer are an error."""
        start = min(start, self.size)
        if hasattr(os, "pread"):
            stored = os.pread(self._file.fileno(), length, start)
        else:
            with self._lock:
                self._file.seek(start)
                stored = self._file.read(length)
        if is_promised and len(stored) < length:
            raise self.shrunk()
        return stored

    def _read_some(self, out: memoryview, start: int) -> int:
        if hasattr(os, "preadv"):
            return os.preadv(self._file.fileno(), [out], start)
        with self._lock:  # on Windows, the threads share one position in the file
            self._file.seek(start)
            return self._file.readinto(out) or 0

    def unpack(self, layout: str, start: int) -> tuple[Any, ...]:
        """As `struct.unpack`."""
        return struct.unpack(layout, self.read(start, struct.calcsize(layout), is_promised=True))

    def blocks(self, starts: np.ndarray, length: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Read `length` bytes from each start, a few starts at a time.

        It yields which of the starts, and a row for each that begins with its bytes. The rows' memory is
        used again for the next block.
        """
        steps = starts[1:] - starts[:-1]
        is_even = len(steps) > 0 and 0 <= steps[0] - length <= LONGEST_GAP and (steps == steps[0]).all()
        step = int(steps[0]) if is_even else length
        at_once = min(max(BLOCK_BYTES // step, 1), len(starts)) if is_even else 1
        rows = recycling.empty((at_once, step), np.uint8)
        flat = rows.reshape(-1)
        for first in range(0, len(starts), at_once):
            count = min(at_once, len(starts) - first)
            self.read_into(flat[: (count - 1) * step + length], int(starts[first]))
            yield slice(first, first + count), rows[:count]

    def gather(self, starts: np.ndarray, length: int) -> np.ndarray:
        """A row of a few bytes from each start. What lies past the end that the file had is zero."""
        first, stop = int(starts.min(initial=self.size)), int(starts.max(initial=0)) + length
        if 0 <= first < stop <= self.size and stop - first <= min(len(starts) * LONGEST_GAP, 4 * BLOCK_BYTES):
            span = np.frombuffer(self.read(first, stop - first, is_promised=True), np.uint8)
            return sliding_window_view(span, length)[starts - first]
        rows = [
            self.read(at, min(length, max(self.size - at, 0)), is_promised=True) for at in starts.tolist()
        ]
        return np.frombuffer(b"".join(row.ljust(length, b"\0") for row in rows), np.uint8).reshape(-1, length)

    def values(self, starts: np.ndarray, dtype: np.dtype | str) -> np.ndarray:
        """One small value from each start."""
        return self.gather(starts, np.dtype(dtype).itemsize).view(dtype)[:, 0]

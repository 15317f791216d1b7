"""Stretches of a file's bytes, for any number of threads.

They are read, not mapped. Mapping a page costs more than copying it, mapped pages count as this process's
memory, and touching one that has left the file kills the process.
"""

import os
import struct
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpuvision.io import recycling
from gpuvision.io.recording import RecordingError

BLOCK_BYTES = 2**21  # small enough to be still in the processor's cache when it is unpacked or flipped
LONGEST_GAP = 2**14  # reading past this many unwanted bytes is quicker than another call


class ByteFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb", buffering=0)
        self._lock = threading.Lock()
        self.close = weakref.finalize(self, self._file.close)
        self.size = os.fstat(self._file.fileno()).st_size

    def read_into(self, out: np.ndarray, start: int) -> None:
        """Fill a flat array of bytes."""
        filled = 0
        while filled < len(out):
            count = self._read_some(out[filled:].data, start + filled)
            if not count:
                raise RecordingError(f"{self.path} has been cut off since it was opened. Open it again.")
            filled += count

    def _read_some(self, out: memoryview, start: int) -> int:
        if hasattr(os, "preadv"):
            return os.preadv(self._file.fileno(), [out], start)
        with self._lock:  # on Windows, the threads share one position in the file
            self._file.seek(start)
            return self._file.readinto(out) or 0

    def unpack(self, layout: str, start: int) -> tuple[Any, ...]:
        """As `struct.unpack`."""
        stored = np.empty(struct.calcsize(layout), np.uint8)
        self.read_into(stored, start)
        return struct.unpack(layout, stored.data)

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

    def values(self, starts: np.ndarray, dtype: np.dtype | str) -> np.ndarray:
        """One small value from each start."""
        stored = np.empty((len(starts), np.dtype(dtype).itemsize), np.uint8)
        for which, rows in self.blocks(starts, stored.shape[1]):
            stored[which] = rows[:, : stored.shape[1]]
        return stored.view(dtype)[:, 0]

"""Stretches of a file's bytes, for any number of threads."""

import os
import struct
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from gpuvision.io import mapping, recycling
from gpuvision.io.errors import RecordingError

BLOCK_BYTES = 2**21  # small enough to be still in the processor's cache when it is unpacked or flipped
LONGEST_GAP = 2**14  # reading past this many unwanted bytes is quicker than another call
CAN_READ_ANYWHERE = hasattr(os, "preadv")  # on Windows, the threads share one position in the file
MAPPED_FROM = 2**20  # bytes; mapping fewer costs more than it saves
LONG_FILE = 2**26  # bytes; in a shorter one, finding out whether to map costs too much
LONGEST_WAIT = 64  # reads, before mapping is tried again


class ByteFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.closing = ExitStack()  # what is let go with the file
        self._file = self.closing.enter_context(path.open("rb", buffering=0))
        self._lock = threading.Lock()
        self.close = weakref.finalize(self, self.closing.close)
        self.size = os.fstat(self._file.fileno()).st_size
        self._failures = 0  # of mapping, in a row, with the reads that did not try

    def mapped(self, start: int, length: int) -> np.ndarray | None:
        """The bytes themselves, for a moment's use, if that is better than reading them."""
        if length < MAPPED_FROM or self.size < LONG_FILE:
            return None
        failures = self._failures
        is_due = failures.bit_count() <= 1 or failures % LONGEST_WAIT == 0  # after 0, 1, 2, 4, 8 and so on
        window, is_huge = mapping.window(self._file.fileno(), start, length) if is_due else (None, False)
        # One in small pages is used all the same: a read would bring what follows it in small pages too.
        self._failures = 0 if is_huge else failures + 1
        return window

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

    def blocks(self, first: int, step: int, count: int, length: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Read `count` stretches of `length` bytes, `step` apart, a few at a time.

        It yields which of them, and a row for each that begins with its bytes. The rows do not last.
        """
        is_dense = 0 <= step - length <= LONGEST_GAP
        at_once, width = (min(max(BLOCK_BYTES // step, 1), count), step) if is_dense else (1, length)
        flat = recycling.empty((at_once * width,), np.uint8)
        rows = flat.reshape(at_once, width)
        for done in range(0, count, at_once):
            taken = min(at_once, count - done)
            self.read_into(flat[: (taken - 1) * width + length], first + done * step)
            yield slice(done, done + taken), rows[:taken]

    def gather(self, starts: np.ndarray, length: int) -> np.ndarray:
        """A row of a few bytes from each start. What lies past the end that the file had is zero."""

        def padded(start: int, length: int) -> bytes:
            return self.read(start, min(length, max(self.size - start, 0)), is_promised=True).ljust(
                length, b"\0"
            )

        steps = starts[1:] - starts[:-1]
        is_cut = (steps < 0) | (steps > LONGEST_GAP // 4)
        is_cut[1023::1024] = True  # so that no one read is long
        cuts = [0, *(np.flatnonzero(is_cut) + 1).tolist(), len(starts)]
        if 8 * len(cuts) > len(starts):
            stored = b"".join([self._read_at(length, start) for start in starts.clip(max=self.size).tolist()])
            if len(stored) < len(starts) * length:
                stored = b"".join([padded(start, length) for start in starts.tolist()])
            return np.frombuffer(stored, np.uint8).reshape(-1, length)
        rows = np.empty((len(starts), length), np.uint8)
        for first, stop in pairwise(cuts):
            within = starts[first:stop] - starts[first]
            span = padded(int(starts[first]), int(within[-1]) + length)
            rows[first:stop] = np.ndarray((within[-1] + 1, length), np.uint8, span, strides=(1, 1))[within]
        return rows

    def values(self, starts: np.ndarray, dtype: np.dtype | str) -> np.ndarray:
        """One small value from each start."""
        return self.gather(starts, np.dtype(dtype).itemsize).view(dtype)[:, 0]

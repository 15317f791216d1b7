"""Frames that lie uncompressed in a file."""

import os
from collections.abc import Iterable
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from gpuvision.io import recycling
from gpuvision.io.byte_file import BLOCK_BYTES, CAN_READ_ANYWHERE, LONGEST_GAP, ByteFile
from gpuvision.io.clock import PerFrame
from gpuvision.io.grey import only_grey
from gpuvision.io.recording import THREAD_BYTES, Channel, Recording, TwinReader, check_shape
from gpuvision.io.statistics import EVERY_ROW

LOOKED_AHEAD = 1024  # frames


class Run(NamedTuple):
    """Frames that are evenly spaced in the file. With these, reading a piece takes little Python."""

    frames: range
    first: int  # where the first starts; negative if they are not stored plainly
    step: int

    @classmethod
    def at_front(cls, starts: np.ndarray, index: int, usual_step: int) -> "Run":
        steps = starts[1:] - starts[:-1]
        count = 1 + int(np.argmax(np.append(steps != steps[:1], True)))
        step = int(steps[0]) if count > 1 else usual_step
        return cls(range(index, index + count), int(starts[0]) if starts[count - 1] >= 0 else -1, step)


class PlainRecording(Recording):
    """An array of `shape` and type `stored` that starts `offset` bytes into a file.

    `stride` is the distance in bytes from one frame to the next, where they do not lie back to back. Where
    they are not evenly spaced, `offset` is a function that finds each.
    Of several `channels`, `channel` is read.
    """

    needs_decoding = False

    def __init__(
        self,
        file: ByteFile,
        shape: tuple[int, int, int],
        stored: np.dtype,
        offset: int | PerFrame,
        *,
        stride: int | None = None,
        channels: int = 1,
        channel: Channel = None,
        is_bgr: bool = False,
        fortran_order: bool = False,
        bit_depth: int | None = None,
        complete: bool = True,
    ) -> None:
        check_shape(file.path, shape)
        promised, height, width = shape
        self.file = file
        self._source = file.path.absolute()
        self._stored = stored
        self._channel, self._channel_step = channel, -1 if is_bgr else 1
        self._offset = offset
        self._frame_bytes = height * width * channels * stored.itemsize
        self._stride = stride or self._frame_bytes
        self._fortran_order = fortran_order
        self._run = Run(range(0), -1, 0)  # the last that was found
        self._is_as_stored = stored.isnative and channels == 1 and not (fortran_order or self.needs_decoding)
        count = promised if callable(offset) else min(promised, max(0, file.size - offset) // self._stride)
        if fortran_order and count < promised:
            count = 0  # in Fortran order, every frame has pixels at the very end of the file
        complete = complete and count == promised
        super().__init__(file.path, (count, height, width), stored, bit_depth=bit_depth, complete=complete)
        self.release = self.file.close
        if channels > 1:
            _ = self[:1]  # refuses colour now, and not in mid-run

    def keep_only(self, stored: np.ndarray) -> None:
        super().keep_only(stored)
        self._run = Run(range(0), -1, 0)

    def _starts(self, numbers: np.ndarray) -> np.ndarray:
        return self._offset(numbers) if callable(self._offset) else self._offset + numbers * self._stride

    def _find(self, start: int, stop: int) -> tuple[int, int]:
        """Where frame `start` is, and the step to each next one up to `stop`. Negative, if there is none."""
        run = self._run
        if self._closed or not run.frames.start <= start < stop <= run.frames.stop:
            ahead = np.arange(start, min(max(stop, start + LOOKED_AHEAD), len(self)))
            run = self._run = Run.at_front(self._starts(self._stored_as(ahead)), start, self._stride)
        if run.first < 0 or stop > run.frames.stop or self._fortran_order:
            return -1, 0
        return run.first + (start - run.frames.start) * run.step, run.step

    def lend(self, start: int, stop: int, wanted: slice = EVERY_ROW) -> np.ndarray:
        stop = min(stop, len(self))
        first, step = self._find(start, stop) if start < stop else (-1, 0)
        if first < 0:
            return self[start:stop]
        shape = (stop - start, *self.shape[1:])
        is_in_line = self._is_as_stored and step == self._frame_bytes and first % self.dtype.itemsize == 0
        if is_in_line and (mapped := self.file.mapped(first, shape[0] * step)) is not None:
            return np.ndarray(shape, self.dtype, mapped)
        out = recycling.empty(shape, self.dtype)
        self._read_evenly(out, first, step, wanted)
        return out

    def twin_reader(self, notes: Iterable[slice] = ()) -> TwinReader | None:
        """A twin has the same bytes around its pixels, but for any `notes`, such as the time of day."""
        (start, _), size = self._find(0, 1), self.file.size
        is_plain = start >= 0 and self._is_as_stored and size - self._frame_bytes <= BLOCK_BYTES
        if not (is_plain and CAN_READ_ANYWHERE):
            return None
        stop = start + self._frame_bytes
        ones = bytearray(b"\xff") * size
        for note in notes:
            ones[note] = bytes(len(ones[note]))
        del ones[start:stop]
        mask = int.from_bytes(ones, "little")  # Python compares long whole numbers in one step
        around = self.file.read(0, start) + self.file.read(stop, size - stop)
        expected = int.from_bytes(around, "little") & mask

        def read(path: str, out: np.ndarray) -> bool:
            before, after = bytearray(start), bytearray(size - stop + 1)  # a longer file fills the last byte
            descriptor = os.open(path, os.O_RDONLY)
            try:
                length = os.preadv(descriptor, [before, out.data, after], 0)
            finally:
                os.close(descriptor)
            return length == size and int.from_bytes(before + after, "little") & mask == expected

        return read

    def _read_into(self, out: np.ndarray, numbers: np.ndarray) -> None:
        self._read_at(out, numbers, self._starts(numbers))

    def _read_at(self, out: np.ndarray, numbers: np.ndarray, starts: np.ndarray) -> None:
        if self._fortran_order:
            return self._read_columns(out, numbers)
        run = Run.at_front(starts, 0, self._stride)
        self._read_evenly(out[: len(run.frames)], int(starts[0]), run.step)
        for place in range(len(run.frames), len(out)):
            self._read_evenly(out[place : place + 1], int(starts[place]), self._stride)

    def _read_evenly(self, out: np.ndarray, first: int, step: int, wanted: slice = EVERY_ROW) -> None:
        size, part = self._frame_bytes, out[0, wanted].nbytes
        if self._is_as_stored and step == size and size - part <= LONGEST_GAP:
            self.file.read_into(out.reshape(-1).view(np.uint8), first)
        elif self._is_as_stored and (size > LONGEST_GAP or len(out) == 1):  # quicker than a second copy
            first += (wanted.start or 0) * out[0, 0].nbytes
            for place, frame in enumerate(out[:, wanted]):
                self.file.read_into(frame.reshape(-1).view(np.uint8), first + place * step)
        else:
            for which, rows in self.file.blocks(first, step, len(out), self._stride):
                self._decode(out[which], rows)

    def read_into(self, out: np.ndarray, first: int, threads: Executor) -> None:
        """Where the bytes need no decoding, threads can share even one large frame."""
        start, step = self._find(first, first + len(out))
        if start < 0 or not self._is_as_stored or step != self._frame_bytes:
            return super().read_into(out, first, threads)
        flat = out.reshape(-1).view(np.uint8)

        def read(at: int) -> None:
            self.file.read_into(flat[at : at + THREAD_BYTES], start + at)

        list(threads.map(read, range(0, flat.size, THREAD_BYTES)))

    def _decode(self, out: np.ndarray, rows: np.ndarray) -> None:
        """Fill each frame from the row that begins with its bytes."""
        pixels = rows[:, : self._frame_bytes].view(self._stored).reshape(*out.shape, -1)
        out[:] = only_grey(pixels[..., :: self._channel_step], str(self.path), self._channel)

    def _read_columns(self, out: np.ndarray, numbers: np.ndarray) -> None:
        """A frame is spread over the whole file. Mapping it anew for each column keeps memory use low."""
        offset = int(self._starts(numbers[:1] * 0)[0])
        for column in range(self.shape[2]):
            try:
                frames = np.memmap(self._source, self._stored, "r", offset, self.shape, order="F")
            except ValueError:
                raise self.file.shrunk() from None
            out[:, :, column] = frames[numbers, :, column]

"""Frames that lie uncompressed in a file."""

import os
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Executor

import numpy as np

from gpuvision.io import recycling
from gpuvision.io.byte_file import (
    BLOCK_BYTES,
    CAN_READ_ANYWHERE,
    EVERY_BYTE,
    LONGEST_GAP,
    ByteFile,
    Run,
    runs_of,
)
from gpuvision.io.clock import PerFrame
from gpuvision.io.grey import only_grey
from gpuvision.io.recording import THREAD_BYTES, Channel, Recording, TwinReader, check_shape
from gpuvision.io.statistics import EVERY_ROW, Pieces

LOOKED_AHEAD = 2**13  # frames whose places are found together
SHORTEST_RUN = 2**18  # bytes; runs that are usually shorter are put together, since each takes a call


class PlainRecording(Recording):
    """An array of `shape` and type `stored` that starts `offset` bytes into a file.

    `stride` is the distance in bytes from one frame to the next, where they do not lie back to back. Where
    they are not evenly spaced, `offset` is a function that finds each.
    Of several `channels`, `channel` is read.
    """

    can_lend = True
    needs_decoding = False
    packed_bits = 0  # of a pixel, if it takes no whole bytes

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
        bit_depth: int | None = None,
        complete: bool = True,
    ) -> None:
        check_shape(file.path, shape)
        promised, height, width = shape
        self.file = file
        self._stored = stored
        self._channel, self._channel_step = channel, -1 if is_bgr else 1
        self._offset = offset
        self._frame_bytes = height * width * channels * (self.packed_bits or 8 * stored.itemsize) // 8
        self._stride = stride or self._frame_bytes
        self._is_as_stored = stored.isnative and channels == 1 and not self.needs_decoding
        count = promised if callable(offset) else min(promised, max(0, file.size - offset) // self._stride)
        complete = complete and count == promised
        super().__init__(file.path, (count, height, width), stored, bit_depth=bit_depth, complete=complete)
        self.release = self.file.close
        if channels > 1:
            _ = self[:1]  # refuses colour now, and not in mid-run

    def _starts(self, numbers: np.ndarray) -> np.ndarray:
        return self._offset(numbers) if callable(self._offset) else self._offset + numbers * self._stride

    def lend(self, start: int, stop: int, most: int, wanted: slice = EVERY_ROW) -> Pieces:
        together = max(LOOKED_AHEAD // most, 1) * most
        for first in range(start, stop, together):
            starts = self._starts(self._stored_as(np.arange(first, min(first + together, stop))))
            runs = runs_of(starts, self._stride)
            if starts.min() < 0 or (len(runs) - 1) * SHORTEST_RUN > len(starts) * self._frame_bytes:
                yield from super().lend(first, first + len(starts), most)
                continue
            for run in runs:
                yield from self._lend_run(run, most, wanted)

    def _lend_run(self, run: Run, most: int, wanted: slice) -> Iterator[np.ndarray]:
        room = None
        for rows in self._stored_frames(run, most, wanted):
            if (frames := self._in_place(rows)) is None:
                if room is None or len(room) < len(rows):
                    room = recycling.empty((len(rows), *self.shape[1:]), self.dtype)
                self._decode(frames := room[: len(rows)], rows, wanted)
            yield frames

    def _stored_frames(self, run: Run, most: int, wanted: slice) -> Generator[np.ndarray, None, None]:
        """A row of bytes for each frame, which has at least its wanted rows of pixels."""
        return self.file.stretches(run, self._frame_bytes, most, self._bytes_of(wanted))

    def _bytes_of(self, wanted: slice) -> slice:
        line, spare = divmod(self._frame_bytes, self.shape[1])
        top, bottom, _ = wanted.indices(self.shape[1])
        return EVERY_BYTE if spare else slice(top * line, bottom * line)

    def _in_place(self, rows: np.ndarray) -> np.ndarray | None:
        """The frames in these bytes, if they can be used where they lie."""
        frames = rows.view(self.dtype).reshape(-1, *self.shape[1:]) if self._is_as_stored else None
        return frames if frames is not None and frames.flags.aligned else None

    def twin_reader(self, notes: Iterable[slice] = ()) -> TwinReader | None:
        """A twin has the same bytes around its pixels, but for any `notes`, such as the time of day."""
        start, size = self._starts(self._stored_as(np.arange(1))).item(), self.file.size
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
        size = self._frame_bytes
        for run in runs_of(starts, self._stride):
            frames = out[run.which]
            if self._is_as_stored and (run.step == size or size > LONGEST_GAP or len(frames) <= 2):
                self.file.read_rows(frames.reshape(len(frames), -1).view(np.uint8), run.first, run.step)
                continue
            for rows in self._stored_frames(run, len(frames), EVERY_ROW):
                self._decode(frames[: len(rows)], rows, EVERY_ROW)
                frames = frames[len(rows) :]

    def read_into(self, out: np.ndarray, first: int, threads: Executor) -> None:
        """Where the bytes need no decoding, threads can share even one large frame."""
        starts = self._starts(self._stored_as(np.arange(first, first + len(out))))
        start = starts.item(0)
        if start < 0 or not self._is_as_stored or (np.diff(starts) != self._frame_bytes).any():
            return super().read_into(out, first, threads)
        flat = out.reshape(-1).view(np.uint8)

        def read(at: int) -> None:
            self.file.read_into(flat[at : at + THREAD_BYTES], start + at)

        list(threads.map(read, range(0, flat.size, THREAD_BYTES)))

    def _decode(self, out: np.ndarray, rows: np.ndarray, wanted: slice) -> None:
        """Fill at least the wanted rows of each frame, from its row of bytes."""
        pixels = rows.view(self._stored).reshape(*out.shape, -1)[:, wanted]
        out[:, wanted] = only_grey(pixels[..., :: self._channel_step], str(self.path), self._channel)

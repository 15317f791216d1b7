"""Phantom `.cine` files. A table says where each frame is, and it is read only as frames are asked for."""

import struct
from bisect import bisect_left
from collections.abc import Generator
from functools import partial
from pathlib import Path

import numpy as np

from gpuvision.io import packed, recycling
from gpuvision.io.byte_file import ByteFile, Run
from gpuvision.io.cine_header import PACKED_BITS, CineHeader, damaged
from gpuvision.io.clock import Timing
from gpuvision.io.grey import only_grey
from gpuvision.io.plain import PlainRecording
from gpuvision.io.recording import Channel, Options, Recording
from gpuvision.io.statistics import EVERY_ROW

# Before each frame's pixels is a note (the format's annotation). It starts with its own length in bytes,
# and ends with the length of the pixels.
SHORTEST_NOTE = 8
LONGEST_NOTE = 2**20


def read(path: Path, options: Options) -> Recording:
    """Open the file. With `options.raw`, flip flags and the 10-bit table are not applied."""
    file = ByteFile(path)
    return CineRecording(file, CineHeader(file), options.raw, options.channel)


class CineRecording(PlainRecording):
    """A frame is found by where its note begins."""

    needs_decoding = True

    def __init__(self, file: ByteFile, header: CineHeader, raw: bool, channel: Channel) -> None:
        self._header = header
        self._is_packed = header.stored_bits in PACKED_BITS.values()
        self._is_linear = not raw
        # Unpacked rows are stored from the bottom up, and packed ones from the top down.
        is_upside_down = (not self._is_packed) != (header.flips_rows and not raw)
        self._row_step = -1 if is_upside_down else 1
        self._column_step = -1 if header.flips_columns and not raw else 1

        count = _count_whole_frames(file, header)
        packed_depth = header.stored_bits if raw else 12
        super().__init__(
            file,
            (count, header.height, header.width),
            np.dtype(np.uint8 if header.stored_bits in (8, 24) else np.uint16),
            partial(_notes, file, header),
            channel=channel,
            bit_depth=packed_depth if self._is_packed else header.real_bits,
            complete=count == header.count,
        )
        # A cine saved with a step does not say so, and numbers its frames as if there were none.
        seconds = partial(_seconds_after_trigger, file, header) if header.times_at else None
        self.timing = Timing(header.fps, seconds, step=None, first=header.first, has_trigger=bool(seconds))
        self.bayer = header.bayer
        if header.bayer and not raw:  # a flip takes each site to the other place in its pair
            flips = (
                header.flips_rows and header.height % 2 == 0,
                header.flips_columns and header.width % 2 == 0,
            )
            self.bayer = "".join(
                np.flip(np.reshape([*header.bayer], (2, 2)), tuple(np.flatnonzero(flips))).flat
            )
        if count:
            self._read(np.arange(1))  # refuses colour or a wrong frame size now, and not in mid-run

    def _stored_frames(self, run: Run, most: int, wanted: slice) -> Generator[np.ndarray, None, None]:
        """Notes are nearly always of one length, so frames are read as if they were, until one is not."""
        frame_bytes, note, left = self._header.frame_bytes, run.first, run.many
        while left:
            skip, before = self.file.unpack("<I", note)[0] if 0 < note <= self.file.size - 4 else 0, left
            length, last = skip + frame_bytes, note + (left - 1) * run.step
            if SHORTEST_NOTE <= skip <= LONGEST_NOTE and note + length <= self.file.size:
                count = left if 0 < last <= self.file.size - length else 1
                for rows in self.file.stretches(Run(note, run.step, count), length, most):
                    if alike := _count_alike(rows, skip, frame_bytes):
                        yield rows[:alike, skip:]
                    note, left = note + alike * run.step, left - alike
                    if alike < len(rows):
                        break
            if left == before:
                raise damaged(self.file, f"its table leads to byte {note}, and no frame of its size is there")

    def _decode(self, out: np.ndarray, rows: np.ndarray, wanted: slice) -> None:
        header = self._header
        if self._is_packed:
            if self._row_step == self._column_step == 1:
                return packed.unpack(rows, header.stored_bits, self._is_linear, out, wanted)
            unpacked = recycling.empty(out.shape, out.dtype)
            packed.unpack(rows, header.stored_bits, self._is_linear, unpacked, EVERY_ROW)
            return packed.copy_flipped(unpacked[:, :: self._row_step, :: self._column_step], out)
        out, lines = out[:, wanted], rows.reshape(len(rows), header.height, -1)[:, :: self._row_step]
        pixels = lines[:, wanted, : header.width * header.stored_bits // 8].view(self.dtype)
        if header.stored_bits > 16:
            rgb = pixels.reshape(*out.shape, 3)[..., ::-1]  # blue is stored first
            pixels = only_grey(rgb, str(self.path), self._channel)
        packed.copy_flipped(pixels[:, :, :: self._column_step], out)


def _count_alike(rows: np.ndarray, skip: int, frame_bytes: int) -> int:
    """How many of the rows, from the first on, start with a note of this length."""
    opening, closing = rows[:, :4], rows[:, skip - 4 : skip]
    expected = struct.pack("<I", skip) * len(rows) + struct.pack("<I", frame_bytes) * len(rows)
    if opening.tobytes() + closing.tobytes() == expected:
        return len(rows)
    return int(((opening.view("<u4") != skip) | (closing.view("<u4") != frame_bytes)).argmax())


def _count_whole_frames(file: ByteFile, header: CineHeader) -> int:
    if header.table_at + header.count * header.table_entry.itemsize > file.size:
        return 0

    def is_missing(number: int) -> bool:
        note = int(_notes(file, header, np.array([number]))[0])
        # A camera that stops while saving leaves zeros in the rest of the table.
        if not 0 < note <= file.size - SHORTEST_NOTE:
            return True
        return note + file.unpack("<I", note)[0] + header.frame_bytes > file.size

    if header.count and not is_missing(header.count - 1):
        return header.count
    return bisect_left(range(header.count), True, key=is_missing)


def _notes(file: ByteFile, header: CineHeader, numbers: np.ndarray) -> np.ndarray:
    """Where each frame's note begins."""
    entry = header.table_entry
    return file.values(header.table_at + numbers * entry.itemsize, entry).astype(np.int64)


def _seconds_after_trigger(file: ByteFile, header: CineHeader, numbers: np.ndarray) -> np.ndarray:
    times = file.values(header.times_at + 8 * numbers, "<u8")
    # Subtracted as integers: a float64 of seconds since 1970 has no room for fractions of a microsecond.
    return (times - np.uint64(header.trigger_time)).view(np.int64) / 2**32

"""Phantom `.cine` files. A table says where each frame is, and it is read only as frames are asked for."""

import struct
from bisect import bisect_left
from functools import partial
from pathlib import Path

import numpy as np

from gpuvision.io.byte_file import ByteFile
from gpuvision.io.cine_header import PACKED_BITS, CineHeader, damaged
from gpuvision.io.cine_levels import LINEAR_LEVELS
from gpuvision.io.clock import Timing
from gpuvision.io.grey import only_grey
from gpuvision.io.recording import Channel, Options, Recording

# Before each frame's pixels is a note (the format's annotation). It starts with its own length in bytes,
# and ends with the length of the pixels.
SHORTEST_NOTE = 8
LONGEST_NOTE = 2**20


def read(path: Path, options: Options) -> Recording:
    """Open the file. With `options.raw`, flip flags and the 10-bit table are not applied."""
    file = ByteFile(path)
    return CineRecording(file, CineHeader(file), options.raw, options.channel)


class CineRecording(Recording):
    def __init__(self, file: ByteFile, header: CineHeader, raw: bool, channel: Channel) -> None:
        self._channel = channel
        self._file = file
        self._header = header
        self._is_packed = header.stored_bits in PACKED_BITS.values()
        self._levels = np.arange(1024, dtype=np.uint16) if raw else LINEAR_LEVELS
        # Unpacked rows are stored from the bottom up, and packed ones from the top down.
        is_upside_down = (not self._is_packed) != (header.flips_rows and not raw)
        self._row_step = -1 if is_upside_down else 1
        self._column_step = -1 if header.flips_columns and not raw else 1

        count = self._count_whole_frames()
        packed_depth = header.stored_bits if raw else 12
        super().__init__(
            file.path,
            (count, header.height, header.width),
            np.uint8 if header.stored_bits in (8, 24) else np.uint16,
            bit_depth=packed_depth if self._is_packed else header.real_bits,
            complete=count == header.count,
        )
        self.release = file.close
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

    def _count_whole_frames(self) -> int:
        header = self._header
        if header.table_at + header.count * header.table_entry.itemsize > self._file.size:
            return 0

        def is_missing(number: int) -> bool:
            note = int(self._notes(np.array([number]))[0])
            # A camera that stops while saving leaves zeros in the rest of the table.
            if not 0 < note <= self._file.size - SHORTEST_NOTE:
                return True
            return note + self._note_length(note) + header.frame_bytes > self._file.size

        if header.count and not is_missing(header.count - 1):
            return header.count
        return bisect_left(range(header.count), True, key=is_missing)

    def _notes(self, numbers: np.ndarray) -> np.ndarray:
        """Where each frame's note begins."""
        entry = self._header.table_entry
        return self._file.values(self._header.table_at + numbers * entry.itemsize, entry).astype(np.int64)

    def _note_length(self, note: int) -> int:
        return self._file.unpack("<I", note)[0]

    def _read_into(self, out: np.ndarray, numbers: np.ndarray) -> None:
        # Notes are nearly always of one length, and then many frames are read in one call.
        notes = self._notes(numbers)
        if self._read_with_equal_notes(out, notes):
            return
        for place, number in enumerate(numbers):
            if not self._read_with_equal_notes(out[place : place + 1], notes[place : place + 1]):
                raise damaged(
                    self._file, f"frame {number} is not where, or of the size, that the header says"
                )

    def _read_with_equal_notes(self, out: np.ndarray, notes: np.ndarray) -> bool:
        """Read frames as if every note were as long as the first, and say whether that was right."""
        frame_bytes = self._header.frame_bytes
        room = self._file.size - frame_bytes - int(notes.max())
        if notes.min() <= 0 or room < SHORTEST_NOTE:
            return False
        skip = self._note_length(int(notes[0]))
        if not SHORTEST_NOTE <= skip <= min(room, LONGEST_NOTE):
            return False
        both_ends = np.array([*range(4), *range(skip - 4, skip)])
        lengths = struct.pack("<II", skip, frame_bytes)
        for which, rows in self._file.blocks(notes, skip + frame_bytes):
            if rows.take(both_ends, axis=1).tobytes() != lengths * len(rows):
                return False
            self._decode(out[which], rows, skip)
        return True

    def _decode(self, out: np.ndarray, rows: np.ndarray, skip: int) -> None:
        header = self._header
        if self._is_packed:
            self._unpack(out, rows, skip)
            if self._row_step == -1 or self._column_step == -1:
                out[:] = out[:, :: self._row_step, :: self._column_step]
            return
        lines = rows[:, skip : skip + header.frame_bytes].reshape(len(rows), header.height, -1)
        pixels = lines[:, :: self._row_step, : header.width * header.stored_bits // 8].view(self.dtype)
        if header.stored_bits > 16:
            rgb = pixels.reshape(*out.shape, 3)[..., ::-1]  # blue is stored first
            pixels = only_grey(rgb, str(self.path), self._channel)
        if header.stored_bits > 16 or self._column_step == -1:
            out[:] = pixels[:, :, :: self._column_step]
        else:
            whole_line = f"V{out[0, 0].nbytes}"  # NumPy copies short lines faster as single items
            out.view(whole_line)[:] = pixels.view(whole_line)

    def _unpack(self, out: np.ndarray, rows: np.ndarray, skip: int) -> None:
        from gpuvision.io import packed

        if self._header.stored_bits == 12:
            packed.unpack_12(rows, skip, out)
        else:
            packed.unpack_10(rows, skip, self._levels, out)


def _seconds_after_trigger(file: ByteFile, header: CineHeader, numbers: np.ndarray) -> np.ndarray:
    times = file.values(header.times_at + 8 * numbers, "<u8")
    # Subtracted as integers: a float64 of seconds since 1970 has no room for fractions of a microsecond.
    return (times - np.uint64(header.trigger_time)).view(np.int64) / 2**32

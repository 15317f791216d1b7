"""Phantom `.cine` files. A table says where each frame is, and it is read only as frames are asked for."""

from bisect import bisect_left
from pathlib import Path

import numpy as np

from gpuvision.io.cine_header import PACKED_BITS, CineHeader, damaged, read_header
from gpuvision.io.cine_levels import LINEAR_LEVELS
from gpuvision.io.grey import only_grey
from gpuvision.io.mapped import MappedFile
from gpuvision.io.recording import Options, Recording, RecordingError

NAME = "Phantom .cine"

# Before each frame's pixels is a note that starts with its own length and ends with theirs.
SHORTEST_NOTE = 8
COLOUR_WAY_OUT = "Export it from PCC as monochrome."


def recognises(path: Path, head: bytes) -> bool:
    """Whether the file starts with "CI" and the length of a cine's header."""
    return head.startswith(b"CI\x2c\0")


def read(path: Path, options: Options) -> Recording:
    """Open the file. With `options.raw`, flip flags and the 10-bit table are not applied."""
    file = MappedFile(path)
    header = read_header(file)
    if header.is_bayer and not options.raw:
        raise RecordingError(
            f"{path} is from a colour camera, and frames are grey. {COLOUR_WAY_OUT} "
            "For its Bayer mosaic as it is, use gv.open(path, raw=True)."
        )
    return CineRecording(file, header, options.raw)


class CineRecording(Recording):
    def __init__(self, file: MappedFile, header: CineHeader, raw: bool) -> None:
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
            fps=header.fps,
            bit_depth=packed_depth if self._is_packed else header.real_bits,
            complete=count == header.count,
        )
        if header.times_at is not None:
            self.clock = self._seconds_after_trigger
        if count:
            self._read(np.arange(1))  # refuses colour or a wrong frame size now, and not in mid-run

    def close(self) -> None:
        super().close()
        self._file.close()

    def _count_whole_frames(self) -> int:
        header = self._header
        if header.table_at + header.count * header.table_entry.itemsize > self._file.size:
            return 0

        def is_missing(number: int) -> bool:
            note = int(self._notes(np.array([number]))[0])
            # A camera that stops while saving leaves zeros in the rest of the table.
            if not 0 < note <= self._file.size - SHORTEST_NOTE:
                return True
            return note + int(self._words(np.array([note]))[0]) + header.frame_bytes > self._file.size

        if header.count and not is_missing(header.count - 1):
            return header.count
        return bisect_left(range(header.count), True, key=is_missing)

    def _notes(self, numbers: np.ndarray) -> np.ndarray:
        entry = self._header.table_entry
        places = self._header.table_at + numbers * entry.itemsize
        return self._file.records(places, entry.itemsize).view(entry)[:, 0].astype(np.int64)

    def _words(self, places: np.ndarray) -> np.ndarray:
        return self._file.records(places, 4).view("<u4")[:, 0].astype(np.int64)

    def _starts(self, numbers: np.ndarray) -> np.ndarray:
        """Where these frames' pixels begin. Each step is checked before the next follows it."""

        def check(is_right: np.ndarray, fault: str) -> None:
            if not is_right.all():
                raise damaged(self._file, f"frame {numbers[is_right.argmin()]} {fault}")

        frame_bytes = self._header.frame_bytes
        last_start = self._file.size - frame_bytes
        notes = self._notes(numbers)
        check((notes > 0) & (notes <= last_start - SHORTEST_NOTE), "lies outside it")
        starts = notes + self._words(notes)
        check((starts >= notes + SHORTEST_NOTE) & (starts <= last_start), "lies outside it")
        check(self._words(starts - 4) == frame_bytes, "is not of the size that the header gives")
        return starts

    def _read_into(self, out: np.ndarray, numbers: np.ndarray) -> None:
        starts = self._starts(numbers)
        stored = self._unpack(starts, out) if self._is_packed else self._plain(starts)
        if stored is not out or -1 in (self._row_step, self._column_step):
            out[:] = stored[:, :: self._row_step, :: self._column_step]

    def _plain(self, starts: np.ndarray) -> np.ndarray:
        header = self._header
        rows = self._file.records(starts, header.frame_bytes).reshape(len(starts), header.height, -1)
        pixels = rows[:, :, : header.width * header.stored_bits // 8].view(self.dtype.newbyteorder("<"))
        channels = pixels.reshape(len(starts), header.height, header.width, -1)
        return only_grey(channels, str(self.path), COLOUR_WAY_OUT)

    def _unpack(self, starts: np.ndarray, out: np.ndarray) -> np.ndarray:
        from gpuvision.io import packed

        if self._header.stored_bits == 12:
            packed.unpack_12(self._file.map(), starts, out.reshape(len(out), -1))
        else:
            packed.unpack_10(self._file.map(), starts, self._levels, out.reshape(len(out), -1))
        return out

    def _seconds_after_trigger(self, numbers: np.ndarray) -> np.ndarray:
        assert self._header.times_at is not None
        times = self._file.records(self._header.times_at + 8 * numbers, 8).view("<u8")[:, 0]
        # Subtracted as integers: a float64 of seconds since 1970 has no room for fractions of a microsecond.
        return (times - np.uint64(self._header.trigger_time)).view(np.int64) / 2**32

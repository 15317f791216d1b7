"""The headers of a Phantom `.cine` file. Names in comments are those of the maker's format description.

    file header | bitmap header | setup | tagged blocks | a table of where each frame is | frames

The setup has grown with each version of the camera's software, and states its own length.
"""

import struct
from typing import Any

import numpy as np

from gpuvision.io.byte_file import ByteFile
from gpuvision.io.errors import RecordingError
from gpuvision.io.recording import check_shape

# Compression, Version, (two frame numbers), FirstImageNo, ImageCount, three offsets, TriggerTime
FILE_HEADER = "4xHH8xiIIIIQ"
BITMAP_HEADER = "4xii2xHII"  # biWidth, biHeight, biBitCount, biCompression, biSizeImage
UNCOMPRESSED, JPEG, BAYER = 0, 1, 2  # values of Compression
PACKED_BITS = {256: 10, 1024: 12}  # by biCompression

# Places in the setup
FRAME_RATE_16, MARK, FLIP_H, FLIP_V, FRAME_RATE, CFA, REAL_BPP = 0, 140, 756, 760, 768, 808, 896
PATTERNS = {3: "GBRG", 4: "RGGB"}  # by CFA. The oldest sensors' codes each stand for two patterns

TIME_BLOCK = 1002  # one time for each saved frame: seconds in the high 32 bits, and a fraction in the low
MOST_BLOCKS = 64  # the format defines about a dozen kinds


class CineHeader:
    """Everything before the table. Reading it takes the same time however long the file is."""

    def __init__(self, file: ByteFile) -> None:
        fields = _unpack(file, FILE_HEADER, 0)
        compression, version, self.first, count, bitmap_at, setup_at, table_at, trigger = fields
        width, height, bit_count, packing, frame_bytes = _unpack(file, BITMAP_HEADER, bitmap_at)
        check_shape(file.path, (count, height, width))
        if compression == JPEG:
            raise RecordingError(f"{file.path} is a JPEG-compressed cine. Save it from PCC as Cine Raw.")
        mark, setup_length = _unpack(file, "2sH", setup_at + MARK)
        if mark != b"ST" or compression not in (UNCOMPRESSED, BAYER) or version > 1:
            raise damaged(file, "its header is not a cine's")
        if packing not in (0, *PACKED_BITS) or bit_count not in (8, 16, 24, 48):
            raise damaged(file, f"it claims {bit_count}-bit pixels with packing {packing}")

        def setting(place: int) -> int:
            """Zero, for a field that this camera's setup is too old to have."""
            return _unpack(file, "I", setup_at + place)[0] if place + 4 <= setup_length else 0

        self.count, self.height, self.width = count, height, width
        self.stored_bits = PACKED_BITS.get(packing, bit_count)  # 24 and 48 are three channels
        self.frame_bytes = _frame_bytes(file, height, width, self.stored_bits, frame_bytes)
        self.bayer = PATTERNS.get(setting(CFA), "") if compression == BAYER else None
        self.real_bits = setting(REAL_BPP)
        self.flips_columns = bool(setting(FLIP_H))
        self.flips_rows = bool(setting(FLIP_V))
        self.fps = float(setting(FRAME_RATE) or _unpack(file, "H", setup_at + FRAME_RATE_16)[0])
        self.table_at = table_at
        self.table_entry = np.dtype("<i8" if version else "<u4")
        self.trigger_time = trigger
        self.times_at = _find_times(file, setup_at + setup_length, min(table_at, file.size), count)


def damaged(file: ByteFile, cause: str) -> RecordingError:
    return RecordingError(f"{file.path} is cut off or damaged: {cause}. Copy or export it again.")


def _unpack(file: ByteFile, layout: str, place: int) -> tuple[Any, ...]:
    if place + struct.calcsize(f"<{layout}") > file.size:
        raise damaged(file, "its header runs past its end")
    return file.unpack(f"<{layout}", place)


def _frame_bytes(file: ByteFile, height: int, width: int, bits: int, claimed: int) -> int:
    """Unpacked rows may be padded to four bytes, as in any Windows bitmap."""
    tight, spare_bits = divmod(height * width * bits, 8)
    padded = tight if bits in PACKED_BITS.values() else height * ((width * bits + 31) // 32 * 4)
    if spare_bits:
        raise damaged(file, f"{height}×{width} pixels of {bits} bits do not fill whole bytes")
    return padded if claimed == padded else tight


def _find_times(file: ByteFile, place: int, stop: int, count: int) -> int:
    """Where the frames' times start, or 0."""
    for _ in range(MOST_BLOCKS):
        if place + 8 > stop:
            break
        length, kind = _unpack(file, "IH", place)
        if length < 8 or place + length > stop:
            break
        if kind == TIME_BLOCK and length - 8 == 8 * count:
            return place + 8
        place += length
    return 0

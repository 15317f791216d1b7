"""Cameras' frames that cannot be used where they lie: upside down, or with pixels packed end to end.

12 bits   AAAAAAAA AAAABBBB BBBBBBBB
10 bits   AAAAAAAA AABBBBBB BBBBCCCC CCCCCCDD DDDDDDDD
"""

from functools import cache

import numpy as np

from gpuvision.io import compiled
from gpuvision.io.cine_levels import LINEAR_LEVELS
from gpuvision.io.statistics import EVERY_ROW
from gpuvision.translator.intrinsics import Pointer, bitcast, on_stack, prefetch, view, where
from gpuvision.translator.vectors import REGISTER_BYTES, lane_numbers, pick, vector

# Each of 16 pixels gets a word of the two bytes that it lies in: AAAAAAAA AAAABBBB, and AAAABBBB BBBBBBBB.
TWO_BYTES_EACH = [3 * pair + byte for pair in range(8) for byte in (1, 0, 2, 1)]
# Each pair of 10-bit pixels gets a word of four bytes, which by turns start and end with it.
PAIRS = REGISTER_BYTES // 4
FOUR_BYTES_EACH = [5 * (pair // 2) + pair % 2 + byte for pair in range(PAIRS) for byte in (3, 2, 1, 0)]
EVERY_SECOND = tuple(range(0, PAIRS, 2))
GROUPS_AT_ONCE = 32  # of `PAIRS` each
SPARE = 16  # after each row of the table of pairs, or else all would share one place in the cache
AT_ONCE = 64  # pixels that are copied together
BACKWARDS = [*reversed(range(AT_ONCE))]
AHEAD = 4096  # elements that are asked for before they are needed
FEW_BYTES = 2**20  # NumPy copies these in less time than compiled code takes to load


def unpack(rows: np.ndarray, bits: int, is_linear: bool, out: np.ndarray, wanted: slice) -> None:
    """Fill the wanted rows of each frame. 10-bit codes stay as they are, or become their linear levels."""
    line, spare = divmod(out.shape[2] * bits, 8)
    wanted = EVERY_ROW if spare else wanted
    rows, out = rows[:, (wanted.start or 0) * line :], out[:, wanted]
    given = rows, rows.strides[0], out, out.strides[0], len(out), out[0].size
    if bits == 12:
        compiled.run(_unpack_12, *given)
    else:
        compiled.run(_unpack_10, *given, _pairs(is_linear))


def copy_flipped(pixels: np.ndarray, out: np.ndarray) -> None:
    """As `out[:] = pixels`, which may go backwards either way. NumPy takes two to four times as long."""
    steps = [step // out.itemsize for step in (*pixels.strides, out.strides[0])]
    if out.nbytes < FEW_BYTES or out.shape[2] < AT_ONCE or abs(steps[2]) != 1 or not pixels.flags.aligned:
        return np.copyto(out, pixels)
    compiled.run(_copy, pixels, out, *steps, *out.shape)


@cache
def _pairs(is_linear: bool) -> np.ndarray:
    """Two pixels for every two codes. Neighbours are alike, so the part in use stays in the cache."""
    levels = (LINEAR_LEVELS if is_linear else np.arange(1024)).astype(np.uint32)
    return np.pad(levels[:, np.newaxis] | levels << 16, ((0, 0), (0, SPARE)))


def _copy(
    pixels: Pointer,
    out: Pointer,
    stride: int,
    down: int,
    along: int,
    out_stride: int,
    frames: int,
    height: int,
    width: int,
) -> None:
    for frame in range(frames):
        for count in range(height):
            y = count if down > 0 else height - 1 - count  # in the order of storing
            source, target = frame * stride + y * down, frame * out_stride + y * width
            for start in range(0, width, AT_ONCE):
                x = min(start, width - AT_ONCE)
                if along == 1:
                    prefetch(pixels, source + x + AHEAD, AT_ONCE)
                    out[target + x] = vector(pixels, source + x, AT_ONCE)
                else:
                    prefetch(pixels, source - x + AHEAD, AT_ONCE)
                    out[target + x] = pick(vector(pixels, source - x - (AT_ONCE - 1), AT_ONCE), BACKWARDS)


def _unpack_12(stored: Pointer, stride: int, out: Pointer, out_stride: int, frames: int, size: int) -> None:
    groups = max(size // 16 - 1, 0)  # not the last, whose 32 bytes would reach past the frame
    for frame in range(frames):
        packed, pixels = view(stored, frame * stride, np.uint8), view(out, frame * out_stride, np.uint16)
        for group in range(groups):  # left to itself, LLVM finds a way that is several times slower
            prefetch(packed, 24 * group + AHEAD, 1)
            pairs = bitcast(pick(vector(packed, 24 * group, 32), TWO_BYTES_EACH), np.uint32)
            pixels[16 * group] = bitcast(pairs >> 4 & 0xFFF | pairs & 0xFFF0000, np.uint16)
        for pair in range(8 * groups, size // 2):
            pixels[2 * pair] = packed[3 * pair] << 4 | packed[3 * pair + 1] >> 4
            pixels[2 * pair + 1] = (packed[3 * pair + 1] & 15) << 8 | packed[3 * pair + 2]


def _unpack_10(
    stored: Pointer, stride: int, out: Pointer, out_stride: int, frames: int, size: int, table: Pointer
) -> None:
    groups, places = max(size // (2 * PAIRS) - 1, 0), on_stack(PAIRS * GROUPS_AT_ONCE, np.uint32)
    for frame in range(frames):
        packed, pairs = view(stored, frame * stride, np.uint8), view(out, frame * out_stride, np.uint32)
        for first in range(0, groups, GROUPS_AT_ONCE):
            stop = min(first + GROUPS_AT_ONCE, groups)
            for group in range(first, stop):  # each pair's place in the table, and then what is there
                at = 5 * PAIRS // 2 * group
                prefetch(packed, at + AHEAD, 1)
                words = bitcast(pick(vector(packed, at, REGISTER_BYTES), FOUR_BYTES_EACH), np.uint32)
                codes = where(lane_numbers(PAIRS) & 1 != 0, words, words >> 12) & 0xFFFFF
                places[PAIRS * (group - first)] = codes + (codes >> 10) * SPARE
            for group in range(first, stop):
                for pair in EVERY_SECOND:
                    two = bitcast(vector(places, PAIRS * (group - first) + pair, 2), np.int64)
                    pairs[PAIRS * group + pair] = table[two & 0xFFFFFFFF]
                    pairs[PAIRS * group + pair + 1] = table[two >> 32]
        for pair in range(PAIRS * groups, size // 2):
            at = 5 * pair // 2
            both = (packed[at] << 16 | packed[at + 1] << 8 | packed[at + 2]) >> (4 - pair % 2 * 4) & 0xFFFFF
            pairs[pair] = table[both + (both >> 10) * SPARE]

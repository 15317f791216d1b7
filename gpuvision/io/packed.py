"""Pixels of 10 or 12 bits, packed end to end with the highest bit first, as Phantom and Photron cameras do.

    12 bits   AAAAAAAA AAAABBBB BBBBBBBB
    10 bits   AAAAAAAA AABBBBBB BBBBCCCC CCCCCCDD DDDDDDDD

The functions are compiled by `backends/cpu/`, which checks no bounds: each row must hold `skip` bytes and
then a packed frame.
"""

import sys
from functools import cache
from types import SimpleNamespace

import numpy as np

from gpuvision.backends.cpu.compiler import BYTES, compile_module
from gpuvision.translator.instructions import NUMBER, pointer_to
from gpuvision.translator.intrinsics import Pointer, bitcast
from gpuvision.translator.vectors import pick, vector

# Each of 16 pixels gets a word of the two bytes that it lies in: AAAAAAAA AAAABBBB, and AAAABBBB BBBBBBBB.
TWO_BYTES_EACH = [3 * pair + byte for pair in range(8) for byte in (1, 0, 2, 1)]


def unpack_12(rows: np.ndarray, skip: int, out: np.ndarray) -> None:
    """Fill each frame of `out` from a row of bytes. Bytes AB CD EF give 0xABC and 0xDEF."""
    _compiled()._unpack_12(rows, *rows.shape, skip, out, out[0].size)


def unpack_10(rows: np.ndarray, skip: int, table: np.ndarray, out: np.ndarray) -> None:
    """Fill each frame of `out` from a row of bytes, looking each code up in `table`."""
    _compiled()._unpack_10(rows, *rows.shape, skip, out, out[0].size, table)


def _unpack_12(packed: Pointer, frames: int, stride: int, skip: int, pixels: Pointer, size: int) -> None:
    groups = max(size // 16 - 1, 0)  # not the last, whose 32 bytes would reach past the frame
    for frame in range(frames):
        source, target = frame * stride + skip, frame * size
        for group in range(groups):  # left to itself, LLVM finds a way that is several times slower
            pairs = bitcast(pick(vector(packed, source + 24 * group, 32), TWO_BYTES_EACH), np.uint32)
            pixels[target + 16 * group] = bitcast(pairs >> 4 & 0xFFF | pairs & 0xFFF0000, np.uint16)
        for pair in range(8 * groups, size // 2):
            at = source + 3 * pair
            pixels[target + 2 * pair] = packed[at] << 4 | packed[at + 1] >> 4
            pixels[target + 2 * pair + 1] = (packed[at + 1] & 15) << 8 | packed[at + 2]


def _unpack_10(
    packed: Pointer, frames: int, stride: int, skip: int, pixels: Pointer, size: int, table: Pointer
) -> None:
    for frame in range(frames):
        for group in range(size // 4):
            bits = 0
            for byte in range(5):
                bits = bits << 8 | packed[frame * stride + skip + 5 * group + byte]
            for place in range(4):
                pixels[frame * size + 4 * group + place] = table[bits >> (30 - 10 * place) & 1023]


@cache
def _compiled() -> SimpleNamespace:
    pixels = pointer_to("uint16")
    both = BYTES, NUMBER, NUMBER, NUMBER, pixels, NUMBER
    return compile_module(sys.modules[__name__], _unpack_12=both, _unpack_10=(*both, pixels))

"""Pixels of 10 or 12 bits, packed end to end with the highest bit first, as Phantom and Photron cameras do.

    12 bits   AAAAAAAA AAAABBBB BBBBBBBB
    10 bits   AAAAAAAA AABBBBBB BBBBCCCC CCCCCCDD DDDDDDDD

The functions are compiled by `backends/cpu/`, which checks no bounds: each row must hold a packed frame.
"""

import sys
from functools import cache
from types import SimpleNamespace

import numpy as np

from gpuvision.backends.cpu.compiler import BYTES, compile_module
from gpuvision.io.cine_levels import LINEAR_LEVELS
from gpuvision.translator.instructions import NUMBER, pointer_to
from gpuvision.translator.intrinsics import Pointer, bitcast
from gpuvision.translator.vectors import pick, vector

# Each of 16 pixels gets a word of the two bytes that it lies in: AAAAAAAA AAAABBBB, and AAAABBBB BBBBBBBB.
TWO_BYTES_EACH = [3 * pair + byte for pair in range(8) for byte in (1, 0, 2, 1)]
BACKWARDS = [3, 2, 1, 0]


def unpack_12(rows: np.ndarray, out: np.ndarray) -> None:
    """Fill each frame of `out` from a row of bytes. Bytes AB CD EF give 0xABC and 0xDEF."""
    _compiled()._unpack_12(rows, len(rows), rows.strides[0], out, out[0].size)


def unpack_10(rows: np.ndarray, is_linear: bool, out: np.ndarray) -> None:
    """Fill each frame of `out` from a row of bytes, with the codes themselves or their linear levels."""
    _compiled()._unpack_10(rows, len(rows), rows.strides[0], out, out[0].size, _pairs(is_linear))


@cache
def _pairs(is_linear: bool) -> np.ndarray:
    """Two pixels for every two codes. Neighbours are alike, so the part in use stays in the cache."""
    levels = (LINEAR_LEVELS if is_linear else np.arange(1024)).astype(np.uint32)
    return levels[:, np.newaxis] | levels << 16


def _unpack_12(packed: Pointer, frames: int, stride: int, pixels: Pointer, size: int) -> None:
    groups = max(size // 16 - 1, 0)  # not the last, whose 32 bytes would reach past the frame
    for frame in range(frames):
        source, target = frame * stride, frame * size
        for group in range(groups):  # left to itself, LLVM finds a way that is several times slower
            pairs = bitcast(pick(vector(packed, source + 24 * group, 32), TWO_BYTES_EACH), np.uint32)
            pixels[target + 16 * group] = bitcast(pairs >> 4 & 0xFFF | pairs & 0xFFF0000, np.uint16)
        for pair in range(8 * groups, size // 2):
            at = source + 3 * pair
            pixels[target + 2 * pair] = packed[at] << 4 | packed[at + 1] >> 4
            pixels[target + 2 * pair + 1] = (packed[at + 1] & 15) << 8 | packed[at + 2]


def _unpack_10(packed: Pointer, frames: int, stride: int, pixels: Pointer, size: int, table: Pointer) -> None:
    for frame in range(frames):
        source, target = frame * stride, frame * size // 2
        for group in range(size // 4):
            first = bitcast(pick(vector(packed, source + 5 * group, 4), BACKWARDS), np.uint32)
            second = bitcast(pick(vector(packed, source + 5 * group + 1, 4), BACKWARDS), np.uint32)
            pixels[target + 2 * group] = table[first >> 12]
            pixels[target + 2 * group + 1] = table[second & 0xFFFFF]


@cache
def _compiled() -> SimpleNamespace:
    rows, pairs = (BYTES, NUMBER, NUMBER), pointer_to("uint32")
    return compile_module(
        sys.modules[__name__],
        _unpack_12=(*rows, pointer_to("uint16"), NUMBER),
        _unpack_10=(*rows, pairs, NUMBER, pairs),
    )

"""Pixels of 10 or 12 bits, packed end to end with the highest bit first, as Phantom and Photron cameras do.

    12 bits   AAAAAAAA AAAABBBB BBBBBBBB
    10 bits   AAAAAAAA AABBBBBB BBBBCCCC CCCCCCDD DDDDDDDD

Numba is slow to import, so readers import this file only when they meet packed pixels. Nothing here checks
bounds: each of `rows` must hold `skip` bytes and then a packed frame.
"""

from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from gpuvision.backends.cpu.compiler import array_type, compile_functions


@intrinsic
def _unpack_16_pixels(_: Any, source: Any, target: Any) -> Any:
    """From the 32 bytes at one address to another, in a few vector instructions. The last 8 are not used.

    Left to itself, the compiler finds a way that is several times slower.
    """

    def generate(context: Any, builder: Any, signature: Any, addresses: Any) -> None:
        bytes_32 = ir.VectorType(ir.IntType(8), 32)
        words_16 = ir.VectorType(ir.IntType(16), 16)
        # Give each pixel a word of the two bytes that it lies in: AAAAAAAA AAAABBBB, and AAAABBBB BBBBBBBB.
        order = [3 * pair + byte for pair in range(8) for byte in (1, 0, 2, 1)]
        packed = builder.load(builder.inttoptr(addresses[0], bytes_32.as_pointer()), align=1)
        spread = builder.shuffle_vector(packed, packed, ir.VectorType(ir.IntType(32), 32)(order))
        # Push the neighbour's bits off the top of the second word, and then off the bottom of the first.
        raised = builder.mul(builder.bitcast(spread, words_16), words_16([1, 16] * 8))
        pixels = builder.lshr(raised, words_16([4] * 16))
        builder.store(pixels, builder.inttoptr(addresses[1], words_16.as_pointer()), align=2)

    return numba.void(numba.intp, numba.intp), generate


def unpack_12(rows: np.ndarray, skip: int, out: np.ndarray) -> None:
    """Fill each row of `out` from a row of bytes. Bytes AB CD EF give 0xABC and 0xDEF."""
    for frame in range(len(rows)):
        packed = rows[frame][skip:]
        pixels = out[frame]
        source = np.intp(packed.ctypes.data)
        target = np.intp(pixels.ctypes.data)
        groups = max(len(pixels) // 16 - 1, 0)  # not the last, whose 32 bytes would reach past the frame
        for group in range(groups):
            _unpack_16_pixels(source + 24 * group, target + 32 * group)
        for pair in range(8 * groups, len(pixels) // 2):
            pixels[2 * pair] = packed[3 * pair] << 4 | packed[3 * pair + 1] >> 4
            pixels[2 * pair + 1] = (packed[3 * pair + 1] & 15) << 8 | packed[3 * pair + 2]


def unpack_10(rows: np.ndarray, skip: int, table: np.ndarray, out: np.ndarray) -> None:
    """Fill each row of `out` from a row of bytes, looking each code up in `table`."""
    for frame in range(len(rows)):
        packed = rows[frame][skip:]
        pixels = out[frame]
        for group in range(len(pixels) // 4):
            bits = 0
            for byte in range(5):
                bits = bits << 8 | packed[5 * group + byte]
            for place in range(4):
                pixels[4 * group + place] = table[bits >> (30 - 10 * place) & 1023]


@cache
def compiled() -> SimpleNamespace:
    """The two functions above, kept in the user's cache like all compiled code."""
    rows, table = array_type("uint8", 2, readonly=True), array_type("uint16", 1, readonly=True)
    out = array_type("uint16", 2)
    signatures = {"unpack_12": (rows, numba.int64, out), "unpack_10": (rows, numba.int64, table, out)}
    return compile_functions(Path(__file__).read_text("utf-8"), signatures)

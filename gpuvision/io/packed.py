"""Pixels of 10 or 12 bits, packed end to end with the highest bit first, as Phantom and Photron cameras do.

    12 bits   AAAAAAAA AAAABBBB BBBBBBBB
    10 bits   AAAAAAAA AABBBBBB BBBBCCCC CCCCCCDD DDDDDDDD

Numba is slow to import, so readers import this file only when they meet packed pixels. Nothing here checks
bounds: `starts` must lie at least a packed frame before the end of `file`.
"""

import numba
import numpy as np


@numba.njit(nogil=True, cache=True)
def unpack_12(file: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    """Fill each row of `out` from the bytes at its start. Bytes AB CD EF give 0xABC and 0xDEF."""
    for frame in range(len(starts)):
        packed = file[starts[frame] :]
        pairs = out[frame].view(np.uint32)  # one store for two pixels, which the compiler can vectorize
        for pair in range(len(pairs)):
            first = packed[3 * pair] << 4 | packed[3 * pair + 1] >> 4
            second = (packed[3 * pair + 1] & 15) << 8 | packed[3 * pair + 2]
            pairs[pair] = second << 16 | first


@numba.njit(nogil=True, cache=True)
def unpack_10(file: np.ndarray, starts: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    """Fill each row of `out` from the bytes at its start, looking each code up in `table`."""
    for frame in range(len(starts)):
        packed = file[starts[frame] :]
        pixels = out[frame]
        for group in range(len(pixels) // 4):
            bits = 0
            for byte in range(5):
                bits = bits << 8 | packed[5 * group + byte]
            for place in range(4):
                pixels[4 * group + place] = table[bits >> (30 - 10 * place) & 1023]

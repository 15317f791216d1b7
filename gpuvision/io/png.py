"""Grey PNGs, as cameras save them. libdeflate and a compiled loop are three times as quick as libpng.

Each line is stored as a number, which says how its bytes are guessed from those to the left and above, and
then what each differs by. See "Filtering" in the PNG specification.
"""

import struct

import imagecodecs
import numpy as np

from gpuvision.io import compiled, recycling
from gpuvision.translator.intrinsics import Pointer, on_stack, size_of, view, where

SIGNATURE = b"\x89PNG"
HEADER = struct.Struct(">16xIIBB3s")  # width, height, depth, colour, and three methods that are usually 0
GREY = 0
MOST_SHRINKING = 1032  # that Deflate can do
SUB, UP, AVERAGE, PAETH = 1, 2, 3, 4


def decode(encoded: bytes) -> np.ndarray | None:
    """None for any other kind: colour, animated, interlaced, shallow or damaged."""
    width, height, depth, colour, methods = HEADER.unpack_from(encoded)
    chunks, at, length = dict[bytes, list[bytes]](), 8, width * depth // 8
    while b"IEND" not in chunks:
        size, kind = struct.unpack_from(">I4s", encoded, at)
        chunks.setdefault(kind, []).append(encoded[at + 8 : at + 8 + size])
        at += size + 12
    is_usual = colour == GREY and depth in (8, 16) and not any(methods) and b"acTL" not in chunks
    if not (is_usual and at <= len(encoded) and 0 < height * length < MOST_SHRINKING * at):
        return None
    lines = recycling.empty((1 + height, 1 + length), np.uint8)
    lines[0], stored = 0, lines[1:].reshape(-1)
    inflated = imagecodecs.deflate_decode(b"".join(chunks.get(b"IDAT", ())), out=stored.data)
    if len(inflated) < len(stored) or lines[:, 0].max() > PAETH:
        return None
    pixels = recycling.empty((height, width), f"uint{depth}")
    compiled.run(_unfilter, lines, pixels, height, length)
    return pixels


def _unfilter(lines: Pointer, pixels: Pointer, height: int, length: int) -> None:
    """`lines` starts with one of zeros, and is worked on in place."""
    size = size_of(pixels)
    width, lefts, corners = length // size, on_stack(2, np.int64), on_stack(2, np.int64)
    for y in range(height):
        above = view(lines, y * (length + 1) + 1, np.uint8)
        line = view(above, length + 1, np.uint8)
        for kind in (SUB, UP, AVERAGE, PAETH):
            if above[length] == kind:  # the byte before `line`
                for byte in (0, 1):
                    lefts[byte], corners[byte] = 0, 0
                for x in range(width):
                    for byte in range(size):  # a pixel's bytes are guessed apart
                        at, left, corner = x * size + byte, lefts[byte], corners[byte]
                        up = np.int64(above[at])
                        guess = left if kind == SUB else up if kind == UP else (left + up) >> 1
                        if kind == PAETH:  # whichever of the three is nearest to left + up - corner
                            to_left, to_up, to_corner = (
                                abs(up - corner),
                                abs(left - corner),
                                abs(left + up - 2 * corner),
                            )
                            guess = where(
                                to_left <= min(to_up, to_corner), left, where(to_up <= to_corner, up, corner)
                            )
                        lefts[byte], corners[byte] = (line[at] + guess) & 255, up
                        line[at] = lefts[byte]
        for x in range(width):
            pixels[y * width + x] = line[x] if size == 1 else line[2 * x] << 8 | line[2 * x + 1]

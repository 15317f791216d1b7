"""Correlation with a large template, by the fast Fourier transform in float64, rounded to the exact sums.

The image is taken in square tiles, two at a time: one as the real part, and one as the imaginary. A tile is
kept as bands of LANES columns, each row of a band a vector of real parts and one of imaginary parts. So one
transform down a band stays in the cache, and is LANES transforms at once.

The forward transform leaves its frequencies in bit-reversed order and the inverse takes them so, since
multiplying them needs no order.
"""

from math import pi

from numpy import float64, int64

from gpuvision.kernels.transposes import transpose_square
from gpuvision.translator.intrinsics import Pointer, cos, on_stack, rint
from gpuvision.translator.vectors import vector

LANES = 8
ROW = 2 * LANES  # numbers in a row of a band


def correlate_by_transform(
    image: Pointer,
    corner: int,
    stride: int,
    taps: Pointer,
    height: int,
    width: int,
    side: int,
    tile: Pointer,
    turned: Pointer,
    spectrum: Pointer,
    sums: Pointer,
    top: int,
    bottom: int,
    columns: int,
) -> None:
    """As `correlate`. `tile`, `turned` and `spectrum` are scratch, each of 2 * side * side numbers."""
    twiddles, band = on_stack(side, float64), side * ROW
    for k in range(side // 2):
        twiddles[2 * k], twiddles[2 * k + 1] = cos(2 * pi * k / side), cos(2 * pi * k / side + pi / 2)
    _fill(tile, 0, side, taps, 0, width, height, width)
    _fill(tile, LANES, side, taps, 0, width, 0, 0)
    _down_and_turn(tile, spectrum, side, width, twiddles)
    for first in range(0, side * side * 2, band):
        _forward(spectrum, first, side, twiddles)

    down, along = side - height + 1, side - width + 1  # the sums in a tile that do not wrap round it
    across = (columns + along - 1) // along
    count = (bottom - top + down - 1) // down * across
    for pair in range(0, count, 2):
        for part in range(2):
            y, x = top + (pair + part) // across * down, (pair + part) % across * along
            rows = min(side, bottom + height - 1 - y) if y < bottom else 0
            _fill(
                tile,
                part * LANES,
                side,
                image,
                corner + y * stride + x,
                stride,
                rows,
                columns + width - 1 - x,
            )
        _down_and_turn(tile, turned, side, columns + width - 1, twiddles)
        for first in range(0, side * side * 2, band):
            _forward(turned, first, side, twiddles)
            for at in range(first, first + band, ROW):
                a, b, c, d = _parts(turned, at) + _parts(spectrum, at)
                turned[at], turned[at + LANES] = a * c + b * d, b * c - a * d
            _inverse(turned, first, side, twiddles)
            _turn(turned, first, tile, side)
        for first in range(0, min(along, columns) * side * 2, band):  # the other columns are not kept
            _inverse(tile, first, side, twiddles)
        for part in range(2):
            y, x = top + (pair + part) // across * down, (pair + part) % across * along
            _keep(
                tile,
                part * LANES,
                side,
                sums,
                y * columns + x,
                columns,
                min(down, bottom - y),
                min(along, columns - x),
            )


def _parts(tile: Pointer, at: int) -> tuple[Pointer, Pointer]:
    return vector(tile, at, LANES), vector(tile, at + LANES, LANES)


def _fill(
    tile: Pointer, part: int, side: int, image: Pointer, first: int, stride: int, rows: int, columns: int
) -> None:
    """Beyond these rows and columns it is 0."""
    for x in range(0, side, LANES):
        for y in range(side):
            at = (x * side + y * LANES) * 2 + part
            if y < rows and x + LANES <= columns:
                tile[at] = vector(image, first + y * stride + x, LANES)
            else:
                for lane in range(LANES):
                    tile[at + lane] = (
                        image[first + y * stride + x + lane] if y < rows and x + lane < columns else 0
                    )


def _keep(
    tile: Pointer, part: int, side: int, sums: Pointer, first: int, stride: int, rows: int, columns: int
) -> None:
    for y in range(rows):
        for x in range(0, columns, LANES):
            at = (x * side + y * LANES) * 2 + part
            if x + LANES <= columns:
                sums[first + y * stride + x] = rint(vector(tile, at, LANES) * (1.0 / (side * side)))
            else:
                for lane in range(columns - x):
                    sums[first + y * stride + x + lane] = int64(rint(tile[at + lane] / (side * side)))


def _down_and_turn(tile: Pointer, turned: Pointer, side: int, columns: int, twiddles: Pointer) -> None:
    for first in range(0, side * side * 2, side * ROW):
        if first < columns * side * 2:  # further columns are 0, as is their transform
            _forward(tile, first, side, twiddles)
        _turn(tile, first, turned, side)


def _turn(tile: Pointer, first: int, turned: Pointer, side: int) -> None:
    """One band of a tile, into rows of its transpose."""
    for y in range(0, side, LANES):
        for part in range(0, ROW, LANES):
            place = y * side * 2 + first // side * LANES + part
            transpose_square(tile, first + y * ROW + part, ROW, turned, place, ROW, LANES)


def _butterfly(first: int, pair: int, half: int, level: int, twiddles: Pointer) -> tuple[int, float, float]:
    """Where the first of a pair of rows lies, and the turn that goes with them."""
    k = pair & half - 1
    return first + (2 * pair - k) * ROW, twiddles[2 * k << level], twiddles[(2 * k << level) + 1]


def _forward(tile: Pointer, first: int, side: int, twiddles: Pointer) -> None:
    for level in range(side.bit_length() - 1):
        half = side >> level + 1
        for pair in range(side // 2):
            at, cosine, sine = _butterfly(first, pair, half, level, twiddles)
            a, b, c, d = _parts(tile, at) + _parts(tile, at + half * ROW)
            tile[at], tile[at + LANES] = a + c, b + d
            tile[at + half * ROW] = (a - c) * cosine - (b - d) * sine
            tile[at + half * ROW + LANES] = (a - c) * sine + (b - d) * cosine


def _inverse(tile: Pointer, first: int, side: int, twiddles: Pointer) -> None:
    for doublings in range(side.bit_length() - 1):
        half, level = 1 << doublings, side.bit_length() - 2 - doublings
        for pair in range(side // 2):
            at, cosine, sine = _butterfly(first, pair, half, level, twiddles)
            a, b, c, d = _parts(tile, at) + _parts(tile, at + half * ROW)
            real, imaginary = c * cosine + d * sine, d * cosine - c * sine
            tile[at], tile[at + LANES] = a + real, b + imaginary
            tile[at + half * ROW], tile[at + half * ROW + LANES] = a - real, b - imaginary

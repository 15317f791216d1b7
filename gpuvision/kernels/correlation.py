"""Sliding a small integer array over an image, and summing the products at each place.

LLVM will not find this loop's best shape by itself, so it is spelled out in vectors.
Two neighbouring taps are taken at once, as int16 pairs, which x86 multiplies and adds in one instruction.
A block of outputs stays in registers, and each image row that is loaded serves several rows of it.
"""

from numpy import int16, int32

from gpuvision.translator.intrinsics import Pointer, bitcast, on_stack
from gpuvision.translator.vectors import REGISTER_BYTES, add_pairs, interleave, repeated, vector

ROWS = 4
LANES = REGISTER_BYTES // 4  # int32 sums in one register
COLUMNS = 2 * LANES  # one register for the even outputs, and one for the odd


def correlate(
    image: Pointer,
    corner: int,
    stride: int,
    taps: Pointer,
    height: int,
    width: int,
    pairs: Pointer,
    sums: Pointer,
    top: int,
    bottom: int,
    columns: int,
) -> None:
    """sums[y, x] = the total of image[y + j, x + i] * taps[j, i], for at least ROWS by COLUMNS outputs.

    `pairs` is scratch for the taps as int16, in rows of even length. There are at least ROWS rows of taps.
    """
    _in_pairs(taps, 0, height, width, pairs)
    for first_row in range(top, bottom, ROWS):
        y = min(first_row, bottom - ROWS)  # the last blocks overlap the ones before
        for first_column in range(0, columns, COLUMNS):
            x = min(first_column, columns - COLUMNS)
            _block(
                image, corner + y * stride + x, stride, pairs, height, width, sums, y * columns + x, columns
            )


def correlate_each(
    images: Pointer,
    corner: int,
    stride: int,
    image_step: int,
    taps: Pointer,
    height: int,
    width: int,
    taps_step: int,
    pairs: Pointer,
    pixels: Pointer,
    block: Pointer,
    sums: Pointer,
    count: int,
    rows: int,
    columns: int,
) -> None:
    """The same for a stack of `count`, whose outputs may be of any size.

    A block may reach past their edge, so it reads a copy with room to spare, and only part of it is kept.
    """
    for k in range(count):
        if not _in_pairs(taps, k * taps_step, height, width, pairs):  # blank, as where a flow is masked out
            for n in range(rows * columns):
                sums[k * rows * columns + n] = 0
            continue
        for n in range((rows + height - 2) * stride + columns + width - 1):
            pixels[n] = images[k * image_step + corner + n]
        for y in range(0, rows, ROWS):
            for x in range(0, columns, COLUMNS):
                _block(pixels, y * stride + x, stride, pairs, height, width, block, 0, COLUMNS)
                for j in range(min(ROWS, rows - y)):
                    for i in range(min(COLUMNS, columns - x)):
                        sums[(k * rows + y + j) * columns + x + i] = block[j * COLUMNS + i]


def _in_pairs(taps: Pointer, first: int, height: int, width: int, pairs: Pointer) -> bool:
    """Returns whether any tap is other than 0."""
    padded, bits = width + width % 2, 0
    for j in range(height):
        pairs[j * padded + padded - 2] = 0
        for i in range(width):  # an odd last tap pairs with an empty one on its left, so nothing is overread
            pairs[j * padded + i + (i == width - 1) * (width % 2)] = taps[first + j * width + i]
            bits |= taps[first + j * width + i]
    return bits != 0


def _block(
    image: Pointer,
    corner: int,
    stride: int,
    pairs: Pointer,
    height: int,
    width: int,
    sums: Pointer,
    first: int,
    columns: int,
) -> None:
    totals = on_stack(ROWS * COLUMNS, int32)
    for register in tuple(range(2 * ROWS)):
        totals[register * LANES] = repeated(int32(0), LANES)
    for early in tuple(range(ROWS - 1)):
        _add_row(image, corner, stride, early, range(early + 1), pairs, width, totals)
    for row in range(ROWS - 1, height):
        _add_row(image, corner, stride, row, range(ROWS), pairs, width, totals)
    for late in tuple(range(ROWS - 1)):
        _add_row(image, corner, stride, height + late, range(late + 1, ROWS), pairs, width, totals)
    for below in tuple(range(ROWS)):
        even, odd = vector(totals, below * COLUMNS, LANES), vector(totals, below * COLUMNS + LANES, LANES)
        sums[first + below * columns] = interleave(even, odd)


def _add_row(
    image: Pointer,
    corner: int,
    stride: int,
    row: int,
    served: range,
    pairs: Pointer,
    width: int,
    totals: Pointer,
) -> None:
    """One row of the image, into those rows of outputs whose windows hold it."""
    pairs_a_row = (width + 1) // 2
    for pair in range(pairs_a_row):
        first = corner + row * stride + min(2 * pair, width - 2)
        for below in served:
            two_taps = bitcast(vector(pairs, 2 * ((row - below) * pairs_a_row + pair), 2), int32)
            taps = bitcast(repeated(two_taps, LANES), int16)
            for parity in (0, 1):
                products = int32(int16(vector(image, first + parity, COLUMNS))) * int32(taps)
                total = below * COLUMNS + parity * LANES
                totals[total] = vector(totals, total, LANES) + add_pairs(products)

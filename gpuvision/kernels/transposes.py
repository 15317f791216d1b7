"""Turning rows into columns, a square at a time in registers, since reading down a column is slow.

A register is several groups of 16 bytes, and shuffles within groups are the quick ones. So each group is
loaded by itself, and turns a small square of its own.
"""

from gpuvision.translator.intrinsics import Pointer, on_stack, size_of
from gpuvision.translator.vectors import REGISTER_BYTES, interleave_groups, vector

GROUP_BYTES = 16


def transpose(
    image: Pointer, corner: int, stride: int, out: Pointer, top: int, bottom: int, columns: int, side: int
) -> None:
    """out[y, x] = image[x, y], for at least `side` rows and columns. The last squares overlap others."""
    for first_row in range(top, bottom, side):
        y = min(first_row, bottom - side)
        for first_column in range(0, columns, side):
            x = min(first_column, columns - side)
            transpose_square(image, corner + x * stride + y, stride, out, y * columns + x, columns, side)


def transpose_square(
    source: Pointer, first: int, stride: int, target: Pointer, place: int, target_stride: int, side: int
) -> None:
    group, lanes = GROUP_BYTES // size_of(source), min(REGISTER_BYTES // size_of(source), side)
    rows, half = on_stack(2 * group * lanes, source), group * lanes // 2
    for y in range(0, side, group):
        for x in range(0, side, lanes):
            for row in tuple(range(lanes)):
                at = row % group * lanes + row // group * group
                rows[at] = vector(source, first + (x + row) * stride + y, group)
            # Each perfect shuffle moves one bit of an element's number from its row to its column.
            for turn in tuple(range(group.bit_length() - 1)):
                old, new = turn % 2 * 2 * half, (turn + 1) % 2 * 2 * half
                for pair in tuple(range(0, half, lanes)):
                    upper, lower = vector(rows, old + pair, lanes), vector(rows, old + half + pair, lanes)
                    rows[new + 2 * pair], rows[new + 2 * pair + lanes] = interleave_groups(
                        upper, lower, group
                    )
            for column in tuple(range(group)):
                target[place + (y + column) * target_stride + x] = vector(rows, new + column * lanes, lanes)

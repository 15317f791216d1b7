"""Turning rows into columns, a square at a time in registers, since reading down a column is slow."""

from gpuvision.kernels.intrinsics import Pointer, on_stack
from gpuvision.kernels.vectors import interleave, vector

SIDE = 16


def transpose(
    image: Pointer, corner: int, stride: int, out: Pointer, top: int, bottom: int, columns: int
) -> None:
    """out[y, x] = image[x, y], for at least SIDE rows and columns. The last squares overlap those before."""
    for first_column in range(0, columns, SIDE):
        x = min(first_column, columns - SIDE)
        for first_row in range(top, bottom, SIDE):
            y = min(first_row, bottom - SIDE)
            transpose_square(image, corner + x * stride + y, stride, out, y * columns + x, columns, SIDE)


def transpose_square(
    source: Pointer, first: int, stride: int, target: Pointer, place: int, target_stride: int, side: int
) -> None:
    """Each perfect shuffle moves one bit of an element's number from its row to its column."""
    square, half = on_stack(side * side, source), side * side // 2
    for row in tuple(range(side)):
        square[row * side] = vector(source, first + row * stride, side)
    for _ in tuple(range(side.bit_length() - 1)):
        square[0] = interleave(vector(square, 0, half), vector(square, half, half))
    for row in tuple(range(side)):
        target[place + row * target_stride] = vector(square, row * side, side)

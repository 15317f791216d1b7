"""Turning rows into columns, a square at a time in registers, since reading down a column is slow."""

from gpuvision.translator.intrinsics import Pointer, on_stack
from gpuvision.translator.vectors import interleave, vector

SIDE = 16


def transpose(
    image: Pointer, corner: int, stride: int, out: Pointer, top: int, bottom: int, columns: int, block: int
) -> None:
    """out[y, x] = image[x, y], for at least `block` rows and columns. The last blocks overlap those before.

    A block of several squares is turned on the stack, and then stored in whole cache lines.
    """
    turned = on_stack(block * block, image)
    for first_row in range(top, bottom, block):
        y = min(first_row, bottom - block)
        for first_column in range(0, columns, block):
            x = min(first_column, columns - block)
            if block <= SIDE:
                transpose_square(image, corner + x * stride + y, stride, out, y * columns + x, columns, block)
                continue
            for i in range(0, block, SIDE):
                for j in range(0, block, SIDE):
                    transpose_square(
                        image, corner + (x + i) * stride + y + j, stride, turned, j * block + i, block, SIDE
                    )
            for j in range(block):
                out[(y + j) * columns + x] = vector(turned, j * block, block)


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

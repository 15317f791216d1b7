"""Recognising a Map that slides a small array over an image, for which `kernels/` has faster code."""

import math
from typing import NamedTuple

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import INT32, INT64, Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Map, Node, is_window_sum

BLOCK_ROWS, BLOCK_COLUMNS = 4, 32  # the outputs that `correlate` needs at least, on any processor

# A transform's error is under 2⁻⁵³ × 100 × the two arrays' norms, which keeps it under 0.1 for these sums.
LARGEST_BY_TRANSFORM = 2**37
PRODUCTS_A_CYCLE = 40  # of `correlate`, with AVX-512


class Correlation(NamedTuple):
    image: Buffer
    corner: int  # the offset in it of the first output's window
    taps: Buffer


def fills_blocks(node: Node) -> bool:
    """Whether `correlate` can take it. `correlate_each` takes the rest: stacks, and small outputs."""
    *stack, rows, columns = node.outputs[0].shape
    return not stack and rows >= BLOCK_ROWS and columns >= BLOCK_COLUMNS


def side_of_transform(node: Node) -> int | None:
    """The size of tile that is quickest, for a correlation that is quicker by the Fourier transform."""
    found = as_correlation(node, LARGEST_BY_TRANSFORM)
    if not found or len(node.indices) > 2 or min(found.taps.shape) < 16:
        return None

    def cycles(side: int) -> float:
        pairs = zip(node.outputs[0].shape, found.taps.shape, strict=True)
        tiles = math.prod(-(-length // (side - taps + 1)) for length, taps in pairs)
        return (math.ceil(tiles / 2) + 0.5) * side**2 * (side.bit_length() + 3) * max(side / 256, 1) ** 0.5

    sides = [2**k for k in range(5, 13) if max(found.taps.shape) <= 2**k <= 16 * math.isqrt(found.taps.size)]
    direct = node.size * found.taps.size / (PRODUCTS_A_CYCLE if node.outputs[0].dtype == INT32 else 4)
    side = min(sides, key=cycles, default=None)
    return side if side and cycles(side) < direct else None


def as_correlation(node: Node, largest: int = 2**31) -> Correlation | None:
    """The parts of `sum of image[y + j, x + i] * taps[j, i]`, if a node is that, below `largest`.

    Where the Map has three axes, either array may be a stack along the first.
    """
    if not isinstance(node, Map) or not node.has_fixed_size or len(node.indices) < 2:
        return None
    (fold, *others), output = node.values, node.outputs[0]
    if others or not is_window_sum(fold, node.indices[-1]) or output.dtype not in (INT32, INT64):
        return None
    if node.size < output.size or max(-output.low, output.high) >= largest:
        return None
    product, *window = fold.args
    factors = [factor.args[0] if factor.op == "cast" else factor for factor in product.args]
    if product.op != "mul" or len(window) != 2 or not all(map(_is_small_picture, factors)):
        return None

    taps, pixels = sorted(factors, key=lambda factor: factor.args[-2:] != tuple(window))
    if (
        taps.args[-2:] != tuple(window)
        or taps.detail.shape[-2:] != tuple(at.high + 1 for at in window)
        or min(taps.detail.shape[-2:]) < BLOCK_ROWS
        or any(factor.args[1:-2] not in ((), node.indices[:-2]) for factor in factors)
    ):
        return None
    top, left = (
        ex.distance(at, ex.apply("add", *sum_of))
        for at, *sum_of in zip(pixels.args[-2:], node.indices[-2:], window, strict=True)
    )
    return (
        None
        if top is None or left is None
        else Correlation(pixels.detail, top * pixels.detail.shape[-1] + left, taps.detail)
    )


def _is_small_picture(factor: Expr) -> bool:
    is_plain_read = factor.op == "load" and len(factor.args) >= 3 and factor.args[0] is ex.TRUE
    return is_plain_read and factor.dtype.itemsize <= 2 and factor.high < 2**15

"""Recognising a Map that slides a small array over an image, for which `kernels/` has faster code."""

import math
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import INT32, INT64, UINT8, Axis, Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.names import Names
from gpuvision.graph.nodes import Map, Node

BLOCK_ROWS, BLOCK_COLUMNS = 4, 32  # the outputs that a CPU's `correlate` needs at least

# A transform's error is under this times the two arrays' norms: a few roundings in each of up to 72 passes.
TRANSFORM_ERROR = 400 * 2.0**-53
PRODUCTS_A_CYCLE = 40  # of `correlate`, with AVX-512
LARGEST_ON_CHIP = 80 * 80  # taps, on a GPU
MANY_PRODUCTS = 2**18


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
    found = as_any_correlation(node)
    if not found or len(node.indices) > 2 or min(found.taps.shape) < 16:
        return None
    sums = node.outputs[0]

    def is_exact(side: int) -> bool:
        return TRANSFORM_ERROR * max(-sums.low, sums.high) * side * math.sqrt(2 / found.taps.size) < 0.5

    def cycles(side: int) -> float:
        pairs = zip(node.outputs[0].shape, found.taps.shape, strict=True)
        tiles = math.prod(-(-length // (side - taps + 1)) for length, taps in pairs)
        return (math.ceil(tiles / 2) + 0.5) * side**2 * (side.bit_length() + 3) * max(side / 256, 1) ** 0.5

    sides = [2**k for k in range(5, 13) if max(found.taps.shape) <= 2**k and is_exact(2**k)]
    direct = node.size * found.taps.size / PRODUCTS_A_CYCLE * (1 if sums.dtype == INT32 else 4)
    side = min(sides, key=cycles, default=None)
    return side if side and cycles(side) < direct else None


def in_bytes(node: Node, names: Names, has_transform: bool) -> list[Node]:
    """A correlation of 16-bit numbers as those of their bytes, which CPUs and GPUs multiply far faster."""
    found = as_any_correlation(node)
    if not found or as_correlation(node) or (has_transform and side_of_transform(node)):
        return [node]
    (fold,), nodes = node.values, list[Node]()

    def stored(word: str, indices: tuple[Expr, ...], value: Expr, axes: tuple[Axis, ...]) -> Buffer:
        nodes.append(
            Map(indices, (value,), (Buffer(names.new(word), value.dtype, axes, value.low, value.high),))
        )
        return nodes[-1].outputs[0]

    def halves(read: Expr) -> dict[int, Expr]:
        """By their weights."""
        own = ex.own_indices(axes := read.buffer.axes)
        if read.magnitude < 256:
            return {1: read}
        low, high = (ex.apply(op, ex.load(read.buffer, own), n) for op, n in (("and", 255), ("shift", 8)))
        low_bytes, high_bytes = stored("low_bytes", own, low, axes), stored("high_bytes", own, high, axes)
        return {1: ex.load(low_bytes, read.args[1:]), 256: ex.load(high_bytes, read.args[1:])}

    total = ex.const(0)
    for (a, one), (b, other) in product(*(halves(read).items() for read in _factors(fold))):
        part = ex.fold("sum", one * other, fold.args[1:])
        sums = stored("products", node.indices, part, node.outputs[0].axes)
        total = total + ex.load(sums, node.indices) * (a * b)
    total = ex.clamped(total, fold.low, fold.high)
    return [*nodes, replace(node, values=(total,))] if len(nodes) > 1 else [node]


def of_bytes(node: Node) -> Correlation | None:
    """One that a GPU's `correlate` takes."""
    found = as_correlation(node)
    is_taken = found and found.image.dtype == found.taps.dtype == UINT8
    return found if found and is_taken and math.prod(found.taps.shape[-2:]) <= LARGEST_ON_CHIP else None


def is_much_matching(node: Node) -> bool:
    """Whether it is worth a GPU's launch to itself, however few its outputs."""
    found = of_bytes(node)
    return found is not None and node.size * math.prod(found.taps.shape[-2:]) > MANY_PRODUCTS


def as_correlation(node: Node) -> Correlation | None:
    """One whose numbers are small enough for `correlate`."""
    found = as_any_correlation(node)
    return (
        found
        if found and node.outputs[0].dtype == INT32 and max(found.image.high, found.taps.high) < 2**15
        else None
    )


def as_any_correlation(node: Node) -> Correlation | None:
    """The parts of `sum of image[y + j, x + i] * taps[j, i]`, if a node is that, of 16-bit numbers.

    Where the Map has three axes, either array may be a stack along the first.
    """
    if not isinstance(node, Map) or not node.has_fixed_size or len(node.indices) < 2:
        return None
    (fold, *others), output = node.values, node.outputs[0]
    if others or fold.op != "fold" or fold.kind != "sum" or output.dtype not in (INT32, INT64):
        return None
    if node.size < output.size:
        return None
    window, factors = fold.args[1:], _factors(fold)
    if fold.args[0].op != "mul" or len(window) != 2 or not all(map(_is_small_picture, factors)):
        return None

    taps, pixels = sorted(factors, key=lambda factor: factor.args[-2:] != tuple(window))
    if (
        taps.args[-2:] != tuple(window)
        or [at.args for at in window] != [at.args for at in ex.own_indices(taps.buffer.shape[-2:])]
        or min(taps.buffer.shape[-2:]) < BLOCK_ROWS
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
        else Correlation(pixels.buffer, top * pixels.buffer.shape[-1] + left, taps.buffer)
    )


def _factors(fold: Expr) -> list[Expr]:
    return [factor.args[0] if factor.op == "cast" else factor for factor in fold.args[0].args]


def _is_small_picture(factor: Expr) -> bool:
    """Not a mask, since the routines multiply bytes as they lie, and a frame's true may be 255."""
    is_plain_read = factor.op == "load" and len(factor.args) >= 3 and factor.args[0] is ex.TRUE
    return is_plain_read and factor.is_integer and factor.dtype.itemsize <= 2

"""Linear filters. All but `convolve` run down the columns and then along the rows, and agree with OpenCV."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuvision.errors import PipelineError
from gpuvision.graph import expressions as ex
from gpuvision.graph.arithmetic import EXACT_IN_FLOAT32
from gpuvision.graph.buffers import limits, narrowest
from gpuvision.graph.expressions import Expr
from gpuvision.language.axes import resized
from gpuvision.language.ops import basics
from gpuvision.language.values import Value, as_value

MAX_SIZE = 255  # taps are written out one by one, so compile time grows with them
LARGEST_GAUSSIAN = 2047  # past MAX_SIZE, its taps are a loop
LARGEST_PLAIN_BOX = 13  # up to here, adding each pixel is quicker than a further pass
FEW_EDGE_COLUMNS = 4  # they are worked out without SIMD, so a wider filter writes its border out first

# OpenCV's weights where no sigma is given. They are exact in binary.
SMALL_GAUSSIANS = {
    1: [1],
    3: [1, 2, 1],
    5: [1, 4, 6, 4, 1],
    7: [2, 7, 14, 18, 14, 7, 2],
    9: [4, 13, 30, 51, 60, 51, 30, 13, 4],
}


def gaussian(
    image: Any, size: int | None = None, sigma: float | None = None, *, border: Any = "mirror"
) -> Value:
    """Blur with a `size`×`size` Gaussian, as OpenCV's GaussianBlur. Integer images keep their type.

    Give `size` (5 if neither is given), `sigma`, or both. A mask gives float32 between 0 and 1.

    Example: `gv.gaussian(frame, 5) > 80`
    """
    image = _numbers(image, "gaussian")
    if sigma is not None and not 0 < float(sigma) < math.inf:
        raise PipelineError(f"sigma is a positive number, not {sigma}. Leave it out to derive it from size.")
    if size is None:
        size = 5 if sigma is None else round(sigma * (6 if image.dtype == np.uint8 else 8) + 1) | 1
    weights = _gaussian_weights(odd_size(size, LARGEST_GAUSSIAN), sigma)
    if image.expr.is_float:
        return _separable(image, weights, weights, border, "gaussian")
    taps = _whole_weights(weights, total=256 if image.dtype == np.uint8 else 65536)
    return _separable(image, taps, taps, border, "gaussian", divisor=sum(taps) ** 2)


def box(image: Any, size: int = 3, *, border: Any = "mirror") -> Value:
    """The mean of each `size`×`size` window, as OpenCV's blur. Integers are rounded, and keep their type.

    A window of even size reaches one pixel further up and left than down and right.

    Example: `gv.box(frame, 3)`
    """
    image, size = _numbers(image, "box"), any_size(size)
    dtype = type_with_border(image, border)
    if isinstance(border, str) and (whole := _as_whole(image.expr, EXACT_IN_FLOAT32 // size**2)):
        image = replace(image, expr=whole)  # floats would give the same sums, in wider lanes
    if size <= LARGEST_PLAIN_BOX:
        return _separable(image, [1] * size, [1] * size, border, "box", size**2, dtype)
    if type_with_border(image, border).kind != "f":
        return _divided(in_square(basics.sum, image, size, border), size**2, dtype).stored("box")
    pixels = padded(image, [size // 2] * 2, [(size - 1) // 2] * 2, border)
    total = _window_sums(_window_sums(pixels, size, 0), size, 1)
    return replace(total / size**2, shape=image.shape).stored("box")


def _as_whole(expr: Expr, limit: int, depth: int = 3) -> Expr | None:
    """Floats that were made from whole numbers by sums and squares, as whole numbers no larger than this."""
    found = None
    if expr.op == "cast" and expr.args[0].is_integer and expr.is_float:
        found = expr.args[0]
    elif depth and (expr.op in ("add", "sub") or (expr.op == "mul" and expr.args[0] is expr.args[1])):
        a, b = (_as_whole(arg, limit, depth - 1) for arg in expr.args)
        found = a and b and ex.apply(expr.op, a, b)
    return found if found and found.magnitude <= limit else None


def in_square(gather: Callable[..., Value], image: Value, size: int, border: Any) -> Value:
    """`gv.sum`, `gv.min` or `gv.max` of each window. For whole numbers, `vectorize` makes that quick."""
    steps = range(-(size // 2), (size + 1) // 2)

    def down(y: Value, x: Value) -> Value:
        return gather(lambda j: image.at(y + j, x + steps[0], border=border), steps)

    columns = basics.map(
        down, (image.shape[0], resized(image.shape[1], image.shape[1] + size - 1)), name="columns"
    )
    return basics.map(lambda y, x: gather(lambda i: columns[y, x + i], size), image.shape, name="windows")


def _window_sums(image: Value, size: int, axis: int) -> Value:
    """In a fixed order, for floats. Sums of 4, 16 and 64 are each found once, and a window is a few."""

    def summed(parts: list[tuple[Value, int]], length: int) -> Value:
        shape = [int(n) - (length - 1) * (place == axis) for place, n in enumerate(image.shape)]

        def total(y: Value, x: Value) -> Value:
            return _in_pairs([part[y, x + k] if axis else part[y + k, x] for part, k in parts])

        return basics.map(total, shape, name="box_sums")

    sums, parts, covered = {1: image}, [], 0
    while 8 * (n := max(sums)) <= size:
        sums[4 * n] = summed([(sums[n], k * n) for k in range(4)], 4 * n)
    while covered < size:
        n = max(n for n in sums if covered + n <= size)
        parts.append((sums[n], covered))
        covered += n
    return summed(parts, size)


def _divided(total: Value, divisor: int, dtype: np.dtype) -> Value:
    if dtype.kind == "f":
        return (total if total.expr.is_float else total.astype(dtype)) / divisor
    return ((total + divisor // 2) // divisor).astype(dtype)


def sobel(image: Any, *, border: Any = "mirror") -> tuple[Value, Value]:
    """The gradients `(dx, dy)` by 3×3 Sobel filters, unscaled as in OpenCV. Integers widen, and keep signs.

    Example: `dx, dy = gv.sobel(frame)`, then `gv.sqrt(dx**2 + dy**2)`
    """
    image = basics.as_image(image, "sobel") + 0
    smooth, difference = [1, 2, 1], [-1, 0, 1]
    return _separable(image, smooth, difference, border, "dx"), _separable(
        image, difference, smooth, border, "dy"
    )


def convolve(image: Any, kernel: Any, *, border: Any = "mirror") -> Value:
    """Convolve with any kernel, as SciPy's ndimage.convolve. Whole numbers widen, and are exact.

    OpenCV's filter2D does not flip its kernel: pass `kernel[::-1, ::-1]` for that.

    Example: `gv.convolve(frame, [[0, 1, 0], [1, -4, 1], [0, 1, 0]])`
    """
    image = basics.as_image(image, "convolve") + 0
    if as_value(kernel).ndim != 2:
        raise PipelineError(
            f"A kernel has two axes, not shape {as_value(kernel).shape}. A row is [[1, 2, 1]]."
        )
    flipped = kernel[::-1, ::-1].stored("kernel") if isinstance(kernel, Value) else as_value(np.flip(kernel))
    if flipped.expr.is_float and image.dtype != np.float64:
        flipped = basics.float32(flipped)
    before, after = [(n - 1) // 2 for n in flipped.shape], [n // 2 for n in flipped.shape]
    pixels = padded(
        image.astype(flipped.dtype) if flipped.expr.is_float and image.expr.is_integer else image,
        before,
        after,
        border,
    )

    def weighted_sum(y: Value, x: Value) -> Value:
        return basics.sum(lambda j, i: pixels[y + j, x + i] * flipped[j, i], flipped.shape)

    return basics.map(weighted_sum, image.shape, name="convolved")


def padded(image: Value, before: Sequence[int], after: Sequence[int], border: Any) -> Value:
    """The image with its border written out, so that the many reads of a window need no checks."""
    shape = [resized(axis, axis + a + b) for axis, a, b in zip(image.shape, before, after, strict=True)]
    return basics.map(
        lambda y, x: image.at(y - before[0], x - before[1], border=border), shape, name="padded"
    )


def type_with_border(image: Value, border: Any) -> np.dtype:
    """The image's own type, unless its border is a number that needs a wider one. A mask stays a mask."""
    if isinstance(border, str) or image.dtype == bool:
        return image.dtype
    outside = as_value(border)
    if image.expr.is_float or outside.expr.is_float:
        return (image + border).dtype
    (low, high), ours = limits(image.dtype), image.expr
    if low <= outside.expr.low and outside.expr.high <= high:
        return image.dtype
    return narrowest(min(ours.low, outside.expr.low), max(ours.high, outside.expr.high))


def any_size(size: Any, most: int = MAX_SIZE, kind: str = "a") -> int:
    is_whole = hasattr(size, "__index__") and not isinstance(size, np.ndarray)
    if not is_whole or not 1 <= operator.index(size) <= most or (kind == "an odd" and size % 2 == 0):
        raise PipelineError(
            f"A window is square, and its size {kind} whole number up to {most}, not {size!r:.20}."
        )
    return operator.index(size)


def odd_size(size: Any, most: int = MAX_SIZE) -> int:
    return any_size(size, most, "an odd")


def _separable(
    image: Value,
    down: Sequence[float],
    along: Sequence[float],
    border: Any,
    name: str,
    divisor: int | None = None,
    dtype: np.dtype | None = None,
) -> Value:
    reach, dtype = len(down) // 2, type_with_border(image, border) if dtype is None else dtype
    margin = reach if reach > FEW_EDGE_COLUMNS else 0
    row_border = border if isinstance(border, str) else border * sum(down)

    def column_sum(y: Value, x: Value) -> Value:
        return _weighted(down, lambda k: image.at(y + (k - reach), x, border=border), image.dtype)

    def row_sum(y: Value, x: Value) -> Value:
        total = _weighted(
            along, lambda k: columns.at(y, x + (k - reach + margin), border=row_border), image.dtype
        )
        return total if divisor is None else _divided(total, divisor, dtype)

    columns = basics.map(column_sum, image.shape, name=f"{name}_columns")
    if margin:
        columns = padded(columns, (0, margin), (0, margin), row_border)
    return basics.map(row_sum, image.shape, name=name)


def _weighted(weights: Sequence[float], pixel: Callable[[Any], Value], dtype: np.dtype) -> Value:
    """Pixels that share a weight are added first, which halves the multiplications."""
    if len(weights) > MAX_SIZE:
        table = as_value(np.array(weights, dtype if dtype.kind == "f" else int))
        return basics.sum(lambda k: pixel(k) * table[k], len(weights))
    groups: dict[float, list[Value]] = {}
    for k, weight in enumerate(weights):
        if weight:
            groups.setdefault(weight, []).append(pixel(k))
    return _in_pairs([_in_pairs(alike) * weight for weight, alike in groups.items()])


def _in_pairs(terms: Sequence[Value]) -> Value:
    """A float sum's error then grows with the logarithm of its length, and not with the length."""
    half = (len(terms) + 1) // 2
    return terms[0] if len(terms) == 1 else _in_pairs(terms[:half]) + _in_pairs(terms[half:])


def _numbers(given: Any, op: str) -> Value:
    image = basics.as_image(given, op)
    return basics.float32(image) if image.dtype == bool else image


def _gaussian_weights(size: int, sigma: float | None) -> list[float]:
    if sigma is None and size in SMALL_GAUSSIANS:
        weights: Sequence[float] = SMALL_GAUSSIANS[size]
    else:
        sigma = sigma or 0.15 * size + 0.35
        weights = [math.exp(-((k - size // 2) ** 2) / (2 * sigma**2)) for k in range(size)]
    return [weight / math.fsum(weights) for weight in weights]


def _whole_weights(weights: Sequence[float], total: int) -> list[int]:
    """Round to whole numbers in the same proportion, passing each rounding error on towards the centre."""
    side, error = [], 0.0
    for weight in weights[: len(weights) // 2]:
        side.append(round(weight * total + error))
        error += weight * total - side[-1]
    taps = [*side, total - 2 * sum(side), *reversed(side)]
    return [tap // math.gcd(*taps) for tap in taps]

"""Resizing and warping, as in OpenCV. A pixel's centre is at whole coordinates.

The result has coordinates of its own. Made from a crop, they lack that crop's corner until it is added.
"""

from typing import Any

import numpy as np

from gpuvision.errors import PipelineError
from gpuvision.graph import expressions as ex
from gpuvision.graph.arithmetic import EXACT_IN_FLOAT32
from gpuvision.graph.buffers import FLOAT32, FLOAT64, INT32, capacity, limits
from gpuvision.language import axes, indexing, loops
from gpuvision.language.ops import basics
from gpuvision.language.ops.filters import type_with_border
from gpuvision.language.values import Value, as_value, broadcast, where

LONGEST_SIDE = 2**20  # each new row and column has its weights worked out beforehand


def resize(image: Any, shape: Any, method: str = "linear") -> Value:
    """The image at `shape`, which is (height, width). `method` is "nearest", "linear" or "area".

    Integers are rounded and keep their type. A mask gives float32, except by "nearest".

    Example: `gv.resize(frame, (50, 80), "area")`
    """
    image = basics.as_image(image, "resize")
    image, shape = _plain(image), _as_shape(shape, image.shape)
    _check_method(method, "nearest", "linear", "area")
    down, along = (_taps(old, new, method) for old, new in zip(image.shape, shape, strict=True))
    tops, lefts, real = as_value(down[0]), as_value(along[0]), _float_type(image)
    if method == "nearest":
        return basics.map(lambda y, x: image[tops[0, y], lefts[0, x]], shape, name="resized")

    def mean_of_four(y: Value, x: Value) -> Value:
        a, b, c, d = (image[tops[j, y], lefts[i, x]] for j in (0, 1) for i in (0, 1))
        total = a + b + c + d
        return ((total + 1 + (total >> 2 & 1)) >> 2).astype(image.dtype)

    # Where every weight is a half, floats would be exact too, and whole numbers fill vectors better.
    is_narrow = image.expr.is_integer and image.dtype.itemsize <= 2
    if is_narrow and all((weights == 0.5).all() for _, weights in (down, along)):
        return basics.map(mean_of_four, shape, name="resized")

    def mixed(taps: tuple[np.ndarray, np.ndarray], at: Value, pixel: Any) -> Value:
        places, weights = as_value(taps[0]), as_value(taps[1].astype(real))
        return basics.sum(lambda k: pixel(places[k, at]) * weights[k, at], len(places))

    rows = basics.map(
        lambda y, x: mixed(down, y, lambda j: image[j, x]), (shape[0], image.shape[1]), name="resized_rows"
    )
    return basics.map(
        lambda y, x: _rounded_to(image.dtype, mixed(along, x, lambda i: rows[y, i])), shape, name="resized"
    )


def remap(image: Any, x: Any, y: Any, method: str = "linear", *, border: Any = 0) -> Value:
    """The image at the places (`x`, `y`), which may lie between pixels. `method` is "nearest" or "linear".

    They are two maps, as for OpenCV's remap, or a table's columns, or numbers.

    Example: `gv.remap(frame, blobs.x, blobs.y)`
    """
    image = basics.as_image(image, "remap")
    indexing.refuse_the_whole_frame(image, [as_value(y), as_value(x)])
    y, x = (
        indexing.from_corner(at.astype(_float_type(image, at)), axis)
        for at, axis in zip(map(as_value, (y, x)), image.shape, strict=True)
    )
    shape, exprs = broadcast([y, x])
    shape = tuple(axes.made_from(image.shape, n) if type(n) is int else n for n in shape)
    y, x = (Value(expr, shape) for expr in exprs)
    return _sample(_plain(image), y, x, method, border).stored("remapped")


def warp(
    image: Any,
    matrix: Any,
    shape: Any = None,
    method: str = "linear",
    *,
    border: Any = 0,
    inverse: bool = False,
) -> Value:
    """Move each pixel (x, y) to `matrix` @ (x, y, 1): OpenCV's warpAffine for 2×3, warpPerspective for 3×3.

    Its elements may be traced values. With `inverse`, it leads from the result back to the image.

    Example: `gv.warp(frame, [[1, 0, 16 - pool.x], [0, 1, 16 - pool.y]], shape=(33, 33))`
    """
    image, rows = basics.as_image(image, "warp"), _as_matrix(matrix)
    axes.refuse_beside_a_crop("gv.warp", [image], [each for row in rows for each in row])
    shape = _as_shape(image.shape if shape is None else shape, image.shape)
    image, rows = _plain(image), [[Value(each.expr) for each in row] for row in rows]
    elements = [each for row in (rows if inverse else _inverted(rows)) for each in row]
    back = basics.stack(elements, _float_type(image))

    def pixel(y: Value, x: Value) -> Value:
        u, v, *w = (back[k] * x + (back[k + 1] * y + back[k + 2]) for k in range(0, len(back), 3))
        return _sample(image, v / w[0] if w else v, u / w[0] if w else u, method, border)

    return basics.map(pixel, shape, name="warped")


def _sample(image: Value, y: Value, x: Value, method: str, border: Any) -> Value:
    _check_method(method, "nearest", "linear")
    height, width = image.shape
    if method == "nearest":
        y, x = (_folded(basics.round(at), length, border) for at, length in ((y, height), (x, width)))
        return image.at(_index(y, -1, height), _index(x, -1, width), border=border)
    image.at(0, 0, border=border)  # refuses an unknown border
    real = _float_type(image)
    y, x = _folded(y, height, border), _folded(x, width, border)
    (top, *down), (left, *along) = _pair(y, height), _pair(x, width)

    may_be_nan = any(
        as_value(each).expr.is_float for each in (image, 0 if isinstance(border, str) else border)
    )

    def weighted(value: Any, weight: Value) -> Value:
        term = as_value(value).astype(real) * weight.astype(real)
        return where(weight > 0, term, 0) if may_be_nan else term  # 0 * NaN is not 0

    def row(j: int) -> Value:
        first, second = (weighted(image[top + j, left + i], along[i]) for i in (0, 1))
        return first + second

    total = weighted(row(0), down[0]) + weighted(row(1), down[1])
    if not isinstance(border, str) and as_value(border).expr is not ex.const(0):
        total += weighted(border, 1 - _share_inside(y, height) * _share_inside(x, width))
    return total if may_be_nan else _rounded_to(type_with_border(image, border), total)


def _folded(at: Value, length: int, border: Any) -> Value:
    """A coordinate, brought into the image, or where the border is a number to within a pixel of it."""
    last, margin = length - 1, 0 if isinstance(border, str) else 1
    if margin == 0 and border == "mirror" and last:
        at = abs(at - basics.round(at / (2 * last)) * (2 * last))
    at = where(at > -margin, at, -margin)  # NaN too
    return where(at < last + margin, at, last + margin)


def _pair(at: Value, length: int) -> tuple[Value, Value, Value]:
    """The first of two neighbours inside the image, and their weights."""
    first = _index(at, 0, max(length - 2, 0))
    step = at - first
    near = 1 - abs(step)
    far = where(2 - step < step, 2 - step, step)
    return first, where(near > 0, near, 0), where((far > 0) & (length > 1), far, 0)


def _share_inside(at: Value, length: int) -> Value:
    return where(at < 0, at + 1, where(at > length - 1, length - at, 1))


def _index(at: Value, low: int, high: int) -> Value:
    """Towards zero, of a number that is known to be small."""
    return basics.clip(Value(ex.cast(at.expr, INT32), at.shape), low, high)


def _taps(old: int, new: int, method: str) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis, the pixels that each new one is mixed from, and their weights. Both are (taps, new)."""
    each = np.arange(new)
    if method == "nearest":
        return np.minimum(each * (1 / (new / old)), old - 1).astype(int)[None], np.ones((1, new))
    if method == "linear":
        at = np.clip((each + 0.5) * old / new - 0.5, 0, old - 1)
        return np.array([np.floor(at), np.ceil(at)], int), np.array([1 - at % 1, at % 1])
    start, stop = each * old, (each + 1) * old  # in units of 1 / new of a pixel
    first, last = start // new, (stop - 1) // new
    places = first + np.arange((last - first).max() + 1)[:, None]
    overlaps = np.minimum((places + 1) * new, stop) - np.maximum(places * new, start)
    return np.minimum(places, last), np.maximum(overlaps, 0) / old


def _inverted(rows: list[list[Value]]) -> list[list[Value]]:
    m: list[Any] = rows if len(rows) == 3 else [*rows, [0, 0, 1]]
    cofactors = [
        [m[j - 2][i - 2] * m[j - 1][i - 1] - m[j - 2][i - 1] * m[j - 1][i - 2] for j in range(3)]
        for i in range(3)
    ]
    determinant = as_value(sum(m[2][i] * cofactors[i][2] for i in range(3)))
    if determinant.expr.op == "const" and not abs(determinant.expr.number) > 0:
        raise PipelineError(
            "This matrix has no inverse: it flattens the image to a line. Check its elements."
        )
    return [[each / determinant for each in row] for row in cofactors[: len(rows)]]


def _as_matrix(matrix: Any) -> list[list[Value]]:
    try:
        rows = [[as_value(each).astype(FLOAT64) for each in row] for row in matrix]
    except TypeError:
        rows = []
    if [len(row) for row in rows] not in ([3, 3], [3, 3, 3]) or any(e.shape for row in rows for e in row):
        raise PipelineError("gv.warp takes a 2×3 or 3×3 matrix of numbers, such as [[1, 0, dx], [0, 1, dy]].")
    return rows


def _as_shape(shape: Any, source: tuple[Any, ...]) -> tuple[int, ...]:
    if not hasattr(shape, "__len__") or len(shape) != 2:
        raise PipelineError(f"A shape is (height, width), not {shape!r:.40}.")
    lengths = [loops.as_axis(length) for length in shape]
    if max(map(capacity, lengths)) > LONGEST_SIDE:
        raise PipelineError(f"An image's new sides are up to {LONGEST_SIDE:,} pixels, not {tuple(shape)}.")
    is_the_frame_s = not any(axes.is_in_crop(axis) or axes.is_slice(axis) for axis in (*source, *lengths))
    return tuple(
        n if is_the_frame_s and isinstance(n, int) else axes.made_from([*source, n], capacity(n))
        for n in lengths
    )


def _check_method(method: str, *known: str) -> None:
    if method not in known:
        raise PipelineError(f"method is one of {', '.join(known)}, not {method!r}. For others, use gv.call.")


def _plain(image: Value) -> Value:
    """The same pixels, counted from their own corner."""
    return Value(image.expr, tuple(int(length) for length in image.shape))


def _float_type(*values: Value) -> np.dtype:
    """float32, unless that would lose digits."""
    is_wide = any(value.dtype == FLOAT64 or value.expr.magnitude > EXACT_IN_FLOAT32 for value in values)
    return FLOAT64 if is_wide else FLOAT32


def _rounded_to(dtype: np.dtype, total: Value) -> Value:
    """A mask's total stays a float, as a float's does."""
    if dtype.kind in "fb":
        return total
    whole = basics.round(total)  # it is never NaN or large
    return (_index(whole, *limits(dtype)) if dtype.itemsize <= 2 else whole).astype(dtype)

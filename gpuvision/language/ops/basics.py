"""Loops of your own, element-wise functions, casts and crops."""

import builtins
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gpuvision.errors import PipelineError
from gpuvision.graph import arithmetic
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Rows, capacity
from gpuvision.language import axes, indexing, loops
from gpuvision.language.recorder import recorder
from gpuvision.language.tables import Table, select_positions, with_positions
from gpuvision.language.values import Value, as_value, broadcast, combine, where

MOST_BINS = 2**26  # of a histogram, which is cleared for every frame


def map(function: Callable[..., Any], over: Any, *, dtype: Any = None, name: str | None = None) -> Any:
    """An array whose every element is `function(index, ...)`.

    `over` is a length, a table, or a tuple of up to three. The function gets one index an axis, y before
    x. If it returns a tuple, so does `map`. `name` is the array's name in generated code.

    Example: `slope = gv.map(lambda y, x: frame[y, x + 1] - frame[y, x - 1], frame.shape)`
    """
    return loops.map_over(function, over, dtype, name)


def sum(function: Callable[..., Any], over: Any = None) -> Any:
    """Add up `function(index, ...)`. `over` is as in `map`, and may hold a `range`.

    Example: `gv.map(lambda y, x: gv.sum(lambda i: frame[y, x + i], range(-2, 3)), frame.shape)`
    """
    return loops.inner("sum", function, over)


def min(function: Callable[..., Any], over: Any = None) -> Any:
    """The least `function(index, ...)`. NaN is skipped. With nothing to pick it is NaN, or integer 0.

    Example: `gv.min(lambda j: abs(blobs.x[j] - pool.x), blobs)`
    """
    return loops.inner("min", function, over)


def max(function: Callable[..., Any], over: Any = None) -> Any:
    """The greatest `function(index, ...)`. NaN is skipped. With nothing to pick it is NaN, or integer 0.

    Example: `gv.max(lambda j: blobs.length[j], blobs)`
    """
    return loops.inner("max", function, over)


def argmin(function: Callable[..., Any], over: Any = None) -> Any:
    """The first index at which `function` is least, or -1. Over several axes it is a tuple.

    Example: `nearest = blobs[gv.argmin(lambda j: abs(blobs.x[j] - 50), blobs)]`
    """
    return loops.inner("argmin", function, over)


def argmax(function: Callable[..., Any], over: Any = None) -> Any:
    """The first index at which `function` is greatest, or -1. Over several axes it is a tuple.

    Example: `y, x = gv.argmax(lambda y, x: frame[y, x] + frame[y, x + 1], frame.shape)`
    """
    return loops.inner("argmax", function, over)


def constant(array: Any) -> Value:
    """Your own array as a value, so that a traced value can index it.

    Example: `gv.constant(gamma_table)[frame]`
    """
    return as_value(array)


def stack(items: Sequence[Any], dtype: Any = None) -> Value:
    """Values of one shape, along a new first axis.

    Example: `gv.stack([pool.x, pool.y], dtype="float32")`
    """
    parts = [as_value(item).settled() if dtype is None else as_value(item).astype(dtype) for item in items]
    shape = (len(parts), *broadcast(parts)[0]) if parts else ()
    if not 1 <= len(shape) <= 3:
        raise PipelineError("gv.stack takes one or more values of at most two axes.")
    place = Value(ex.own_indices(shape)[0], shape)
    stacked = where(place >= 0, parts[-1], parts[-1])
    for number, part in enumerate(parts[:-1]):
        stacked = where(place == number, part, stacked)
    return stacked.stored("stack")


def select(mask: Any) -> Table:
    """A table of the true elements of a mask, in raster order, with columns `x`, `y` and `z` for its axes.

    Of a table's column, it has the one column `row`.

    Example: `hot = gv.select(frame > 250)`, then `frame[hot.y, hot.x]`
    """
    mask = as_value(mask).astype(bool)
    found = select_positions(mask)
    names = ["row" if isinstance(axis, Rows) else "xyz"[n] for n, axis in enumerate(mask.shape[::-1])]
    columns = dict(zip(names, indexing.by_raster(found.position, mask.shape)[::-1], strict=True))
    return with_positions(
        Table(found.rows, columns, found.buffers), dict(zip(names, mask.shape[::-1], strict=True))
    )


def histogram(image: Any, bins: Any = None, *, weights: Any = None) -> Value:
    """How many pixels hold each whole number from 0 to `bins - 1`. Other pixels are not counted.

    By default there is a bin for every value of an 8- or 16-bit image. With `weights`, one for each pixel,
    a bin holds their sum, as with `np.bincount`.

    Example: `gv.histogram(frame // 16, 16)`
    """
    image, weight = as_value(image), as_value(1 if weights is None else weights) + 0
    if image.expr.is_float:
        raise PipelineError("gv.histogram counts whole numbers. Write gv.int32(gv.floor(image / bin_width)).")
    if bins is None and image.dtype.name not in ("bool", "uint8", "uint16"):
        raise PipelineError(
            f"gv.histogram counts only the numbers from 0 to bins - 1, and these may be anything from "
            f"{image.expr.low} to {image.expr.high}. Write gv.histogram(gv.clip(image, 0, 4095), bins=4096)."
        )
    axis = bin_count(256**image.dtype.itemsize if bins is None else bins)
    if axes.origin(axis):  # a bin for each of a crop's rows
        image = indexing.from_corner(image, axis)
    elif type(axis) is int:  # a bin's number is whatever was counted
        axis = axes.placed(axis, image.position and replace(image.position, is_exact=False))
    size = math.prod(capacity(length) for length in broadcast([image, weight])[0])
    low, high = builtins.min(size * weight.expr.low, 0), builtins.max(size * weight.expr.high, 0)
    weight = weight.astype("float64") if weight.expr.is_float else weight
    counts = loops.reduce_by(image + 0, axis, {"histogram": ("sum", weight, low, high)})["histogram"]
    return replace(counts, shape=(axis,))


def bin_count(given: Any) -> Any:
    axis = loops.as_axis(given)
    if not isinstance(axis, Rows) and axis > MOST_BINS:
        raise PipelineError(
            f"A histogram has up to {MOST_BINS:,} bins, not {axis:,}. Bound the values with gv.clip."
        )
    return axis


def crop(
    image: Any, *, left: int = 0, top: int = 0, right: int | None = None, bottom: int | None = None
) -> Value:
    """The pixels of `image[top:bottom, left:right]`. Positions found in it are those of the full frame.

    Example: `gv.crop(frame, left=20, top=10, right=80, bottom=90)`, or `gv.crop(frame, top=50)`
    """
    image = as_image(image, "crop")
    height, width = image.shape
    left, top = operator.index(left), operator.index(top)
    right, bottom = (
        operator.index(edge if end is None else end) for end, edge in ((right, width), (bottom, height))
    )
    if not (0 <= left < right <= width and 0 <= top < bottom <= height):
        raise PipelineError(
            f"The crop x {left}:{right}, y {top}:{bottom} is empty, or leaves the {width}×{height} image."
        )
    shape = axes.cropped(height, range(top, bottom)), axes.cropped(width, range(left, right))
    return replace(image[top:bottom, left:right], shape=shape)


def boxes_of(frames: Sequence[Value], **box: int) -> list[Value]:
    """What a cropped pipeline gets in place of its frames."""
    boxes = [crop(frame, **box) for frame in frames]
    recorder().box_axes += [axis for each in boxes for axis in each.shape]
    return boxes


def as_image(given: Any, op: str) -> Value:
    image = as_value(given)
    if image.ndim != 2 or axes.has_rows(image.shape):
        hint = " If parameters set a slice's ends, annotate them gv.Const." if image.ndim == 2 else ""
        raise PipelineError(f"gv.{op} takes an image, with two fixed axes, not shape {image.shape}.{hint}")
    return replace(image)


def minimum(a: Any, b: Any) -> Value:
    """The lesser, element by element; NaN if either is. Example: `gv.minimum(frame, 200)`"""
    return combine(partial(arithmetic.pick, "min"), a, b, op="choose", masks=True)


def maximum(a: Any, b: Any) -> Value:
    """The greater, element by element; NaN if either is. Example: `gv.maximum(frame - dark, 0)`"""
    return combine(partial(arithmetic.pick, "max"), a, b, op="choose", masks=True)


def clip(value: Any, low: Any, high: Any) -> Value:
    """Limit to [low, high]. Either may be None. Example: `gv.clip(frame * 2, 0, 255)`"""
    value = +as_value(value) if low is None else maximum(value, low)
    return value if high is None else minimum(value, high)


def abs(value: Any) -> Value:
    """The absolute value, like Python's own. Example: `gv.abs(frame - 128)`"""
    return builtins.abs(as_value(value))


def sqrt(value: Any) -> Value:
    """The square root, NaN below zero. Example: `gv.sqrt(dx**2 + dy**2)`"""
    return as_value(value) ** 0.5


def floor(value: Any) -> Value:
    """Round down, keeping the type. Example: `gv.int32(gv.floor(pool.x))`"""
    return combine(lambda number: ex.apply("floor", number) if number.is_float else number, value, op="round")


def round(value: Any) -> Value:
    """Round to the nearest whole number, halves to even, keeping the type. Example: `gv.round(pool.x)`"""
    return combine(lambda number: ex.apply("rint", number) if number.is_float else number, value, op="round")


def isnan(value: Any) -> Value:
    """Where a value is NaN. Example: `gv.where(gv.isnan(frame), 0, frame)`"""
    return as_value(value) != value


def _cast_to(dtype: str) -> Callable[[Any], Value]:
    def cast(value: Any) -> Value:
        return as_value(value).astype(dtype)

    rule = "" if dtype.startswith("float") else ": towards zero, then to the nearest that fits; NaN becomes 0"
    cast.__name__ = dtype
    cast.__doc__ = f"Convert to {dtype}{rule}. Example: `gv.{dtype}(frame / 2)`"
    return cast


uint8 = _cast_to("uint8")
uint16 = _cast_to("uint16")
int16 = _cast_to("int16")
int32 = _cast_to("int32")
int64 = _cast_to("int64")
float32 = _cast_to("float32")
float64 = _cast_to("float64")

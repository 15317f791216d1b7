"""Running sums, and what is built on them."""

import math
from dataclasses import replace
from typing import Any

from gpuvision.errors import PipelineError
from gpuvision.graph import arithmetic
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer, Rows, capacity, count_buffer, narrowest
from gpuvision.graph.nodes import Map, Scan
from gpuvision.language import loops, positions, reductions
from gpuvision.language.axes import resized
from gpuvision.language.ops import basics
from gpuvision.language.recorder import record
from gpuvision.language.values import Value, as_value, where

FEW_BINS = 1024  # clearing this many costs less than finding which of them a frame needs
MOST_BINS = 2**20  # whole numbers further apart than this share bins


def cumsum(value: Any, axis: int = 0) -> Value:
    """The running sum of whole numbers along an axis. Example: `gv.cumsum(gv.histogram(frame))`"""
    value = as_value(value)
    if value.expr.is_float:
        raise PipelineError(
            "A running sum is of whole numbers, so that threads may add them in any order. "
            "Scale and round first: gv.int32(gv.round(value * 1024))."
        )
    if not isinstance(axis, int) or not -value.ndim <= axis < value.ndim:
        raise PipelineError(f"A value of shape {value.shape} has no axis {axis!r}.")
    term = arithmetic.as_number(value.expr)
    low, high = ex.sum_range(term, [ex.own_indices(value.shape)[axis]])
    sums = Buffer("cumsum", narrowest(low, high), value.shape, low, high)
    node = record(Scan(ex.own_indices(value.shape), (term,), (sums,), axis % value.ndim), is_reusable=True)
    return replace(Value.of(node.outputs[0], value.shape), position=positions.summed(value.position, None))


def integral(image: Any) -> Value:
    """`[y, x]` is the sum of `image[:y, :x]`, so it has one more row and column, as OpenCV's has.

    Example: `sums = gv.integral(frame)`, and `sums[9, 9] - sums[4, 9] - sums[9, 4] + sums[4, 4]` is a box
    """
    image = basics.as_image(image, "integral") + 0
    shape = [resized(axis, capacity(axis) + 1) for axis in image.shape]
    plain, (y, x) = Value(image.expr, tuple(map(int, image.shape))), map(Value, ex.own_indices(shape))
    padded = Value(plain.at(y - 1, x - 1, border=0).expr, tuple(shape), position=image.position)
    return cumsum(cumsum(padded, 1), 0)


def otsu(image: Any, bins: int | None = None) -> Value:
    """The level that best splits the pixels in two, by Otsu's method, as scikit-image's `threshold_otsu`.

    Floats are counted in `bins` steps (256 by default) from the least finite pixel to the greatest. Whole
    numbers each get a bin, whatever `bins` says. A flat image gives its own value, so nothing is above it.

    Example: `frame > gv.otsu(frame)`
    """
    image = as_value(image) + 0
    steps = capacity(loops.as_axis(256 if bins is None else bins))
    if image.expr.is_float:
        return _otsu_of_floats(image.settled(), steps)
    low: Any = image.expr.low
    if (span := image.expr.high - low) < FEW_BINS:
        return low + _best_split(basics.histogram(image - low, span + 1))
    low, high = (reductions.reduce(kind, image, None, False) for kind in ("min", "max"))
    width = 1 if span < MOST_BINS else basics.maximum(high - low, 0) // MOST_BINS + 1
    count = basics.clip((high - low) // width + 1, 0, min(span + 1, MOST_BINS))
    rows = Rows(record(Map((), (count.expr,), (count_buffer("bins", count.expr.high),))).outputs[0])
    counts = basics.histogram((image - low) // width, rows)
    return basics.clip(low + (_best_split(counts) + 1) * width - 1, image.expr.low, image.expr.high)


def _otsu_of_floats(image: Value, bins: int) -> Value:
    """The bins and their edges are np.histogram's, to the last bit."""
    finite = where(abs(image) < math.inf, image, math.nan)
    low, high = finite.min(), finite.max()

    def edge(number: Value) -> Value:
        return where(number == bins, high, number * ((high - low) / bins) + low)

    guess = basics.clip(basics.int32((finite - low) / (high - low) * bins), 0, bins - 1)
    number = basics.minimum(guess - (finite < edge(guess)) + (finite >= edge(guess + 1)), bins - 1)
    best = _best_split(basics.histogram(where(basics.isnan(finite), -1, number), bins))
    return where(low == high, low, (edge(best) + edge(best + 1)) / 2)


def _best_split(counts: Value) -> Value:
    """The last bin of the lower class."""
    numbers = Value(ex.own_indices(counts.shape)[0], counts.shape)
    last = Value(ex.length(counts.shape[0])) - 1
    below, mass_below = cumsum(counts), cumsum(numbers * counts)
    below, above = basics.float64(below), basics.float64(below[last] - below)
    gap = mass_below * above - (mass_below[last] - mass_below) * below
    best = where(below * above > 0, gap**2 / (below * above), where(below > 0, 0, -1)).argmax()
    return Value(best.expr)

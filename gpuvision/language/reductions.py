"""An array's sum, least, greatest and spread, and where its best element is: over all its axes, or some."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from gpuvision.errors import PipelineError
from gpuvision.graph import arithmetic
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import FLOAT32, FLOAT64, Rows, capacity
from gpuvision.graph.expressions import Expr
from gpuvision.language import axes, indexing, loops, sums, values
from gpuvision.language.recorder import recorder

LONG_AXIS = 256


def _on_flat(name: str) -> Any:
    return lambda place, *arguments: getattr(place.flat, name)(*arguments)


class Place(tuple):
    """(y, x) of an image's best pixel. NumPy gives one number there, so in arithmetic it is that number."""

    flat: values.Value

    __floordiv__, __mod__, __divmod__ = map(_on_flat, ("__floordiv__", "__mod__", "__divmod__"))
    __mul__, __rmul__, __eq__, __ne__ = map(_on_flat, ("__mul__", "__rmul__", "__eq__", "__ne__"))
    __array_function__ = _on_flat("__array_function__")
    __hash__ = tuple.__hash__


def chosen_axes(value: values.Value, axis: Any) -> tuple[int, ...]:
    """`axis=` as NumPy takes it: None, a number, or a tuple."""
    given = range(value.ndim) if axis is None else axis if isinstance(axis, tuple) else [axis]
    chosen = {
        int(n) % value.ndim for n in given if isinstance(n, Integral) and -value.ndim <= int(n) < value.ndim
    }
    if len(chosen) != len(given):
        raise PipelineError(f"A value of shape {value.shape} has no axis {axis!r}. Give fixed whole numbers.")
    return tuple(sorted(chosen))


def kept(found: Any, value: values.Value, axis: Any, keepdims: bool) -> Any:
    """What a reduction found, with a length of 1 for each axis that it took away if `keepdims`."""
    chosen = chosen_axes(value, axis)
    return (
        found[tuple(None if n in chosen else slice(None) for n in range(value.ndim))] if keepdims else found
    )


def count(value: values.Value, axis: Any) -> Any:
    lengths = [value.shape[n] for n in chosen_axes(value, axis)]
    return math.prod(values.Value.of(n.count) if isinstance(n, Rows) else n for n in lengths)


def reduce(kind: str, value: values.Value, axis: Any, keepdims: bool) -> values.Value:
    chosen = chosen_axes(value, axis)
    return kept(_along(kind, value, chosen), value, axis, keepdims) if chosen else replace(value)


def extreme(kind: str, value: values.Value, axis: Any, keepdims: bool) -> values.Value:
    found = reduce(kind, value, axis, keepdims)
    return found != 0 if value.dtype == bool else _unless_empty(found, value, axis)


def _unless_empty(found: values.Value, value: values.Value, axis: Any) -> values.Value:
    """NumPy picks nothing from what a mask or a slice left empty, so no number may stand for that."""
    is_picked = any(value.shape[n] in recorder().numpy_rows for n in chosen_axes(value, axis))
    return indexing.or_nan(found, count(value, axis) > 0) if is_picked else found


def locate(kind: str, value: values.Value, axis: Any, keepdims: bool) -> Any:
    chosen = chosen_axes(value, axis)
    if not chosen or isinstance(axis, tuple):
        raise PipelineError(f"{kind}() searches a whole array or one of its axes, not {axis!r} of {value}.")
    flat = _fold(kind, value, chosen)
    found = loops.unravel(flat, tuple(value.shape[n] for n in chosen))
    if len(chosen) == 1:
        return kept(_unless_empty(found, value, axis), value, axis, keepdims)
    if axes.has_rows(value.shape[1:]):  # the search counted every row at its greatest length
        flat = values.as_value(0)
        for at, length in zip(found, value.shape, strict=True):
            flat = flat * length + at
    place = Place(kept(_unless_empty(each, value, axis), value, axis, keepdims) for each in found)
    flat = kept(_unless_empty(flat, value, axis), value, axis, keepdims)
    place.flat = replace(flat, position=axes.found_in_raster(value.shape))
    return place


def variance(value: values.Value, axis: Any, ddof: Any, keepdims: bool) -> values.Value:
    if value.dtype == FLOAT64 or not value.shape or len(chosen_axes(value, axis)) < value.ndim:
        wide = value.astype(FLOAT64)
        spread = ((wide - wide.mean(axis, keepdims=True)) ** 2).mean(axis)
    else:
        spread = _in_one_pass(replace(value, position=None))
    if ddof:
        terms = values.as_value(count(value, axis))
        spread = spread * terms / values.where(terms > ddof, terms - ddof, 0)
    spread = replace(spread, position=None).astype(FLOAT64 if value.dtype == FLOAT64 else FLOAT32)
    return kept(spread, value, axis, keepdims)


def _in_one_pass(value: values.Value) -> values.Value:
    low, high, size = value.expr.low, value.expr.high, value.size
    if value.expr.is_float or max(-low, high) ** 2 * math.prod(map(capacity, value.shape)) > 2**60:
        # About one of the elements, float64 cancels too few digits for a float32 result to show.
        first = values.Value(value.read([ex.const(0)] * value.ndim))
        deviations = value.astype(FLOAT64) - first.astype(FLOAT64)
        spread = (deviations**2).mean() - deviations.mean() ** 2
        return values.where(spread < 0, 0, spread)
    # The squares about the mean's whole part are exact, and so small that nothing cancels afterwards.
    total = value.sum()
    whole, rest = (
        values.Value(ex.apply("max", ex.apply("min", (total // size).expr, high), low)),
        total % size,
    )
    squares = ((value * value).sum() - whole * (total + rest)).astype(FLOAT64)
    return (squares - rest.astype(FLOAT64) ** 2 / size) / size


def _along(kind: str, value: values.Value, chosen: tuple[int, ...]) -> values.Value:
    axis, is_float_sum = chosen[0], kind == "sum" and value.expr.is_float
    is_image = value.ndim == 2 and not value.varies_in_loop and not axes.has_rows(value.shape)
    if not (is_image and len(chosen) == 1 and value.shape[axis] > LONG_AXIS and (axis == 0 or is_float_sum)):
        return _fold(kind, value, chosen)
    # One thread for each line would leave a GPU nearly idle. Whole numbers along rows go to warps.
    indices = [ex.index(0, int(length)) for length in value.shape]
    element = arithmetic.as_number((value.astype(FLOAT64) if is_float_sum else value).read(indices))
    partial = sums.next_level(kind, element, indices, axis)[0].buffer
    shape = tuple(partial.shape[axis] if place == axis else a for place, a in enumerate(value.shape))
    found = _along(kind, replace(values.Value.of(partial, shape), position=value.position), chosen)
    return found.astype(value.dtype) if is_float_sum else found


def _fold(kind: str, value: values.Value, chosen: Sequence[int]) -> values.Value:
    indices: dict[int, Expr] = {n: ex.index(0, ex.length(value.shape[n])) for n in chosen}
    shape = tuple(axis for n, axis in enumerate(value.shape) if n not in chosen)
    own = iter(ex.own_indices(shape))
    element = value.settled().read([indices[n] if n in chosen else next(own) for n in range(value.ndim)])
    return loops.fold(kind, values.Value(element, shape, position=value.position), [*indices.values()])

"""NumPy's functions that find where elements are. On a slice they can only mean what NumPy means."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpuvision.errors import PipelineError
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import FLOAT64, capacity
from gpuvision.language import axes, indexing, loops, positions, reductions
from gpuvision.language.ops import basics
from gpuvision.language.values import NotForTracedValues, Value, as_value, where


def _unsliced(shape: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(axes.made_from([axis], axis) if axes.is_slice(axis) else axis for axis in shape)


def _best(kind: str, skips_nan: bool, a: Value, axis: int | None = None, *, keepdims: bool = False) -> Value:
    def find(kind: str, a: Value) -> Value:
        found = reductions.locate(kind, replace(a, shape=_unsliced(a.shape)), axis, keepdims)
        return found.flat if isinstance(found, reductions.Place) else found

    if skips_nan or not a.expr.is_float:
        return find(kind, a)
    is_nan = basics.isnan(a)
    return where(is_nan.any(axis, keepdims=keepdims), find("argmax", is_nan), find(kind, a))


def _unravel_index(indices: Any, shape: Sequence[Any]) -> tuple[Value, ...]:
    flat = indices.flat if isinstance(indices, reductions.Place) else indices
    if len(shape) == 1:
        return (flat,)
    if flat.expr.is_float or axes.has_rows(shape):
        flat, last = divmod(flat, shape[-1])
        return *_unravel_index(flat, shape[:-1]), last
    is_lost = flat.position and flat.position.in_crop and not any(map(axes.is_in_crop, shape))
    return loops.unravel(
        flat, tuple(axes.placed(n, positions.IN_CROP) for n in shape) if is_lost else _unsliced(shape)
    )


def _nonzero(a: Value) -> tuple[Value, ...]:
    return tuple(map(indexing.position, indexing.nonzero(a.astype(bool)), _unsliced(a.shape)))


def _where(condition: Any, *choices: Any) -> Any:
    return where(condition, *choices) if choices else _nonzero(condition)


def _searchsorted(a: Any, v: Any, side: str = "left") -> Value:
    """By halving. The search is written out, a step for each bit of the length."""
    a, v = as_value(a), as_value(v)
    if a.ndim != 1 or side not in ("left", "right"):
        raise PipelineError(
            f'np.searchsorted takes a sorted line and "left" or "right", not {a} and {side!r}.'
        )
    found, most = as_value(0), capacity(a.shape[0])
    for step in (2**k for k in reversed(range(most.bit_length()))):
        last = a.at(found + step - 1, border="nearest")
        # NaN sorts after every number.
        is_past = ~(last >= v) & (last == last) if side == "left" else (last <= v) | basics.isnan(v)
        found = where(is_past & (found + step <= a.size), found + step, found)
    return indexing.position(Value(ex.clamped(found.expr, 0, most), v.shape), _unsliced(a.shape)[0])


def _sort(a: Value) -> Value:
    """By counting, so of a line of 8- or 16-bit numbers."""
    if a.ndim != 1 or a.dtype.name not in ("uint8", "uint16"):
        raise NotForTracedValues("Except for a line of 8- or 16-bit numbers, np.sort")
    ranks = Value(ex.own_indices(a.shape)[0], a.shape)
    return _searchsorted(basics.histogram(a).cumsum(), ranks, "right")


def _digitize(x: Any, bins: Any, right: bool = False) -> Value:
    bins, side = as_value(bins), "left" if right else "right"
    rising = _searchsorted(bins, x, side)
    return where(bins[0] <= bins[-1], rising, len(bins) - _searchsorted(bins[::-1], x, side))


def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Value:
    x, xp, fp = (as_value(each).astype(FLOAT64) for each in (x, xp, fp))
    if xp.shape != fp.shape:
        raise PipelineError(f"np.interp takes as many fp as xp, not {fp.shape} and {xp.shape}.")
    after = _searchsorted(xp := xp.copy(), x, "right")
    x0, x1, f0, f1 = (
        line.at(Value(after.expr, x.shape) + k, border="nearest") for line in (xp, fp) for k in (-1, 0)
    )
    inside = where(x == x0, f0, (f1 - f0) / (x1 - x0) * (x - x0) + f0)
    found = where(x < xp[0], fp[0] if left is None else left, inside)
    return where(basics.isnan(x), math.nan, where(x > xp[xp.size - 1], f0 if right is None else right, found))


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.argmin: partial(_best, "argmin", False),
    np.argmax: partial(_best, "argmax", False),
    np.nanargmin: partial(_best, "argmin", True),
    np.nanargmax: partial(_best, "argmax", True),
    np.unravel_index: _unravel_index,
    np.where: _where,
    np.nonzero: _nonzero,
    np.flatnonzero: lambda a: _nonzero(a.ravel())[0],
    np.argwhere: lambda a: np.column_stack(_nonzero(a)),
    np.searchsorted: _searchsorted,
    np.sort: _sort,
    np.digitize: _digitize,
    np.interp: _interp,
}

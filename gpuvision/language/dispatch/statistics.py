"""NumPy's sums, averages and counts. `np.max` passes NaN on, though `value.max()` skips it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpuvision.errors import PipelineError
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import FLOAT64
from gpuvision.language import indexing, reductions
from gpuvision.language.ops import basics, ranks
from gpuvision.language.values import NotForTracedValues, Value, as_value, broadcast, where


def _extreme(kind: str, a: Value, axis: Any = None, *, keepdims: bool = False) -> Value:
    found = reductions.extreme(kind, a, axis, keepdims)
    return where(basics.isnan(a).any(axis, keepdims=keepdims), math.nan, found) if a.expr.is_float else found


def _ptp(a: Value, axis: Any = None, *, keepdims: bool = False) -> Value:
    return _extreme("max", a, axis, keepdims=keepdims) - _extreme("min", a, axis, keepdims=keepdims)


def _count_nonzero(a: Value, axis: Any = None, *, keepdims: bool = False) -> Value:
    return a.astype(bool).sum(axis, keepdims=keepdims)


def _nansum(a: Value, axis: Any = None, *, keepdims: bool = False) -> Value:
    return where(basics.isnan(a), 0, a).sum(axis, keepdims=keepdims)


def _nanmean(a: Value, axis: Any = None, *, keepdims: bool = False) -> Value:
    return _nansum(a, axis, keepdims=keepdims) / (~basics.isnan(a)).sum(axis, keepdims=keepdims)


def _nanvar(a: Value, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Value:
    wide, is_number = a.astype(FLOAT64), ~basics.isnan(a)
    squares = where(is_number, (wide - _nanmean(wide, axis, keepdims=True)) ** 2, 0).sum(
        axis, keepdims=keepdims
    )
    count = is_number.sum(axis, keepdims=keepdims) - ddof
    return where(count > 0, squares / count, math.nan).astype(FLOAT64 if a.dtype == FLOAT64 else "float32")


def _nanstd(a: Value, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Value:
    return _nanvar(a, axis, ddof=ddof, keepdims=keepdims) ** 0.5


def _percentile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    return ranks.percentile(a, q, axis=axis, keepdims=keepdims)


def _quantile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    return _percentile(a, np.multiply(q, 100), axis, keepdims=keepdims)


def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Value:
    if weights is None:
        return a.mean(axis, keepdims=keepdims)
    a, weights = as_value(a), as_value(weights)
    if weights.ndim < a.ndim:
        chosen = reductions.chosen_axes(a, axis)
        if len(chosen) > 1:
            raise PipelineError(f"Weights of shape {weights.shape} for shape {a.shape} need an axis=.")
        weights = indexing.get(weights, (..., *[None] * (a.ndim - 1 - chosen[0])))
    shape, (_, expr) = broadcast([a, weights])
    weights = Value(expr, shape)
    return (a * weights).sum(axis, keepdims=keepdims) / weights.sum(axis, keepdims=keepdims)


def _cov(m: Any, y: Any = None) -> Value:
    """Of the rows of `m`, or of two lines."""
    lines = [as_value(line).astype(FLOAT64) for line in (m if y is None else (m, y))]
    if any(line.ndim != 1 for line in lines):
        raise NotForTracedValues("Except for lines, this function")
    lines = [line - line.mean() for line in lines]
    products = basics.stack([(a * b).sum() for a in lines for b in lines])
    return products.reshape(len(lines), -1) / basics.maximum(lines[0].size - 1, 0)


def _corrcoef(x: Any, y: Any = None) -> Value:
    spread = _cov(x, y)
    deviations = spread[(np.arange(len(spread)),) * 2] ** 0.5
    return basics.clip(spread / deviations[:, None] / deviations, -1, 1)


def _polyfit(x: Any, y: Any, deg: int) -> Value:
    if deg != 1:
        raise NotForTracedValues("Except for a straight line, np.polyfit")
    x, y = (as_value(line).astype(FLOAT64) for line in (x, y))
    spread = _cov(x, y)
    slope = spread[0, 1] / spread[0, 0]
    return basics.stack([slope, y.mean() - slope * x.mean()])


def _norm(x: Value, *, axis: Any = None, keepdims: bool = False) -> Value:
    size = (x.astype(FLOAT64) ** 2).sum(axis, keepdims=keepdims) ** 0.5
    return size.astype("float32") if x.dtype == "float32" else size


def _product(a: Any, b: Any) -> Value:
    a, b = as_value(a), as_value(b)
    return a & b if a.dtype == b.dtype == bool else a * b


def _matmul(a: Any, b: Any) -> Value:
    a, b = as_value(a), as_value(b)
    if not {a.ndim, b.ndim} <= {1, 2} or a.shape[-1] != b.shape[0]:
        raise PipelineError(
            f"@ takes vectors and matrices whose inner lengths match, not {a.shape} and {b.shape}."
        )
    if b.ndim == 1:
        total = (a * b).sum(-1)
    elif a.ndim == 1:
        total = (a * b.T).sum(-1)
    else:
        total = (indexing.get(a.stored("left"), (..., None)) * b.stored("right")).sum(1)
    return total > 0 if a.dtype == b.dtype == bool else total


def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Value:
    """It is as long as the greatest number needs, so its length may change as a table's does."""
    numbers = as_value(x) + 0
    counts = basics.histogram(numbers, max(numbers.expr.high + 1, minlength), weights=weights)
    is_fixed = not isinstance(x, Value) or numbers.expr.high < minlength
    length = basics.maximum(
        where(numbers.size > 0, reductions.reduce("max", numbers, None, False) + 1, 0), minlength
    )
    return counts if is_fixed else counts[: Value(length.expr)]


def _histogram(
    a: Any, bins: Any = 10, range: Any = None, *, density: bool = False, weights: Any = None
) -> Any:
    a = as_value(a).settled()
    if isinstance(bins, str):
        raise NotForTracedValues(f"With bins={bins!r}, np.histogram")
    if np.ndim(bins):
        edges = as_value(bins)
    else:
        low, high = (
            as_value(end).astype(FLOAT64) for end in ((a.min(), a.max()) if range is None else range)
        )
        low, high = where(low == high, low - 0.5, low), where(low == high, high + 0.5, high)
        steps = as_value(np.arange(basics.bin_count(bins) + 1))
        edges = where(steps == bins, high, steps * ((high - low) / bins) + low)
        edges = (edges.astype(a.dtype) if a.expr.is_float else edges).stored("edges")
    if a.dtype.name in ("bool", "uint8", "uint16"):  # each level is counted first, and its bin found once
        weights = basics.histogram(a, weights=weights)
        a = Value(ex.own_indices(weights.shape)[0], weights.shape, position=a.position)
    last = len(edges) - 1
    number = np.searchsorted(edges.copy(), a, "right") - 1 - (a == edges[last])
    counts = basics.histogram(Value(number.expr, number.shape, position=a.position), last, weights=weights)
    return counts / np.diff(edges) / counts.sum() if density else counts, edges


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.sum: Value.sum,
    np.mean: Value.mean,
    np.var: Value.var,
    np.std: Value.std,
    np.any: Value.any,
    np.all: Value.all,
    **dict.fromkeys([np.min, np.amin], partial(_extreme, "min")),
    **dict.fromkeys([np.max, np.amax], partial(_extreme, "max")),
    np.ptp: _ptp,
    np.count_nonzero: _count_nonzero,
    np.nanmin: Value.min,
    np.nanmax: Value.max,
    np.nansum: _nansum,
    np.nanmean: _nanmean,
    np.nanvar: _nanvar,
    np.nanstd: _nanstd,
    np.median: lambda a, axis=None, *, keepdims=False: _percentile(a, 50, axis, keepdims=keepdims),
    np.nanmedian: lambda a: _percentile(a[~basics.isnan(a)], 50),
    np.nanpercentile: lambda a, q: _percentile(a[~basics.isnan(a)], q),
    np.percentile: _percentile,
    np.quantile: _quantile,
    np.average: _average,
    np.cov: _cov,
    np.corrcoef: _corrcoef,
    np.polyfit: _polyfit,
    np.linalg.norm: _norm,
    np.matmul: _matmul,
    np.dot: lambda a, b: _matmul(a, b) if np.ndim(a) and np.ndim(b) else _product(a, b),
    np.outer: lambda a, b: _product(np.ravel(a)[:, None], np.ravel(b)),
    np.bincount: _bincount,
    np.histogram: _histogram,
}

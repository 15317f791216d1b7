"""Loops: a Map over axes, an inner sum or search, and the Reduce nodes behind `image.sum()`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuvision.errors import PipelineError
from gpuvision.graph import arithmetic
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import FLOAT32, FLOAT64, Axis, Rows, capacity, integer_buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Map, Reduce, ReduceBy
from gpuvision.language import indexing, positions, sums, values
from gpuvision.language.recorder import new_buffer, record, recorder

LONG_AXIS = 256

# By name: sum, min or max; the elements; bounds on an integer result, and for a sum on all bins' together.
Terms = dict[str, tuple[str, "values.Value", int, int]]


@dataclass(frozen=True)
class Between:
    """A `range` for an inner loop, whose ends are known only when the pipeline runs.

    Example: `gv.sum(lambda x: frame[50, x], gv.Between(pool.left, pool.right))`
    """

    start: Any
    stop: Any


def as_axis(over: Any) -> Axis:
    axis = getattr(over, "rows", over)
    if isinstance(axis, Rows | positions.Cropped):
        return axis
    if not hasattr(axis, "__index__") or operator.index(axis) < 1:
        raise PipelineError(f"An axis is a positive whole number or a table, not {over!r:.60}.")
    return operator.index(axis)


def map_over(function: Callable[..., Any], over: Any, dtype: Any, name: str | None) -> Any:
    shape = tuple(map(as_axis, _several(over)))
    if not 1 <= len(shape) <= 3:
        raise PipelineError(f"gv.map runs over one to three axes, not {len(shape)}.")
    indices = [ex.index(0, ex.length(axis)) for axis in shape]
    returned = function(*map(indexing.loop_index, indices, shape))
    elements = [values.as_value(element) for element in _several(returned)]
    if any(element.shape for element in elements):
        raise PipelineError("gv.map's function returns one element, not an array. Index it: image[y, x].")
    elements = [element.settled() if dtype is None else element.astype(dtype) for element in elements]
    own = ex.own_indices(shape)
    exprs = ex.substitute([element.expr for element in elements], indices, own)
    if not any(values.Value(expr).varies_in_loop for expr in exprs):
        outputs = tuple(new_buffer(name or "map", expr, shape) for expr in exprs)
        outputs = record(Map(own, exprs, outputs), is_reusable=True).outputs
        exprs = tuple(ex.load(output, own) for output in outputs)
    results = [
        replace(element, expr=expr, shape=shape) for element, expr in zip(elements, exprs, strict=True)
    ]
    return _like(returned, [replace(result, is_weak=False) for result in results])


def inner(kind: str, function: Callable[..., Any], over: Any) -> Any:
    if isinstance(function, values.Value) or over is None:
        raise PipelineError(
            f"gv.{kind} takes a function and what it runs over. For an array, write image.{kind}()."
        )
    axes = _several(over)
    if kind.startswith("arg") and any(isinstance(axis, range | Between) for axis in axes):
        raise PipelineError(f"gv.{kind} runs over lengths and tables, since -1 means that it found nothing.")
    indices, arguments = zip(*map(_inner_loop, axes), strict=True)
    returned = function(*arguments)
    results = [_fold(kind, values.as_value(term).settled(), indices) for term in _several(returned)]
    if kind.startswith("arg"):
        return _like(
            returned, [_unravel(result, positions.on_frame([*map(as_axis, axes)])) for result in results]
        )
    return _like(returned, results)


def _inner_loop(over: Any) -> tuple[Expr, values.Value]:
    if isinstance(over, range):
        index = ex.index(0, len(over))
        return index, values.Value(index) * over.step + over.start
    if isinstance(over, Between):
        start, stop = values.as_value(over.start), values.as_value(over.stop)
        if any(end.shape or not end.expr.is_integer for end in (start, stop)):
            raise PipelineError(f"Each end of gv.Between is one whole number, not {start} and {stop}.")
        index = ex.index(start.expr, stop.expr)
        return index, replace(start, expr=index, is_weak=False)
    index = ex.index(0, ex.length(as_axis(over)))
    return index, indexing.loop_index(index, as_axis(over))


def _fold(kind: str, term: values.Value, indices: Sequence[Expr]) -> values.Value:
    body = arithmetic.as_number(term.expr)
    folded = ex.fold(kind, body, indices)
    if kind == "sum" and body.is_float:
        folded = (sums.in_order if folded.loops else sums.by_tree)(body, indices)
    elif not folded.loops and (body.is_integer or kind.startswith("arg")):
        output = new_buffer(kind, folded, ())
        record(Reduce(tuple(indices), (body,), (output,), kind))
        folded = ex.load(output)
    result = values.Value(folded, term.shape).stored(kind)
    if kind in ("min", "max") and body.is_integer:
        for index in indices:
            result = values.where(values.Value(ex.apply("lt", *index.args)), result, 0)
    if kind != "sum":
        return replace(result, position=None if kind.startswith("arg") else term.position)
    recorder().sums[result.expr] = _what_is_summed(term.expr, indices)
    weights = term.position and term.position.weights
    if isinstance(weights, Expr):
        weights = _what_is_summed(weights, indices)
    elif not weights and len(indices) == 1:
        weights = indices[0].args[1]  # equal weights add up to the number of terms
    return replace(result, position=positions.summed(term.position, weights))


def _what_is_summed(term: Expr, indices: Sequence[Expr]) -> tuple[Expr, ...]:
    """The same for two sums of one thing, though each has loops of its own."""
    alike = [ex.index(at.args[0], at.args[1], place - len(indices)) for place, at in enumerate(indices)]
    while term.op == "cast":
        term = term.args[0]
    return (*ex.substitute([term], indices, alike), *alike)


def _unravel(flat: values.Value, shape: tuple[Axis, ...]) -> Any:
    found = []
    rest = values.Value(ex.apply("max", flat.expr, 0), flat.shape)
    for axis in reversed(shape):
        at = indexing.position(rest % capacity(axis), axis)
        found.append(replace(values.where(flat >= 0, at, -1), position=at.position))
        rest //= capacity(axis)
    if len(shape) == 1:
        return found[0] if positions.origin(shape[0]) else replace(flat, position=found[0].position)
    return tuple(reversed(found))


def locate(kind: str, value: values.Value) -> Any:
    if not value.shape:
        raise PipelineError(f"{kind}() needs an array, and this value is one number.")
    return inner(kind, lambda *at: _element(value, at), value.shape)


def reduce(kind: str, value: values.Value, axis: int | None = None) -> values.Value:
    if axis is not None:
        if not isinstance(axis, int) or not -value.ndim <= axis < value.ndim:
            raise PipelineError(
                f"A value of shape {value.shape} has no axis {axis!r}. Give one whole number."
            )
        if value.ndim > 1:
            return _along(kind, value, axis % value.ndim)
    if not value.shape:
        return value
    if kind == "sum" or not value.expr.is_float:
        return inner(kind, lambda *at: _element(value, at), value.shape)
    found = _several(locate("arg" + kind, value))
    return values.where(found[0] >= 0, value.at(*found), math.nan)


def variance(value: values.Value) -> values.Value:
    low, high, count = value.expr.low, value.expr.high, value.size
    if value.dtype == FLOAT64 or not value.shape:
        wide = value.astype(FLOAT64)
        return ((wide - wide.mean()) ** 2).mean().astype(FLOAT64 if value.dtype == FLOAT64 else FLOAT32)
    value = replace(value, position=None)
    if value.expr.is_float or max(-low, high) ** 2 * math.prod(map(capacity, value.shape)) > 2**60:
        # One pass. About one of the elements, float64 cancels too few digits for a float32 result to show.
        first = values.Value(value.read([ex.const(0)] * value.ndim))
        deviations = value.astype(FLOAT64) - first.astype(FLOAT64)
        spread = (deviations**2).mean() - deviations.mean() ** 2
        return values.where(spread < 0, 0, spread).astype(FLOAT32)
    # The squares about the mean's whole part are exact, and so small that nothing cancels afterwards.
    total = value.sum()
    whole, rest = (
        values.Value(ex.apply("max", ex.apply("min", (total // count).expr, high), low)),
        total % count,
    )
    squares = ((value * value).sum() - whole * (total + rest)).astype(FLOAT64)
    return ((squares - rest.astype(FLOAT64) ** 2 / count) / count).astype(FLOAT32)


def _along(kind: str, value: values.Value, axis: int) -> values.Value:
    kept = value.shape[:axis] + value.shape[axis + 1 :]
    own, is_float_sum = ex.own_indices(kept), kind == "sum" and value.expr.is_float
    is_image = (
        value.ndim == 2 and not value.varies_in_loop and not any(isinstance(a, Rows) for a in value.shape)
    )
    if is_image and value.shape[axis] > LONG_AXIS and (axis == 0 or is_float_sum):
        # One thread for each line would leave a GPU nearly idle. Whole numbers along rows go to warps.
        indices = [ex.index(0, int(length)) for length in value.shape]
        element = arithmetic.as_number((value.astype(FLOAT64) if is_float_sum else value).read(indices))
        partial = sums.next_level(kind, element, indices, axis)[0].buffer
        shape = tuple(partial.shape[axis] if place == axis else a for place, a in enumerate(value.shape))
        found = _along(kind, replace(values.Value.of(partial, shape), position=value.position), axis)
        return found.astype(value.dtype) if is_float_sum else found

    def term(at: values.Value) -> values.Value:
        return values.Value(value.read([*own[:axis], at.expr, *own[axis:]]), kept, position=value.position)

    return inner(kind, term, value.shape[axis])


def _element(value: values.Value, indices: Sequence[values.Value]) -> values.Value:
    return values.Value(value.read([index.expr for index in indices]), position=value.position)


def reduce_by(bin_of: values.Value, bins: Axis, terms: Terms) -> dict[str, values.Value]:
    """For each bin, gather these terms. A float is float64, and takes a sum or a max."""
    floats = {name: term for name, (kind, term, *_) in terms.items() if term.expr.is_float and kind == "sum"}
    whole: Terms = {}
    for name, (kind, term, low, high) in terms.items():
        if name in floats:
            for sign, exponent in zip(("positive", "negative"), sums.exponents(term), strict=True):
                whole[f"{name}_{sign}"] = "max", exponent, 0, sums.NOT_FINITE
        elif term.expr.is_float:
            whole[name] = kind, sums.to_rank(term), 1 - 2**63, 2**63 - 1
        else:
            whole[name] = kind, term, low, high
    found = _reduce_integers_by(bin_of, bins, whole)
    for name in (name for name in whole if name in terms and terms[name][1].expr.is_float):
        found[name] = sums.from_rank(found[name])
    if not floats:
        return found

    exponents = {name: (found[f"{name}_positive"], found[f"{name}_negative"]) for name in floats}
    halves: Terms = {}
    for name, term in floats.items():
        high_half, low_half = sums.to_fixed_point(term, sums.unit(*exponents[name])[bin_of])
        halves[f"{name}_high"] = "sum", high_half, -(2**62), 2**62
        halves[f"{name}_low"] = "sum", low_half, -(2**62), 2**62
    found |= _reduce_integers_by(bin_of, bins, halves)
    for name in floats:
        found[name] = sums.from_fixed_point(found[f"{name}_high"], found[f"{name}_low"], *exponents[name])
    return found


def _reduce_integers_by(bin_of: values.Value, bins: Axis, terms: Terms) -> dict[str, values.Value]:
    shape, exprs = values.broadcast([*(term[1] for term in terms.values()), bin_of])
    outputs = [
        replace(integer_buffer(name, (bins,), low, high), total=max(-low, high) if kind == "sum" else None)
        for name, (kind, _, low, high) in terms.items()
    ]
    kinds = tuple(term[0] for term in terms.values())
    record(ReduceBy(ex.own_indices(shape), tuple(exprs), tuple(outputs), kinds))
    return {output.name: values.Value.of(output) for output in outputs}


def _several(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, tuple | list) else (given,)


def _like(returned: Any, results: list[Any]) -> Any:
    return tuple(results) if isinstance(returned, tuple | list) else results[0]

"""Loops: a Map over axes, an inner sum or search, sums for each bin, and a list of what is true."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuvision.errors import PipelineError
from gpuvision.graph import arithmetic
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import MAX_ELEMENTS, Axis, Rows, capacity, count_buffer, integer_buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Map, Reduce, ReduceBy, Select
from gpuvision.language import axes, indexing, positions, sums, values
from gpuvision.language.recorder import known_steps, new_buffer, record, recorder

MOST_TERMS = 10**10  # of one gv.sum, gv.min or the like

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
    if isinstance(axis, Rows | axes.Placed):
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
    elements = [_beside_a_crop(values.as_value(element), indices) for element in _several(returned)]
    shape = _as_read(shape, indices)
    if any(element.shape for element in elements):
        raise PipelineError("gv.map's function returns one element, not an array. Index it: image[y, x].")
    elements = [element.settled() if dtype is None else element.astype(dtype) for element in elements]
    own = ex.own_indices(shape)
    exprs = ex.substitute([element.expr for element in elements], indices, own)
    if not any(values.Value(expr).varies_in_loop for expr in exprs):
        outputs = tuple(new_buffer(name or "map", expr, shape) for expr in exprs)
        outputs = record(Map(own, exprs, outputs), is_reusable=True).outputs
        exprs = tuple(ex.load(output, own) for output in outputs)
    pairs = zip(elements, exprs, strict=True)
    return _like(returned, [values.Value(expr, shape, position=element.position) for element, expr in pairs])


def inner(kind: str, function: Callable[..., Any], over: Any) -> Any:
    if isinstance(function, values.Value) or over is None:
        raise PipelineError(
            f"gv.{kind} takes a function and what it runs over. For an array, write image.{kind}()."
        )
    over = _several(over)
    if kind.startswith("arg") and any(isinstance(axis, range | Between) for axis in over):
        raise PipelineError(f"gv.{kind} runs over lengths and tables, since -1 means that it found nothing.")
    indices, arguments = zip(*map(_inner_loop, over), strict=True)
    if (terms := max(known_steps(indices), *(at.high - at.low for at in indices))) > MOST_TERMS:
        raise PipelineError(
            f"This gv.{kind} could have {terms:.1e} terms, and the limit is {MOST_TERMS:.0e}, since it could "
            "not be stopped. Shorten it, or bound the ends of a gv.Between with gv.clip."
        )
    returned = function(*arguments)
    results = [
        fold(kind, _beside_a_crop(values.as_value(term).settled(), indices), indices)
        for term in _several(returned)
    ]
    if kind.startswith("arg"):
        results = [unravel(result, _as_read([*map(as_axis, over)], indices)) for result in results]
    return _like(returned, results)


def _as_read(shape: Sequence[Axis], indices: Sequence[Expr]) -> tuple[Axis, ...]:
    """A loop whose index reads a crop runs along that crop, even if its length does not say so."""
    return tuple(
        axes.placed(axis, positions.IN_CROP)
        if type(axis) is int and at.loop in recorder().loops_on_a_crop
        else axis
        for axis, at in zip(shape, indices, strict=True)
    )


def _beside_a_crop(term: values.Value, indices: Sequence[Expr]) -> values.Value:
    """The same for a formula that takes such an index as a number, as `x * crop[y, x]` does."""
    on_a_crop = recorder().loops_on_a_crop.intersection(at.loop for at in indices)
    if on_a_crop and not term.position:
        parts = ex.walk(
            [term.expr], lambda part: () if part.op == "load" or part.dtype == bool else part.args
        )
        if any(part.op == "index" and part.loop in on_a_crop for part in parts):
            return replace(term, position=replace(positions.IN_CROP, is_exact=False))
    return term


def _inner_loop(over: Any) -> tuple[Expr, values.Value]:
    if isinstance(over, range):
        index = ex.index(0, len(over))
        return index, values.Value(index) * over.step + over.start
    if isinstance(over, Between):
        start, stop = values.as_value(over.start), values.as_value(over.stop)
        if any(end.shape or not end.expr.is_integer for end in (start, stop)):
            raise PipelineError(f"Each end of gv.Between is one whole number, not {start} and {stop}.")
        index = ex.index(start.expr, stop.expr)
        positions.refuse_two_corners(start, stop)
        return index, values.Value(index, position=positions.after("choose", [start, stop]))
    index = ex.index(0, ex.length(as_axis(over)))
    return index, indexing.loop_index(index, as_axis(over))


def fold(kind: str, term: values.Value, indices: Sequence[Expr]) -> values.Value:
    body = arithmetic.as_number(term.expr)
    folded = ex.fold(kind, body, indices)
    if kind == "sum" and body.is_float:
        folded = (sums.in_order if folded.loops else sums.by_tree)(body, indices)
    elif not folded.loops and (body.is_integer or kind.startswith("arg")):
        output = new_buffer(kind, folded, ())
        record(Reduce(tuple(indices), (body,), (output,), kind))
        folded = ex.load(output)
    elif not folded.loops and math.prod(at.high + 1 - at.low for at in indices) <= MAX_ELEMENTS:
        folded = _by_search(kind, body, indices)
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


def _by_search(kind: str, term: Expr, indices: Sequence[Expr]) -> Expr:
    """A float's min or max, which threads can share only by position: of 0.0 and -0.0 the first counts."""
    term, steps = sums.from_zero(term, indices)
    flat = fold("arg" + kind, values.Value(term), steps)
    place = indexing.by_raster(
        values.Value(ex.apply("max", flat.expr, 0)), tuple(at.high + 1 for at in steps)
    )
    (best,) = ex.substitute([term], steps, [at.expr for at in place])
    return values.where(flat >= 0, values.Value(best), math.nan).expr


def _what_is_summed(term: Expr, indices: Sequence[Expr]) -> tuple[Expr, ...]:
    """The same for two sums of one thing, though each has loops of its own."""
    alike = [ex.index(at.args[0], at.args[1], place - len(indices)) for place, at in enumerate(indices)]
    while term.op == "cast":
        term = term.args[0]
    return (*ex.substitute([term], indices, alike), *alike)


def unravel(flat: values.Value, shape: tuple[Axis, ...]) -> Any:
    """An element's number in raster order, as its position along each axis. -1 stays -1."""
    plain = indexing.by_raster(values.Value(ex.apply("max", flat.expr, 0), flat.shape), shape)
    places = map(indexing.position, plain, shape)
    found = tuple(replace(values.where(flat >= 0, at, -1), position=at.position) for at in places)
    if len(shape) == 1:
        return found[0] if axes.origin(shape[0]) else replace(flat, position=found[0].position)
    return found


def true_elements(mask: values.Value, most: int | None = None) -> values.Value:
    """A column of their numbers in raster order."""
    if axes.has_rows(mask.shape[1:]) or not mask.shape:
        raise PipelineError(f"A selection is from an image, an array or a column, not shape {mask.shape}.")
    size = math.prod(map(capacity, mask.shape))
    count = count_buffer("count", most or size)
    position = replace(integer_buffer("position", (Rows(count),), 0, size - 1), is_distinct=True)
    record(Select(ex.own_indices(mask.shape), (mask.expr,), (count, position)))
    return values.Value.of(position)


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

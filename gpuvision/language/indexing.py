"""Reading a value as NumPy does, by numbers, slices, masks and arrays; and past its edge, by a border."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuvision.errors import PipelineError
from gpuvision.graph import expressions as ex
from gpuvision.graph import linear
from gpuvision.graph.buffers import BOOL, FLOAT64, Axis, Rows, capacity, count_buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Map
from gpuvision.language import axes, loops, values
from gpuvision.language.positions import IN_CROP, Corner
from gpuvision.language.recorder import once, record, recorder

# A formula that has to be stored is named for its last step, unless a variable of the user's holds it.
WHAT_OPS_GIVE = {"add": "total", "sub": "difference", "mul": "product", "div": "ratio", "where": "choice"}


def position(index: values.Value, axis: Axis) -> values.Value:
    """An index that was found along an axis, as a position in the full frame."""
    moved = index + axes.origin(axis) if axes.origin(axis) else index
    return replace(moved, position=axes.found_along(axis))


def loop_index(at: Expr, axis: Axis) -> values.Value:
    return values.Value(at, position=IN_CROP if axes.is_in_crop(axis) else None)


def get(value: values.Value, key: tuple[Any, ...]) -> values.Value:
    parts = by_axis(value, key)
    found = _read(value, parts)
    for part, axis in parts:  # where NumPy would raise an error for want of an element, the answer is NaN
        index = values.as_value(part) if _is_pick(part) else None
        if (
            index is None
            or index.varies_in_loop
            or index.shape not in ((), found.shape)
            or axes.has_rows(index.shape)
        ):
            continue
        if axis in recorder().numpy_rows:
            found = or_nan(found, (index >= 0) & (index < axis))
        elif index.expr.is_float:
            found = or_nan(found, _is_number(index))
    return found


def or_nan(found: values.Value, exists: values.Value) -> values.Value:
    """A whole number becomes a float for this, but may still be an index. A truth value stays as it is."""
    if found.dtype == BOOL:
        return found
    return values.where(exists, found if found.expr.is_float else found.astype("float64"), math.nan)


def _is_whole_or_nan(index: Expr) -> bool:
    """Whether it follows from what `or_nan` made of a whole number."""
    choices = [part.args[1:] for part in ex.walk([index]) if part.op == "where"]
    nan = ex.const(math.nan, FLOAT64)
    return any(b is nan and a.op == "cast" and a.args[0].is_integer for a, b in choices)


def _is_number(value: values.Value) -> values.Value:
    return value == value if value.expr.is_float else values.as_value(True)


def _read(value: values.Value, parts: Sequence[tuple[Any, Axis]]) -> values.Value:
    if all(_is_pick(part) for part, _ in parts):
        return element(value, [part for part, _ in parts], "mirror")
    picks = [local_index(part, axis) for part, axis in parts if _is_pick(part)]
    picked, exprs = values.broadcast(picks)
    spans = [(0, 0, 1) if part is None else span(part, axis) for part, axis in parts if not _is_pick(part)]
    # As in NumPy, the axes of index arrays stand where those did, or first if a slice comes between them.
    places = [n for n, (part, _) in enumerate(parts) if _is_pick(part)]
    first = places[0] if places and places[-1] - places[0] < len(places) else 0
    shape = tuple(length for _, _, length in spans)
    shape = (*shape[:first], *picked, *shape[first:])

    own = [*ex.own_indices(shape)]
    by_picks = iter(ex.substitute(exprs, ex.own_indices(picked), [own.pop(first) for _ in picked]))
    by_spans = (at * step + start for at, (start, step, _) in zip(own, spans, strict=True) if step)
    indices = [next(by_picks if _is_pick(part) else by_spans) for part, _ in parts if part is not None]
    read = _gather(_cheap(value) if picked else value, [values.Value(at, shape) for at in indices], "mirror")
    return replace(read, shape=shape)


def _is_pick(part: Any) -> bool:
    """A number or an array of them, and not a slice or a new axis."""
    return part is not None and not isinstance(part, slice)


def by_axis(value: values.Value, key: tuple[Any, ...]) -> list[tuple[Any, Axis]]:
    """Each part of a key, with the axis that it reads. A mask becomes the indices of its true elements."""
    key = tuple(_as_index(part, value) for part in key)
    counts = [0 if part is None or part is Ellipsis else part.ndim if is_mask(part) else 1 for part in key]
    if sum(counts) > value.ndim:
        raise PipelineError(f"A value of shape {value.shape} takes {value.ndim} indices, not {sum(counts)}.")
    dots = next((n for n, part in enumerate(key) if part is Ellipsis), len(key))
    parts: list[tuple[Any, Axis]] = []
    left = [*value.shape]
    whole: list[Any] = [slice(None)] * (value.ndim - sum(counts))
    for part in (*key[:dots], *whole, *key[dots + 1 :]):
        if part is None:
            parts.append((None, 1))
        elif not is_mask(part):
            parts.append((_from_the_end(part, left[0]), left.pop(0)))
        elif tuple(left[: part.ndim]) == part.shape:
            parts += [(at, left.pop(0)) for at in nonzero(part)]
        else:
            raise PipelineError(f"A mask of shape {part.shape} does not fit a value of shape {value.shape}.")
    return parts


def is_mask(part: Any) -> bool:
    return isinstance(part, values.Value | np.ndarray) and part.dtype == BOOL and part.ndim > 0


def _as_index(part: Any, value: values.Value) -> Any:
    if isinstance(part, list):
        return np.stack(part) if any(isinstance(each, values.Value) for each in part) else np.array(part)
    is_sum = isinstance(part, values.Value) and part.shape == value.shape and part.expr.op in ("add", "mul")
    if is_sum and all(arg.op == "cast" and arg.args[0].dtype == BOOL for arg in part.expr.args):
        raise PipelineError("Masks add and multiply as numbers here. To pick by two, write a & b, or a | b.")
    return part


def nonzero(mask: Any) -> Sequence[Any]:
    """The plain indices of a mask's true elements, for each axis. One mask always gives the same rows."""
    if isinstance(mask, np.ndarray):
        return np.nonzero(mask)
    flat = once(("true", mask.expr, mask.shape), lambda: loops.true_elements(mask))
    recorder().numpy_rows[flat.shape[0]] = False
    return by_raster(flat, mask.shape)


def by_raster(flat: values.Value, shape: Sequence[Axis]) -> list[values.Value]:
    """An element's number in raster order, as a plain index along each axis."""
    found = []
    for axis in reversed(shape):
        found.append(flat % capacity(axis))
        flat //= capacity(axis)
    return found[::-1]


def _from_the_end(index: Any, axis: Axis) -> Any:
    """A table's row -1 is the row that does not exist. Elsewhere it is the last, as in NumPy."""
    is_negative = isinstance(index, int | np.integer | np.ndarray) and bool(np.any(index < 0))
    if isinstance(index, values.Value) and index.expr.is_integer:  # as in -k, or -1 - y
        terms = linear.terms_of(index.expr)
        is_negative = bool(terms.keys() - {linear.ONE}) and max(terms.values()) < 0
    if isinstance(axis, Rows):
        is_last = is_negative and axis in recorder().numpy_rows
        return values.as_value(axis) * (index < 0) + index if is_last else index
    if type(index) is int and -axis <= index < 0:
        return axis + index
    if is_negative:
        raise PipelineError(
            f"Along an axis of length {axis}, this negative index could count from the end or be mirrored. "
            f"Write index % {axis} for the first, or .at(...) for the second."
        )
    return index


def span(part: slice, axis: Axis) -> tuple[Any, int, Axis]:
    """Where a slice starts, its step, and the axis that it makes."""
    ends = [max(n - axes.origin(axis), 0) if isinstance(n, Corner) else n for n in (part.start, part.stop)]
    if isinstance(axis, Rows) or any(isinstance(end, values.Value) for end in ends):
        is_all = all(each is None for each in (*ends, part.step))
        return (0, 1, axis) if is_all else _moving_span(ends, part.step, axis)
    kept = range(axis)[ends[0] : ends[1] : part.step]
    if not kept:
        raise PipelineError(f"The slice {part.start}:{part.stop} keeps nothing of an axis of length {axis}.")
    return kept.start, kept.step, axes.sliced(axis, kept)


def _moving_span(ends: Sequence[Any], step: Any, axis: Axis) -> tuple[Any, int, Axis]:
    """Its length changes from frame to frame, as a table's does."""
    length = values.Value(ex.length(axis))
    start = values.as_value(0 if ends[0] is None else ends[0])
    stop = values.as_value(length if ends[1] is None else ends[1])
    if step not in (None, 1) or any(end.shape or end.varies_in_loop for end in (start, stop)):
        raise PipelineError(
            "A slice whose ends change has no step, and cannot be in a gv.map or gv.sum. For a window "
            "that moves there, write gv.sum(lambda j, i: image[y + j, x + i], (height, width))."
        )
    if axes.is_in_crop(axis) and not start.position:
        raise PipelineError(
            "On a crop, a slice whose ends change must start at a position, such as pool.top."
        )

    def inside(end: values.Value) -> Expr:
        end = values.where(end < 0, end + length, end)
        return ex.apply("min", ex.apply("max", end.expr, 0), length.expr)

    first = inside(local_index(start, axis))
    count = ex.apply("max", inside(local_index(stop, axis)) - first, 0)
    count = values.where(_is_number(start) & _is_number(stop), values.Value(count), 0).expr
    full = linear.terms_of(stop.expr - start.expr) if start.expr.is_integer and stop.expr.is_integer else {}
    if is_window := full.keys() == {linear.ONE} and 0 < full[linear.ONE] <= count.high:
        count = ex.apply("min", count, full[linear.ONE])
    counted = record(Map((), (count,), (count_buffer("slice", max(count.high, 1)),)), is_reusable=True)
    recorder().numpy_rows[rows := Rows(counted.outputs[0])] = is_window
    return first, 1, rows


def element(value: values.Value, key: Sequence[Any], border: Any) -> values.Value:
    if len(key) != value.ndim:
        raise PipelineError(f"A value of shape {value.shape} takes {value.ndim} indices, not {len(key)}.")
    indices = [local_index(part, axis) for part, axis in zip(key, value.shape, strict=True)]
    refuse_the_whole_frame(value, indices)
    return _gather(_cheap(value) if any(index.expr.loops for index in indices) else value, indices, border)


def _cheap(value: values.Value) -> values.Value:
    """For reading many times: a formula is stored first."""
    expr = value.expr
    while expr.op == "cast":
        expr = expr.args[0]
    if expr.op in ("load", "const") or axes.has_rows(value.shape):
        return value
    return value.stored("mask" if value.dtype == bool else WHAT_OPS_GIVE.get(value.expr.op, "formula"))


def _gather(value: values.Value, indices: list[values.Value], border: Any) -> values.Value:
    if isinstance(border, str) and border not in ("mirror", "nearest"):
        raise PipelineError(f'border is "mirror", "nearest" or a number, not {border!r}.')
    shape, exprs = values.broadcast(indices)
    row_exists = pixel_exists = ex.TRUE
    inside = []
    for at, axis in zip(exprs, value.shape, strict=True):
        if isinstance(axis, Rows):
            row_exists = row_exists & ex.is_inside(at, axis)
            inside.append(_clamp(at, axis))
        elif not isinstance(border, str):
            pixel_exists = pixel_exists & ex.is_inside(at, axis)
            inside.append(_clamp(at, axis))
        else:
            inside.append(ex.mirror(at, axis) if border == "mirror" else _clamp(at, axis))
    found = value.read(inside)
    found = ex.apply("where", row_exists, found, ex.const(math.nan if found.is_float else 0, found.dtype))
    result = values.Value(found, shape, position=value.position)
    if isinstance(border, str):
        return result
    outside = bool(border) if value.dtype == BOOL and not isinstance(border, values.Value) else border
    return replace(values.where(values.Value(pixel_exists, shape), result, outside), position=value.position)


def reshaped(value: values.Value, lengths: Sequence[Any]) -> values.Value:
    given = [int(operator.index(length)) for length in lengths]
    if value.ndim == 1 and axes.has_rows(value.shape) and given == [-1]:
        return replace(value)
    if axes.has_rows(value.shape):
        raise PipelineError("A table's rows cannot be reshaped, since their number changes. Use gv.map.")
    rest = value.size // max(-math.prod(given), 1) if given.count(-1) == 1 else -1
    shape = tuple(rest if length == -1 else length for length in given)
    if min(shape, default=1) < 1 or math.prod(shape) != value.size:
        raise PipelineError(
            f"Shape {value.shape} cannot become {tuple(given)}. Give lengths whose product is {value.size}."
        )
    strides = [math.prod(shape[place + 1 :]) for place in range(len(shape))]
    indices = []
    for place, length in enumerate(value.shape):
        step, offset = math.prod(value.shape[place + 1 :]), ex.const(0)
        unit = step if step in strides else 1  # leaving out the axes that cannot matter saves divisions
        for at, stride in zip(ex.own_indices(shape), strides, strict=True):
            if stride >= unit and stride % (step * length):
                offset = offset + at * (stride // unit)
        indices.append(ex.apply("remainder", ex.apply("quotient", offset, step // unit), length))
    shape = tuple(axes.made_from(value.shape, length) for length in shape)
    return values.Value(value.read(indices), shape, position=value.position)


def local_index(given: Any, axis: Axis) -> values.Value:
    index = values.as_value(given)
    if index.dtype == BOOL:
        raise PipelineError("A truth value is not an index. Write gv.where(condition, a, b).")
    if index.expr.is_float and _is_whole_or_nan(index.expr):
        index = replace(values.where(_is_number(index), index, -1).astype("int32"), position=index.position)
    if index.expr.is_float:
        raise PipelineError("An index is a whole number. Write gv.int32(gv.round(value)), or divide with //.")
    return index if isinstance(axis, Rows) else from_corner(index, axis)


def from_corner(index: values.Value, axis: int) -> values.Value:
    """A position or a plain index, counted from where this axis starts."""
    if axes.is_in_crop(axis) and not index.position and not index.expr.reads_memory:
        # The loop with the longest stride runs along the crop. Any other is a step within a window.
        terms = linear.terms_of(index.expr)
        widest = max(terms, key=lambda at: (bool(at.loops), abs(terms[at]), at.high), default=linear.ONE)
        recorder().loops_on_a_crop |= widest.loops
    offset = axes.offset_on(axis, index.position)
    return index - offset if offset else index


def refuse_the_whole_frame(array: values.Value, indices: Sequence[values.Value]) -> None:
    """`pipeline.cropped` crops the frames, but not a picture of them that the pipeline holds."""
    if (
        not any(index.position and not index.position.in_frame for index in indices)
        or not recorder().box_axes
    ):
        return
    is_whole = any(array.shape[-2:] in (f.shape, f.shape[:1], f.shape[1:]) for f in recorder().frames)
    if is_whole and not any(isinstance(axis, axes.Placed) for axis in array.shape):
        raise PipelineError(
            "This index counts from the crop's corner, but the array is as large as the whole frame. "
            "With `top, left = frame.origin`, index it by y + top and x + left."
        )


def _clamp(at: Expr, axis: Axis) -> Expr:
    return ex.apply("min", ex.apply("max", at, 0), capacity(axis) - 1)

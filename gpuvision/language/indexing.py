"""Reading a value: single elements, borders, crops and look-up tables."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpuvision.errors import PipelineError
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import BOOL, Axis, Rows, capacity
from gpuvision.graph.expressions import Expr
from gpuvision.language import positions, values
from gpuvision.language.positions import Corner, on_frame, origin, resized
from gpuvision.language.recorder import recorder

# A formula that has to be stored is named for its last step, unless a variable of the user's holds it.
WHAT_OPS_GIVE = {"add": "total", "sub": "difference", "mul": "product", "div": "ratio", "where": "choice"}


def position(index: values.Value, axis: Axis) -> values.Value:
    """An index that was found along an axis, as a position in the full frame."""
    moved = index + origin(axis) if origin(axis) else index
    return replace(moved, position=positions.found_along(axis), is_in_crop=False)


def loop_index(at: Expr, axis: Axis) -> values.Value:
    return values.Value(at, is_in_crop=origin(axis) != 0)


def get(value: values.Value, key: tuple[Any, ...]) -> values.Value:
    if dots := [place for place, part in enumerate(key) if part is Ellipsis]:
        key = (*key[: dots[0]], *[slice(None)] * (value.ndim + 1 - len(key)), *key[dots[0] + 1 :])
    if len(key) == 1 < value.ndim and isinstance(key[0], values.Value) and key[0].shape:
        return _take(value, key[0])
    key += (slice(None),) * (value.ndim - len(key))
    _check_count(value, key)
    for part, axis in zip(key, value.shape, strict=True):
        if isinstance(part, int) and part < 0 and not isinstance(axis, Rows):
            raise PipelineError(
                f"Index {part} is ambiguous, because an index outside an array is mirrored. "
                f"Write {axis + part} to count from the end, or .at(...) for the mirrored element."
            )
    return (
        _crop(value, key) if any(isinstance(part, slice) for part in key) else element(value, key, "mirror")
    )


def element(value: values.Value, key: Sequence[Any], border: Any) -> values.Value:
    _check_count(value, key)
    indices = [_local_index(part, axis) for part, axis in zip(key, on_frame(value.shape), strict=True)]
    is_read_often = any(index.expr.loops for index in indices)
    if is_read_often and not _is_cheap(value.expr) and not any(isinstance(a, Rows) for a in value.shape):
        value = value.stored("mask" if value.dtype == bool else WHAT_OPS_GIVE.get(value.expr.op, "formula"))
    return _gather(value, indices, border)


def _gather(value: values.Value, indices: list[values.Value], border: Any) -> values.Value:
    if isinstance(border, str) and border not in ("mirror", "nearest"):
        raise PipelineError(f'border is "mirror", "nearest" or a number, not {border!r}.')
    shape, exprs = values.broadcast(indices) if indices else ((), [])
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


def _take(value: values.Value, rows: values.Value) -> values.Value:
    """`value[rows]`, for an array of row numbers."""
    shape = (*rows.shape, *value.shape[1:])
    own = ex.own_indices(shape)
    row = replace(rows, expr=rows.read(own[: rows.ndim]), shape=shape)
    return element(value, [row, *(values.Value(at, shape) for at in own[rows.ndim :])], "mirror")


def _crop(value: values.Value, key: tuple[Any, ...]) -> values.Value:
    pairs = [(_local_slice(part, axis), axis) for part, axis in zip(key, on_frame(value.shape), strict=True)]
    shape = tuple(cropped_axis(part, axis) for part, axis in pairs if isinstance(part, slice))
    own = iter(ex.own_indices(shape))
    indices = []
    for part, axis in pairs:
        if isinstance(part, slice):
            start, _, step = part.indices(capacity(axis))
            indices.append(values.Value(next(own) * step + start, shape))
        else:
            indices.append(_local_index(part, axis))
            if indices[-1].shape:
                raise PipelineError("An array of indices cannot stand beside a slice. Use gv.map.")
    return _gather(value, indices, "mirror")


def reshaped(value: values.Value, lengths: Sequence[Any]) -> values.Value:
    if any(isinstance(axis, Rows) for axis in value.shape):
        raise PipelineError("A table's rows cannot be reshaped, since their number changes. Use gv.map.")
    given = [int(operator.index(length)) for length in lengths]
    rest = value.size // max(-math.prod(given), 1) if given.count(-1) == 1 else -1
    shape = tuple(rest if length == -1 else length for length in given)
    if len(shape) > 3 or min(shape, default=1) < 1 or math.prod(shape) != value.size:
        raise PipelineError(
            f"Shape {value.shape} cannot become {tuple(given)}. Give up to three lengths, whose product is "
            f"{value.size}."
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
    return replace(value, expr=value.read(indices), shape=shape)


def cropped_axis(part: slice, axis: Axis) -> Axis:
    if any(isinstance(end, values.Value) for end in (part.start, part.stop, part.step)):
        raise PipelineError(
            "A slice's ends are fixed. If they are parameters, annotate them gv.Const. For a window that "
            "moves, write gv.map(lambda j, i: image[y + j, x + i], (height, width)), or gv.sum likewise."
        )
    if isinstance(axis, Rows):
        if part != slice(None):
            raise PipelineError("A table's rows cannot be sliced. Write table[table.index < 5].")
        return axis
    kept = range(axis)[part]
    if not kept:
        raise PipelineError(f"The slice {part.start}:{part.stop} keeps nothing of an axis of length {axis}.")
    return resized(axis, len(kept), kept.start) if kept.step == 1 else len(kept)


def _local_index(given: Any, axis: Axis) -> values.Value:
    index = values.as_value(given)
    if index.dtype == BOOL:
        raise PipelineError("A mask is not an index. Write gv.where(mask, image, 0), or table[mask].area.")
    if index.expr.is_float:
        raise PipelineError("An index is a whole number. Write gv.int32(gv.round(value)), or divide with //.")
    return index if isinstance(axis, Rows) else from_corner(index, axis)


def from_corner(index: values.Value, axis: int) -> values.Value:
    """A position or a plain index, counted from where this axis starts."""
    if index.is_in_crop and recorder().sees_only_a_crop and _is_whole_frame(axis):
        raise PipelineError(
            "This index counts from the crop's corner, but the array is as large as the whole frame. "
            "With `top, left = frame.origin`, index it by y + top and x + left."
        )
    offset = positions.offset_on(axis, index.position)
    return index - offset if offset else index


def _is_whole_frame(axis: int) -> bool:
    starts_at_edge = isinstance(axis, positions.Cropped) and not axis.origin
    return starts_at_edge and any(axis in shape for shape in recorder().frame_shapes)


def _local_slice(part: Any, axis: Axis) -> Any:
    if not isinstance(part, slice):
        return part
    start, stop = [
        max(int(end) - origin(axis), 0) if isinstance(end, Corner) else end for end in (part.start, part.stop)
    ]
    return slice(start, stop, part.step)


def _clamp(at: Expr, axis: Axis) -> Expr:
    return ex.apply("min", ex.apply("max", at, 0), capacity(axis) - 1)


def _is_cheap(expr: Expr) -> bool:
    while expr.op == "cast":
        expr = expr.args[0]
    return expr.op in ("load", "const")


def _check_count(value: values.Value, key: Sequence[Any]) -> None:
    if len(key) != value.ndim:
        raise PipelineError(f"A value of shape {value.shape} takes {value.ndim} indices, not {len(key)}.")

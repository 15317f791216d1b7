"""`image[mask] = 0`. Nothing is written: the image's formula becomes a choice between the new and the old."""

from typing import Any

from gpuvision.errors import PipelineError
from gpuvision.graph import expressions as ex
from gpuvision.language import axes, indexing, positions, sharing
from gpuvision.language.ops.scans import cumsum
from gpuvision.language.values import Value, as_value, broadcast, where


def held_by(array: Value, given: Any) -> Value:
    """As an element of this array. A whole number widens the array if it must, since integers never wrap."""
    value = as_value(given)
    return value if array.expr.is_integer and not value.expr.is_float else value.astype(array.dtype)


def _assign(array: Value, key: tuple[Any, ...], given: Any) -> None:
    sharing.before_assignment(array, given, lambda: indexing.get(array, key))
    if axes.has_rows(array.shape):
        raise PipelineError("A column cannot be assigned to. Write np.where(mask, new, column).")
    is_masked = len(key) == 1 and indexing.is_mask(key[0]) and key[0].shape == array.shape
    inside, new = (_at_mask if is_masked else _at_slices)(array, key, held_by(array, given))
    changed = where(inside, new, array)
    object.__setattr__(array, "position", positions.after("choose", [new, array]))
    object.__setattr__(array, "expr", changed.expr)


def _at_mask(array: Value, key: tuple[Any, ...], new: Value) -> tuple[Value, Value]:
    mask = as_value(key[0])
    if not new.shape:
        return mask, new
    _refuse_another_shape(new, indexing.get(array, key).shape)
    return mask, new[cumsum(mask.reshape(-1)).reshape(mask.shape) - 1]


def _at_slices(array: Value, key: tuple[Any, ...], new: Value) -> tuple[Value, Value]:
    parts = indexing.by_axis(array, key)
    if any(part is None or (not isinstance(part, slice) and as_value(part).shape) for part, _ in parts):
        raise PipelineError(
            "An assignment is to numbers and slices, or to a mask of the whole array. "
            "For whole rows, write np.where(rows[:, None], new, image)."
        )
    inside, steps, shape = as_value(True), [], []
    for (part, axis), own in zip(parts, ex.own_indices(array.shape), strict=True):
        at = Value(own, array.shape)
        if not isinstance(part, slice):
            index = Value(indexing.local_index(part, axis).expr)
            inside &= at == (index if axes.is_in_crop(axis) else where(index < 0, index + axis, index))
            continue
        start, step, length = indexing.span(part, axis)
        number, rest = divmod(Value(own - start, array.shape), step)
        inside &= (rest == 0) & (number >= 0) & (number < Value(ex.length(length)))
        steps.append(number)
        shape.append(length)
    _refuse_another_shape(new, tuple(shape))
    return inside, new.at(*steps[len(steps) - new.ndim :], border="nearest")


def _refuse_another_shape(new: Value, shape: tuple[Any, ...]) -> None:
    if broadcast([new, Value(ex.TRUE, shape)])[0] != shape:
        raise PipelineError(f"A value of shape {new.shape} cannot be assigned to a part of shape {shape}.")


FUNCTIONS = {Value.__setitem__: _assign}

"""NumPy's functions that move elements about, or set each beside its neighbours along an axis."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuvision.errors import PipelineError
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import FLOAT64, Axis, Rows, capacity
from gpuvision.language import axes, indexing, sharing
from gpuvision.language.dispatch.assignment import held_by
from gpuvision.language.ops import basics, scans
from gpuvision.language.reductions import chosen_axes
from gpuvision.language.values import NotForTracedValues, Value, as_value, where, worked_in


def _numbers_along(a: Value, axis: int, length: Axis | None = None) -> Value:
    """Each element's plain index along an axis, which may be given another length."""
    shape = (*a.shape[:axis], a.shape[axis] if length is None else length, *a.shape[axis + 1 :])
    return Value(ex.own_indices(shape)[axis], shape)


def _read_along(a: Value, axis: int, at: Value, border: Any = "nearest") -> Value:
    own = [Value(index, at.shape) for index in ex.own_indices(at.shape)]
    return a.at(*own[:axis], at, *own[axis + 1 :], border=border)


def _fixed(a: Value, axis: Any) -> int:
    (axis,) = chosen_axes(a, int(axis))
    if isinstance(a.shape[axis], Rows):
        raise NotForTracedValues("Along an axis whose length changes, this function")
    return axis


def _transpose(a: Value, axes: Sequence[int] | None = None) -> Value:
    order = [*range(a.ndim)][::-1] if axes is None else [chosen_axes(a, n)[0] for n in axes]
    if sorted(order) != [*range(a.ndim)]:
        raise PipelineError(f"A value of shape {a.shape} cannot take its axes in the order {axes}.")
    shape = tuple(a.shape[n] for n in order)
    own = ex.own_indices(shape)
    element = a.read([own[order.index(n)] for n in range(a.ndim)])
    return sharing.view_of(a, Value(element, shape, position=a.position))


def _swapaxes(a: Value, axis1: int, axis2: int) -> Value:
    order = [*range(a.ndim)]
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return _transpose(a, order)


def _flip(m: Value, axis: Any = None) -> Value:
    return m[tuple(slice(None, None, -1 if n in chosen_axes(m, axis) else None) for n in range(m.ndim))]


def _rot90(m: Value, k: int = 1) -> Value:
    return _rot90(_swapaxes(_flip(m, 1), 0, 1), k - 1) if k % 4 else m[:]


def _expand_dims(a: Any, axis: int) -> Value:
    before = (slice(None),) * range(as_value(a).ndim + 1)[axis]
    key = (*before, None)
    return as_value(a)[key]


def _squeeze(a: Value) -> Value:
    return a[tuple(0 if length == 1 else slice(None) for length in a.shape)]


def _roll(a: Value, shift: Any, axis: Any = None) -> Value:
    if axis is None:
        return _roll(a.reshape(-1), shift, 0).reshape(a.shape) if a.ndim > 1 else _roll(a, shift, 0)
    shifts = [*shift] if isinstance(shift, tuple | list) or np.ndim(shift) else [shift]
    for number, each in np.broadcast(range(len(shifts)), axis):
        along, by = _fixed(a, each), as_value(shifts[number])
        if axes.is_in_crop(a.shape[along]) and by.position:
            raise PipelineError("To roll a crop by a position, take the crop's origin off that first.")
        a = _read_along(a, along, (_numbers_along(a, along) - Value(by.expr)) % int(a.shape[along]))
    return +a


def _repeat(a: Value, repeats: int, axis: int | None = None) -> Value:
    a, axis = (a.reshape(-1), 0) if axis is None else (a, _fixed(a, axis))
    if np.ndim(repeats) or repeats < 1:
        raise NotForTracedValues("With such counts, np.repeat")
    length = axes.made_from([a.shape[axis]], a.shape[axis] * repeats)
    return _read_along(a, axis, _numbers_along(a, axis, length) // repeats)


def _pad(array: Value, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Value:
    borders = {
        "constant": held_by(array, constant_values),
        "edge": "nearest",
        "reflect": "mirror",
        "wrap": "nearest",
    }
    if mode not in borders or np.ndim(constant_values) or np.min(pad_width) < 0:
        raise NotForTracedValues("With these options, np.pad")
    for axis, (before, after) in enumerate(np.broadcast_to(pad_width, (array.ndim, 2)).tolist()):
        length = array.shape[_fixed(array, axis)]
        at = _numbers_along(array, axis, axes.resized(length, before + length + after)) - before
        array = _read_along(array, axis, at % int(length) if mode == "wrap" else at, borders[mode])
    return array


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Value:
    parts = [as_value(each).settled() for each in arrays]
    axis = max(_fixed(part, axis) for part in parts)
    if len({(*part.shape[:axis], *part.shape[axis + 1 :]) for part in parts}) > 1:
        raise PipelineError(f"Shapes {[part.shape for part in parts]} cannot be joined along axis {axis}.")
    lengths = [part.shape[axis] for part in parts]
    at, joined = _numbers_along(parts[0], axis, axes.made_from(lengths, sum(lengths))), None
    for number, part in enumerate(parts):
        start = sum(lengths[:number])
        # Any index that lies inside will do elsewhere, and vectors take this one best.
        piece = _read_along(part, axis, (at - start) % int(lengths[number]))
        joined = piece if joined is None else where(at >= start, piece, joined)
    return as_value(joined)


def _stack(arrays: Sequence[Any], axis: int = 0) -> Value:
    return _concatenate([_expand_dims(each, axis) for each in arrays], axis)


def _joined(tup: Sequence[Any], axis: int, new: Sequence[int]) -> Value:
    """A part with no axes first gets one at `new[0]`, then a part with one gets another at `new[1]`..."""
    for ndim, place in enumerate(new):
        tup = [_expand_dims(each, place) if np.ndim(each) == ndim else each for each in tup]
    return _concatenate(tup, axis)


def _full_like(a: Value, fill_value: Any, dtype: Any = None) -> Value:
    filled = as_value(fill_value).astype(a.dtype if dtype is None else dtype)
    return where(Value(ex.TRUE, a.shape), filled, filled)


def _diff(a: Value, n: int = 1, axis: int = -1) -> Value:
    (axis,) = chosen_axes(a, axis)
    for _ in range(n):
        length = indexing.span(slice(1, None), a.shape[axis])[2]
        at = _numbers_along(
            a, axis, length if isinstance(length, Rows) else axes.resized(a.shape[axis], int(length))
        )
        later, earlier = _read_along(a, axis, at + 1), _read_along(a, axis, at)
        a = later ^ earlier if a.dtype == bool else later - earlier
    return a


def _gradient(f: Value, *varargs: Any, axis: Any = None) -> Any:
    chosen = axis if isinstance(axis, tuple) else chosen_axes(f, axis)
    spacings = varargs if len(varargs) > 1 else (varargs or (1,)) * len(chosen)
    if any(np.ndim(each) for each in spacings):
        raise NotForTracedValues("With uneven spacing, np.gradient")
    slopes = []
    for each, spacing in zip(chosen, spacings, strict=True):
        at = _numbers_along(f, each := _fixed(f, each))
        rise = _read_along(f, each, at + 1) - _read_along(f, each, at - 1)
        slopes.append(where((at == 0) | (at == f.shape[each] - 1), rise * 1.0, rise * 0.5) / spacing)
    return tuple(slopes) if len(slopes) > 1 else slopes[0]


def _cumsum(a: Value, axis: int | None = None, dtype: Any = None) -> Value:
    a = worked_in(dtype, a)
    a, (axis,) = (a.reshape(-1) if a.ndim != 1 else a, (0,)) if axis is None else (a, chosen_axes(a, axis))
    if not a.expr.is_float:
        return scans.cumsum(a, axis)
    # Sums of 2, 4, 8, ... terms, so that the order follows from the shape alone.
    total, at = a.astype(FLOAT64), _numbers_along(a, axis)
    for step in (2**k for k in range((capacity(a.shape[axis]) - 1).bit_length())):
        total = (total + where(at >= step, _read_along(total, axis, at - step), 0)).stored("cumsum")
    return total.astype(a.dtype)


def _convolve(a: Any, v: Any, mode: str = "full") -> Value:
    short, long = sorted(map(as_value, (v, a)), key=len)
    n, m = len(long), len(short)
    spans = {"full": (0, n + m - 1), "same": ((m - 1) // 2, n), "valid": (m - 1, n - m + 1)}
    if mode not in spans or short.ndim != 1 or long.ndim != 1:
        raise PipelineError(
            f"np.convolve takes two lines, and a mode of {', '.join(spans)}. Try gv.convolve."
        )
    first, length = spans[mode]

    def total(i: Value) -> Value:
        def term(k: Value) -> Value:
            at = i + first - k
            return where((at >= 0) & (at < n), long.at(at, border="nearest") * short[k], 0)  # 0 × NaN is no 0

        return basics.sum(term, m)

    found = basics.map(total, axes.resized(long.shape[0], length), name="convolved")
    return found > 0 if long.dtype == short.dtype == bool else found


def _correlate(a: Any, v: Any, mode: str = "valid") -> Value:
    a, v = as_value(a), as_value(v)
    return _convolve(a, v[::-1], mode) if len(a) >= len(v) else _convolve(v, a[::-1], mode)[::-1]


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a: a.size,
    np.copy: Value.copy,
    np.astype: Value.astype,
    np.zeros_like: lambda a, dtype=None: _full_like(a, 0, dtype),
    np.empty_like: lambda a, dtype=None: _full_like(a, 0, dtype),
    np.ones_like: lambda a, dtype=None: _full_like(a, 1, dtype),
    np.full_like: _full_like,
    np.reshape: lambda a, shape: a.reshape(shape),
    np.ravel: lambda a: a[:] if a.ndim == 1 else a.reshape(-1),
    np.expand_dims: _expand_dims,
    np.squeeze: _squeeze,
    np.transpose: _transpose,
    np.swapaxes: _swapaxes,
    np.flip: _flip,
    np.flipud: lambda m: m[::-1],
    np.fliplr: lambda m: m[:, ::-1],
    np.rot90: _rot90,
    np.roll: _roll,
    np.repeat: _repeat,
    np.pad: _pad,
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.hstack: lambda tup: _joined(tup, axis=int(np.ndim(tup[0]) > 1), new=[0]),
    np.vstack: lambda tup: _joined(tup, axis=0, new=[0, 0]),
    np.column_stack: lambda tup: _joined(tup, axis=1, new=[0, 1]),
    np.dstack: lambda tup: _joined(tup, axis=2, new=[0, 0, 2]),
    np.diff: _diff,
    np.gradient: _gradient,
    np.cumsum: _cumsum,
    np.convolve: _convolve,
    np.correlate: _correlate,
}

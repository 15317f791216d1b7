"""`Value`: what a pipeline's function holds in place of a number or an array."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from gpuvision.errors import PipelineError, refuse_masked
from gpuvision.graph import arithmetic
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import BOOL, FLOAT32, FLOAT64, LIMITS, Axis, Buffer, Rows, capacity, narrowest
from gpuvision.graph.expressions import Expr
from gpuvision.language import axes, indexing, positions, reductions, sharing
from gpuvision.language.positions import Corner, Position
from gpuvision.language.recorder import is_users, note_caller, store

# What stands in for each of NumPy's functions and operators, and for `array[key] = value`. See `dispatch/`.
IMPLEMENTED: dict[Any, Callable[..., Any]] = {}
# An array's methods that are NumPy's function of the same name.
AS_FUNCTIONS = ("clip", "cumsum", "dot", "nonzero", "ptp", "ravel", "repeat", "round", "squeeze", "swapaxes")


def _method(function: np.ufunc) -> Any:
    return lambda value, *other: IMPLEMENTED[function](value, *other)


def _operator(function: np.ufunc) -> tuple[Any, Any, Any]:
    """The methods for `value op other`, `other op value` and `value op= other`."""

    def in_place(value: Value, other: Any) -> Value:
        result = IMPLEMENTED[function](value, other)
        is_array = type(value) is Value and value.shape and not axes.has_rows(value.shape)
        if is_array and is_users(sys._getframe(1)):
            sharing.outdate(value)
        return result

    return _method(function), lambda value, other: IMPLEMENTED[function](as_value(other), value), in_place


def _reduction(kind: str) -> Any:
    def reduce(value: Value, axis: Any = None, *, keepdims: bool = False) -> Any:
        return (reductions.locate if "arg" in kind else reductions.extreme)(kind, value, axis, keepdims)

    return reduce


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A number or an array of up to three axes, known only as a formula for one of its elements.

    Arithmetic builds a longer formula and computes nothing. It follows NumPy, but integers never wrap.

    Example: `(frame[10:90, 10:90] > 80).sum()`
    """

    expr: Expr
    shape: tuple[Any, ...] = ()  # each axis is a length, or a table's `Rows`
    is_weak: bool = False  # a Python number, which takes the float type of whatever it meets
    position: Position | None = None  # which corner it counts from, if it follows from a place in an image

    @staticmethod
    def of(buffer: Buffer, shape: tuple[Axis, ...] | None = None) -> Value:
        return Value(ex.load(buffer, ex.own_indices(buffer.axes)), shape or buffer.axes)

    @property
    def dtype(self) -> np.dtype:
        return self.expr.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return reductions.count(self, None)

    @property
    def origin(self) -> tuple[int, ...]:
        """Where a crop starts in the full frame: (top, left). Example: `gv.crop(frame, top=10).origin`"""
        return tuple(map(axes.corner, self.shape))

    @property
    def varies_in_loop(self) -> bool:
        """Whether it depends on the index of a gv.map or gv.sum that is still being written."""
        return any(loop >= 0 for loop in self.expr.loops)

    def astype(self, dtype: Any, copy: bool = True) -> Value:
        """Convert without wrapping: towards zero, then to the nearest value that fits. NaN becomes 0."""
        dtype = np.dtype(dtype)
        if dtype in (np.uint32, np.uint64):  # int64 holds what they are used for
            return IMPLEMENTED[np.clip](self.astype("int64"), 0, min(np.iinfo(dtype).max, 2**63 - 1))
        if dtype not in (*LIMITS, FLOAT32, FLOAT64):
            raise PipelineError(f"There is no {dtype} in a pipeline. Use int64 or float32.")
        converted = arithmetic.convert(self.expr, dtype)
        is_rounded = self.expr.is_float and converted.is_integer
        position = positions.after("round", [self]) if is_rounded else self.position
        result = Value(converted, self.shape, position=None if dtype == BOOL else position)
        return result if copy or dtype != self.dtype else sharing.view_of(self, result)

    def copy(self) -> Value:
        """The same pixels, with a corner of their own, as in NumPy. Example: `frame[50:].copy().argmax()`"""
        return Value(self.expr, tuple(map(axes.copied, self.shape)), self.is_weak, self.position)

    def settled(self) -> Value:
        """A Python float that never met a typed value is float32."""
        return self.astype(FLOAT32) if self.is_weak and self.expr.is_float else self

    def stored(self, name: str) -> Value:
        """The same value, computed once into a buffer so that reading it again is cheap."""
        if self.varies_in_loop or self.ndim > 3:
            return self
        buffer = store(self.settled().expr, self.shape, name)
        return replace(Value.of(buffer, self.shape), position=self.position)

    def __getitem__(self, key: Any) -> Value:
        key = tuple(key) if isinstance(key, tuple | TupleParameter) else (key,)
        found = indexing.get(self, key)
        return found if any(getattr(part, "shape", ()) for part in key) else sharing.view_of(self, found)

    def __setitem__(self, key: Any, new: Any) -> None:
        IMPLEMENTED[Value.__setitem__](self, key if isinstance(key, tuple) else (key,), new)

    def at(self, *indices: Any, border: Any = "mirror") -> Value:
        """One element. Outside the array, `border` is "mirror", "nearest" or a number."""
        return indexing.element(self, indices, border)

    def read(self, indices: Sequence[Expr]) -> Expr:
        """The element at indices that are known to lie inside."""
        return ex.substitute([self.expr], ex.own_indices(self.shape), indices)[0]

    def sum(self, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
        return reductions.reduce("sum", worked_in(dtype, self), axis, keepdims)

    def mean(self, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
        mean = worked_in(dtype, self, "f").sum(axis, keepdims=keepdims) / reductions.count(self, axis)
        return replace(mean, position=self.position)

    def var(self, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Value:
        return reductions.variance(worked_in(dtype, self, "f"), axis, ddof, keepdims)

    def std(self, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Value:
        return self.var(axis, dtype, ddof=ddof, keepdims=keepdims) ** 0.5

    min, max = _reduction("min"), _reduction("max")
    argmin, argmax = _reduction("argmin"), _reduction("argmax")  # an index, or (y, x). -1 if there is none

    def any(self, axis: Any = None, *, keepdims: bool = False) -> Value:
        return (self != 0).max(axis, keepdims=keepdims)

    def all(self, axis: Any = None, *, keepdims: bool = False) -> Value:
        return ~(self == 0).max(axis, keepdims=keepdims)

    @property
    def T(self) -> Value:
        return IMPLEMENTED[np.transpose](self)

    def reshape(self, *shape: Any) -> Value:
        """The same elements in raster order. One length may be -1. Positions in it are its own."""
        lengths = shape[0] if shape and isinstance(shape[0], tuple | list) else shape
        return sharing.view_of(self, indexing.reshaped(self, lengths))

    __add__, __radd__, __iadd__ = _operator(np.add)
    __sub__, __rsub__, __isub__ = _operator(np.subtract)
    __mul__, __rmul__, __imul__ = _operator(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operator(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operator(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operator(np.remainder)
    __divmod__, __rdivmod__, _ = _operator(np.divmod)
    __pow__, __rpow__, __ipow__ = _operator(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operator(np.matmul)
    __lshift__, __rlshift__, __ilshift__ = _operator(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operator(np.right_shift)
    __and__, __rand__, __iand__ = _operator(np.bitwise_and)
    __or__, __ror__, __ior__ = _operator(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operator(np.bitwise_xor)
    __gt__, __ge__, __lt__, __le__ = map(_method, (np.greater, np.greater_equal, np.less, np.less_equal))
    __eq__, __ne__ = map(_method, (np.equal, np.not_equal))
    __neg__, __pos__, __abs__, __invert__ = map(_method, (np.negative, np.positive, np.absolute, np.invert))
    __hash__ = object.__hash__

    def __round__(self, decimals: int | None = None) -> Value:
        rounded = IMPLEMENTED[np.round](self, decimals or 0)
        return rounded.astype("int64") if decimals is None else rounded

    def __len__(self) -> int:
        if not self.shape or isinstance(self.shape[0], Rows):
            raise PipelineError("This value has no fixed length. Write value.size, or table.count().")
        return self.shape[0]

    def __iter__(self) -> Iterator[Value]:
        return iter([self[place] for place in range(len(self))])

    def __bool__(self) -> NoReturn:
        raise PipelineError(
            "`if`, `and`, `or`, `not`, min() and max() need a value now, and this one changes from frame to "
            "frame. Write gv.where(condition, a, b), &, |, ~, gv.minimum or gv.maximum. "
            "To branch on a parameter, annotate it: `smooth: gv.Const = True`."
        )

    def __index__(self) -> NoReturn:
        raise PipelineError(
            "Python needs a plain number here, and this one is known only when the pipeline runs. "
            "If it is a parameter that sets a size, annotate it: `size: gv.Const = 5`. To convert it, write "
            "gv.int32(value) or gv.float32(value). To index your own array, write gv.constant(array)[value]."
        )

    def __float__(self) -> NoReturn:
        raise PipelineError(
            "This number is known only when the pipeline runs, so leave out int() or float(): a result needs "
            "neither. To convert it, write gv.int32(value) or gv.float32(value); for math.sqrt, np.sqrt. "
            "If it is a parameter that sets a size, annotate it: `size: gv.Const = 5`."
        )

    __int__ = __float__

    def __getattr__(self, name: str) -> Any:
        if name == "expr":
            raise PipelineError(sharing.OUTDATED)
        if name in AS_FUNCTIONS:
            return partial(getattr(np, name), self)
        if name == "flatten":
            return lambda: self.reshape(-1).copy()
        if name == "transpose":
            return lambda *order: np.transpose(self, order[0] if len(order) == 1 else order or None)
        if name == "item" and not self.shape:
            return lambda: self
        is_op = inspect.isfunction(vars(sys.modules["gpuvision"]).get(name))
        advice = f"Write gv.{name}(value)." if is_op else "Write it with gv.map, or see docs/operations.md."
        advice = f"Write np.{name}(value)." if getattr(np, name, None) in IMPLEMENTED else advice
        raise AttributeError(f"A traced value has no .{name}. {advice}")

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise NotForTracedValues("NumPy and SciPy")

    def __array_function__(self, function: Any, _: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
        try:
            inspect.signature(IMPLEMENTED[function]).bind(*args, **options)
        except (KeyError, TypeError):  # we lack the function, or this option of it
            raise NotForTracedValues(
                f"{function.__module__}.{function.__name__}".replace("numpy", "np")
            ) from None
        return IMPLEMENTED[function](*args, **options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Value:
        # NumPy comes here for `array + value`, too.
        if method != "__call__" or options.keys() - {"dtype"} or ufunc not in IMPLEMENTED:
            raise NotForTracedValues(f"np.{ufunc.__name__}")
        operands = tuple(worked_in(options.get("dtype"), each) for each in operands)
        return IMPLEMENTED[ufunc](as_value(operands[0]), *operands[1:])

    def __repr__(self) -> str:
        return f"<traced {self.dtype} value of shape {self.shape}>"


class TupleParameter(Value):
    """An array like any other, but `frame[corner]` takes one index from each of its elements."""


USUAL_WAY_OUT = (
    "Put this step, as far as real arrays, in a function. Then write gv.call(function, value), with shape= "
    "and dtype= if its result's differ. To index your own array, write gv.constant(array)[value]."
)


class NotForTracedValues(PipelineError):
    def __init__(self, library: str, way_out: str | None = None) -> None:
        super().__init__(library, way_out)
        self.library, self.way_out = library, way_out or USUAL_WAY_OUT

    def __str__(self) -> str:
        return (
            f"{self.library} cannot take a traced value, which holds no pixels yet. {self.way_out} "
            "docs/operations.md lists what needs no gv.call, and is faster."
        )


def as_value(given: Any) -> Value:
    """A number or a NumPy array, as a value that is the same in every frame."""
    if isinstance(given, Value):
        return given
    if isinstance(given, Rows):  # as `column.shape[0]` is
        return Value.of(given.count)
    if isinstance(given, bool | int | float):
        dtype = BOOL if isinstance(given, bool) else FLOAT64 if isinstance(given, float) else None
        return Value(
            ex.const(given, dtype), is_weak=True, position=Position() if isinstance(given, Corner) else None
        )
    return Value.of(known_buffer("constant", as_array(given)))


def worked_in(dtype: Any, given: Any, kinds: str = "iuf") -> Any:
    """An operand, for a function's `dtype=`. With other kinds of type, NumPy does more than convert it."""
    if dtype is not None and np.dtype(dtype).kind not in kinds:
        raise PipelineError(f"Leave out dtype={np.dtype(dtype)}, and convert the result with .astype().")
    return given if dtype is None else as_value(given).astype(dtype)


def as_array(given: Any) -> np.ndarray:
    refuse_masked(given)
    try:
        array = (
            np.array(given)
            if isinstance(given, np.ndarray | np.generic | list | tuple | int | float)
            else None
        )
    except ValueError:
        raise PipelineError("The parts of an array must all be one size.") from None
    if array is None or array.dtype.kind not in "biuf":
        raise PipelineError(f"Expected a number, an array or a traced value, not {given!r:.60}.")
    if array.ndim > 3 or array.size == 0:
        raise PipelineError(f"An array needs an element and at most three axes, not shape {array.shape}.")
    if array.dtype.kind == "f":
        return array.astype(FLOAT32 if array.dtype.itemsize <= 4 else FLOAT64, copy=False)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def known_buffer(name: str, array: np.ndarray) -> Buffer:
    low, high = (0, 0) if array.dtype.kind == "f" else (int(array.min()), int(array.max()))
    dtype = narrowest(low, high) if array.dtype.kind in "iu" else array.dtype
    return Buffer(name, dtype, array.shape, low, high, array.astype(dtype))


def broadcast(operands: Sequence[Value]) -> tuple[tuple[Axis, ...], list[Expr]]:
    """The shape that the operands share, and each one's expression over it."""
    ndim = max((operand.ndim for operand in operands), default=0)
    shape: list[Axis] = []
    for place in range(-ndim, 0):
        choices = [operand.shape[place] for operand in operands if operand.ndim >= -place]
        if len({axis for axis in choices if isinstance(axis, Rows)}) > 1:
            raise PipelineError(
                "These are columns of two different tables. Each gv.regions, filter and gv.delay makes a new "
                "one. Take both columns from the same table, or pair their rows with gv.map."
            )
        if windows := [axis for axis in choices if axes.is_a_window(axis)]:
            choices = [windows[0] if axis == capacity(windows[0]) else axis for axis in choices]
        if len(set(choices) - {1}) > 1:
            shapes = " and ".join(str(operand.shape) for operand in operands if operand.shape)
            raise PipelineError(
                f"Shapes {shapes} do not match. Crop them to one size, take columns from the same table, "
                "or pair their elements with gv.map."
            )
        shape.append(axes.strongest(choices))

    def stretched(operand: Value) -> Expr:
        along = shape[len(shape) - operand.ndim :]
        if along == [*operand.shape] and 1 not in along:
            return operand.expr
        own = zip(ex.own_indices(along), operand.shape, strict=True)
        return operand.read([ex.const(0) if axis == 1 else at for at, axis in own])

    return tuple(shape), [stretched(operand) for operand in operands]


def combine(function: Callable[..., Expr], *given: Any, op: str = "", **options: bool) -> Value:
    """Apply `function` element by element, after giving the operands one shape and one kind of number.

    `op` says what it does to a position, as `positions.after` has it.
    """
    note_caller()
    operands = [as_value(operand) for operand in given]
    shape, exprs = broadcast(operands)
    operands = [_if_it_counts_a_crop(operand, operands, shape, op) for operand in operands]
    if op in ("sub", "compare"):
        positions.refuse_two_corners(*operands)
    expr = function(*promote(operands, exprs, **options))
    position = None if expr.dtype == BOOL else positions.after(op, operands)
    return Value(expr, shape, all(operand.is_weak for operand in operands), position)


def _if_it_counts_a_crop(array: Value, others: Sequence[Value], shape: Sequence[Axis], op: str) -> Value:
    """0, 1, 2, ... from np.arange or np.mgrid is a crop's own index, where it lies along the crop.

    So it is where a position that was found in a crop is set against it, and goes past its end.
    """
    numbers = array.expr.buffer.values if array.expr.op == "load" else None
    if numbers is None or numbers.shape != array.shape or array.position:
        return array
    highest = max(
        each.position.highest if each.position and op in ("sub", "compare") else 0 for each in others
    )
    for place, length in enumerate(numbers.shape, -numbers.ndim):
        is_beside = length > 2 and (axes.is_in_crop(shape[place]) or highest >= length)
        if is_beside and (np.moveaxis(numbers, place, -1) == np.arange(length)).all():
            return replace(array, position=positions.IN_CROP)
    return array


def promote(
    operands: Sequence[Value],
    exprs: list[Expr],
    floats: bool = False,
    masks: bool = False,
    exact: bool = False,
) -> list[Expr]:
    """`floats` turns integers to floats, `masks` leaves masks be, and `exact` never rounds an integer."""
    if masks and all(expr.dtype == BOOL for expr in exprs):
        return exprs
    exprs = [arithmetic.as_number(expr) for expr in exprs]
    if not floats and not any(expr.is_float for expr in exprs):
        return exprs
    typed = [operand.dtype for operand in operands if operand.expr.is_float and not operand.is_weak]
    is_double = FLOAT64 in typed or all(operand.is_weak for operand in operands)
    if exact and (not typed or any(e.magnitude > arithmetic.EXACT_IN_FLOAT32 for e in exprs)):
        is_double = True
    return [ex.cast(expr, FLOAT64 if is_double else FLOAT32) for expr in exprs]


def where(condition: Any, if_true: Any, if_false: Any) -> Value:
    """Choose element by element. Both sides are always computed, and neither can fail.

    Example: `gv.where(frame > 80, frame, 0)`
    """
    test, *choices = as_value(condition), as_value(if_true), as_value(if_false)
    if not test.is_weak and all(choice.is_weak for choice in choices):
        choices = [choice.settled() for choice in choices]
    shape, (mask, *exprs) = broadcast([test, *choices])
    expr = ex.apply("where", arithmetic.as_mask(mask), *promote(choices, exprs, masks=True))
    is_weak = all(operand.is_weak for operand in (test, *choices))
    choices = [_if_it_counts_a_crop(choice, choices, shape, "choose") for choice in choices]
    return Value(expr, shape, is_weak, positions.after("choose", choices))

"""`Value`: what a pipeline's function holds in place of a number or an array."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from gpuvision.errors import PipelineError, refuse_masked
from gpuvision.graph import arithmetic
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import BOOL, FLOAT32, FLOAT64, LIMITS, Axis, Buffer, Rows, narrowest
from gpuvision.graph.expressions import Expr
from gpuvision.language import indexing, loops, positions
from gpuvision.language.positions import Corner, Position
from gpuvision.language.recorder import note_caller, store


def _operator(function: Callable[[Expr, Expr], Expr], **options: Any) -> tuple[Any, Any]:
    """The method for `value op other`, and the one for `other op value`."""

    def forward(value: Value, other: Any) -> Value:
        return combine(function, value, other, **options)

    def reflected(value: Value, other: Any) -> Value:
        return combine(function, other, value, **options)

    return forward, reflected


def _comparison(op: str) -> Any:
    def compare(value: Value, other: Any) -> Value:
        _refuse_two_origins(value, as_value(other))
        return combine(partial(ex.apply, op), value, other, exact=True)

    return compare


def _refuse_two_origins(a: Value, b: Value) -> None:
    if (a.position and b.is_in_crop) or (a.is_in_crop and b.position):
        raise PipelineError(
            "This sets a position, which is in the full frame, against an index that counts from a crop's "
            "corner. Make the index a position first: y + image.origin[0], or x + image.origin[1]."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A number or an array of up to three axes, known only as a formula for one of its elements.

    Arithmetic builds a longer formula and computes nothing. It follows NumPy, but integers never wrap.

    Example: `(frame[10:90, 10:90] > 80).sum()`
    """

    expr: Expr
    shape: tuple[Any, ...] = ()  # each axis is a length, or a table's `Rows`
    is_weak: bool = False  # a Python number, which takes the float type of whatever it meets
    position: Position | None = None  # it follows from a position in the full frame
    is_in_crop: bool = False  # follows from a loop over a crop, so it counts from that crop's corner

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
        return math.prod(Value.of(axis.count) if isinstance(axis, Rows) else axis for axis in self.shape)

    @property
    def origin(self) -> tuple[int, ...]:
        """Where a crop starts in the full frame: (top, left). Example: `frame[10:, 20:].origin`"""
        return tuple(Corner(positions.origin(axis)) for axis in self.shape)

    @property
    def varies_in_loop(self) -> bool:
        """Whether it depends on the index of a gv.map or gv.sum that is still being written."""
        return any(loop >= 0 for loop in self.expr.loops)

    def astype(self, dtype: Any) -> Value:
        """Convert without wrapping: towards zero, then to the nearest value that fits. NaN becomes 0."""
        dtype = np.dtype(dtype)
        if dtype not in (*LIMITS, FLOAT32, FLOAT64):
            raise PipelineError(f"There is no {dtype} in a pipeline. Use int64 or float32.")
        converted = arithmetic.convert(self.expr, dtype)
        is_rounded = self.expr.is_float and converted.is_integer
        position = positions.after("round", [self]) if is_rounded else self.position
        return Value(
            converted, self.shape, position=None if dtype == BOOL else position, is_in_crop=self.is_in_crop
        )

    def settled(self) -> Value:
        """A Python float that never met a typed value is float32."""
        return self.astype(FLOAT32) if self.is_weak and self.expr.is_float else self

    def stored(self, name: str) -> Value:
        """The same value, computed once into a buffer so that reading it again is cheap."""
        if self.varies_in_loop:
            return self
        buffer = store(self.settled().expr, self.shape, name)
        return replace(Value.of(buffer, self.shape), position=self.position)

    def __getitem__(self, key: Any) -> Value:
        return indexing.get(self, tuple(key) if isinstance(key, tuple | TupleParameter) else (key,))

    def at(self, *indices: Any, border: Any = "mirror") -> Value:
        """One element. Outside the array, `border` is "mirror", "nearest" or a number."""
        return indexing.element(self, indices, border)

    def read(self, indices: Sequence[Expr]) -> Expr:
        """The element at indices that are known to lie inside."""
        return ex.substitute([self.expr], ex.own_indices(self.shape), indices)[0]

    def sum(self, axis: int | None = None) -> Value:
        return loops.reduce("sum", self, axis)

    def mean(self, axis: int | None = None) -> Value:
        total = self.sum(axis)
        count = self.size if axis is None else Value(ex.length(self.shape[axis]), is_weak=True)
        return replace(total / count, position=self.position)

    def var(self) -> Value:
        return loops.variance(self)

    def std(self) -> Value:
        return self.var() ** 0.5

    def min(self, axis: int | None = None) -> Value:
        return loops.reduce("min", self, axis)

    def max(self, axis: int | None = None) -> Value:
        return loops.reduce("max", self, axis)

    @property
    def T(self) -> Value:
        shape = self.shape[::-1]
        return Value(self.read(ex.own_indices(shape)[::-1]), shape, position=self.position)

    def reshape(self, *shape: Any) -> Value:
        """The same elements in raster order. One length may be -1. Positions in it are its own."""
        return indexing.reshaped(self, shape[0] if shape and isinstance(shape[0], tuple | list) else shape)

    def argmin(self) -> Any:
        """Where the least element is: an index, or (y, x) in an image. -1 if there is none."""
        return loops.locate("argmin", self)

    def argmax(self) -> Any:
        """Where the greatest element is: an index, or (y, x) in an image. -1 if there is none."""
        return loops.locate("argmax", self)

    def any(self) -> Value:
        return (self != 0).max() > 0

    def all(self) -> Value:
        return (self == 0).max() == 0

    __add__, __radd__ = _operator(partial(ex.apply, "add"), op="add")
    __mul__, __rmul__ = _operator(partial(ex.apply, "mul"), op="mul")
    __truediv__, __rtruediv__ = _operator(partial(ex.apply, "div"), op="div", floats=True)
    __floordiv__, __rfloordiv__ = _operator(arithmetic.floor_divide, op="floordiv", exact=True)
    __mod__, __rmod__ = _operator(arithmetic.modulo, op="mod", exact=True)
    __and__, __rand__ = _operator(partial(arithmetic.bitwise, "and"), masks=True)
    __or__, __ror__ = _operator(partial(arithmetic.bitwise, "or"), masks=True)
    __xor__, __rxor__ = _operator(partial(arithmetic.bitwise, "xor"), masks=True)
    __gt__, __ge__, __lt__, __le__, __eq__, __ne__ = map(_comparison, ("gt", "ge", "lt", "le", "eq", "ne"))
    __hash__ = object.__hash__

    def __sub__(self, other: Any) -> Value:
        _refuse_two_origins(self, as_value(other))
        difference = combine(partial(ex.apply, "sub"), self, other, op="sub")
        return replace(difference, position=None) if isinstance(other, Corner) else difference

    def __rsub__(self, other: Any) -> Value:
        return as_value(other) - self

    def __neg__(self) -> Value:
        return combine(partial(ex.apply, "neg"), self, op="neg")

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        return combine(partial(ex.apply, "abs"), self)

    def __invert__(self) -> Value:
        if self.dtype != BOOL:
            raise PipelineError(f"~ flips a mask, not {self.dtype}. Write `value == 0`, or `255 - image`.")
        return combine(partial(ex.apply, "not"), self, masks=True)

    def __pow__(self, exponent: Any) -> Value:
        if isinstance(exponent, Value) or not (exponent == 0.5 or exponent == int(exponent)):
            raise PipelineError(
                "A power is a fixed whole number or 0.5. Write gv.exp(power * gv.log(value))."
            )
        if exponent == 0.5:
            return combine(partial(ex.apply, "sqrt"), self, floats=True)
        return combine(lambda base: arithmetic.power(base, int(exponent)), self)

    def __rpow__(self, base: Any) -> NoReturn:
        raise PipelineError("A power or a shift is by a fixed number. Write gv.exp(power * gv.log(base)).")

    __rlshift__ = __rrshift__ = __rpow__

    def __lshift__(self, bits: int) -> Value:
        return self * 2 ** int(bits)

    def __rshift__(self, bits: int) -> Value:
        return self // 2 ** int(bits)

    def __len__(self) -> int:
        if not self.shape or isinstance(self.shape[0], Rows):
            raise PipelineError("This value has no fixed length. For a table's rows, write table.count().")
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

    __int__ = __float__ = __round__ = __index__

    def __getattr__(self, name: str) -> Any:
        is_op = inspect.isfunction(vars(sys.modules["gpuvision"]).get(name))
        advice = f"Write gv.{name}(value)." if is_op else "Write it with gv.map, or see docs/operations.md."
        raise AttributeError(f"A traced value has no .{name}. {_OTHER_NAMES.get(name, advice)}")

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise PipelineError("A value never changes. For image[mask] = 0, write gv.where(mask, 0, image).")

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise NotForTracedValues("NumPy and SciPy")

    def __array_function__(self, function: Any, *args: Any) -> NoReturn:
        raise NotForTracedValues(f"np.{function.__name__}")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Value:
        # NumPy comes here for `array + value`, too.
        is_operator = ufunc.__name__ in _OPERATORS and method == "__call__" and not options
        if not is_operator or isinstance(operands[0], Value):
            raise NotForTracedValues(f"np.{ufunc.__name__}")
        return getattr(as_value(operands[0]), f"__{_OPERATORS[ufunc.__name__]}__")(operands[1])

    def __repr__(self) -> str:
        return f"<traced {self.dtype} value of shape {self.shape}>"


class TupleParameter(Value):
    """An array like any other, but `frame[corner]` takes one index from each of its elements."""


_OTHER_NAMES = {
    "median": "Write gv.percentile(value, 50), or for the filter gv.median(value, size).",
    **dict.fromkeys(["ravel", "flatten"], "Write value.reshape(-1)."),
}
_OPERATORS = {
    **{"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "floor_divide": "floordiv"},
    **{"remainder": "mod", "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "equal": "eq"},
    **{"not_equal": "ne", "greater": "gt", "greater_equal": "ge", "less": "lt", "less_equal": "le"},
}


class NotForTracedValues(PipelineError):
    def __init__(self, library: str, way_out: str | None = None) -> None:
        super().__init__(library, way_out)
        self.library, self.way_out = library, way_out or "gv.call(function, value)"

    def __str__(self) -> str:
        return (
            f"{self.library} cannot take a traced value, which holds no pixels yet. To run it on each frame, "
            f"write {self.way_out}, with shape= and dtype= if its result's are not its first value's. "
            "gpuvision's own operations are faster: gv.where, gv.sqrt, gv.clip, gv.gaussian, image.sum(), "
            "or gv.map. If the value indexes your own array, write gv.constant(array)[value]."
        )


def as_value(given: Any) -> Value:
    """A number or a NumPy array, as a value that is the same in every frame."""
    if isinstance(given, Value):
        return given
    if isinstance(given, bool | int | float):
        dtype = BOOL if isinstance(given, bool) else FLOAT64 if isinstance(given, float) else None
        return Value(
            ex.const(given, dtype), is_weak=True, position=Position() if isinstance(given, Corner) else None
        )
    return Value.of(known_buffer("constant", as_array(given)))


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
    ndim = max(operand.ndim for operand in operands)
    shape: list[Axis] = []
    for place in range(-ndim, 0):
        axes = [operand.shape[place] for operand in operands if operand.ndim >= -place]
        if len({axis for axis in axes if isinstance(axis, Rows)}) > 1:
            raise PipelineError(
                "These are columns of two different tables. Each gv.regions, filter and gv.delay makes a new "
                "one. Take both columns from the same table, or pair their rows with gv.map."
            )
        if len(set(axes) - {1}) > 1:
            shapes = " and ".join(str(operand.shape) for operand in operands if operand.shape)
            raise PipelineError(
                f"Shapes {shapes} do not match. Crop them to one size, take columns from the same table, "
                "or pair their elements with gv.map."
            )
        shape.append(
            max(axes, key=lambda axis: (axis != 1, positions.origin(axis) != 0, type(axis) is not int))
        )

    def stretched(operand: Value) -> Expr:
        own = zip(ex.own_indices(operand.shape), operand.shape, strict=True)
        return operand.read([ex.const(0) if axis == 1 else at for at, axis in own])

    return tuple(shape), [stretched(operand) if 1 in operand.shape else operand.expr for operand in operands]


def combine(function: Callable[..., Expr], *given: Any, op: str = "", **options: bool) -> Value:
    """Apply `function` element by element, after giving the operands one shape and one kind of number.

    `op` says what it does to a position, as `positions.after` has it.
    """
    note_caller()
    operands = [as_value(operand) for operand in given]
    shape, exprs = broadcast(operands)
    expr = function(*promote(operands, exprs, **options))
    position = None if expr.dtype == BOOL else positions.after(op, operands)
    is_in_crop = expr.dtype != BOOL and not position and any(operand.is_in_crop for operand in operands)
    return Value(expr, shape, all(operand.is_weak for operand in operands), position, is_in_crop)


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
    if exact and (not typed or any(max(-e.low, e.high) > arithmetic.EXACT_IN_FLOAT32 for e in exprs)):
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
    position = positions.after("choose", choices)
    return Value(expr, shape, is_weak, position, not position and any(c.is_in_crop for c in choices))

"""Python's operators on expressions: how types mix, and the corner cases that primitives leave out."""

import numpy as np

from gpuvision.errors import PipelineError
from gpuvision.graph.buffers import BOOL, FLOAT32, UINT8, limits
from gpuvision.graph.expressions import Expr, apply, cast, const

EXACT_IN_FLOAT32 = 2**24  # whole numbers up to here


def as_number(value: Expr) -> Expr:
    return cast(value, UINT8) if value.dtype == BOOL else value


def as_mask(value: Expr) -> Expr:
    return value if value.dtype == BOOL else apply("ne", value, const(0, value.dtype))


def as_float(value: Expr) -> Expr:
    return value if value.is_float else cast(as_number(value), FLOAT32)


def convert(value: Expr, dtype: np.dtype) -> Expr:
    """Cast without wrapping: towards zero, then to the nearest value that fits. NaN becomes 0."""
    if dtype == BOOL:
        return as_mask(value)
    value = as_number(value)
    if dtype.kind == "f":
        return cast(value, dtype)
    low, high = limits(dtype)
    if value.is_integer:
        return cast(apply("min", apply("max", value, low), high), dtype)
    lost_bits = max(high.bit_length() - np.finfo(value.dtype).nmant - 1, 0)
    last = high >> lost_bits << lost_bits  # the greatest float that fits
    lowest, highest, zero = (const(bound, value.dtype) for bound in (low, last, 0))
    below = lowest if low == 0 else apply("where", apply("le", value, lowest), lowest, zero)
    value = apply("where", apply("gt", value, lowest), value, below)
    whole = cast(apply("where", apply("lt", value, highest), value, highest), dtype)
    return apply("where", apply("gt", value, highest), high, whole) if lost_bits else whole


def floor_divide(a: Expr, b: Expr) -> Expr:
    """As in Python, but an integer divided by zero gives 0."""
    if a.is_float:
        return _float_divmod(a, b)[0]
    if b.op == "const" and b.number > 0 and b.number.bit_count() == 1:
        return a >> (b.number.bit_length() - 1)
    divisor = _never_zero(b)
    quotient = apply("quotient", a, divisor) - as_number(_rounds_up(a, divisor))
    return apply("where", apply("eq", b, 0), 0, quotient)


def modulo(a: Expr, b: Expr) -> Expr:
    if a.is_float:
        return _float_divmod(a, b)[1]
    divisor = _never_zero(b)
    rest = apply("remainder", a, divisor) + apply("where", _rounds_up(a, divisor), divisor, 0)
    return apply("min", apply("max", rest, min(b.low + 1, 0)), max(b.high - 1, 0))  # only tightens the range


def _float_divmod(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """NumPy's steps. They start from the remainder, which is exact, since a / b may round up to a whole."""
    zero, half, one, minus_zero = (const(number, a.dtype) for number in (0, 0.5, 1, -0.0))
    rest, ratio, is_negative = apply("fmod", a, b), apply("div", a, b), apply("lt", b, zero)
    is_whole = apply("eq", rest, zero)
    wraps = apply("not", is_whole) & (is_negative ^ apply("lt", rest, zero))
    rough = apply("div", a - rest, b) - apply("where", wraps, one, zero)
    below = apply("floor", rough)
    quotient = apply("where", apply("gt", rough - below, half), below + one, below)
    quotient = apply("where", apply("eq", rough, zero), ratio * zero, quotient)
    rest = apply("where", wraps, rest + b, rest)
    return (
        apply("where", apply("eq", b, zero), ratio, quotient),
        apply("where", is_whole, apply("where", is_negative, minus_zero, zero), rest),
    )


def _never_zero(divisor: Expr) -> Expr:
    return apply("max", divisor, 1) if divisor.low >= 0 else apply("where", as_mask(divisor), divisor, 1)


def _rounds_up(a: Expr, b: Expr) -> Expr:
    """Whether truncating a / b gives more than flooring it."""
    signs_differ = apply("lt", a, 0) ^ apply("lt", b, 0)
    return signs_differ & apply("ne", apply("remainder", a, b), 0)


def pick(op: str, a: Expr, b: Expr) -> Expr:
    """The "min" or "max" of two values. NaN wins, as in NumPy."""
    if a.dtype == BOOL:
        return apply("and" if op == "min" else "or", a, b)
    if a.is_integer:
        return apply(op, a, b)
    is_better = apply("lt" if op == "min" else "gt", a, b)
    return apply(
        "where", apply("ne", a, a), a, apply("where", is_better, a, b)
    )  # the inner is one instruction


def bitwise(op: str, a: Expr, b: Expr) -> Expr:
    if a.is_float:
        raise PipelineError("&, | and ^ need masks or integers. Bracket each comparison: (a > 1) & (b < 2).")
    return apply(op, a, b)


def power(base: Expr, exponent: int) -> Expr:
    if exponent < 0:
        base = as_float(base)
        return apply("div", const(1, base.dtype), power(base, -exponent))
    if exponent < 2:
        return base if exponent else const(1, base.dtype)
    root = power(base, exponent // 2)
    square = root * root
    return square * base if exponent % 2 else square

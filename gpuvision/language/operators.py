"""What each of Python's operators does to traced values. Each goes by NumPy's name: `a + b` is `np.add`."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpuvision.errors import PipelineError
from gpuvision.graph import arithmetic
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import BOOL, LIMITS
from gpuvision.language.dispatch.elements import any_power
from gpuvision.language.positions import Corner
from gpuvision.language.recorder import recorder
from gpuvision.language.values import Value, as_value, combine


def _primitive(name: str, **options: Any) -> Callable[..., Value]:
    return partial(combine, partial(ex.apply, name), **options)


def _subtract(a: Value, b: Any) -> Value:
    difference = _primitive("sub", op="sub")(a, b)
    return replace(difference, position=None) if isinstance(b, Corner) else difference


def _invert(value: Value) -> Value:
    if value.dtype.kind == "u" and value.expr.op == "load" and value.expr.buffer in recorder().frames:
        return LIMITS[value.dtype][1] - value  # only a frame's type is sure to be NumPy's
    if value.dtype != BOOL:
        raise PipelineError(f"~ flips a mask, not {value.dtype}. Write `value == 0`, or `255 - image`.")
    return _primitive("not", masks=True)(value)


def _power(base: Value, exponent: Any) -> Value:
    if not isinstance(exponent, Real) or not (exponent == 0.5 or float(exponent).is_integer()):
        return any_power(base, as_value(exponent))
    if exponent == 0.5:
        return _primitive("sqrt", floats=True)(base)
    return combine(lambda number: arithmetic.power(number, int(float(exponent))), base)


def _shift(scale: Callable[[Value, int], Value], value: Value, bits: Any) -> Value:
    if not isinstance(bits, Integral) or not 0 <= int(bits) <= 62:
        raise PipelineError(
            f"A shift is by a fixed 0 to 62 bits, not {bits}. Annotate a parameter gv.Const, or multiply "
            "by 2 ** bits."
        )
    return scale(value, 2 ** int(bits))


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.add: _primitive("add", op="add"),
    np.subtract: _subtract,
    np.multiply: _primitive("mul", op="mul"),
    np.divide: _primitive("div", op="div", floats=True),
    np.floor_divide: partial(combine, arithmetic.floor_divide, op="floordiv", exact=True),
    np.remainder: partial(combine, arithmetic.modulo, op="mod", exact=True),
    np.divmod: lambda a, b: (a // b, a % b),
    np.power: _power,
    np.negative: _primitive("neg", op="neg"),
    np.positive: replace,
    np.absolute: _primitive("abs"),
    np.left_shift: partial(_shift, operator.mul),
    np.right_shift: partial(_shift, operator.floordiv),
    np.bitwise_and: partial(combine, partial(arithmetic.bitwise, "and"), masks=True),
    np.bitwise_or: partial(combine, partial(arithmetic.bitwise, "or"), masks=True),
    np.bitwise_xor: partial(combine, partial(arithmetic.bitwise, "xor"), masks=True),
    np.invert: _invert,
    np.equal: _primitive("eq", op="compare", exact=True),
    np.not_equal: _primitive("ne", op="compare", exact=True),
    np.greater: _primitive("gt", op="compare", exact=True),
    np.greater_equal: _primitive("ge", op="compare", exact=True),
    np.less: _primitive("lt", op="compare", exact=True),
    np.less_equal: _primitive("le", op="compare", exact=True),
}

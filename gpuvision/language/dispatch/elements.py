"""NumPy's functions that work element by element."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpuvision.graph.buffers import FLOAT32, FLOAT64
from gpuvision.language.ops.basics import abs, clip, floor, isnan, maximum, minimum, round, sqrt
from gpuvision.language.ops.elementary import atan2, cos, exp, log, sin
from gpuvision.language.values import Value, as_value, where


def _in_float64(formula: Callable[..., Value]) -> Callable[..., Value]:
    """So that a formula of several steps still gives the nearest float32, and log2(8) is 3."""

    def function(*given: Any) -> Value:
        operands = [as_value(each) for each in given]
        is_wide = any(each.dtype == FLOAT64 and not each.is_weak for each in operands)
        return formula(*(each.astype(FLOAT64) for each in operands)).astype(FLOAT64 if is_wide else FLOAT32)

    return function


def any_power(base: Value, exponent: Value) -> Value:
    """For a fraction, or an exponent that is not fixed. It is a float, even of whole numbers."""

    def formula(base: Value, exponent: Value) -> Value:
        size = where((exponent == 0) | (abs(base) == 1), 1, exp(exponent * log(abs(base))))
        half = exponent / 2
        sign = where(half == floor(half), 1, where(exponent == floor(exponent), -1, math.nan))
        return where(base < 0, size * sign, size)

    if base.expr.is_float or exponent.expr.is_float:
        return _in_float64(formula)(base, exponent)
    power = formula(base.astype(FLOAT64), exponent.astype(FLOAT64))
    return where(exponent < 0, power, round(power))


def _log1p(x: Value) -> Value:
    """The ratio makes up for what 1 + x rounded away."""
    return where((1 + x == 1) | (x == math.inf), x, log(1 + x) * (x / (1 + x - 1)))


def _arctan2(y: Value, x: Any) -> Value:
    """Unlike `gv.atan2`, it tells -0.0 from 0.0, as dividing by them does."""
    angle = atan2(y, x)
    if as_value(x).expr.is_float:
        angle = where((y == 0) & (1 / as_value(x) < 0), math.pi, angle)
    return where((y == 0) & (1 / y < 0), -angle, angle) if y.expr.is_float else angle


def _round(a: Value, decimals: int = 0) -> Value:
    if decimals < 0:
        rounded = round(a.astype(FLOAT64) / 10.0**-decimals) * 10.0**-decimals
        return rounded.astype(a.dtype if a.expr.is_float else "int64")
    return round(a * 10.0**decimals) / 10.0**decimals if decimals and a.expr.is_float else round(a)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Value:
    return clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


def _nan_to_num(x: Value, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Value:
    if not x.expr.is_float:
        return +x
    largest = np.array(np.finfo(x.dtype).max)
    ends = where(x > 0, largest if posinf is None else posinf, -largest if neginf is None else neginf)
    return where(isnan(x), nan, where(abs(x) == math.inf, ends, x))


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Value:
    return (as_value(a) == b) | ((abs(a - b) <= atol + rtol * abs(b)) & (abs(b) < math.inf))


def _isin(element: Any, test_elements: Any) -> Value:
    return (as_value(element)[..., None] == as_value(test_elements).reshape(-1)).any(-1)


def _logical(op: Callable[[Value, Value], Value], a: Value, b: Any) -> Value:
    return op(a != 0, as_value(b) != 0)


def _unless_nan(pick: Callable[[Any, Any], Value], a: Value, b: Any) -> Value:
    return where(isnan(a), b, where(isnan(b), a, pick(a, b)))


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.logical_and: partial(_logical, operator.and_),
    np.logical_or: partial(_logical, operator.or_),
    np.logical_xor: partial(_logical, operator.xor),
    np.logical_not: lambda x: x == 0,
    np.isnan: isnan,
    np.isinf: lambda x: abs(x) == math.inf,
    np.isfinite: lambda x: abs(x) < math.inf,
    np.isclose: _isclose,
    np.isin: _isin,
    np.nan_to_num: _nan_to_num,
    np.minimum: minimum,
    np.maximum: maximum,
    np.fmin: partial(_unless_nan, minimum),
    np.fmax: partial(_unless_nan, maximum),
    np.clip: _clip,
    np.fabs: lambda x: abs(x * 1.0),
    np.sign: lambda x: where(x > 0, 1, where(x < 0, -1, x)),
    np.floor: floor,
    np.ceil: lambda x: -floor(-x),
    np.trunc: lambda x: where(x < 0, -floor(-x), floor(x)),
    np.rint: round,
    np.round: _round,
    np.around: _round,
    np.square: lambda x: x * x,
    np.sqrt: sqrt,
    np.cbrt: _in_float64(lambda x: np.sign(x) * abs(x) ** (1 / 3)),
    np.hypot: _in_float64(lambda a, b: sqrt(a * a + b * b)),
    np.exp: exp,
    np.log: log,
    np.log2: _in_float64(lambda x: log(x) / math.log(2)),
    np.log10: _in_float64(lambda x: log(x) / math.log(10)),
    np.log1p: _in_float64(_log1p),
    np.sin: sin,
    np.cos: cos,
    np.tan: _in_float64(lambda x: sin(x) / cos(x)),
    np.tanh: _in_float64(lambda x: where(abs(x) < 1e-5, x, 1 - 2 / (exp(2 * x) + 1))),
    np.arcsin: _in_float64(lambda x: atan2(x, sqrt((1 - x) * (1 + x)))),
    np.arccos: _in_float64(lambda x: atan2(sqrt((1 - x) * (1 + x)), x)),
    np.arctan: lambda x: atan2(x, 1),
    np.arctan2: _arctan2,
    **dict.fromkeys([np.degrees, np.rad2deg], lambda x: x * (180 / math.pi)),
    **dict.fromkeys([np.radians, np.deg2rad], lambda x: x * (math.pi / 180)),
}

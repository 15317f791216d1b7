"""exp, log and trigonometry as polynomials.

Maths libraries differ in the last bit, and one bit can flip a threshold. These use only operations that
are exactly rounded everywhere, so every back end gives the same bits.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import FLOAT64, INT32, INT64
from gpuvision.language.ops import basics
from gpuvision.language.values import Value, combine, where

# Each constant is split so that its first part times a whole number is exact.
LOG_2 = (0.693359375, -2.1219444005469057e-4)
HALF_PI = (1.5707963267341256, 6.077100506506192e-11)

ROUGH_EXP2 = (1.0, 0.6931242, 0.24022099, 0.055906425, 0.009582853)  # fitted on [-0.5, 0.5]


def exp(value: Any) -> Value:
    """e to a power. Example: `gv.exp(-distance**2 / 8)`"""
    x = _as_float(value)
    limit = 750 if x.dtype == FLOAT64 else 105  # past these the result is 0 or infinite
    x = where(x > limit, limit, x)
    x = where(x < -limit, -limit, x)
    digits, bias = np.finfo(x.dtype).nmant, np.finfo(x.dtype).maxexp - 1
    rounder = 1.5 * 2**digits + 2 * bias  # adding it leaves the nearest whole number in the low bits
    shifted = x * (1 / math.log(2)) + rounder
    doublings = shifted - rounder
    rest = x - doublings * LOG_2[0] - doublings * LOG_2[1]
    series = _polynomial(rest, [1 / math.factorial(k) for k in range(14 if x.dtype == FLOAT64 else 8)])
    # Two powers of two, each with half of the exponent, reach results that are subnormal or infinite.
    both = _reinterpret(shifted, _integer_type(x.dtype)) & 2**digits - 1
    for exponent in (both >> 1, both + 1 >> 1):
        series *= _reinterpret((exponent & 2 * bias + 1) << digits, x.dtype)
    return series


def rough_exp2(x: Value) -> Value:
    """2 ** x within 4e-6, for float32 from -126 to 127. It takes half the work of `exp`."""
    rounder = 1.5 * 2**23 + 127  # adding it leaves the nearest whole number, as an exponent, in the low bits
    shifted = x + rounder
    series = _polynomial(x - (shifted - rounder), ROUGH_EXP2)
    return series * _reinterpret((_reinterpret(shifted, INT32) & 255) << 23, x.dtype)


def log(value: Any) -> Value:
    """The natural logarithm: -inf at zero, NaN below. Example: `gv.log(frame + 1)`"""
    x = _as_float(value)
    digits, bias = np.finfo(x.dtype).nmant, np.finfo(x.dtype).maxexp - 1
    is_subnormal = x < float(np.finfo(x.dtype).tiny)
    is_ordinary = (x > 0) & (x < math.inf)
    normal = where(is_ordinary, where(is_subnormal, x * 2.0**digits, x), 1)
    bits = _reinterpret(normal, _integer_type(x.dtype))
    mantissa = _reinterpret((bits & 2**digits - 1) + (bias << digits), x.dtype)
    is_high = mantissa > math.sqrt(2)
    mantissa = where(is_high, mantissa / 2, mantissa)
    exponent = ((bits >> digits) - bias + is_high - is_subnormal * digits).astype(x.dtype)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * _polynomial(ratio**2, [2 / (2 * k + 1) for k in range(11 if x.dtype == FLOAT64 else 5)])
    result = exponent * LOG_2[0] + (series + exponent * LOG_2[1])
    return where(is_ordinary, result, where(x == 0, -math.inf, where(x > 0, x, math.nan)))


def sin(angle: Any) -> Value:
    """The sine of an angle in radians; NaN beyond a million radians. Example: `gv.sin(pool.angle)`"""
    return _sine(_as_float(angle), quarter_turns=0)


def cos(angle: Any) -> Value:
    """The cosine of an angle in radians; NaN beyond a million radians. Example: `gv.cos(pool.angle)`"""
    return _sine(_as_float(angle), quarter_turns=1)


def atan2(y: Any, x: Any) -> Value:
    """The angle of (x, y) from +x towards +y, in (-π, π]; 0 at the origin. Example: `gv.atan2(dy, dx)`"""
    y, x = (combine(lambda first, _: first, *pair, floats=True).settled() for pair in ((y, x), (x, y)))
    small, large = basics.minimum(abs(x), abs(y)), basics.maximum(abs(x), abs(y))
    is_wide = small > large * math.tan(math.pi / 8)
    slope = where(small == large, 1, small / large)
    slope = where(large == 0, 0, where(is_wide | (small == large), (slope - 1) / (slope + 1), slope))
    terms = [(-1) ** k / (2 * k + 1) for k in range(20 if x.dtype == FLOAT64 else 9)]
    angle = slope * _polynomial(slope**2, terms)
    angle = where(is_wide | (small == math.inf), angle + math.pi / 4, angle)
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = where(x < 0, math.pi - angle, angle)
    return where(y < 0, -angle, angle)


def _sine(angle: Value, quarter_turns: int) -> Value:
    x = angle.astype(FLOAT64)
    quadrants = basics.round(x * (2 / math.pi))
    rest = x - quadrants * HALF_PI[0] - quadrants * HALF_PI[1]
    rest, count = rest.astype(angle.dtype), 9 if angle.dtype == FLOAT64 else 6
    sine = rest * _polynomial(rest**2, [(-1) ** k / math.factorial(2 * k + 1) for k in range(count)])
    cosine = _polynomial(rest**2, [(-1) ** k / math.factorial(2 * k) for k in range(count)])
    turns = quadrants.astype(angle.dtype) * 0.25 + quarter_turns / 4
    part = turns - basics.floor(turns)  # 0, ¼, ½ or ¾
    result = where(abs(part - 0.5) == 0.25, cosine, sine)
    return where(abs(angle) <= 1e6, where(part >= 0.5, -result, result), math.nan)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def _as_float(value: Any) -> Value:
    return combine(lambda number: number, value, floats=True).settled()


def _integer_type(dtype: np.dtype) -> np.dtype:
    return INT64 if dtype == FLOAT64 else INT32


def _reinterpret(value: Value, dtype: np.dtype) -> Value:
    return Value(ex.cast(value.expr, dtype, "bitcast"), value.shape)

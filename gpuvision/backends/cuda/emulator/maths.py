"""The instructions that are too rare to compile: the interpreter pauses, and NumPy does them for a warp.

They are the maths library, a GPU's quick approximations, and arithmetic that does not round to the nearest.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np


def _special(name: str) -> Callable[..., Any]:
    def call(x: np.ndarray) -> np.ndarray:
        import scipy.special  # it is slow to import

        return getattr(scipy.special, name)(x)

    return call


def _remainder(x: float, y: float) -> float:
    return math.nan if math.isinf(x) or y == 0 else math.remainder(x, y)


IN_NUMPY = "exp exp2 expm1 log log2 log10 log1p sqrt cbrt pow hypot fmod sin cos tan sinh cosh tanh"
IN_NUMPY += " asin acos atan atan2 asinh acosh atanh"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in IN_NUMPY.split()},
    **{name: _special(name) for name in ("erf", "erfc")},
    **{"tgamma": _special("gamma"), "lgamma": _special("gammaln")},
    **{"ex2": np.exp2, "lg2": np.log2, "rcp": np.reciprocal, "div": np.divide},
    "exp10": lambda x: 10**x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "fdim": lambda x, y: np.where(x <= y, 0, x - y),
    "ldexp": lambda x, power: np.ldexp(x, power.clip(-9999, 9999).astype(np.int32)),
    "remainder": np.vectorize(_remainder, otypes=[float]),
    "cvt": lambda x: np.where(x > 0, np.minimum(x, 1), 0),  # `cvt.sat`
}
EXACT: dict[str, Callable[..., Any]] = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "fma": lambda x, y, z: x * y + z,
}


def has(form: str) -> bool:
    return form.partition(".")[0] in FUNCTIONS


@np.errstate(all="ignore")
def compute(form: str, operands: list[np.ndarray]) -> np.ndarray:
    """The operands and the result are the bits of floats, as int64."""
    name, *words, kind = form.split(".")
    dtype, bits = (np.dtype("f4"), np.dtype("i4")) if kind == "f32" else (np.dtype("f8"), np.dtype("i8"))

    def flushed(x: np.ndarray) -> np.ndarray:
        return np.where(abs(x) < np.finfo(dtype).tiny, x * 0, x) if "ftz" in words else x

    values = [flushed(one.astype(bits).view(dtype)).astype(np.float64) for one in operands]
    if name in EXACT:
        result = np.array(
            [_directed(EXACT[name], lane, words[0], dtype) for lane in zip(*values, strict=True)]
        )
    else:
        result = FUNCTIONS[name](*values)
    return flushed(result.astype(dtype)).view(bits).astype(np.int64)


def _directed(
    operation: Callable[..., Any], values: tuple[float, ...], rounding: str, dtype: np.dtype
) -> Any:
    """The exact answer, rounded toward zero (rz), minus infinity (rm) or plus infinity (rp)."""
    if not np.isfinite(values).all():
        return operation(*values)
    exact, largest = operation(*map(Fraction, values)), Fraction(float(np.finfo(dtype).max))
    if exact == 0:  # two terms that cancel give +0, except when rounding down
        if rounding == "rm" and operation is not EXACT["mul"]:
            return -operation(*(-x if n != 1 or len(values) == 2 else x for n, x in enumerate(values)))
        return operation(*values)
    near = dtype.type(float(min(max(exact, -largest), largest)))
    direction = {"rp": 1, "rm": -1, "rz": -1 if exact > 0 else 1}[rounding]
    if (exact - Fraction(float(near))) * direction > 0:
        return np.nextafter(near, dtype.type(direction * math.inf))
    return near

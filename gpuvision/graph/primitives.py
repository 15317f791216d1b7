"""The scalar operations that every back end implements: what each means, and the range of its result.

They are few, exactly rounded and total. Anything with a corner case (floor division, saturating casts,
NaN in `maximum`, `exp`) is built from them in `values.py` and `ops/`, so back ends cannot disagree.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuvision.graph.buffers import INT64

Range = tuple[int, int]


def _quotient(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b


def _mirror(index: Any, length: Any) -> Any:
    return (length - 1) - abs((length - 1) - abs(index))


MEANING: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "abs": np.abs,
    "gt": np.greater,
    "ge": np.greater_equal,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "where": np.where,
    # Masks and integers
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.logical_not,
    # Integers. Division truncates as in C, and its divisor is never zero.
    "min": np.minimum,
    "max": np.maximum,
    "quotient": _quotient,
    "remainder": np.fmod,
    "shift": np.right_shift,
    "mirror": _mirror,
    # Floats
    "div": np.divide,
    "fmod": np.fmod,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "rint": np.rint,
}
COMPARISONS = ("gt", "ge", "lt", "le", "eq", "ne")


def compute(op: str, arguments: list[Any], dtype: np.dtype) -> np.ndarray:
    """Apply a primitive in NumPy. Integers are always held as int64."""
    with np.errstate(all="ignore"):
        if op == "cast":
            result = np.asarray(arguments[0])
        elif op == "bitcast":
            same_width = f"i{dtype.itemsize}" if dtype.kind == "f" else f"f{dtype.itemsize}"
            result = np.asarray(arguments[0]).astype(same_width).view(dtype)
        else:
            result = np.asarray(MEANING[op](*arguments))
        return result.astype(working_type(dtype), copy=False)


def working_type(dtype: np.dtype) -> np.dtype:
    return INT64 if dtype.kind in "iu" else dtype


def integer_range(op: str, *ranges: Range) -> Range:
    """Bounds on an integer primitive's result, given bounds on its arguments."""
    (a, b), (c, d) = ranges[0], ranges[-1]
    match op:
        case "add":
            return a + c, b + d
        case "sub":
            return a - d, b - c
        case "mul":
            return min(a * c, a * d, b * c, b * d), max(a * c, a * d, b * c, b * d)
        case "neg":
            return -b, -a
        case "abs":
            return max(a, -b, 0), max(-a, b)
        case "min":
            return min(a, c), min(b, d)
        case "max":
            return max(a, c), max(b, d)
        case "shift":
            return a >> c, b >> c
        case "where":
            return min(ranges[1][0], c), max(ranges[1][1], d)
        case "quotient":
            return (a // d, b // max(c, 1)) if a >= 0 and c >= 0 else (-max(-a, b), max(-a, b))
        case "remainder":
            largest = max(-c, d) - 1
            return max(min(a, 0), -largest), min(max(b, 0), largest)
        case "mirror":
            corners = [point for point in (a, b, 0, c - 1, 1 - c) if a <= point <= b]
            return min(_mirror(point, c) for point in corners), max(_mirror(point, c) for point in corners)
        case "and" if a >= 0 or c >= 0:
            return 0, min(high for low, high in ranges if low >= 0)
        case _:
            span = 2 ** max(bound.bit_length() for bound in (a, b, c, d))
            return (0 if a >= 0 and c >= 0 else max(-span, -(2**63))), min(span, 2**63) - 1


def decided(op: str, left: Range, right: Range) -> bool | None:
    """The outcome of comparing two integers, where their ranges settle it."""
    low, high = left[0] - right[1], left[1] - right[0]
    differences = {low, high, min(max(0, low), high)}
    outcomes = {bool(MEANING[op]((difference > 0) - (difference < 0), 0)) for difference in differences}
    return outcomes.pop() if len(outcomes) == 1 else None

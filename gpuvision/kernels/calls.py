"""What Numba needs to store the results of a user's function, for generated code that calls it."""

from typing import Any

import numpy as np
from numba import carray, njit
from numba.extending import intrinsic

__all__ = ["carray", "np", "read_only", "store_array", "store_number"]


@intrinsic
def read_only(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return args[0]  # it owns no memory, so there is no reference to count

    return array.copy(readonly=True)(array), generate


@njit(inline="always")
def is_held(stored: Any, value: Any, low: int, high: int) -> Any:
    """A float may be rounded, but never to infinity."""
    if isinstance(stored, (np.float32, np.float64)):
        return np.isinf(stored) == np.isinf(value)
    if isinstance(value, (np.float32, np.float64)):  # LLVM may store anything for one that is out of range
        return low <= value < high + 1.0 and stored == value
    return stored == value


@njit
def store_number(value: Any, place: Any, low: int, high: int) -> bool:
    place[0] = value
    return is_held(place[0], value, low, high)


@njit
def store_array(array: Any, place: Any, low: int, high: int) -> bool:
    """Whether it has the place's shape, and the place's type holds all its values."""
    if array.shape != place.shape:
        return False
    values, stored, fits = array.flat, place.flat, True
    for at, value in enumerate(values):
        stored[at] = value
        fits &= is_held(stored[at], value, low, high)
    return fits

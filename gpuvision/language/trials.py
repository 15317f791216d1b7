"""What shapes and types a function gives, found by calling it on made-up arrays.

It is only a default for `gv.call`, which still checks every real result against it.
"""

import math
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuvision.errors import CallError
from gpuvision.graph.buffers import FLOAT32, INT32, INT64, LIMITS, Rows
from gpuvision.graph.calls import CHANGED_A_VALUE
from gpuvision.graph.reads import Reads, name_of
from gpuvision.language.values import Value

SHOWS_OR_SAVES = re.compile(r"write|save|show|dump|plot")


class Results(NamedTuple):
    shapes: list[tuple[Any, ...]]  # none, if it gives anything but arrays and numbers
    types: list[np.dtype]
    keys: Sequence[Any] | None = None  # of the dict or tuple that it gives them in


def tried(function: Callable[..., Any], values: Sequence[Value]) -> Results | None:
    """None if made-up arrays could do it harm, or it would not take them."""
    reads = Reads(function)
    if reads.objects or reads.writers or any(map(SHOWS_OR_SAVES.search, reads.unsure)):
        return None
    given, before = [[_made_up(value, trial) for value in values] for trial in (1, 2)], reads.contents()
    like = [np.shape(arguments[0]) for arguments in given]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            one, two = (function(*arguments) for arguments in given)
    except Exception:  # of any library
        return None
    if reads.contents() != before:
        raise CallError(name_of(function), 0, CHANGED_A_VALUE)
    if one is None or two is None:  # OpenCV's way to say that it found nothing
        return None

    keys = tuple(one) if isinstance(one, dict) else range(len(one)) if isinstance(one, tuple) else None
    try:
        pairs = [(one, two)] if keys is None else [(one[key], two[key]) for key in keys]
        pairs = [(np.asarray(a), np.asarray(b)) for a, b in pairs]
    except (ValueError, LookupError, TypeError):  # such as outlines of several lengths
        return Results([], [])
    if any({a.dtype.kind, b.dtype.kind} - {*"biuf"} or a.shape[1:] != b.shape[1:] for a, b in pairs):
        return Results([], [])
    shapes = [
        values[0].shape
        if [a.shape, b.shape] == like
        else a.shape
        if a.shape == b.shape
        else (None, *a.shape[1:])
        for a, b in pairs
    ]
    is_alike = keys is None and all(_fits(array, values[0].dtype) for array in pairs[0])
    types = (
        [values[0].dtype]
        if is_alike and shapes[0] == values[0].shape
        else [_type_of(*pair) for pair in pairs]
    )
    return Results(shapes, types, keys)


def _fits(array: np.ndarray, dtype: np.dtype) -> bool:
    with np.errstate(all="ignore"):
        return dtype.kind == "f" or np.array_equal(array.astype(dtype), array)


def _type_of(*arrays: np.ndarray) -> np.dtype:
    """int32 for int64, where it will do, since that leaves room for arithmetic."""
    dtype = np.result_type(*arrays)
    if dtype.kind == "f":
        return np.promote_types(dtype, FLOAT32)
    if dtype in LIMITS and dtype != INT64:
        return dtype
    return INT32 if all(_fits(array, INT32) for array in arrays) else INT64


def _made_up(value: Value, trial: int) -> Any:
    """Bright spots, on black and then on noise. Each trial has other spots and rows, to show what varies."""
    shape = [5 + trial if isinstance(axis, Rows) else int(axis) for axis in value.shape]
    if not shape:
        return value.dtype.type(2 * trial + 1).item()
    waves = [np.sin(np.pi * (2 * trial + 1) * (np.arange(n) + 0.5) / n) for n in shape]
    spots = np.asarray(math.prod(np.ix_(*waves))) > 0.5
    if not value.expr.is_float and value.expr.high == 1:
        return spots.astype(value.dtype)
    noise = np.random.default_rng(trial).integers(1, 20, shape, np.uint8)
    return (spots * 100 + noise * (spots | (trial == 2))).astype(value.dtype)

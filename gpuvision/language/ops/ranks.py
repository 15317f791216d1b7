"""Medians and percentiles. They work on keys: whole numbers that sort as the pixels do.

A few values go through a sorting network, which is only min and max. Of many, the wanted one is found by
halving the range that it can lie in, and counting the values below the middle.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuvision.errors import PipelineError
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import FLOAT32, FLOAT64
from gpuvision.language import reductions
from gpuvision.language.ops import basics
from gpuvision.language.ops.filters import odd_size, padded, type_with_border
from gpuvision.language.ops.scans import cumsum
from gpuvision.language.ops.time import as_fixed, history
from gpuvision.language.values import Value, as_value, where

LARGEST_NETWORK = 49  # values; each comparison is written out
DIGIT_BITS = 11  # of a key, that one histogram settles


def median(image: Any, size: int = 3, *, border: Any = "mirror") -> Value:
    """The middle pixel of each `size`×`size` window, as SciPy's median_filter. NaN counts as the greatest.

    Example: `gv.median(frame, 5)`
    """
    image, size = basics.as_image(image, "median"), odd_size(size)
    reach, middle = (size // 2, size // 2), size**2 // 2
    keys, border, dtype = keys_with_border(image, border)
    if size <= 3:  # sorting each column once would save less than its trip through memory costs

        def in_one_pass(y: Value, x: Value) -> Value:
            steps = range(-reach[0], reach[0] + 1)
            columns = [_sorted([keys.at(y + j, x + i, border=border) for j in steps]) for i in steps]
            # It is the middle one of the greatest low, the middle middle and the least high.
            three = [_sorted(alike)[-1 - rank] for rank, alike in enumerate(zip(*columns, strict=True))]
            return from_keys(_sorted(three)[size // 2], dtype)

        return basics.map(in_one_pass, image.shape, name="median")
    keys = padded(keys, reach, reach, border)
    if size**2 > LARGEST_NETWORK:

        def count_below(level: Value) -> Value:
            def in_window(y: Value, x: Value) -> Value:
                return basics.sum(lambda j, i: keys[y + j, x + i] < _at(level, y, x), (size, size))

            return basics.map(in_window, image.shape, name="count_below")

        return from_keys(_bisect(keys, middle, count_below), dtype).stored("median")

    def sort_column(y: Value, x: Value) -> list[Value]:
        return _sorted([keys[y + j, x] for j in range(size)])

    def pick_middle(y: Value, x: Value) -> Value:
        window = _merge_all([[rank[y, x + i] for rank in columns] for i in range(size)])
        return from_keys(window[middle], dtype)

    columns = basics.map(sort_column, (image.shape[0], keys.shape[1]), name="sorted_columns")
    return basics.map(pick_middle, image.shape, name="median")


def rolling_median(value: Any, n: int) -> Value:
    """The median over the last `n` frames, as `np.nanmedian`. Frames where it is NaN are left out.

    Example: `frame - gv.rolling_median(frame, 25)`
    """
    value = as_fixed(value, "rolling_median")
    past = history(to_keys(value), n)
    if n <= LARGEST_NETWORK:
        lower, upper = _middle_two(_sorted(past), past.expr.high if value.expr.is_float else None)
    else:
        count = basics.sum(lambda age: past[age] < past.expr.high, n) if value.expr.is_float else n
        ranks = basics.maximum(count - 1, 0) // 2, as_value(count // 2)
        lower = upper = _bisect(past, ranks[0], lambda level: basics.sum(lambda age: past[age] < level, n))
        if value.expr.is_float or n % 2 == 0:
            above = basics.min(lambda age: where(past[age] > lower, past[age], past.expr.high), n)
            upper = where(basics.sum(lambda age: past[age] <= lower, n) > ranks[1], lower, above)
    is_wide = value.dtype == FLOAT64 or value.expr.magnitude > 2**23
    lower, upper = (
        from_keys(key, value.dtype).astype(FLOAT64 if is_wide else FLOAT32) for key in (lower, upper)
    )
    middle = where(lower == upper, lower, lower / 2 + upper / 2)
    return replace(middle.stored("rolling_median"), position=value.position)


def percentile(image: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    """The level that `q` percent of an array or a column lie below, as `np.percentile`. `q` may be a list.

    It is NaN if any element is, if there are none, or if a `q` that is not fixed leaves 0 to 100.

    Example: `frame > gv.percentile(frame, 99)`
    """
    image, share = as_value(image).settled(), as_value(q).astype(FLOAT64) / 100
    if share.ndim == 1:
        return basics.stack([percentile(image, each, axis, keepdims=keepdims) for each in q])
    if not image.shape or share.shape or (share.expr.op == "const" and not 0 <= share.expr.number <= 1):
        raise PipelineError(
            f"gv.percentile takes an array, and q from 0 to 100 or a list of them, not {q!r:.40}."
        )
    keys, last = to_keys(image).stored("keys"), as_value(reductions.count(image, axis) - 1)
    place = last * share
    rank = basics.clip(basics.int32(place), 0, basics.maximum(last, 0))
    chosen = reductions.chosen_axes(image, axis)
    along: dict[str, Any] = {"axis": axis, "keepdims": len(chosen) < image.ndim}
    if along["keepdims"]:
        lower = _bisect(keys, rank, lambda level: (keys < level).sum(**along))
    else:
        lower = _select_by_digits(keys, rank)
    is_repeated = (keys <= lower).sum(**along) > basics.minimum(rank + 1, last)
    upper = where(
        is_repeated, lower, reductions.reduce("min", where(keys > lower, keys, keys.expr.high), **along)
    )
    a, b = (from_keys(key, image.dtype).astype(FLOAT64) for key in (lower, upper))
    part = place - rank
    level = where(part < 0.5, a + (b - a) * part, b - (b - a) * (1 - part))  # NumPy's steps
    is_defined = (last >= 0) & (share >= 0) & (share <= 1)
    if image.expr.is_float:
        is_defined &= reductions.reduce("max", keys, **along) < keys.expr.high  # the key of NaN
    level = where(is_defined, where((a == b) | (part == 0), a, level), math.nan)
    level = level.astype(FLOAT32 if image.dtype == FLOAT32 else FLOAT64)
    level = level[tuple(0 if n in chosen else slice(None) for n in range(level.ndim))]
    return reductions.kept(
        replace(level.stored("percentile"), position=image.position), image, axis, keepdims
    )


def to_keys(value: Value, nan_is_least: bool = False) -> Value:
    """Whole numbers that sort as the elements do. A positive float's bits already do."""
    if not value.expr.is_float:
        return Value((value + 0).expr, value.shape)
    whole = np.dtype(f"i{value.dtype.itemsize}")
    nan = int(np.array(math.nan, value.dtype).view(whole))
    size = basics.minimum(
        Value(ex.cast(value.expr, whole, "bitcast"), value.shape) & np.iinfo(whole).max, nan
    )
    keys = where(basics.isnan(value), -nan if nan_is_least else nan, where(value < 0, -size, size))
    return Value(keys.expr, value.shape)


def from_keys(keys: Value, dtype: np.dtype) -> Value:
    if dtype.kind != "f":
        return keys.astype(dtype)
    size = Value(ex.cast(abs(keys).astype(f"i{dtype.itemsize}").expr, dtype, "bitcast"), keys.shape)
    return where(keys < 0, -size, size)


def keys_with_border(image: Value, border: Any, nan_is_least: bool = False) -> tuple[Value, Any, np.dtype]:
    """The keys of an image and of its border, and the type that holds both."""
    if isinstance(border, str):
        return to_keys(image, nan_is_least), border, image.dtype
    dtype = type_with_border(image, border)
    keys, outside = (to_keys(as_value(each).astype(dtype), nan_is_least) for each in (image, border))
    return keys, outside, dtype


def _sorted(values: Iterable[Value]) -> list[Value]:
    return _merge_all([[each] for each in values])


def _merge_all(lists: Sequence[list[Value]]) -> list[Value]:
    """Sorted lists as one. Only the comparisons that lead to an element that is used are ever computed."""
    half = len(lists) // 2
    return _merge(_merge_all(lists[:half]), _merge_all(lists[half:])) if half else lists[0]


def _merge(a: list[Value], b: list[Value]) -> list[Value]:
    """Batcher's odd-even merge."""
    if not a or not b:
        return a or b
    if len(a) == len(b) == 1:
        return [basics.minimum(a[0], b[0]), basics.maximum(a[0], b[0])]
    (first, *evens), odds = _merge(a[::2], b[::2]), _merge(a[1::2], b[1::2])
    pairs = [_merge(evens[k : k + 1], odds[k : k + 1]) for k in range(max(len(evens), len(odds)))]
    return [first, *(each for pair in pairs for each in pair)]


def _middle_two(ordered: Sequence[Value], nan: int | None) -> list[Value]:
    """Of the keys before the first NaN's. Each further one moves the upper and the lower up in turn."""
    middle = [ordered[0], ordered[0]]
    for k, key in enumerate(ordered[1:], 1):
        middle[k % 2] = where(nan is None or key < nan, ordered[(k + 1) // 2], middle[k % 2])
    return middle


def _bisect(keys: Value, rank: Any, count_below: Callable[[Value], Value]) -> Value:
    """The greatest level that no more than `rank` keys are below. It takes a step for each bit of a key."""
    found, choices = as_value(keys.expr.low), max(keys.expr.high - keys.expr.low + 1, 2)
    while choices > 1:
        middle = found + choices // 2
        found = where(count_below(middle) <= rank, middle, found).stored("level")
        choices -= choices // 2
    return found


def _at(level: Value, y: Value, x: Value) -> Value:
    return level[y, x] if level.shape else level


def _select_by_digits(keys: Value, rank: Value) -> Value:
    """The key of that rank, from its highest digit down. Each histogram counts the keys that match so far."""
    low, high = keys.expr.low, keys.expr.high
    shift = max(max(-low, high).bit_length() - DIGIT_BITS, 0)  # the first is whole, so that few keys match it
    first, bins = as_value(low >> shift), (high >> shift) - (low >> shift) + 1
    digits = (keys >> shift) - first
    while True:
        running = cumsum(basics.histogram(digits, bins))
        digit = (running <= rank).sum()
        found = basics.clip(first + basics.minimum(digit, bins - 1), low >> shift, high >> shift).stored(
            "digits"
        )
        if not shift:
            return found
        rank, bits = (rank - running.at(digit - 1, border=0)).stored("rank"), min(shift, DIGIT_BITS)
        digits = basics.clip((keys ^ found << shift) >> shift - bits, -1, 2**bits)  # a match's digits cancel
        first, bins, shift = found << bits, 2**bits, shift - bits

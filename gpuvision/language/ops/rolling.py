"""Means and variances over time.

A rolling figure follows from its window alone, to the last bit, so a recording may be cut anywhere. For whole
numbers, a running sum is exact: it takes each frame in, and later out again. With floats it would drift, so
they are added in groups of frames, and each group serves several windows:

    ages     0 1 2 3 4 5 6 7 8 9
    group    #   #   #   #   #        worked out now
    group      #   #   #   #   #      worked out one frame ago, and kept
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

from gpuvision.errors import PipelineError
from gpuvision.graph import expressions as ex
from gpuvision.graph.arithmetic import EXACT_IN_FLOAT32
from gpuvision.graph.buffers import FLOAT32, FLOAT64, narrowest
from gpuvision.language.ops import basics
from gpuvision.language.ops.time import as_fixed, carried, has_begun, histories, history
from gpuvision.language.recorder import once
from gpuvision.language.values import Value, as_value, broadcast, where

GROUP = 5  # frames; adding up so few is as quick as keeping a sum of them
FEW_TERMS = 64  # in all of a history; and likewise where they are floats, whose groups cost more
FEW_FLOATS = 1024

# Of some frames: how many of their values are numbers, those numbers' sum, and their squared deviations' sum.
Moments = tuple[Any, Any, Any]


def rolling_mean(value: Any, window: int) -> Value:
    """The mean over the last `window` frames. Frames where it is NaN are left out.

    Example: `gv.rolling_mean(pool.area, 100)`
    """
    value = as_fixed(value, "rolling_mean")
    past = history(replace(value, position=None), window)
    if past.expr.is_float:
        count, total, _ = _moments(past)
    else:
        count, total = len(past), _whole_sum(past, lambda each: each + 0)
        total = total if total.expr.magnitude <= EXACT_IN_FLOAT32 else basics.float64(total)
    return replace((total / count).astype(_float_type(value)).stored("rolling_mean"), position=value.position)


def rolling_variance(value: Any, window: int) -> Value:
    """The variance over the last `window` frames, as `np.nanvar`. Frames where it is NaN are left out.

    Example: `gv.rolling_variance(pool.area, 100)`
    """
    past = history(replace(as_fixed(value, "rolling_variance"), position=None), window)
    if past.expr.is_float or (len(past) * past.expr.magnitude) ** 2 >= 2**62:
        count, _, squares = _moments(past)
        variance = squares / count
    else:
        total, squares = _whole_sum(past, lambda each: each + 0), _whole_sum(past, lambda each: each**2)
        # Where float32 holds the spread exactly, its quotient is the same as float64's, rounded.
        is_small = (len(past) * max(past.expr.high - past.expr.low, 2)) ** 2 <= 4 * EXACT_IN_FLOAT32
        variance = (len(past) * squares - total**2).astype(FLOAT32 if is_small else FLOAT64) / len(past) ** 2
    return variance.astype(_float_type(past)).stored("rolling_variance")


def running_mean(value: Any, alpha: Any) -> Value:
    """`mean += alpha * (value - mean)`, starting at the first frame. NaN values are passed over.

    It depends on every earlier frame, so it runs in order, as does all that follows from it.

    Example: `background = gv.delay(gv.running_mean(frame, 0.01))`
    """
    value = as_fixed(value, "running_mean")
    wide = value.astype(FLOAT64)  # in float32, small steps would round to nothing
    if broadcast([value, as_value(alpha)])[0] != value.shape:
        raise PipelineError(f"alpha is a number, or has the value's shape {value.shape}.")

    def updated(before: Value) -> Value:
        before = before + where(has_begun(), -0.0, math.nan)  # cheaper than a second test of each element
        moved = where(basics.isnan(value), before, before + as_value(alpha).astype(FLOAT64) * (wide - before))
        return where(basics.isnan(before), wide, moved)

    return carried("running_mean", wide, updated).astype(_float_type(value))


def _whole_sum(past: Value, term: Callable[[Value], Value]) -> Value:
    window, new = len(past), term(past[0])
    if window <= GROUP or past.size <= FEW_TERMS:
        return basics.sum(lambda age: term(past[age]), window)
    oldest, at_first = term(past[window - 1]), new * (window - 1)

    def all_but_oldest(before: Value) -> Value:
        rest = where(has_begun(), before, at_first) + new - oldest
        return Value(ex.clamped(rest.expr, at_first.expr.low, at_first.expr.high), rest.shape)

    return once(("sum", oldest.expr), lambda: carried("sum", at_first, all_but_oldest, forgets=True)) + oldest


def _moments(past: Value) -> Moments:
    def of_frame(age: Value) -> Moments:
        is_number = ~basics.isnan(past[age])
        return basics.float32(is_number), basics.float64(where(is_number, past[age], 0)), None

    def make() -> Moments:
        part: Callable[[Any], Moments] = of_frame
        window, left_over = len(past), []
        while window > GROUP and window * past[0].size > FEW_FLOATS:
            step = window // GROUP
            left_over += [(part, range(GROUP * step, window))] if window % GROUP else []
            count, *sums = _merged([(part, range(0, GROUP * step, step))])
            groups = histories(
                [Value(ex.cast(count.expr, narrowest(0, len(past))), count.shape), *sums], step
            )
            part, window = partial(lambda groups, age: tuple(each[age] for each in groups), groups), step
        return _merged([(part, range(window)), *left_over])

    return once(("moments", past.expr), make)


def _merged(parts: Sequence[tuple[Callable[[Any], Moments], range]]) -> Moments:
    """Two passes, in float64. The sum of squares less the squared sum would cancel to noise."""

    def added(term: Callable[..., Value]) -> Value:
        terms = []
        for part, ages in parts:
            if len(ages) <= GROUP:  # written out, the three sums share their reads
                terms += [term(*part(age)) for age in ages]
            else:
                terms.append(basics.sum(lambda age, part=part: term(*part(age)), ages))
        return reduce(add, terms)

    def deviations(count: Value, total: Value, squares: Any) -> Value:
        if squares is None:  # of one frame
            return where(count > 0, (total - mean) ** 2, 0)
        count = basics.float64(count)
        return where(count > 0, squares + (total - count * mean) ** 2 / count, 0)

    count, total = added(lambda count, *_: count + 0), added(lambda _, total, __: total)
    mean = total / count
    return count, total, added(deviations)


def _float_type(value: Value) -> Any:
    return FLOAT64 if value.dtype == FLOAT64 else FLOAT32

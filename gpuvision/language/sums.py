"""Sums of floats that are accurate, and the same however many threads share them.

Float addition depends on its order. So a whole array is summed by a tree that follows from its shape alone.
Each level is an ordinary Map, in float64, whose lanes lie side by side as vectors and warps like them:

    terms    a b c d e f g h        lane k of n adds terms k, k + n, k + 2n, ..., at most PIECE of them
    lanes    a+c+e+g   b+d+f+h      then the lanes are the next level's terms

A sum for each bin has no such shape. Its terms are turned into whole numbers, which add up in any order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import FLOAT64, INT64, Axis, Rows, count_buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Map
from gpuvision.language import values
from gpuvision.language.recorder import record, store

if TYPE_CHECKING:
    from gpuvision.language.values import Value

PIECE = 64
SHORT = 32  # terms; up to here float32 itself is accurate enough, and it fills vectors twice as well
NOT_FINITE = 2047  # the exponent of NaN and the infinities
DIGITS = 30  # bits in each half of a fixed-point term, so that 2³¹ terms fit in int64


def in_order(term: Expr, indices: Sequence[Expr]) -> Expr:
    """An inner sum, which one thread works out for its own element."""
    is_short = math.prod(at.high - at.low + 1 for at in indices) <= SHORT
    if not is_short and len(indices) > 1 and indices[-1].high - indices[-1].low < SHORT:
        term, indices = ex.fold("sum", term, indices[-1:]), indices[:-1]  # a window's rows are short
    return ex.cast(ex.fold("sum", term if is_short else ex.cast(term, FLOAT64), indices), term.dtype)


def by_tree(term: Expr, indices: Sequence[Expr]) -> Expr:
    """The sum over a whole array. The tree follows a loop of changing length, or else the two longest."""
    term, indices = from_zero(term, indices)
    changing = [at for at in indices if not ex.is_fixed(at)]
    longest = sorted(indices, key=lambda at: -at.high)[:2]
    outer, total = changing[:1] or [at for at in indices if at in longest], ex.cast(term, FLOAT64)
    if inner := [at for at in indices if at not in outer]:
        total = ex.fold("sum", total, inner)
    while math.prod(at.high + 1 for at in outer) > PIECE:
        total, outer = next_level("sum", total, outer, 0)
    return ex.cast(ex.fold("sum", total, outer), term.dtype)


def from_zero(term: Expr, indices: Sequence[Expr]) -> tuple[Expr, list[Expr]]:
    """The same terms, over loops that start at 0 and never have a negative length."""
    steps = [ex.index(0, ex.apply("max", at.args[1] - at.args[0], 0)) for at in indices]
    places = [ex.clamped(step + at.args[0], at.low, at.high) for at, step in zip(indices, steps, strict=True)]
    return ex.substitute([term], indices, places)[0], steps


def next_level(kind: str, term: Expr, indices: Sequence[Expr], axis: int) -> tuple[Expr, list[Expr]]:
    """Shortens an axis to one element a lane, or drops it if one lane is enough."""
    length, lanes = indices[axis].args[1], _lanes(indices[axis].args[1])
    axes: list[Axis] = [at.high + 1 for at in indices]
    axes[axis : axis + 1] = [] if lanes == 1 else [lanes]
    own, count = [*ex.own_indices(axes)], ex.length(lanes)
    lane = ex.const(0) if lanes == 1 else own.pop(axis)
    if axis < len(indices) - 1:  # a row's pixels already lie side by side, so a lane takes the next rows
        first, stride = lane * PIECE, ex.const(1)
    else:
        first, stride = lane, ex.apply("max", count, 1)
    left = length - first + (stride - 1)
    step = ex.index(0, ex.clamped(ex.apply("quotient", left, stride), 0, PIECE))
    own.insert(axis, ex.clamped(step * stride + first, 0, indices[axis].high))
    (term,) = ex.substitute([term], indices, own)
    partial = store(ex.fold(kind, term, [step]), tuple(axes), f"partial_{kind}")
    indices = [ex.index(0, ex.length(axis)) for axis in axes]
    return ex.load(partial, indices), indices


def _lanes(length: Expr) -> Axis:
    count = ex.apply("quotient", length + (PIECE - 1), PIECE)
    if count.op == "const":
        return count.number
    return Rows(record(Map((), (count,), (count_buffer("lanes", count.high),)), is_reusable=True).outputs[0])


def exponents(term: Value) -> tuple[Value, Value]:
    """A term's exponent, first if it is positive and then if it is negative. NaN counts as both."""
    exponent = _bits(abs(term)) >> 52
    return values.where(term < 0, 0, exponent), values.where(term > 0, 0, exponent)


def unit(positive: Value, negative: Value) -> Value:
    """The power of two in which a bin's terms are counted, from the greatest of their `exponents`."""
    exponent = ex.apply("max", ex.apply("max", positive.expr, negative.expr), 1)
    return _from_bits(values.Value(ex.apply("min", exponent, NOT_FINITE - 1), positive.shape) << 52)


def to_fixed_point(term: Value, unit: Value) -> tuple[Value, Value]:
    """The high and the low half. Together they keep 60 bits below the bin's largest term."""
    scaled = term / unit * 2.0**DIGITS
    high = scaled.astype("int32")
    return high, ((scaled - high) * 2.0**DIGITS).astype("int32")


def from_fixed_point(high: Value, low: Value, positive: Value, negative: Value) -> Value:
    total = (
        (high.astype(FLOAT64) + low.astype(FLOAT64) / 2.0**DIGITS) / 2.0**DIGITS * unit(positive, negative)
    )
    total = values.where(positive == NOT_FINITE, math.inf, total)
    return values.where(negative == NOT_FINITE, total - math.inf, total)


def to_rank(number: Value) -> Value:
    """A whole number that sorts as the float does, with NaN lowest."""
    size = _bits(abs(number))
    return values.where(number >= 0, size, -size)


def from_rank(rank: Value) -> Value:
    size = _from_bits(abs(rank))
    return values.where(rank >= 0, size, -size)


def _bits(size: Value) -> Value:
    return values.Value(ex.cast(size.expr, INT64, "bitcast") & (2**63 - 1), size.shape)


def _from_bits(bits: Value) -> Value:
    return values.Value(ex.cast(bits.expr, FLOAT64, "bitcast"), bits.shape)

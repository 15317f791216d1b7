"""Where a loop's vectors lie along a row, and what each of their lanes reads.

row       |----|----|----|----|--|      The first and last vectors are written out, so the place that each
vectors   edge   a loop     edge        lane reads is known, mirrored or not. Those between need no border
                             |----|     check. The last may be narrower, and steps back over a few pixels.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuvision.graph import expressions as ex
from gpuvision.graph import linear
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.evaluation import evaluate
from gpuvision.graph.expressions import Expr, is_fixed

FEWEST_LANES = 8
MOST_WRITTEN_OUT = 2**17  # operations times pixels, in one part of a row
LONG_FORMULA = 30  # operations
WIDEST_SHUFFLE = 4  # vectors' worth of elements that one may be picked from


class Stretch(NamedTuple):
    """Vectors that share their code."""

    start: Expr  # of each
    loop: Expr | None = None
    repeated: int = 0  # lanes that the vector before has done too
    within: tuple[Expr, Expr] | None = None  # the places that count, where that is known only as it runs
    lanes: int | None = None  # if it has fewer than the others

    def is_new(self, lane: Expr) -> Expr:
        if self.within is None:
            return ex.apply("ge", lane, self.repeated)
        at = self.start + lane
        return ex.apply("ge", at, self.within[0]) & ex.apply("lt", at, self.within[1])


def stretches(x: Expr, values: Sequence[Expr], lanes: int, may_repeat: bool = False) -> Iterator[Stretch]:
    """With `may_repeat`, the writer need not know which lanes are done twice."""
    if not is_fixed(x):  # a vector that would leave the row steps back
        loop = ex.index(
            0,
            (ex.apply("sub", *x.args[::-1]) + (lanes - 1)) >> (lanes.bit_length() - 1),
        )
        wanted = x.args[0] + loop * lanes
        yield Stretch(ex.apply("min", wanted, x.high + 1 - lanes), loop, within=(wanted, x.args[1]))
        return
    middle, count = without_margins(x, values), (x.high + 1 - x.low) // lanes
    # Of the `count` whole vectors, those from `first` to `stop` lie in the middle.
    first = min(-((x.low - middle.low) // lanes), count)
    stop = max((middle.high + 1 - x.low) // lanes, first)
    work = list(ex.walk(values))
    # A fixed table of places, as in resizing, is also known for each vector that is written out.
    places = [at for load in work if load.op == "load" for at in load.args[1:] if x.loop in at.loops]
    has_table = any(at.reads_memory and _is_known(at, x) for at in places)
    is_divided = any(e.op in linear.DIVISIONS and x.loop in e.loops and not e.reads_memory for e in work)
    if may_repeat and middle is x and len(work) > LONG_FORMULA and not (has_table or is_divided):
        # No vector meets a border, so one loop serves them all, and the formula is written once.
        loop = ex.index(0, -(-(x.high + 1 - x.low) // lanes))
        yield Stretch(ex.apply("min", loop * lanes + x.low, x.high + 1 - lanes), loop)
        return
    # The left edge, the middle and the right edge. Each is written out vector by vector, where that gains.
    for a, b, gains in ((0, first, True), (first, stop, has_table), (stop, count, True)):
        if b - a <= 1 or (gains and (b - a) * lanes * len(work) <= MOST_WRITTEN_OUT):
            yield from (Stretch(ex.const(x.low + k * lanes)) for k in range(a, b))
        else:
            loop = ex.index(a, b)
            yield Stretch(loop * lanes + x.low, loop)
    if left := (x.high + 1 - x.low) % lanes:
        lanes = min(1 << (max(left, FEWEST_LANES) - 1).bit_length(), lanes) if may_repeat else lanes
        yield Stretch(ex.const(x.high + 1 - lanes), None, lanes - left, lanes=lanes)


def without_margins(index: Expr, values: Sequence[Expr]) -> Expr:
    """The part of a loop in which no border check on this index can fire, or all of it if there is none."""
    inner = index
    for _ in range(3):  # once is enough, unless the index is halved on its way to the border
        before = after = 0
        for expr in ex.walk(ex.substitute(values, [index], [inner])):
            if expr.op in ("mirror", "min", "max") and _is_border_of(expr, index):
                at, limit = expr.args[0], expr.args[1].number
                before = max(before, 0 if expr.op == "min" else -at.low)
                after = max(after, {"mirror": at.high + 1 - limit, "min": at.high - limit, "max": 0}[expr.op])
        if not before + after or inner.low + before > inner.high - after:
            break
        inner = ex.index(inner.low + before, inner.high + 1 - after, index.loop)
    return inner


def _is_border_of(expr: Expr, index: Expr) -> bool:
    """Whether it follows from this index and inner loops alone. A node's own loops have numbers below 0."""
    others = expr.loops - {index.loop}
    is_alone = index.loop in expr.loops and min(others, default=0) >= 0
    return is_alone and expr.args[1].op == "const" and not expr.reads_memory


def in_lanes(values: Sequence[Expr], x: Expr, start: Expr, lane: Expr) -> tuple[Expr, ...]:
    """The formulas for x = start + lane. Their reads become:

    vector   args are an offset and the lane; `steps` has each lane's step from the offset
    gather   args are an offset and the steps from it, which are worked out as it runs
    """
    values = ex.substitute(values, [x], [start + lane])
    return _with_vector_reads(ex.transform(values, linear.without_whole_multiples), lane, {})


def _with_vector_reads(values: Sequence[Expr], lane: Expr, done: dict[Expr, Expr]) -> tuple[Expr, ...]:
    """Each read is `done` once, or a chain in which each picks the next would double at every link."""
    outermost = ex.walk(values, lambda expr: () if expr.op == "load" else expr.args)
    loads = [expr for expr in outermost if expr.op == "load" and lane.loop in expr.loops]
    for load in loads:
        done[load] = done.get(load) or _vector_read(load, lane, done)
    return ex.replaced(values, done)


def _vector_read(load: Expr, lane: Expr, done: dict[Expr, Expr]) -> Expr:
    terms = linear.terms_of(ex.flat_offset(load.args[1:], load.buffer.shape))
    offset = linear.sum_of({term: n for term, n in terms.items() if lane.loop not in term.loops})
    steps = linear.sum_of({term: n for term, n in terms.items() if lane.loop in term.loops})
    (guard,) = _with_vector_reads(load.args[:1], lane, done)
    if _is_known(steps, lane):
        lanes = np.arange(lane.high + 1)
        known = np.broadcast_to(evaluate([steps], {lane.loop: lanes}, {})[0], lanes.shape)
        first, from_first = _in_whole_pairs(offset + int(known.min()), known - known.min(), load.buffer)
        read = ex.like(load, "vector", (first, lane), (load.buffer, from_first))
    else:
        read = ex.like(load, "gather", (offset, *_with_vector_reads([steps], lane, done)), load.buffer)
    return ex.apply("where", guard, read, ex.const(0, load.dtype))


def _in_whole_pairs(first: Expr, steps: np.ndarray, image: Buffer) -> tuple[Expr, Sequence[int]]:
    """Every second element is read as whole pairs, which are quick to split. The steps are then a range."""
    terms = linear.terms_of(first)
    phase = terms.pop(linear.ONE, 0) % 2
    if any(n % 2 for n in (image.shape[-1], *terms.values())) or (np.diff(steps) != 2).any():
        return first, tuple(steps.tolist())
    return first - phase, range(phase, 2 * len(steps), 2)


def _is_known(formula: Expr, index: Expr) -> bool:
    """Whether it follows from the index and fixed tables alone. Short inner loops are written out by now."""
    parts = list(ex.walk([formula]))
    has_fixed_tables = all(part.buffer.values is not None for part in parts if part.op == "load")
    return formula.loops <= {index.loop} and has_fixed_tables and all(part.op != "name" for part in parts)


def is_scattered(read: Expr) -> bool:
    """Whether its lanes must be fetched one by one."""
    if read.op == "vector":
        return max(read.steps) >= WIDEST_SHUFFLE * len(read.steps)
    return read.op == "gather"


def as_one_row(y: Expr, x: Expr, values: Sequence[Expr]) -> tuple[Expr, tuple[Expr, ...]] | None:
    """One loop for two, if every read runs on from the end of a row to the start of the next."""
    width, loops = x.high + 1, {y.loop, x.loop}
    if x.low or not is_fixed(x) or not is_fixed(y):
        return None
    pixel, flat = ex.index(y.low * width, (y.high + 1) * width), dict[Buffer, Buffer]()

    def run_on(expr: Expr) -> Expr:
        if expr.op != "load" or loops.isdisjoint(expr.loops) or expr.args[0] is not ex.TRUE:
            return expr
        terms = linear.terms_of(ex.flat_offset(expr.args[1:], expr.buffer.shape))
        if (terms.pop(y, 0), terms.pop(x, 0)) != (width, 1):
            return expr
        buffer = flat.setdefault(expr.buffer, _flattened(expr.buffer))
        return ex.load(buffer, [linear.sum_of({pixel: 1} | terms)])

    found = ex.transform(values, run_on)
    return (pixel, found) if all(loops.isdisjoint(value.loops) for value in found) else None


def _flattened(buffer: Buffer) -> Buffer:
    return replace(
        buffer, axes=(buffer.size,), values=None if buffer.values is None else buffer.values.ravel()
    )

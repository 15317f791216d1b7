"""Sums, minima and maxima over a window that slides with its pixel, in steps whose cost hardly grows with it.

They are of whole numbers, so the terms may be taken in any order. A window goes down the columns first, and
then along the rows. Each of those is either left for the back end to slide, or done in passes:

    pixels     a b c d e f g h i
    fours      abcd, bcde, cdef, ...      then sixteens from the fours; and a window is a few of those
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from gpuvision.graph import expressions as ex
from gpuvision.graph import linear
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr, is_fixed
from gpuvision.graph.names import Names
from gpuvision.graph.nodes import Map, Node, gathered

SHORT = 9  # terms, which are quicker simply written out
Y, X = -2, -1  # a Map's own loops, and so also its axes


class Slide(NamedTuple):
    """`tap` is an inner loop's index, which counts only when added to `at`, the Map's own."""

    at: Expr
    tap: Expr

    @property
    def length(self) -> int:
        return self.tap.high + 1 - self.tap.low

    def term(self, formula: Expr, at: Expr) -> Expr:
        """The first term of the window at this place."""
        return ex.substitute([formula], [self.at, self.tap], [at, self.tap.args[0]])[0]


def slides(formula: Expr, taps: Sequence[Expr]) -> dict[int, Slide]:
    """By axis. Nothing, unless each of the taps slides along an axis of its own."""
    parts = list(ex.walk([formula]))
    own = [part for part in parts if part.op == "index" and part.loop in (Y, X) and is_fixed(part)]
    loops = {index.loop for index in (*own, *taps)}
    wholes = {formula, *(arg for part in parts if not linear.parts_of(part) for arg in part.args)}
    sums = [linear.terms_of(whole) for whole in wholes if whole.loops & loops]
    found = {
        at.loop: Slide(at, tap)
        for at in own
        for tap in filter(is_fixed, taps)
        if all(terms.get(at) == terms.get(tap) for terms in sums)
    }
    return found if len(found) == len({slide.tap for slide in found.values()}) == len(taps) else {}


def long_slide(expr: Expr) -> Slide | None:
    """Of a window along one axis, if a CPU can slide it: any down the columns, and a sum along the rows."""
    if not _is_whole_fold(expr) or len(expr.args) > 2 or expr.args[1].high - expr.args[1].low < SHORT:
        return None
    if expr.high - expr.low == 1:  # a mask's passes become bits
        return None
    found = slides(expr.args[0], expr.args[1:])
    return found.get(Y) or (found.get(X) if expr.kind == "sum" else None)


def _is_whole_fold(expr: Expr) -> bool:
    return expr.op == "fold" and expr.is_integer and not expr.kind.startswith("arg")


def one_axis_at_a_time(node: Node, names: Names, back_end_slides: bool) -> list[Node]:
    """The node, after the Maps that work out its windows."""
    maps = _Maps(node, names)

    def separate(expr: Expr) -> Expr:
        if not _is_whole_fold(expr) or expr.loops != {at.loop for at in node.indices}:
            return expr
        term, taps = expr, list[Expr]()
        while term.op == "fold" and term.kind == expr.kind:
            term, taps = term.args[0], [*taps, *term.args[1:]]
        found = slides(term, taps)
        if not found or reduce(int.__mul__, (slide.length for slide in found.values())) <= SHORT:
            return expr
        indices = list(node.indices)
        if along := found.get(X):
            indices[X] = _reaching(along)
            term = along.term(term, indices[X])
        for axis, slide in sorted(found.items()):
            if axis == X:
                term = ex.load(maps.store(term, indices), [*indices[:X], _under(slide)])
                indices[X] = slide.at
            window = ex.fold(expr.kind, term, [slide.tap])
            if slide.length > SHORT and not (back_end_slides and long_slide(window)):
                window = _in_passes(expr.kind, term, slide, indices, maps.store)
            # A back end slides only a window that is a whole Map's formula.
            is_part = long_slide(window) and (node.values != (expr,) or axis != max(found))
            term = ex.load(maps.store(window, indices), indices) if is_part else window
        return term

    return maps.before(separate)


def with_borders_written(node: Node, names: Names) -> list[Node]:
    """The node, after Maps that pad what its inner loops read. Each tap then needs no border check."""
    maps = _Maps(node, names)

    def padded(taps: Sequence[Expr], read: Expr) -> Expr:
        has_border = read.op == "load" and any(at.op in ("mirror", "min", "max") for at in read.args[2:][-1:])
        own = [tap for tap in taps if tap.loop in read.loops]
        is_known = has_border and read.loops <= {at.loop for at in (*node.indices, *own)}
        if not is_known or X not in (found := slides(read, own)):
            return read
        indices, places = list(node.indices), list(node.indices)
        for axis, slide in found.items():
            indices[axis], places[axis] = _reaching(slide), _under(slide)
            read = slide.term(read, indices[axis])
        return ex.load(maps.store(read, indices, "padded"), places)

    return maps.before(lambda e: ex.transform([e], partial(padded, e.args[1:]))[0] if e.op == "fold" else e)


def _reaching(slide: Slide) -> Expr:
    """The places of all the windows' terms."""
    return ex.index(slide.at.low, slide.at.high + slide.length, slide.at.loop)


def _under(slide: Slide) -> Expr:
    return slide.at + (slide.tap - slide.tap.low)


class _Maps:
    def __init__(self, node: Node, names: Names) -> None:
        self.node, self.names, self.made = node, names, dict[tuple[Expr, ...], Map]()

    def store(self, formula: Expr, indices: Sequence[Expr], word: str = "window") -> Buffer:
        if formula.op == "load" and formula.args[1:] == tuple(indices):
            return formula.buffer
        name, axes = self.names.new(f"{self.node.name}_{word}"), tuple(at.high + 1 for at in indices)
        output = Buffer(name, formula.dtype, axes, formula.low, formula.high)
        return self.made.setdefault((formula, *indices), Map((*indices,), (formula,), (output,))).outputs[0]

    def before(self, rule: Callable[[Expr], Expr]) -> list[Node]:
        node = self.node
        if not isinstance(node, Map) or len(node.indices) < 2 or not node.has_fixed_size:
            return [node]
        values = ex.transform(node.values, rule)
        return [*self.made.values(), node if values == node.values else replace(node, values=values)]


def _in_passes(
    kind: str,
    term: Expr,
    slide: Slide,
    indices: Sequence[Expr],
    store: Callable[[Expr, Sequence[Expr]], Buffer],
) -> Expr:
    axis, size = slide.at.loop, slide.length

    def places(at: Expr) -> list[Expr]:
        return [at if index is slide.at else index for index in indices]

    def joined(parts: Sequence[tuple[int, int]], at: Expr) -> Expr:
        reads = [ex.load(blocks[n], places(at + start)) for n, start in parts]
        return reduce(partial(gathered, kind), reads)

    blocks = {1: store(slide.term(term, _reaching(slide)), places(_reaching(slide)))}
    while 6 * (n := max(blocks)) < size:
        at = ex.index(slide.at.low, slide.at.high + size + 1 - 4 * n, axis)
        blocks[4 * n] = store(joined([(n, k * n) for k in range(4)], at), places(at))
    parts, covered = [], 0
    while covered < size:  # the parts of a minimum or a maximum may overlap
        n = max(n for n in blocks if kind != "sum" or covered + n <= size)
        parts.append((n, min(covered, size - n)))
        covered += n
    return joined(parts, slide.at)

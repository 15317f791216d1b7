"""On a GPU, a thread takes a group of neighbouring elements, which one load or store moves together.

    e e e e e e e e e e e e e e e e      The middle goes in groups. No read there can meet a border, so it has
    e e e e[. . . .|. . . .]e e e e      no checks, and a group's elements share their taps and their offsets.
    e e e e e e e e e e e e e e e e      The edge, e, goes one element at a time.

A wide access must be aligned to its size. Buffers start so, and a group is only as long as keeps it so.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from gpuvision.graph import expressions as ex
from gpuvision.graph import linear
from gpuvision.graph.buffers import CACHE_LINE, Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Map, Node
from gpuvision.lower import sizes
from gpuvision.lower.lanes import as_one_row, without_margins
from gpuvision.lower.reach import box_read

WIDEST = 16  # bytes that a thread can load at once
# By a group's lanes, the most operations that its formula may have. Each lane's is written out.
MOST_OPERATIONS = {16: 24, 8: 40, 4: 400, 2: 800, 1: 2000}
FEWEST_GROUPS = 512  # or threads would stand idle
ENOUGH_THREADS = 2**16  # for a whole GPU

Exprs = tuple[Expr, ...]


class Groups(NamedTuple):
    """Besides plain loads, their formulas have:

    vector   an aligned load of several elements, whose argument is the first one's offset
    lane     one of those
    """

    lanes: int  # elements in each
    indices: Exprs  # the last counts groups
    values: tuple[Exprs, ...]  # for each formula, each lane's
    offsets: Exprs  # for each store, of the first lane

    @property
    def middle(self) -> Exprs:
        """The elements that they cover."""
        *outer, group = self.indices
        return (*outer, ex.index(group.low * self.lanes, (group.high + 1) * self.lanes, group.loop))


@dataclass(frozen=True, eq=False)
class WideMap(Map):
    """Its own `indices` and `values` serve for the edge."""

    groups: Groups
    has_edge: bool
    sides: tuple[int, int] = (0, 0)  # in a tile, the most rows, and the most elements in one
    is_turned: bool = False  # then neighbouring threads take neighbouring rows


def widened(node: Node, frames: int | None) -> Node:
    """A WideMap in the place of a Map that is large enough. Where it can, it goes as one long row.

    `frames` is how many the grid works on at once, or None if the Map has only one block.
    """
    if type(node) is not Map or not node.has_fixed_size or node.size <= sizes.SMALL:
        return node
    if sizes.loops_for_warps(node):
        return node
    whole = (*node.values, *stores_of(node))
    indices, formulas = _in_one_row(node.indices, whole) or (node.indices, whole)
    longest = WIDEST
    if frames:  # long inner loops would be slow in a short batch
        has_loops = any(expr.op == "fold" for expr in ex.walk(node.values))
        longest = max(node.size * (1 if has_loops else frames) // ENOUGH_THREADS, 1)
    groups = in_groups(indices, formulas[: len(node.values)], formulas[len(node.values) :], longest)
    return WideMap(node.indices, node.values, node.outputs, groups, groups.middle != indices)


def _in_one_row(indices: Exprs, formulas: Exprs) -> tuple[Exprs, Exprs] | None:
    if len(indices) == 1:
        return indices, formulas
    found = as_one_row(indices[-2], indices[-1], formulas)
    return found and _in_one_row((*indices[:-2], found[0]), found[1])


def longest_piece(buffer: Buffer) -> int:
    """The most elements that one access can move, if such pieces are to be aligned in every row."""
    is_aligned = buffer.nbytes >= CACHE_LINE and not buffer.rows
    return math.gcd(WIDEST // buffer.dtype.itemsize, buffer.shape[-1]) if is_aligned else 1


def is_turned(indices: Sequence[Expr], values: Sequence[Expr]) -> bool:
    """Whether it reads images only down their columns, as a transpose does."""
    reads = [load for load in ex.loads(values) if len(load.args) > 2 and load.loops]
    own = [{at.loop} for at in reversed(indices)]
    return bool(reads) and all([at.loops for at in load.args[-2:]] == own for load in reads)


def stores_of(node: Node) -> list[Expr]:
    """The elements that a Map writes, as if it read them."""
    return [ex.load(output, node.indices) for output in node.outputs]


def in_groups(
    indices: Sequence[Expr],
    values: Sequence[Expr],
    stores: Sequence[Expr] = (),
    longest: int = WIDEST,
    is_turned: bool = False,
) -> Groups:
    """The longest that suit these formulas. Only a pair of loops may be left with an edge."""
    loads = ex.loads(values)
    read = {b: box_read(e for e in loads if e.buffer is b) for b in {load.buffer for load in loads}}
    for lanes, loops in _candidates(indices, values, longest):
        group, places = loops[-1], ([*loops[:-1], loops[-1] * lanes + k] for k in range(lanes))
        first = _at([*values, *stores], indices, next(places))
        along_rows = ex.loads(first[len(values) :] if is_turned else first)
        if lanes > 1 and not all(_suits(load, group, lanes) for load in along_rows):
            continue
        by_lane = [first[: len(values)], *(_at(values, indices, place) for place in places)]
        if all(_is_within(load, group, read) for lane in by_lane for load in ex.loads(lane)):
            wide = [ex.transform(lane, partial(_from_wide_load, group)) for lane in by_lane]
            return Groups(lanes, loops, tuple(zip(*wide, strict=True)), _offsets(first[len(values) :]))
    return Groups(1, (*indices,), tuple((value,) for value in values), _offsets(stores))


def _candidates(indices: Sequence[Expr], values: Sequence[Expr], longest: int) -> Iterator[tuple[int, Exprs]]:
    """Lanes and loops, the best first. One group less at each end helps where wide loads reach too far."""
    may_have_edge, size = len(indices) == 2, _count(indices)
    *outer, x = [without_margins(at, values) for at in indices] if may_have_edge else indices
    work = operations(ex.substitute(values, indices, [*outer, x]))
    for lanes, most in MOST_OPERATIONS.items():
        for less in (0, 1) if lanes <= longest and work <= most else ():
            start, stop = -(-x.low // lanes) + less, (x.high + 1) // lanes - less
            groups = _count(outer) * (stop - start)
            is_enough = groups >= FEWEST_GROUPS and groups * lanes >= (size / 2 if may_have_edge else size)
            if is_enough and stop - start > 1:
                yield lanes, (*outer, ex.index(start, stop, x.loop))


def operations(values: Sequence[Expr], with_loops: bool = False) -> int:
    """For one element: as they are written, or as often as inner loops run them."""
    exprs = [expr for expr in ex.walk(values) if expr.loops]
    turns = {at.loop: _count([at]) for e in exprs if e.op == "fold" and with_loops for at in e.args[1:]}
    return sum(math.prod(turns.get(loop, 1) for loop in expr.loops) for expr in exprs)


def _count(indices: Sequence[Expr]) -> int:
    return math.prod(at.high + 1 - at.low for at in indices)


def _at(formulas: Sequence[Expr], indices: Sequence[Expr], place: Sequence[Expr]) -> Exprs:
    return ex.transform(ex.substitute(formulas, indices, place), linear.without_whole_multiples)


def _offsets(loads: Sequence[Expr]) -> Exprs:
    """With the constant last, so that neighbours share the rest."""
    return tuple(linear.sum_of(linear.terms_of(ex.flat_offset(e.args[1:], e.buffer.shape))) for e in loads)


def _piece(load: Expr, group: Expr) -> tuple[int, int] | None:
    """If neighbouring threads read from neighbouring aligned pieces: their length, and its place in one."""
    if load.op != "load" or group.loop not in load.loops or load.args[0] is not ex.TRUE:
        return None
    terms = linear.terms_of(load.args[-1])
    length, constant = abs(terms.pop(group, 0)), terms.pop(linear.ONE, 0)
    if not length or any(group.loop in at.loops for at in (*load.args[1:-1], *terms)):
        return None
    is_aligned = math.gcd(longest_piece(load.buffer), *terms.values()) % length == 0
    return (length, constant % length) if is_aligned else None


def _suits(load: Expr, group: Expr, lanes: int) -> bool:
    """Whether a warp's reads stay together. Those of a look-up table were never so."""
    if group.loop not in load.loops or _piece(load, group):
        return True
    is_look_up = group not in linear.terms_of(load.args[-1])
    is_in_a_row = not any(group.loop in at.loops for at in load.args[1:-1])
    return is_look_up and is_in_a_row and (len(load.args) == 2 or lanes * load.dtype.itemsize <= 4)


def _is_within(load: Expr, group: Expr, read: Mapping[Buffer, list[tuple[int, int]]]) -> bool:
    """Whether its piece lies in the box that is read anyway. The rest may never have been written."""
    if not (piece := _piece(load, group)):
        return True
    (start, stop), first = read[load.buffer][-1], load.args[-1] - piece[1]
    return start <= first.low and first.high + piece[0] <= stop


def _from_wide_load(group: Expr, load: Expr) -> Expr:
    length, place = _piece(load, group) or (1, 0)
    if length == 1:
        return load
    vector = ex.like(load, "vector", (_offsets([load])[0] - place,), (load.buffer, range(length)))
    return ex.like(load, "lane", (vector,), place)

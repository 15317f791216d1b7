"""Nodes that need a barrier, spread over a whole GPU. Each phase is a launch, whose end is the barrier."""

import math
from collections.abc import Iterator
from dataclasses import replace

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import BOOL, INT32, Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Map, Node, Reduce, Regions, Scan, Select
from gpuvision.lower.builder import WORDS, Builder
from gpuvision.lower.launches import PackBits, ReducePerBlock, Routine

MOST_BLOCKS = 256  # two for each multiprocessor of a large GPU; more would only make more totals to add up
ELEMENTS_A_BLOCK = 4096
ROWS_A_PIECE, ELEMENTS_A_PIECE = 32, 1024  # of a scan that a thread does, and one that a warp does
ENOUGH_LINES = 512  # for a scan by warps

Phases = Iterator[tuple[Node, int | None]]  # each with its blocks; None is one thread an element


def blocks_for(elements: int) -> int:
    """For a table this is its worst case, which is seldom near, and an idle block still takes a moment."""
    return min(math.ceil(elements / ELEMENTS_A_BLOCK), MOST_BLOCKS)


def reduce(builder: Builder, node: Reduce, blocks: int) -> Phases:
    """Each block reduces its share, and then one block reduces what they found."""
    (output,), (term,), name = node.outputs, node.values, node.name
    if node.kind.startswith("arg"):
        best, at = builder.like(f"{name}_best", term, blocks), builder.scratch(f"{name}_at", INT32, blocks)
        yield ReducePerBlock(node.indices, node.values, (best, at), node.kind), blocks
        is_max = ex.const(node.kind == "argmax", BOOL)
        yield Routine.of("best_of_blocks", best, at, blocks, is_max, output, writes=(output,)), 1
    else:
        partial, block = builder.like(f"{name}_by_block", node.fold, blocks), ex.index(0, blocks)
        partial.total = max(-partial.low, partial.high) if node.kind == "sum" else None
        yield ReducePerBlock(node.indices, node.values, (partial,), node.kind), blocks
        yield replace(node, indices=(block,), values=(ex.load(partial, [block]),)), 1


def select(builder: Builder, node: Select, is_tiled: bool) -> Phases:
    (count, position), blocks = node.outputs, blocks_for(node.size)
    lengths = [at.args[1] for at in node.indices]
    shape = lengths if is_tiled else [ex.const(1), lengths[0] * (node.size // lengths[0].high)]
    pack, totals = _pack(builder, node, *shape), builder.scratch("selected_by_block", INT32, blocks)
    mask, room = (*pack.outputs, *shape), builder.room_of(count)
    yield pack, None
    yield Routine.of("count_true", *mask, totals, writes=(totals,)), blocks
    yield Routine.of("list_true", *mask, totals, room, count, position, writes=node.outputs), blocks


def regions(builder: Builder, node: Regions) -> Phases:
    run_count, start, stop, region, count, *labels = node.outputs
    pack, blocks = _pack(builder, node, ex.const(node.height), ex.const(node.width)), blocks_for(node.size)
    mask, runs = (*pack.outputs, node.height, node.width), ex.load(run_count)
    parent = builder.like("parent", region, *region.axes)
    runs_before = builder.scratch("runs_before", INT32, pack.outputs[0].size)
    totals = builder.scratch("rows_by_block", INT32, blocks)
    yield pack, None

    room, found = builder.room_of(run_count), (run_count, start, stop, parent, runs_before)
    yield Routine.of("count_runs", *mask, totals, writes=(totals,)), blocks
    yield Routine.of("list_runs", *mask, totals, room, *found, writes=found), blocks
    touching = node.width, int(node.connectivity == 8), node.layer_rows
    yield Routine.of("join_all_runs", start, stop, runs, *touching, parent, writes=(parent,)), blocks

    room, numbered = builder.room_of(count), (count, region)
    yield Routine.of("count_roots", parent, runs, totals, writes=(totals,)), blocks
    yield Routine.of("number_roots", parent, runs, totals, room, *numbered, writes=numbered), blocks
    yield Routine.of("name_runs", parent, runs, region, writes=(region, parent)), blocks
    if labels:
        yield Routine.of("paint_pixels", *mask, runs_before, region, *labels, writes=(*labels,)), 4 * blocks


def _pack(builder: Builder, node: Node, rows: Expr, width: Expr) -> PackBits:
    bits = builder.scratch("bits", WORDS, rows.high * math.ceil(width.high / 32))
    return PackBits(node.indices, node.values, (bits,), rows, width)


def scan(builder: Builder, node: Scan) -> Phases:
    """Too few lines to fill a GPU are cut into pieces. Each is scanned, and then gets the total before it."""
    (output,), axis, along = node.outputs, node.axis, node.indices[node.axis]
    is_by_warps, lines = along is node.indices[-1], node.size // (along.high + 1)
    length = ELEMENTS_A_PIECE if is_by_warps else ROWS_A_PIECE
    if len(node.indices) == 3 or along.high < 2 * length or (is_by_warps and lines >= ENOUGH_LINES):
        yield node, None
        return

    def around(*middle: Expr) -> tuple[Expr, ...]:
        return (*node.indices[:axis], *middle, *node.indices[axis + 1 :])

    def sums(name: str, indices: tuple[Expr, ...]) -> Buffer:
        return builder.like(f"{node.name}_{name}", output, *(at.high + 1 for at in indices))

    end = along.args[1]
    piece, step = (
        ex.index(0, ex.apply("quotient", end + (length - 1), length)),
        ex.index(0, length),
    )
    at = piece * length + step
    last = ex.apply("max", end - 1, 0)
    (term,) = ex.substitute(node.values, [along], [ex.apply("min", at, last)])
    within, totals = sums("in_piece", around(piece, step)), sums("by_piece", around(piece))
    yield (
        Scan(
            around(piece, step), (ex.apply("where", ex.apply("lt", at, end), term, 0),), (within,), axis + 1
        ),
        None,
    )
    yield Scan(around(piece), (ex.load(within, around(piece, ex.const(length - 1))),), (totals,), axis), None

    own, place = ex.apply("quotient", along, length), ex.apply("remainder", along, length)
    before = ex.load(totals, around(ex.apply("max", own - 1, 0)))
    total = ex.load(within, around(own, place)) + ex.apply("where", ex.apply("gt", own, 0), before, 0)
    yield Map(node.indices, (total,), (output,)), None

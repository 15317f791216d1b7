"""Nodes of several steps, spread over a whole GPU. Each phase is a launch, whose end is the barrier."""

import math
from collections.abc import Iterator
from dataclasses import replace

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import BOOL, INT32, Buffer, round_up
from gpuvision.graph.nodes import (
    Map,
    Node,
    Paint,
    Procedure,
    Reduce,
    ReduceBy,
    Regions,
    Scan,
    Select,
    Sort,
    Sweep,
    as_threshold,
)
from gpuvision.graph.plan import USUAL_BLOCK
from gpuvision.lower import sizes
from gpuvision.lower.builder import MOST_GROWTH, WORDS, Builder
from gpuvision.lower.launches import PackBits, ReducePerBlock, Routine, ScanInPieces

FEWEST_BLOCKS = 16
MOST_BLOCKS = 256  # two for each multiprocessor of a large GPU; more would only make more totals to add up
ROWS_A_PIECE, ELEMENTS_A_PIECE = 32, 1024  # of a scan that a thread does, and one that a warp does
ENOUGH_LINES = 512  # for a scan by warps
WAYS = 16  # lists that one pass of a sort merges. More would save passes, and give each row more to search

Phases = Iterator[tuple[Node, int | None]]  # each with its blocks; None is one thread an element


def blocks_for(elements: int, each: int = MOST_GROWTH) -> int:
    """With about so many elements for each thread, since starting a block costs as much as a little work.

    By default they are a table's worst case, and there is a thread for each row of its least room.
    """
    return min(max(math.ceil(elements / each / USUAL_BLOCK), FEWEST_BLOCKS), MOST_BLOCKS)


def blocks_to_read(node: Node) -> int:
    """For a pass in which a thread does little with each element. Four wide loads hold up to 64 of them."""
    is_by_formula = node.has_fixed_size and not sizes.images_read_in_order(node)
    return blocks_for(node.size, 16 if is_by_formula else 64)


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


def pack(builder: Builder, node: Node, bits: Buffer, is_tiled: bool = False) -> Node:
    """The step that turns a node's mask into bits, in one block or many."""
    if not is_tiled and node.has_fixed_size and (found := as_threshold(node.values[0], node.indices)):
        routine = "pack_by_wide_loads" if builder.plan.vectorized else "pack_by_vote"
        return Routine.of(routine, *found, node.size, bits, writes=(bits,))
    return PackBits(node.indices, node.values, (bits,), node.indices[-1].high + 1)


def _bits_for(builder: Builder, node: Node, is_tiled: bool) -> tuple[Buffer, int, int]:
    """With the elements in a row of the mask, and the bits. Tiles must not share a word."""
    width = node.indices[-1].high + 1
    pitch = round_up(width, 32) if is_tiled else width
    return builder.scratch("bits", WORDS, math.ceil(node.size // width * pitch / 32)), width, pitch


def words_of(node: Node) -> ex.Expr:
    """How many its mask fills in this frame."""
    return (math.prod((at.args[1] for at in node.indices), start=ex.const(1)) + 31) >> 5


def select(builder: Builder, node: Select, is_tiled: bool) -> Phases:
    (count, position), (bits, width, pitch) = node.outputs, _bits_for(builder, node, is_tiled)
    blocks, words = blocks_for(bits.size, 4), bits.size if is_tiled else words_of(node)
    totals, room = builder.scratch("selected_by_block", INT32, blocks), builder.room_of(count)
    yield pack(builder, node, bits, is_tiled), blocks_to_read(node)
    yield Routine.of("count_true", bits, words, totals, writes=(totals,)), blocks
    given = bits, words, width, pitch, totals, room, count, position
    yield Routine.of("list_true", *given, writes=node.outputs), blocks


def regions(builder: Builder, node: Regions, is_tiled: bool) -> Phases:
    run_count, start, stop, region, count, *_ = node.outputs
    bits, width, pitch = _bits_for(builder, node, is_tiled)
    mask, runs, blocks = (bits, node.height, width, pitch), ex.load(run_count), blocks_for(run_count.high)
    parent = builder.like("parent", region, *region.axes)
    totals = builder.scratch("rows_by_block", INT32, blocks)
    yield pack(builder, node, bits, is_tiled), blocks_to_read(node)

    room, found = builder.room_of(run_count), (run_count, start, stop, parent)
    yield Routine.of("count_runs", *mask, totals, writes=(totals,)), blocks
    yield Routine.of("list_runs", *mask, totals, room, *found, writes=found), blocks
    touching = node.width, int(node.connectivity == 8), node.layer_rows
    yield Routine.of("join_all_runs", start, stop, runs, *touching, parent, writes=(parent,)), blocks

    room, numbered = builder.room_of(count), (count, region)
    yield Routine.of("count_roots", parent, runs, totals, writes=(totals,)), blocks
    yield Routine.of("number_roots", parent, runs, totals, room, *numbered, writes=numbered), blocks
    yield Routine.of("name_runs", parent, runs, region, writes=(region, parent)), blocks
    yield from labels(node)


def labels(node: Regions) -> Phases:
    """The image of region numbers, if it is wanted."""
    _, start, stop, region, _, *wanted = node.outputs
    for image in wanted:
        yield from _paint(image, ex.const(-1), (start, stop, region), node.width + 1)


def _paint(image: Buffer, background: ex.Expr, runs: tuple[Buffer, ...], pitch: int) -> Phases:
    given = *runs, ex.length(runs[0].axes[0]), image.shape[-1], pitch, image
    yield Map(ex.own_indices(image.axes), (background,), (image,)), None
    yield Routine.of("paint_runs", *given, writes=(image,)), blocks_for(4 * runs[0].size)


def steps(builder: Builder, node: Node) -> Phases:
    """Of a node that takes the same steps in one block, with barriers between, as across the grid."""
    match node:
        case ReduceBy():
            yield Map((ex.index(0, node.bins),), tuple(node.initial_values), node.outputs), None
            yield node, blocks_to_read(node)
        case Sort():
            yield from _merge_passes(node.columns[0].buffer, *node.outputs[:2])
        case Paint(outputs=(image,)):
            yield from _paint(image, node.values[-1], tuple(c.buffer for c in node.columns), image.shape[-1])
        case Sweep(values=(begin, end, *others)):
            row = ex.index(begin, end)
            given = node.outputs, node.columns, node.names, node.text
            yield Procedure((row,), (row + 1, *others), *given), None
        case _:
            yield from ((step, None) for step in builder.with_room_for_rows(node))


def _merge_passes(keys: Buffer, order: Buffer, spare: Buffer) -> Phases:
    """Enough for a full table. They write to the two columns in turn, and the last to `order`."""
    lengths = [1]
    while lengths[-1] * WAYS < keys.size:
        lengths.append(lengths[-1] * WAYS)
    merged, lists = (order, spare) if len(lengths) % 2 else (spare, order)
    for length in lengths:
        given = keys, ex.length(keys.axes[0]), length, WAYS, lists, merged
        yield Routine.of("merge_lists", *given, writes=(merged, lists)), blocks_for(keys.size)
        merged, lists = lists, merged


def scan(builder: Builder, node: Scan) -> Phases:
    """Too few lines to fill a GPU are cut into pieces. Each is added up, and then scanned."""
    (output,), along = node.outputs, node.indices[node.axis]
    others = [at for at in node.indices if at is not along]
    is_by_warps, lines = along is node.indices[-1], node.size // (along.high + 1)
    length = max(ELEMENTS_A_PIECE if is_by_warps else ROWS_A_PIECE, math.isqrt(along.high))
    if len(node.indices) == 3 or along.high < 2 * length or (is_by_warps and lines >= ENOUGH_LINES):
        yield node, None if others else 1
        return

    end = along.args[1]
    piece = ex.index(0, ex.apply("quotient", end + (length - 1), length))
    within = ex.index(piece * length, ex.apply("min", piece * length + length, end), along.loop)
    (term,) = ex.substitute(node.values, [along], [within])
    totals = builder.like(f"{node.name}_by_piece", output, *(at.high + 1 for at in (piece, *others)))
    totals.low, totals.high = ex.sum_range(term, [ex.index(0, length)])  # so that their sum is known to fit
    totals.total = None if others else max(-output.low, output.high)
    yield Map((piece, *others), (ex.fold("sum", term, [within]),), (totals,)), None

    earlier = ex.index(0, piece)
    before = ex.fold("sum", ex.load(totals, [earlier, *others]), [earlier])
    indices = piece, *(within if at is along else at for at in node.indices)
    yield ScanInPieces(indices, (term, before), (output,), node.axis + 1), None

"""A kernel's steps on the CPU. Threads share a large image's strips, where those are all of it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import BOOL, CACHE_LINE, FLOAT64, INT32, INT64, Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Call, Delay, Map, Node, Regions, Scan, is_picture
from gpuvision.graph.plan import BLOCK_ELEMENTS
from gpuvision.lower import calls
from gpuvision.lower.builder import Builder
from gpuvision.lower.correlation import (
    BLOCK_COLUMNS,
    BLOCK_ROWS,
    Correlation,
    as_any_correlation,
    as_correlation,
    fills_blocks,
    side_of_transform,
)
from gpuvision.lower.launches import LaunchWork, Routine, ScanBothWays, Step, StripLoop, View
from gpuvision.lower.loops import with_its_loops
from gpuvision.lower.strips import Strips, strips
from gpuvision.passes.bits import BITS

TRANSPOSED = 16  # rows and columns that `transpose` needs at least
MANY_AGES, PARTS = 8, 16  # with fewer ages, it is better that results are written in order


def launches(builder: Builder, nodes: Sequence[Node], lowered: Mapping[Node, Node]) -> list[LaunchWork]:
    plan, groups = builder.plan, list[Strips]()
    nodes, lowered = _with_scans_joined(builder, nodes, lowered)
    for group in strips(nodes):
        has_strips = any(
            isinstance(node, Delay) or not plan.on_chip.isdisjoint(node.outputs) for node in group.nodes
        )
        groups += [group] if has_strips else [Strips((node,)) for node in group.nodes]
    is_large = max(node.size for node in nodes) > BLOCK_ELEMENTS
    can_share = (
        len(groups) == 1 and is_picture(lowered[nodes[0]]) and plan.vectorized and plan.launch != "persistent"
    )
    is_shared = is_large and can_share and not groups[0].has_race_in_halo(plan.on_chip)

    steps: list[Step] = []
    for group in groups:
        if len(group.nodes) > 1 or (is_large and can_share):
            steps.append(_strip_loop(builder, Strips(tuple(lowered[node] for node in group.nodes))))
        elif isinstance(node := lowered[group.nodes[0]], Regions):
            steps += _regions(builder, node)
        elif isinstance(node, Call):
            steps += calls.steps(builder, node)
        else:
            steps += (
                with_its_loops(each, plan) for each in builder.with_room_for_rows(_or_routine(builder, node))
            )
    # Each part goes through all of a call's frames in turn, so a small one's history stays in the cache.
    kept = {output for node in nodes if isinstance(node, Delay) for output in node.outputs}
    ages = {load.args[1] for node in nodes for load in node.loads if load.buffer in kept}
    parts = max(plan.lanes, PARTS if sum(age.high + 1 - age.low for age in ages) >= MANY_AGES else 1)
    return [LaunchWork(steps, parts if is_shared else 1)]


def _with_scans_joined(
    builder: Builder, nodes: Sequence[Node], lowered: Mapping[Node, Node]
) -> tuple[list[Node], Mapping[Node, Node]]:
    """Running sums along rows and then down columns, as in an integral image, take one pass."""
    kept, joined = list(nodes), dict(lowered)
    for along, down in pairwise(nodes):
        if isinstance(along, Scan) and isinstance(down, Scan) and (along.axis, down.axis) == (1, 0):
            is_only_reader = builder.plan.graph.readers(along.outputs[0]) == [down]
            if (
                is_only_reader
                and len(down.indices) == 2
                and down.values[0] is ex.load(along.outputs[0], down.indices)
            ):
                kept.remove(along)
                joined[down] = ScanBothWays(down.indices, lowered[along].values, down.outputs, 0)
    return kept, joined


def _strip_loop(builder: Builder, group: Strips) -> StripLoop:
    top, step = ex.variable("top", ex.index(0, group.height + 1)), group.rows(builder.plan.tile)
    if side_of_transform(group.nodes[0]):  # each strip transforms the template again
        step = -(-group.height // builder.plan.lanes)
    rows = {}
    for node, halo in reversed(group.halos.items()):
        first, end = top + halo.least, top + (step + halo.most)
        for output in (output for output in node.outputs if output in builder.plan.on_chip):
            strip = builder.scratch(f"{output.name}_strip", output.dtype, step + halo.span, output.row_size)
            builder.views[output] = View(strip, first * -output.row_size)
        y = node.indices[0]
        within = ex.apply("max", y.args[0], first), ex.apply("min", y.args[1], end)
        rows[with_its_loops(_or_routine(builder, node, within), builder.plan)] = within
    return StripLoop(rows, group.height, step)


def _or_routine(builder: Builder, node: Node, rows: Sequence[Expr] = ()) -> Node:
    if not builder.plan.vectorized or not isinstance(node, Map) or len(node.indices) < 2:
        return node
    (top, bottom), (out, *_) = rows or node.indices[0].args, node.outputs
    if (corner := _corner_of_transpose(node)) is not None and out not in builder.views:
        is_large = node.size > BLOCK_ELEMENTS and min(out.shape) >= CACHE_LINE
        source, block = node.inputs[0], CACHE_LINE // out.dtype.itemsize if is_large else TRANSPOSED
        sizes = out, top, ex.apply("max", bottom, block), out.shape[1], block
        return Routine.of("transpose", source, corner, source.shape[1], *sizes, writes=(out,))
    if (side := side_of_transform(node)) and (found := as_any_correlation(node)):
        tiles = [builder.scratch(name, FLOAT64, 2 * side**2) for name in ("tile", "turned", "spectrum")]
        given = found.image, found.corner, found.image.shape[1], found.taps, *found.taps.shape, side, *tiles
        return Routine.of(
            "correlate_by_transform", *given, out, top, bottom, out.shape[1], writes=(out, *tiles)
        )
    if not (found := as_correlation(node)):
        return node
    if not fills_blocks(node):
        return node if rows else _correlate_each(builder, found, *node.outputs)
    (height, width), (sums,) = found.taps.shape, node.outputs
    pairs = builder.scratch("tap_pairs", np.dtype("int16"), height * (width + 1))
    image = found.image, found.corner, found.image.shape[1]
    outputs = sums, top, ex.apply("max", bottom, BLOCK_ROWS), sums.shape[1]
    return Routine.of("correlate", *image, found.taps, height, width, pairs, *outputs, writes=(sums, pairs))


def _corner_of_transpose(node: Node) -> int | None:
    """Where in its image a Map starts, if it is `image[top + x, left + y]` and no more."""
    (read, *others), output = node.values, node.outputs[0]
    is_copy = not others and read.op == "load" and len(read.args) == 3 and read.dtype == output.dtype != BOOL
    if not (is_copy and is_picture(node) and node.size == output.size and min(output.shape) >= TRANSPOSED):
        return None
    top, left = map(ex.distance, read.args[1:], reversed(node.indices))
    return None if top is None or left is None or read.buffer.rows else top * read.buffer.shape[1] + left


def _correlate_each(builder: Builder, found: Correlation, sums: Buffer) -> Routine:
    (height, width), stride = found.taps.shape[-2:], found.image.shape[-1]
    count, rows, columns = (1, *sums.shape)[-3:]
    pairs = builder.scratch("tap_pairs", np.dtype("int16"), height * (width + 1))
    pixels = builder.like("pixels", found.image, (rows + height + BLOCK_ROWS) * stride + BLOCK_COLUMNS)
    block = builder.like("block", sums, BLOCK_ROWS * BLOCK_COLUMNS)
    image_step, taps_step = (
        each.row_size if len(each.shape) == 3 else 0 for each in (found.image, found.taps)
    )
    given = found.image, found.corner, stride, image_step, found.taps, height, width, taps_step
    written = pairs, pixels, block, sums
    return Routine.of("correlate_each", *given, *written, count, rows, columns, writes=written)


def _regions(builder: Builder, node: Regions) -> Iterator[Step]:
    run_count, start, stop, region, count, *labels = node.outputs
    runs, height, width, plan = (start, stop, ex.load(run_count)), node.height, node.width, builder.plan
    if plan.vectorized:
        yield from _runs_from_bits(builder, node)
    else:
        arguments = node.threshold.image, height, width, ex.const(plan.skips_empty, BOOL), start, stop
        yield Routine.of("scan_for_runs", *arguments, writes=(start, stop), returns=run_count)
    yield Routine.of("join_runs", *runs, width, int(node.connectivity == 8), region, writes=(region,))
    for rows in range(node.layer_rows - 1, node.layer_rows + 2) if node.layer_rows else ():
        yield Routine.of("join_layers", *runs, rows * (width + 1), 1, region, writes=(region,))
    yield Routine.of("number_regions", runs[2], region, writes=(region,), returns=count)
    if labels:
        yield Routine.of("paint_labels", *runs, region, height, width, *labels, writes=(*labels,))


def _runs_from_bits(builder: Builder, node: Regions) -> Iterator[Routine]:
    run_count, start, stop, *_ = node.outputs
    most = node.height * -(-node.width // 64) + 1
    changes, firsts = (
        builder.scratch("changes", np.dtype("uint64"), most),
        builder.scratch("firsts", INT32, most),
    )
    edges = builder.scratch("edges", INT32, node.size + 4)
    words, edge_count = builder.scratch("words", INT64), builder.scratch("edge_count", INT64)
    found = changes, firsts
    if BITS in node.inputs:
        bits = node.inputs[0], node.height, node.width
        yield Routine.of("find_changes_in_bits", *bits, *found, writes=found, returns=words)
    else:
        yield Routine.of("find_changes", *node.threshold, node.size, *found, writes=found, returns=words)
    yield Routine.of(
        "find_edges", changes, firsts, ex.load(words), edges, writes=(edges,), returns=edge_count
    )
    arguments = edges, ex.load(edge_count), node.width, start, stop
    yield Routine.of("edges_to_runs", *arguments, writes=(start, stop), returns=run_count)

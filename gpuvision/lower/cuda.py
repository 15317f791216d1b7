"""A kernel's launches on a GPU: one block a frame while frames are small, and otherwise the whole grid."""

from collections.abc import Iterator, Mapping, Sequence

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import BOOL, Buffer
from gpuvision.graph.nodes import Map, Node, Reduce, ReduceBy, Regions, Scan, Select, as_threshold
from gpuvision.graph.plan import Plan
from gpuvision.lower import grid, sizes
from gpuvision.lower.builder import WORDS, Builder
from gpuvision.lower.launches import LaunchWork, Routine, ScanInPieces
from gpuvision.lower.tiled import TiledSteps
from gpuvision.lower.tiles import Tiles

MOST_BLOCKS = 65_535  # CUDA's limit for one frame; past it each thread takes several elements


def launches(builder: Builder, nodes: Sequence[Node], lowered: Mapping[Node, Node]) -> Iterator[LaunchWork]:
    plan, tiles = builder.plan, tiles_of(nodes, builder.plan)
    if tiles or (len(nodes) == 1 and builder.is_large and sizes.needs_the_grid(nodes[0])):
        yield from _across_the_grid(builder, lowered[nodes[-1]], tiles, lowered)
        return
    steps = list[Node]()
    if plan.launch == "persistent":  # a pixel may be read many times, and the ring is across the bus
        for frame in plan.graph.frames:
            arrived = builder.ring_frames[frame] = builder.like(f"{frame.name}_in_ring", frame, frame.size)
            steps.append(Routine.of("block_copy", frame, arrived, frame.nbytes, writes=(frame,)))
    bits = builder.scratch("bits", WORDS, mask_words(nodes))  # its masks take turns with it
    steps += (step for node in nodes for step in _in_one_block(builder, lowered[node], bits))
    first = steps[0]
    needs_barrier = isinstance(first, Reduce | Routine) or (isinstance(first, Scan) and not first.indices[1:])
    yield LaunchWork([*steps], 1 if steps[1:] or needs_barrier else _blocks_for(first, plan))


def _in_one_block(builder: Builder, node: Node, bits: Buffer) -> Iterator[Node]:
    if not isinstance(node, Regions | Select):
        yield from (step for step, _ in grid.steps(builder, node))
        return
    yield grid.pack(builder, node, bits)
    if isinstance(node, Select):
        yield Routine.of("select_true", bits, grid.words_of(node), *node.outputs, writes=node.outputs)
        return
    run_count, start, stop, region, count, *_ = node.outputs
    runs, shape = (start, stop, ex.load(run_count)), (node.height, node.width)
    yield Routine.of("find_runs", bits, *shape, run_count, start, stop, writes=(run_count, start, stop))
    touching = node.width, int(node.connectivity == 8), node.layer_rows
    skips = ex.const(builder.plan.skips_empty, BOOL)
    yield Routine.of("label_runs", *runs, *touching, skips, region, count, writes=(region, count))
    yield from (step for step, _ in grid.labels(node))


def tiles_of(nodes: Sequence[Node], plan: Plan) -> Tiles | None:
    """Beside large images, one kernel's nodes may share tiles. Otherwise only a lone Map takes them."""
    if not plan.vectorized or plan.launch == "persistent":
        return None
    if len(nodes) == 1 and _needs_no_tile(nodes[0]):
        return None
    is_lone_map = len(nodes) == 1 and isinstance(nodes[0], Map)
    is_spread = sizes.is_large(plan.graph) and sizes.needs_the_grid(nodes[-1])
    return Tiles.of(nodes, plan.graph) if is_lone_map or is_spread else None


def _needs_no_tile(node: Node) -> bool:
    """Whether wide loads can take its pixels straight to registers."""
    if isinstance(node, Regions | Select):
        return bool(as_threshold(node.values[0], node.indices))
    return isinstance(node, Reduce) and bool(sizes.images_read_in_order(node))


def _across_the_grid(
    builder: Builder, node: Node, tiles: Tiles | None, lowered: Mapping[Node, Node]
) -> Iterator[LaunchWork]:
    tiled = TiledSteps(builder, tiles) if tiles else None
    phases: list[tuple[Node, int | None]]
    match node:
        case Reduce():
            phases = [*grid.reduce(builder, node, tiled.blocks if tiled else grid.blocks_to_read(node))]
        case Select():
            phases = [*grid.select(builder, node, is_tiled=bool(tiled))]
        case Regions():
            phases = [*grid.regions(builder, node, is_tiled=bool(tiled))]
        case Scan():
            phases = [*grid.scan(builder, node)]
        case _:
            phases = [*grid.steps(builder, node)]
    if isinstance(node, Map | ReduceBy) and phases[1:]:  # rows are claimed, or bins cleared, beforehand
        *before, last = phases
        yield LaunchWork([step for step, _ in before], _blocks_for(before[-1][0], builder.plan))
        phases = [last]
    if isinstance(node, Map) and node.outputs[0].counts_rows:
        builder.room_of(node.outputs[0])
    if tiled:
        yield LaunchWork([*tiled.steps(lowered, phases.pop(0)[0])], tiled.blocks, tiled.layout)
    yield from (LaunchWork([phase], blocks or _blocks_for(phase, builder.plan)) for phase, blocks in phases)


def _blocks_for(node: Node, plan: Plan) -> int:
    threads = sizes.threads_wanted(node)
    is_fixed = ex.is_fixed(node.indices[0]) if isinstance(node, ScanInPieces) else node.has_fixed_size
    return min(-(-threads // plan.block), MOST_BLOCKS) if is_fixed else grid.blocks_for(threads)


def mask_words(nodes: Sequence[Node]) -> int:
    return max(((node.size + 31) // 32 for node in nodes if isinstance(node, Regions | Select)), default=0)

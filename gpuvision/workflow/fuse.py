"""Intermediates never leave the chip.

A Map that only feeds the same element of another becomes part of its formula. The nodes that remain share
a kernel, which saves their launches, and their buffers move next to the cores.

CUDA: one block takes a frame through every node, with barriers between them and buffers in shared memory.
The price is that a lone frame uses one multiprocessor, so this wants `batch` after it. Where images are
too large for a block, a chain of filters shares a kernel in which each block takes one tile.
CPU: one call from Python. On large images, one for each group of Maps, which work down the image in strips.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from operator import itemgetter

from gpuvision.graph import expressions as ex
from gpuvision.graph import linear
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Call, Graph, Map, Node, Reduce, ReduceBy, Regions, Scan, Select, is_picture
from gpuvision.graph.plan import NotApplicable, Plan, has_large_images
from gpuvision.graph.rewriting import inline
from gpuvision.lower import sizes
from gpuvision.lower.correlation import is_much_matching
from gpuvision.lower.cuda import tiles_of
from gpuvision.lower.memory import that_fit_on_chip
from gpuvision.lower.strips import Strips, strips
from gpuvision.lower.tiles import cost_of
from gpuvision.lower.wide import operations
from gpuvision.passes.merging import reductions_together, with_terms_stored, without_last_copies

NEEDS = ()

LIGHT = 60  # operations an element; a heavier Map may have a GPU to itself while others run beside it
FEW_TAPS = 5


def fuse(plan: Plan) -> Plan:
    graph = with_terms_stored(plan.graph) if plan.target == "cpu" else plan.graph
    while found := next((node for node in graph.frame_nodes if _is_worth_inlining(node, graph, plan)), None):
        graph = inline(graph, found)
    graph = _just_in_time(without_last_copies(reductions_together(graph, with_reduces=plan.target == "cpu")))

    fused = (
        _in_strips(replace(plan, graph=graph))
        if plan.target == "cpu"
        else _in_blocks(replace(plan, graph=graph))
    )
    if len(fused.kernels) == len(plan.kernels):
        raise NotApplicable("no two kernels can be joined")
    return fused


def _in_strips(plan: Plan) -> Plan:
    graph, groups = plan.graph, strips(plan.graph.frame_nodes)
    is_large = has_large_images(graph)
    kernels = _joined([group.nodes for group in groups], plan, lambda node: is_large and _is_sizeable(node))
    cut = [group.nodes for group in groups if len(group.nodes) > 1 and group.rows(plan.tile) < group.height]
    return replace(
        plan, kernels=kernels, on_chip=frozenset(b for nodes in cut for b in graph.private_to(nodes))
    )


def _in_blocks(plan: Plan) -> Plan:
    is_large = sizes.is_large(plan.graph)

    def stands_alone(node: Node) -> bool:
        return (is_large and sizes.needs_the_grid(node)) or (plan.vectorized and is_much_matching(node))

    return with_shared_memory(plan, _joined(_sharing_tiles(plan), plan, stands_alone))


def with_shared_memory(plan: Plan, kernels: Sequence[tuple[Node, ...]]) -> Plan:
    """These kernels, each with as many of its own buffers on chip as fit."""
    is_large, on_chip = sizes.is_large(plan.graph), list[Buffer]()
    for nodes in kernels:
        if tiles := tiles_of(nodes, plan):
            on_chip += tiles.private.intersection(tiles.on_chip)
        elif not (is_large and sizes.needs_the_grid(nodes[0])):
            on_chip += that_fit_on_chip(nodes, plan.graph.private_to(nodes))
    return replace(plan, kernels=tuple(kernels), on_chip=frozenset(on_chip))


def _sharing_tiles(plan: Plan) -> list[tuple[Node, ...]]:
    """The cheapest cut of the nodes into groups that share tiles. A long chain would be mostly halo."""
    nodes = plan.graph.frame_nodes
    best: list[tuple[float, list[tuple[Node, ...]]]] = [(0, [])]  # for the first so many nodes
    for stop in range(1, len(nodes) + 1):
        longer = takewhile(
            lambda group: tiles_of(group, plan), (nodes[k:stop] for k in range(stop - 2, -1, -1))
        )
        cuts = []
        for group in (nodes[stop - 1 : stop], *longer):
            cost, groups = best[stop - len(group)]
            cuts.append((cost + cost_of(group, plan.graph), [*groups, group]))
        best.append(min(cuts, key=itemgetter(0)))
    return best[-1][1]


def _just_in_time(graph: Graph) -> Graph:
    """Move each image's Map down to the Maps that read it, so that its output is still in cache."""
    nodes: list[Node] = []
    for node in reversed(graph.nodes):
        place = next(
            (k for k, later in enumerate(nodes) if not set(node.outputs).isdisjoint(later.inputs)), 0
        )
        can_move = bool(nodes) and Strips((node,)).accepts(nodes[place])
        nodes.insert(place if can_move else 0, node)
    return replace(graph, nodes=tuple(nodes))


def _joined(
    groups: Sequence[tuple[Node, ...]], plan: Plan, is_large: Callable[[Node], bool]
) -> tuple[tuple[Node, ...], ...]:
    def stands_alone(nodes: tuple[Node, ...]) -> bool:
        if isinstance(nodes[0], Call):
            return not nodes[0].is_compiled_into(plan.target)
        return any(map(is_large, nodes))

    by_kernel = groupby(groups, lambda nodes: nodes if stands_alone(nodes) else None)
    return tuple(sum(joined, ()) for _, joined in by_kernel)


def _is_sizeable(node: Node) -> bool:
    """Whether a CPU thread could take it while others take its neighbours."""
    if isinstance(node, Reduce | ReduceBy | Regions | Select | Scan):
        return False
    return sizes.threads_wanted(node) > sizes.SMALL and (node.has_fixed_size or _is_heavy(node))


def _is_worth_inlining(node: Node, graph: Graph, plan: Plan) -> bool:
    readers = [reader for reader in graph.nodes if not set(node.outputs).isdisjoint(reader.inputs)]
    if not isinstance(node, Map) or node.outputs[0].counts_rows or len(readers) != 1:
        return False
    (reader,) = readers
    if not isinstance(reader, Map) or len(node.indices) != len(reader.indices) or _has_inner_loop(node):
        return False
    reads = [load for load in reader.loads if load.buffer in node.outputs]
    if not node.has_fixed_size:
        if plan.target == "cpu" and _has_inner_loop(reader):  # alone, it takes many rows at once
            return False
        return {load.args[1:] for load in reads} == {node.indices} == {reader.indices}
    if plan.target == "cuda" and sizes.is_large(graph) and _is_first_half_of_a_halving(node, reader, reads):
        return True
    if any(
        ex.distance(*pair) is None
        for load in reads
        for pair in zip(load.args[1:], reader.indices, strict=True)
    ):
        return False

    is_read_once = len({load.args[1:] for load in reads}) == 1
    if plan.target == "cpu":
        return is_read_once
    # A GPU computes far faster than it stores, so many outputs are cheaper worked out twice than kept.
    if len(node.outputs) >= 4 and len(reads) <= 2 * len(node.outputs):
        return True
    computed = {output for other in graph.frame_nodes if other is not node for output in other.outputs}
    return is_read_once and not (_is_heavy(node) and not computed.isdisjoint(reader.inputs))


def _is_first_half_of_a_halving(node: Node, reader: Node, reads: Sequence[Expr]) -> bool:
    """As in a pyramid. The two cannot share a tile, but a thread's outputs share what it works out."""
    if not is_picture(node) or not is_picture(reader) or node.size <= sizes.SMALL or _is_heavy(node):
        return False
    y, x = reader.indices
    places = [load.args[2].args[0] if load.args[2].op == "mirror" else load.args[2] for load in reads]
    is_halved = all(linear.terms_of(at).get(x) == 2 for at in places)
    return is_halved and len(reads) <= FEW_TAPS and all(load.args[1] is y for load in reads)


def _has_inner_loop(node: Node) -> bool:
    return bool(node.indices) and any(expr.op == "fold" for expr in ex.walk(node.values))


def _is_heavy(node: Node) -> bool:
    return _has_inner_loop(node) or operations(node.values) > LIGHT

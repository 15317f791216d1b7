"""Intermediates never leave the chip.

A Map that only feeds the same element of another becomes part of its formula. The nodes that remain share
a kernel, which saves their launches, and their buffers move next to the cores.

CUDA: one block takes a frame through every node, with barriers between them and buffers in shared memory.
A Map too large for one block keeps a kernel of its own. The price is that a lone frame uses one
multiprocessor, so this wants `batch` after it. CPU: one function, working down large frames in strips.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from gpuvision.backends.cuda.memory import SHARED_BYTES, elements_on_chip, shared_layout
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.nodes import Graph, Map, Node
from gpuvision.graph.plan import BLOCK_ELEMENTS, NotApplicable, Plan, is_image_map
from gpuvision.graph.rewriting import inline
from gpuvision.graph.strips import strips
from gpuvision.workflow.choices import Choices

NEEDS = ()


def fuse(plan: Plan, choices: Choices) -> Plan:
    graph = plan.graph
    while pointwise := next((node for node in graph.frame_nodes if _feeds_one_element(node, graph)), None):
        assert isinstance(pointwise, Map)
        graph = inline(graph, pointwise)

    if plan.target == "cpu":
        groups = [group.nodes for group in strips(graph.frame_nodes) if group.is_cut]
        in_strips = frozenset(buffer for nodes in groups for buffer in graph.private_to(nodes))
        fused = replace(plan, graph=graph, kernels=(graph.frame_nodes,), on_chip=in_strips)
    else:
        by_kernel = groupby(graph.frame_nodes, lambda node: node if is_too_large_for_a_block(node) else None)
        fused = with_shared_memory(replace(plan, graph=graph), [tuple(nodes) for _, nodes in by_kernel])

    if len(fused.kernels) == len(plan.kernels):
        raise NotApplicable("no two kernels can be joined")
    return fused


def with_shared_memory(plan: Plan, kernels: Sequence[tuple[Node, ...]]) -> Plan:
    """These kernels, each with as many of its own buffers on chip as fit."""
    on_chip = [buffer for nodes in kernels for buffer in _that_fit(nodes, plan.graph.private_to(nodes))]
    return replace(plan, kernels=tuple(kernels), on_chip=frozenset(on_chip))


def is_too_large_for_a_block(node: Node) -> bool:
    return is_image_map(node) and node.size > BLOCK_ELEMENTS


def _feeds_one_element(node: Node, graph: Graph) -> bool:
    """Whether each element is read once, by one Map, so that inlining repeats no work."""
    readers = {reader for output in node.outputs for reader in graph.readers(output)}
    if not isinstance(node, Map) or len(readers) != 1 or not isinstance(reader := readers.pop(), Map):
        return False
    if node.outputs[0].counts_rows:
        return False
    places = {load.args[1:] for load in reader.loads if load.detail in node.outputs}
    if len(places) != 1 or len(node.indices) != len(reader.indices):
        return False
    if not node.has_fixed_size:
        return places.pop() == node.indices == reader.indices
    return all(
        ex.distance(at, index) is not None for at, index in zip(places.pop(), reader.indices, strict=True)
    )


def _that_fit(nodes: Sequence[Node], buffers: list[Buffer]) -> list[Buffer]:
    """Small buffers go first: they are touched most for their size. The rest stay in global memory."""
    chosen: list[Buffer] = []
    for buffer in sorted(buffers, key=lambda buffer: elements_on_chip(buffer) * buffer.dtype.itemsize):
        if shared_layout(nodes, [*chosen, buffer])[0].nbytes <= SHARED_BYTES:
            chosen.append(buffer)
    return chosen

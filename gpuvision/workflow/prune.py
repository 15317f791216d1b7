"""Skip work that cannot change the result.

Three kinds go: fields and images that no result depends on; pixels that nothing reads, such as a filter's
output outside a later crop; and the labelling of empty rows (CPU) and empty frames (CUDA). All three are
proved from the graph, never guessed from sample frames, so the answer is the same on any input.

It costs nothing, and gains nothing where every field and pixel is used.
"""

from dataclasses import replace

from gpuvision.graph import expressions as ex
from gpuvision.graph.nodes import Graph, Map, Node, Regions
from gpuvision.graph.plan import NotApplicable, Plan, is_image_map
from gpuvision.graph.rewriting import without_unused
from gpuvision.lower.reach import box_read

NEEDS = ()


def prune(plan: Plan) -> Plan:
    graph = _without_unread_pixels(without_unused(plan.graph))
    skips_empty = any(isinstance(node, Regions) for node in graph.frame_nodes)
    if not skips_empty and _extent(graph) == _extent(plan.graph):
        raise NotApplicable("every value and pixel is used")
    return replace(plan.with_graph(graph), skips_empty=skips_empty)


def _without_unread_pixels(graph: Graph) -> Graph:
    """From the results backwards, shrink each Map to the box that the nodes after it read."""
    later: list[Node] = []
    for node in reversed(graph.nodes):
        reads = [load for reader in later for load in reader.loads if load.buffer in node.outputs]
        if isinstance(node, Map) and is_image_map(node) and reads:
            box = tuple(
                ex.index(*ends, at.loop) for at, ends in zip(node.indices, box_read(reads), strict=True)
            )
            node = replace(node, indices=box, values=ex.substitute(node.values, node.indices, box))
        later.append(node)
    return replace(graph, nodes=tuple(reversed(later)))


def _extent(graph: Graph) -> list[tuple[int, int]]:
    return [(node.size, len(node.outputs)) for node in graph.frame_nodes]

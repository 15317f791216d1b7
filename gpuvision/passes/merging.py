"""Fewer passes over an image, since each one costs a trip through memory."""

import math
from collections.abc import Hashable
from dataclasses import replace

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.names import Names
from gpuvision.graph.nodes import Graph, Map, Node, Procedure, Reduce, Scan, is_picture, reads_whole
from gpuvision.graph.plan import BLOCK_ELEMENTS

SHRINKS_BY = 16  # a Map whose image is this many times its own size is a reduction, and not a filter


def with_terms_stored(graph: Graph) -> Graph:
    """A reduction of a formula of filters reads that formula as one image, which the filters then join."""
    names, nodes = Names(buffer.name for buffer in graph.buffers), list[Node]()
    filters = {
        node.outputs[0] for node in graph.frame_nodes if is_picture(node) and node.values[0].op != "fold"
    }
    for node in graph.nodes:
        own = [image for image in node.inputs if image in filters and graph.readers(image) == [node]]
        nodes += _after_its_term(node, names, sum(image.nbytes for image in own)) if own else [node]
    return replace(graph, nodes=tuple(nodes))


def _after_its_term(node: Node, names: Names, saved: int) -> list[Node]:
    """If it takes whole images, each at the same place, and the term needs no more than the bytes `saved`."""
    fold = _as_map(node)[1][0] if isinstance(node, Map | Reduce) and node.has_fixed_size else ex.FALSE
    if fold.op != "fold":
        return [node]
    term = fold.args[0].args[0] if fold.args[0].op == "cast" else fold.args[0]
    parts = [part for part in ex.walk([term], lambda e: () if e.op == "load" else e.args) if part.loops]
    reads = [part for part in parts if part.op in ("load", "index")]
    if term in reads or len({read.args[1:] for read in reads}) != 1 or len(reads[0].args) != 3:
        return [node]
    axes = tuple(at.high + 1 for at in reads[0].args[1:])
    image = Buffer(names.new(f"{node.name}_term"), term.dtype, axes, term.low, term.high)
    taken = math.prod(at.high + 1 - at.low for at in (*_as_map(node)[0], *fold.args[1:]))
    if image.nbytes > saved or taken < image.size or any(at.low for at in reads[0].args[1:]):
        return [node]
    own = ex.own_indices(axes)
    formula = ex.replaced([term], {read: ex.load(read.buffer, own) for read in reads})
    values = ex.replaced(node.values, {term: ex.load(image, reads[0].args[1:])})
    return [Map(own, formula, (image,)), replace(node, values=values)]


def reductions_together(graph: Graph, with_reduces: bool) -> Graph:
    """Sums and searches of the same large image, such as its mean and deviation, share one pass over it.

    They become one Map, so a GPU keeps its Reduces: a Map of one element would be one thread's work.
    """
    alike: dict[Hashable, list[Node]] = {}
    for node in graph.nodes:
        can_share = with_reduces or not isinstance(node, Reduce)
        alike.setdefault((can_share and _pass_of(node)) or node, []).append(node)

    def together(nodes: list[Node]) -> Node:
        own, folds = _as_map(nodes[0])[0], [_as_map(node)[1][0] for node in nodes]
        loops = folds[0].args[1:]
        shared = [ex.fold(f.kind, ex.substitute(f.args[:1], f.args[1:], loops)[0], loops) for f in folds]
        return Map(own, (*shared,), tuple(node.outputs[0] for node in nodes))

    return replace(graph, nodes=tuple(together(nodes) if nodes[1:] else nodes[0] for nodes in alike.values()))


def _pass_of(node: Node) -> Hashable:
    """What two nodes share if they can be one pass, or None if it is no reduction of a large image."""
    pixels = max((buffer.size for buffer in node.inputs if not buffer.rows), default=0)
    reduces = isinstance(node, Reduce) or (type(node) is Map and pixels > SHRINKS_BY * node.size)
    if not reduces or pixels <= BLOCK_ELEMENTS:
        return None
    own, (fold, *others) = _as_map(node)
    if others or fold.op != "fold":
        return None
    return own, node.outputs[0].axes, tuple(at.args for at in fold.args[1:]), frozenset(node.inputs)


def _as_map(node: Node) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
    return ((), (node.fold,)) if isinstance(node, Reduce) else (node.indices, node.values)


def without_last_copies(graph: Graph) -> Graph:
    """An image that is only copied to a result is written there in the first place."""
    nodes = list(graph.nodes)
    for copy in (node for node in graph.nodes if is_picture(node) and len(node.outputs) == 1):
        (read,), (result,) = copy.values, copy.outputs
        if (
            result in graph.results.values()
            and reads_whole(read, copy.indices)
            and read.dtype == result.dtype
        ):
            maker = next((node for node in graph.frame_nodes if node.outputs == (read.buffer,)), None)
            if isinstance(maker, Map | Scan | Procedure) and graph.readers(read.buffer) == [copy]:
                nodes[nodes.index(maker)] = replace(maker, outputs=(result,))
                nodes.remove(copy)
    return replace(graph, nodes=tuple(nodes))

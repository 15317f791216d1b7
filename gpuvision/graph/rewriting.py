"""Tools for stages that turn a graph into another with the same results."""

from collections.abc import Callable
from dataclasses import replace

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Call, Delay, Graph, Map, Node, Reduce, ReduceBy, Regions


def without_unused(graph: Graph) -> Graph:
    """Drop every node, and every output of a node, that no result depends on, now or in a later frame."""
    needed = {*graph.results.values(), *(call.outputs[0] for call in graph.in_order_calls)}
    kept: list[Node] = []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(only(node, needed))
            needed.update(kept[-1].inputs)
    return replace(graph, nodes=tuple(reversed(kept)))


def only(node: Node, needed: set[Buffer]) -> Node:
    """A node with no other outputs, as far as its kind allows."""
    places = [place for place, output in enumerate(node.outputs) if output in needed]

    def some(items: tuple) -> tuple:
        return tuple(items[place] for place in places)

    if isinstance(node, Map | Delay):
        return replace(node, values=some(node.values), outputs=some(node.outputs))
    if isinstance(node, ReduceBy):
        values = (*some(node.values), node.values[-1])
        return replace(node, values=values, outputs=some(node.outputs), kinds=some(node.kinds))
    if isinstance(node, Regions) and node.outputs[-1] not in needed:
        return replace(node, outputs=node.outputs[:5])
    return node


def inline(graph: Graph, producer: Node) -> Graph:
    """Put a Map's formulas in the place of every read of it."""
    formulas = dict(zip(producer.outputs, producer.values, strict=True))

    def rule(expr: Expr) -> Expr:
        if expr.op == "load" and expr.buffer in formulas:
            return ex.substitute([formulas[expr.buffer]], producer.indices, expr.args[1:])[0]
        return expr

    others = [node for node in graph.nodes if node is not producer]
    nodes = [node if formulas.keys().isdisjoint(node.inputs) else node.transformed(rule) for node in others]
    return replace(graph, nodes=tuple(nodes))


def rewrite(graph: Graph, rule: Callable[[Expr], Expr]) -> Graph:
    """Pass every expression through `rule`. Buffers narrow where that tightens their range."""
    narrowed: dict[Buffer, Buffer] = {}
    keep_their_type = {b for node in graph.nodes if isinstance(node, Call) for b in node.arguments}
    keep_their_type.update(graph.results.values())

    def with_narrowed_loads(expr: Expr) -> Expr:
        if expr.op == "load" and expr.buffer in narrowed:
            expr = ex.load(narrowed[expr.buffer], expr.args[1:])
        return rule(expr)

    nodes = []
    for node in graph.nodes:
        node = node.transformed(with_narrowed_loads)
        if isinstance(node, Map | Reduce):
            values = (node.fold,) if isinstance(node, Reduce) else node.values
            for output, value in zip(node.outputs, values, strict=True):
                if value.is_integer and not output.counts_rows and output not in keep_their_type:
                    narrowed[output] = replace(output, dtype=value.dtype, low=value.low, high=value.high)
            node = replace(node, outputs=tuple(narrowed.get(output, output) for output in node.outputs))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))

"""Compile for this input.

Parameters become constants. The compiler can then drop the branches that they switch off, fold the
arithmetic on them, and hold sums in narrower types, because it knows how large they can get.

The price is a compile for each set of values. If a frozen parameter changes, the program falls back to the
general one, so the answer is always right. It gains little where parameters are only thresholds.
"""

from dataclasses import replace

import numpy as np

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer, Rows
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Call, Regions, Select
from gpuvision.graph.parameter_block import ParameterBlock
from gpuvision.graph.plan import NotApplicable, Plan
from gpuvision.graph.rewriting import rewrite, without_unused
from gpuvision.language.values import known_buffer

NEEDS = ("prune",)


def specialize(plan: Plan) -> Plan:
    graph = plan.graph
    frozen = {
        name: np.array(plan.parameters[name]) for name, b in graph.parameters.items() if graph.readers(b)
    }
    if not frozen:
        raise NotApplicable("the pipeline has no parameter to freeze")

    # Whatever follows from the parameters alone is known too, apart from tables, which keep their own axis,
    # and what a user's function gives, which may be something else in the next run.
    unknown, nodes = set[Buffer](), []
    for node in graph.setup_nodes:
        if isinstance(node, Call) or not unknown.isdisjoint(node.inputs):
            unknown.update(node.outputs)
        else:
            nodes.append(node)
    settled = replace(graph, nodes=tuple(nodes))
    of_tables = {b for node in graph.nodes if isinstance(node, Regions | Select) for b in node.outputs}
    known = {
        buffer: _known(buffer, contents)
        for buffer, contents in ParameterBlock(settled, plan.parameters).contents.items()
        if buffer not in of_tables and not any(isinstance(axis, Rows) for axis in buffer.axes)
    }

    def freeze(expr: Expr) -> Expr:
        return (
            ex.load(known[expr.buffer], expr.args[1:]) if expr.op == "load" and expr.buffer in known else expr
        )

    return replace(plan.with_graph(without_unused(rewrite(graph, freeze))), frozen=frozen)


def _known(buffer: Buffer, contents: np.ndarray) -> Buffer:
    if contents.shape != buffer.shape:  # pruning left some of it unwritten, and nothing reads that
        contents = np.pad(
            contents, [(0, n - have) for n, have in zip(buffer.shape, contents.shape, strict=True)]
        )
    return known_buffer(
        buffer.name, contents.clip(buffer.low, buffer.high) if buffer.dtype.kind in "iu" else contents
    )

"""The arithmetic of a table's rows in a Map of its own, where it fills vectors. Crowded frames gain most."""

from dataclasses import replace

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.names import Names
from gpuvision.graph.nodes import Map, Node, ReduceBy, reads_whole

FEW_TERMS = 3  # with fewer, storing them costs more than vectors gain


def terms_first(node: Node, names: Names) -> list[Node]:
    """A table's rows go one at a time to their bins, or through an inner loop. Their arithmetic need not."""
    if not isinstance(node, Map | ReduceBy) or node.has_fixed_size or len(node.indices) > 1:
        return [node]
    parts, formulas = list(ex.walk(node.values)), [e for e in node.values if e.op != "load"]
    if isinstance(node, Map):
        has_loop = any(part.op == "fold" for part in parts)
        formulas = [part for part in parts if has_loop and part.op in ("quotient", "remainder")]
    formulas = [e for e in formulas if e.loops == node.indices[0].loops and e.reads_memory]
    columns = [load for load in ex.loads(formulas) if load.loops]
    if (
        len(formulas) < FEW_TERMS
        or not columns
        or not all(reads_whole(each, node.indices) for each in columns)
    ):
        return [node]
    axes = columns[0].buffer.axes
    terms = {e: Buffer(names.new(f"{node.name}_term"), e.dtype, axes, e.low, e.high) for e in formulas}
    values = ex.replaced(node.values, {e: ex.load(buffer, node.indices) for e, buffer in terms.items()})
    return [Map(node.indices, (*terms,), (*terms.values(),)), replace(node, values=values)]

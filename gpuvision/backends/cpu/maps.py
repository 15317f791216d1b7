"""A Map's loops: a vector at a time along each row, or where that does not suit it, an element at a time."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from gpuvision.backends.common.writer import index_names
from gpuvision.backends.cpu import reads
from gpuvision.backends.cpu.lookups import find_lookups, write_with_lookups
from gpuvision.backends.cpu.vectors import VectorWriter
from gpuvision.graph import expressions as ex
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Node
from gpuvision.graph.windows import is_fixed

Rows = tuple[Expr, Expr]  # [top, bottom)


def write_map(writer: VectorWriter, node: Node, strip: Rows | None) -> None:
    if not node.indices:
        return writer.store(node.outputs, ex.const(0), node.values)
    (*outer, x), values, shape = node.indices, node.values, node.outputs[0].shape
    if strip and not outer:
        x = ex.index(*strip, x.detail)
    may_look_up = writer.uses_vectors and outer and is_fixed(x)
    if may_look_up and find_lookups(values, x) and not writer.lanes_for(x, values):
        return write_with_lookups(
            writer, node.outputs, node.indices, values, over(writer, node, outer, strip)
        )
    row = ex.flat_offset([*outer, ex.const(0)], shape)
    # A row of 100 pixels fills vectors badly, and a whole image of them well.
    is_whole = writer.uses_vectors and outer and not strip and x.args[1] is ex.const(shape[-1])
    if is_whole and (found := reads.as_one_row(outer[-1], x, values)):
        (x, values), outer = found, outer[:-1]
        row = ex.flat_offset([*outer, ex.const(0), ex.const(0)], shape)
    with over(writer, node, outer, strip):
        writer.row(node.outputs, row, x, values, index_names(node.indices)[-1])


def over(
    writer: VectorWriter, node: Node, indices: Sequence[Expr], strip: Rows | None
) -> AbstractContextManager:
    """Loops over the node's first indices, within the strip."""
    if strip and indices:
        indices = [ex.index(*strip, indices[0].detail), *indices[1:]]
    return writer.loops(indices, index_names(node.indices)[: len(indices)])

"""A histogram, as the steps that a CPU does fastest."""

from dataclasses import replace

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Axis, Buffer, Rows, count_buffer
from gpuvision.graph.names import Names
from gpuvision.graph.nodes import Map, Node, ReduceBy

FEW_OPERATIONS = 5  # with fewer, storing them costs more than vectors gain
COPIES = 4  # of a histogram


def in_steps(node: Node, names: Names) -> list[Node]:
    """A histogram counts one pixel at a time. So its bins are worked out first, where that is much work.

    And neighbours count in different copies of it, since equal pixels would each wait for the one before.
    """
    if (
        not isinstance(node, ReduceBy)
        or not node.has_fixed_size
        or node.kinds != ("sum",)
        or len(node.indices) != 2
    ):
        return [node]
    (term, bin_of), (counts,), before = node.values, node.outputs, list[Node]()
    if sum(bool(expr.loops) and expr.reads_memory for expr in ex.walk([bin_of])) > FEW_OPERATIONS:
        axes = tuple(at.high + 1 for at in node.indices)
        bins = Buffer(names.new(f"{node.name}_bin"), bin_of.dtype, axes, bin_of.low, bin_of.high)
        before, bin_of = [Map(node.indices, (bin_of,), (bins,))], ex.load(bins, node.indices)
    if counts.size * COPIES > node.size // 4 or bin_of.magnitude > 2**60:
        return [*before, replace(node, values=(term, bin_of))]
    axis: Axis = counts.size * COPIES
    if counts.rows:
        axis = Rows(count_buffer(names.new("copied_bins"), counts.size * COPIES))
        before.append(Map((), (node.bins * COPIES,), (axis.count,)))
    copies = replace(counts, name=names.new(f"{node.name}_copies"), axes=(axis,))
    place = bin_of * COPIES + (node.indices[-1] & (COPIES - 1))
    (each,) = ex.own_indices(counts.axes)
    parts = [ex.load(copies, [each * COPIES + k]) for k in range(COPIES)]
    total = ex.clamped(sum(parts[1:], parts[0]), counts.low, counts.high)
    return [
        *before,
        replace(node, values=(term, place), outputs=(copies,)),
        Map((each,), (total,), (counts,)),
    ]

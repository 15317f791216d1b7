"""Work that a CPU does better in a Map of its own. Each function gives the nodes to replace one."""

from dataclasses import replace
from functools import partial, reduce

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Axis, Buffer, Rows, count_buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.names import Names
from gpuvision.graph.nodes import Map, Node, ReduceBy, is_window_fold, reads_whole

FEW_OPERATIONS, FEW_TERMS = 6, 3  # with fewer, storing them costs more than vectors gain
COPIES = 4  # of a histogram


def long_sums(node: Node, names: Names) -> list[Node]:
    """A long inner loop in a Map of its own has all the registers, and may be known as a correlation."""
    if not isinstance(node, Map) or len(node.indices) < 2 or all(value.op == "fold" for value in node.values):
        return [node]
    loops, by_window = {at.loop for at in node.indices}, dict[tuple[Expr, ...], dict[Expr, Buffer]]()
    for fold in (e for e in ex.walk(node.values) if e.loops == loops and is_window_fold(e, node.indices[-1])):
        alike = by_window.setdefault(fold.args[1:], {})
        name = names.new(f"{node.name}_{fold.kind}")
        alike[fold] = Buffer(name, fold.dtype, node.outputs[0].axes, fold.low, fold.high)
    buffers = {fold: buffer for alike in by_window.values() for fold, buffer in alike.items()}
    rest = node.transformed(lambda expr: ex.load(buffers[expr], node.indices) if expr in buffers else expr)
    return [*(Map(node.indices, (*alike,), (*alike.values(),)) for alike in by_window.values()), rest]


def bins(node: Node, names: Names) -> list[Node]:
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
    if sum(bool(expr.loops) for expr in ex.walk([bin_of])) > FEW_OPERATIONS:
        axes = tuple(at.high + 1 for at in node.indices)
        bins = Buffer(names.new(f"{node.name}_bin"), bin_of.dtype, axes, bin_of.low, bin_of.high)
        before, bin_of = [Map(node.indices, (bin_of,), (bins,))], ex.load(bins, node.indices)
    if counts.size * COPIES > node.size // 4 or max(-bin_of.low, bin_of.high) > 2**60:
        return [*before, replace(node, values=(term, bin_of))]
    axis: Axis = counts.size * COPIES
    if counts.rows:
        axis = Rows(count_buffer(names.new("copied_bins"), counts.size * COPIES))
        before.append(Map((), (node.bins * COPIES,), (axis.count,)))
    copies = replace(counts, name=names.new(f"{node.name}_copies"), axes=(axis,))
    place = bin_of * COPIES + (node.indices[-1] & (COPIES - 1))
    (each,) = ex.own_indices(counts.axes)
    parts = [ex.load(copies, [each * COPIES + k]) for k in range(COPIES)]
    total = ex.clamped(reduce(partial(ex.apply, "add"), parts), counts.low, counts.high)
    return [
        *before,
        replace(node, values=(term, place), outputs=(copies,)),
        Map((each,), (total,), (counts,)),
    ]


def terms(node: Node, names: Names) -> list[Node]:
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

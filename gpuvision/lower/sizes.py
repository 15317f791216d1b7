"""How much of a GPU a node can use."""

import math

from gpuvision.graph import expressions as ex
from gpuvision.graph import plan
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Graph, Map, Node, Reduce, ReduceBy, Regions, Scan, Select

SMALL = 2048  # elements; one block does this many in less time than a launch takes
LONG_LOOP = 256  # terms


def is_long(elements: int) -> bool:
    return elements > plan.BLOCK_ELEMENTS


def is_large(graph: Graph) -> bool:
    """Whether one block would take far longer over a frame than several launches of the whole grid."""
    return any(node.has_fixed_size and is_long(_elements(node)) for node in graph.frame_nodes)


def needs_the_grid(node: Node) -> bool:
    """Beside large images, whether a node is worth launches of its own."""
    lengths = [output.high if output.counts_rows else output.size for output in node.outputs]
    if is_long(max(_elements(node), *lengths)):
        return True
    return not isinstance(node, Reduce | ReduceBy | Regions | Select) and threads_wanted(node) > SMALL


def threads_wanted(node: Node) -> int:
    if isinstance(node, Scan):
        lines = node.size // (node.indices[node.axis].high + 1)
        return 32 * lines if node.axis == len(node.indices) - 1 else lines
    return 32 * node.size if loops_for_warps(node) else node.size


def loops_for_warps(node: Node) -> list[Expr]:
    """The inner loops of a Map that runs far along an image's rows, if a warp can share each one.

    One thread alone would fetch a new sector at every step. Only whole numbers may be taken in any order.
    """
    if type(node) is not Map or len(node.indices) != 1:
        return []
    outermost = ex.walk(node.values, lambda expr: () if expr.op == "fold" else expr.args)
    folds = [expr for expr in outermost if expr.op == "fold"]

    def suits_a_warp(fold: Expr) -> bool:
        term, *loops = fold.args
        is_along_rows = any(loops[-1].loop in at.loops for load in ex.loads([term]) for at in load.args[2:])
        is_long = len(loops) == 1 and loops[0].high - loops[0].low >= LONG_LOOP
        return is_long and is_along_rows and term.is_integer and not fold.kind.startswith("arg")

    return folds if all(map(suits_a_warp, folds)) else []


def _elements(node: Node) -> int:
    """The most that it writes or, counting its inner loops, reads of one buffer."""
    indices = (expr for expr in ex.walk(node.values) if expr.op == "index" and expr.args[1].op == "const")
    lengths = {at.loop: at.high + 1 - at.low for at in indices}
    reads = [
        min(math.prod(lengths.get(loop, 1) for loop in load.loops), load.buffer.size) for load in node.loads
    ]
    return max([node.size, *reads])

"""How much of a GPU a node can use."""

import math
from collections.abc import Sequence

from gpuvision.graph import expressions as ex
from gpuvision.graph import plan
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Graph, Map, Node, Reduce, ReduceBy, Regions, Scan, Select, reads_whole

SMALL = 2048  # elements; one block does this many in less time than a launch takes
WORTH_LAUNCHES = 8 * SMALL  # reads; even several launches, as a reduction or a selection takes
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
    reads = max(_elements(node), node.size * len(node.loads))
    if node.has_fixed_size and not isinstance(node, Regions) and reads > WORTH_LAUNCHES:
        return True
    return not isinstance(node, Reduce | ReduceBy | Regions | Select) and threads_wanted(node) > SMALL


def threads_wanted(node: Node) -> int:
    if isinstance(node, Scan):
        lines = node.size // (node.indices[node.axis].high + 1)
        return 32 * lines if node.axis == len(node.indices) - 1 else lines
    return 32 * node.size if loops_for_warps(node) else node.size


def images_read_in_order(node: Node) -> list[Buffer]:
    """The images that wide loads can take, if it reads each at its own element, and no other array."""
    loads = [load for load in node.loads if load.loops]
    is_in_order = node.has_fixed_size and all(reads_whole(load, node.indices) for load in loads)
    is_alike = len({load.dtype.itemsize for load in loads}) == 1
    return [load.buffer for load in loads] if is_in_order and is_alike and node.size > SMALL else []


def loops_for_warps(node: Node) -> list[Expr]:
    """The inner loops of a Map that runs far along an image's rows, if a warp can share each one.

    One thread alone would fetch a new sector at every step. Only whole numbers may be taken in any order.
    """
    if type(node) is not Map or not node.indices or _reads_along_rows(node.values, node.indices[1:][-1:]):
        return []
    outermost = ex.walk(node.values, lambda expr: () if expr.op == "fold" else expr.args)
    folds = [expr for expr in outermost if expr.op == "fold"]

    def suits_a_warp(fold: Expr) -> bool:
        term, *loops = fold.args
        is_along_rows = _reads_along_rows([term], loops)
        is_long = len(loops) == 1 and loops[0].high - loops[0].low >= LONG_LOOP
        return is_long and is_along_rows and term.is_integer and not fold.kind.startswith("arg")

    return folds if all(map(suits_a_warp, folds)) else []


def _reads_along_rows(values: Sequence[Expr], loops: Sequence[Expr]) -> bool:
    return any(at.loop in load.args[-1].loops for load in ex.loads(values) for at in loops)


def _elements(node: Node) -> int:
    """The most that it writes or, counting its inner loops, reads of one buffer."""
    indices = (expr for expr in ex.walk(node.values) if expr.op == "index" and expr.args[1].op == "const")
    lengths = {at.loop: at.high + 1 - at.low for at in indices}
    reads = [
        min(math.prod(lengths.get(loop, 1) for loop in load.loops), load.buffer.size) for load in node.loads
    ]
    return max([node.size, *reads])

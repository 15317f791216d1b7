"""How a CPU goes through a Map where plain loops would be slow, and which images it asks for early."""

from collections.abc import Sequence

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr, is_fixed
from gpuvision.graph.nodes import Map, Node, Reduce, is_picture
from gpuvision.graph.plan import Plan
from gpuvision.lower.launches import BandMap, LookupMap, SlidingMap
from gpuvision.lower.strips import slide_of
from gpuvision.lower.widths import lanes_for

LONGEST_ON_STACK = 2**17  # bytes of a row
CACHED = 2**19  # bytes of an image that stay in the cache from one step to the next
FAR_AHEAD = 13 * 1024  # bytes: about a strip, and for a loop down columns, a little to the right
NEAR_AHEAD = 4096  # for a loop so quick that more would crowd the nearest cache
OPERATIONS_A_LOOKUP = 8  # with fewer, the extra loops cost more than SIMD gains
MOST_LOOKUPS = 16
BAND = 4  # rows
MOST_READS = 64  # of a formula in bands, which is written five times over and so compiles more slowly
OPERATIONS_A_READ = 4  # with more, it does not wait on its reads


def with_its_loops(node: Node, plan: Plan) -> Node:
    if not plan.vectorized or not isinstance(node, Map) or len(node.indices) < 2:
        return node
    x, output = node.indices[-1], node.outputs[0]
    if (slide := slide_of(node)) and output.shape[-1] * output.dtype.itemsize <= LONGEST_ON_STACK:
        return SlidingMap(node.indices, node.values, node.outputs, slide)
    if (
        is_fixed(x)
        and x.high > x.low
        and (lookups := _lookups(node.values, x))
        and not lanes_for(x, node.values)
    ):
        return LookupMap(node.indices, node.values, node.outputs, (*lookups,))
    return BandMap(node.indices, node.values, node.outputs) if _gains_by_bands(node) else node


def in_bands(node: Node) -> tuple[Expr, list[Expr]]:
    """A band's first row, and the formulas for each of its rows in turn."""
    y = node.indices[0]
    first = ex.index(y.low, y.high + 2 - BAND, y.loop)
    return first, [value for row in range(BAND) for value in ex.substitute(node.values, [y], [first + row])]


def _gains_by_bands(node: Node) -> bool:
    y, x = node.indices[0], node.indices[-1]

    def reads(values: Sequence[Expr]) -> int:
        return sum(x.loop in load.loops for load in ex.loads(values))

    work, alone = (
        [e for e in ex.walk(node.values) if x.loop in e.loops and e.reads_memory],
        reads(node.values),
    )
    # A few reads of wide pixels wait on memory, which is quickest a row at a time.
    fewest = 3 + max((image.dtype.itemsize for image in node.inputs), default=0)
    is_mostly_reads = fewest <= alone <= MOST_READS and len(work) <= OPERATIONS_A_READ * alone
    if not (is_picture(node) and y.high - y.low >= BAND and is_mostly_reads) or any(
        e.op == "fold" for e in work
    ):
        return False
    banded = in_bands(node)[1]
    return reads(banded) <= BAND * alone * 2 / 3 and lanes_for(x, banded) > 0


def _lookups(values: Sequence[Expr], x: Expr) -> list[Expr]:
    """The reads that are worth a loop of their own, if any."""

    def jumps(at: Expr) -> bool:
        moving = [arg for arg in at.args if x.loop in arg.loops]
        if at.op == "add" and len(moving) == 1:
            return jumps(moving[0])  # a shift of the whole row still reads pixels side by side
        return x.loop in at.loops and at.reads_memory

    def is_lookup(load: Expr) -> bool:
        return any(map(jumps, load.args))

    work = [expr for expr in ex.walk(values) if x.loop in expr.loops]
    found = [expr for expr in work if expr.op == "load" and is_lookup(expr)]
    is_plain = all(load.args[0] is ex.TRUE and not any(map(is_lookup, ex.loads(load.args))) for load in found)
    is_worth_it = len(found) <= min(MOST_LOOKUPS, len(work) // OPERATIONS_A_LOOKUP)
    return found if is_plain and is_worth_it and all(expr.op != "fold" for expr in work) else []


def prefetched(nodes: Sequence[Node], plan: Plan) -> dict[Node, dict[Buffer, int]]:
    """By how many bytes. The processor fetches ahead by itself, until other passes break its stride.

    Nor does it quite keep up with a sum or a search.
    """
    given = {*plan.graph.frames, *plan.graph.results.values()}

    def is_far(image: Buffer) -> bool:
        return image in given or (image.nbytes > CACHED and image not in plan.on_chip)

    def passes(node: Node) -> int:
        return sum(each.has_fixed_size and each.size * 16 > node.size for each in nodes)

    def ahead(node: Node) -> int:
        reduces = isinstance(node, Reduce) or any(value.op == "fold" for value in node.values)
        if passes(node) > 1 or (reduces and any(load.is_float and load.loops for load in node.loads)):
            return FAR_AHEAD
        return NEAR_AHEAD if isinstance(node, Reduce) and len(node.inputs) == 1 else 0

    return {node: dict.fromkeys(filter(is_far, node.inputs + node.outputs), ahead(node)) for node in nodes}

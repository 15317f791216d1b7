"""Trade latency for throughput.

Many frames share one launch, so its fixed cost all but vanishes, and on a GPU every multiprocessor gets a
frame. The price is latency: a batch's first frame waits for its last to arrive.

CUDA: many frames a launch and a copy; a kernel is cut where it reads earlier frames' values.
CPU: many frames a call, with no Python between them.
It gains nothing on frames so large that one already outweighs the call.
"""

import math
from collections.abc import Sequence

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Delay, Node
from gpuvision.graph.plan import SCRATCH_BYTES, NotApplicable, Plan
from gpuvision.lower import sizes
from gpuvision.workflow.fuse import with_shared_memory
from gpuvision.workflow.overlap import with_streams

NEEDS = ()

# Frames in and results out. A call then costs about 1% of the work, and more would only add latency.
BYTES = {"cpu": 2**22, "cuda": 2**24}
MOST_FRAMES = 4096
MOST_FRAMES_IN_PYTHON = 64  # a user's function may be slow, and takes microseconds at the least
OPERATIONS = {"cpu": 2**28, "cuda": 2**34}  # a call cannot be interrupted, so it is kept well under a second
# A GPU's large tables start small and grow. One part in this many of their worst case is reckoned with.
TABLE_SHARE = 8
USUAL_ROWS = 32  # stands in for the length of a loop that depends on the frame


def batch(plan: Plan) -> Plan:
    if len(plan.graph.in_order_calls) > 1:
        raise NotApplicable("two gv.call steps may share an object, so they take each frame in turn")
    frames = plan.wanted.batch or worthwhile_frames(plan)
    if plan.target == "cuda" and plan.graph.lookback:
        kernels = [piece for nodes in plan.kernels for piece in _cut_at_history(nodes)]
        if len(kernels) > len(plan.kernels):
            plan = with_streams(with_shared_memory(plan, kernels))
    if len(plan.kernels) > 1:
        # On a CPU they should stay in cache, but the room for a gv.call's rows is mostly never touched.
        is_for_cache = plan.target == "cpu" and not plan.wanted.batch and not plan.graph.has_rows_from_calls
        room = BYTES["cpu"] if is_for_cache else SCRATCH_BYTES
        frames = min(frames, room // _bytes_between_kernels(plan))
    if frames <= 1:
        raise NotApplicable(
            "a batch of one frame is all that fits" if plan.wanted.batch else "one frame fills a call"
        )
    return plan.with_knobs(batch=frames)


def _cut_at_history(nodes: Sequence[Node]) -> list[tuple[Node, ...]]:
    """Blocks take frames in no order, so only a later kernel can read what another frame's block wrote."""
    kernels: list[tuple[Node, ...]] = [()]
    for node in nodes:
        delays = [earlier for earlier in kernels[-1] if isinstance(earlier, Delay)]
        must_wait = any(set(delay.outputs) & set(node.inputs) for delay in delays)
        if kernels[-1] and (must_wait or node.is_feedback or kernels[-1][-1].is_feedback):
            kernels.append(())
        kernels[-1] += (node,)
    return kernels


def _bytes_between_kernels(plan: Plan) -> int:
    kept = {
        *plan.graph.results.values(),
        *(b for nodes in plan.kernels for b in plan.graph.private_to(nodes)),
    }

    def nbytes(node: Node, output: Buffer) -> int:
        if isinstance(node, Delay):
            return output.nbytes // output.shape[0]
        grows = (
            plan.target == "cuda" and output.rows and sizes.is_long(output.shape[0]) and not plan.graph.calls
        )
        return output.nbytes // TABLE_SHARE if grows else output.nbytes

    return 1 + sum(nbytes(node, b) for node in plan.graph.frame_nodes for b in node.outputs if b not in kept)


def worthwhile_frames(plan: Plan, nbytes: int | None = None) -> int:
    graph = plan.graph
    moved = sum(buffer.nbytes for buffer in (*graph.frames, *graph.results.values()) if not buffer.rows)
    operations = sum(map(_operations, graph.frame_nodes))
    has_python = any(
        not (c.function.cuda if plan.target == "cuda" else c.is_compiled_into("cpu")) for c in graph.calls
    )
    most = MOST_FRAMES_IN_PYTHON if has_python else MOST_FRAMES
    return min((nbytes or BYTES[plan.target]) // moved, OPERATIONS[plan.target] // operations, most)


def _operations(node: Node) -> int:
    exprs = list(ex.walk(node.indices + node.values))
    lengths = {expr.loop: _usual_length(expr) for expr in exprs if expr.op == "index"}
    return sum(math.prod(lengths[loop] for loop in expr.loops) for expr in exprs)


def _usual_length(index: Expr) -> int:
    return index.high + 1 - index.low if index.args[1].op == "const" else USUAL_ROWS

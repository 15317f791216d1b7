"""Delay nodes as ordinary Maps, and the columns that a Procedure carries from frame to frame.

Each history is a ring of slots in memory that outlives the frame. Frame t is written to slot t % slots, so
nothing is ever moved, and running a frame twice does no harm. A CPU reads earlier frames of the same batch
where they lie, so of the frames themselves it keeps only a batch's last few. And where no frame can run
twice, it updates a running mean or sum in a single slot.
"""

from dataclasses import replace
from functools import cache

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Delay, Map, Node, Procedure, reads_whole
from gpuvision.graph.plan import Plan
from gpuvision.lower.builder import Builder
from gpuvision.lower.launches import FRAME_NUMBER, KeptForNextBatch, View
from gpuvision.lower.turns import MOST_AHEAD
from gpuvision.lower.widths import MOST_LANES


def without_delays(builder: Builder) -> dict[Node, Node]:
    """What each of the plan's nodes becomes."""
    plan = builder.plan
    delays = {b: node for node in plan.graph.frame_nodes if isinstance(node, Delay) for b in node.outputs}
    # Where each kernel finishes the batch before the next starts, the whole batch must fit as well.
    spare = plan.batch - 1 if len(plan.kernels) > 1 or plan.target == "cuda" else 0
    spare += MOST_AHEAD if plan.target == "cuda" and plan.launch == "persistent" else 0
    rings = {output: replace(output, axes=(output.shape[0] + spare, *output.shape[1:])) for output in delays}
    overwritten = [b for b, delay in delays.items() if _can_be_overwritten(delay, plan)]
    rings |= {output: replace(output, axes=output.shape[1:]) for output in overwritten}
    builder.rings += rings.values()

    in_place = {delay for delay in delays.values() if _can_be_read_in_place(delay, plan)}

    @cache
    def earlier_frame(history: Buffer, age: Expr) -> Buffer:
        ring, (frame,) = rings[history], delays[history].inputs
        if not age.number:
            return frame
        earlier = replace(frame, name=builder.names.new(f"earlier_{frame.name}"))
        age = ex.apply("min", age, FRAME_NUMBER)
        builder.views[earlier] = View(ring, _slot_at(ring, age) * frame.size, frame, age)
        return earlier

    def read_ring(expr: Expr) -> Expr:
        if expr.op != "load" or expr.buffer not in rings:
            return expr
        if delays[expr.buffer] in in_place:
            return ex.load(earlier_frame(expr.buffer, expr.args[1]), expr.args[2:])
        if expr.buffer in overwritten:
            return ex.load(rings[expr.buffer], expr.args[2:])
        return _read(rings[expr.buffer], delays[expr.buffer], *expr.args[1:])

    def slot(ring: Buffer, name: str, frame: Expr = FRAME_NUMBER) -> Buffer:
        start = ex.apply("remainder", frame, ring.shape[0]) * ring.row_size
        return builder.view(name, ring, ring.axes[1:], start)

    def carrying(node: Procedure) -> Procedure:
        slots = {}
        for old, new in node.carried:
            ring = replace(new, name=builder.names.new(f"{new.name}_ring"), axes=(2 + spare, *new.shape))
            builder.rings.append(ring)
            slots[old] = slot(ring, old.name, FRAME_NUMBER + (ring.shape[0] - 1))
            slots[new] = slot(ring, new.name)
        return replace(node, outputs=tuple(slots.get(output, output) for output in node.outputs))

    def lowered(node: Node) -> Node:
        node = node if rings.keys().isdisjoint(node.inputs) else node.transformed(read_ring)
        if isinstance(node, Delay):
            if node.outputs[0] in overwritten:
                return Map(node.indices, node.values, (rings[node.outputs[0]],))
            copy = node.indices, node.values, tuple(slot(rings[b], f"{b.name}_now") for b in node.outputs)
            return KeptForNextBatch(*copy, node.depth) if node in in_place else Map(*copy)
        return carrying(node) if isinstance(node, Procedure) else node

    return {node: lowered(node) for node in plan.graph.frame_nodes}


def _can_be_read_in_place(delay: Delay, plan: Plan) -> bool:
    """Whether it is of a frame, and is read at fixed ages. A table that overflows would cut a batch short."""
    graph, (value, *others) = plan.graph, delay.values
    if plan.target != "cpu" or plan.launch == "persistent" or graph.returned_columns or delay.starts_empty:
        return False
    ages = [load.args[1] for node in graph.nodes for load in node.loads if load.buffer in delay.outputs]
    is_frame = not others and reads_whole(value, delay.indices) and value.buffer in graph.frames
    return is_frame and all(age.op == "const" for age in ages)


def _can_be_overwritten(delay: Delay, plan: Plan) -> bool:
    """Whether one slot will do for feedback on a CPU. No frame, and no element, may be worked out twice."""
    graph, (kept, *others) = plan.graph, delay.outputs
    if plan.target != "cpu" or not delay.is_feedback or others or graph.returned_columns:
        return False
    kernel = next(nodes for nodes in plan.kernels if delay in nodes)
    later = [
        (node, load)
        for node in graph.nodes
        if node is not delay
        for load in node.loads
        if load.buffer is kept
    ]
    is_read_at_once = all(node in kernel and load.args[1].high == 0 for node, load in later)
    is_elementwise = all(not load.loops or load.args[-2:] == delay.indices for load in delay.loads)
    has_whole_vectors = len(delay.indices) == 2 and kept.shape[-1] % MOST_LANES == 0
    has_loops = any(expr.op == "fold" for expr in ex.walk(delay.values))
    return is_read_at_once and is_elementwise and has_whole_vectors and not has_loops


def _slot_at(ring: Buffer, age: Expr) -> Expr:
    slot = ex.apply("remainder", FRAME_NUMBER, ring.shape[0]) - age
    return ex.apply("where", ex.apply("lt", slot, 0), slot + ring.shape[0], slot)


def _read(ring: Buffer, delay: Delay, age: Expr, *indices: Expr) -> Expr:
    oldest = ex.apply("min", FRAME_NUMBER, delay.depth)
    found = ex.load(ring, [_slot_at(ring, ex.apply("min", age, oldest)), *indices])
    if len(delay.values) == 1 and delay.values[0].op == "const":  # as in `has_begun`
        (found,) = delay.values
    if not delay.starts_empty:
        return found
    return ex.apply("where", ex.apply("le", age, oldest), found, ex.const(0, found.dtype))

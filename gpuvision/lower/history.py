"""Delay nodes as ordinary Maps, and the columns that a Procedure carries from frame to frame.

Each history is a ring of slots in memory that outlives the frame. Frame t is written to slot t % slots, so
nothing is ever moved, and running a frame twice does no harm.
"""

from dataclasses import replace

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Delay, Map, Node, Procedure
from gpuvision.lower.builder import Builder
from gpuvision.lower.launches import FRAME_NUMBER
from gpuvision.lower.turns import MOST_AHEAD


def without_delays(builder: Builder) -> dict[Node, Node]:
    """What each of the plan's nodes becomes."""
    plan = builder.plan
    delays = {b: node for node in plan.graph.frame_nodes if isinstance(node, Delay) for b in node.outputs}
    # Where each kernel finishes the batch before the next starts, the whole batch must fit as well.
    spare = plan.batch - 1 if len(plan.kernels) > 1 or plan.target == "cuda" else 0
    spare += MOST_AHEAD if plan.target == "cuda" and plan.launch == "persistent" else 0
    rings = {output: replace(output, axes=(output.shape[0] + spare, *output.shape[1:])) for output in delays}
    builder.rings += rings.values()

    def read_ring(expr: Expr) -> Expr:
        is_history = expr.op == "load" and expr.buffer in rings
        return _read(rings[expr.buffer], delays[expr.buffer], *expr.args[1:]) if is_history else expr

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
            return Map(
                node.indices, node.values, tuple(slot(rings[b], f"{b.name}_now") for b in node.outputs)
            )
        return carrying(node) if isinstance(node, Procedure) else node

    return {node: lowered(node) for node in plan.graph.frame_nodes}


def _read(ring: Buffer, delay: Delay, age: Expr, *indices: Expr) -> Expr:
    slots, oldest = ring.shape[0], ex.apply("min", FRAME_NUMBER, delay.depth)
    slot = ex.apply("remainder", FRAME_NUMBER, slots) - ex.apply("min", age, oldest)
    slot = ex.apply("where", ex.apply("lt", slot, 0), slot + slots, slot)
    found = ex.load(ring, [slot, *indices])
    if not delay.starts_empty:
        return found
    return ex.apply("where", ex.apply("le", age, oldest), found, ex.const(0, found.dtype))

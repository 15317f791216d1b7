"""What the parts of lowering add to as they go."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import INT64, Axis, Buffer, limits
from gpuvision.graph.expressions import Expr
from gpuvision.graph.names import RESERVED, Names
from gpuvision.graph.nodes import Map, Node
from gpuvision.graph.plan import Plan
from gpuvision.lower import sizes
from gpuvision.lower.launches import SLOT, Arena, ReturnedTable, Routine, StopIf, View

MOST_ROWS = 2**31  # of a returned table, in a whole batch
MOST_GROWTH = 64  # a large table starts with room for one part in this many of its worst case
WORDS = np.dtype("uint32")


class Builder:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.names = plan, Names([*RESERVED, *(buffer.name for buffer in plan.graph.buffers)])
        self.views: dict[Buffer, View] = {}
        self.tables: list[ReturnedTable] = []
        self.rings: list[Buffer] = []
        self.call_arenas: list[Arena] = []
        self.own: set[Buffer] = set()  # scratch that the plan knows nothing of
        self.ring_frames: dict[Buffer, Buffer] = {}  # where a resident kernel copies each frame from
        self.on_chip: set[Buffer] = set()  # the part of it that must be in shared memory
        self.rooms: dict[Buffer, int] = {}
        self.is_large = sizes.is_large(plan.graph)
        self.growth = self.scratch("growth", INT64, high=MOST_GROWTH)
        self.first_frame = self.scratch("first_frame", INT64, high=2**61)

    def scratch(self, name: str, dtype: np.dtype, *axes: Axis, high: int | None = None) -> Buffer:
        low, high = limits(dtype) if high is None else (0, high)
        self.own.add(buffer := Buffer(self.names.new(name), dtype, axes, low, high))
        return buffer

    def like(self, name: str, values: Expr | Buffer, *axes: Axis) -> Buffer:
        self.own.add(buffer := Buffer(self.names.new(name), values.dtype, axes, values.low, values.high))
        return buffer

    def shared(self, name: str, values: Buffer, *axes: int) -> Buffer:
        self.on_chip.add(buffer := self.like(name, values, *axes))
        return buffer

    def room_of(self, count: Buffer) -> Expr:
        """How many rows of this table fit. A user's step cannot skip a frame, so before one they all do."""
        before_calls = {buffer for call in self.plan.graph.calls for buffer in call.inputs}
        for node in reversed(self.plan.graph.frame_nodes):
            before_calls.update(() if before_calls.isdisjoint(node.outputs) else node.inputs)
        if not sizes.is_long(count.high) or count in before_calls:
            return ex.const(count.high)
        self.rooms[count] = -(-count.high // MOST_GROWTH)
        return ex.load(self.growth) * self.rooms[count]

    def view(self, name: str, whole: Buffer, axes: tuple[Axis, ...], start: Expr) -> Buffer:
        buffer = replace(whole, name=self.names.new(name), axes=axes)
        self.views[buffer] = View(whole, start)
        return buffer

    def with_room_for_rows(self, node: Node) -> Iterator[Node]:
        """A returned table's columns go wherever there is room, so the frame first claims some."""
        table, plan = node.outputs[0].rows, self.plan
        if table is None or node.outputs[0] not in plan.graph.results.values():
            yield node
            return
        room, used, rows, first_row, claimed = (
            self.scratch(f"{table.count.name.removesuffix('_count')}_{part}", INT64, high=MOST_ROWS)
            for part in ("room", "used", "rows", "first_row", "claimed")
        )
        self.tables.append(ReturnedTable(table.count, node.outputs, room, used, rows, first_row))
        count = ex.load(table.count)
        if plan.launch == "persistent":
            yield Map((), (SLOT * ex.load(room),), (claimed,))
            end = count
        else:
            yield Routine.of("claim_rows", count, used, claimed, writes=(claimed, used))
            end = ex.load(claimed) + count
        first, overflows, indices = ex.load(claimed), ex.apply("gt", end, ex.load(room)), node.indices
        if plan.target == "cpu" or plan.launch == "persistent":
            yield Map((), (count,), (rows,))
            yield StopIf((), (overflows,), ())
        else:  # other blocks cannot be stopped, so the frame writes no rows and the host sees why
            yield Map((), (count, first), (rows, first_row))
            indices = (ex.index(0, ex.apply("where", overflows, 0, count), indices[0].loop), *indices[1:])
        outputs = [self.view(f"{c.name}_rows", c, c.axes, first * c.row_size) for c in node.outputs]
        yield Map(indices, node.values, tuple(outputs))

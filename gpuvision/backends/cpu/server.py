"""The resident worker on the CPU: the generated kernel polls the ring itself."""

from typing import Any

from gpuvision.backends.common.results import Collector, Result
from gpuvision.backends.cpu.runner import CpuRunner
from gpuvision.kernels.ring import Ring, host_bytes


class CpuServer:
    def __init__(self, runner: CpuRunner, slots: int) -> None:
        graph = runner.plan.graph
        self.runner = runner
        self.ring = Ring(graph.frames, graph.parameter_layout.stride, slots, host_bytes)
        self.workspace = runner.new_workspace(slots)
        self.history = runner.new_history()
        self.results = Collector(graph, slots)
        for table in runner.lowered.tables:
            self.results.arrays[table.count][:] = 0

    def serve(self) -> bool:
        (kernel,), (arguments,) = self.runner.kernels, self.runner.arguments
        given: dict[Any, Any] = dict(zip(self.runner.plan.graph.frames, self.ring.frames, strict=True))
        given |= {"parameters": self.ring.packed_parameters, "history": self.history, "ring": self.ring.words}
        return not kernel(*map((given | self.results.arrays | self.workspace.arenas).get, arguments))

    def make_room(self) -> None:
        self.workspace.rows.grow(self.workspace.rows.lacking(self.results.arrays))

    def collect(self, first: int, stop: int) -> Result:
        slots = self.ring.unbroken(first, stop)
        found = Collector(self.runner.plan.graph, slots.stop - slots.start)
        return self.workspace.rows.unpack(self.results.arrays, slots, found).result("cpu")

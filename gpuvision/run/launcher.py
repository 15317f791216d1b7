"""Serves a ring with a plan that is not persistent: Python waits for frames, and feeds them to an engine."""

from collections import OrderedDict
from typing import Any

from gpuvision.backends.common.frames import Frames
from gpuvision.backends.common.results import Result
from gpuvision.backends.executable import Executable
from gpuvision.graph.parameter_block import ParameterBlock
from gpuvision.kernels.ring import FINISHED, ROOM, TAKEN, Ring, host_bytes
from gpuvision.run.engine import Engine
from gpuvision.run.in_order import InOrder
from gpuvision.run.launched import Launched

PAUSE_NS = 5_000_000  # once the camera has been quiet this long, a part of a batch is launched
FEEDS_A_RING = 4  # no slot of a feed is free until all are, so a feed leaves the camera room


class Launcher:
    """With a `first_half`, only that is launched, and the CPU does what needs every earlier frame."""

    def __init__(
        self,
        whole: Executable,
        first_half: Executable | None,
        parameters: ParameterBlock,
        slots: int,
        functions: Any,
    ) -> None:
        self.plan, self.functions = whole.plan, functions
        self.launched = Launched(first_half or whole, parameters)
        self.in_order: InOrder | None = None
        if first_half and whole.plan.halves:
            self.in_order = InOrder(lambda: self.launched, whole.plan.halves, {}, whole.backend)
        self.ring = Ring(self.plan.graph.frames, self.plan.graph.parameter_layout.stride, slots, host_bytes)
        self.finished: OrderedDict[int, Result] = OrderedDict()  # by each one's first frame

    def serve(self) -> bool:
        """A feed has a fixed cost. Feeding all that waits spreads it most just when the stream is behind."""
        ring, batch = self.ring, self.plan.batch
        most_batches = max(ring.words.item(ROOM) // FEEDS_A_RING // batch, self.plan.lanes)
        while waiting := self.functions.wait_for_batch(ring.words, batch, PAUSE_NS):
            first = ring.words.item(FINISHED)
            slots = ring.unbroken(first, first + (min(waiting // batch, most_batches) * batch or waiting))
            count, parameters = ring.with_same_parameters(slots)
            frames = [Frames(each[slots][:count], is_checked=True) for each in ring.frames]
            self.finished[first] = self._engine_with(parameters).feed(frames)
            while next(iter(self.finished)) < ring.words[TAKEN]:
                self.finished.popitem(last=False)
            self.functions.finish(ring.words, count)
        return True

    def _engine_with(self, parameters: ParameterBlock) -> Engine:
        if self.in_order is None:
            self.launched.parameters = parameters
        elif self.in_order.parameters is not parameters.values:
            self.in_order.parameters = parameters.values
            self.launched.parameters = self.launched.executable.parameter_block(parameters.values)
        return self.in_order or self.launched

    def make_room(self) -> None:
        """The runner makes its own."""

    def collect(self, first: int, stop: int) -> Result:
        return self.finished[first]

"""Serves a ring with a plan that is not persistent: Python waits for frames, and feeds them to an engine."""

from collections import OrderedDict
from typing import Any

from gpuvision.backends.common.frames import Frames
from gpuvision.backends.common.results import Result
from gpuvision.kernels.ring import FINISHED, ROOM, TAKEN, Ring, host_bytes
from gpuvision.run.launched import Launched

PAUSE_NS = 5_000_000  # once the camera has been quiet this long, a part of a batch is launched
FEEDS_A_RING = 4  # no slot of a feed is free until all are, so a feed leaves the camera room


class Launcher:
    def __init__(self, engine: Launched, slots: int, functions: Any) -> None:
        self.engine, self.plan, self.functions = engine, engine.executable.plan, functions
        self.ring = Ring(self.plan.graph.frames, self.plan.graph.parameter_layout.stride, slots, host_bytes)
        self.finished: OrderedDict[int, Result] = OrderedDict()  # by each one's first frame

    def serve(self) -> bool:
        """A feed has a fixed cost. Feeding all that waits spreads it most just when the stream is behind."""
        ring, batch = self.ring, self.plan.batch
        most_batches = max(ring.words.item(ROOM) // FEEDS_A_RING // batch, self.plan.lanes)
        while waiting := self.functions.wait_for_batch(ring.words, batch, PAUSE_NS):
            first = ring.words.item(FINISHED)
            slots = ring.unbroken(first, first + (min(waiting // batch, most_batches) * batch or waiting))
            count, self.engine.parameters = ring.with_same_parameters(slots)
            frames = [Frames(each[slots][:count], is_checked=True) for each in ring.frames]
            self.finished[first] = self.engine.feed(frames)
            while next(iter(self.finished)) < ring.words[TAKEN]:
                self.finished.popitem(last=False)
            self.functions.finish(ring.words, count)
        return True

    def make_room(self) -> None:
        """The runner makes its own."""

    def collect(self, first: int, stop: int) -> Result:
        return self.finished[first]

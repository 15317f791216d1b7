"""An engine takes frames in order and gives their rows. It owns all that lasts from one frame to the next.

`run` feeds an engine once. A stream, a run to a file and the ladder's check feed it many times, and any cut
of a recording into feeds gives the same rows. `engines.py` chooses among the kinds.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gpuvision.backends.common import events
from gpuvision.backends.common.frames import Frames, frames_passed
from gpuvision.backends.common.results import Collector, Result
from gpuvision.backends.executable import Executable
from gpuvision.errors import CallError
from gpuvision.graph.nodes import Graph
from gpuvision.io.recording import Recording
from gpuvision.io.window import Window


class Engine(ABC):
    """Use it in a `with` block. Once a feed has failed, it cannot carry on."""

    inner: "Engine | None" = None  # the engine that it feeds, if it has one

    @abstractmethod
    def feed(self, frames: Sequence[Frames]) -> Result:
        """The rows of the next frames, of which there is one `Frames` for each input."""

    def close(self) -> None:
        """Stop any thread that it started."""
        if self.inner:
            self.inner.close()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()


Opener = Callable[[], Engine]  # gives an engine that has had no frames


def feed_once(opener: Opener, frames: Sequence[Frames]) -> Result:
    engine = opener()
    try:
        return engine.feed(frames)
    finally:
        engine.close()


def first_needed(graph: Graph, start: int, earliest: int = 0) -> int:
    """Where to begin feeding, for the right rows from `start` on. `gv.frames_passed` needs one more frame."""
    return int(max(start - graph.lookback - graph.reads_frames_passed, earliest))


class Counting(Engine):
    """The outermost engine, which knows where in the recording a feed is, and with what values.

    Those inside it always get at least one frame, and get `gv.frames_passed()` as one more input.
    """

    count = 0
    last_number: int | None = None

    def __init__(self, opener: Opener, executable: Executable, values: Mapping, boxes: Mapping) -> None:
        self.opener, self.executable, self.values, self.boxes = opener, executable, values, boxes

    def feed(self, frames: Sequence[Frames]) -> Result:
        executable, first = self.executable, frames[0]
        if not first.count:
            result = Collector(executable.plan.graph, 0).result(executable.backend)
            result._parameters = self.values
            return result
        if executable.plan.graph.reads_frames_passed:
            passed, self.last_number = frames_passed(first, self.last_number)
            frames = [*frames, passed]
        self.inner = self.inner or self.opener()  # this compiles, which a run of no frames need not wait for
        began = time.perf_counter_ns() if events.log else 0
        try:
            result = self.inner.feed(frames)
        except CallError as error:
            error.frame += self.count
            raise
        if began:
            events.note("run", executable.name, began, executable.has_clock)
        self.count += first.count
        result._parameters, result.boxes = self.values, self.boxes
        result.reads_frames_passed = executable.plan.graph.reads_frames_passed
        if type(first.data) is not np.ndarray and isinstance(first.data, Recording | Window):
            result.start = first.data.start
            result.times = first.data.times() if first.data.has_times else None
        return result

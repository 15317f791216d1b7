"""The engine for a graph that `graph/halves.py` has cut in two."""

import copy
import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from gpuvision import workflow
from gpuvision.backends.common.frames import Frames
from gpuvision.backends.common.results import Ragged, Result, concatenate
from gpuvision.backends.executable import Executable
from gpuvision.errors import counting_frames_from
from gpuvision.graph.halves import LAST_START, Halves
from gpuvision.graph.knobs import Knobs
from gpuvision.graph.nodes import Graph
from gpuvision.graph.parameter_block import ParameterBlock
from gpuvision.io.window import Window
from gpuvision.run.engine import Engine, Opener
from gpuvision.run.executables import KEPT
from gpuvision.run.launched import Launched


class InOrder(Engine):
    """The first half runs anywhere, in any order. The second follows it on one CPU thread.

    With a `piece` of so many frames, the first half works on the next piece meanwhile.
    """

    def __init__(
        self,
        first: Opener,
        halves: Halves,
        parameters: Mapping[str, Any],
        backend: str,
        piece: int | None = None,
    ) -> None:
        self.first, self.halves, self.parameters, self.piece = first(), halves, parameters, piece
        self.executable = _executable(halves.second, "reference" if backend == "reference" else "cpu")
        _ = self.executable.runner
        self.second: Launched | None = None

    def feed(self, frames: Sequence[Frames]) -> Result:
        piece, count = self.piece, frames[0].count
        if piece is None or count <= piece:
            return self.finish(self.first.feed(frames))

        def first_half(start: int) -> Result:
            return self.first.feed([_part(each, start, min(start + piece, count)) for each in frames])

        parts = []
        with ThreadPoolExecutor(1, "gpuvision") as ahead:
            coming = ahead.submit(first_half, 0)
            for start in range(0, count, piece):
                with counting_frames_from(start):
                    first = coming.result()
                    if start + piece < count:
                        coming = ahead.submit(first_half, start + piece)
                    parts.append(self.finish(first))
        return concatenate(parts)

    def finish(self, first: Result) -> Result:
        """The whole graph's rows, from the first half's."""
        handed = {name: _end_to_end(first[name]) for name in self.halves.handed}
        starts = np.stack([offsets for _, offsets in handed.values()], axis=1)
        cuts = np.flatnonzero(np.diff(starts[:-1].sum(axis=1) // LAST_START)) + 1
        parts = []
        for start, stop in pairwise([0, *cuts.tolist(), first.frames]):
            given = {name: values[at[start] : at[stop]] for name, (values, at) in handed.items()}
            last = self.second.parameters if self.second else None
            block = ParameterBlock(self.executable.plan.graph, {**self.parameters, **given}, last)
            self.second = self.second or Launched(self.executable, block)
            self.second.parameters = block
            own_starts = (starts[start:stop, None] - starts[start]).astype(np.int32)
            with counting_frames_from(start):
                parts.append(self.second.feed([Frames(own_starts, is_checked=True)]))
        return self._joined({**first, **concatenate(parts)}, first)

    def close(self) -> None:
        self.first.close()

    def _joined(self, found: Mapping[str, Any], first: Result) -> Result:
        fields, counts = {}, dict[Any, np.ndarray]()  # columns of one table share theirs
        for name, buffer in self.halves.whole.results.items():
            fields[name] = field = found[name]
            if buffer.rows:
                fields[name] = Ragged(field.values, counts.setdefault(buffer.rows, field.counts))
        return Result(fields, first.frames, first.backend)


def _part(frames: Frames, start: int, stop: int) -> Frames:
    """Unlike a clip, it is not read yet."""
    part, data = copy.copy(frames), frames.data
    is_lazy = hasattr(data, "shape") and not (isinstance(data, np.ndarray) or frames.is_on_gpu)
    part.data, part.count = Window(data, start, stop) if is_lazy else data[start:stop], stop - start
    return part


def _end_to_end(field: Any) -> tuple[np.ndarray, np.ndarray]:
    """All frames' elements, and where each frame's start and the last one's stop."""
    rows = field if isinstance(field, Ragged) else Ragged(field, np.ones(len(field), np.int64))
    return rows.values.ravel(), rows.offsets * math.prod(rows.values.shape[1:])


@lru_cache(KEPT)
def _executable(graph: Graph, backend: str) -> Executable:
    plan = workflow.make_plan(graph, "cpu", workflow.DEFAULT, Knobs(threads=1), {})
    return Executable(plan, backend, "what runs in order")

"""Engines that launch a batch at a time: on one thread or a GPU, or in parts on several threads.

A part first runs the earlier frames that its history needs, and drops their rows.

    frames   0 1 2 3 4 5 6 7 8
    part 0   # # #                 # is kept
    part 1     . . # # #           . is run for its history, and dropped
    part 2           . . # # #
"""

from collections.abc import Callable, Sequence
from typing import Any

from gpuvision.backends.common.frames import Frames
from gpuvision.backends.common.results import Collector, Past, Result
from gpuvision.backends.executable import Executable
from gpuvision.graph.nodes import Graph
from gpuvision.graph.parameter_block import ParameterBlock
from gpuvision.run.engine import Engine

PART_PER_LOOKBACK = 16  # so that the frames that are run twice are a small share


def shortest_part(graph: Graph) -> float:
    """The fewest frames that are worth their overlap. Infinite where every earlier frame counts."""
    return PART_PER_LOOKBACK * graph.lookback


class Launched(Engine):
    """`parameters` may be replaced between feeds."""

    def __init__(
        self,
        executable: Executable,
        parameters: ParameterBlock,
        new_collector: Callable[[Graph, int], Collector] = Collector,
    ) -> None:
        self.executable, self.parameters, self.new_collector = executable, parameters, new_collector
        self.runner: Any = executable.runner
        self.past = Past()

    def feed(self, frames: Sequence[Frames]) -> Result:
        executable, count = self.executable, frames[0].count
        plan = executable.plan
        results = self.new_collector(plan.graph, count)
        if count > plan.batch and self._can_share(frames):
            self._run_in_parts(frames, results, int(max(plan.batch, shortest_part(plan.graph))))
        else:
            self.runner.run(frames, self.parameters, results, self.past)
        return results.result(executable.backend)

    def _can_share(self, frames: Sequence[Frames]) -> bool:
        plan = self.executable.plan
        has_threads = plan.lanes > 1 and self.executable.backend == "cpu"
        is_in_order = any(getattr(each.data, "is_read_in_order", False) for each in frames)
        return has_threads and not is_in_order and frames[0].count > shortest_part(plan.graph)

    def _run_in_parts(self, frames: Sequence[Frames], results: Collector, length: int) -> None:
        """The first part follows on from the feed before, and the next feed from the last part."""
        graph, before = results.graph, self.past
        overlap = int(graph.lookback)

        def run_part(start: int) -> None:
            past, stop = Past() if start else before, min(start + length, results.frames)
            if start and overlap:
                dropped = Collector(graph, overlap)
                self.runner.run_range(
                    frames, self.parameters, dropped, past, range(start - overlap, start), 0
                )
            self.runner.run_range(frames, self.parameters, results, past, range(start, stop), start)
            if stop == results.frames:
                self.past = past

        self.runner.threads.share_out(run_part, range(0, results.frames, length))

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
from gpuvision.errors import counting_frames_from
from gpuvision.graph.nodes import Graph
from gpuvision.graph.parameter_block import ParameterBlock
from gpuvision.run.engine import Engine

PART_PER_LOOKBACK = 16  # so that the frames that are run twice are a small share
MOST_AT_ONCE = 16  # batches in a part. A user's function may be slow, so with one, parts stay short
FEWEST_MAPPED = 3  # batches in a part of a file; for fewer, mapping it does not pay
HELD_BYTES = 2**25  # for each thread, of a recording that has to be read in order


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
        has_threads = count > plan.batch and plan.lanes > 1 and executable.backend == "cpu"
        length = int(min(max(plan.batch, shortest_part(plan.graph)), count)) if has_threads else count
        if length < count and not any(getattr(each.data, "is_read_in_order", False) for each in frames):
            self._run_in_parts(frames, results, length, 0)
        elif length < count and length * sum(buffer.nbytes for buffer in plan.graph.frames) <= HELD_BYTES:
            together = length * plan.lanes  # they are read on this thread, and then shared out
            for row in range(0, count, together):
                clips = [each.clip(row, row + together) for each in frames]
                with counting_frames_from(row):
                    self._run_in_parts(clips, results, length, row)
        else:
            self.runner.run(frames, self.parameters, results, self.past)
        return results.result(executable.backend)

    def _run_in_parts(self, frames: Sequence[Frames], results: Collector, length: int, row: int) -> None:
        """The first part follows on from the feed before, and the next feed from the last part."""
        graph, before, count = results.graph, self.past, frames[0].count
        plan, overlap = self.executable.plan, int(graph.lookback)
        longest = max(length, 1 if graph.calls else MOST_AT_ONCE * plan.batch)
        if any(getattr(each.data, "can_lend", False) for each in frames):
            length = max(length, min(FEWEST_MAPPED * plan.batch, -(-count // plan.lanes), longest))

        def run_part(part: range) -> None:
            start, stop = part.start, part.stop
            past = Past() if start else before
            if start and overlap:
                dropped = Collector(graph, overlap)
                self.runner.run_range(
                    frames, self.parameters, dropped, past, range(start - overlap, start), 0
                )
            self.runner.run_range(frames, self.parameters, results, past, part, row + start)
            if stop == count:
                self.past = past

        self.runner.threads.share_out(run_part, _parts(count, length, longest, plan.lanes))


def _parts(count: int, shortest: int, longest: int, threads: int) -> list[range]:
    """Long at first, since each maps its own part of a file. Short at the end, so that no thread waits."""
    parts, start = [], 0
    while start < count:
        length = min(max((count - start) // (threads + 1), shortest), longest)
        parts.append(range(start, start := min(start + length, count)))
    return parts

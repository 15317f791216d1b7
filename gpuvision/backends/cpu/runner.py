"""Runs a plan on the CPU, on frames in order.

`run` shares each frame between the plan's threads: its independent kernels, and the rows of its large ones.
`run_range` stays on the calling thread, so that `run/launched.py` can give each thread frames of its own.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gpuvision.backends.common import events
from gpuvision.backends.common.frames import Frames, Loan
from gpuvision.backends.common.results import Collector, Past
from gpuvision.backends.cpu import calls as user_calls
from gpuvision.backends.cpu.compiler import BYTES, WORDS, compile_source
from gpuvision.backends.cpu.source import HEADER, numbers_of, python_source, step_of
from gpuvision.backends.cpu.threads import Threads
from gpuvision.backends.cpu.workspace import Workspace
from gpuvision.errors import CallError
from gpuvision.graph.buffers import Buffer, aligned_bytes
from gpuvision.graph.parameter_block import ParameterBlock
from gpuvision.graph.plan import BLOCK_ELEMENTS, Plan
from gpuvision.lower import schedule
from gpuvision.lower.crops import part_read
from gpuvision.lower.launches import Launch, Lowered
from gpuvision.lower.lowering import lower
from gpuvision.translator.instructions import NUMBER, Type
from gpuvision.workflow.batch import worthwhile_frames

FOR_CALLS = ("frame_count", "called")
IN_MEMORY_BYTES = 2**28  # of frames and results, in one call


class CpuRunner:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.lowered = plan, lower(plan)
        self.source, launches = python_source(self.lowered), self.lowered.launches
        self.arguments = [
            [*(a.key for a in each.arguments), *(FOR_CALLS if each.call else numbers_of(self.lowered, each))]
            for each in launches
        ]
        signatures = {
            launch.name: tuple(map(self._type_of, keys))
            for launch, keys in zip(launches, self.arguments, strict=True)
            if not launch.call
        }
        compiled = compile_source(HEADER, self.source, signatures)
        self.adapters = user_calls.Adapters(self.lowered)
        self.kernels = [self._kernel(launch, compiled.get(launch.name)) for launch in launches]
        self.whole = [(number, 0, 1) for number in range(len(launches))]
        self.in_parts = [
            (k, part, each.blocks) for k, each in enumerate(launches) for part in range(each.blocks)
        ]
        self.rounds = [self._tasks(numbers) for numbers in schedule.levels([each.needs for each in launches])]
        self.can_share_frames = any(len(tasks) > 1 for tasks in self.rounds)
        self.has_history, self.has_header = self.lowered.has("history"), self.lowered.has("header")
        self.inputs = [
            (frame, step_of(frame), None if plan.graph.calls else part_read(plan.graph, frame).rows)
            for frame in plan.graph.frames
        ]
        self.longest_call = _longest_call(self.lowered)
        self.idle: list[Workspace] = []
        self.threads = Threads(plan.lanes)

    def _kernel(self, launch: Launch, compiled: Any) -> user_calls.Kernel:
        if launch.call:
            return user_calls.python_kernel(self.lowered, launch, launch.call)
        return user_calls.raising(compiled, self.lowered) if self.adapters.arenas else compiled

    def _type_of(self, key: Buffer | str) -> Type:
        return BYTES if key in self.lowered.arenas else WORDS if key == "ring" else NUMBER

    def _tasks(self, numbers: list[int]) -> list[list[tuple[int, int, int]]]:
        """A round's work as lists of (launch, part, parts). Waking a thread is not worth a small kernel."""
        launches, kernels = self.lowered.launches, self.plan.kernels
        large = [
            k for k in numbers if max(node.size for node in kernels[launches[k].kernel]) > BLOCK_ELEMENTS
        ]
        tasks = [[(k, part, launches[k].blocks)] for k in large for part in range(launches[k].blocks)] or [[]]
        tasks[0] += [(k, 0, 1) for k in numbers if k not in large]
        return tasks

    def new_history(self) -> np.ndarray:
        return aligned_bytes(self.lowered.stride("history"), np.zeros)

    def run(
        self, recordings: Sequence[Frames], parameters: ParameterBlock, results: Collector, past: Past
    ) -> None:
        shares_frames = self.plan.lanes > 1 and self.can_share_frames
        self.run_range(recordings, parameters, results, past, range(results.frames), 0, shares_frames)

    def run_range(
        self,
        recordings: Sequence[Frames],
        parameters: ParameterBlock,
        results: Collector,
        past: Past,
        frames: range,
        row: int,
        shares_frames: bool = False,
    ) -> None:
        """Run `frames` into `results`, from `row` on. Several threads may call this at once."""
        workspace, start = self._borrow(), frames.start
        called: dict[Any, int] = {}
        if past.memory is None and self.has_history:
            past.memory = self.new_history()
        loans = [
            (frame, step, Loan(own, frames, self.plan.batch, rows))
            for (frame, step, rows), own in zip(self.inputs, recordings, strict=False)
        ]
        given: dict[Any, Any] = {**results.arrays, **workspace.arenas, "called": called}
        given["parameters"], given["history"] = parameters.packed, past.memory
        try:
            while start < frames.stop:
                wanted, given["first_result"] = min(self.longest_call, frames.stop - start), row
                for frame, step, loan in loans:
                    given[frame] = lent = loan.starting_at(start)
                    given[step], wanted = lent.strides[0], min(wanted, len(lent))
                if self.has_header:
                    workspace.rows.begin(past.clock)
                calls = self.in_parts if self.has_history and wanted > 1 else self.whole
                try:
                    done = (
                        self._run_shared(given, wanted) if shares_frames else self._call(calls, given, wanted)
                    )
                except CallError as error:
                    error.frame += start
                    raise
                if done < wanted and not self.plan.graph.can_run_again:
                    done = 0  # the same batch comes again, and what its calls gave is still in place
                else:
                    called.clear()
                for table in self.lowered.tables:
                    workspace.rows.take(results, slice(row, row + done), table, None)
                if done < wanted:
                    workspace.rows.grow(workspace.rows.claimed())
                    given |= workspace.arenas
                start, row = start + done, row + done
                past.clock += done
        finally:
            for _, _, loan in loans:
                loan.close()
        self.idle.append(workspace)

    def _borrow(self) -> Workspace:
        try:
            return self.idle.pop()
        except IndexError:
            return self.new_workspace(self.plan.batch)

    def new_workspace(self, frames: int) -> Workspace:
        workspace = Workspace(self.lowered, frames)
        workspace.arenas |= self.adapters.arenas
        return workspace

    def _run_shared(self, given: dict[Any, Any], count: int) -> int:
        counts = [count]

        def do(calls: list[tuple[int, int, int]]) -> None:
            own = self._borrow()
            counts.append(self._call(calls, given | {"scratch": own.arenas["scratch"]}, min(counts)))
            self.idle.append(own)

        for tasks in self.rounds:
            self.threads.share_out(do, tasks)
        return min(counts)

    def _call(self, calls: Iterable[tuple[int, int, int]], given: dict[Any, Any], count: int) -> int:
        for number, part, parts in calls:
            kernel = self.kernels[number]
            if events.log:
                kernel = events.noting("kernel", self.lowered.launches[number].title, kernel)
            given["frame_count"], given["part"], given["parts"] = count, part, parts
            count = kernel(*map(given.get, self.arguments[number]))
        return count


def _longest_call(lowered: Lowered) -> int:
    """A batch is kept short so that frames come from a file into the cache, and from a camera in time.

    Frames in memory need neither, and Python is slow once they have pushed it out of the cache. So a call
    takes many full batches, unless their size was asked for or each frame needs memory of its own.
    """
    plan = lowered.plan
    kept = {*lowered.arenas["intermediates"].layout.offsets, *lowered.arenas["history"].layout.offsets}
    used = [buffer for launch in lowered.launches for buffer in launch.buffers if buffer in kept]
    is_alone = len(used) == len(set(used)) and not plan.graph.calls and not lowered.tables
    is_full = not plan.wanted.batch and plan.batch >= worthwhile_frames(plan)
    return max(worthwhile_frames(plan, IN_MEMORY_BYTES) if is_alone and is_full else 0, plan.batch)

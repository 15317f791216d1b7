"""Runs a plan on the CPU: each thread takes the next stretch of frames until none is left."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from typing import Any

import numpy as np
from numba import int64

from gpuvision.backends.cpu.compiler import BYTES, WORDS, array_type, compile_functions
from gpuvision.backends.cpu.source import CpuSource
from gpuvision.backends.frames import Frames
from gpuvision.backends.history import Past
from gpuvision.backends.results import ROWS_AT_FIRST, Collector
from gpuvision.backends.settings import Settings
from gpuvision.graph.buffers import CACHE_LINE, Buffer
from gpuvision.graph.plan import Plan

# A thread that starts in mid-recording first runs the frames that history needs, for nothing.
STRETCH_PER_LOOKBACK = 16


class Workspace:
    """One thread's memory. It is sized for the worst frame, but pages that no frame needs are never touched."""

    def __init__(self, source: CpuSource, rows: int) -> None:
        memory = np.empty(source.scratch_bytes + CACHE_LINE, np.uint8)
        self.scratch = memory[-memory.ctypes.data % CACHE_LINE :]
        self.columns: dict[Buffer, np.ndarray] = {}
        for buffer in source.results:
            if buffer.rows:
                self.make_room(buffer, rows)

    def make_room(self, column: Buffer, rows: int) -> None:
        self.columns[column] = np.empty((rows, *column.shape[1:]), column.dtype)


class CpuRunner:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.source = plan, CpuSource(plan)
        if self.source.is_persistent:
            common: tuple[Any, ...] = (array_type("uint8", 2), BYTES, BYTES, WORDS)
        else:
            common = (BYTES, BYTES, BYTES, int64, int64, int64)
        arguments = {f"kernel{number}": buffers for number, buffers in enumerate(self.source.arguments)}
        signatures = {name: (*common, *map(self._type_of, buffers)) for name, buffers in arguments.items()}
        module = compile_functions(self.source.text, signatures)
        self.kernels = [(getattr(module, name), buffers) for name, buffers in arguments.items()]
        self.idle: list[Workspace] = []
        self.pool = ThreadPoolExecutor(max(plan.lanes - 1, 1), "gpuvision")

    def _type_of(self, buffer: Buffer) -> Any:
        if buffer in self.plan.graph.frames:
            return array_type(buffer.dtype, 3, readonly=True)
        if buffer in self.source.results:
            return array_type(buffer.dtype, len(buffer.axes) + (not buffer.rows))
        return WORDS

    def new_history(self) -> np.ndarray:
        return np.zeros(self.source.history.layout.nbytes, np.uint8)

    def run(self, recordings: Sequence[Frames], settings: Settings, results: Collector, past: Past) -> None:
        lookback, job = self.plan.graph.lookback, (recordings, settings, results)
        stretch = max(self.plan.batch, STRETCH_PER_LOOKBACK * lookback)
        if self.plan.lanes == 1 or stretch >= results.frames or (lookback and past.is_kept):
            return self._work(iter([range(results.frames)]), past, *job)

        queue, has_failed = iter(range(0, results.frames, int(stretch))), threading.Event()

        def work() -> None:
            starts = takewhile(lambda _: not has_failed.is_set(), queue)
            try:
                self._work(
                    (range(start, min(start + int(stretch), results.frames)) for start in starts), None, *job
                )
            except BaseException:
                has_failed.set()  # after an error or Ctrl-C, the others stop at the end of their stretch
                raise

        helpers = [
            self.pool.submit(work) for _ in range(min(self.plan.lanes - 1, results.frames // int(stretch)))
        ]
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()

    def _work(
        self,
        stretches: Iterator[range],
        past: Past | None,
        recordings: Sequence[Frames],
        settings: Settings,
        results: Collector,
    ) -> None:
        try:
            workspace = self.idle.pop()
        except IndexError:
            workspace = Workspace(self.source, ROWS_AT_FIRST * self.plan.batch)
        for stretch in stretches:
            own_past, job = past or Past(), (workspace, recordings, settings)
            if own_past.memory is None:
                own_past.memory = self.new_history()
            if stretch.start and self.plan.graph.lookback:
                before = range(stretch.start - int(self.plan.graph.lookback), stretch.start)
                self._run_frames(before, own_past, *job, Collector(self.plan.graph, len(before)), 0)
            self._run_frames(stretch, own_past, *job, results, stretch.start)
        self.idle.append(workspace)

    def _run_frames(
        self,
        frames: range,
        past: Past,
        workspace: Workspace,
        recordings: Sequence[Frames],
        settings: Settings,
        results: Collector,
        first: int,
    ) -> None:
        """Run these frames, and put their results from place `first` on."""
        arrays, start = dict(results.arrays), frames.start
        while start < frames.stop:
            done = wanted = min(self.plan.batch, frames.stop - start)
            for buffer, recording in zip(self.plan.graph.frames, recordings, strict=True):
                arrays[buffer] = recording.read(start, start + wanted)
            arrays.update(workspace.columns)
            for kernel, buffers in self.kernels:
                memory = settings.packed, workspace.scratch, past.memory
                done = kernel(*memory, past.clock, first, done, *map(arrays.get, buffers))
            for column, room in workspace.columns.items():
                assert column.rows is not None
                results.pieces[column][first] = room[
                    : arrays[column.rows.count][first : first + done].sum()
                ].copy()
                if done < wanted and len(room) < column.shape[0] * self.plan.batch:
                    workspace.make_room(column, 4 * len(room))
            start, first, past.clock = start + done, first + done, past.clock + done

"""Runs a plan on the CPU: each thread takes the next batch of frames until none is left."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from typing import Any

import numpy as np

from gpuvision.backends.cpu.compiler import array_type, compile_kernels
from gpuvision.backends.cpu.source import CpuSource
from gpuvision.backends.frames import Frames
from gpuvision.backends.results import Collector
from gpuvision.backends.settings import Settings
from gpuvision.graph.buffers import CACHE_LINE, INT64, Buffer
from gpuvision.graph.plan import Plan

ROWS_AT_FIRST = 16  # a frame's share of the room for a table, until some batch needs more


class Workspace:
    """One thread's memory. It is sized for the worst frame, but pages that no frame needs are never touched."""

    def __init__(self, source: CpuSource) -> None:
        memory = np.empty(source.scratch.stride * source.slots + CACHE_LINE, np.uint8)
        self.scratch = memory[-memory.ctypes.data % CACHE_LINE :]
        self.columns: dict[Buffer, np.ndarray] = {}
        for buffer in source.results:
            if buffer.rows:
                self.make_room(buffer, ROWS_AT_FIRST * source.plan.batch)

    def make_room(self, column: Buffer, rows: int) -> None:
        self.columns[column] = np.empty((rows, *column.shape[1:]), column.dtype)


class CpuRunner:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.source = plan, CpuSource(plan)
        types = tuple(tuple(map(self._type_of, arguments)) for arguments in self.source.arguments)
        self.kernels = list(zip(compile_kernels(self.source.text, types), self.source.arguments, strict=True))
        self.idle: list[Workspace] = []

    def _type_of(self, buffer: Buffer) -> Any:
        if buffer in self.plan.graph.frames:
            return array_type(buffer.dtype, 3, readonly=True)
        if buffer in self.source.results:
            return array_type(buffer.dtype, len(buffer.axes) + (not buffer.rows))
        return array_type(INT64, 1)

    def run(self, recordings: Sequence[Frames], settings: Settings, results: Collector) -> None:
        batches = range(0, results.frames, self.plan.batch)
        helpers = min(self.plan.lanes, len(batches)) - 1
        if helpers < 1:
            return self._work(iter(batches), recordings, settings, results)

        queue, has_failed = iter(batches), threading.Event()

        def work() -> None:
            try:
                self._work(takewhile(lambda _: not has_failed.is_set(), queue), recordings, settings, results)
            except BaseException:
                has_failed.set()  # after an error or Ctrl-C, the others stop at their next batch
                raise

        with ThreadPoolExecutor(helpers, "gpuvision") as pool:
            futures = [pool.submit(work) for _ in range(helpers)]
            work()
        for future in futures:
            future.result()

    def _work(self, starts: Iterator[int], recordings: Sequence[Frames], settings: Settings, results: Collector) -> None:
        try:
            workspace = self.idle.pop()
        except IndexError:
            workspace = Workspace(self.source)
        arrays = dict(results.arrays)
        for start in starts:
            stop = min(start + self.plan.batch, results.frames)
            for buffer, recording in zip(self.plan.graph.frames, recordings, strict=True):
                arrays[buffer] = recording.read(start, stop)
            while True:
                arrays.update(workspace.columns)
                for kernel, arguments in self.kernels:
                    kernel(settings.packed, workspace.scratch, start, stop - start, *map(arrays.get, arguments))
                if _take_rows(workspace, results, start, stop):
                    break
        self.idle.append(workspace)


def _take_rows(workspace: Workspace, results: Collector, start: int, stop: int) -> bool:
    """Copy out a batch's tables. If one did not fit, make room and say so: the batch is run again."""
    fitted = True
    for buffer, room in workspace.columns.items():
        assert buffer.rows is not None
        rows = int(results.arrays[buffer.rows.count][start:stop].sum())
        if rows <= len(room):
            results.pieces[buffer][start] = room[:rows].copy()
        else:
            workspace.make_room(buffer, 2 * rows)
            fitted = False
    return fitted

"""Runs a plan on a GPU. Batches take turns on a few lanes, so one is copied while another is computed."""

import threading
import weakref
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from gpuvision.backends.cuda.interface import Device, Memory
from gpuvision.backends.cuda.memory import HEAP_HEADER
from gpuvision.backends.cuda.source import CudaSource
from gpuvision.backends.frames import Frames
from gpuvision.backends.history import Past
from gpuvision.backends.results import ROWS_AT_FIRST, Collector, spans
from gpuvision.backends.settings import Settings
from gpuvision.graph.buffers import Buffer, round_up
from gpuvision.graph.nodes import Delay
from gpuvision.graph.plan import SCRATCH_BYTES, Plan

BLOCKS_A_MULTIPROCESSOR = 4  # as many as fit when each takes all the shared memory that a plan may use
STAGING_BYTES = 2**21  # one core copies at a fraction of PCIe's rate, so larger batches are shared out


class CudaRunner:
    def __init__(self, plan: Plan, device: Device) -> None:
        self.plan, self.device, self.source = plan, device, CudaSource(plan)
        memory = self.source.memory
        shared_bytes = {
            name: layout.nbytes for name, layout in zip(self.source.names, memory.shared, strict=True)
        }
        self.kernels = device.load(self.source.whole, shared_bytes)
        self.settings = device.allocate(plan.graph.settings.stride)
        self.host_settings = device.allocate_host(plan.graph.settings.stride)
        self.sent: Settings | None = None
        columns = [buffer for buffer in plan.graph.results.values() if buffer.rows]
        self.heap_share = sum(ROWS_AT_FIRST * column.row_size * column.dtype.itemsize for column in columns)
        self.history = self.new_history()
        self.lanes: list[Lane] = []
        self.lock = threading.Lock()

    def new_history(self) -> Memory:
        nbytes = self.source.history.layout.stride
        memory, stream = self.device.allocate(nbytes), self.device.stream()
        stream.zero(memory.address, nbytes)
        stream.wait()
        return memory

    def run(self, recordings: Sequence[Frames], settings: Settings, results: Collector, past: Past) -> None:
        batches = range(0, results.frames, self.plan.batch)
        with self.lock, ThreadPoolExecutor(4, "gpuvision") as copiers:
            self._prepare(min(self.plan.batch, results.frames), min(self.plan.lanes, len(batches)), settings)
            past.memory = past.memory or (self.new_history() if past.is_kept else self.history)
            free, busy = deque(self.lanes), deque[Lane]()
            for start in batches:
                lane = free.pop() if free else busy.popleft().collect(results)
                lane.stage(
                    recordings, range(start, min(start + self.plan.batch, results.frames)), past, copiers
                )
                if (
                    self.source.history.rings and busy
                ):  # its kernels need the batch before, but its copy does not
                    lane.upload_now()
                    free.append(busy.popleft().collect(results))
                lane.launch()
                busy.append(lane)
            for lane in busy:
                lane.collect(results)

    def _prepare(self, capacity: int, lanes: int, settings: Settings) -> None:
        for lane in self.lanes:
            lane.stream.wait()  # an interrupted run may have left work behind
        self.lanes = [lane for lane in self.lanes if lane.capacity >= capacity]
        self.lanes += [Lane(self, capacity) for _ in range(lanes - len(self.lanes))]
        if settings is not self.sent:
            self.sent = None
            self.host_settings.array[: settings.packed.size] = settings.packed
            self.lanes[0].stream.upload(self.settings.address, self.host_settings, settings.packed.size)
            self.lanes[0].stream.wait()
            self.sent = settings


class Lane:
    """A stream, with the memory for one batch in flight."""

    def __init__(self, runner: CudaRunner, capacity: int) -> None:
        device, plan, memory = runner.device, runner.plan, runner.source.memory
        self.runner, self.capacity, self.stream = weakref.proxy(runner), capacity, device.stream()
        # A block takes one frame after another, so worst-case scratch is a block's and not a frame's.
        resident = min(
            device.multiprocessors * BLOCKS_A_MULTIPROCESSOR, SCRATCH_BYTES // memory.scratch.stride
        )
        self.blocks = min(capacity, max(resident, 1))
        self.scratch = device.allocate(self.blocks * memory.scratch.stride)
        self.crossing = device.allocate(capacity * memory.crossing.stride)
        self.frames = [device.allocate(capacity * buffer.nbytes) for buffer in plan.graph.frames]
        self.host_frames = [device.allocate_host(capacity * buffer.nbytes) for buffer in plan.graph.frames]
        self.records = device.allocate(capacity * memory.record.stride)
        self.host_records = device.allocate_host(capacity * memory.record.stride)
        self.host_header = device.allocate_host(HEAP_HEADER)
        self._allocate_heap()

    def _allocate_heap(self) -> None:
        self.heap_share: int = self.runner.heap_share
        self.heap = self.runner.device.allocate(self._heap_bytes(self.capacity))
        self.host_heap = self.runner.device.allocate_host(self._heap_bytes(self.capacity))
        self.graphs: dict[tuple[int, ...], Any] = {}  # a graph holds addresses, and the heap has moved

    def _heap_bytes(self, count: int) -> int:
        return HEAP_HEADER + count * self.heap_share

    def stage(
        self, recordings: Sequence[Frames], batch: range, past: Past, copiers: ThreadPoolExecutor
    ) -> None:
        self.batch, self.history = batch, past.memory
        self.host_header.array.view(np.int64)[1] = past.clock
        past.clock += len(batch)
        if self.heap_share < self.runner.heap_share:
            self._allocate_heap()
        for recording, frames, host in zip(recordings, self.frames, self.host_frames, strict=True):
            if recording.is_on_gpu:
                self.stream.gather(frames.address, recording.data[batch.start : batch.stop])
            else:
                _copy_to_pinned(recording.read(batch.start, batch.stop), host.array, copiers)
        self.uploads = tuple(number for number, recording in enumerate(recordings) if not recording.is_on_gpu)

    def upload_now(self) -> None:
        self._queue_uploads()
        self.uploads = ()

    def launch(self) -> None:
        if self.runner.plan.launch == "graph" and len(self.batch) == self.capacity:
            key = (self.history.address, *self.uploads)
            if key not in self.graphs:
                self.graphs[key] = self.stream.record(self._queue)
            self.stream.replay(self.graphs[key])
        else:
            self._queue()

    def _queue_uploads(self) -> None:
        for number in self.uploads:
            nbytes = len(self.batch) * self.runner.plan.graph.frames[number].nbytes
            self.stream.upload(self.frames[number].address, self.host_frames[number], nbytes)

    def _queue(self) -> None:
        runner, source, count = self.runner, self.runner.source, len(self.batch)
        self._queue_uploads()
        if self.heap_share or source.history.rings:
            self.stream.upload(self.heap.address, self.host_header, HEAP_HEADER)
        memory = (
            *self.frames,
            runner.settings,
            self.scratch,
            self.crossing,
            self.history,
            self.records,
            self.heap,
        )
        arguments = [
            *(np.uint64(m.address) for m in memory),
            np.int64(self._heap_bytes(count)),
            np.int32(count),
        ]
        for name, nodes in zip(source.names, runner.plan.kernels, strict=True):
            is_in_order = any(isinstance(node, Delay) and node.is_feedback for node in nodes)
            grid = 1 if is_in_order else min(count, self.blocks), source.blocks_a_frame(nodes)
            self.stream.launch(runner.kernels[name], grid, runner.plan.block, arguments)
        self.stream.download(self.host_records, self.records.address, count * source.memory.record.stride)
        if self.heap_share:
            self.stream.download(self.host_heap, self.heap.address, self._heap_bytes(count))

    def collect(self, results: Collector) -> "Lane":
        self.stream.wait()
        count = len(self.batch)
        wanted = int(self.host_heap.array[:HEAP_HEADER].view(np.int64)[0])
        if wanted > count * self.heap_share:
            self.runner.heap_share = max(self.runner.heap_share, round_up(2 * wanted // count + 1, 16))
            self._allocate_heap()
            self.uploads = ()  # the frames are still on the device
            self._queue()
            self.stream.wait()
        records = self.host_records.array[: count * self.runner.source.memory.record.stride].reshape(
            count, -1
        )
        unpack(self.runner.source, records, self.host_heap.array, 0, self.batch.start, results)
        return self


def unpack(
    source: CudaSource, records: np.ndarray, heap: np.ndarray, bases: Any, first: int, results: Collector
) -> None:
    """`records` has a row of bytes for each frame, whose offsets in `heap` count from `bases`."""
    memory = source.memory

    def field(buffer: Buffer) -> np.ndarray:
        offset = memory.record.offsets[buffer]
        return records[:, offset : offset + buffer.nbytes].view(buffer.dtype).reshape(-1, *buffer.shape)

    for buffer, array in results.arrays.items():
        array[first : first + len(records)] = field(memory.counts.get(buffer, buffer))
    for column, pieces in results.pieces.items():
        assert column.rows is not None
        starts = (bases + field(memory.offsets[column])) // column.dtype.itemsize
        lengths = field(memory.counts[column.rows.count]) * column.row_size
        pieces[first] = heap.view(column.dtype)[spans(starts, lengths)].reshape(-1, *column.shape[1:])


def _copy_to_pinned(frames: np.ndarray, pinned: np.ndarray, copiers: ThreadPoolExecutor) -> None:
    """Copy frames to page-locked memory, which the GPU can fetch while the host carries on."""
    source = frames.reshape(-1).view(np.uint8)

    def copy(start: int) -> None:
        piece = source[start : start + STAGING_BYTES]
        pinned[start : start + piece.size] = piece

    if source.size <= STAGING_BYTES:
        copy(0)
    else:
        list(copiers.map(copy, range(0, source.size, STAGING_BYTES)))

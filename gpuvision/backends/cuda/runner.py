"""Runs a plan on a GPU. Batches take turns on a few lanes, so one is copied while another is computed."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from gpuvision.backends.cuda.interface import Device
from gpuvision.backends.cuda.source import CudaSource
from gpuvision.backends.frames import Frames
from gpuvision.backends.results import Collector, spans
from gpuvision.backends.settings import Settings
from gpuvision.graph.buffers import round_up
from gpuvision.graph.plan import SCRATCH_BYTES, Plan

BLOCKS_A_MULTIPROCESSOR = 4  # as many as fit when each takes all the shared memory that a plan may use
HEAP_COUNTER = 8  # bytes at the start of the heap
ROWS_AT_FIRST = 16  # a frame's share of the heap, until some batch needs more
STAGING_BYTES = 2**21  # one core copies at a fraction of PCIe's rate, so larger batches are shared out


class CudaRunner:
    def __init__(self, plan: Plan, device: Device) -> None:
        self.plan, self.device, self.source = plan, device, CudaSource(plan)
        memory = self.source.memory
        shared_bytes = {name: layout.nbytes for name, layout in zip(self.source.names, memory.shared, strict=True)}
        self.kernels = device.load(self.source.whole, shared_bytes)
        self.settings = device.allocate(plan.graph.settings.stride)
        self.host_settings = device.allocate_host(plan.graph.settings.stride)
        self.sent: Settings | None = None
        self.heap_share = first_heap_share(plan)
        self.lanes: list[Lane] = []
        self.lock = threading.Lock()

    def run(self, recordings: Sequence[Frames], settings: Settings, results: Collector) -> None:
        batches = range(0, results.frames, self.plan.batch)
        if not batches:
            return
        with self.lock, ThreadPoolExecutor(4, "gpuvision") as copiers:
            self._prepare(min(self.plan.batch, results.frames), min(self.plan.lanes, len(batches)), settings)
            free, busy = deque(self.lanes), deque[Lane]()
            for start in batches:
                lane = free.pop() if free else busy.popleft().collect(results)
                lane.submit(recordings, range(start, min(start + self.plan.batch, results.frames)), copiers)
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


def first_heap_share(plan: Plan) -> int:
    columns = [buffer for buffer in plan.graph.results.values() if buffer.rows]
    return sum(ROWS_AT_FIRST * column.row_size * column.dtype.itemsize for column in columns)


class Lane:
    """A stream, with the memory for one batch in flight."""

    def __init__(self, runner: CudaRunner, capacity: int) -> None:
        device, plan, memory = runner.device, runner.plan, runner.source.memory
        self.runner, self.capacity, self.stream = runner, capacity, device.stream()
        # In a single kernel a block takes one frame after another, so scratch is a block's, not a frame's.
        resident = min(device.multiprocessors * BLOCKS_A_MULTIPROCESSOR, SCRATCH_BYTES // memory.scratch.stride)
        is_resident = len(plan.kernels) == 1 and runner.source.blocks_a_frame(plan.kernels[0]) == 1
        self.blocks = min(capacity, max(resident, 1)) if is_resident else capacity
        self.scratch = device.allocate(self.blocks * memory.scratch.stride)
        self.frames = [device.allocate(capacity * buffer.nbytes) for buffer in plan.graph.frames]
        self.host_frames = [device.allocate_host(capacity * buffer.nbytes) for buffer in plan.graph.frames]
        self.records = device.allocate(capacity * memory.record.stride)
        self.host_records = device.allocate_host(capacity * memory.record.stride)
        self._allocate_heap()

    def _allocate_heap(self) -> None:
        self.heap_share = self.runner.heap_share
        self.heap = self.runner.device.allocate(self._heap_bytes(self.capacity))
        self.host_heap = self.runner.device.allocate_host(self._heap_bytes(self.capacity))
        self.graphs: dict[tuple[int, ...], Any] = {}  # a graph holds addresses, and the heap has moved

    def _heap_bytes(self, count: int) -> int:
        return HEAP_COUNTER + count * self.heap_share

    def submit(self, recordings: Sequence[Frames], batch: range, copiers: ThreadPoolExecutor) -> None:
        self.batch = batch
        if self.heap_share < self.runner.heap_share:
            self._allocate_heap()
        for recording, frames, host in zip(recordings, self.frames, self.host_frames, strict=True):
            if recording.is_on_gpu:
                self.stream.gather(frames.address, recording.data[batch.start : batch.stop])
            else:
                _stage(recording.read(batch.start, batch.stop), host.array, copiers)
        uploads = tuple(number for number, recording in enumerate(recordings) if not recording.is_on_gpu)
        if self.runner.plan.launch == "graph" and len(batch) == self.capacity:
            if uploads not in self.graphs:
                self.graphs[uploads] = self.stream.record(lambda: self._queue(uploads))
            self.stream.replay(self.graphs[uploads])
        else:
            self._queue(uploads)

    def _queue(self, uploads: Sequence[int]) -> None:
        runner, count = self.runner, len(self.batch)
        for number in uploads:
            nbytes = count * runner.plan.graph.frames[number].nbytes
            self.stream.upload(self.frames[number].address, self.host_frames[number], nbytes)
        if self.heap_share:
            self.stream.zero(self.heap.address, HEAP_COUNTER)
        pointers = [np.uint64(m.address) for m in (*self.frames, runner.settings, self.scratch, self.records, self.heap)]
        arguments = [*pointers, np.int64(self._heap_bytes(count)), np.int32(count)]
        for name, nodes in zip(runner.source.names, runner.plan.kernels, strict=True):
            grid = min(count, self.blocks), runner.source.blocks_a_frame(nodes)
            self.stream.launch(runner.kernels[name], grid, runner.plan.block, arguments)
        self.stream.download(self.host_records, self.records.address, count * runner.source.memory.record.stride)
        if self.heap_share:
            self.stream.download(self.host_heap, self.heap.address, self._heap_bytes(count))

    def collect(self, results: Collector) -> "Lane":
        self.stream.wait()
        count = len(self.batch)
        wanted = int(self.host_heap.array[:HEAP_COUNTER].view(np.int64)[0])
        if wanted > count * self.heap_share:
            self.runner.heap_share = max(self.runner.heap_share, round_up(2 * wanted // count + 1, 8))
            self._allocate_heap()
            self._queue(uploads=())  # the frames are still on the device
            self.stream.wait()
        unpack(self.runner.source, self.host_records.array, self.host_heap.array, self.batch, results)
        return self


def unpack(source: CudaSource, records: np.ndarray, heap: np.ndarray, batch: range, results: Collector) -> None:
    memory = source.memory
    rows = records[: len(batch) * memory.record.stride].reshape(len(batch), -1)

    def field(buffer: Any) -> np.ndarray:
        offset = memory.record.offsets[buffer]
        return rows[:, offset : offset + buffer.nbytes].view(buffer.dtype).reshape(-1, *buffer.shape)

    for buffer, array in results.arrays.items():
        array[batch.start : batch.stop] = field(memory.counts.get(buffer, buffer))
    for column, pieces in results.pieces.items():
        assert column.rows is not None
        starts = field(memory.offsets[column]) // column.dtype.itemsize
        lengths = field(memory.counts[column.rows.count]) * column.row_size
        pieces[batch.start] = heap.view(column.dtype)[spans(starts, lengths)].reshape(-1, *column.shape[1:])


def _stage(frames: np.ndarray, pinned: np.ndarray, copiers: ThreadPoolExecutor) -> None:
    """Copy frames to page-locked memory, which the GPU can fetch while the host carries on."""
    source = frames.reshape(-1).view(np.uint8)

    def copy(start: int) -> None:
        piece = source[start : start + STAGING_BYTES]
        pinned[start : start + piece.size] = piece

    if source.size <= STAGING_BYTES:
        copy(0)
    else:
        list(copiers.map(copy, range(0, source.size, STAGING_BYTES)))

"""The memory and the streams for one batch in flight."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from gpuvision.backends.common import events
from gpuvision.backends.common.frames import Frames
from gpuvision.backends.common.results import Collector, Past
from gpuvision.backends.cuda import calls
from gpuvision.backends.cuda.interface import Device, DeviceMemory
from gpuvision.backends.cuda.memory import Arenas, Key
from gpuvision.backends.cuda.transfers import GpuCollector, fill_pinned
from gpuvision.errors import counting_frames_from
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.nodes import Call
from gpuvision.graph.plan import SCRATCH_BYTES
from gpuvision.lower import schedule
from gpuvision.lower.crops import part_read
from gpuvision.lower.launches import Launch, Lowered

BLOCKS_A_MULTIPROCESSOR = 4  # as many as fit when each takes all the shared memory that a plan may use
ALIGNMENT = 16  # of the widest load


class BatchInFlight:
    """Stream 0 does the copies. The others fork from it and rejoin it, so waiting for it waits for all."""

    def __init__(
        self,
        device: Device,
        lowered: Lowered,
        kernels: Sequence[Any],
        parameters: DeviceMemory,
        capacity: int,
        number: int,
    ) -> None:
        self.device, self.lowered, self.kernels, self.capacity = device, lowered, kernels, capacity
        stream_of = [launch.stream for launch in lowered.launches]
        self.streams = [device.stream() for _ in range(max(stream_of) + 1)]
        self.waits = schedule.waits([launch.needs for launch in lowered.launches], stream_of)
        self.first_stream_number = number * len(self.streams)
        self.timed: list[tuple[events.Event, Any, Any]] = []  # in a profile: with the CUDA events around each
        self.graphs: dict[tuple[Any, ...], Any] = {}
        # A block takes one frame after another, so worst-case scratch is a block's and not a frame's.
        resident = device.multiprocessors * BLOCKS_A_MULTIPROCESSOR
        self.blocks = min(capacity, resident, max(SCRATCH_BYTES // lowered.stride("scratch"), 1))
        self.arenas = Arenas(device, lowered, capacity, self.blocks)
        self.arenas.on_device["parameters"] = parameters
        calls.allocate_for_calls(self.arenas, capacity)
        for frame in lowered.plan.graph.frames:
            self.arenas.allocate(frame, capacity * frame.nbytes)
        self.crops = {frame: part_read(lowered.plan.graph, frame) for frame in lowered.plan.graph.frames}
        self.own_frames: dict[Key, DeviceMemory] = {
            frame: self.arenas.on_device[frame] for frame in self.crops
        }

    def stage(
        self,
        recordings: Sequence[Frames],
        batch: range,
        past: Past,
        results: Collector,
        copiers: ThreadPoolExecutor,
    ) -> None:
        """Put a batch where the GPU can fetch it."""
        self.batch, self.uploads, arenas = batch, list[Buffer](), self.arenas
        self.kept = results.kept if isinstance(results, GpuCollector) else {}
        self.is_in_place = False  # whether kernels read the user's own array
        arenas.on_device.update(self.own_frames)
        arenas.on_device["history"] = past.memory
        arenas.rows.begin(past.clock)
        self.clock, past.clock = past.clock, past.clock + len(batch)
        for recording, frame in zip(recordings, self.lowered.plan.graph.frames, strict=True):
            if recording.is_on_gpu:
                arguments = arenas.on_device[frame].address, recording.data[batch.start : batch.stop]
                self._queue("copy", "frames, within the GPU", 0, self.streams[0].gather, *arguments)
            elif (address := self._pinned_address(recording)) is None:
                pinned = np.ndarray((len(batch), *frame.shape), frame.dtype, arenas.host[frame].array)
                fill_pinned(pinned, recording, batch.start, self.crops[frame], copiers, self.device.has_clock)
                if frame not in arenas.frames_in_place:
                    self.uploads.append(frame)
            elif frame in arenas.frames_in_place and address % ALIGNMENT == 0:
                arenas.on_device[frame], self.is_in_place = DeviceMemory(address), True
            else:
                self._upload_frames(frame, address)  # not in a graph, which would hold this address

    def _pinned_address(self, recording: Frames) -> int | None:
        if not isinstance(recording.data, np.ndarray):
            return None
        frames = recording.data[self.batch.start : self.batch.stop]
        return (
            self.device.pinned_address(frames)
            if frames.flags.c_contiguous and frames.dtype.isnative
            else None
        )

    def upload(self) -> None:
        for frame in self.uploads:
            self._upload_frames(frame, self.arenas.host[frame].address)
        self.uploads = []

    def _upload_frames(self, frame: Buffer, source: int) -> None:
        """Whole rows take one copy for the batch, and parts of rows one for each frame."""
        (rows, columns), pixel, name = self.crops[frame], frame.dtype.itemsize, "frames, to the GPU"
        target, line = self.arenas.on_device[frame].address, frame.shape[1] * pixel
        height, width = rows.stop - rows.start, (columns.stop - columns.start) * pixel
        at = rows.start * line + columns.start * pixel
        if width == line:
            self._copy(name, target + at, source + at, height * line, len(self.batch), (frame.nbytes,) * 2)
        else:
            for corner in range(at, len(self.batch) * frame.nbytes, frame.nbytes):
                self._copy(name, target + corner, source + corner, width, height, (line, line))

    def launch(self) -> None:
        hides_times = bool(events.log)  # of the kernels in a graph
        is_usual = len(self.batch) == self.capacity == self.arenas.frames_a_shift and not self.is_in_place
        if self.lowered.plan.launch != "graph" or not is_usual or hides_times:
            return self._queue_batch()
        key = (self.arenas.on_device["history"].address, bool(self.kept), *self.uploads)
        if key not in self.graphs:
            self.graphs[key] = self.streams[0].record(self._queue_batch)
        self.streams[0].replay(self.graphs[key])
        self.uploads = []

    def _queue_batch(self, with_calls: bool = True) -> None:
        with self._held():
            self.upload()
            if self.lowered.has("header"):
                self._copy("header", *self.arenas.upward("header"), self.lowered.stride("header"))
            slots, most = range(len(self.batch)), self.arenas.frames_a_shift
            for first in slots[::most]:
                if first and self.lowered.has("history"):
                    self._count_from(first)
                self._queue_kernels(slots[first : first + most], with_calls)
            if not self.arenas.writes_in_place:
                self._download_results()

    def _count_from(self, slot: int) -> None:
        """Tell the next kernels that their first frame is this slot's."""
        numbers, (target, _) = self.arenas.frame_numbers, self.arenas.place(self.lowered.first_frame)
        numbers.array.view(np.int64)[slot] = self.clock + slot
        self._copy("header", target, numbers.address + 8 * slot, 8)

    def _held(self) -> AbstractContextManager[None]:
        """An idle GPU would start each piece of work as it is queued, and a profile would time Python."""
        may_wait = bool(self.lowered.plan.graph.calls)  # the user's own step may wait for the stream
        return self.streams[0].held() if events.log and not may_wait else nullcontext()

    def _download_results(self) -> None:
        """Of each frame's record, all that comes after the results that stay on the GPU."""
        arenas, results = self.arenas, self.lowered.arenas["results"]
        start = min((at for b, at in results.layout.offsets.items() if b not in self.kept), default=None)
        if start is not None:
            places = (address + start for address in arenas.downward("results"))
            self._copy("results", *places, results.stride - start, len(self.batch), (results.stride,) * 2)
        for column, room in arenas.rows.columns.items():
            self._copy("tables", *arenas.downward(column), room.nbytes)

    def _keep_results(self) -> None:
        records, results = self.arenas.on_device["results"].address, self.lowered.arenas["results"]
        for buffer, (_, address) in self.kept.items():
            places = address + self.batch.start * buffer.nbytes, records + results.layout.offsets[buffer]
            pitches = buffer.nbytes, results.stride
            self._copy("results, within the GPU", *places, buffer.nbytes, len(self.batch), pitches)
        self.wait()
        self.kept = {}

    def _copy(self, name: str, *arguments: Any) -> None:
        self._queue("copy", name, 0, self.streams[0].copy, *arguments)

    def _queue_kernels(self, slots: range, with_calls: bool) -> None:
        count, (main, *others), waited_for = len(slots), self.streams, set().union(*self.waits)
        has_arrived = main.signal() if others else None
        for stream in others:
            stream.wait_for(has_arrived)
        is_done: dict[int, Any] = {}
        for number, (launch, kernel) in enumerate(zip(self.lowered.launches, self.kernels, strict=True)):
            stream = self.streams[launch.stream]
            for earlier in self.waits[number]:
                stream.wait_for(is_done[earlier])
            if launch.call and with_calls:
                self._queue_call(launch, launch.call, kernel)
            elif not launch.call:
                grid = 1 if launch.is_in_order else min(count, self.blocks), launch.blocks
                arguments = (
                    kernel,
                    grid,
                    self.lowered.plan.block,
                    [*self.arenas.arguments(launch, slots.start), np.int32(count)],
                )
                self._queue("kernel", launch.title, launch.stream, stream.launch, *arguments)
            if number in waited_for:
                is_done[number] = stream.signal()
        for stream in others:
            main.wait_for(stream.signal())

    def _queue_call(self, launch: Launch, call: Call, kernel: Any) -> None:
        stream, count = self.streams[launch.stream], len(self.batch)
        with counting_frames_from(self.batch.start):
            if not calls.is_on_device(call, self.device):
                return calls.run_on_host(self.arenas, launch, call, stream, count)
            places = {buffer: self.arenas.place(buffer) for buffer in call.inputs + call.outputs}
            arguments = stream, kernel, call, places, count
            self._queue("kernel", launch.title, launch.stream, calls.run_on_device, *arguments)

    def _queue(
        self, kind: events.Kind, name: str, on: int, call: Callable[..., None], *arguments: Any
    ) -> None:
        if not events.log:
            return call(*arguments)
        event = events.Event(
            kind, name, f"stream {self.first_stream_number + on}", time.perf_counter_ns(), None, None
        )
        before = self.streams[on].signal(timed=True)
        with self.device.nvtx_range(name):
            call(*arguments)
        self.timed.append((event, before, self.streams[on].signal(timed=True)))

    def wait(self) -> None:
        began, has_clock = time.perf_counter_ns(), self.device.has_clock
        timed, self.timed = self.timed, []
        self.streams[0].wait()
        events.note("wait", "for the GPU", began, has_clock)
        for event, *around in timed:
            start, end = self.streams[0].times_of(around)
            fields = {"start_ns": start, "end_ns": end} if has_clock else {"queued_ns": None, "order": start}
            if report := events.log:
                report(event._replace(**fields))

    def collect(self, results: Collector) -> "BatchInFlight":
        self.wait()
        slots = slice(0, len(self.batch))
        while self.arenas.grow_if_short(slots):
            self.graphs = {}  # a graph holds addresses, and the tables have moved
            self._queue_batch(with_calls=False)  # the frames, and what each call gave, are still there
            self.wait()
        began = time.perf_counter_ns()
        self.arenas.rows.unpack(self.arenas.fields, slots, results, self.batch.start)
        events.note("copy", "results, from pinned memory", began, self.device.has_clock)
        if self.kept:
            self._keep_results()
        return self

"""Runs a plan on a GPU. A few batches are in flight, so that one is copied while another is computed."""

import threading
import weakref
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from gpuvision.backends.common.frames import Frames
from gpuvision.backends.common.results import Collector, Past
from gpuvision.backends.cuda.batch import BatchInFlight
from gpuvision.backends.cuda.calls import load_kernel
from gpuvision.backends.cuda.interface import Device, DeviceMemory
from gpuvision.backends.cuda.source import whole_source
from gpuvision.graph.parameter_block import ParameterBlock
from gpuvision.graph.plan import Plan
from gpuvision.lower.lowering import lower

COPIERS = 4  # threads; together they keep up with PCIe


class CudaRunner:
    def __init__(self, plan: Plan, device: Device) -> None:
        self.plan, self.device = plan, device
        self.lowered = lowered = lower(plan)
        self.source = whole_source(lowered)
        loaded = device.load(self.source, {launch.name: 0 for launch in lowered.generated})
        self.kernels = [
            load_kernel(device, each.call) if each.call else loaded[each.name] for each in lowered.launches
        ]
        self.parameters = device.allocate(lowered.stride("parameters"))
        self.host_parameters = device.allocate_host(lowered.stride("parameters"))
        self.sent: ParameterBlock | None = None
        self.spare_histories = [self.new_history()]
        self.batches: list[BatchInFlight] = []
        self.lock = threading.Lock()

    def new_history(self) -> DeviceMemory:
        nbytes = self.lowered.stride("history")
        memory, stream = self.device.allocate(nbytes), self.device.stream()
        stream.zero(memory.address, nbytes)
        stream.wait()
        return memory

    def run(
        self, recordings: Sequence[Frames], parameters: ParameterBlock, results: Collector, past: Past
    ) -> None:
        self.device.refuse_fork()
        size, frames = self.plan.batch, range(results.frames)
        with self.lock, ThreadPoolExecutor(COPIERS, "gpuvision") as copiers:
            self._prepare(min(size, len(frames)), min(self.plan.lanes, len(frames[::size])), parameters)
            if past.memory is None:  # an earlier run's will do, and spares recording the graphs again
                past.memory = self.spare_histories.pop() if self.spare_histories else self.new_history()
                weakref.finalize(past, self.spare_histories.append, past.memory)
            free, busy = deque(self.batches), deque[BatchInFlight]()
            for start in frames[::size]:
                batch = free.pop() if free else busy.popleft().collect(results)
                batch.stage(recordings, frames[start : start + size], past, results, copiers)
                if self.lowered.has("history") and busy:
                    batch.upload()  # its kernels need the batch before, but its copy does not
                    free.append(busy.popleft().collect(results))
                batch.launch()
                busy.append(batch)
            for batch in busy:
                batch.collect(results)

    def _prepare(self, capacity: int, count: int, parameters: ParameterBlock) -> None:
        for stream in (stream for batch in self.batches for stream in batch.streams):
            stream.wait()  # an interrupted run may have left work behind
        self.batches = [batch for batch in self.batches if batch.capacity >= capacity]
        self.batches += [
            BatchInFlight(self.device, self.lowered, self.kernels, self.parameters, capacity, number)
            for number in range(len(self.batches), count)
        ]
        if parameters is not self.sent:
            self.sent, stream = None, self.batches[0].streams[0]
            self.host_parameters.array[: parameters.packed.size] = parameters.packed
            stream.copy(self.parameters.address, self.host_parameters.address, parameters.packed.size)
            stream.wait()
            self.sent = parameters

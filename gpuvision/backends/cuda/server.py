"""The host's side of a resident kernel: launch it, pass on what it finishes, and see it out."""

import math

import numpy as np

from gpuvision.backends.common.results import Collector, Result
from gpuvision.backends.cpu.compiler import ring_functions
from gpuvision.backends.cuda import residents
from gpuvision.backends.cuda.interface import DeviceMemory, HostMemory
from gpuvision.backends.cuda.memory import Arenas
from gpuvision.backends.cuda.runner import CudaRunner
from gpuvision.kernels.ring import DONE, FINISHED, IDLE, LEAVE, LEFT, STOP, Ring
from gpuvision.lower.turns import MOST_BLOCKS

WATCHDOG_LIFETIME_NS = 500_000_000  # Windows kills a kernel after two seconds on a GPU that drives a display
LIFETIME_NS = 2_000_000_000  # another library's allocation may wait for the kernel, but only this long
STALL_NS = 50_000_000  # a kernel that faults says nothing, so after this the stream is asked


class CudaServer:
    def __init__(self, runner: CudaRunner, slots: int) -> None:
        device = runner.device
        self.runner, self.stream, self.functions = runner, device.stream(), ring_functions()
        # A power of two, so that each slot is always one block's.
        self.blocks = min(2 ** int(math.log2(device.resident_blocks)), MOST_BLOCKS, slots)
        self.turn_bytes = 4 * len(runner.lowered.launches[0].steps)  # more than there can be turns
        self.turns = device.allocate(self.turn_bytes)
        self.mapped: list[HostMemory] = []
        self._allocate(slots)

    def _allocate(self, slots: int) -> None:
        lowered, device = self.runner.lowered, self.runner.device
        self.ring = Ring(lowered.plan.graph.frames, lowered.stride("parameters"), slots, self._map)
        self.arenas = Arenas(device, lowered, slots, self.blocks)
        self.arenas.on_device["history"] = self.runner.new_history()
        for frame, offset in zip(lowered.plan.graph.frames, self.ring.parts[:, 0], strict=True):
            self.arenas.on_device[frame] = DeviceMemory(self.mapped[-1].address + int(offset))
        self.parameters = device.allocate(self.blocks * lowered.stride("parameters"))

    def _map(self, nbytes: int) -> np.ndarray:
        self.mapped.append(self.runner.device.allocate_host(nbytes))
        return self.mapped[-1].array

    def make_room(self) -> None:
        self.arenas.rows.grow(self.arenas.rows.lacking(self.arenas.fields))

    def serve(self) -> bool:
        residents.serve(self._launch, self._wait_for_exit, self._ask_to_leave)
        return not self.arenas.rows.lacking(self.arenas.fields)

    def _ask_to_leave(self) -> None:
        self.ring.words[LEAVE] = 1

    def _wait_for_exit(self) -> None:
        words = self.ring.words
        try:
            while not (self.stream.done() or words[LEFT] or words[LEAVE] or words[STOP]):
                self.functions.watch_gpu(words, STALL_NS)
        finally:
            self._ask_to_leave()  # blocks leave one by one, so call the others home
            self.stream.wait()
        self.functions.watch_gpu(words, 0)

    def _launch(self) -> None:
        runner, arenas, words = self.runner, self.arenas, self.ring.words
        words[LEFT] = words[LEAVE] = 0
        self.ring.per_slot[:, DONE] = 0  # frames that a block did ahead of an unfinished one are done again
        ring_words, ring_parameters, _ = self.mapped
        memories = ring_parameters, self.parameters, ring_words, self.turns
        pointers = [np.uint64(memory.address) for memory in memories]
        lifetime = WATCHDOG_LIFETIME_NS if runner.device.has_watchdog else LIFETIME_NS
        numbers = map(np.int64, (self.ring.slots, words[FINISHED], words[IDLE], lifetime))
        arguments = [*arenas.arguments(runner.lowered.launches[0]), *pointers, *numbers]
        self.stream.copy(*arenas.upward("header"), arenas.rows.header.nbytes)
        self.stream.zero(self.turns.address, self.turn_bytes)
        self.stream.launch(runner.kernels[0], (self.blocks, 1), runner.plan.block, arguments)

    def collect(self, first: int, stop: int) -> Result:
        slots = self.ring.unbroken(first, stop)
        found = Collector(self.runner.plan.graph, slots.stop - slots.start)
        return self.arenas.rows.unpack(self.arenas.fields, slots, found).result("cuda")

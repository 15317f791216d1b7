"""Runs real CUDA kernel text on the CPU, and checks it for races and illegal accesses as it goes."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuvision.backends.cuda import residents
from gpuvision.backends.cuda.emulator import clang, kernel, memory
from gpuvision.backends.cuda.emulator.kernel import optimised
from gpuvision.backends.cuda.emulator.memory import EmulatedMemory
from gpuvision.backends.cuda.emulator.stream import EmulatedStream
from gpuvision.backends.cuda.interface import CudaStream, Device, DeviceMemory, HostMemory

__all__ = ["Emulator", "open_emulator", "optimised"]


def open_emulator(seed: int = 0, *, patience_s: float = 30.0) -> Device:
    """`seed` shuffles threads and blocks. A block that computes for `patience_s` is in an endless loop."""
    if kernel.architecture is None:
        clang.require()
    return Emulator(seed, patience_s)


@dataclass(eq=False)
class Emulator:
    seed: int
    patience_s: float
    name: str = "emulator"
    multiprocessors: int = 2
    has_clock: bool = False
    resident_blocks: int = 1  # with more, they run side by side, and races between them are not checked
    has_watchdog: bool = False
    shares_host_memory: bool = False

    def refuse_fork(self) -> None:
        """The emulator survives one."""

    def allocate(self, nbytes: int) -> DeviceMemory:
        with residents.away():
            block = EmulatedMemory(nbytes)
        residents.free_after(lent := DeviceMemory(block.address), block)
        return lent

    def allocate_host(self, nbytes: int) -> HostMemory:
        with residents.away():
            block = EmulatedMemory(nbytes, on_host=True)
        host = HostMemory(block.address, np.frombuffer(block.data.data, np.uint8))
        residents.free_after(host.array, block)  # every view refers to this array
        return host

    def pinned_address(self, array: np.ndarray) -> int | None:
        return memory.address_of(array)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Any, int]:
        host = self.allocate_host(math.prod(shape) * dtype.itemsize)
        return host.array.view(dtype).reshape(shape), host.address

    def array(self, values: np.ndarray) -> Any:
        return values

    def load(
        self, source: str, shared_bytes: Mapping[str, int], constants: Mapping[str, np.ndarray] | None = None
    ) -> dict[str, Any]:
        with residents.away():
            memory.note_waiting("Loading a module")
            return kernel.load(source, shared_bytes, constants or {})

    def nvtx_range(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()

    def stream(self) -> CudaStream:
        return EmulatedStream(self.seed, self.patience_s)

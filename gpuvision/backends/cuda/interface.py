"""All that the host code may ask of a GPU. `device.py` implements it over CuPy, `emulator/` on the CPU."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

Extent = int | Sequence[int]  # of a grid or a block: x, or (x, y), or (x, y, z)
Pitches = tuple[int, int]  # the bytes from one row's start to the next: in a copy's target, and its source


def three_axes(extent: Extent) -> tuple[int, ...]:
    axes: Any = extent if isinstance(extent, tuple | list) else [extent]
    if not 1 <= len(axes) <= 3 or not all(isinstance(axis, int | np.integer) for axis in axes):
        raise ValueError(f"Blocks and threads are given as one to three whole numbers, not as {extent!r}.")
    return (*map(int, axes), 1, 1)[:3]


@dataclass(eq=False)
class DeviceMemory:
    """Memory that a kernel can use. What a device allocates is freed with its last reference."""

    address: int


@dataclass(eq=False)
class HostMemory(DeviceMemory):
    """Page-locked host memory. Copies from it are asynchronous, and a kernel can read it directly."""

    array: np.ndarray  # its bytes, as the host sees them


class CudaStream(Protocol):
    """A queue of work. Each call returns at once, and the work happens later, in order."""

    def copy(self, target: int, source: int, width: int, rows: int = 1, pitches: Pitches = (0, 0)) -> None:
        """Rows of `width` bytes, between any two addresses that a kernel could use."""

    def gather(self, address: int, frames: Any) -> None:
        """Copy a slice of an array on the device, whatever its strides, to `address` in C order."""

    def zero(self, address: int, nbytes: int) -> None: ...

    def launch(self, kernel: Any, grid: Extent, block: Extent, arguments: Sequence[np.generic]) -> None:
        """Arguments are NumPy scalars of exactly the kernel's types; a pointer is an `np.uint64`."""

    def signal(self, timed: bool = False) -> Any:
        """An event that happens when the work queued so far is done."""

    def wait_for(self, event: Any) -> None:
        """Hold later work back until an event of another stream. The host does not wait."""

    def held(self) -> AbstractContextManager[None]:
        """What is queued meanwhile starts only at the end, so its times have none of Python's in them."""

    def times_of(self, events: Sequence[Any]) -> list[int]:
        """When timed events happened, by `time.perf_counter_ns`. With no clock, just their order."""

    def record(self, work: Callable[[], None]) -> Any:
        """Capture what `work` queues, here and on streams that fork and join, as a graph. Nothing runs."""

    def replay(self, graph: Any) -> None: ...

    def done(self) -> bool:
        """Whether the queue is empty, without waiting. Raises if a kernel faulted."""

    def wait(self) -> None:
        """Block until the queue is empty. Raises if a kernel faulted."""


class Device(Protocol):
    name: str
    multiprocessors: int
    has_clock: bool  # the emulator has none
    resident_blocks: int  # how many blocks a persistent kernel may count on to run at once
    has_watchdog: bool  # a display's driver kills kernels that run for seconds
    shares_host_memory: bool  # as on a Jetson, whose GPU can use pinned memory as it lies, though uncached

    def refuse_fork(self) -> None: ...

    def allocate(self, nbytes: int) -> DeviceMemory:
        """Aligned to 256 bytes, and not initialised."""

    def allocate_host(self, nbytes: int) -> HostMemory:
        """Zeroed."""

    def pinned_address(self, array: np.ndarray) -> int | None:
        """Where a kernel sees a contiguous array, if it is in page-locked memory."""

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Any, int]:
        """An array on the device for the user to keep, and its address."""

    def array(self, values: np.ndarray) -> Any:
        """The same, filled from the host."""

    def load(
        self, source: str, shared_bytes: Mapping[str, int], constants: Mapping[str, np.ndarray] | None = None
    ) -> dict[str, Any]:
        """Compile `source`. `shared_bytes` has the dynamic shared memory of each kernel, by name.

        `constants` has the values of `__constant__` variables.
        """

    def nvtx_range(self, name: str) -> AbstractContextManager[None]: ...

    def stream(self) -> CudaStream: ...

"""All that the host code may ask of a GPU. `device.py` implements it over CuPy, `emulator/` over g++."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np


class Memory(Protocol):
    """Device memory, aligned to 256 bytes and not initialised. It is freed with its last reference."""

    address: int


class HostMemory(Protocol):
    """Zeroed, page-locked host memory. Copies from it are asynchronous, and a kernel can read it directly."""

    array: np.ndarray  # uint8, as the host sees it
    address: int  # as a kernel sees it


class Stream(Protocol):
    """A queue of work. Each call returns at once, and the work happens later, in order."""

    def upload(self, address: int, host: HostMemory, nbytes: int) -> None: ...

    def download(self, host: HostMemory, address: int, nbytes: int) -> None: ...

    def gather(self, address: int, frames: Any) -> None:
        """Copy a slice of an adopted array, whatever its strides, to `address` in C order."""

    def zero(self, address: int, nbytes: int) -> None: ...

    def launch(self, kernel: Any, grid: tuple[int, int], block: int, arguments: Sequence[np.generic]) -> None:
        """Arguments are NumPy scalars of exactly the kernel's types; a pointer is an `np.uint64`."""

    def record(self, work: Callable[[], None]) -> Any:
        """Capture what `work` queues on this stream as a CUDA graph, without running it."""

    def replay(self, graph: Any) -> None: ...

    def done(self) -> bool:
        """Whether the queue is empty, without waiting. Raises if a kernel faulted."""

    def wait(self) -> None:
        """Block until the queue is empty. Raises if a kernel faulted."""


class Device(Protocol):
    name: str
    multiprocessors: int
    resident_blocks: int  # how many blocks a persistent kernel may count on to run at once
    has_watchdog: bool  # a display's driver kills kernels that run for seconds

    def allocate(self, nbytes: int) -> Memory: ...

    def allocate_host(self, nbytes: int) -> HostMemory: ...

    def load(self, source: str, shared_bytes: Mapping[str, int]) -> dict[str, Any]:
        """Compile `source`. `shared_bytes` names its `extern "C"` kernels, with their dynamic shared memory."""

    def stream(self) -> Stream: ...

    def adopt(self, frames: Any) -> Any:
        """A sliceable view, with `shape` and `dtype`, of a CuPy or DLPack array that is on this device.

        Whatever its owner had queued to fill it has finished by the time this returns.
        """

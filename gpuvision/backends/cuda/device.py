"""A real GPU, through CuPy. No other file imports CuPy, and this one only once a driver is found."""

import contextlib
import ctypes
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpuvision.backends.cuda import nvrtc, residents
from gpuvision.backends.cuda.interface import (
    CudaStream,
    DeviceMemory,
    Extent,
    HostMemory,
    Pitches,
    three_axes,
)
from gpuvision.errors import BackendUnavailable, KernelFault

DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
WITHOUT_A_GPU = 'Without a GPU, choose backend="cpu", or backend="emulator" to run the CUDA kernels slowly.'
EXTRAS = (12, 13)  # the versions of CUDA that gpuvision can be installed for
OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation
NOT_INITIALIZED = 3  # CUDA_ERROR_NOT_INITIALIZED
NOT_READY = 600  # cudaErrorNotReady
ANCHOR_NS = 10**9  # over a second, float32 milliseconds are still good to 0.1 µs
LONGEST_HOLD_S = 0.2  # in case queuing has itself to wait for the stream


def _driver() -> Any:
    """NVIDIA's library, or None. Loading it is far quicker than importing CuPy, and does not start CUDA."""
    try:
        return ctypes.CDLL(DRIVER)
    except OSError:
        return None


def has_driver() -> bool:
    return _driver() is not None


def has_started() -> bool:
    """Whether this process has started CUDA, which fixes the GPUs that it sees. Importing CuPy does not."""
    return has_driver() and _driver().cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != NOT_INITIALIZED


def driver_major() -> int:
    """The newest version of CUDA that the driver runs. 0 means that there is none."""
    version = ctypes.c_int()
    if has_driver():
        _driver().cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000


def how_to_install() -> str:
    if (major := driver_major()) < min(EXTRAS):
        return f"Install an NVIDIA driver for CUDA {min(EXTRAS)} or later."
    extra = f'For this driver, run pip install "gpuvision[cuda{min(major, max(EXTRAS))}]".'
    return f"{extra} {nvrtc.how_to_install()}" if nvrtc.is_jetson() else extra


@functools.cache
def open_gpu() -> "Gpu":
    try:
        return _open_gpu()
    except BackendUnavailable as cause:
        raise BackendUnavailable(f"{cause} {WITHOUT_A_GPU}") from cause.__cause__


def _open_gpu() -> "Gpu":
    if not has_driver():
        raise BackendUnavailable("No NVIDIA driver is installed.")
    try:
        nvrtc.require()  # first, so that CuPy finds the same one
        import cupy
    except (ImportError, BackendUnavailable) as error:
        missing = "CuPy" if isinstance(error, ImportError) else "NVRTC"
        raise BackendUnavailable(
            f"{missing} is not installed, or does not load. {how_to_install()}"
        ) from error
    _check_driver(driver_major())
    try:
        gpu = Gpu(cupy)
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise BackendUnavailable(f"The NVIDIA driver offers no usable GPU ({error}).") from error
    if gpu.architecture not in nvrtc.architectures():
        raise BackendUnavailable(
            f"This NVRTC cannot compile for the {gpu.name} (sm_{gpu.architecture}). "
            'Older GPUs need "gpuvision[cuda12]", and newer ones the latest "gpuvision[cuda13]".'
        )
    return gpu


def _check_driver(major: int) -> None:
    """A driver loads cubins from an NVRTC of its own major version or older."""
    if 0 < major < int(nvrtc.version().partition(".")[0]):
        way_out = "Update the driver"
        if major in EXTRAS:
            way_out += f', or run pip install "gpuvision[cuda{major}]" and start Python again'
        raise BackendUnavailable(
            f"The NVIDIA driver is for CUDA {major}, but NVRTC is {nvrtc.version()}. {way_out}."
        )


class Gpu:
    """The GPU that was current when it was opened. Each thread has its own current GPU, hence every `with`.

    Memory does not come from CuPy's pool, which would hand a block on while another stream still used it.
    """

    def __init__(self, cupy: Any) -> None:
        self.cupy = cupy
        self.runtime = cupy.cuda.runtime
        self.device = cupy.cuda.Device()
        self.name: str = self.runtime.getDeviceProperties(self.device.id)["name"].decode()
        self.architecture = int(self.device.compute_capability)
        self.multiprocessors: int = self.device.attributes["MultiProcessorCount"]
        self.resident_blocks = self.multiprocessors
        self.attributes: dict[str, int] = self.device.attributes
        self.has_clock = True
        self.has_watchdog = bool(self.device.attributes["KernelExecTimeout"])
        self.shares_host_memory = bool(self.device.attributes["Integrated"])
        self.driver_version: int = self.runtime.driverGetVersion()
        self.process = os.getpid()
        self.modules: dict[Path, Any] = {}  # kept, since unloading one could wait for a resident kernel

    def refuse_fork(self) -> None:
        if os.getpid() != self.process:
            raise BackendUnavailable(
                "CUDA does not survive a fork, and this process's parent had started it. Start processes "
                'with multiprocessing.get_context("spawn").'
            )

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        """For a call that can wait for every running kernel."""
        self.refuse_fork()
        with residents.away(), self.device:
            yield

    def allocate(self, nbytes: int) -> DeviceMemory:
        memory = self._reserve(self.cupy.cuda.Memory, nbytes)
        residents.free_after(lent := DeviceMemory(memory.ptr), memory)
        return lent

    def allocate_host(self, nbytes: int) -> HostMemory:
        memory = self._reserve(self.cupy.cuda.PinnedMemory, nbytes, self.runtime.hostAllocMapped)
        whole = np.frombuffer(self.cupy.cuda.PinnedMemoryPointer(memory, 0), np.uint8)
        residents.free_after(whole, memory)  # every view refers to `whole`
        whole[:] = 0
        with self.device:
            return HostMemory(self.runtime.pointerGetAttributes(memory.ptr).devicePointer, whole[:nbytes])

    def pinned_address(self, array: np.ndarray) -> int | None:
        with self.device:
            ends = [self.runtime.pointerGetAttributes(array.ctypes.data + at) for at in (0, array.nbytes - 1)]
        is_pinned = all(end.type == self.runtime.memoryTypeHost for end in ends)
        return (ends[0].devicePointer or None) if is_pinned else None

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Any, int]:
        with self._alone():
            array = self.cupy.empty(shape, dtype)
            self.cupy.cuda.get_current_stream().synchronize()  # which may still use this block of the pool
        return array, array.data.ptr

    def array(self, values: np.ndarray) -> Any:
        with self._alone():
            return self.cupy.asarray(values, blocking=True)

    def _reserve(self, kind: Callable[..., Any], nbytes: int, *flags: int) -> Any:
        try:
            with self._alone():
                return kind(max(nbytes, 1), *flags)  # CuPy gives no address for zero bytes
        except self.runtime.CUDARuntimeError as error:
            if error.status == OUT_OF_MEMORY:
                raise MemoryError(f"The {self.name} cannot allocate {nbytes} bytes.") from error
            raise

    def load(
        self, source: str, shared_bytes: Mapping[str, int], constants: Mapping[str, np.ndarray] | None = None
    ) -> dict[str, Any]:
        compiled = nvrtc.compile_cubin(source, self.architecture)
        cubin, driver = compiled.path, self.cupy.cuda.driver
        limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        kernels = {}
        with self._alone():
            if cubin not in self.modules:
                module = self.cupy.cuda.Module()
                module.load(cubin.read_bytes())  # on Windows, the driver cannot open a path that is not ASCII
                self.modules.setdefault(cubin, module)
            for name, values in (constants or {}).items():
                self._fill(self.modules[cubin].get_global_var(name), np.ascontiguousarray(values))
            for name, nbytes in shared_bytes.items():
                function = self.modules[cubin].get_function(compiled.symbol(name))
                # Only ever raise the limit: earlier loads of this source share the function.
                if nbytes > driver.funcGetAttribute(limit, function.ptr):
                    driver.funcSetAttribute(function.ptr, limit, nbytes)
                kernels[name] = functools.partial(function, shared_mem=nbytes)
        return kernels

    def _fill(self, address: int, values: np.ndarray) -> None:
        self.runtime.memcpy(address, values.ctypes.data, values.nbytes, self.runtime.memcpyHostToDevice)
        self.runtime.streamSynchronize(0)  # the copy may return before it has arrived

    @contextlib.contextmanager
    def nvtx_range(self, name: str) -> Iterator[None]:
        """A named span on Nsight's timeline."""
        self.cupy.cuda.nvtx.RangePush(name.replace("\0", " "))
        try:
            yield
        finally:
            self.cupy.cuda.nvtx.RangePop()

    def stream(self) -> CudaStream:
        with self._alone():
            return GpuStream(self)

    def adopt(self, frames: Any) -> Any:
        """A CuPy view of a DLPack array on this GPU, once the work that its owner queued has finished."""
        with self.device:
            view = self.cupy.from_dlpack(frames)  # the owner orders its work before CuPy's current stream
            self.cupy.cuda.get_current_stream().synchronize()
        if view.device.id != self.device.id:
            raise ValueError(
                f"The frames are on GPU {view.device.id}, but gpuvision uses GPU {self.device.id}."
            )
        return view


class GpuStream:
    """Copies go straight to the runtime, because CuPy's own refuse to be recorded in a graph."""

    def __init__(self, gpu: Gpu) -> None:
        self.cupy = gpu.cupy
        self.runtime = gpu.runtime
        self.device = gpu.device
        self.stream = self.cupy.cuda.Stream(non_blocking=True)
        self.anchor, self.anchor_ns = None, -2 * ANCHOR_NS

    def copy(self, target: int, source: int, width: int, rows: int = 1, pitches: Pitches = (0, 0)) -> None:
        kind, stream = self.runtime.memcpyDefault, self.stream.ptr  # the addresses tell CUDA the direction
        with self.device:
            if rows == 1 or pitches == (width, width):
                self.runtime.memcpyAsync(target, source, width * rows, kind, stream)
            else:
                self.runtime.memcpy2DAsync(target, pitches[0], source, pitches[1], width, rows, kind, stream)

    def gather(self, address: int, frames: Any) -> None:
        with self.device, self.stream:
            memory = self.cupy.cuda.UnownedMemory(address, frames.nbytes, None, self.device.id)
            target = self.cupy.ndarray(frames.shape, frames.dtype, self.cupy.cuda.MemoryPointer(memory, 0))
            self.cupy.copyto(target, frames)

    @contextlib.contextmanager
    def for_cupy(self) -> Iterator[Any]:
        """CuPy itself, whose work goes on this stream meanwhile."""
        with self.device, self.stream:
            yield self.cupy

    def view(self, shape: tuple, dtype: np.dtype, address: int, strides: tuple) -> Any:
        """A CuPy array over memory that is already there."""
        nbytes = dtype.itemsize + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
        memory = self.cupy.cuda.UnownedMemory(address, nbytes, None, self.device.id)
        return self.cupy.ndarray(shape, dtype, self.cupy.cuda.MemoryPointer(memory, 0), strides)

    def zero(self, address: int, nbytes: int) -> None:
        with self.device:
            self.runtime.memsetAsync(address, 0, nbytes, self.stream.ptr)

    def launch(self, kernel: Any, grid: Extent, block: Extent, arguments: Sequence[np.generic]) -> None:
        grid, block = three_axes(grid), three_axes(block)
        if min(*grid, *block) < 1:  # CuPy would make that 1
            raise KernelFault(f"empty grid {grid} or block {block}. With no work, skip the launch.")
        with self.device:
            kernel(grid, block, tuple(arguments), stream=self.stream)

    def signal(self, timed: bool = False) -> Any:
        with self.device:
            return self.stream.record(self.cupy.cuda.Event(disable_timing=not timed))

    def wait_for(self, event: Any) -> None:
        with self.device:
            self.stream.wait_event(event)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        is_queued = threading.Event()
        try:
            with self.device:
                self.stream.launch_host_func(is_queued.wait, LONGEST_HOLD_S)  # later work waits for it
            yield
        finally:
            is_queued.set()

    def times_of(self, events: Sequence[Any]) -> list[int]:
        # CUDA gives only differences, in float32, so they are taken from a recent event whose time is known.
        if time.perf_counter_ns() - self.anchor_ns > ANCHOR_NS:
            self.anchor = self.signal(timed=True)
            self.wait()
            self.anchor_ns = time.perf_counter_ns()
        with self.device:
            return [
                self.anchor_ns + round(1e6 * self.cupy.cuda.get_elapsed_time(self.anchor, e)) for e in events
            ]

    def record(self, work: Callable[[], None]) -> Any:
        with self.device:
            self.stream.begin_capture()
            try:
                work()
            finally:
                graph = self.stream.end_capture()
        return graph

    def replay(self, graph: Any) -> None:
        with self.device:
            graph.launch(self.stream)

    def done(self) -> bool:
        # CuPy's `Stream.done` is False for ever after a fault, so read the status itself.
        with self.device:
            status = self.runtime.streamQuery(self.stream.ptr)
        if status not in (0, NOT_READY):
            raise _fault(self.runtime.CUDARuntimeError(status))
        return status == 0

    def wait(self) -> None:
        try:
            with self.device:
                self.stream.synchronize()
        except self.runtime.CUDARuntimeError as error:
            raise _fault(error) from error


def _fault(error: Exception) -> KernelFault:
    return KernelFault(f'A kernel faulted on the GPU ({error}). backend="emulator" can often name the line.')

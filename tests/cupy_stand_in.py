"""A stand-in for CuPy, so that `device.py` itself can run with no GPU.

Each call is bound to the installed CuPy's signature, and reaches its stand-in by CuPy's own parameter names.
So arguments in the wrong order arrive in the wrong places, as on a GPU. The emulator does the work.
"""

import ctypes
import functools
import inspect
import re
import threading
import weakref
from operator import attrgetter
from types import SimpleNamespace

import cupy
import numpy as np

from gpuvision.backends.cuda.emulator import kernel as emulated_kernel
from gpuvision.backends.cuda.emulator import memory as emulated
from gpuvision.errors import KernelFault

runtime, driver = cupy.cuda.runtime, cupy.cuda.driver
# From CUDA's driver_types.h
INVALID_VALUE, NO_MEMORY, INVALID_HANDLE, NOT_READY, ILLEGAL_ADDRESS = 1, 2, 400, 600, 700
GPU = 3  # not 0, which is what a thread gets if nothing chooses
ATTRIBUTES = {
    "MultiProcessorCount": 1,  # the emulator runs one block at a time
    "KernelExecTimeout": 0,
    "Integrated": 0,
    "ClockRate": 1_590_000,
    "SingleToDoublePrecisionPerfRatio": 32,
    "MaxThreadsPerMultiProcessor": 1024,
    "MaxBlocksPerMultiprocessor": 16,
    "MaxSharedMemoryPerMultiprocessor": 65536,
}


def real_signature(name):
    """A compiled function's is on the first line of its docstring, with C's types."""
    real = attrgetter(name)(cupy)
    try:
        return inspect.signature(real)
    except ValueError:
        declared = re.search(r"\((.*?)\)", real.__doc__)[1]
        untyped = re.sub(r"(\w+ )+(?=\w)", "", declared)
        return inspect.signature(eval(f"lambda {untyped}: None"))


def like(name):
    """Call the decorated function as `cupy.<name>` would be called. It gets only the arguments given."""
    signature = real_signature(name)

    def decorate(function):
        is_constructor = function.__name__ == "__init__"  # a class's signature leaves out `self`

        @functools.wraps(function)
        def bound(*args, **kwargs):
            instance, args = (args[:1], args[1:]) if is_constructor else ((), args)
            return function(*instance, **signature.bind(*args, **kwargs).arguments)

        return bound

    return decorate


def require(condition, status=INVALID_VALUE):
    if not condition:
        raise runtime.CUDARuntimeError(status)


class Current(threading.local):
    device = 0
    stream = None
    captured = None  # while a graph is captured, the work that this thread has queued


class Machine:
    """One GPU. `sources` has the text that each cubin was compiled from."""

    def __init__(self, emulator, sources):
        self.emulator, self.sources = emulator, sources
        self.current = Current()
        self.streams = weakref.WeakValueDictionary()  # by handle
        self.pinned = weakref.WeakValueDictionary()  # by the host's address
        self.functions = weakref.WeakValueDictionary()  # by handle
        self.calls = []  # of the kinds that tests look for
        self.driver_version = 99_000
        self.copied = []  # the bytes of each copy
        self.free_bytes = 2**50  # the largest allocation that succeeds

    def cuDriverGetVersion(self, version):
        """The machine also stands in for the driver's library."""
        version._obj.value = self.driver_version

    def on_device(self):
        require(self.current.device == GPU, INVALID_HANDLE)
        return self.emulator

    def queue(self, work):
        self.on_device()
        if self.current.captured is None:
            work()
        else:
            self.current.captured.append(work)


def make_cupy(emulator, sources):
    """What `import cupy` gives, as far as `device.py` uses it, and its `machine`."""
    machine = Machine(emulator, sources)
    package = SimpleNamespace(machine=machine, cuda=SimpleNamespace())
    package.cuda.runtime = SimpleNamespace(**constants(runtime), CUDARuntimeError=runtime.CUDARuntimeError)
    package.cuda.driver = SimpleNamespace(**constants(driver))
    package.cuda.nvtx = SimpleNamespace()
    for part in (devices, memory, arrays, kernels, streams):
        for name, stand_in in part(machine).items():
            attrgetter(name)(cupy)  # CuPy has one too
            owner, _, member = name.rpartition(".")
            setattr(attrgetter(owner)(package) if owner else package, member, stand_in)
    return package


def constants(module):
    return {name: value for name, value in vars(module).items() if isinstance(value, int)}


def devices(machine):
    class Device:
        id, compute_capability, attributes = GPU, "75", ATTRIBUTES

        @like("cuda.Device")
        def __init__(self):
            self._earlier = threading.local()

        def __enter__(self):
            vars(self._earlier).setdefault("stack", []).append(machine.current.device)
            machine.current.device = GPU

        def __exit__(self, *error):
            machine.current.device = self._earlier.stack.pop()

    @like("cuda.runtime.getDeviceProperties")
    def properties(device):
        require(device == GPU)
        return {"name": b"stand-in"}

    return {
        "cuda.Device": Device,
        "cuda.runtime.getDeviceProperties": properties,
        "cuda.runtime.driverGetVersion": like("cuda.runtime.driverGetVersion")(
            lambda: machine.driver_version
        ),
        "cuda.nvtx.RangePush": like("cuda.nvtx.RangePush")(
            lambda message: machine.calls.append(f"<{message}")
        ),
        "cuda.nvtx.RangePop": like("cuda.nvtx.RangePop")(lambda: machine.calls.append(">")),
    }


def memory(machine):
    def allocated(size, on_host):
        """Not through the emulator's own guard, which would hide a missing one in `device.py`."""
        machine.on_device()
        require(size > 0)
        require(size <= machine.free_bytes, NO_MEMORY)
        return emulated.EmulatedMemory(size, on_host)

    def pinned_holding(ptr):
        return next((m for m in list(machine.pinned.values()) if 0 <= ptr - m.ptr < m.size), None)

    def on_gpu(ptr):
        """The emulator's addresses are not the host's."""
        pinned = pinned_holding(ptr)
        return pinned.memory.address + ptr - pinned.ptr if pinned else ptr

    class Memory:
        @like("cuda.Memory")
        def __init__(self, size):
            self.block = allocated(size, on_host=False)
            self.ptr = self.block.address

    class PinnedMemory:
        @like("cuda.PinnedMemory")
        def __init__(self, size, flags=0):
            self.memory, self.size = allocated(size, on_host=True), size
            self.array = self.memory.data
            self.array[:] = 0xAB  # CUDA does not clear it
            self.ptr, self.is_mapped = self.array.ctypes.data, flags & runtime.hostAllocMapped
            machine.pinned[self.ptr] = self

    @like("cuda.PinnedMemoryPointer")
    def pinned_pointer(mem, offset):
        buffer = mem.array[offset:].view(DeviceArray)
        buffer.owner = mem
        return memoryview(buffer)

    @like("cuda.runtime.pointerGetAttributes")
    def attributes(ptr):
        assert hasattr(runtime.PointerAttributes, "type")
        if (pinned := pinned_holding(ptr)) is None:
            return SimpleNamespace(type=runtime.memoryTypeUnregistered, devicePointer=0)
        return SimpleNamespace(
            type=runtime.memoryTypeHost, devicePointer=on_gpu(ptr) if pinned.is_mapped else 0
        )

    @like("cuda.runtime.memcpy2DAsync")
    def copy_rows(dst, dpitch, src, spitch, width, height, kind, stream):
        require(kind == runtime.memcpyDefault and width <= min(dpitch, spitch) and stream in machine.streams)
        machine.copied.append(width * height)
        queue = machine.streams[stream].queue
        machine.queue(lambda: queue.copy(on_gpu(dst), on_gpu(src), width, height, (dpitch, spitch)))

    @like("cuda.runtime.memcpyAsync")
    def copy(dst, src, size, kind, stream):
        require(dst != src)
        copy_rows(dst, size, src, size, size, 1, kind, stream)

    @like("cuda.runtime.memsetAsync")
    def fill(ptr, value, size, stream):
        require(value == 0 and stream in machine.streams)
        machine.queue(lambda: machine.streams[stream].queue.zero(ptr, size))

    return {
        "cuda.Memory": Memory,
        "cuda.PinnedMemory": PinnedMemory,
        "cuda.PinnedMemoryPointer": pinned_pointer,
        "cuda.runtime.pointerGetAttributes": attributes,
        "cuda.runtime.memcpyAsync": copy,
        "cuda.runtime.memcpy2DAsync": copy_rows,
        "cuda.runtime.memsetAsync": fill,
    }


class DeviceArray(np.ndarray):
    device = SimpleNamespace(id=GPU)


class GpuArray:
    """What a user holds of an array on the GPU. As with CuPy's, the host gets at it only by `get`."""

    device = DeviceArray.device

    def __init__(self, values):
        self.values, self.shape, self.dtype, self.nbytes = values, values.shape, values.dtype, values.nbytes
        self.data = SimpleNamespace(ptr=emulated.address_of(values))

    def __getitem__(self, key):
        return GpuArray(self.values[key])

    def __dlpack_device__(self):
        return 2, GPU

    def __dlpack__(self, **_):
        raise BufferError("The stand-in's own from_dlpack takes it.")

    def get(self):
        return self.values.copy()


def arrays(machine):
    @like("cuda.UnownedMemory")
    def unowned(ptr, size, owner, device_id):
        require(device_id == GPU)
        return SimpleNamespace(ptr=ptr, size=size)

    @like("cuda.MemoryPointer")
    def pointer(mem, offset):
        return SimpleNamespace(ptr=mem.ptr + offset, room=mem.size - offset)

    def ndarray(shape, dtype, memptr, strides=None):
        if strides is None:
            return SimpleNamespace(shape=tuple(shape), dtype=np.dtype(dtype), data=memptr)
        # NumPy works at once and unseen, so the stream catches up, and the memory counts as written.
        machine.on_device()
        machine.current.stream.queue.wait()
        memory = emulated.view(memptr.ptr, memptr.room)[0]
        emulated.write(memptr.ptr, memptr.room, memory.copy())
        return np.ndarray(shape, dtype, memory, 0, strides).view(DeviceArray)

    @like("copyto")
    def copyto(dst, src):
        require((dst.shape, dst.dtype) == (src.shape, src.dtype) and src.nbytes <= dst.data.room)
        queue = machine.current.stream.queue
        machine.queue(lambda: queue.gather(dst.data.ptr, src.values))

    @like("empty")
    def empty(shape, dtype):
        return GpuArray(machine.on_device().empty(shape, dtype)[0])

    @like("asarray")
    def asarray(a, blocking=False):
        return a if isinstance(a, GpuArray | DeviceArray) else GpuArray(np.array(a))

    return {
        "cuda.UnownedMemory": unowned,
        "cuda.MemoryPointer": pointer,
        "ndarray": ndarray,
        "copyto": copyto,
        "empty": empty,
        "asarray": asarray,
        "from_dlpack": like("from_dlpack")(lambda array: array),
        "concatenate": like("concatenate")(lambda tup: np.concatenate(tup).view(DeviceArray)),
        "isinf": np.isinf,
    }


def kernels(machine):
    class Module:
        @like("cuda.Module")
        def __init__(self):
            self.functions, self.loaded, self.constants = {}, {}, {}

        @like("cuda.Module.load")
        def load(self, cubin):
            machine.on_device()
            self.cubin, self.source = cubin, machine.sources[cubin]
            emulated.note_waiting("Loading a module")
            machine.calls.append("load")

        @like("cuda.Module.get_function")
        def get_function(self, name):
            require(name.encode() in self.cubin.split(b"\0"))
            if mangled := re.match(r"_Z(\d+)(.*)", name):
                name = mangled[2][: int(mangled[1])]
            return self.functions.setdefault(name, Function(self, name))

        @like("cuda.Module.get_global_var")
        def get_global_var(self, name):
            return functools.partial(self.constants.__setitem__, name)  # in place of an address

        def kernel(self, name, shared_bytes):
            """The emulator wants to know the shared memory when it loads, and CUDA only at the launch."""
            if (name, shared_bytes) not in self.loaded:
                sizes = dict.fromkeys(self.functions, 0) | {name: shared_bytes}
                self.loaded[name, shared_bytes] = emulated_kernel.load(self.source, sizes, self.constants)[
                    name
                ]
            return self.loaded[name, shared_bytes]

    class Function:
        def __init__(self, module, name):
            self.module, self.name, self.ptr = module, name, id(self)
            self.attributes = {driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: 48 * 1024}
            machine.functions[self.ptr] = self

        def __call__(self, grid, block, args, shared_mem=0, stream=None):
            """CuPy keeps no signature for this, so `test_device.py` makes the same call to the real one."""
            require(type(grid) is type(block) is tuple and max(len(grid), len(block)) <= 3)
            require(shared_mem <= self.attributes[driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES])
            kernel = self.module.kernel(self.name, shared_mem)
            grid = tuple(max(size, 1) for size in grid)  # as CuPy does
            machine.queue(lambda: stream.queue.launch(kernel, grid, block, args))

    @like("cuda.driver.funcGetAttribute")
    def get_attribute(attribute, f):
        return machine.functions[f].attributes[attribute]

    @like("cuda.driver.funcSetAttribute")
    def set_attribute(f, attribute, value):
        require(attribute in machine.functions[f].attributes)
        machine.functions[f].attributes[attribute] = value

    @like("cuda.runtime.memcpy")
    def fill_constant(dst, src, size, kind):
        require(kind == runtime.memcpyHostToDevice)
        dst(np.frombuffer(ctypes.string_at(src, size), np.uint8))

    return {
        "cuda.runtime.memcpy": fill_constant,
        "cuda.runtime.streamSynchronize": like("cuda.runtime.streamSynchronize")(lambda stream: None),
        "cuda.Module": Module,
        "cuda.driver.funcGetAttribute": get_attribute,
        "cuda.driver.funcSetAttribute": set_attribute,
    }


def streams(machine):
    class Event:
        @like("cuda.Event")
        def __init__(self, disable_timing=False):
            self.is_timed = not disable_timing

    class Graph:
        @like("cuda.Graph.launch")
        def launch(self, stream):
            machine.calls.append("graph")
            machine.queue(lambda: stream.queue.replay(self.recorded))

    class Stream:
        @like("cuda.Stream")
        def __init__(self, non_blocking=False):
            require(non_blocking)  # or a resident kernel would hold up all that CuPy does
            self.queue, self.ptr = machine.on_device().stream(), id(self)
            machine.streams[self.ptr] = self

        def __enter__(self):
            machine.current.stream = self

        def __exit__(self, *error):
            machine.current.stream = None

        @like("cuda.Stream.record")
        def record(self, event):
            event.queue = self.queue
            machine.queue(lambda: setattr(event, "signal", self.queue.signal(event.is_timed)))
            return event

        @like("cuda.Stream.wait_event")
        def wait_event(self, event):
            machine.queue(lambda: self.queue.wait_for(event.signal))

        @like("cuda.Stream.launch_host_func")
        def launch_host_func(self, callback, arg):
            machine.calls.append(callback)
            machine.queue(lambda: self.queue._queue(lambda: callback(arg)))

        @like("cuda.Stream.begin_capture")
        def begin_capture(self):
            machine.current.captured = []

        @like("cuda.Stream.end_capture")
        def end_capture(self):
            captured, machine.current.captured = machine.current.captured, None
            graph = Graph()
            graph.recorded = self.queue.record(lambda: [work() for work in captured])
            return graph

        @like("cuda.Stream.synchronize")
        def synchronize(self):
            require(machine.current.captured is None)
            try:
                self.queue.wait()
            except KernelFault as fault:
                raise runtime.CUDARuntimeError(ILLEGAL_ADDRESS) from fault

    @like("cuda.runtime.streamQuery")
    def query(stream):
        try:
            return 0 if machine.streams[stream].queue.done() else NOT_READY
        except KernelFault:
            return ILLEGAL_ADDRESS

    @like("cuda.get_elapsed_time")
    def elapsed_ms(start_event, end_event):
        """The emulator knows only the order of events. Here they are a microsecond apart."""
        require(start_event.is_timed and end_event.is_timed, INVALID_HANDLE)
        start, end = (event.queue.times_of([event.signal])[0] for event in (start_event, end_event))
        return (end - start) / 1000

    @like("cuda.get_current_stream")
    def current_stream():
        return machine.current.stream or Stream(non_blocking=True)

    return {
        "cuda.Event": Event,
        "cuda.Stream": Stream,
        "cuda.runtime.streamQuery": query,
        "cuda.get_elapsed_time": elapsed_ms,
        "cuda.get_current_stream": current_stream,
    }

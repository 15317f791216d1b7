"""A Call on a GPU: the user's kernel, their CuPy function, or a trip to the host and back."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from gpuvision.backends.common import events
from gpuvision.backends.common.calls import arrays_of, frame_stride, strides_of
from gpuvision.backends.cuda import nvrtc
from gpuvision.backends.cuda.interface import CudaStream, Device
from gpuvision.backends.cuda.memory import Arenas
from gpuvision.errors import BackendUnavailable, KernelFault
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.calls import Arrays
from gpuvision.graph.nodes import Call
from gpuvision.lower.launches import Launch

C_TYPES = {
    **{"bool": "bool", "uint8": "unsigned char", "int8": "signed char", "uint16": "unsigned short"},
    **{"int16": "short", "int32": "int", "int64": "long long", "float32": "float", "float64": "double"},
}
MOST_FRAMES = 65_535  # in one launch: CUDA's limit on gridDim.z
OLDEST_ARCHITECTURE = 75  # a T4

Places = Mapping[Buffer, tuple[int, int]]  # an address, and the bytes from one frame's values to the next's


def kernel_source(call: Call) -> str:
    """The user's kernel is for one frame. This one calls it with the frame that blockIdx.z says."""
    user, buffers = call.function, call.inputs + call.outputs
    assert user.cuda is not None

    def pointer(buffer: Buffer) -> str:
        kind, number = C_TYPES[buffer.dtype.name], buffers.index(buffer)
        constant = "" if buffer in call.outputs else "const "
        return f"({constant}{kind}*)(array_{number} + blockIdx.z * stride_{number})"

    values = user.with_plain(b if isinstance(b, Buffer) else None for b in call.arguments)
    first = call.arguments[0]
    given = [
        *(
            _literal(v) if not isinstance(v, Buffer) else pointer(v) if v.axes else f"*{pointer(v)}"
            for v in values
        ),
        *map(pointer, call.outputs),
        *([f"*{pointer(first.rows.count)}", *first.shape[1:]] if first.rows else first.shape),
    ]
    declared = ", ".join(f"char* array_{n}, long long stride_{n}" for n in range(len(buffers)))
    arguments = ",\n      ".join(map(str, given))
    return f"""{user.cuda.source}
extern "C" __global__ void {user.cuda.name}({declared}) {{
  {user.cuda.name}_one_frame(
      {arguments});
}}
"""


def _literal(number: Any) -> str:
    if isinstance(number, int | np.integer):
        return str(int(number))
    bits = np.float64(number).view(np.int64)
    return repr(float(number)) if np.isfinite(number) else f"__longlong_as_double({bits}LL)"


def load_users(device: Device, source: str, name: str, shared_bytes: int = 0, constants: Any = None) -> Any:
    """NVRTC judges a user's kernel even for the emulator, whose clang accepts things that CUDA does not."""
    if not device.has_clock:
        with suppress(BackendUnavailable):
            nvrtc.compile_cubin(source, OLDEST_ARCHITECTURE)
    return device.load(source, {name: shared_bytes}, constants)[name]


def load_kernel(device: Device, call: Call) -> Any:
    """None where the call has no `cuda=`."""
    if (kernel := call.function.cuda) is None:
        return None
    try:
        return load_users(device, kernel_source(call), kernel.name)
    except KernelFault as fault:
        raise KernelFault(
            f"{fault}\nThe kernel for {call.function.name} is `__global__ void {kernel.name}"
            f"({_parameters(call)})`: its values, its results, and the lengths of its first value."
        ) from None


def _parameters(call: Call) -> str:
    values = [f"const {C_TYPES[b.dtype.name]}*" if b.axes else C_TYPES[b.dtype.name] for b in call.arguments]
    kinds = [v if isinstance(v, str) else type(v).__name__ for v in call.function.with_plain(values)]
    results = [f"{C_TYPES[output.dtype.name]}*" for output in call.outputs]
    return ", ".join([*kinds, *results, *["int"] * len(call.arguments[0].axes)])


def run_on_device(stream: Any, kernel: Any, call: Call, places: Places, count: int) -> None:
    """Queue the call's kernel, or if it has none its CuPy function."""
    if (user := call.function.cuda) is None:
        with stream.for_cupy() as cupy:
            arrays = {
                buffer: stream.view((count, *buffer.shape), buffer.dtype, address, strides_of(buffer, stride))
                for buffer, (address, stride) in places.items()
            }
            return call.caller(cupy).run(arrays)
    for address, stride in map(places.__getitem__, call.outputs):
        stream.zero(address, stride * count)  # so that a kernel can count into its results
    for first in range(0, count, MOST_FRAMES):
        arguments = [np.int64(n) for at, stride in places.values() for n in (at + first * stride, stride)]
        stream.launch(kernel, (*user.blocks, min(count - first, MOST_FRAMES)), user.threads, arguments)


def run_on_host(arenas: Arenas, launch: Launch, call: Call, stream: CudaStream, count: int) -> None:
    """Fetch its values, which waits for the work before it, and send its results back."""
    written = {output: arenas.lowered.places[output] for output in call.outputs}
    has_clock = arenas.device.has_clock
    with events.during("wait", f"for the values of {launch.title}", has_clock):
        for arena in (arena for arena in launch.arguments if arena not in written.values()):
            stream.copy(*arenas.downward(arena.key), frame_stride(arena) * count or arena.stride)
        stream.wait()
    arrays = arrays_of(call, arenas.lowered, count, lambda arena: arenas.host[arena.key].array)
    with events.during("kernel", launch.title, has_clock):
        call.caller().run(arrays)
    for output, arena in written.items():
        used = arrays[output][0, : arrays[output.rows.count].max()] if output.rows else output
        if width := used.nbytes:  # a column has room for far more rows than it holds
            stream.copy(*arenas.upward(arena.key), width, count, (arena.stride,) * 2)


def is_on_device(call: Call, device: Device) -> bool:
    """The emulator runs a kernel, but has no CuPy."""
    return call.function.cuda is not None or (call.function.cupy is not None and hasattr(device, "cupy"))


def allocate_for_calls(arenas: Arenas, frames: int) -> None:
    """Only what a function on the host reads or writes has a copy there."""
    lowered, device = arenas.lowered, arenas.device
    for arena in lowered.call_arenas:
        arenas.on_device[arena.key] = device.allocate(frames * arena.stride)
    on_host = [each for each in lowered.launches if each.call and not is_on_device(each.call, device)]
    for arena in {arena for launch in on_host for arena in launch.arguments if not arena.holds}:
        arenas.host[arena.key] = device.allocate_host(frame_stride(arena) * frames or arena.stride)


class AloneOnDevice:
    """A call's kernel or CuPy function by itself, on one frame's values from the host."""

    def __init__(self, device: Device, call: Call) -> None:
        self.call, self.kernel, self.stream = call, load_kernel(device, call), device.stream()
        self.host = {buffer: device.allocate_host(buffer.nbytes) for buffer in call.inputs + call.outputs}
        self.memory = {buffer: device.allocate(buffer.nbytes) for buffer in self.host}

    def run(self, arrays: Arrays) -> list[np.ndarray]:
        """Its results, in the shapes that `arrays` has for them."""
        call, stream = self.call, self.stream
        for buffer in call.inputs:
            self._like(buffer, arrays)[...] = arrays[buffer]
            stream.copy(self.memory[buffer].address, self.host[buffer].address, buffer.nbytes)
        run_on_device(
            stream, self.kernel, call, {b: (m.address, b.nbytes) for b, m in self.memory.items()}, 1
        )
        for buffer in call.outputs:
            stream.copy(self.host[buffer].address, self.memory[buffer].address, buffer.nbytes)
        stream.wait()
        return [self._like(buffer, arrays) for buffer in call.outputs]

    def _like(self, buffer: Buffer, arrays: Arrays) -> np.ndarray:
        return np.ndarray(arrays[buffer].shape, buffer.dtype, self.host[buffer].array)

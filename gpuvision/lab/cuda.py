"""Run a few lines of your own CUDA, on the GPU or in the emulator."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuvision.backends.cuda.calls import load_users
from gpuvision.backends.cuda.device import open_gpu
from gpuvision.backends.cuda.emulator import counts, open_emulator
from gpuvision.backends.cuda.interface import Extent
from gpuvision.backends.runners import has_gpu
from gpuvision.errors import KernelFault
from gpuvision.graph.calls import COMMENT, KERNEL

NARROW_POINTER = re.compile(r"(?!.*\blong\b).*\b(float|int|unsigned|short|char)\b.*[*\[]", re.DOTALL)


def run_cuda(
    source: str,
    *arguments: Any,
    threads: Extent,
    blocks: Extent = 1,
    shared_bytes: int = 0,
    constants: Mapping[str, Any] | None = None,
    kernel: str | None = None,
    emulator: bool = False,
) -> str:
    """Launch a kernel, and return the name of the device that ran it.

    `threads` and `blocks` are a number, (x, y) or (x, y, z). `shared_bytes` is the size of an
    `extern __shared__` array, and `constants` fills `__constant__` variables by name. `kernel` picks one of
    several, or gives a template its arguments: "reduce<256>".

    Arrays are copied to the device, and changed in place by what the kernel writes. A Python int goes as
    `int` and a float as `float`. It runs on the GPU if there is one, unless a meter is open or `emulator`
    asks for the emulator's checks for races and bounds.

        source = "__global__ void count(int* out) { out[threadIdx.x] = threadIdx.x; }"
        out = np.zeros(8, np.int32)
        lab.run_cuda(source, out, threads=8)
    """
    name = _choose_kernel(source, kernel)
    _check_widths(source, name.partition("<")[0], arguments)
    if "<" in name:  # a template is compiled only if it is used
        source += f"\n__device__ auto instance_to_compile = {name};"
    device = open_emulator() if emulator or counts.listeners or not has_gpu() else open_gpu()
    values = {
        k: v if isinstance(v, np.ndarray) else np.array(_scalar(v)) for k, v in (constants or {}).items()
    }
    loaded = load_users(device, source, name, shared_bytes, values)

    stream, passed, copies = device.stream(), [], []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            host, memory = device.allocate_host(argument.nbytes), device.allocate(argument.nbytes)
            staged = host.array[: argument.nbytes].view(argument.dtype).reshape(argument.shape)
            staged[...] = argument
            stream.copy(memory.address, host.address, argument.nbytes)
            copies.append((argument, staged, host, memory))
            argument = np.uint64(memory.address)
        passed.append(_scalar(argument))
    stream.launch(loaded, blocks, threads, passed)
    for array, _, host, memory in copies:
        stream.copy(host.address, memory.address, array.nbytes)
    stream.wait()
    for array, staged, _, _ in copies:
        if array.flags.writeable:
            array[...] = staged
    return device.name


def _choose_kernel(source: str, wanted: str | None) -> str:
    names = list(dict.fromkeys(KERNEL.findall(COMMENT.sub("", source))))
    if not names:
        raise ValueError("The source has no kernel. Put its body inside `__global__ void name(...) { }`.")
    chosen = wanted or (names[0] if len(names) == 1 else "")
    if chosen.partition("<")[0] not in names:
        raise ValueError(f'The source has the kernels {", ".join(names)}. Choose one: kernel="{names[0]}".')
    if "<" not in chosen and re.search(rf"template\s*<[^;{{}}]*__global__[^;{{}}]*\b{chosen}\s*\(", source):
        raise ValueError(f'{chosen} is a template. Give its arguments: kernel="{chosen}<...>".')
    return chosen


def _check_widths(source: str, name: str, arguments: tuple) -> None:
    """NumPy's arrays are 64-bit unless told otherwise, and a kernel would read each element as several."""
    declared = re.search(rf"__global__[^;{{]*?\b{name}\s*\(([^)]*)", COMMENT.sub("", source))
    for parameter, argument in zip(declared[1].split(",") if declared else (), arguments, strict=False):
        is_wide = isinstance(argument, np.ndarray) and argument.dtype in (np.float64, np.int64)
        if is_wide and NARROW_POINTER.match(parameter):
            raise KernelFault(
                f"The array for `{parameter.strip()}` is {argument.dtype}. Give it the kernel's type, such "
                "as np.float32 for float or np.int32 for int."
            )


def _scalar(argument: Any) -> np.generic:
    if isinstance(argument, np.generic):
        return argument
    if isinstance(argument, int | float):
        return np.int32(argument) if isinstance(argument, int) else np.float32(argument)
    raise TypeError(f"A kernel's argument is a NumPy array or a number, not a {type(argument).__name__}.")

"""Run a few lines of your own CUDA, on the GPU or in the emulator."""

import re
from typing import Any

import numpy as np

from gpuvision.backends.cuda.device import open_gpu
from gpuvision.backends.cuda.emulator import open_emulator
from gpuvision.backends.runners import has_gpu

KERNEL = re.compile(r'extern\s+"C"\s+__global__\s+void\s+(?:__launch_bounds__\([^)]*\)\s*)?(\w+)')


def run_cuda(source: str, *arguments: Any, threads: int, blocks: int = 1, emulator: bool = False) -> str:
    """Launch the one kernel in `source`, and return the name of the device that ran it.

    Arrays are copied to the device, and changed in place by what the kernel writes. A Python int goes as
    `int` and a float as `float`. It runs on the GPU if there is one, unless `emulator` asks for the
    emulator's checks for races and bounds.

        source = 'extern "C" __global__ void count(int* out) { out[threadIdx.x] = threadIdx.x; }'
        out = np.zeros(8, np.int32)
        lab.run_cuda(source, out, threads=8)
    """
    names = KERNEL.findall(source)
    if len(names) != 1:
        raise ValueError(f'The source needs one `extern "C" __global__ void` function, and has {len(names)}.')
    device = open_emulator() if emulator or not has_gpu() else open_gpu()
    kernel = device.load(source, {names[0]: 0})[names[0]]

    stream, passed, copies = device.stream(), [], []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            host, memory = device.allocate_host(argument.nbytes), device.allocate(argument.nbytes)
            staged = host.array[: argument.nbytes].view(argument.dtype).reshape(argument.shape)
            staged[...] = argument
            stream.upload(memory.address, host, argument.nbytes)
            copies.append((argument, staged, host, memory))
            argument = np.uint64(memory.address)
        passed.append(_scalar(argument))
    stream.launch(kernel, (blocks, 1), threads, passed)
    for array, _, host, memory in copies:
        stream.download(host, memory.address, array.nbytes)
    stream.wait()
    for array, staged, _, _ in copies:
        if array.flags.writeable:
            array[...] = staged
    return device.name


def _scalar(argument: Any) -> np.generic:
    if isinstance(argument, np.generic):
        return argument
    if isinstance(argument, int | float):
        return np.int32(argument) if isinstance(argument, int) else np.float32(argument)
    raise TypeError(f"A kernel's argument is a NumPy array or a number, not a {type(argument).__name__}.")

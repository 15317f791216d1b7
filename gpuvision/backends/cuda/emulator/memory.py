"""Emulated device and host memory. The runtime owns the bytes, so that it can check every use of them."""

import ctypes
import weakref

import numpy as np

from gpuvision.backends.cuda.emulator.build import runtime
from gpuvision.errors import KernelFault


class EmulatedMemory:
    def __init__(self, nbytes: int, on_host: bool = False) -> None:
        self.address: int = runtime().emulator_allocate(nbytes, on_host) if nbytes >= 0 else 0
        if not self.address:
            raise MemoryError(f"The emulator cannot allocate {nbytes} bytes.")
        # Not at exit: a kernel may still be running then.
        weakref.finalize(self, runtime().emulator_free, self.address).atexit = False


class EmulatedHostMemory:
    def __init__(self, nbytes: int) -> None:
        memory = EmulatedMemory(nbytes, on_host=True)
        self.address = memory.address
        buffer = (ctypes.c_uint8 * nbytes).from_address(memory.address)
        vars(buffer)["owner"] = memory  # any view of the array keeps the memory alive
        self.array = np.frombuffer(memoryview(buffer), np.uint8)


def upload(address: int, source: np.ndarray, nbytes: int) -> None:
    if nbytes > source.nbytes or not runtime().emulator_write(int(address), source.ctypes.data, nbytes):
        raise out_of_bounds(f"an upload of {nbytes} bytes, from a buffer of {source.nbytes},", address)


def download(target: np.ndarray, address: int, nbytes: int) -> None:
    if nbytes > target.nbytes or not runtime().emulator_read(int(address), target.ctypes.data, nbytes):
        raise out_of_bounds(f"a download of {nbytes} bytes, to a buffer of {target.nbytes},", address)


def zero(address: int, nbytes: int) -> None:
    if not runtime().emulator_write(int(address), None, nbytes):
        raise out_of_bounds(f"zeroing {nbytes} bytes", address)


def out_of_bounds(copy: str, address: int) -> KernelFault:
    return KernelFault(f"out of bounds: {copy} at {address:#x} overruns its memory, or that has been freed.")

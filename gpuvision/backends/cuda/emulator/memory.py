"""Emulated device and host memory. The runtime owns the bytes, so that it can check every use of them."""

import ctypes
import weakref

import numpy as np

from gpuvision.backends.cuda.emulator.build import runtime
from gpuvision.backends.cuda.interface import Pitches
from gpuvision.errors import KernelFault

# The running kernels that poll the host. Each has a list of the calls that would have waited for it to end.
polling: dict[object, list[str]] = {}


def note_waiting(call: str) -> None:
    """On a GPU this call might never return, so it is a fault of each kernel that it would wait for."""
    for calls in list(polling.values()):
        calls.append(call)


def _free(address: int) -> None:
    note_waiting("Freeing memory")
    runtime().emulator_free(address)


class EmulatedMemory:
    def __init__(self, nbytes: int, on_host: bool = False) -> None:
        note_waiting("Allocating memory")
        self.address: int = runtime().emulator_allocate(nbytes, on_host) if nbytes >= 0 else 0
        if not self.address:
            raise MemoryError(f"The emulator cannot allocate {nbytes} bytes.")
        # Not at exit: a kernel may still be running then.
        weakref.finalize(self, _free, self.address).atexit = False


def view(address: int, nbytes: int) -> np.ndarray:
    """Of memory that someone else keeps alive."""
    return np.frombuffer(memoryview((ctypes.c_uint8 * nbytes).from_address(address)), np.uint8)


def write(address: int, nbytes: int, values: np.ndarray | None = None) -> None:
    """With no values, it writes zeros."""
    if not runtime().emulator_write(int(address), None if values is None else values.ctypes.data, nbytes):
        raise _out_of_bounds(f"writing {nbytes} bytes", address)


def copy(target: int, source: int, width: int, rows: int, pitches: Pitches) -> None:
    row = np.empty(width, np.uint8)
    for number in range(rows):
        if not runtime().emulator_read(at := int(source) + number * pitches[1], row.ctypes.data, width):
            raise _out_of_bounds(f"reading {width} bytes", at)
        write(target + number * pitches[0], width, row)


def is_on_host(array: np.ndarray) -> bool:
    """Whether a contiguous array lies within one of the emulator's allocations."""
    byte = ctypes.create_string_buffer(1)
    return all(runtime().emulator_read(array.ctypes.data + at, byte, 1) for at in (0, array.nbytes - 1))


def _out_of_bounds(copy: str, address: int) -> KernelFault:
    return KernelFault(f"out of bounds: {copy} at {address:#x} overruns its memory, or that has been freed.")

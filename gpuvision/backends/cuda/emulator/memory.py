"""Emulated device and host memory: NumPy arrays, in a table that the interpreter finds them by."""

import weakref
from collections import deque

import numpy as np

from gpuvision.backends.cuda.emulator.machine import (
    REGION,
    SHARED_SLOT_BITS,
    SLOT_BITS,
    SLOTS,
    Space,
    slot_of,
)
from gpuvision.backends.cuda.interface import Pitches
from gpuvision.errors import KernelFault

GARBAGE = 0xCD

table = np.zeros(SLOTS, REGION)
contents: dict[int, tuple[np.ndarray, np.ndarray | None]] = {}  # by slot: `data` and `written`
_free_slots = deque(range(1, SLOTS))  # the longest unused comes first, so that a stale address stays wrong

# The running kernels that poll the host. Each has a list of the calls that would have waited for it to end.
polling: dict[object, list[str]] = {}


def note_waiting(call: str) -> None:
    """On a GPU this call might never return, so it is a fault of each kernel that it would wait for."""
    for calls in list(polling.values()):
        calls.append(call)


class Allocation:
    """It lasts until its last reference goes. A large one takes real memory only where it is touched."""

    def __init__(self, nbytes: int, space: Space, copies: int = 1) -> None:
        if nbytes < 0 or not _free_slots:
            raise MemoryError(f"The emulator cannot allocate {nbytes} bytes.")
        self.data = np.zeros(nbytes * copies, np.uint8)
        written = np.zeros(nbytes, np.uint8) if space == Space.GLOBAL else None
        slot = _free_slots.popleft()
        self.address = (4 * slot + 1) << (SHARED_SLOT_BITS if space == Space.SHARED else SLOT_BITS) - 2
        contents[slot] = self.data, written
        flags = 0 if written is None else written.ctypes.data
        table[slot] = self.address, nbytes, space, self.data.ctypes.data, flags
        weakref.finalize(self, _free, slot).atexit = False  # a kernel may still be running then


def _free(slot: int) -> None:
    table["size"][slot] = -1
    del contents[slot]
    _free_slots.append(slot)


class EmulatedMemory(Allocation):
    """What the host's code asks for."""

    def __init__(self, nbytes: int, on_host: bool = False) -> None:
        note_waiting("Allocating memory")
        super().__init__(nbytes, Space.HOST if on_host else Space.GLOBAL)
        weakref.finalize(self, note_waiting, "Freeing memory").atexit = False


def view(address: int, nbytes: int, use: str = "reading") -> tuple[np.ndarray, np.ndarray | None]:
    """These bytes of `contents`."""
    data, written = contents.get(slot_of(address), (None, None))
    start = address - int(table["begin"][slot_of(address)])
    if data is None or not 0 <= start <= len(data) - nbytes:
        raise KernelFault(
            f"out of bounds: {use} {nbytes} bytes at {address:#x} overruns its memory, or that was freed."
        )
    return data[start : start + nbytes], None if written is None else written[start : start + nbytes]


def write(address: int, nbytes: int, values: np.ndarray | None = None) -> None:
    """With no values, it writes zeros."""
    data, written = view(int(address), nbytes, "writing")
    data[:] = 0 if values is None else values.reshape(-1).view(np.uint8)
    if written is not None:
        written[:] = 255


def copy(target: int, source: int, width: int, rows: int, pitches: Pitches) -> None:
    for number in range(rows):
        data, written = view(int(source) + number * pitches[1], width)
        values = data if written is None or written.all() else np.where(written, data, np.uint8(GARBAGE))
        write(int(target) + number * pitches[0], width, values)


def address_of(array: np.ndarray) -> int | None:
    """Where a kernel sees a contiguous array, if that lies within one of the emulator's allocations."""
    regions = table[list(contents)]
    offsets = array.ctypes.data - regions["data"]
    holding = np.flatnonzero((offsets >= 0) & (offsets + array.nbytes <= regions["size"]))
    return int(regions["begin"][holding[0]] + offsets[holding[0]]) if len(holding) else None

"""Memory for batches of frames, used again once nothing refers to it.

Fresh memory takes a page fault for every page, which costs more than reading a cached file into it. The
system's allocator often avoids that by itself, but Dask's workers tell it not to.
"""

import math
import weakref
from collections import deque

import numpy as np
from numpy.typing import DTypeLike

from gpuvision.graph.buffers import aligned_bytes

KEPT = 4  # of each size
_spare: dict[int, deque[np.ndarray]] = {2**power: deque(maxlen=KEPT) for power in range(18, 25)}


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """As `np.empty`."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    size = 2 ** (nbytes - 1).bit_length()
    if size not in _spare:
        return np.empty(shape, dtype)
    try:
        memory = _spare[size].pop()
    except IndexError:
        memory = aligned_bytes(size)
    # Through a memoryview, so that every view keeps `lent` alive and not just the memory under it.
    lent = np.frombuffer(memory.data, np.uint8, nbytes)
    weakref.finalize(lent, _spare[size].append, memory)
    return lent.view(dtype).reshape(shape)

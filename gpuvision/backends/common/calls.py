"""The arrays that a Call's launch works on, as views of its arenas."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuvision.graph.buffers import Buffer
from gpuvision.graph.calls import Arrays
from gpuvision.graph.nodes import Call
from gpuvision.lower.launches import Arena, Lowered


def arrays_of(call: Call, lowered: Lowered, count: int, memory_of: Callable[[Arena], Any]) -> Arrays:
    arrays = {}
    for buffer in call.inputs + call.outputs:
        arena = lowered.places[buffer]
        offset, strides = arena.layout.offsets[buffer], strides_of(buffer, frame_stride(arena))
        arrays[buffer] = np.ndarray((count, *buffer.shape), buffer.dtype, memory_of(arena), offset, strides)
    return arrays


def strides_of(buffer: Buffer, between_frames: int) -> tuple[int, ...]:
    within = [
        math.prod(buffer.shape[axis + 1 :]) * buffer.dtype.itemsize for axis in range(len(buffer.shape))
    ]
    return between_frames, *within


def frame_stride(arena: Arena) -> int:
    """The bytes from one frame's values to the next's. All frames share the parameters."""
    return 0 if arena.index is None else arena.stride

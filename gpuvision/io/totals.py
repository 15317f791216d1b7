"""The inner loops of a recording's statistics.

Each takes `count` frames of `size` pixels, `stride` apart. A pixel's frames are added in order, as NumPy
adds them along axis 0, so that floats round alike. A vector of pixels goes through a few frames at a time.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuvision.io import compiled
from gpuvision.translator.instructions import Instructions, Operand
from gpuvision.translator.intrinsics import Pointer, intrinsic, prefetch
from gpuvision.translator.vectors import vector

TOGETHER, COUNTED_TOGETHER = 2, 8  # frames. A pixel has many counts, which cost more to fetch
AHEAD = 2048  # pixels
LANES = 32  # pixels. `size` is a multiple of it


@intrinsic
def like(code: Instructions, other: Operand, value: Operand) -> Operand:
    """`value`, as the type of `other`."""
    return code.convert(value, other.type)


def fetched(frames: Pointer, first: int) -> Any:
    prefetch(frames, first + AHEAD, LANES)
    return vector(frames, first, LANES)


def add(frames: Pointer, stride: int, count: int, size: int, totals: Pointer) -> None:
    for first in range(0, count, TOGETHER):
        for pixel in range(0, size, LANES):
            total = vector(totals, pixel, LANES)
            for frame in range(first, min(first + TOGETHER, count)):
                total += like(total, fetched(frames, frame * stride + pixel))
            totals[pixel] = total


def add_squares(frames: Pointer, stride: int, count: int, size: int, totals: Pointer, means: Pointer) -> None:
    for first in range(0, count, TOGETHER):
        for pixel in range(0, size, LANES):
            total, mean = vector(totals, pixel, LANES), vector(means, pixel, LANES)
            for frame in range(first, min(first + TOGETHER, count)):
                deviation = like(mean, fetched(frames, frame * stride + pixel)) - mean
                total += deviation * deviation
            totals[pixel] = total


def count_below(
    keys: Pointer,
    stride: int,
    count: int,
    size: int,
    counts: Pointer,
    lowest: Pointer,
    found: Pointer,
    step: int,
    marks: int,
) -> None:
    """For each pixel and each of its marks, how many keys are below `lowest + found + (mark + 1) * step`."""
    for first in range(0, count, COUNTED_TOGETHER):
        for pixel in range(0, size, LANES):
            low, limit = vector(lowest, pixel, LANES), vector(found, pixel, LANES)
            for mark in range(marks):
                limit += like(limit, step)
                below = vector(counts, pixel * marks + mark * LANES, LANES)
                for frame in range(first, min(first + COUNTED_TOGETHER, count)):
                    below += like(below, vector(keys, frame * stride + pixel, LANES) - low < limit)
                counts[pixel * marks + mark * LANES] = below


def run(loop: Callable[..., None], frames: np.ndarray, *others: np.ndarray | int) -> None:
    """Call one of these with frames, which may have gaps between them, and what follows their `size`."""
    compiled.run(loop, frames, frames.strides[0] // frames.itemsize, *frames.shape, *others)

"""The inner loops of a recording's statistics, compiled by `backends/cpu/`, which checks no bounds.

Each takes `count` frames of `size` pixels. A pixel's frames are added in order, as NumPy adds them along
axis 0, so that floats round alike. A vector of pixels goes through a few frames before it is stored.
"""

import sys
from functools import cache
from typing import Any

import numpy as np

from gpuvision.backends.cpu.compiler import compile_module
from gpuvision.translator.instructions import NUMBER, Instructions, Operand, pointer_to
from gpuvision.translator.intrinsics import Pointer, intrinsic
from gpuvision.translator.vectors import vector

TOGETHER = 8  # frames
LANES = 32  # pixels. `size` is a multiple of it


@intrinsic
def like(code: Instructions, other: Operand, value: Operand) -> Operand:
    """`value`, as the type of `other`."""
    return code.convert(value, other.type)


def add(frames: Pointer, totals: Pointer, count: int, size: int) -> None:
    for first in range(0, count, TOGETHER):
        for pixel in range(0, size, LANES):
            total = vector(totals, pixel, LANES)
            for frame in range(first, min(first + TOGETHER, count)):
                total += like(total, vector(frames, frame * size + pixel, LANES))
            totals[pixel] = total


def add_squares(frames: Pointer, totals: Pointer, means: Pointer, count: int, size: int) -> None:
    for first in range(0, count, TOGETHER):
        for pixel in range(0, size, LANES):
            total, mean = vector(totals, pixel, LANES), vector(means, pixel, LANES)
            for frame in range(first, min(first + TOGETHER, count)):
                deviation = like(mean, vector(frames, frame * size + pixel, LANES)) - mean
                total += deviation * deviation
            totals[pixel] = total


def count_below(
    keys: Pointer,
    counts: Pointer,
    lowest: Pointer,
    found: Pointer,
    count: int,
    size: int,
    step: int,
    marks: int,
) -> None:
    """For each pixel and each of its marks, how many keys are below `lowest + found + (mark + 1) * step`."""
    for first in range(0, count, TOGETHER):
        for pixel in range(0, size, LANES):
            low, limit = vector(lowest, pixel, LANES), vector(found, pixel, LANES)
            for mark in range(marks):
                limit += like(limit, step)
                below = vector(counts, pixel * marks + mark * LANES, LANES)
                for frame in range(first, min(first + TOGETHER, count)):
                    below += like(below, vector(keys, frame * size + pixel, LANES) - low < limit)
                counts[pixel * marks + mark * LANES] = below


def run(function: Any, frames: np.ndarray, *others: Any) -> None:
    """Call one of these with frames, its other arrays, and any numbers that follow `count` and `size`."""
    arrays = [frames, *(each for each in others if isinstance(each, np.ndarray))]
    numbers = [len(frames), frames[0].size, *others[len(arrays) - 1 :]]
    _compiled(function.__name__, tuple(each.dtype.name for each in arrays), len(numbers))(*arrays, *numbers)


@cache
def _compiled(name: str, dtypes: tuple[str, ...], numbers: int) -> Any:
    signature = (*map(pointer_to, dtypes), *[NUMBER] * numbers)
    return getattr(compile_module(sys.modules[__name__], **{name: signature}), name)

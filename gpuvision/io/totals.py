"""The inner loops of a recording's statistics, compiled by `backends/cpu/`, which checks no bounds.

Each takes `count` frames of `size` pixels. A pixel's frames are added in order, as NumPy adds them along
axis 0, so that floats round alike. A stretch of pixels goes through all the frames while it is in the cache.
"""

import sys
from functools import cache
from typing import Any

import numpy as np

from gpuvision.backends.cpu.compiler import compile_module
from gpuvision.translator.instructions import NUMBER, pointer_to
from gpuvision.translator.intrinsics import Pointer

STRETCH = 2048  # pixels


def add(frames: Pointer, totals: Pointer, count: int, size: int) -> None:
    for first in range(0, size, STRETCH):
        for frame in range(count):
            for pixel in range(first, min(first + STRETCH, size)):
                totals[pixel] += frames[frame * size + pixel]


def add_squares(frames: Pointer, totals: Pointer, means: Pointer, count: int, size: int) -> None:
    for first in range(0, size, STRETCH):
        for frame in range(count):
            for pixel in range(first, min(first + STRETCH, size)):
                deviation = frames[frame * size + pixel] - means[pixel]
                totals[pixel] += deviation * deviation


def count_in_bins(
    keys: Pointer, counts: Pointer, lowest: Pointer, count: int, size: int, shift: int, bins: int
) -> None:
    """A histogram for each pixel, of bins 2**shift wide from its own lowest. A last bin takes the rest."""
    for first in range(0, size, STRETCH // 8):
        for frame in range(count):
            for pixel in range(first, min(first + STRETCH // 8, size)):
                place = (np.uint64(keys[frame * size + pixel]) - np.uint64(lowest[pixel])) >> np.uint64(shift)
                counts[np.int64(min(place, np.uint64(bins))) * size + pixel] += 1


def run(function: Any, frames: np.ndarray, *others: Any) -> None:
    """Call one of these with frames, its other arrays, and any numbers that follow `count` and `size`."""
    arrays = [frames, *(each for each in others if isinstance(each, np.ndarray))]
    numbers = [len(frames), frames[0].size, *others[len(arrays) - 1 :]]
    _compiled(function.__name__, tuple(each.dtype.name for each in arrays), len(numbers))(*arrays, *numbers)


@cache
def _compiled(name: str, dtypes: tuple[str, ...], numbers: int) -> Any:
    signature = (*map(pointer_to, dtypes), *[NUMBER] * numbers)
    return getattr(compile_module(sys.modules[__name__], **{name: signature}), name)

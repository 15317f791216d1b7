"""A recording as a unit: NumPy's own answers over its frames, in memory that does not grow with them."""

import inspect
import math
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

PIECE_BYTES = 2**22  # of frames that are read together
FEW_BYTES = 2**20  # for so little, NumPy's own way is the quickest
QUIET_S = 2  # a pass that takes longer shows its progress

# NumPy's functions, each with ours for axis 0 in `over_frames.py`, which takes the options that it names.
OVER_FRAMES: dict[Any, str] = {np.sum: "total", np.mean: "mean", np.var: "variance", np.std: "deviation"}
OVER_FRAMES |= {np.min: "least", np.amin: "least", np.max: "greatest", np.amax: "greatest"}
OVER_FRAMES |= {np.median: "median", np.percentile: "percentile", np.quantile: "quantile"}

EVERY_ROW = slice(None)
Pieces = Generator[np.ndarray, None, None]


class Statistics:
    """What `Recording` and `Window` share. `np.mean(frames, axis=0)` and its like come here too.

    Example: `background, trails = np.median(frames, axis=0), frames.max(axis=0)`
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    ndim = 3
    can_lend = False
    start = 0  # the first frame's index in the whole recording

    def lend(self, start: int, stop: int, most: int, wanted: slice = EVERY_ROW) -> Pieces:
        """`self[start:stop]`, up to `most` frames at a time. Close it rather than leave it unfinished.

        Where `can_lend`, a piece may be the file itself, and lasts only until the next. Its frames may then
        have gaps between them, and their rows outside `wanted` may hold anything.
        """
        for first in range(start, stop, most):
            yield self[first : min(first + most, stop)]  # type: ignore[index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError(f"{self!r} has to be read into a new array. Leave out copy=False.")
        return np.asarray(self[:], dtype=dtype)  # type: ignore[index]

    def __array_function__(self, function: Any, types: Any, arguments: tuple, options: dict) -> Any:
        if function in OVER_FRAMES and arguments and arguments[0] is self:
            return self._reduce(function, *arguments[1:], **options)
        return np.empty(0).__array_function__(function, (np.ndarray,), arguments, options)  # NumPy's own way

    def sum(self, axis: Any = None, **options: Any) -> Any:
        """As `np.sum`. Example: `frames.sum(axis=0)`"""
        return self._reduce(np.sum, axis, **options)

    def mean(self, axis: Any = None, **options: Any) -> Any:
        """As `np.mean`. Example: `frames.mean(axis=0)`"""
        return self._reduce(np.mean, axis, **options)

    def std(self, axis: Any = None, **options: Any) -> Any:
        """As `np.std`. Like NumPy, it goes over the frames twice. Example: `frames.std(axis=0, ddof=1)`"""
        return self._reduce(np.std, axis, **options)

    def min(self, axis: Any = None, **options: Any) -> Any:
        """As `np.min`. Example: `frames.min(axis=0)`"""
        return self._reduce(np.min, axis, **options)

    def max(self, axis: Any = None, **options: Any) -> Any:
        """As `np.max`. Example: `frames.max(axis=0)`"""
        return self._reduce(np.max, axis, **options)

    def _reduce(self, function: Any, *arguments: Any, **options: Any) -> Any:
        from gpuvision.io import over_frames  # only now, as it loads the compiler

        _, *given = inspect.signature(function).bind(self, *arguments, **options).arguments.items()
        options = {name: value for name, value in given if value is not None and name != "overwrite_input"}
        axes = normalize_axis_tuple(options.pop("axis", (0, 1, 2)), 3)
        keepdims, ours = options.pop("keepdims", False), getattr(over_frames, OVER_FRAMES[function])
        is_few = math.prod(self.shape) * self.dtype.itemsize <= FEW_BYTES
        if not is_few and options.keys() <= inspect.signature(ours).parameters.keys():
            if 0 not in axes:
                each = [function(piece, axis=axes, keepdims=keepdims, **options) for piece in self._pass()]
                return np.concatenate(each, axis=np.ndim(options.get("q", 0)))
            # Over several axes, only some answers follow from each pixel's: floats depend on the order.
            is_whole = self.dtype.kind != "f" and self.dtype.itemsize <= 2 and not options
            nests = ours in (over_frames.least, over_frames.greatest) or (function is np.sum and is_whole)
            if axes == (0,) or nests:
                found = over_frames.compute(ours, self, self._pass, **options)
                if axes != (0,):
                    return function(found[np.newaxis], axis=axes, keepdims=keepdims)
                return np.expand_dims(found, -3) if keepdims else found
            if function is np.mean and is_whole:
                return self.sum(axes, keepdims=keepdims) / math.prod(self.shape[axis] for axis in axes)
        return function(np.asarray(self), axis=axes, keepdims=keepdims, **options)

    def _pass(self) -> Iterator[np.ndarray]:
        """All the frames in order, a few at a time."""
        count, height, width = self.shape
        length, began = max(PIECE_BYTES // (height * width * self.dtype.itemsize), 1), time.monotonic()
        pieces, done = self.lend(0, count, length), 0
        with closing(pieces):
            for piece in pieces:
                yield piece
                done += len(piece)
                if time.monotonic() - began > QUIET_S:
                    yield from _with_progress(pieces, done, count)


def _with_progress(pieces: Iterator[np.ndarray], done: int, total: int) -> Iterator[np.ndarray]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, disable=not (console.is_terminal or console.is_jupyter)
    ) as bar:
        task = bar.add_task("Reading the frames", total=total, completed=done)
        for piece in pieces:
            yield piece
            bar.advance(task, len(piece))

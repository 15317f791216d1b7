"""Morphology on masks and grey images.

A window is the size of a square, or an array of booleans whose centre is at `shape // 2`.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from gpuvision.errors import PipelineError
from gpuvision.language.axes import resized
from gpuvision.language.ops import basics
from gpuvision.language.ops.filters import MAX_SIZE, in_square, odd_size, padded
from gpuvision.language.ops.ranks import from_keys, keys_with_border
from gpuvision.language.ops.regions import as_mask, regions
from gpuvision.language.values import Value, as_value

FEW_PIXELS = 21  # a window this small is read pixel by pixel
LARGEST_RADIUS = 1024  # of a disk, which is then wider than most frames
LARGEST_PLAIN = 9  # of a square, whose sides are written out


def erode(image: Any, size: Any = 3, *, border: Any = "mirror") -> Value:
    """The least pixel in each window: a square of that `size`, or an array. Example: `gv.erode(frame, 3)`"""
    return _extreme(basics.as_image(image, "erode"), size, border, "eroded")


def dilate(image: Any, size: Any = 3, *, border: Any = "mirror") -> Value:
    """The greatest pixel in each window. Example: `gv.dilate(frame > 80, [[0, 1, 0], [1, 1, 1]])`"""
    return _extreme(basics.as_image(image, "dilate"), size, border, "dilated")


def opening(image: Any, size: Any = 3, *, border: Any = "mirror") -> Value:
    """Erode, then dilate: removes specks smaller than the window. Example: `gv.opening(frame > 80)`"""
    return _undone(erode, dilate, image, size, border)


def closing(image: Any, size: Any = 3, *, border: Any = "mirror") -> Value:
    """Dilate, then erode: bridges gaps smaller than the window. Example: `gv.closing(frame > 80)`"""
    return _undone(dilate, erode, image, size, border)


def disk(radius: float) -> np.ndarray:
    """A window of the pixels within `radius` of its centre, as scikit-image's.

    Example: `gv.opening(frame > 80, gv.disk(2))`
    """
    if not 0 <= float(radius) <= LARGEST_RADIUS:
        raise PipelineError(f"A radius is a number from 0 up to {LARGEST_RADIUS}, not {radius}.")
    steps = np.arange(-int(radius), int(radius) + 1)
    return steps[:, None] ** 2 + steps**2 <= radius**2


def fill_holes(mask: Any) -> Value:
    """Fill background that cannot reach the border by steps up, down, left and right.

    Example: `gv.fill_holes(frame > 80)`
    """
    background = regions(~as_mask(mask, "fill_holes"), connectivity=4)
    return ~background.touches_border.stored("is_outer")[background.labels]  # the mask reads row -1: False


def clear_border(mask: Any, *, connectivity: int = 8) -> Value:
    """Remove the regions that touch the border. Example: `gv.clear_border(frame > 80)`"""
    found = regions(as_mask(mask, "clear_border"), connectivity=connectivity)
    is_inner = (~found.touches_border).stored("is_inner")
    return is_inner[found.labels]  # pixels outside every region read row -1, which is False


def _as_window(given: Any) -> np.ndarray:
    """With odd sides, so that its centre is in the middle."""
    if isinstance(given, Value):
        raise PipelineError("A window is fixed. If it is a parameter, annotate it: `window: gv.Const`.")
    window = np.asarray(given)
    if max(window.shape, default=0) > 2 * LARGEST_RADIUS + 1:
        raise PipelineError(f"A window is up to {2 * LARGEST_RADIUS + 1} pixels across, not {window.shape}.")
    if window.ndim != 2 or not np.isin(window, (0, 1)).all() or not window.any():
        raise PipelineError(
            "A window is an odd size, or an array with two axes of booleans or of 0 and 1, not all 0. "
            f"Write 5 or gv.disk(2), not {given!r:.40}."
        )
    return np.pad(window != 0, [(0, 1 - length % 2) for length in window.shape])


def _is_size(given: Any) -> bool:
    return not isinstance(given, list | tuple) and not getattr(given, "shape", ())


def _undone(first: Callable, second: Callable, image: Any, size: Any, border: Any) -> Value:
    """An opening or a closing. The second step takes, for each pixel, only the first's windows that cover it.

    So it turns the window round, and reads nothing outside: what a border makes up there covers no pixel.
    """
    window = np.ones((odd_size(size),) * 2, bool) if _is_size(size) else _holding_its_centre(_as_window(size))
    half = first(image, window, border=border)
    low, high = (-math.inf, math.inf) if half.expr.is_float else (half.expr.low, half.expr.high)
    # In a full rectangle, the nearest pixel is in the window anyway, and is quicker to read.
    outside = "nearest" if window.all() else high if second is erode else low
    return second(half, np.flip(window), border=outside)


def _holding_its_centre(window: np.ndarray) -> np.ndarray:
    """Moved as little as that takes. Otherwise no window might cover a pixel at the edge."""
    steps = np.argwhere(window) - np.array(window.shape) // 2
    return np.pad(window, [(max(-2 * step, 0), max(2 * step, 0)) for step in min(steps, key=np.linalg.norm)])


def _extreme(image: Value, window: Any, border: Any, name: str) -> Value:
    window = np.ones((odd_size(window),) * 2, bool) if _is_size(window) else _as_window(window)
    is_square = window.all() and len(window) == len(window.T) <= MAX_SIZE
    is_padded_mask = image.dtype == bool and not (is_square and len(window) <= LARGEST_PLAIN)
    if is_padded_mask and str(border) in ("mirror", "nearest") and _tapers(window) and _tapers(window.T):
        border = name == "eroded"  # what they would read is in the window anyway, and bits pad so far faster
    if is_square:
        return _in_square(image, len(window), border, name)
    return _in_window(image, window, border, name)


def _tapers(window: np.ndarray) -> bool:
    """Whether it is the same upside down, and no row has a pixel that the next row inwards lacks."""
    top = window[: len(window) // 2 + 1]
    return bool((window == window[::-1]).all() and (top[:-1] <= top[1:]).all())


def _in_window(image: Value, window: np.ndarray, border: Any, name: str) -> Value:
    """The extremes of 2, 4, 8, ... rows are found once. Any upright bar of the window is two of those."""
    pick, pick_of = (basics.minimum, basics.min) if name == "eroded" else (basics.maximum, basics.max)
    reach = [length // 2 for length in window.shape]
    keys, border, dtype = keys_with_border(image, border, nan_is_least=name == "eroded")
    corners, bars = _as_bars(window), {1: padded(keys, reach, reach, border)}

    def doubled(half: Value, rows: int) -> Value:
        shape = resized(half.shape[0], half.shape[0] - rows), half.shape[1]
        return basics.map(lambda y, x: pick(half[y, x], half[y + rows, x]), shape, name=f"{name}_bars")

    while (rows := max(bars)) < max(corners):
        bars[2 * rows] = doubled(bars[rows], rows)

    def in_window(y: Value, x: Value) -> Value:
        def among(rows: int) -> Value:
            top, left = map(as_value, np.transpose(corners[rows]))
            return pick_of(lambda k: bars[rows][y + top[k], x + left[k]], len(top))

        return from_keys(reduce(pick, map(among, corners)), dtype)

    return basics.map(in_window, image.shape, name=name)


def _as_bars(window: np.ndarray) -> dict[int, list[tuple[int, int]]]:
    """Bars that cover the window, and may overlap. For each height, a power of two, their (top, left)."""
    if window.sum() <= FEW_PIXELS:
        return {1: [(top, left) for top, left in np.argwhere(window)]}
    corners: dict[int, list[tuple[int, int]]] = {}
    for left, column in enumerate(window.T):
        for top, bottom in np.flatnonzero(np.diff(column, prepend=False, append=False)).reshape(-1, 2):
            rows = 2 ** int(math.log2(bottom - top))
            corners.setdefault(rows, []).extend((y, left) for y in sorted({top, bottom - rows}))
    return corners


def _in_square(image: Value, size: int, border: Any, name: str) -> Value:
    pick = basics.minimum if name == "eroded" else basics.maximum
    steps = range(-(size // 2), size // 2 + 1)
    if size > (LARGEST_PLAIN if not image.expr.is_float else 3):
        keys, border, dtype = keys_with_border(image, border, nan_is_least=name == "eroded")
        gather = basics.min if name == "eroded" else basics.max
        return from_keys(in_square(gather, keys.stored("keys"), size, border), dtype).stored(name)

    def down(y: Value, x: Value) -> Value:
        return reduce(pick, [image.at(y + step, x, border=border) for step in steps])

    def along(y: Value, x: Value) -> Value:
        return reduce(pick, [columns.at(y, x + step, border=border) for step in steps])

    columns = basics.map(down, image.shape, name=f"{name}_columns")
    return basics.map(along, image.shape, name=name)

"""Results against frame number, as the plots beside a frame."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.ticker import MaxNLocator

from gpuvision.lab.canvas import Scene, lines
from gpuvision.lab.pictures import BLUE, GREY, RED

LEFT, RIGHT, TITLE, BOTTOM = 66, 24, 26, 38  # margins, in pixels on screen
LETTER = 7  # pixels across
MOST_POINTS = 2000
FEWEST_FRAMES = 10  # at the deepest zoom

# The fields whose meaning the project's conventions fix.
UNITS = dict.fromkeys(("area", "x", "y", "length", "width"), "pixels")
UNITS |= {"angle": "radians", "intensity_mean": "camera counts", "spatter_speed": "pixels a frame"}


def plots(
    frames: np.ndarray,
    series: Mapping[str, np.ndarray],
    ends: tuple[int, int],
    size: Sequence[int],
    viewport: list[float],
) -> Scene:
    """One plot for each series, which has a value for each of `frames`. At a zoom of 1 they span `ends`."""
    (zoom, centre, _), length = viewport, max(ends[1] - ends[0], 1)
    first, last = (ends[0] + length * (centre + side / zoom) for side in (-0.5, 0.5))
    room = width, height = max(size[0] - LEFT - RIGHT, 1), size[1] - BOTTOM
    scene = Scene(size, viewport, (LEFT + width / 2, height / 2), room, room, max(length / FEWEST_FRAMES, 1))
    in_view = slice(np.searchsorted(frames, first - 1e-6), np.searchsorted(frames, last + 1e-6))
    ticks = _ticks(first, last, width // (LETTER * len(f"{last:,.0f}") + 30), True)
    places = LEFT + (ticks - first) / (last - first) * width
    for place, (name, values) in enumerate(series.items()):
        top, bottom = height * place / len(series) + TITLE, height * (place + 1) / len(series)
        rows, shown = envelope(values[in_view])
        x = LEFT + (frames[in_view][rows] - first) / (last - first) * width
        scene.labels.append(
            (f"{name} ({UNITS[name]})" if name in UNITS else name, LEFT, top - 10, "left", "bold")
        )
        axes = lines(LEFT + 1j * top, LEFT + 1j * bottom, LEFT + width + 1j * bottom)
        scene.strokes.append(
            (GREY, 1, np.append(axes, lines(places + 1j * bottom, places + 1j * (bottom + 3))))
        )
        _add_line(scene, x, shown, top, bottom)
    scene.labels += [
        (f"{n:,.0f}", x, height + 13, "center", "normal") for n, x in zip(ticks, places, strict=True)
    ]
    scene.labels.append(("frame", LEFT + width / 2, height + 28, "center", "normal"))
    return scene


def _add_line(scene: Scene, x: np.ndarray, values: np.ndarray, top: float, bottom: float) -> None:
    finite = values[np.isfinite(values)].astype(float)
    if not len(finite):
        return
    margin = np.ptp(finite) / 20 or abs(finite[0]) / 20 or 1
    low, high = finite.min() - margin, finite.max() + margin
    ticks = _ticks(low, high, max((bottom - top) / 45, 3), values.dtype.kind != "f")
    y, levels = (bottom - (each - low) / (high - low) * (bottom - top) for each in (values, ticks))
    for tick, level in zip(ticks, levels, strict=True):
        scene.labels.append((f"{tick + 0:,.7g}", LEFT - 6, level, "right", "normal"))
    scene.strokes.append((GREY, 1, lines(LEFT - 3 + 1j * levels, LEFT + 1j * levels)))
    points = x + 1j * np.where(np.isfinite(y), y, np.nan)
    is_gap = np.pad(np.isnan(points), 1, constant_values=True)
    lone = points[is_gap[:-2] & is_gap[2:]]
    scene.strokes += [(BLUE, 1.2, points), (BLUE, 3, lines(lone, lone + 0.1))]


def _ticks(low: float, high: float, most: float, is_whole: bool) -> np.ndarray:
    locator = MaxNLocator(
        max(int(most), 1), steps=[1, 2, 5, 10], integer=is_whole, min_n_ticks=1 + (most >= 2)
    )
    ticks = np.asarray(locator.tick_values(low, high))
    return ticks[(ticks >= low) & (ticks <= high) & ((ticks % 1 == 0) | (not is_whole))]


def envelope(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest of each stretch, so that one odd frame in a million still shows."""
    if len(values) <= MOST_POINTS:
        return np.arange(len(values)), values
    starts = np.linspace(0, len(values), MOST_POINTS // 2, endpoint=False).astype(int)
    extremes = np.stack([np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)], axis=1)
    return starts.repeat(2), extremes.ravel()


def with_cursor(scene: Scene, place: float) -> Scene:
    """A line down all the plots, at this fraction of their whole length."""
    (zoom, centre, _), (width, height) = scene.viewport, scene.room
    offset = (place - centre) * zoom * width
    x = scene.middle[0] + offset if abs(offset) < width / 2 + 1 else np.nan
    return replace(scene, strokes=[*scene.strokes, (RED, 1.5, lines(x + 1j * TITLE, x + 1j * height))])

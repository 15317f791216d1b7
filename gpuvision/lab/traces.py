"""Results against frame number, as the plots beside a frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from gpuvision.lab.canvas import GAP, Scene, lines
from gpuvision.lab.pictures import BLUE, GREY, RED

LEFT, RIGHT, TITLE, BOTTOM = 66, 24, 26, 38  # margins, in pixels on screen
LETTER = 7  # pixels across
MOST_POINTS = 2000
FEWEST_FRAMES = 10  # at the deepest zoom
CLICK = 5  # pixels on screen. A click goes to the nearest point that is within this to its left or right

# The fields whose meaning the project's conventions fix.
UNITS = dict.fromkeys(("area", "x", "y", "length", "width"), "pixels")
UNITS |= {"angle": "radians", "intensity_mean": "camera counts", "spatter_speed": "pixels a frame"}


@dataclass
class Traces:
    """One plot for each series, which has a value for each of `frames`. At a zoom of 1 they span `ends`."""

    frames: np.ndarray
    series: Mapping[str, np.ndarray]
    ends: tuple[int, int]

    def _span(self, viewport: list[float]) -> tuple[float, float, slice]:
        """The frames at the left and right edges, and the rows between them."""
        (zoom, centre, _), length = viewport, max(self.ends[1] - self.ends[0], 1)
        first, last = (self.ends[0] + length * (centre + side / zoom) for side in (-0.5, 0.5))
        return first, last, slice(*np.searchsorted(self.frames, [first - 1e-6, last + 1e-6]))

    def scene(self, size: Sequence[int], viewport: list[float]) -> Scene:
        first, last, in_view = self._span(viewport)
        room = width, height = max(size[0] - LEFT - RIGHT, 1), size[1] - BOTTOM
        deepest = max((self.ends[1] - self.ends[0]) / FEWEST_FRAMES, 1)
        scene = Scene(size, viewport, (LEFT + width / 2, height / 2), room, room, deepest)
        ticks = _ticks(first, last, width // (LETTER * len(f"{last:,.0f}") + 30), True)
        places, frames = LEFT + (ticks - first) / (last - first) * width, self.frames[in_view]
        after_gaps = np.flatnonzero(np.diff(frames) > 1) + 1  # rows that follow frames which were not run
        for place, (name, values) in enumerate(self.series.items()):
            top, bottom = height * place / len(self.series) + TITLE, height * (place + 1) / len(self.series)
            rows, shown = envelope(values[in_view], after_gaps)
            x = LEFT + (frames[rows] - first) / (last - first) * width
            title = f"{name} ({UNITS[name]})" if name in UNITS else name
            scene.labels.append((title, LEFT, top - 10, "left", "bold"))
            axes = lines(LEFT + 1j * top, LEFT + 1j * bottom, LEFT + width + 1j * bottom)
            marks = lines(places + 1j * bottom, places + 1j * (bottom + 3))
            scene.strokes.append((GREY, 1, np.append(axes, marks)))
            _add_line(scene, x, shown, np.searchsorted(rows, after_gaps), top, bottom)
        scene.labels += [
            (f"{n:,.0f}", x, height + 13, "center", "normal") for n, x in zip(ticks, places, strict=True)
        ]
        scene.labels.append(("frame", LEFT + width / 2, height + 28, "center", "normal"))
        return scene

    def frame_at(self, place: Sequence[float], scene: Scene) -> int:
        """The frame of the point nearest to a click, so that a click on a peak finds it."""
        (zoom, _, centre), (width, height), count = scene.viewport, scene.room, len(self.series)
        length, in_view = max(self.ends[1] - self.ends[0], 1), self._span(scene.viewport)[2]
        across = abs((self.frames - self.ends[0]) / length - place[0]) * zoom * width
        near = np.flatnonzero(across <= max(across.min(), CLICK))
        y = height / 2 + (place[1] - centre) * zoom * height
        plot = int(np.clip(y / height * count, 0, count - 1))
        values, top, bottom = (
            [*self.series.values()][plot],
            height * plot / count,
            height * (plot + 1) / count,
        )
        low, high = _limits(values[in_view])
        down = abs(bottom - (values[near] - low) / (high - low) * (bottom - top - TITLE) - y)
        return int(self.frames[near[np.hypot(across[near], np.fmin(down, height)).argmin()]])


def _limits(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)].astype(float) if np.isfinite(values).any() else np.zeros(1)
    margin = np.ptp(finite) / 20 or abs(finite[0]) / 20 or 1
    return finite.min() - margin, finite.max() + margin


def _add_line(scene: Scene, x: np.ndarray, values: np.ndarray, gaps: Any, top: float, bottom: float) -> None:
    """The line breaks before each of `gaps`. A piece that is too short to see gets a dot."""
    if not np.isfinite(values).any():
        return
    low, high = _limits(values)
    ticks = _ticks(low, high, max((bottom - top) / 45, 3), values.dtype.kind != "f")
    y, levels = (bottom - (each - low) / (high - low) * (bottom - top) for each in (values, ticks))
    for tick, level in zip(ticks, levels, strict=True):
        scene.labels.append((f"{tick + 0:,.7g}", LEFT - 6, level, "right", "normal"))
    scene.strokes.append((GREY, 1, lines(LEFT - 3 + 1j * levels, LEFT + 1j * levels)))
    points = np.insert(x + 1j * np.where(np.isfinite(y), y, np.nan), gaps, GAP)
    starts, stops = np.flatnonzero(np.diff(np.isnan(points), prepend=True, append=True)).reshape(-1, 2).T
    lone = points[starts[abs(points[stops - 1] - points[starts]) < 1]]
    scene.strokes += [(BLUE, 1.2, points), (BLUE, 3, lines(lone, lone + 0.1))]


def _ticks(low: float, high: float, most: float, is_whole: bool) -> np.ndarray:
    locator = MaxNLocator(
        max(int(most), 1), steps=[1, 2, 5, 10], integer=is_whole, min_n_ticks=1 + (most >= 2)
    )
    ticks = np.asarray(locator.tick_values(low, high))
    return ticks[(ticks >= low) & (ticks <= high) & ((ticks % 1 == 0) | (not is_whole))]


def envelope(values: np.ndarray, after_gaps: Any = ()) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest of each stretch, so that one odd frame in a million shows. None spans a gap."""
    if len(values) <= MOST_POINTS:
        return np.arange(len(values)), values
    starts = np.union1d(np.linspace(0, len(values), MOST_POINTS // 2, endpoint=False), after_gaps).astype(int)
    extremes = np.stack([np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)], axis=1)
    return starts.repeat(2), extremes.ravel()


def with_cursor(scene: Scene, place: float) -> Scene:
    """A line down all the plots, at this fraction of their whole length."""
    (zoom, centre, _), (width, height) = scene.viewport, scene.room
    offset = (place - centre) * zoom * width
    x = scene.middle[0] + offset if abs(offset) < width / 2 + 1 else np.nan
    return replace(scene, strokes=[*scene.strokes, (RED, 1.5, lines(x + 1j * TITLE, x + 1j * height))])

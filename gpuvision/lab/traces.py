"""Results against frame number, as the plots beside a frame."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gpuvision.lab.pictures import BLUE, plain_ticks

WIDTH, HEIGHT = 490, 380  # pixels on screen
LEFT, RIGHT, TOP, BOTTOM = 56, 14, 2, 40  # the margins, in which the cursor never stands
TITLE = 24
MOST_POINTS = 2000

# The fields whose meaning the project's conventions fix.
UNITS = dict.fromkeys(("area", "x", "y", "length", "width"), "pixels")
UNITS |= {"angle": "radians", "intensity_mean": "camera counts", "spatter_speed": "pixels a frame"}


def draw_traces(figure: Figure, series: Mapping[str, np.ndarray], count: int) -> list[Axes]:
    """One plot for each series, down the right-hand side of a figure."""
    across, down = figure.get_size_inches() * 100
    each = (HEIGHT - TOP - BOTTOM) / max(len(series), 1)
    plots = []
    for place, (name, values) in enumerate(series.items(), 1):
        left, bottom = across - WIDTH + LEFT, down - TOP - place * each
        size = (WIDTH - LEFT - RIGHT) / across, max(each - TITLE, each / 2) / down
        axes = figure.add_axes((left / across, bottom / down, *size))
        axes.plot(*envelope(values), color=BLUE, linewidth=0.9)
        axes.set_title(f"{name} ({UNITS[name]})" if name in UNITS else name, size=9, pad=3)
        axes.set_xlim(0, max(count - 1, 1))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(3, integer=values.dtype.kind != "f"))
        plain_ticks(axes.xaxis)
        axes.tick_params(labelsize=8, labelbottom=place == len(series))
        plots.append(axes)
    if plots:
        plots[-1].set_xlabel("frame")
    return plots


def envelope(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest of each stretch, so that one odd frame in a million still shows."""
    if len(values) <= MOST_POINTS:
        return np.arange(len(values)), values
    starts = np.linspace(0, len(values), MOST_POINTS // 2, endpoint=False).astype(int)
    extremes = np.stack([np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)], axis=1)
    return starts.repeat(2), extremes.ravel()


def cursor(frame: int, count: int, colour: str) -> str:
    """A line to lay over the plots. Moving it costs nothing, where redrawing them would take 100 ms."""
    left = LEFT + (WIDTH - LEFT - RIGHT) * frame / max(count - 1, 1)
    place = f"margin:{TITLE}px 0 0 {left - 1:.1f}px;height:{HEIGHT - BOTTOM - TITLE}px"
    return f'<div style="{place};border-left:2px solid {colour}"></div>'

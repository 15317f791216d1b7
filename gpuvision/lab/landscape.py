"""`search`: a tuner's trials, walking over the measured time of every setting."""

import math
import statistics
import time
from collections.abc import Sequence
from itertools import groupby, pairwise, product
from typing import Any

import ipywidgets as widgets
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from gpuvision.lab.chart_parts import ChartPanel, add_heading, add_key
from gpuvision.lab.pictures import GREY, INK, RED, Picture, duration, new_figure, styled
from gpuvision.measure.hardware import hardware
from gpuvision.measure.tuner import Tuning
from gpuvision.measure.tuner.space import Point, Space
from gpuvision.run.program import Program

CALLS = 5  # for each setting
TAIL = 4  # moves that get an arrow; all of them would be a tangle
MARKS: dict[str, dict[str, Any]] = {
    "the default": {"marker": "s", "markersize": 11, "color": INK, "markerfacecolor": "none"},
    "tried": {"marker": "o", "markersize": 4.5, "color": INK},
    "this trial": {"marker": "o", "markersize": 8, "color": RED},
    "kept at the end": {"marker": "*", "markersize": 14, "color": INK, "markerfacecolor": "white"},
}


def search(programs: Program | Sequence[Program], frames: Any, *, trial: int | None = None) -> "Search":
    """Time every setting on these frames, and step through the trials that tuning programs have made.

    The programs differ only in their strategy. Their own trials are left as they are.

    Example: `lab.search(program, frames).landscape`, for a program that has run with `tune=True`
    """
    programs = list(programs) if isinstance(programs, Sequence) else [programs]
    tunings = [tuning for program in programs if (tuning := getattr(program, "tuning", None))]
    if not programs or len(tunings) < len(programs) or not all(tuning.trials for tuning in tunings):
        raise ValueError("search takes programs that were compiled with tune=True and have been run.")
    if any((t.space.knobs, t.default) != (tunings[0].space.knobs, tunings[0].default) for t in tunings):
        raise ValueError("These programs have different knobs. Give each a search of its own.")
    most = max(len(tuning.trials) for tuning in tunings)
    if trial is not None and trial not in range(1, most + 1):
        raise ValueError(f"The trials so far are 1 to {most}, not {trial!r}.")
    landscape = _measure(programs[0], tunings[0].space, frames)
    return Search(tunings, landscape, hardware(programs[0].backend), trial or most)


def _measure(program: Program, space: Space, frames: Any) -> dict[Point, float]:
    """Settings take turns, so that a busy moment does not fall on all the calls of one."""
    candidates = {point: program.with_knobs(space.named(point)).compiled() for point in space.points}
    seconds: dict[Point, list[float]] = {point: [] for point in candidates}
    for _ in range(CALLS):
        for point, candidate in candidates.items():
            start = time.perf_counter()
            candidate.run(frames)
            seconds[point].append(time.perf_counter() - start)
    return {point: statistics.median(each) for point, each in seconds.items()}


class Search(ChartPanel):
    """Made by `search`. Its control is `trial`, and `landscape` has each setting's seconds a call."""

    def __init__(self, tunings: list[Tuning], landscape: dict[Point, float], device: str, trial: int) -> None:
        self.tunings, self.landscape, self.device = tunings, landscape, device
        self.space = tunings[0].space
        self._columns, *others = self.space.knobs.values()
        self._rows = list(product(*others))  # the first knob goes across, and all the others down
        most = max(len(tuning.trials) for tuning in tunings)
        self.trial = widgets.IntSlider(trial, 1, most, description="Trial", continuous_update=False)
        self.trial.layout.width = "70%"
        super().__init__(self.trial)

    def _update(self) -> str:
        lines = []
        for tuning in self.tunings:
            trial = tuning.trials[: self.trial.value][-1]
            knobs = ", ".join(f"{name} {setting:,}" for name, setting in trial.knobs.items())
            took = f"{trial.frames:,} frames took {duration(trial.seconds * 1e6)}"
            took = took if math.isfinite(trial.seconds) else "it could not run"
            lines.append(f"{tuning.strategy}: with {knobs}, {took}.")
        return "\n".join(lines)

    def _place(self, knobs: dict[str, int]) -> tuple[float, float]:
        """Off a cell's centre, which leaves room for its number."""
        first, *others = (knobs[name] for name in self.space.knobs)
        return self._columns.index(first) - 0.28, self._rows.index(tuple(others)) + 0.18

    @styled()
    def still(self) -> Picture:
        figure = new_figure(90 + max(30 * len(self._rows), 130))
        add_heading(
            figure, f"Each setting's time over the default's; paler is faster. Measured on {self.device}"
        )
        plots = figure.subplots(1, len(self.tunings), sharey=True, squeeze=False)[0]
        for axes, tuning in zip(plots, self.tunings, strict=True):
            self._draw_landscape(axes)
            self._draw_walk(axes, tuning)
        marks = [(Line2D([], [], linestyle="", **look), name) for name, look in MARKS.items()]
        add_key(figure, [*marks, (Line2D([], [], color=RED, linewidth=1), "the latest moves")])
        return Picture(figure, "the search, over the time of every setting")

    def _draw_landscape(self, axes: Axes) -> None:
        first, *others = self.space.knobs
        default = self.landscape[tuple(self.tunings[0].default[name] for name in self.space.knobs)]
        grid = [[(column, *row) for column in self._columns] for row in self._rows]
        times = np.array([[self.landscape[key] for key in keys] for keys in grid])
        times /= default
        # Only the pale part of the colours, so that marks show, and over at least 2×, so that noise does not.
        darkest = times.min() * math.pow(max(times.max() / times.min(), 2), 1.6)
        axes.imshow(times, cmap="Blues", norm=LogNorm(times.min(), darkest), aspect="auto")
        for (row, column), ratio in np.ndenumerate(times):
            axes.text(
                column + 0.17,
                row - 0.15,
                f"{ratio:.2f}",
                ha="center",
                va="center",
                size=8,
                zorder=5,
                path_effects=[withStroke(linewidth=3, foreground="white")],
            )
        names = [", ".join(f"{n} {s:,}" for n, s in zip(others, row, strict=True)) for row in self._rows]
        axes.set_xticks(range(len(self._columns)), [f"{setting:,}" for setting in self._columns])
        axes.set_yticks(range(len(self._rows)), names)
        axes.set_xlabel(f"{first} (frames a launch)" if first == "batch" else first)
        axes.tick_params(color=GREY, length=0)

    def _draw_walk(self, axes: Axes, tuning: Tuning) -> None:
        places = [self._place(trial.knobs) for trial in tuning.trials[: self.trial.value]]
        default = self._place(tuning.default)
        stops, tried = [place for place, _ in groupby(places)], list(dict.fromkeys(places))
        for start, end in pairwise(stops[-TAIL - 1 :]):
            arrow = {"arrowstyle": "->", "color": RED, "linewidth": 1, "connectionstyle": "arc3,rad=0.12"}
            axes.annotate("", end, start, arrowprops=arrow)
        is_over = tuning.is_done and len(places) == len(tuning.trials)
        marked = [[default], tried, places[-1:], [self._place(tuning.best)] * is_over]
        for look, points in zip(MARKS.values(), marked, strict=True):
            axes.plot([x for x, _ in points], [y for _, y in points], linestyle="", zorder=4, **look)
        so_far = f"{len(tried)} of {len(self.landscape)} settings after {len(places)} trials"
        axes.set_title(f"{tuning.strategy}\n{so_far}", weight="normal", size=min(9.5, 25 / len(self.tunings)))

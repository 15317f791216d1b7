"""`timeline`: a profile's events, with a lane for each stream or thread."""

from collections.abc import Iterator
from typing import Any

import ipywidgets as widgets
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from gpuvision.lab.chart_parts import ChartPanel, add_heading, add_key, expect, numbers, shortened
from gpuvision.lab.pictures import COLOURS, PALE, Picture, duration, new_figure, styled
from gpuvision.measure.profiler import Profile

_, ORANGE, GREEN, PINK, SKY, _, YELLOW = COLOURS
KINDS = {"span": YELLOW, "run": PALE, "kernel": SKY, "copy": GREEN, "wait": ORANGE, "compile": PINK}
ENCLOSING = ("span", "run")  # other events lie inside these, so they get rows of their own
ZOOMS = tuple(2**power for power in range(17))
MOST_BARS = 3000  # more could not be told apart, and would make the sliders slow
LANE_WIDTH, SMALL_LETTER = 640, 6.2  # pixels on screen
FEWEST_LETTERS, MOST_LETTERS = 4, 28
MOST_TOTALS = 3
LONG_US = 5000  # a longer view is labelled in milliseconds


def timeline(profile: Profile, /, *, zoom: int = 1, at: float = 0) -> "Lanes":
    """What ran when in a profile, enlarged `zoom` times and scrolled to `at` percent of the way along.

    The emulator has no clock, so its profiles show only the order.

    Example: `lab.timeline(p, zoom=8)` after `with gv.profile() as p:`
    """
    expect(profile, Profile, "timeline takes the p of `with gv.profile() as p:`")
    if not (numbers("zoom or at", [zoom, at])[0] >= 1 and 0 <= at <= 100):
        raise ValueError(f"zoom is 1 or more, and at is from 0 to 100 percent, not {zoom!r} and {at!r}.")
    return Lanes(profile, zoom, at)


class Lanes(ChartPanel):
    """Made by `timeline`. Its controls are `zoom` and `at`, and `in_view` has the events on screen."""

    def __init__(self, profile: Profile, zoom: int = 1, at: float = 0) -> None:
        self.profile, self.has_times = profile, _has_times(profile)
        self.bars = _timed_bars(profile) if self.has_times else _ordered_bars(profile)
        if self.bars.empty:
            raise ValueError("This profile has no events. Call run() inside the `with` block.")
        self.rows = _rows(self.bars)
        zooms = [(f"{times:,}×", times) for times in sorted({*ZOOMS, zoom})]
        self.zoom = widgets.SelectionSlider(
            options=zooms, value=zoom, description="Zoom", layout={"flex": "1"}
        )
        self.at = widgets.FloatSlider(at, min=0, max=100, description="Scroll (%)", layout={"flex": "1"})
        self.zoom.continuous_update = self.at.continuous_update = False
        super().__init__(self.zoom, self.at)

    @property
    def window(self) -> tuple[float, float]:
        """The ends of the view, in µs from the first event, or with no clock in places in the order."""
        whole = max(self.bars["end"].max(), 1)
        length = whole / self.zoom.value
        start = (whole - length) * self.at.value / 100
        return start, start + length

    @property
    def in_view(self) -> pd.DataFrame:
        start, end = self.window
        return self.bars[(self.bars["end"] > start) & (self.bars["start"] < end)]

    def _update(self) -> str:
        self.at.step = 10 / self.zoom.value  # an arrow key moves a tenth of the view
        return ""

    @property
    def totals(self) -> pd.DataFrame:
        """Each kernel's `calls` in view, and the `total_us` of them that lies in view, most first."""
        kernels = self.in_view.query("kind == 'kernel'")
        inside = kernels["end"].clip(*self.window) - kernels["start"].clip(*self.window)
        totals = inside.groupby(kernels["name"]).agg(calls="count", total_us="sum")
        return totals.sort_values("total_us", ascending=False)[["calls", "total_us"][: 1 + self.has_times]]

    def _summary(self) -> str:
        totals = self.totals
        sentence = f"Kernel launches in view: {totals['calls'].sum():,}"
        if not self.has_times or totals.empty:
            return sentence
        whole = totals["total_us"].sum()
        parts = [
            f"{shortened(name, MOST_LETTERS)} {duration(time)} ({time / (whole or 1):.0%}), calls: {calls:,}"
            for name, calls, time in totals.head(MOST_TOTALS).itertuples()
        ]
        return "\n".join([f"{sentence}, taking {duration(whole)} in all. Of that:", *parts])

    @styled()
    def still(self) -> Picture:
        figure = new_figure(130 + 30 * len(self.rows))
        axes, seen = figure.add_subplot(), self.in_view
        for row, bars in seen.nlargest(MOST_BARS, "length").groupby("row"):
            self._draw(axes, bars, self.rows.index(row))
        axes.set_yticks(range(len(self.rows)), [_middle_cut(row) for row in self.rows])
        axes.set(xlim=self.window, ylim=(len(self.rows) - 0.5, -0.5))
        self._label(axes)
        where = (
            f"Measured on {self.profile.hardware}"
            if self.has_times
            else "ORDER ONLY: the emulator has no clock"
        )
        add_heading(figure, "; ".join([where, *self._left_out(len(seen))]))
        axes.set_title(self._summary(), weight="normal", size=9)
        kinds = set(self.bars["kind"])
        add_key(figure, [(Patch(color=colour), kind) for kind, colour in KINDS.items() if kind in kinds])
        return Picture(figure, "timeline of a profile")

    def _label(self, axes: Axes) -> None:
        if not self.has_times:
            axes.set_xlabel("place in the order of events")
            axes.locator_params(axis="x", integer=True)
            return
        start, end = self.window
        unit, microseconds = ("ms", 1000) if end - start > LONG_US else ("µs", 1)
        axes.set_xlabel(f"time since the first event ({unit})")
        axes.locator_params(axis="x", nbins=6)
        axes.xaxis.set_major_formatter(lambda time, _: f"{time / microseconds:,.10g}")

    def _draw(self, axes: Axes, bars: pd.DataFrame, row: int) -> None:
        start, end = self.window
        left, right = bars["start"].clip(lower=start), bars["end"].clip(upper=end)
        pixels = (right - left) / (end - start) * LANE_WIDTH
        stretches = list(zip(left, right - left, strict=True))
        colours = [KINDS[kind] for kind in bars["kind"]]
        edges = np.where(pixels > 3, "white", colours).tolist()  # an edge would hide a thin bar
        axes.broken_barh(stretches, (row - 0.4, 0.8), facecolor=colours, edgecolor=edges, linewidth=0.5)
        labelled: list[tuple[float, float]] = []  # shorter bars are drawn on top, so they come first
        for name, first, last, room in [*zip(bars["name"], left, right, pixels // SMALL_LETTER, strict=True)][
            ::-1
        ]:
            if room >= min(len(name), FEWEST_LETTERS) and not any(
                a < last and first < b for a, b in labelled
            ):
                labelled.append((first, last))
                label = shortened(name, int(room))
                axes.text((first + last) / 2, row, label, ha="center", va="center", size=7.5)

    def _left_out(self, in_view: int) -> Iterator[str]:
        if in_view > MOST_BARS:
            yield f"only the {MOST_BARS:,} longest are drawn: zoom in"
        if self.profile.left_out:
            yield f"the last {self.profile.left_out:,} were past max_events"


def _middle_cut(row: str) -> str:
    """Threads' names differ at their ends."""
    return row if len(row) <= MOST_LETTERS else f"{row[:10]}…{row[11 - MOST_LETTERS :]}"


def _has_times(profile: Profile) -> bool:
    """An emulated run may lie inside a timed span, but that time would be the emulator's and not a GPU's."""
    kernels = [event for event in profile.events if event.kind == "kernel"]
    return any(event.start_ns is not None for event in kernels or profile.events)


def _timed_bars(profile: Profile) -> pd.DataFrame:
    events = profile.to_pandas().dropna(subset="start_us")
    return _bars(events, events["start_us"] - events["start_us"].min(), events["duration_us"])


def _ordered_bars(profile: Profile) -> pd.DataFrame:
    ordered = [event for event in profile.events if event.order is not None]
    ordered.sort(key=lambda event: event.order or 0)
    events = pd.DataFrame([event[:3] for event in ordered], columns=["kind", "name", "lane"])
    return _bars(events, range(len(events)), 1)


def _bars(events: pd.DataFrame, start: Any, length: Any) -> pd.DataFrame:
    bars = events[["kind", "name", "lane"]].assign(start=start, length=length)
    bars["end"] = bars["start"] + bars["length"]
    bars["row"] = bars["lane"]
    for (lane, kind), group in bars[bars["kind"].isin(ENCLOSING)].groupby(["lane", "kind"]):
        bars.loc[group.index, "row"] = [f"{lane}: {'inner ' * depth}{kind}s" for depth in _depths(group)]
    return bars


def _depths(bars: pd.DataFrame) -> list[int]:
    """How many earlier bars are still open when each starts."""
    depths, open_ends = [], list[float]()
    for start, end in zip(bars["start"], bars["end"], strict=True):
        open_ends = [other for other in open_ends if other > start]
        depths.append(len(open_ends))
        open_ends.append(end)
    return depths


def _rows(bars: pd.DataFrame) -> list[str]:
    """Threads before streams, and for each, what encloses above what it encloses."""

    def place(row: tuple[str, str, str]) -> tuple[Any, ...]:
        name, lane, kind = row
        return lane.startswith("stream "), lane, kind != "span", kind != "run", len(name)

    rows = bars.drop_duplicates("row")[["row", "lane", "kind"]].itertuples(index=False)
    return [name for name, _, _ in sorted(rows, key=place)]

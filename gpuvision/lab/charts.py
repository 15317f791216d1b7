"""Small charts, so that a lesson's cells hold its idea and not its plotting."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gpuvision.lab.chart_parts import add_heading, add_key, axes_at, by_name, expect, numbers, wrapped
from gpuvision.lab.pictures import (
    COLOURS,
    INK,
    RED,
    WIDTH,
    Picture,
    duration,
    new_figure,
    plain_ticks,
    styled,
)
from gpuvision.run.report import BUSY, Report

CELL, DIGIT, GAP = 30, 7, 20  # pixels on screen: a pixel of a small image, a digit in it, and between images
BOLD = 8.5  # the width of a title's letter, and half its height
MOST_MARKERS = 30
LARGEST_NUMBERED = 32  # pixels across; past that the numbers could not be read


@styled()
def pixels(images: Mapping[str, Any]) -> Picture:
    """A few small images, with each pixel's value written in it.

    Example: `lab.pixels({"frame": patch, "mask": patch > 80})`
    """
    named = by_name(images, 'lab.pixels({"frame": patch})')
    arrays = {name: np.atleast_2d(numbers(repr(name), image)) for name, image in named.items()}
    if any(a.ndim > 2 or not a.size or max(a.shape) > LARGEST_NUMBERED for a in arrays.values()):
        raise ValueError(
            f"pixels takes images of 1 to {LARGEST_NUMBERED} pixels a side. For frames, use view."
        )
    placed, left, top, right, bottom = [], 0.0, 0.0, 0.0, 0.0
    for name, array in arrays.items():  # side by side, and on to a new row where they do not fit
        title = wrapped(name, WIDTH - GAP, BOLD).split("\n")
        side = max(CELL, 6 + DIGIT * max(len(_written(value)) for value in array.flat))
        width, height = min(side * array.shape[1], WIDTH - GAP), side * len(array)
        room = max(width, BOLD * max(map(len, title))) + GAP
        if left + room > WIDTH:
            left, top = 0, bottom
        below_title = top + 8 + 2 * BOLD * len(title)
        placed.append(("\n".join(title), array, (left + GAP / 2, below_title, width, height)))
        left += room
        right, bottom = max(right, left), max(bottom, below_title + height + GAP / 2)
    figure = new_figure(bottom, right, fits_labels=False)
    for name, array, box in placed:
        _draw_pixels(axes_at(figure, *box), name, array)
    return Picture(figure, f"pixels of {', '.join(arrays)}")


def _written(value: Any) -> str:
    if isinstance(value, np.integer):
        return str(value)
    return f"{value:.0f}" if 1e3 <= abs(float(value)) < 1e9 else f"{value:.4g}"


def _draw_pixels(axes: Axes, title: str, array: np.ndarray) -> None:
    is_narrow = axes.bbox.width / array.shape[1] < 0.88 * axes.bbox.height / len(array)
    finite = array[np.isfinite(array)].astype(float) if np.isfinite(array).any() else np.zeros(1)
    shades = np.nan_to_num((array - finite.min()) / (np.ptp(finite) or 1)).clip(0, 1)
    axes.pcolormesh(shades, cmap="cividis", vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
    for (y, x), value in np.ndenumerate(array):
        colour = INK if shades[y, x] > 0.55 else "white"
        text = axes.text(x + 0.5, y + 0.53, _written(value), ha="center", va="center", size=8, color=colour)
        text.set_rotation(90 if is_narrow else 0)
    axes.set(title=title, ylim=(len(array), 0))
    axes.set_axis_off()


@styled()
def plot(
    x: Any,
    series: Mapping[str, Any],
    *,
    x_label: str,
    y_label: str,
    title: str = "",
    log: bool = False,
) -> Picture:
    """Named series against one x. The labels are required, so that every axis says its unit.

    Example: `lab.plot(sizes, {"baseline": times}, x_label="pixels", y_label="µs a frame", log=True)`
    """
    series = by_name(series, 'lab.plot(x, {"area": areas}, x_label=..., y_label=...)')
    figure = new_figure(285, 760)
    axes = figure.add_subplot(xlabel=wrapped(x_label, 640), ylabel=wrapped(y_label, 210))
    key = []
    for place, (name, given) in enumerate(series.items()):
        values = numbers(repr(name), given)
        if not values.ndim or values.shape[:1] != np.shape(x)[:1] or values.ndim > 2:
            raise ValueError(
                f"{name!r} needs a number for each x. It has shape {values.shape}, and x {np.shape(x)}."
            )
        marker = "os^D"[place % 4] if len(values) <= MOST_MARKERS else ""
        dashes = ("-", "-", "--", ":")[place % 4]
        lines = axes.plot(x, values, marker + dashes, color=COLOURS[place % len(COLOURS)], linewidth=1.3)
        key.append((lines[0], name))
    if log:
        axes.set(xscale="log", yscale="log")
    elif not axes.xaxis.have_units():
        axes.locator_params(axis="x", nbins=6)
    plain_ticks(
        *(axis for axis in (axes.xaxis, axes.yaxis) if not axis.have_units())
    )  # x may be names or dates
    axes.grid()
    add_heading(figure, title)
    add_key(figure, key)
    return Picture(figure, f"plot of {y_label} against {x_label}")


@styled()
def latencies(reports: Mapping[str, Report]) -> Picture:
    """A histogram of latency for each named report. Both axes are logarithmic, so that the tail shows.

    Example: `lab.latencies({"persist": gv.replay(program, frames, fps=20_000, deadline_us=200)})`
    """
    reports = by_name(reports, 'lab.latencies({"mine": report})')
    for name, report in reports.items():
        expect(report, Report, f"{name!r} has to be the report of gv.replay, or of a stage that was timed")
        if not report.histogram:
            raise ValueError(
                f"{name!r} has no times. The emulator gives none, nor does a stream with no frames."
            )
    times = [time for report in reports.values() for time, _ in report.histogram]
    times += [report.deadline_us for report in reports.values() if report.deadline_us]
    edges = np.geomspace(max(min(times), 0.01) / 1.5, max(times) * 1.5, 80)
    figure = new_figure(60 + 140 * len(reports))
    plots = figure.subplots(len(reports), sharex=True, squeeze=False)[:, 0]
    for place, (axes, (name, report)) in enumerate(zip(plots, reports.items(), strict=True)):
        _draw_histogram(axes, name, report, edges, COLOURS[place % len(COLOURS)])
    hardware = " and ".join(dict.fromkeys(report.hardware for report in reports.values()))
    plots[-1].set_xlabel(wrapped(f"latency (µs), measured on {hardware}", 800))
    if any(report.was_busy for report in reports.values()):
        add_heading(figure, BUSY)
    return Picture(figure, f"latency of {', '.join(reports)}")


def _draw_histogram(axes: Axes, name: str, report: Report, edges: np.ndarray, colour: str) -> None:
    times, counts = zip(*report.histogram, strict=True)
    axes.stairs(
        np.histogram(np.maximum(times, edges[0]), edges, weights=counts)[0], edges, fill=True, color=colour
    )
    axes.set(xscale="log", yscale="log", ylabel="frames", ylim=(0.5, 2 * report.frames))
    plain_ticks(axes.xaxis, axes.yaxis)
    summary = f"median {duration(report.p50_us)}, 99% {duration(report.p99_us)}"
    if report.deadline_us:
        axes.axvline(report.deadline_us, color=RED, linestyle="--")
        summary += f", {report.late:,} ({report.late / report.frames:.1%}) past the deadline (dashed)"
    drops = f"DROPPED {report.dropped:,}. Of the other" if report.dropped else "0 dropped. Of"
    if report.fell_behind and not report.dropped:
        drops = "FALLING BEHIND. Of"
    colour = RED if report.dropped or report.fell_behind else INK
    summary = f"{drops} {report.frames:,} frames: {summary}"
    axes.annotate(summary, (0, 1), (0, 4), "axes fraction", "offset points", color=colour)
    axes.set_title(wrapped(name, 780, BOLD), pad=18)

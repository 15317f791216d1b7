"""`watch`: a running stream on screen, with a control for each parameter."""

import threading
import time
import weakref
from collections.abc import Sequence
from typing import Any

import ipywidgets as widgets
import numpy as np
from IPython import get_ipython

from gpuvision.backends.common.results import Collector, Ragged
from gpuvision.lab import layers, shading
from gpuvision.lab.controls import Parameters, Ranges
from gpuvision.lab.display import Display
from gpuvision.lab.pictures import duration
from gpuvision.run.stream import Stream

PERIOD_S = 1 / 15
_by_cell: "dict[Any, tuple[Any, list[Watcher]]]" = {}  # a cell's latest run, and the watchers that it made


def watch(
    live: Stream,
    *,
    ranges: Ranges | None = None,
    show: Sequence[str] | None = None,
    plot: Sequence[str] | None = None,
    rows: int = 10_000,
    um_per_pixel: float | None = None,
) -> "Watcher":
    """Show a stream's newest frame, plots of its last `rows` rows, its drops and its latency.

    It runs until the stream closes or its cell is run again, and `poll` still gives every row.
    The other options are as in `adjust`.

    Example: `display(lab.watch(live))`, and then the loop that pushes frames
    """
    if not isinstance(live, Stream):
        raise TypeError("watch takes what program.stream() returned. For a recording, use lab.view.")
    watchers = _of_this_run(live)
    watchers.append(Watcher(live, ranges or {}, rows, show=show, plot=plot, um_per_pixel=um_per_pixel))
    return watchers[-1]


def _of_this_run(live: Stream) -> "list[Watcher]":
    """The watchers that the running cell has made. Those of its earlier run, which nobody sees, are closed.

    A cell that has no id goes by its code. Outside a notebook, each call is a run, and the stream its cell.
    """
    request = getattr(get_ipython(), "parent_header", None) or {}
    cell = request.get("metadata", {}).get("cellId") or request.get("content", {}).get("code") or id(live)
    run = request.get("header", {}).get("msg_id") or object()
    last_run, watchers = _by_cell.get(cell, (None, []))
    while watchers and last_run != run:
        watchers.pop().close()
    _by_cell[cell] = run, watchers
    return watchers


class Watcher(Display):
    """Made by `watch`. `controls[name]` is a parameter's widget. `close()` stops it, and not the stream."""

    def __init__(self, live: Stream, ranges: Ranges, rows: int, **display: Any) -> None:
        graph = live.plan.graph
        none = Collector(graph, 0).result("")
        blank = {name: [_blank(field)] for name, field in none.items()}
        black = np.zeros((1, *graph.frames[0].axes), graph.frames[0].dtype)  # type: ignore[type-var]
        self.boxes, blank[layers.PASSED] = graph.boxes, [np.array(1)]
        super().__init__(black, blank, none, **display)
        self._live, self._rows = weakref.ref(live), rows  # a stream that is forgotten has to stop
        self.subject, self._shown_id = "watch of a stream", None
        changeable = {name: value for name, value in live.parameters.items() if name in graph.parameters}
        self._parameters = Parameters(changeable, ranges, ())
        self.controls, self._knobs = self._parameters.controls, self._parameters.box
        # The browser's first word is the picture's size. Until that is heard, no control is either.
        waiting = widgets.Label("Controls and zoom wait until the running cell ends.")
        self.screen.observe(lambda _: setattr(waiting.layout, "display", "none"), "size")
        self.children = (waiting, self._knobs, self._parameters.keep, *self.children)
        self.on_change(self._set, *self.controls.values())
        self.plot(np.arange(0), none, (0, 1))
        self.refresh()
        self.thread = threading.Thread(target=self._keep_refreshing, name="gpuvision-watch", daemon=True)
        self.thread.start()

    def _set(self) -> None:
        if live := self._live():
            self._parameters.apply(lambda changes: live.set(**changes))

    def _keep_refreshing(self) -> None:
        took = 0.0
        while self.is_running and self.comm is not None:
            time.sleep(max(PERIOD_S - took, took))  # the camera's loop has Python for half the time at least
            start = time.perf_counter()
            self.attempt(self.refresh)
            took = time.perf_counter() - start

    def refresh(self) -> None:
        live = self._live()
        self.is_running = live is not None and live.is_open  # asked first, so that the last frame is shown
        self._knobs.layout.display = None if self.is_running else "none"
        if live is None:
            return
        self._parameters.follow(live.parameters)
        latest = live.latest(self._rows)
        if latest is None:
            self.caption = "No frame has come yet"
            self._paint()
        else:
            (pixels, *_), row, recent = latest
            if self._shown_id is None:
                self.usual_contrast = shading.contrast_of(pixels)
            values = {name: [value] for name, value in row.items()} | layers.up_to(recent, recent.frames - 1)
            passed = int(np.ptp(recent["frame_id"][-2:]))
            values[layers.PASSED] = [passed if live.plan.graph.reads_frames_passed and passed else 1]
            if row["frame_id"] != self._shown_id:
                self.plot(recent["frame_id"], recent, (recent["frame_id"][0], row["frame_id"]))
                self._shown_id = row["frame_id"]
            self.present(pixels, values, "", f"Frame {row['frame_id']:,}", *self._status(live))
            if self.auto.value:  # it only widens, or the picture would flicker
                self.usual_contrast = self.contrast.value
        live.worker.raise_if_ended(or_closed=False)

    def _status(self, live: Stream) -> list[str]:
        report = live.report()
        late = f", {report.late:,} late" if report.deadline_us and report.histogram else ""
        status = [f"{report.frames:,} frames, {report.dropped:,} dropped{late}"]
        if report.histogram:
            median, p99 = duration(report.p50_us), duration(report.p99_us)
            status.append(f"Latency: median {median}, 99% {p99}, on {report.hardware}")
        return status if self.is_running else [*status, "The stream has closed"]


def _blank(field: Ragged | np.ndarray) -> np.ndarray:
    """Stands for one frame's value until the first frame comes."""
    return field.values if isinstance(field, Ragged) else np.zeros(field.shape[1:], field.dtype)

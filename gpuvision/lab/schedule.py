"""`stream_model`: a model of how launches, copies and kernels share a GPU. Nothing in it is measured."""

from typing import NamedTuple

import ipywidgets as widgets

from gpuvision.lab.chart_parts import ChartPanel, add_heading
from gpuvision.lab.pictures import COLOURS, Picture, duration, new_figure, styled
from gpuvision.run.parameters import positive

WORKERS = ("host: driver calls", "copy in", "kernels", "copy out")
FRAMES_SHOWN = 6
SETTLED = 120  # frames; a multiple of every number of streams on offer


class Span(NamedTuple):
    frame: int
    worker: str
    start: float
    length: float


def schedule(
    frames: int, streams: int, graph: bool, call_us: float, copy_us: float, kernel_us: float
) -> list[Span]:
    """Each worker does one thing at a time, and a frame waits for its stream to be empty."""
    steps = dict(zip(WORKERS[1:], (copy_us, kernel_us, copy_us), strict=True))
    free_at = dict.fromkeys(WORKERS, 0.0)
    stream_free_at = [0.0] * streams
    spans = []

    def run(frame: int, worker: str, not_before: float, length: float) -> float:
        start = max(not_before, free_at[worker])
        spans.append(Span(frame, worker, start, length))
        free_at[worker] = start + length
        return start + length

    for frame in range(frames):
        called = finished = stream_free_at[frame % streams]
        for place, (worker, length) in enumerate(steps.items()):
            if place == 0 or not graph:  # a graph queues all the steps with one call
                called = run(frame, WORKERS[0], called, call_us)
            finished = run(frame, worker, max(called, finished), length)
        stream_free_at[frame % streams] = finished
    return spans


def stream_model(
    *, streams: int = 1, graph: bool = False, call_us: float = 5, copy_us: float = 3, kernel_us: float = 6
) -> "StreamModel":
    """A model of frames going through a GPU: copy in, one kernel, copy out. Its times are inputs, not facts.

    Example: `lab.stream_model(streams=3, graph=True).period_us`
    """
    if streams not in range(1, 5):
        raise ValueError(f"The model takes 1 to 4 streams, not {streams!r}.")
    times = {"call_us": call_us, "copy_us": copy_us, "kernel_us": kernel_us}
    for name, time in times.items():
        positive(name, time, is_optional=False)
    return StreamModel(streams, bool(graph), times)


class StreamModel(ChartPanel):
    """Made by `stream_model`. Its `controls` have the names of that function's arguments."""

    def __init__(self, streams: int, graph: bool, times: dict[str, float]) -> None:
        self.controls = {
            "streams": widgets.IntSlider(streams, 1, 4, description="streams"),
            "graph": widgets.Checkbox(graph, description="CUDA graph"),
        }
        for name, time in times.items():
            self.controls[name] = widgets.FloatSlider(
                time, min=min(time, 0.5), max=max(time, 30), step=0.5, description=name, readout_format=".1f"
            )
        super().__init__(*self.controls.values())

    def _schedule(self, frames: int) -> list[Span]:
        return schedule(frames, **{name: control.value for name, control in self.controls.items()})

    @property
    def period_us(self) -> float:
        """The model's time between one finished frame and the next, once it has settled."""
        return (self._schedule(2 * SETTLED)[-1].start - self._schedule(SETTLED)[-1].start) / SETTLED

    @styled()
    def still(self) -> Picture:
        figure = new_figure(200)
        axes = figure.add_subplot(xlabel="time in the model (µs); each colour and number is one frame")
        # The width that one stream needs, so that a better schedule looks shorter.
        times = (self.controls[name].value for name in ("call_us", "copy_us", "kernel_us"))
        last = schedule(FRAMES_SHOWN, 1, False, *times)[-1]
        for span in self._schedule(FRAMES_SHOWN):
            row, middle = WORKERS.index(span.worker), span.start + span.length / 2
            axes.barh(row, span.length, 0.7, span.start, color=COLOURS[span.frame], edgecolor="white")
            if span.length > last.start / 80:  # there is room for a digit
                axes.text(middle, row, str(span.frame), ha="center", va="center", color="white")
        axes.set_yticks(range(len(WORKERS)), WORKERS)
        axes.set(xlim=(0, last.start + last.length), ylim=(len(WORKERS) - 0.5, -0.5))
        streams, graph = self.controls["streams"].value, self.controls["graph"].value
        setting = f"{streams} stream{'s' * (streams > 1)}{' and a graph' * graph}"
        add_heading(
            figure, f"A MODEL, not a measurement: with {setting}, a frame every {duration(self.period_us)}"
        )
        return Picture(figure, f"model timeline: a frame every {self.period_us:g} microseconds")

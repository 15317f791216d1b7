"""`view`: scrub through a recording with its results drawn on it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import ipywidgets as widgets
import numpy as np

from gpuvision.backends.common.frames import Frames
from gpuvision.backends.runners import as_frames
from gpuvision.lab import layers, traces
from gpuvision.lab.canvas import Scene
from gpuvision.lab.chart_parts import expect
from gpuvision.lab.controls import FrameNumber
from gpuvision.lab.display import Display
from gpuvision.run.pipeline import Pipeline
from gpuvision.run.program import Program

CONTRAST_FRAMES = 16  # spread over the recording; no others are read until they are shown
# A running mean or a track depends on every earlier frame, and a step has to end.
LONGEST_LOOKBACK, ENDLESS_LOOKBACK_PIXELS = 1000, 2**24


def view(
    frames: Any,
    result: Mapping[str, Any] | None = None,
    *,
    pipeline: Pipeline | None = None,
    frame: int = 0,
    show: Sequence[str] | None = None,
    plot: Sequence[str] | None = None,
    **parameters: Any,
) -> "Viewer":
    """Scrub, play and zoom a recording, with its results drawn on it and plotted beside it.

    Masks are tinted, and `x` and `y` become a cross, or with `length`, `width` and `angle` an ellipse. Given
    the `pipeline`, and any of its `parameters`, its variables can be drawn too; they are computed for the
    frame on screen only. `show` names the layers to start with, and `plot` the results to plot.

    Example: `lab.view(frames, meltpool.features.run(frames), pipeline=meltpool.features)`
    """
    recording, result = as_frames(frames), {} if result is None else result
    recording.refuse_colour()
    if not isinstance(result, Mapping):
        raise TypeError("The second argument is what pipeline.run(frames) returned. A pipeline is pipeline=.")
    for name, field in result.items():
        if len(field) != recording.count:
            raise ValueError(
                f"There are {recording.count:,} frames, but {name!r} has {len(field):,} values. "
                "Pass the frames that the result came from."
            )
    expect(pipeline, (Pipeline, type(None)), "pipeline= takes the function that @gv.pipeline marks")
    if parameters and pipeline is None:
        raise TypeError(
            f"view has no option {next(iter(parameters))}=. For a parameter, also pass pipeline=."
        )
    variables = compile_variables(pipeline.with_variables(), recording, parameters) if pipeline else None
    return Viewer(recording, result, np.arange(recording.count), variables, frame, show, plot)


def compile_variables(pipeline: Pipeline, recording: Frames, parameters: Mapping[str, Any]) -> Program:
    """One frame at a time is quickest on one CPU thread."""
    return pipeline.using(**parameters).compile(recording.shape, recording.dtype, backend="cpu", threads=1)


class Viewer(Display):
    """Made by `view`. `frame` is the control that chooses the frame. `result` covers the frames `sampled`."""

    def __init__(
        self,
        recording: Frames,
        result: Mapping[str, Any],
        sampled: np.ndarray,
        variables: Program | None,
        frame: int,
        show: Sequence[str] | None,
        plot: Sequence[str] | None,
    ) -> None:
        if not 0 <= frame < recording.count:
            raise ValueError(f"There is no frame {frame}: the recording has {recording.count:,}.")
        self.recording, self.result, self.sampled, self.variables = recording, result, sampled, variables
        spread = np.linspace(0, recording.count - 1, CONTRAST_FRAMES).astype(int).tolist()
        sample = np.concatenate([recording.read(number, number + 1) for number in sorted({frame, *spread})])
        super().__init__(sample, self._recent_at(frame), result, show, plot)
        self.frame = FrameNumber(frame, recording.count)
        player = widgets.Play(frame, 0, self.frame.max, interval=60, layout={"flex": "none"})
        widgets.jslink((player, "value"), (self.frame.slider, "value"))
        self.children = (widgets.HBox([player, self.frame]), *self.children)
        self.on_change(self._show_frame, self.frame)
        self.plots.on_msg(self._go_to_click)
        self._show_all()

    def _go_to_click(self, _: Any, message: Mapping[str, Any], __: Any) -> None:
        self.frame.value = round(message["clicked"][0] * self.frame.max)

    def _lookback(self) -> tuple[int, float]:
        """How many earlier frames the variables get, and how many they depend on."""
        needed = self.variables.plan.graph.lookback if self.variables else 0
        affordable = max(ENDLESS_LOOKBACK_PIXELS // math.prod(self.recording.shape), 2)
        return int(min(needed if math.isfinite(needed) else affordable, LONGEST_LOOKBACK)), needed

    def _recent_at(self, frame: int) -> layers.Recent:
        recent = layers.up_to(self.result, frame) if len(self.sampled) == self.recording.count else {}
        if self.variables:
            found = self.variables.run(self.recording.clip(max(frame - self._lookback()[0], 0), frame + 1))
            recent |= layers.up_to({n: f for n, f in found.items() if n not in recent}, found.frames - 1)
        return recent

    def _notes(self) -> list[str]:
        given, needed = self._lookback()
        is_short = min(needed, self.frame.value) > given
        return [f"Variables are from the last {given:,} frames only"] if is_short else []

    def _show_frame(self) -> None:
        frame = self.frame.value
        title = "Simulated frame" if getattr(self.recording.data, "simulated", False) else "Frame"
        self.subject = f"view of {self.recording.count:,} frames, at frame {frame:,}"
        pixels = self.recording.read(frame, frame + 1)[0]
        self.present(pixels, self._recent_at(frame), f"{title} {frame:,}", *self._notes())
        self._paint_plots()

    def _show_all(self) -> None:
        self.plot(self.sampled, self.result, (0, self.frame.max))
        self._show_frame()

    def _with_cursor(self, plots: Scene) -> Scene:
        return traces.with_cursor(plots, self.frame.value / max(self.frame.max, 1))

"""`view`: scrub through a recording with its results drawn on it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np

from gpuvision.backends.common.frames import Frames
from gpuvision.backends.common.progress import Say, status_line
from gpuvision.backends.runners import as_frames
from gpuvision.graph.buffers import Box
from gpuvision.graph.plan import node_title
from gpuvision.graph.reads import fingerprint
from gpuvision.io import Window
from gpuvision.lab import clips, layers, scales, traces
from gpuvision.lab.canvas import Scene
from gpuvision.lab.chart_parts import expect
from gpuvision.lab.controls import FrameNumber, listed
from gpuvision.lab.display import Display
from gpuvision.run.engines import open_engine
from gpuvision.run.parameters import positive
from gpuvision.run.pipeline import Pipeline
from gpuvision.run.program import Program

CONTRAST_FRAMES = 16  # spread over the recording; no others are read until they are shown
# A running mean or a track depends on every earlier frame, and a step has to end.
LONGEST_LOOKBACK, ENDLESS_LOOKBACK_PIXELS = 1000, 2**24
SPEEDS, MOST_SHOWN = (1, 5, 15, 60, 300, 1500, 15_000), 15  # frames a second. Faster playing skips frames


def view(
    frames: Any,
    result: Mapping[str, Any] | None = None,
    *,
    pipeline: Pipeline | None = None,
    frame: int = 0,
    show: Sequence[str] | None = None,
    plot: Sequence[str] | None = None,
    um_per_pixel: float | None = None,
    **parameters: Any,
) -> "Viewer":
    """Scrub, play and zoom a recording, with its results drawn on it and plotted beside it.

    Masks are tinted, and `x` and `y` become a cross, or with `length`, `width` and `angle` an ellipse. Given
    the `pipeline`, its variables can be drawn too. They are computed for the frame on screen, with the
    result's parameters, or else with `parameters`. `show` names the first layers, and `plot` what to plot.
    `um_per_pixel` calibrates the scale bar and the ruler.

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
    for name, used in getattr(result, "parameters", {}).items():
        if pipeline and name in pipeline.arguments.defaults:
            given = parameters.setdefault(name, used)
            if fingerprint(given) != fingerprint(used) and not np.array_equal(given, used):
                raise ValueError(
                    f"The result was made with {name}={used!r:.30}, not {given!r:.30}. Leave {name}= out, or "
                    "run the pipeline again. To try other values, use lab.adjust."
                )
    variables = compile_variables(pipeline.with_variables(), recording, parameters) if pipeline else None
    display = {"show": show, "plot": plot, "um_per_pixel": um_per_pixel}
    return Viewer(recording, result, np.arange(recording.count), variables, frame, **display)


def why_not_again(variables: Program | None) -> str:
    """Why frames cannot be run again, and out of order, to show them. Empty if they can."""
    steps = " and ".join(map(node_title, variables.plan.graph.in_order_calls)) if variables else ""
    return (
        steps
        and f"{steps} may keep state, so no frame is run again. If it keeps none, give gv.call pure=True"
    )


def compile_variables(pipeline: Pipeline, recording: Frames, parameters: Mapping[str, Any]) -> Program:
    """One frame at a time is quickest on one CPU thread."""
    return pipeline.using(**parameters).compile(recording.shape, recording.dtype, backend="cpu", threads=1)


def _differ(value: Any, other: Any) -> bool:
    return np.shape(value) != np.shape(other) or not np.allclose(value, other, equal_nan=True)


class Viewer(Display):
    """Made by `view`. `frame` is the control that chooses the frame. `result` covers the frames `sampled`."""

    def __init__(
        self,
        recording: Frames,
        result: Mapping[str, Any],
        sampled: np.ndarray,
        variables: Program | None,
        frame: int,
        **display: Any,
    ) -> None:
        if not 0 <= frame < recording.count:
            raise ValueError(f"There is no frame {frame}: the recording has {recording.count:,}.")
        self.recording, self.result, self.sampled = recording, result, sampled
        self._no_variables = why_not_again(variables)
        self.variables = None if self._no_variables else variables
        spread = np.linspace(0, recording.count - 1, CONTRAST_FRAMES).astype(int).tolist()
        sample = np.concatenate([recording.read(number, number + 1) for number in sorted({frame, *spread})])
        ((_, recent),) = self._in_turn([frame])
        super().__init__(sample, recent, result, **display)
        self.frame = FrameNumber(frame, recording.count)
        self.player = widgets.Play(frame, 0, self.frame.max, layout={"flex": "none"})
        widgets.jslink((self.player, "value"), (self.frame, "stop"))
        speeds = {f"{speed:,}/s": speed for speed in SPEEDS}
        self.speed = widgets.Dropdown(
            options=speeds, value=MOST_SHOWN, layout={"width": "auto", "flex": "none"}
        )
        self.speed.tooltip = "Frames a second"  # not an argument in ipywidgets 7
        self._set_speed()
        self.children = (widgets.HBox([self.player, self.speed, self.frame]), *self.children)
        self.on_change(self._set_speed, self.speed)
        self.on_change(self._show_frame, self.frame)
        self.on_change(self._go_to_click, self.plots, traits=("clicked",))
        self._show_all()

    @property
    def boxes(self) -> Mapping[str | None, Box]:  # type: ignore[override]
        of_variables = self.variables.trace.graph.boxes if self.variables else {}
        return {**of_variables, **getattr(self.result, "boxes", {})}

    def save(self, path: str | PathLike[str], frames: slice = slice(None), fps: float = 30) -> None:
        """Write an MP4 clip, with the layers, zoom and contrast as they are now, a clock and a scale bar.

        Example: `viewer.save("pool.mp4", frames=slice(100, 400), fps=30)`
        """
        expect(frames, slice, "frames= takes a slice, such as slice(100, 400), or slice(0, None, 10)")
        positive("fps", fps, is_optional=False)
        numbers = range(self.recording.count)[frames]
        if not numbers or numbers.step < 0:
            raise ValueError(f"A clip goes forwards through some of the {self.recording.count:,} frames.")
        with self.lock, status_line(in_logs=False) as say:
            clips.write_clip(Path(path), self._scenes(numbers, say), fps)

    def _scenes(self, numbers: range, say: Say) -> Iterator[Scene]:
        contrast = self._contrast_for(self._chosen_image(self.pixels, self.recent))
        for count, (pixels, recent) in enumerate(self._in_turn(numbers)):
            if count % 100 == 0:
                say(f"Saving frame {count:,} of {len(numbers):,}")
            image = self._chosen_image(pixels, recent)
            sketch = self._sketch(image, contrast, recent, clips.size_for(*self.shape))
            time, number = self._moment(numbers[count])
            self._add_footer(sketch, f"{time}   frame {number:,}".strip())
            yield sketch.scene

    def _in_turn(self, numbers: Sequence[int]) -> Iterator[tuple[np.ndarray, layers.Recent]]:
        """Each frame's pixels, and what to draw on it. Variables carry their history on to the next."""
        history: layers.Recent = {}
        result = self.result if len(self.sampled) == self.recording.count else {}
        lookback, fed = self._lookback()[0], 0
        sources = self.result, self.variables and self.variables.plan.graph
        is_by_camera = any(getattr(source, "reads_frames_passed", False) for source in sources)
        with open_engine(self.variables) if self.variables else nullcontext() as engine:
            for frame in numbers:
                clip, fed = self.recording.clip(max(frame - lookback, fed), frame + 1), frame + 1
                recent = layers.up_to(result, frame)
                found = engine.feed([clip]) if engine else {}
                history = layers.up_to(found, clip.count - 1, history)
                self._differing = [n for n in recent if n in found and _differ(recent[n][-1], history[n][-1])]
                numbers_here = self.recording.numbers(max(frame - 1, 0), frame + 1)
                passed = (np.ptp(numbers_here) or self.recording.step) if is_by_camera else 1
                pixels = clip.read(clip.count - 1, clip.count)[0]
                yield pixels, {**recent, **history, layers.PASSED: [int(passed)]} | recent

    def _moment(self, frame: int) -> tuple[str, int]:
        """A frame's time, or nothing if that is not known; and the camera's number for it."""
        if not hasattr(self.recording.data, "shape"):  # a list of images
            return "", frame
        clock = Window(self.recording.data, 0, self.recording.count)
        number = int(clock.frame_numbers(frame, frame + 1)[0]) if clock.has_frame_numbers else frame
        if not clock.has_times:
            return "", number
        ends = np.concatenate([clock.times(0, 1), clock.times(-1)])
        step = np.ptp(ends) / max(len(clock) - 1, 1)
        return scales.time_in_words(clock.times(frame, frame + 1)[0], abs(ends).max(), step), number

    def _set_speed(self) -> None:
        self.player.step = math.ceil(self.speed.value / MOST_SHOWN)
        self.player.interval = round(1000 * self.player.step / self.speed.value)

    def _go_to_click(self) -> None:
        if self.plots.clicked:
            self.frame.value = self._traces.frame_at(self.plots.clicked, self._plots)

    def _lookback(self) -> tuple[int, float]:
        """How many earlier frames the variables get, and how many they depend on."""
        graph = self.variables.plan.graph if self.variables else None
        needed = graph.lookback + graph.reads_frames_passed if graph else 0
        affordable = max(ENDLESS_LOOKBACK_PIXELS // math.prod(self.recording.shape), 2)
        return int(min(needed if math.isfinite(needed) else affordable, LONGEST_LOOKBACK)), needed

    def _notes(self) -> list[str]:
        if self._no_variables:
            return [f"Variables are not shown: {self._no_variables}"]
        given, needed = self._lookback()
        settings = listed(
            self.variables.parameters if self.variables else getattr(self.result, "parameters", {})
        )
        notes = [f"With {settings}" if settings else ""]
        if min(needed, self.frame.value) > given:
            notes.append(f"Variables are from the last {given:,} frames only")
        elif self._differing:
            notes.append(
                f"NOT FROM ONE RUN: here the pipeline gives another {self._differing[0]} than the result"
            )
        return notes

    def _show_frame(self) -> None:
        frame = self.frame.value
        title = "Simulated frame" if getattr(self.recording.data, "simulated", False) else "Frame"
        self.subject = f"view of {self.recording.count:,} frames, at frame {frame:,}"
        ((pixels, recent),) = self._in_turn([frame])
        time, number = self._moment(frame)
        title += f" {frame:,}" + f" (the camera's {number:,})" * (number != frame)
        self.present(pixels, recent, time, title, *self._notes())
        self._paint_plots()

    def _show_all(self) -> None:
        self.plot(self.sampled, self.result, (0, self.frame.max))
        self._show_frame()

    def _with_cursor(self, plots: Scene) -> Scene:
        return traces.with_cursor(plots, self.frame.value / max(self.frame.max, 1))

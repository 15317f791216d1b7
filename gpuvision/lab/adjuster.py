"""`adjust`: a control for each of a pipeline's parameters."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpuvision.backends.common.frames import Frames
from gpuvision.lab.controls import Parameters, Ranges
from gpuvision.lab.viewer import Viewer, compile_variables, why_not_again
from gpuvision.run.pipeline import Pipeline

MOST_FRAMES, MOST_PIXELS = 5000, 2**25  # what reruns while a slider still feels direct
MOST_STRETCHES = 100  # each costs a seek, which is slow in a video


def adjust(
    pipeline: Pipeline,
    frames: Any,
    /,
    *,
    ranges: Ranges | None = None,
    frame: int = 0,
    show: Sequence[str] | None = None,
    plot: Sequence[str] | None = None,
    um_per_pixel: float | None = None,
    **parameters: Any,
) -> "Adjuster":
    """Move a parameter and see the results change, with no recompile. A long recording's plots are sampled.

    `ranges` gives a slider's ends, and `parameters` the values to start from. The rest is as in `view`.

    Example: `knobs = lab.adjust(sparks, frames)`, and later `sparks.run(frames, **knobs.values)`
    """
    if not isinstance(pipeline, Pipeline):
        raise TypeError("adjust takes a pipeline first: lab.adjust(pipeline, frames).")
    (recording,) = pipeline.check_recordings([frames])
    recording.refuse_colour()
    pipeline.arguments.check_names(ranges or {})
    start = pipeline.arguments.bind(parameters, recording.dtype)
    chosen = Parameters(start, ranges or {}, pipeline.arguments.constants)
    return Adjuster(pipeline, recording, chosen, frame=frame, show=show, plot=plot, um_per_pixel=um_per_pixel)


class Sample:
    """Stretches from all through a recording. Each starts with frames that are run only as history."""

    def __init__(self, recording: Frames, lookback: float) -> None:
        most = int(np.clip(MOST_PIXELS // math.prod(recording.shape), 8, MOST_FRAMES))
        if recording.count <= most:
            history, length, count = 0, recording.count, 1
        else:
            history = int(min(lookback, most // 8))
            length = max(2 * history, math.ceil(most / MOST_STRETCHES))
            count = most // length
        starts = np.linspace(0, recording.count - length, count).astype(int)
        self.frames = recording.joined([(start, start + length) for start in starts.tolist()])
        indices = np.add.outer(starts, np.arange(length)).ravel()
        self.rows = np.flatnonzero((np.arange(len(indices)) % length >= history) | (indices < history))
        self.indices, self.lookback, self.note = indices[self.rows], lookback, ""
        if count > 1:
            self.note = f"Plots are of {len(self.rows):,} frames from all through the {recording.count:,}"
            if history < lookback:
                self.note += f", looking back only {history:,}"


class Adjuster(Viewer):
    """Made by `adjust`. `controls[name]` is a parameter's widget, and `values` has what they are set to."""

    def __init__(self, pipeline: Pipeline, recording: Frames, parameters: Parameters, **view: Any) -> None:
        self.pipeline, self._with_variables, self.recording = pipeline, pipeline.with_variables(), recording
        self._parameters, self.controls = parameters, parameters.controls
        self._sample: Sample | None = None
        self._run({})
        super().__init__(recording, self.result, self.sampled, self.variables, **view)
        self.children = (parameters.box, parameters.keep, *self.children)
        self.on_change(self._rerun, *self.controls.values())

    @property
    def values(self) -> dict[str, Any]:
        """Every parameter, as now chosen. Example: `sparks.run(frames, **knobs.values)`"""
        return self._parameters.chosen

    def _run(self, changes: Mapping[str, Any]) -> None:
        """Nothing is kept until all of it has worked."""
        values = {**self._parameters.values, **changes}
        variables = compile_variables(self._with_variables, self.recording, values)
        if reason := why_not_again(variables):
            raise ValueError(f"adjust runs frames again at each move, but {reason}. Or else use lab.view.")
        sample, lookback = self._sample, variables.plan.graph.lookback
        if sample is None or sample.lookback != lookback:
            sample = Sample(self.recording, lookback)
        found = self.pipeline.using(**values).run(sample.frames)
        self.result = {name: field[sample.rows] for name, field in found.items()}
        self.variables, self._sample, self.sampled = variables, sample, sample.indices

    def _rerun(self) -> None:
        self._parameters.apply(self._run)
        self._show_all()

    def _notes(self) -> list[str]:
        assert self._sample
        return [*super()._notes(), self._sample.note if self.plotted else ""]

"""A program: a pipeline compiled by one plan, for one size and type of frame."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuvision import workflow
from gpuvision.backends import runners
from gpuvision.backends.executable import Executable
from gpuvision.backends.frames import Frames
from gpuvision.backends.history import Past
from gpuvision.backends.results import Collector, Result
from gpuvision.backends.settings import fingerprint
from gpuvision.graph.plan import Plan
from gpuvision.live.stream import Stream, run_through_ring
from gpuvision.recipes import Recipe, save_recipe

if TYPE_CHECKING:
    from gpuvision.pipeline import Pipeline


def execute(executable: Executable, recordings: Sequence[Frames], parameters: Mapping[str, Any]) -> Result:
    count = recordings[0].count
    if any(recording.count != count for recording in recordings):
        raise ValueError(
            f"The recordings have {[r.count for r in recordings]} frames. Slice them to one length."
        )
    if count and executable.plan.launch == "persistent":
        return run_through_ring(executable, recordings, parameters)
    results = Collector(executable.plan.graph, count)
    if count:
        executable.runner.run(recordings, executable.settings(parameters), results, Past())
    return results.result(executable.backend)


class Program:
    """Made by `pipeline.compile`, `pipeline.load` or `gv.optimize`.

    Example: `program = sparks.compile((100, 100), "uint8")`, then `program.run(frames, level=90)`
    """

    def __init__(self, pipeline: Pipeline, recipe: Recipe, parameters: Mapping[str, Any]) -> None:
        self.pipeline, self.recipe = pipeline, recipe
        self.parameters = {
            name: value.copy() if isinstance(value, np.ndarray) else value
            for name, value in pipeline.arguments.bind(parameters, recipe.frames[0].dtype).items()
        }
        self._executable = pipeline.executable(recipe, self.parameters)

    @property
    def plan(self) -> Plan:
        return self._executable.plan

    @property
    def backend(self) -> str:
        return self.recipe.backend

    @property
    def source(self) -> str:
        """The generated code: CUDA C++ or Numba."""
        return runners.source_of(self.plan)

    def compiled(self) -> Program:
        """Compile now, if that has not happened, rather than on the first frame."""
        _ = self._executable.runner
        return self

    def run(self, /, *recordings: Any, **parameters: Any) -> Result:
        """Run on frames of this program's size and type. Parameters left out keep the program's values."""
        frames = self.pipeline.check_recordings(recordings)
        for given, slot in zip(frames, self.recipe.frames, strict=True):
            if (given.shape, given.dtype) != (slot.shape, slot.dtype):
                raise ValueError(
                    f"This program takes {slot.dtype} frames of shape {slot.shape}, not {given.dtype} "
                    f"{given.shape}. Use pipeline.run(frames), which compiles for whatever it is given."
                )
        if not parameters:
            return execute(self._executable, frames, self.parameters)
        values = self._bind(self.parameters, parameters)
        is_same = all(fingerprint(values[name]) == fingerprint(self.parameters[name]) for name in parameters)
        return execute(
            self.pipeline.executable(self.recipe if is_same else self.recipe.general(), values),
            frames,
            values,
        )

    def stream(
        self,
        *,
        deadline_us: float | None = None,
        drop: bool = False,
        slots: int | None = None,
        idle_s: float = 1.0,
        keeps_rows: bool = True,
        **parameters: Any,
    ) -> Stream:
        """Start a worker for live frames. Use it in a `with` block.

        Frames slower than `deadline_us` count as late. With `drop=True`, a frame that finds all the ring's
        `slots` full is dropped and counted, in place of making `push` wait. After `idle_s` with no frame the
        worker sleeps until the next. A default plan streams through the `persist` stage.
        """
        if "frame_id" in self.plan.graph.results:
            raise ValueError(
                "A stream adds frame_id to its rows. Give the pipeline's own result another name."
            )
        recipe = self.recipe.general()  # parameters may change at any frame
        if recipe.stages == workflow.DEFAULT and recipe.batch is None:
            recipe = replace(recipe, stages=workflow.DEFAULT_LIVE)
        values = self._bind(self.parameters, parameters)
        options = {"drop": drop, "slots": slots, "idle_s": idle_s, "keeps_rows": keeps_rows}
        deadline_us = self.recipe.deadline_us if deadline_us is None else deadline_us
        return Stream(
            self.pipeline.executable(recipe, values), values, self._rebind, deadline_us=deadline_us, **options
        )

    def _bind(self, values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        return self.pipeline.arguments.bind({**values, **changes}, self.recipe.frames[0].dtype)

    def _rebind(self, values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        """New values for code that is already running. A whole number may stand in for a float."""
        split = self.pipeline.arguments.split
        floats = {
            k: float(v)
            for k, v in changes.items()
            if isinstance(values.get(k), float) and isinstance(v, Integral)
        }
        new = self._bind(values, {**changes, **floats})
        before, after = ({**slots, **plain} for slots, plain in (split(values), split(new)))
        for name in changes:
            if fingerprint(before[name]) != fingerprint(after[name]):
                raise ValueError(
                    f"{name}={changes[name]!r:.30} needs other compiled code than {name}={values[name]!r:.30}. Open "
                    "a new stream. For a parameter that will take fractions or millions, open it with a float."
                )
        return new

    def save(self, path: str | PathLike[str]) -> None:
        """Write the plan as JSON, for `pipeline.load(path)`."""
        save_recipe(path, self.pipeline.name, self.recipe, self.parameters)

    def __repr__(self) -> str:
        frames = " and ".join(f"{slot.dtype} {slot.shape}" for slot in self.recipe.frames)
        return f"<Program {self.pipeline.name} for {frames} on {self.backend}: {', '.join(self.plan.stages)}>"

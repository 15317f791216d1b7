"""A program: a pipeline compiled by one plan, for one size and type of frame."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuvision.backends import runners
from gpuvision.backends.frames import Frames
from gpuvision.backends.results import Collector, Result
from gpuvision.backends.settings import Settings
from gpuvision.graph.plan import Plan
from gpuvision.parameters import fingerprint
from gpuvision.recipes import Recipe, save_recipe

if TYPE_CHECKING:
    from gpuvision.pipeline import Pipeline


class Executable:
    """A plan and its compiled code, which serve every set of parameter values that fit them."""

    def __init__(self, plan: Plan, backend: str) -> None:
        self.plan, self.backend = plan, backend
        self._last: tuple[Hashable, Settings] | None = None

    @cached_property
    def runner(self) -> runners.Runner:
        return runners.build(self.plan, self.backend)

    def settings(self, parameters: Mapping[str, Any]) -> Settings:
        key, last = fingerprint([parameters[name] for name in self.plan.graph.parameters]), self._last
        if last is None or last[0] != key:
            self._last = last = key, Settings(self.plan.graph, parameters)
        return last[1]

    def run(self, recordings: Sequence[Frames], parameters: Mapping[str, Any]) -> Result:
        counts = {recording.count for recording in recordings}
        if len(counts) > 1:
            raise ValueError(f"The recordings have {sorted(counts)} frames. Slice them to the same length.")
        results = Collector(self.plan.graph, counts.pop())
        if results.frames:
            self.runner.run(recordings, self.settings(parameters), results)
        return results.result(self.backend)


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
        executable, values = self.for_parameters(parameters)
        return executable.run(frames, values)

    def for_parameters(self, changes: Mapping[str, Any]) -> tuple[Executable, Mapping[str, Any]]:
        """Code that is right for these values. Where frozen ones differ, that is the general program."""
        if not changes:
            return self._executable, self.parameters
        values = self.pipeline.arguments.bind({**self.parameters, **changes}, self.recipe.frames[0].dtype)
        recipe = self.recipe
        if any(fingerprint(values[name]) != fingerprint(self.parameters[name]) for name in changes):
            recipe = replace(recipe, stages=tuple(stage for stage in recipe.stages if stage != "specialize"))
        return self.pipeline.executable(recipe, values), values

    def save(self, path: str | PathLike[str]) -> None:
        """Write the plan as JSON, for `pipeline.load(path)`."""
        save_recipe(path, self.pipeline.name, self.recipe, self.parameters)

    def __repr__(self) -> str:
        frames = " and ".join(f"{slot.dtype} {slot.shape}" for slot in self.recipe.frames)
        return f"<Program {self.pipeline.name} for {frames} on {self.backend}: {', '.join(self.plan.stages)}>"

"""A program: a pipeline compiled by one plan, for one size and type of frame."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, cast

from gpuvision import workflow
from gpuvision.backends.common.results import Result
from gpuvision.graph.reads import fingerprint
from gpuvision.run import engines
from gpuvision.run.engine import feed_once
from gpuvision.run.executables import Executables
from gpuvision.run.parameters import Definition, guarding_names
from gpuvision.run.planned import Planned
from gpuvision.run.saved_plans import PlanSpec, save_plan
from gpuvision.run.stream import Stream


class Program(Planned):
    """Made by `pipeline.compile`, `pipeline.load` or `gv.optimize`.

    With "auto", `backend`, `plan` and `source` are the CPU's, and `result.backend` says where a call ran.

    Example: `program = sparks.compile((100, 100), "uint8")`, then `program.run(frames, level=90)`
    """

    def __init__(
        self, pipeline: Definition, spec: PlanSpec, parameters: Mapping, shared: Executables | None = None
    ) -> None:
        values = copy.deepcopy(pipeline.arguments.bind(parameters, spec.frames[0].dtype))
        arrays = {name: value for name, value in values.items() if name not in pipeline.arguments.constants}
        super().__init__(pipeline, spec, values | pipeline.arguments.copies(arrays), shared)

    def _use(self, spec: PlanSpec) -> None:
        super()._use(spec)
        self._last_call: engines.LastCall | None = None

    def _copy(self) -> Program:
        other = super()._copy()
        other._last_call = None
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.pipeline, self.spec, self.parameters)

    @property
    def compile_s(self) -> float | None:
        """How long this code took to compile, the first time on this machine."""
        return self.executable.compile_s

    def candidate(self, knobs: Mapping[str, int]) -> Program:
        """`with_knobs`, compiled and warmed up, as the tuner would try it."""
        return cast(Program, engines.candidate(self, knobs))

    def compiled(self) -> Program:
        """Compile now, if that has not happened, rather than on the first frame."""
        engines.compile_now(self)
        return self

    def run(self, /, *recordings: Any, keep_on_gpu: bool = False, **parameters: Any) -> Result:
        """Run on frames of this program's size and type. Parameters left out keep the program's values."""
        frames = self.pipeline.check_recordings(recordings)
        for given, slot in zip(frames, self.spec.frames, strict=True):
            if (given.shape, given.dtype) != (slot.shape, slot.dtype):
                raise ValueError(
                    f"This program takes {slot.dtype} frames of shape {slot.shape}, not {given.dtype} "
                    f"{given.shape}. Use pipeline.run(frames), which compiles for whatever it is given."
                )
        key = (
            [keep_on_gpu, *parameters, *map(fingerprint, parameters.values())] if parameters else keep_on_gpu
        )
        call = self._last_call
        if call is None or call.key != key or (not self.executables.is_held and call.reads.have_changed()):
            program = self.with_parameters(parameters)
            call = self._last_call = engines.LastCall(key, program, keep_on_gpu, self.parameters)
        return feed_once(call.opener, frames)

    @guarding_names
    def stream(
        self,
        *,
        deadline_us: float | None = None,
        drop: bool = False,
        slots: int | None = None,
        idle_s: float = 1.0,
        keeps_rows: bool = True,
        keep: int = 0,
        id_period: int | None = None,
        **parameters: Any,
    ) -> Stream:
        """Start a worker for live frames. Use it in a `with` block.

        Frames slower than `deadline_us` count as late. With `drop=True`, a frame that finds all the ring's
        `slots` full is dropped and counted, in place of making `push` wait. After `idle_s` with no frame the
        worker sleeps until the next. A default plan streams through the `persist` stage. The last
        `keep` frames can be copied out again. The camera's ids wrap every `id_period` frames.
        """
        spec = self.spec.general()  # parameters may change at any frame
        if spec.stages == workflow.DEFAULT and spec.knobs.batch is None:
            spec = replace(spec, stages=workflow.DEFAULT_LIVE)
        program = self.variant(spec).as_last_traced().with_parameters(parameters)
        if "frame_id" in program.plan.graph.results:
            raise ValueError("A stream adds frame_id to its rows. Give the pipeline's result another name.")
        deadline_us = spec.deadline_us if deadline_us is None else deadline_us
        options = self._rebind, deadline_us, drop, slots, idle_s, keeps_rows, keep, id_period
        return engines.for_stream(
            program, lambda executable, first: Stream(executable, first, program.parameters, *options)
        )

    def _rebind(self, values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        """New values for code that is already running. A whole number may stand in for a float."""
        split = self.pipeline.arguments.split
        whole = [name for name in changes if isinstance(changes[name], Integral)]
        floats = {name: float(changes[name]) for name in whole if isinstance(values.get(name), float)}
        new = self.pipeline.arguments.bind({**values, **changes, **floats}, self.spec.frames[0].dtype)
        before, after = ({**slots, **plain} for slots, plain in (split(values), split(new)))
        for name in changes:
            if fingerprint(before[name]) != fingerprint(after[name]):
                raise ValueError(
                    f"{name}={changes[name]!r:.30} needs other compiled code than {values[name]!r:.30}. Open "
                    "a new stream. If the parameter will take fractions or millions, open it with a float."
                )
        return new

    def save(self, path: str | PathLike[str], **parameters: Any) -> None:
        """Write the plan as JSON, for `pipeline.load(path)`. Any parameters replace the program's own."""
        values = self.with_parameters(parameters).parameters
        spec = self.with_knobs(self.tuning.best).spec if self.tuning else self.spec
        save_plan(Path(path), self.pipeline.name, spec, values)

    def __repr__(self) -> str:
        frames = " and ".join(f"{slot.dtype} {slot.shape}" for slot in self.spec.frames)
        lines = [
            f"Program {self.pipeline.name} for {frames} on {self.backend}: {', '.join(self.plan.stages)}"
        ]
        lines += self.pipeline.arguments.describe(self.parameters, self.spec.frames[0].dtype)
        return "<" + "\n  ".join(lines) + ">"

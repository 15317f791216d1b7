"""A program: a pipeline compiled by one plan, for one size and type of frame."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from gpuvision import workflow
from gpuvision.backends import runners
from gpuvision.backends.common import cache, events
from gpuvision.backends.common.frames import Frames
from gpuvision.backends.common.results import Result
from gpuvision.backends.executable import Executable
from gpuvision.graph.halves import Halves
from gpuvision.graph.parameter_block import fingerprint
from gpuvision.graph.plan import BLOCK_ELEMENTS, Plan
from gpuvision.measure.hardware import hardware
from gpuvision.measure.tuner import Tuning
from gpuvision.run import auto, first_check
from gpuvision.run.executables import Executables, Trace
from gpuvision.run.execution import execute, execute_and_keep, launch
from gpuvision.run.parameters import Definition, guarding_names
from gpuvision.run.saved_plans import PlanSpec, save_plan
from gpuvision.run.second_half import SecondHalf
from gpuvision.run.stream import Stream
from gpuvision.workflow import tune


def prepared(
    pipeline: Definition,
    spec: PlanSpec,
    values: Mapping[str, Any],
    shared: Executables,
    keep_on_gpu: bool = False,
) -> tuple[first_check.Run, Trace]:
    """What runs frames by a default plan with these values, as the function now traces."""
    executable, trace = shared.find(spec, values)
    if spec.backend in ("auto", "cuda") or keep_on_gpu or executable.plan.halves:
        program = Program(pipeline, spec, values, shared.held())
        return partial(program._run, changes={}, keep_on_gpu=keep_on_gpu), trace
    return partial(launch, executable, executable.parameter_block(values)), trace


class Program:
    """Made by `pipeline.compile`, `pipeline.load` or `gv.optimize`.

    With "auto", `backend`, `plan` and `source` are the CPU's, and `result.backend` says where a call ran.

    Example: `program = sparks.compile((100, 100), "uint8")`, then `program.run(frames, level=90)`
    """

    def __init__(
        self, pipeline: Definition, spec: PlanSpec, parameters: Mapping, shared: Executables | None = None
    ) -> None:
        self.pipeline, self.executables = pipeline, shared or Executables(pipeline)
        self.parameters = copy.deepcopy(pipeline.arguments.bind(parameters, spec.frames[0].dtype))
        self.checks_gpu = True  # the ladder makes a check of its own, and reports a difference
        self._use(spec)

    def _use(self, spec: PlanSpec) -> None:
        self.spec, self.backend = spec, "cpu" if spec.backend == "auto" else spec.backend
        self._gpu_variant: Program | None = None
        self._own, self.trace = self.executables.find(spec, self.parameters)
        self.tuning: Tuning | None = None
        self._candidates: dict[tuple, Program] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.pipeline, self.spec, self.parameters)

    @property
    def _executable(self) -> Executable:
        """Like the pipeline, a program follows a change in anything that the function reads."""
        if not self.executables.is_held and self.trace.reads.have_changed():
            self._own, self.trace = self.executables.find(self.spec, self.parameters)
        return self._own

    @property
    def plan(self) -> Plan:
        return self._executable.plan

    @property
    def source(self) -> str:
        """The generated code: CUDA C++, or for the CPU Python."""
        return runners.source_of(self.plan)

    @property
    def compile_s(self) -> float | None:
        """How long this code took to compile, the first time on this machine."""
        return self._executable.compile_s

    def variant(self, spec: PlanSpec | None = None, **changes: Any) -> Program:
        """The same program by another plan, such as `variant(backend="cpu")`. They share their traces."""
        other = object.__new__(Program)
        other.pipeline, other.parameters, other.executables = self.pipeline, self.parameters, self.executables
        other.checks_gpu = self.checks_gpu
        other._use(replace(spec or self.spec, **changes))
        return other

    def held(self) -> Program:
        """The same program as it is now, for long work. It and its variants never trace again."""
        held = self.variant()
        held.executables, held.tuning = self.executables.held(), self.tuning
        return held

    def first_half(self) -> Program:
        """Where the plan has `halves`, the program that takes frames in any order."""
        half = self.held()
        half.executables = half.executables.first_half()
        half._own, half.trace = half.executables.find(self.spec, self.parameters)
        return half

    def with_knobs(self, knobs: Mapping[str, int]) -> Program:
        """The same program with other knobs, such as `{"batch": 64}`."""
        return self.variant(self.spec.adding("tune", **knobs))

    def tuned(self, strategy: bool | str = True) -> Program:
        """The same program, tuning itself as it works: by "hill_climb", or else by "random_search"."""
        if not strategy:
            return self
        if not self._executable.has_clock or self.backend == "reference":
            raise ValueError(
                f'Tuning compares times, and the {self.backend} has none. Use backend="cpu" or "cuda".'
            )
        strategy, knobs = "hill_climb" if strategy is True else strategy, tune.knobs(self.plan)
        name = cache.digest(self.source, hardware(self.backend), str(knobs), str(strategy))
        tuned, path = self.variant(), cache.folder("tuning") / f"{name}.json"
        tuned.tuning = Tuning(knobs, tune.setting_of(self.plan), str(strategy), path)
        return tuned

    def candidate(self, knobs: Mapping[str, int]) -> Program:
        """`with_knobs`, compiled and warmed up on blank frames, so that a trial times only the work."""
        key = tuple(knobs.items())
        if key not in self._candidates:
            found = self.with_knobs(knobs)
            with events.during("compile", f"warming up {self.pipeline.name}"):
                count = found.plan.lanes * (1 if self.backend == "cpu" else found.plan.batch)
                blanks = [Frames(np.zeros((count, *slot.shape), slot.dtype)) for slot in self.spec.frames]
                execute(found._executable, found.parameters, blanks)
            self._candidates[key] = found
        return self._candidates[key]

    def compiled(self) -> Program:
        """Compile now, if that has not happened, rather than on the first frame."""
        if halves := self._halves_for_threads(self.plan):
            self.first_half().compiled()
            _ = SecondHalf(halves, self.parameters, self.backend).executable.runner
        else:
            _ = self._executable.runner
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
        return self._run(frames, parameters, keep_on_gpu)

    def _run(self, frames: Sequence[Frames], changes: Mapping[str, Any], keep_on_gpu: bool = False) -> Result:
        if self._own.plan.halves and not keep_on_gpu:
            executable, values = self._for_parameters(changes)
            if halves := self._halves_for_threads(executable.plan):
                first = self.first_half()._run(frames, changes)
                return SecondHalf(halves, values, self.backend).follow(first)
        if self.spec.backend != "auto":
            return self._run_here(frames, changes, execute_and_keep if keep_on_gpu else execute)
        if keep_on_gpu:
            return self._on_gpu()._run(frames, changes, keep_on_gpu)
        return auto.choice_for(self._executable).run(
            lambda some: self._run_here(some, changes, execute),
            lambda some: self._on_gpu()._run(some, changes),
            frames,
        )

    def _halves_for_threads(self, plan: Plan) -> Halves | None:
        return plan.halves if self.backend == "cpu" and plan.lanes > 1 else None

    def _on_gpu(self) -> Program:
        if self._gpu_variant is None:
            self._gpu_variant = self.variant(backend="cuda").tuned(
                self.tuning.strategy if self.tuning else False
            )
        return self._gpu_variant

    def _check(self, gpu: Executable, values: Mapping[str, Any], frames: Sequence[Frames]) -> None:
        if gpu.is_unchecked and self.checks_gpu and frames[0].count:
            cpu, trace = self.executables.find(PlanSpec.default(self.spec.frames, "cpu"), values)
            first_check.check(
                gpu, trace.hash, partial(execute, gpu, values), partial(execute, cpu, values), frames
            )

    def _run_here(
        self, frames: Sequence[Frames], parameters: Mapping[str, Any], run: Callable[..., Result]
    ) -> Result:
        """On `self.backend`, as one of the tuner's trials if it is tuning."""
        if self.tuning is None or not frames[0].count:
            executable, values = self._for_parameters(parameters)
            self._check(executable, values, frames)
            return run(executable, values, frames)
        knobs = self.tuning.propose(frames[0].count)
        try:
            program = self.candidate(knobs)
            if self.tuning.is_done:
                self._candidates = {tuple(knobs.items()): program}  # the others' memory can go
            executable, values = program._for_parameters(parameters)
            _ = executable.runner  # other parameters may need other code, and compiling is no part of a trial
            self._check(executable, values, frames)
            began = time.perf_counter()
            result = run(executable, values, frames)
            self.tuning.record(knobs, frames[0].count, time.perf_counter() - began)
        except Exception:  # each driver has errors of its own for a kernel that cannot launch
            if knobs == self.tuning.default:
                raise
            executable, values = self._for_parameters(parameters)
            self._check(executable, values, frames)
            result = run(executable, values, frames)  # if this fails, the input is at fault
            self.tuning.drop(knobs, frames[0].count)
        return result

    def _for_parameters(self, changes: Mapping[str, Any]) -> tuple[Executable, Mapping[str, Any]]:
        """Code that is right for these values. Where frozen ones differ, that is the general program."""
        if not changes:
            return self._executable, self.parameters
        values = self._bind(self.parameters, changes)
        is_same = all(fingerprint(values[name]) == fingerprint(self.parameters[name]) for name in changes)
        return self.executables.find(self.spec if is_same else self.spec.general(), values)[0], values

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
        values = self._bind(self.parameters, parameters)
        executable, _ = self.executables.find(spec, values)
        if "frame_id" in executable.plan.graph.results:
            raise ValueError("A stream adds frame_id to its rows. Give the pipeline's result another name.")
        deadline_us = spec.deadline_us if deadline_us is None else deadline_us

        def opened(backend: str) -> Stream:
            executable, _ = self.executables.find(replace(spec, backend=backend), values)
            if executable.is_unchecked:  # no frame has come yet
                self._check(executable, values, first_check.made_up(spec.frames))
            options = deadline_us, drop, slots, idle_s, keeps_rows, keep, id_period
            return Stream(executable, values, self._rebind, *options)

        if spec.backend == "auto" and math.prod(spec.frames[0].shape) > BLOCK_ELEMENTS:
            choice = auto.choice_for(self._executable)
            if choice.attempt(lambda: self._is_sooner_on_gpu(parameters)):
                return choice.attempt(lambda: opened("cuda")) or opened("cpu")
        return opened(self.backend)

    def _is_sooner_on_gpu(self, changes: Mapping[str, Any]) -> bool:
        frames = first_check.made_up(self.spec.frames)
        gpu_s, cpu_s = (
            auto.seconds_a_frame(partial(execute, *program._for_parameters(changes)), frames)
            for program in (self._on_gpu(), self)
        )
        return gpu_s < cpu_s

    def _bind(self, values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        return self.pipeline.arguments.bind({**values, **changes}, self.spec.frames[0].dtype)

    def _rebind(self, values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        """New values for code that is already running. A whole number may stand in for a float."""
        split = self.pipeline.arguments.split
        whole = [name for name in changes if isinstance(changes[name], Integral)]
        floats = {name: float(changes[name]) for name in whole if isinstance(values.get(name), float)}
        new = self._bind(values, {**changes, **floats})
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
        _, values = self._for_parameters(parameters)
        spec = self.with_knobs(self.tuning.best).spec if self.tuning else self.spec
        save_plan(Path(path), self.pipeline.name, spec, values)

    def __repr__(self) -> str:
        frames = " and ".join(f"{slot.dtype} {slot.shape}" for slot in self.spec.frames)
        lines = [
            f"Program {self.pipeline.name} for {frames} on {self.backend}: {', '.join(self.plan.stages)}"
        ]
        lines += self.pipeline.arguments.describe(self.parameters, self.spec.frames[0].dtype)
        return "<" + "\n  ".join(lines) + ">"

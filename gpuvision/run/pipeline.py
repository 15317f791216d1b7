"""`@gv.pipeline`: a per-frame function that runs on whole recordings."""

from __future__ import annotations

import copy
import functools
import json
import pickle
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn

from gpuvision import workflow
from gpuvision.backends import runners
from gpuvision.backends.common.results import Result
from gpuvision.errors import PipelineError
from gpuvision.graph.knobs import KNOBS, STAGE_OF_KNOB
from gpuvision.graph.plan import Plan, Target
from gpuvision.graph.reads import fingerprint
from gpuvision.language.ops.basics import boxes_of
from gpuvision.language.values import Value
from gpuvision.language.variables import with_variables
from gpuvision.run.cluster import run_split
from gpuvision.run.engine import feed_once
from gpuvision.run.engines import LastCall
from gpuvision.run.executables import Executables
from gpuvision.run.images import Computing, Images, only, sliceable
from gpuvision.run.parameters import Arguments, Definition, guarding_names
from gpuvision.run.planned import Planned
from gpuvision.run.program import Program
from gpuvision.run.saved_plans import PlanSpec, frame_slot, load_plan


class Pipeline(Definition):
    """A per-frame function that runs on whole recordings. Made by `@gv.pipeline`.

    Example: `sparks.run(frames)`, or `sparks.compile((100, 100), "uint8")`
    """

    def __init__(
        self, function: Callable[..., Any], name: str = "", arguments: Arguments | None = None
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        name = name or str(getattr(function, "__name__", "pipeline"))
        super().__init__(function, name, arguments or Arguments(function))
        self.executables = Executables(self)
        self._last_call: LastCall | None = None

    def run(
        self,
        /,
        *recordings: Any,
        backend: str = "auto",
        threads: int | None = None,
        client: Any = None,
        keep_on_gpu: bool = False,
        **parameters: Any,
    ) -> Result:
        """Run on every frame of an (n, h, w) array or recording, with a good default plan.

        `backend` is "auto", "cuda", "cpu", "emulator" or "reference". `threads` is for the CPU, and
        defaults to all cores. A Dask array, or a `distributed` client, splits the frames among workers.
        With `keep_on_gpu`, the results are CuPy arrays.

        Example: `sparks.run(frames, level=80)["area"]`
        """
        frames = self.check_recordings(recordings)
        key: list[Any] = [backend, threads, keep_on_gpu]
        if parameters:
            key += *parameters, *map(fingerprint, parameters.values())
        for recording in frames:
            recording.refuse_colour()
            key += recording.shape, recording.dtype.char
        if client is not None or hasattr(recordings[0], "__dask_graph__"):
            if keep_on_gpu:
                raise ValueError("A split run's results come from other processes. Leave out keep_on_gpu.")
            return run_split(self, frames, client, backend, threads, parameters)
        call = self._last_call
        if (
            call is None
            or call.key != key
            or call.reads.have_changed()
            or (call.arrays and call.arrays_have_changed())
        ):
            spec = PlanSpec.default(frames, runners.narrowed(backend), threads)
            program = Planned(self, spec, parameters, self.executables)
            call = self._last_call = LastCall(key, program, keep_on_gpu, parameters)
        return feed_once(call.opener, frames)

    def images(
        self, /, *arguments: Any, backend: str = "auto", threads: int | None = None, **parameters: Any
    ) -> Images:
        """One of the image results, as a recording that is computed as it is read. History is as in `run`.

        Example: `sparks.images(frames, "mask", level=80).mean(axis=0)`
        """
        if not arguments or not isinstance(name := arguments[-1], str):
            raise TypeError(f'Name the result after the frames: {self.name}.images(frames, "mask").')
        frames = self.check_recordings(arguments[:-1])
        frames[0].refuse_colour()
        one = Pipeline(functools.partial(only, self.function, name), self.name, self.arguments)
        program = Planned(one, PlanSpec.default(frames, runners.narrowed(backend), threads), parameters)
        return Images(Computing(program, [*map(sliceable, frames)]))

    @guarding_names
    def compile(
        self,
        shape: tuple[int, int],
        dtype: Any,
        *,
        backend: str = "auto",
        stage: str | None = None,
        tune: bool | str = False,
        **options: Any,
    ) -> Program:
        """Compile now for frames of shape (h, w). Other keywords are the pipeline's parameters, or knobs.

        `stage` applies the workflow up to that stage, in place of the default plan. With `tune=True`, each
        call of the program also tries a setting of the knobs, until it knows the best. The knobs are
        `threads`, `batch` (frames a launch), `streams`, `block` (threads a block), `tile` (pixels a strip).

        Example: `sparks.compile((100, 100), "uint8", stage="fuse", level=90).source`
        """
        return self._program(shape, dtype, runners.narrowed(backend), stage, options).compiled().tuned(tune)

    @guarding_names
    def plan(
        self, shape: tuple[int, int], dtype: Any, *, target: Target, stage: str | None = None, **options: Any
    ) -> Plan:
        """The plan that `compile` would make for "cpu" or "cuda". It compiles nothing, and needs no GPU.

        Example: `len(sparks.plan((100, 100), "uint8", target="cuda", stage="prune").kernels)`
        """
        if target not in ("cpu", "cuda"):
            raise ValueError(f'target is "cpu" or "cuda", not {target!r}.')
        return self._program(shape, dtype, target, stage, options).plan

    def _program(self, shape: Any, dtype: Any, backend: str, stage: str | None, given: dict) -> Program:
        """Where a parameter has a knob's name, the parameter is meant."""
        free = [name for name in KNOBS if name not in self.arguments.defaults]
        knobs = {name: given.pop(name) for name in free if name in given}
        spec = PlanSpec.default([frame_slot(shape, dtype)] * len(self.arguments.frames), backend)
        if stage is not None:
            spec = replace(spec, stages=workflow.up_to(stage))
        needed = [STAGE_OF_KNOB[name] for name, setting in knobs.items() if setting and name in STAGE_OF_KNOB]
        return Program(self, spec.adding(*needed, **knobs), given, self.executables)

    def load(self, path: str | PathLike[str], *, backend: str | None = None) -> Program:
        """The program that `program.save(path)` wrote, on the same back end unless another is named."""
        name, spec, parameters = load_plan(Path(path))
        if name != self.name or len(spec.frames) != len(self.arguments.frames):
            raise ValueError(f"{path} is a plan for {name!r}, not {self.name!r}. Load it from that pipeline.")
        spec = replace(spec, backend=runners.narrowed(backend or spec.backend))
        try:
            program = Program(self, spec, parameters)
        except (TypeError, ValueError, PipelineError) as error:  # None and text suit only some functions
            plain = {name: value for name, value in parameters.items() if isinstance(value, str | None)}
            cause = f", with the parameters {json.dumps(plain):.200}," if plain else ""
            raise ValueError(f"{path}{cause} does not suit {self.name}: {error}") from error
        return program.compiled()

    def using(self, /, **parameters: Any) -> Pipeline:
        """The same pipeline with other defaults. Example: `gv.optimize(sparks.using(level=90), frames)`"""
        self.arguments.check_names(parameters)
        other = Pipeline(self.function, self.name, copy.copy(self.arguments))
        other.arguments.defaults = {**self.arguments.defaults, **parameters}
        other.arguments.settled = {*self.arguments.settled, *parameters}
        other.executables = self.executables
        return other

    def cropped(self, **box: int) -> Pipeline:
        """The same pipeline, seeing only this box of each frame. That changes answers near its edge.

        Positions stay in the full frame, but plain indices and `frame.shape` are then the box's.

        Example: `sparks.cropped(left=20, top=20, right=80, bottom=80).run(frames)`
        """
        if set(box) != {"left", "top", "right", "bottom"}:
            raise TypeError(
                "cropped takes left=, top=, right= and bottom=. For cropped(**viewer.crop), first hold Shift "
                "and drag a box on the viewer's picture."
            )
        function, name = self.function, "cropped to x {left}:{right}, y {top}:{bottom}".format(**box)

        def on_crop(*frames: Value, **parameters: Any) -> Any:
            return function(*boxes_of(frames, **box), **parameters)

        return Pipeline(on_crop, f"{self.name} {name}", self.arguments)

    def with_variables(self) -> Pipeline:
        """The same pipeline, also returning its variables: `mask`, or a table's `blobs.area`, `blobs.labels`.

        A variable whose name starts with `_` is left out.

        Example: `sparks.with_variables().run(frames[7:8], backend="reference")["blobs.labels"]`
        """
        return Pipeline(functools.partial(with_variables, self.function), self.name, self.arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        """Compiled code stays behind. pickle would seek the function by its name, which the pipeline took."""
        import cloudpickle

        return _unpickled, (cloudpickle.dumps((self.function, self.name, self.arguments)),)

    def __call__(self, /, *frames: Any, **parameters: Any) -> Any:
        """Use this pipeline as a step of another."""
        if not frames or not isinstance(frames[0], Value):
            raise PipelineError(f"To run a pipeline on frames, write {self.name}.run(frames).")
        count = len(self.arguments.frames)
        parameters |= dict(zip(self.arguments.defaults, frames[count:], strict=False))
        return self.function(*frames[:count], **self.arguments.bind(parameters, frames[0].dtype))

    def stream(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            f"A stream is for one size of frame. Write {self.name}.compile(shape, dtype).stream()."
        )

    def __repr__(self) -> str:
        defaults = [f"{name}={value!r:.30}" for name, value in self.arguments.defaults.items()]
        return f"<pipeline {self.name}({', '.join([*self.arguments.frames, *defaults])})>"


def pipeline(function: Callable[..., Any]) -> Pipeline:
    """Make a pipeline of a function that takes one frame and returns a dict of results.

    Arguments with a default, and keyword-only ones, are parameters. They change without a recompile.

    Example:
        @gv.pipeline
        def sparks(frame, level=60):
            return {"count": gv.regions(frame > level).count()}
    """
    return Pipeline(function)


def _unpickled(definition: bytes) -> Pipeline:
    return Pipeline(*pickle.loads(definition))

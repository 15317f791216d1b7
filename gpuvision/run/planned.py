"""A pipeline with a plan and its parameters' values, and the variants that are made from it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from gpuvision.backends import runners
from gpuvision.backends.common import cache
from gpuvision.backends.executable import Executable
from gpuvision.graph.plan import Plan
from gpuvision.graph.reads import fingerprint
from gpuvision.measure.hardware import hardware
from gpuvision.measure.tuner.tuning import FORMAT, Tuning
from gpuvision.run.executables import Executables
from gpuvision.run.parameters import Definition
from gpuvision.run.saved_plans import PlanSpec
from gpuvision.workflow import tune

Self = TypeVar("Self", bound="Planned")


class Planned:
    """All that an engine needs of a `Program`."""

    def __init__(
        self, pipeline: Definition, spec: PlanSpec, parameters: Mapping, shared: Executables | None = None
    ) -> None:
        self.pipeline, self.executables = pipeline, shared or Executables(pipeline)
        self.parameters = pipeline.arguments.bind(parameters, spec.frames[0].dtype)
        self.checks_gpu = True  # the ladder makes a check of its own, and reports a difference
        self.tuning: Tuning | None = None
        self.relatives: dict[Hashable, Planned] = {}  # variants of this trace that take long to make ready
        self._use(spec)

    def _use(self, spec: PlanSpec) -> None:
        self.spec, self.backend = spec, "cpu" if spec.backend == "auto" else spec.backend
        self._own, trace = self.executables.find(spec, self.parameters)
        if trace is not getattr(self, "trace", None):
            self.relatives = {}
        self.trace = trace

    @property
    def executable(self) -> Executable:
        """Like the pipeline, a program follows a change in anything that the function reads."""
        if not self.executables.is_held and self.trace.reads.have_changed():
            self._use(self.spec)
        return self._own

    @property
    def plan(self) -> Plan:
        return self.executable.plan

    @property
    def source(self) -> str:
        """The generated code: CUDA C++, or for the CPU Python."""
        return runners.source_of(self.plan)

    def variant(self: Self, spec: PlanSpec | None = None, **changes: Any) -> Self:
        """The same program by another plan, such as `variant(backend="cpu")`. They share their traces."""
        other = self._copy()
        other.tuning, other.relatives = None, {}
        other._use(replace(spec or self.spec, **changes))
        return other

    def with_parameters(self: Self, changes: Mapping[str, Any]) -> Self:
        """Code that is right for these values. Where frozen ones differ, that is the general program."""
        if all(name in self.parameters and changes[name] is self.parameters[name] for name in changes):
            _ = self.executable
            return self
        other, before, spec = self._copy(), self.parameters, self.spec.general()
        other.parameters = now = self.pipeline.arguments.bind({**before, **changes}, spec.frames[0].dtype)
        if spec is not self.spec and all(
            fingerprint(now[name]) == fingerprint(before[name]) for name in changes
        ):
            spec = self.spec
        other._use(spec)
        return other

    def held(self: Self) -> Self:
        """The same program as it is now, for long work. It and its variants never trace again."""
        _ = self.executable
        return self.as_last_traced()

    def as_last_traced(self: Self) -> Self:
        """`held`, for a caller that has just looked for changes. Some pipelines are traced at every look."""
        held = self._copy()
        held.executables = self.executables.held(self.trace)
        return held

    def with_copies(self: Self) -> Self:
        held = self.as_last_traced()
        held.parameters = self.pipeline.arguments.copies(self.parameters)
        return held

    def first_half(self: Self) -> Self:
        """Where the plan has `halves`, the program that takes frames in any order."""
        half = self._copy()
        half.executables = self.executables.first_half(self.trace)
        half._use(self.spec)
        return half

    def with_knobs(self: Self, knobs: Mapping[str, int]) -> Self:
        """The same program with other knobs, such as `{"batch": 64}`."""
        return self.variant(self.spec.adding("tune", **knobs))

    def tuned(self: Self, strategy: bool | str = True) -> Self:
        """The same program, tuning itself as it works: by "hill_climb", or else by "random_search"."""
        if not strategy:
            return self
        if not self.executable.has_clock or self.backend == "reference":
            raise ValueError(
                f'Tuning compares times, and the {self.backend} has none. Use backend="cpu" or "cuda".'
            )
        strategy, knobs = "hill_climb" if strategy is True else strategy, tune.knobs(self.plan)
        path = cache.record(FORMAT, self.source, hardware(self.backend), str(knobs), str(strategy)).path
        tuned = self.variant()
        tuned.tuning = Tuning(knobs, tune.setting_of(self.plan), str(strategy), path)
        return tuned

    def relative(self, name: Hashable, make: Callable[[], Planned]) -> Planned:
        """A variant that is made once, and then serves calls with any parameters."""
        _ = self.executable  # a new trace forgets them
        if name not in self.relatives:
            self.relatives[name] = make()
        return self.relatives[name].with_parameters(self.parameters)

    def _copy(self: Self) -> Self:
        other = object.__new__(type(self))  # `copy.copy` would take a program apart as pickle does
        vars(other).update(vars(self))
        return other

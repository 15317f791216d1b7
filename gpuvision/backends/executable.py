"""A plan with its compiled code, which serves every set of parameter values that fits it."""

import time
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

from gpuvision.backends import runners
from gpuvision.backends.common import cache, events, progress
from gpuvision.graph.parameter_block import ParameterBlock
from gpuvision.graph.plan import Plan
from gpuvision.graph.reads import fingerprint


class Executable:
    def __init__(self, plan: Plan, backend: str, name: str) -> None:
        self.plan, self.backend, self.name = plan, backend, name
        self.has_clock = backend != "emulator"
        self.is_unchecked = backend == "cuda"  # its answers have yet to be compared with the CPU's
        self.last_parameters: tuple[list[Hashable], ParameterBlock] | None = None

    @cached_property
    def runner(self) -> runners.Runner:
        began = time.perf_counter()
        with events.during("compile", self.name, self.has_clock), progress.compiling(self.name):
            runner = runners.build(self.plan, self.backend)
        # Later processes load from the cache, so only the first knows how long compiling takes.
        if (record := self._compile_time(runner)) and not record.read():
            record.write(seconds=round(time.perf_counter() - began, 3))
        return runner

    @property
    def compile_s(self) -> float | None:
        record = self._compile_time(self.runner)
        return (record.read() or {}).get("seconds") if record else None

    def _compile_time(self, runner: Any) -> cache.Record | None:
        return cache.record("gpuvision seconds", runner.source) if self.backend in ("cpu", "cuda") else None

    def parameter_block(self, parameters: Mapping[str, Any]) -> ParameterBlock:
        key = [*map(fingerprint, map(parameters.get, self.plan.graph.parameters))]
        last = self.last_parameters
        if last is None or last[0] != key:
            block = ParameterBlock(self.plan.graph, parameters, last[1] if last else None)
            self.last_parameters = last = key, block
        return last[1]

"""A plan with its compiled code, which serves every set of parameter values that fits it."""

import time
from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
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
        if self.backend in ("cpu", "cuda") and not (path := self._time_file(runner)).exists():
            with suppress(OSError):
                cache.write(path, f"{time.perf_counter() - began:.3f}".encode())
            cache.trim("seconds")
        return runner

    @property
    def compile_s(self) -> float | None:
        with suppress(OSError, ValueError):
            return (
                float(self._time_file(self.runner).read_bytes()) if self.backend in ("cpu", "cuda") else None
            )
        return None

    def _time_file(self, runner: Any) -> Path:
        return cache.folder("seconds") / cache.digest(runner.source)

    def parameter_block(self, parameters: Mapping[str, Any]) -> ParameterBlock:
        key = [*map(fingerprint, map(parameters.get, self.plan.graph.parameters))]
        last = self.last_parameters
        if last is None or last[0] != key:
            block = ParameterBlock(self.plan.graph, parameters, last[1] if last else None)
            self.last_parameters = last = key, block
        return last[1]

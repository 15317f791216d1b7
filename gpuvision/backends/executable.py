"""A plan with its compiled code, which serves every set of parameter values that fits it."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

from gpuvision.backends import runners
from gpuvision.backends.settings import Settings, fingerprint
from gpuvision.graph.plan import Plan


class Executable:
    def __init__(self, plan: Plan, backend: str) -> None:
        self.plan, self.backend = plan, backend
        self._last: tuple[list[Hashable], Settings] | None = None

    @cached_property
    def runner(self) -> runners.Runner:
        return runners.build(self.plan, self.backend)

    def settings(self, parameters: Mapping[str, Any]) -> Settings:
        key, last = [fingerprint(parameters[name]) for name in self.plan.graph.parameters], self._last
        if last is None or last[0] != key:
            self._last = last = key, Settings(self.plan.graph, parameters)
        return last[1]

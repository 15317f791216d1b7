"""From a pipeline's function to compiled code. The graph decides which code is right, so none goes stale."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from gpuvision import workflow
from gpuvision.backends import runners
from gpuvision.backends.common import events
from gpuvision.backends.executable import Executable
from gpuvision.graph.fingerprint import graph_hash
from gpuvision.graph.halves import cut
from gpuvision.graph.nodes import Call, Graph
from gpuvision.graph.reads import Reads, fingerprint
from gpuvision.language.room import traced_with_room
from gpuvision.language.tracing import trace
from gpuvision.run.parameters import Definition
from gpuvision.run.reads import Watch
from gpuvision.run.saved_plans import PlanSpec

KEPT = 32  # each executable holds scratch memory


class Trace(NamedTuple):
    graph: Graph
    key: Hashable  # equal, within a process, for traces that the same compiled code serves
    reads: Watch
    signature: Hashable  # the frames and the kinds of parameter that it is for

    def state(self) -> Reads:
        """The graph, and all that the user's steps reach as it is now, with what is inside their objects."""
        steps = [node.function for node in self.graph.nodes if isinstance(node, Call)]
        reached = [(step.python, *step.plain.items()) for step in steps]
        return Reads(graph_hash(self.graph), *reached, with_state=True)

    @property
    def hash(self) -> str:
        """The same in any process."""
        return self.state().digest


class Executables:
    """One function's traces and compiled code. While it `is_held`, the first trace stands."""

    def __init__(self, pipeline: Definition) -> None:
        self._function, self._name, self._arguments = pipeline.function, pipeline.name, pipeline.arguments
        self.is_held = False
        self._traces: dict[Hashable, Trace] = {}
        self._compiled: dict[Hashable, Executable] = {}

    def held(self, own: Trace) -> "Executables":
        """A copy that keeps this trace, even if another program has made a newer. It shares the code."""
        held = object.__new__(Executables)
        vars(held).update(vars(self))  # `copy.copy` takes as long as a small frame does
        held.is_held, held._traces = True, {own.signature: own}
        return held

    def first_half(self, own: Trace) -> "Executables":
        """A held copy whose trace stops where it would start to need the frames in order."""
        halves = cut(own.graph)
        return self.held(own._replace(graph=halves.first, key=(own.key, "first half")) if halves else own)

    def find(self, spec: PlanSpec, values: Mapping[str, Any]) -> tuple[Executable, Trace]:
        spec = replace(spec, backend="cpu") if spec.backend == "auto" else spec  # where it starts
        slots, plain = self._arguments.split(values)
        signature, has_clock = (
            (spec.frames, *slots.items(), fingerprint(plain) if plain else None),
            spec.backend != "emulator",
        )
        traced = before = self._traces.get(signature)
        if traced is None or (not self.is_held and traced.reads.have_changed()):
            frames = dict(zip(self._arguments.frames, spec.frames, strict=True))
            with events.during("compile", f"trace of {self._name}", has_clock):
                reads = Watch(self._function, *plain.values())
                graph = traced_with_room(partial(trace, self._function, frames, slots, plain))
                traced = _keep(
                    self._traces, signature, Trace(graph, _key(graph), reads.after_tracing(graph), signature)
                )

        key = traced.key, spec, fingerprint(dict(values)) if "specialize" in spec.stages else None
        if (found := self._compiled.get(key)) is None:
            with events.during("compile", f"plan of {self._name}", has_clock):
                target = runners.target_of(spec.backend)
                plan = workflow.make_plan(traced.graph, target, spec.stages, spec.knobs, values)
            found = _keep(self._compiled, key, Executable(plan, spec.backend, self._name))
        if traced is not before and any(isinstance(node, Call) for node in traced.graph.setup_nodes):
            found.last_parameters = None  # a gv.call of parameters alone may now give another answer
        return found, traced


def _key(graph: Graph) -> Hashable:
    """Compiled code holds the user's functions, so two loaded models must not share it."""
    steps = [node.function for node in graph.nodes if isinstance(node, Call)]
    return graph_hash(graph), *((step.reads.identity, Reads(step.cupy).identity, step.pure) for step in steps)


def _keep(cache: dict[Hashable, Any], key: Hashable, item: Any) -> Any:
    if len(cache) >= KEPT:
        cache.pop(next(iter(cache)), None)
    cache[key] = item
    return item

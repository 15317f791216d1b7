"""Whether a pipeline's function would trace as it did before, so that a call can skip tracing it again.

Tracing bakes the values that it reads into the graph. An object or a file could change unseen, and so always
counts as changed.
"""

from typing import Any

from gpuvision.graph.nodes import Call, Graph
from gpuvision.graph.reads import Reads, parts_of
from gpuvision.run.parameters import REQUIRED, ByType, Definition


class Watch:
    """Make it before tracing, so that a function that changes what it reads is noticed too."""

    def __init__(self, *roots: Any) -> None:
        self._reads = Reads(*roots)
        self._is_sure = not self._reads.objects
        self._before = self._reads.contents() if self._is_sure else []

    def after_tracing(self, graph: Graph) -> "Watch":
        """What a library gives in each frame is not baked in. What keeps state starts afresh with a trace."""
        in_each_frame = {name for call in graph.calls for name in call.function.reads.unsure}
        are_pure = all(node.function.is_pure for node in graph.nodes if isinstance(node, Call))
        self._is_sure &= are_pure and self._reads.unsure <= in_each_frame
        return self

    def have_changed(self) -> bool:
        if not self._is_sure or self._reads.has_a_new_value():
            return True
        return bool(self._before) and self._reads.contents() != self._before


@parts_of.register
def _(pipeline: Definition) -> tuple[Any, ...]:
    defaults = [each for each in pipeline.arguments.defaults.values() if each is not REQUIRED]
    return pipeline.function, *defaults


@parts_of.register
def _(default: ByType) -> tuple[Any, ...]:
    return tuple(default.defaults.items())

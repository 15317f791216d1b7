"""A plan: everything that a back end needs to know about how to run a graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from gpuvision.graph.buffers import Buffer
from gpuvision.graph.halves import Halves
from gpuvision.graph.knobs import Knobs
from gpuvision.graph.names import title
from gpuvision.graph.nodes import Call, Delay, Graph, Map, Node, Scan

Target = Literal["cpu", "cuda"]

# One block of GPU threads gets through this many elements in about the time that a launch takes.
BLOCK_ELEMENTS = 256 * 256
SCRATCH_BYTES = 2**28  # for the worst-case buffers of all the frames that one lane works on at once
BATCHES_IN_FLIGHT = 3  # on a GPU: copy in, compute, copy out
USUAL_BLOCK = 256
USUAL_TILE = 10_000  # a few strips of this many pixels fit in the first-level cache


class NotApplicable(Exception):
    """A stage has nothing to do here. The message says why."""


@dataclass(frozen=True, eq=False)
class Plan:
    """How a graph is run. It never changes: a stage makes a new one.

    Example: `len(ladder["fuse"].plan.kernels)`
    """

    graph: Graph
    target: Target
    wanted: Knobs = field(default_factory=Knobs)  # what the user asked for
    parameters: Mapping[str, Any] = field(default_factory=dict)  # the values that `specialize` freezes
    knobs: Knobs = field(default_factory=Knobs)  # what the stages have set so far
    kernels: tuple[tuple[Node, ...], ...] = ()  # the nodes that each launch runs
    stages: tuple[str, ...] = ()  # how this plan was reached; back ends never read it
    skipped: Mapping[str, str] = field(default_factory=dict)  # stages that did not apply, and why
    frozen: Mapping[str, np.ndarray] = field(default_factory=dict)  # parameters compiled into the code
    skips_empty: bool = False  # labelling stops early on empty rows and frames
    vectorized: bool = False  # wide loads and bit masks; borders stay out of inner loops
    on_chip: frozenset[Buffer] = frozenset()  # in shared memory, or on the CPU in strips that stay in cache
    streams: tuple[int, ...] = ()  # where a batch's kernels run side by side, the stream of each
    launch: Literal["direct", "graph", "persistent"] = "direct"
    halves: Halves | None = None  # of the graph as traced, if only a part of it needs the frames in order

    @cached_property
    def batch(self) -> int:
        return self.knobs.batch or 1

    @cached_property
    def lanes(self) -> int:
        """How many batches are in flight: on the CPU, one for each thread."""
        return BATCHES_IN_FLIGHT if self.knobs.streams else self.knobs.threads or 1

    @property
    def block(self) -> int:
        return self.knobs.block or USUAL_BLOCK

    @property
    def tile(self) -> int:
        return self.knobs.tile or USUAL_TILE

    def with_knobs(self, **knobs: int | None) -> "Plan":
        return replace(self, knobs=replace(self.knobs, **knobs))

    def after(self, stage: str) -> "Plan":
        return replace(self, stages=(*self.stages, stage))

    def skipping(self, stage: str, reason: str) -> "Plan":
        return replace(self, skipped={**self.skipped, stage: reason})

    def with_graph(self, graph: Graph) -> "Plan":
        """This plan for a rewritten graph, with one kernel a node."""
        kernels = tuple((node,) for node in graph.frame_nodes)
        return replace(self, graph=graph, kernels=kernels, on_chip=frozenset())

    @cached_property
    def kernel_names(self) -> list[str]:
        """In the user's words, for people to read."""
        names = [list(dict.fromkeys(map(node_title, nodes))) for nodes in self.kernels]
        return [", ".join(each) if len(each) <= 4 else f"{each[0]} … {each[-1]}" for each in names]

    def __repr__(self) -> str:
        return (
            f"<{self.target} plan after {', '.join(self.stages) or 'no stage'}: {len(self.kernels)} kernels, "
            f"batch {self.batch}, {self.lanes} in flight, {self.launch} launch>"
        )


def node_title(node: Node) -> str:
    if node.name.startswith("result_") and len(node.outputs) > 1:
        return "results"
    return f"gv.call({node.function.name})" if isinstance(node, Call) else title(node.name)


def is_image_map(node: Node) -> bool:
    """Whether a node's elements are independent and their number fixed, so that it can be cut up freely."""
    return isinstance(node, Map | Delay) and node.has_fixed_size and bool(node.indices)


def has_large_images(graph: Graph) -> bool:
    """Whether some step is too much for one block of a GPU, or for a CPU's cache."""
    return any(
        node.size > BLOCK_ELEMENTS and (is_image_map(node) or isinstance(node, Scan))
        for node in graph.frame_nodes
    )

"""The nodes that back ends implement, and the graph that lists them."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import BOOL, INT64, Box, Buffer, Layout
from gpuvision.graph.calls import Caller, UserFunction
from gpuvision.graph.expressions import Expr
from gpuvision.graph.reads import is_numba

SomeNode = TypeVar("SomeNode", bound="Node")


@dataclass(frozen=True, eq=False)
class Node:
    """A loop over `indices` that evaluates `values`. The kinds differ in what they do with them."""

    indices: tuple[Expr, ...]
    values: tuple[Expr, ...]
    outputs: tuple[Buffer, ...]

    @property
    def name(self) -> str:
        return self.outputs[0].name

    @cached_property
    def loads(self) -> list[Expr]:
        return ex.loads(self.indices + self.values + self._bin_counts)

    @cached_property
    def inputs(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(load.buffer for load in self.loads))

    @property
    def has_fixed_size(self) -> bool:
        return all(map(ex.is_fixed, self.indices))

    @property
    def size(self) -> int:
        """How many times the loop runs, at most."""
        return math.prod(at.high - at.low + 1 for at in self.indices)

    @property
    def is_feedback(self) -> bool:
        """Whether it reads what it wrote in the frame before, and so needs the frames in order."""
        return False

    @property
    def lookback(self) -> float:
        """How many earlier frames of its inputs it depends on."""
        return math.inf if self.is_feedback else 0

    def transformed(self: SomeNode, rule: Callable[[Expr], Expr]) -> SomeNode:
        new = ex.transform(self.indices + self.values, rule)
        return replace(self, indices=new[: len(self.indices)], values=new[len(self.indices) :])

    @property
    def _bin_counts(self) -> tuple[Expr, ...]:
        return ()


class Map(Node):
    """outputs[k][indices] = values[k]"""


@dataclass(frozen=True, eq=False)
class Reduce(Node):
    """One number from all elements. Their order does not matter, so threads may share the work."""

    kind: str  # an integer sum, min or max; or any argmin or argmax

    @property
    def fold(self) -> Expr:
        return ex.fold(self.kind, self.values[0], self.indices)


@dataclass(frozen=True, eq=False)
class ReduceBy(Node):
    """A Reduce for each bin: outputs[k][bin] gathers values[k], and the last value is the bin.

    The values are integers, so their order does not matter. Elements whose bin does not exist are skipped.
    """

    kinds: tuple[str, ...]  # sum, min or max, for each output

    @property
    def bins(self) -> Expr:
        return ex.length(self.outputs[0].axes[0])

    @property
    def is_binned(self) -> Expr:
        return ex.is_inside(self.values[-1], self.outputs[0].axes[0])

    @property
    def initial_values(self) -> list[Expr]:
        return [initial(kind, output) for kind, output in zip(self.kinds, self.outputs, strict=True)]

    @property
    def _bin_counts(self) -> tuple[Expr, ...]:
        return (self.bins,)


@dataclass(frozen=True, eq=False)
class Scan(Node):
    """The running sum of the one value, an integer, along an axis."""

    axis: int


class Select(Node):
    """The positions, in raster order, where the one value is true. Its outputs are their count, then them."""


@dataclass(frozen=True, eq=False)
class Delay(Node):
    """outputs[k][age, indices] is what values[k] was `age` frames ago; age 0 is now.

    Before the first frame it repeats that frame, or if it `starts_empty` reads as 0. A Delay that reads
    its own output, one frame old and at the same indices, is feedback.
    """

    starts_empty: bool = False
    forgets: bool = False  # feedback that follows from its inputs alone, as a running sum over a window does

    @property
    def depth(self) -> int:
        return self.outputs[0].shape[0] - 1

    @property
    def is_feedback(self) -> bool:
        return self.outputs[0] in self.inputs

    @property
    def lookback(self) -> float:
        return 0 if self.forgets else math.inf if self.is_feedback else self.depth


@dataclass(frozen=True, eq=False)
class Procedure(Node):
    """A Python function with loops and variables, called for each row, or with no indices once.

    It takes the row, the `values`, the `columns` and the outputs, as arguments with these `names`.
    """

    columns: tuple[Expr, ...]  # each reads a whole buffer, so that stages see it and can replace it
    names: tuple[str, ...]
    text: str
    carried: tuple[tuple[Buffer, Buffer], ...] = ()  # outputs: each first holds the last frame's second

    @property
    def is_feedback(self) -> bool:
        return bool(self.carried)

    def arguments(self, items: Sequence[Any]) -> dict[str, Any]:
        """An item for each name, in the function's order. "grid.x" and "grid.y" become the one `grid`."""
        found: dict[str, Any] = {}
        for name, item in zip(self.names, items, strict=True):
            group, _, member = name.rpartition(".")
            (vars(found.setdefault(group, SimpleNamespace())) if group else found)[member] = item
        return {parameter.arg: found[parameter.arg] for parameter in self.definition.args.args}

    @property
    def arrays(self) -> list[Buffer]:
        return [*(column.buffer for column in self.columns), *self.outputs]

    @cached_property
    def definition(self) -> ast.FunctionDef:
        return cast(ast.FunctionDef, ast.parse(self.text).body[0])

    @cached_property
    def loads(self) -> list[Expr]:
        lengths = [ex.length(axis) for output in self.outputs for axis in output.axes]
        return ex.loads([*self.indices, *self.values, *self.columns, *lengths])

    def transformed(self, rule: Callable[[Expr], Expr]) -> Procedure:
        return replace(super().transformed(rule), columns=ex.transform(self.columns, rule))


class Sweep(Procedure):
    """Its first two values are where a stretch of rows starts and stops, and any cut gives the same answer.

    So a CPU takes all the rows in one go, and a GPU gives each to a thread.
    """


class Paint(Procedure):
    """Fills an image with a background, and then runs with their colours. A GPU does not run the text."""


class Sort(Procedure):
    """Its first output lists the rows of its one column in rising order, with equal ones as they came.

    The second is a spare column like it. A GPU sorts by many threads, and does not run the text.
    """


@dataclass(frozen=True, eq=False)
class Call(Node):
    """outputs = function(*arguments), by the user's own code. No stage may replace one of its arguments.

    Where the function decides how many rows its results have, their count is the last output.
    """

    arguments: tuple[Buffer, ...]
    function: UserFunction

    @cached_property
    def loads(self) -> list[Expr]:
        """Every element of each argument, and the number of rows of each table."""
        whole = [ex.load(buffer, ex.own_indices(buffer.axes)) for buffer in self.arguments]
        given_rows = [b.rows for b in self.outputs if b.rows and b.rows.count not in self.outputs]
        return ex.loads([*whole, *map(ex.length, given_rows)])

    @property
    def is_feedback(self) -> bool:
        return not self.function.is_pure

    def transformed(self, rule: Callable[[Expr], Expr]) -> Call:
        return self

    def is_compiled_into(self, target: str) -> bool:
        """Whether generated code can call it. Otherwise it is a launch of its own."""
        user = self.function
        is_simple = user.is_pure and not user.is_batched and not self.outputs[-1].counts_rows
        return target == "cpu" and is_numba(user.python) and is_simple

    def caller(self, xp: Any = np) -> Caller:
        return Caller(self.function, self.arguments, self.outputs, xp)


class Threshold(NamedTuple):
    """The mask `(image > level) != invert`, which back ends can turn into bits without storing it."""

    image: Buffer
    level: Expr
    invert: Expr


@dataclass(frozen=True, eq=False)
class Regions(Node):
    """Connected components of the one value, a mask, found as runs: stretches of true pixels in a row.

    The outputs are the number of runs; each run's start, stop and region; the number of regions; and,
    unless it is pruned, an image of region numbers. A position is y * (width + 1) + x. The spare column
    keeps the end of one row from touching the start of the next.

    A mask with three axes is its layers one below another, and each must end in an empty row.
    """

    connectivity: int

    @property
    def width(self) -> int:
        return self.indices[-1].high + 1

    @property
    def height(self) -> int:
        return self.size // self.width

    @property
    def layer_rows(self) -> int:
        """The height of a layer, or 0 where there is only the one."""
        return self.indices[1].high + 1 if len(self.indices) == 3 else 0

    @property
    def threshold(self) -> Threshold:
        found = as_threshold(self.values[0], self.indices)
        assert found is not None, "tracing stores the mask, and stages inline only thresholds"
        return found


def as_threshold(mask: Expr, indices: Sequence[Expr]) -> Threshold | None:
    invert = ex.FALSE
    while mask.op == "not" or (mask.op == "xor" and not mask.args[1].loops):
        invert = invert ^ (ex.TRUE if mask.op == "not" else mask.args[1])
        mask = mask.args[0]
    pixel, level = mask.args if mask.op == "gt" else (mask, ex.const(0))
    if not reads_whole(pixel, indices) or level.loops:
        return None
    if pixel.is_integer and not pixel.low <= level.low <= level.high <= pixel.high:
        return None
    return Threshold(pixel.buffer, level if pixel.dtype == BOOL else ex.cast(level, pixel.dtype), invert)


def reads_whole(expr: Expr, indices: Sequence[Expr]) -> bool:
    """Whether `expr` is buffer[indices], with the indices covering that buffer exactly."""
    if expr.op != "load" or expr.args[1:] != tuple(indices):
        return False
    bounds = [(ex.const(0), ex.length(axis)) for axis in expr.buffer.axes]
    return bounds == [at.args for at in indices]


def is_picture(node: Node) -> bool:
    return isinstance(node, Map) and node.has_fixed_size and len(node.indices) == 2


def initial(kind: str, values: Expr | Buffer) -> Expr:
    """What a sum, min or max holds before it has seen an element."""
    if kind == "sum":
        return ex.const(0, values.dtype)
    if values.dtype.kind == "f":
        return ex.const(math.nan, values.dtype)
    return ex.const(values.high if kind.endswith("min") else values.low)


def is_better(kind: str, term: Expr, best: Expr) -> Expr:
    return ex.apply("lt" if kind.endswith("min") else "gt", term, best)


def gathered(kind: str, total: Expr, term: Expr) -> Expr:
    """A sum, min or max after one more term. A float min or max starts as NaN, and skips NaN."""
    if kind == "sum":
        return total + term
    if term.is_integer:
        return ex.apply(kind, total, term)
    better = ex.apply("where", is_better(kind, term, total), term, total)  # one instruction
    return ex.apply("where", ex.apply("ne", total, total), term, better)


@dataclass(frozen=True, eq=False)
class Graph:
    """A pipeline for one frame shape and type. Each node comes after those that it reads."""

    frames: tuple[Buffer, ...]  # one for each recording that streams in
    parameters: Mapping[str, Buffer]
    nodes: tuple[Node, ...]
    results: Mapping[
        str, Buffer
    ]  # each is written by a Map, or after `fuse` by whatever makes it, and no node reads it
    reads_frames_passed: bool = False  # then the last of `frames` is a 1×2 int32 image of those counts
    # For drawing: where each image result lies in the frame, and under None the box of `pipeline.cropped`.
    boxes: Mapping[str | None, Box] = field(default_factory=dict, compare=False)

    @cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        written = [buffer for node in self.nodes for buffer in node.outputs]
        read = [buffer for node in self.nodes for buffer in node.inputs]
        return tuple(dict.fromkeys([*self.frames, *self.parameters.values(), *written, *read]))

    @cached_property
    def frame_nodes(self) -> tuple[Node, ...]:
        """The nodes that run for each frame."""
        changing = {*self.frames, *self.results.values()}
        found = []
        for node in self.nodes:
            if isinstance(node, Delay) or not changing.isdisjoint(node.inputs + node.outputs):
                changing.update(node.outputs)
                found.append(node)
        return tuple(found)

    @cached_property
    def setup_nodes(self) -> tuple[Node, ...]:
        """The nodes that depend on parameters alone. They run once, on the host."""
        return tuple(node for node in self.nodes if node not in self.frame_nodes)

    @cached_property
    def parameter_layout(self) -> Layout:
        """The block of memory that carries parameters, constants and setup results to the kernels."""
        written = {*self.frames, *(output for node in self.frame_nodes for output in node.outputs)}
        read = dict.fromkeys(buffer for node in self.frame_nodes for buffer in node.inputs)
        return Layout(buffer for buffer in read if buffer not in written)

    @cached_property
    def lookback(self) -> float:
        """How many earlier frames a frame's results depend on. It is infinite where they all count."""
        reach: dict[Buffer, float] = {}
        for node in self.frame_nodes:
            earlier = max((reach.get(buffer, 0) for buffer in node.inputs), default=0)
            reach |= dict.fromkeys(node.outputs, node.lookback + earlier)
        return max(reach.values())

    @cached_property
    def calls(self) -> list[Call]:
        """The user's own steps that run for each frame."""
        return [node for node in self.frame_nodes if isinstance(node, Call)]

    @cached_property
    def in_order_calls(self) -> list[Call]:
        """Those that may keep something from one frame for the next. Each must see every frame, once."""
        return [call for call in self.calls if not call.function.is_pure]

    @property
    def can_run_again(self) -> bool:
        """Whether frames may be run twice, out of order, or made up."""
        return not self.in_order_calls

    @property
    def has_rows_from_calls(self) -> bool:
        """Whether a user's function decides how many rows some table has."""
        return any(isinstance(node, Call) and node.outputs[-1].counts_rows for node in self.nodes)

    @cached_property
    def returned_columns(self) -> list[Buffer]:
        return [buffer for buffer in self.results.values() if buffer.rows]

    @cached_property
    def given_each_frame(self) -> dict[Buffer, np.dtype]:
        """The results of fixed shape, and the counts of returned tables, each with its type on the host."""
        return dict((b.rows.count, INT64) if b.rows else (b, b.dtype) for b in self.results.values())

    def readers(self, buffer: Buffer) -> list[Node]:
        return [node for node in self.nodes if buffer in node.inputs]

    def private_to(self, nodes: Sequence[Node]) -> list[Buffer]:
        """The buffers that these nodes write, and that neither other nodes nor later frames read."""
        read_outside = {buffer for node in self.nodes if node not in nodes for buffer in node.inputs}
        read_outside.update(self.results.values())
        read_outside.update(b for n in nodes if isinstance(n, Procedure) for pair in n.carried for b in pair)
        written = [output for node in nodes if not isinstance(node, Delay | Call) for output in node.outputs]
        return [buffer for buffer in written if buffer not in read_outside]

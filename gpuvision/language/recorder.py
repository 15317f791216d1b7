"""The list that nodes are added to while a pipeline's function runs."""

from __future__ import annotations

import inspect
import linecache
import math
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from pathlib import Path
from types import FrameType
from typing import Any

from gpuvision.errors import PipelineError
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Axis, Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Map, Node, reads_whole

MOST_OPERATIONS = 50_000
STEP_OPERATIONS = 50  # a node takes about as long to compile as this many
MOST_STEPS = 10**11  # in one nest of loops. Compiled code cannot be interrupted, and this takes a minute
LIBRARIES = {"gpuvision", "numpy", *sys.stdlib_module_names}


class Recorder:
    def __init__(self, tracer: FrameType | None, frames: Sequence[Buffer]) -> None:
        self.frames = frames
        self.box_axes: list[Axis] = []  # of what `pipeline.cropped` shows of the frames
        self.loops_on_a_crop: set[int] = set()  # those over a plain length, whose index has read a crop
        self.numpy_rows: dict[Axis, bool] = {}  # of what a mask or a slice picks; and whether it is a window
        self.nodes: list[Node] = []
        self.stored: dict[tuple[Expr, tuple[Axis, ...]], Buffer] = {}
        self.shared: dict[Hashable, Any] = {}  # what ops have made once, for later calls to reuse
        self.sums: dict[Expr, Hashable] = {}  # what each sum adds up, to recognise a weighted mean
        self.frames_passed: Buffer | None = None  # made when the pipeline first asks for it
        self.tracer = tracer
        self.calls: dict[FrameType, None] = {}  # the user's functions, whose variables name the buffers
        self.callers: dict[FrameType, None] = {}  # theirs and the ops', whose variables name the formulas
        self.operations = 0
        self.lines: Counter[tuple[str, int]] = Counter()  # of the user's, by the operations that each wrote

    def count(self, call: FrameType | None, operations: int) -> None:
        """Refuses a pipeline as soon as it is too large, since a Python loop could go on for a long time."""
        while call and not is_users(call):
            call = call.f_back
        self.operations += operations
        self.lines[(call.f_code.co_filename, call.f_lineno) if call else ("", 0)] += operations
        if self.operations > MOST_OPERATIONS:
            ((file, number), share), *_ = self.lines.most_common(1)
            raise PipelineError(
                f"This pipeline has over {MOST_OPERATIONS:,} operations, too many to compile. Python writes "
                f"a loop out in full, and {share:,} of them come from line {number} of {Path(file).name}: "
                f"`{linecache.getline(file, number).strip()}`. Write the loop round it as gv.map or gv.sum."
            )


active: ContextVar[Recorder] = ContextVar("recorder")


def recorder() -> Recorder:
    if (current := active.get(None)) is None:
        raise PipelineError(
            "gpuvision's operations work only inside a function marked @gv.pipeline. "
            "Put this line in one, and call its .run(frames)."
        )
    return current


def record(node: Node, is_reusable: bool = False) -> Node:
    """Add a node. One that `is_reusable` gives way to an earlier node that computes the same."""
    current = recorder()
    if any(not value.loops <= {at.loop for at in node.indices} for value in node.values):
        raise PipelineError(
            "This operation works on a whole value, so it cannot depend on the index of a gv.map or gv.sum. "
            "Compute it before the gv.map, and read its elements inside."
        )
    if len(node.indices) > 3:
        raise PipelineError("An array of over three axes can only be reduced along some: .mean(axis=(1, 3)).")
    if (steps := _steps(node)) > MOST_STEPS:
        raise PipelineError(
            f"These loops take {steps:.1e} steps a frame, and the limit is {MOST_STEPS:.0e}, since they "
            "could not be stopped. Shorten them, or crop the frame."
        )
    key: Any = type(node), node.indices, node.values, getattr(node, "axis", None)
    if is_reusable and (earlier := current.shared.setdefault(key, node)) is not node:
        return earlier
    current.nodes.append(node)
    call = inspect.currentframe()
    current.count(call, STEP_OPERATIONS)
    while call and call is not current.tracer:
        if is_users(call):
            current.calls.setdefault(call)
        call = call.f_back
    return node


def known_steps(indices: Sequence[Expr]) -> int:
    """A loop over a table, or between ends that come from the frame, may be short, and counts as one step."""
    return math.prod(at.high + 1 - at.low for at in indices if not at.reads_memory)


def _steps(node: Node) -> int:
    inside: dict[Expr, int] = {}
    for expr in ex.walk(node.values):
        inside[expr] = max((inside[arg] for arg in expr.args), default=1)
        if expr.op == "fold" and not _slides(expr):
            inside[expr] *= known_steps(expr.args[1:])
    return known_steps(node.indices) * max(inside.values(), default=1)


def _slides(fold: Expr) -> bool:
    """A window of whole numbers, or its product with a template, costs about the same at any size."""
    parts = list(ex.walk(fold.args[:1], lambda part: part.args if part.op in ("cast", "mul") else ()))
    moving = [part for part in parts if part.op not in ("cast", "mul") and part.loops & fold.loops]
    reads = [read for read in ex.loads(moving) if read.loops > fold.loops]
    fits = len(moving) == len(reads) == 1 and known_steps(fold.args[1:]) <= reads[0].buffer.size
    return fits and fold.is_integer and fold.kind in ("sum", "min", "max")


def note_caller() -> None:
    """Remember the function that is writing a formula."""
    call = inspect.currentframe()
    while call and call.f_globals.get("__package__") == __package__:
        call = call.f_back
    if call and (current := active.get(None)):
        current.callers.setdefault(call)
        current.count(call, 1)


def is_users(call: FrameType) -> bool:
    """Whether a running function is a pipeline or one of its helpers, and not part of the machinery."""
    module = call.f_globals.get("__name__", "")
    is_library = module.partition(".")[0] in LIBRARIES
    return module.startswith("gpuvision.apps") or not is_library


def new_buffer(name: str, expr: Expr, axes: tuple[Axis, ...]) -> Buffer:
    total = ex.greatest_total(expr, ex.own_indices(axes)) if expr.is_integer else None
    return Buffer(name, expr.dtype, axes, expr.low, expr.high, total=total)


def store(expr: Expr, axes: tuple[Axis, ...], name: str) -> Buffer:
    """The buffer that holds an expression over its own indices. A Map is recorded if there is none yet."""
    indices, stored = ex.own_indices(axes), recorder().stored
    if reads_whole(expr, indices):
        return expr.buffer
    if (expr, axes) not in stored:
        stored[expr, axes] = new_buffer(name, expr, axes)
        record(Map(indices, (expr,), (stored[expr, axes],)))
    return stored[expr, axes]


def once(key: Hashable, make: Callable[[], Any]) -> Any:
    """Call `make` only the first time that a pipeline asks for this key."""
    shared = recorder().shared
    if key not in shared:
        shared[key] = make()
    return shared[key]

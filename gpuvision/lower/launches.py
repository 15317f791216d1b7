"""The lowered form: what a back end prints and runs, with no decision left to make."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import INT64, Buffer, Layout
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Call, Map, Node, Reduce, Scan
from gpuvision.graph.plan import Plan
from gpuvision.passes.windows import Slide


def _variable(name: str, high: int) -> Expr:
    return ex.variable(name, Buffer(name, INT64, (), 0, high))


# What a kernel knows about where it is.
SLOT = _variable("slot", 2**31)  # the frame's place in its batch, or in the ring
FRAME_NUMBER = _variable("frame_number", 2**62)  # frames since the run or the stream began
FIRST_RESULT = _variable("first_result", 2**32)  # on the CPU, the batch's place among the run's results
BLOCK = _variable("blockIdx.x", 2**32)
LANE = _variable("lane", 31)


@dataclass(frozen=True, eq=False)
class Routine(Node):
    """A call to a function in `kernels/`. Its `values` are the numbers among its arguments."""

    function: str
    arguments: tuple[Buffer | Expr, ...]
    returns: Buffer | None  # on the CPU, where the function's own result goes

    @classmethod
    def of(
        cls,
        function: str,
        *given: Any,
        writes: tuple[Buffer, ...],
        returns: Buffer | None = None,
    ) -> "Routine":
        arguments = tuple(ex.const(each) if isinstance(each, int) else each for each in given)
        numbers = tuple(each for each in arguments if isinstance(each, Expr))
        return cls(
            (), numbers, writes if returns is None else (*writes, returns), function, arguments, returns
        )

    @cached_property
    def inputs(self) -> tuple[Buffer, ...]:
        arrays = [each for each in self.arguments if isinstance(each, Buffer) and each not in self.outputs]
        return tuple(dict.fromkeys([*(load.buffer for load in self.loads), *arrays]))


@dataclass(frozen=True, eq=False)
class CompiledCall(Routine):
    """Calls a user's Numba function, whose address is in its first argument. It returns 1 on failure."""

    call: Call


class ReducePerBlock(Reduce):
    """Each block writes what it found to its own element. A search writes the value, and its position."""


@dataclass(frozen=True, eq=False)
class PackBits(Node):
    """The one value, a mask, at 32 elements a word. In tiles, each row of `width` starts a new word."""

    width: int


class ScanInPieces(Scan):
    """Its first index picks a piece of the scanned axis, and its second value is the total before that."""


@dataclass(frozen=True, eq=False)
class SlidingMap(Map):
    """On the CPU, a long window along one axis, each of which follows from the one before."""

    slide: Slide


@dataclass(frozen=True, eq=False)
class LookupMap(Map):
    """On the CPU, one that works out where to read. Those reads get a loop of their own."""

    lookups: tuple[Expr, ...]


class BandMap(Map):
    """On the CPU, one that works out a few rows at once, since they read mostly the same pixels."""


@dataclass(frozen=True, eq=False)
class KeptForNextBatch(Map):
    """On the CPU, a copy of the frame into its history. Only the last few `frames` of a batch need one."""

    frames: int


class ScanBothWays(Scan):
    """On the CPU, the running sum along each row is taken first, in the same pass."""


class StopIf(Node):
    """Where the one value is true, the host must step in: a table needs room, or a user's function failed."""


@dataclass(frozen=True, eq=False)
class Turn(Node):
    """In a resident kernel, the start or end of a stretch that frames go through in order."""

    number: int
    is_start: bool


@dataclass(frozen=True, eq=False)
class StripLoop:
    """Nodes that work down an image together. Each has its own `rows` of the strip that starts at `top`."""

    rows: Mapping[Node, tuple[Expr, Expr]]
    height: int
    step: int


Step = Node | StripLoop


class LaunchWork(NamedTuple):
    """What is particular to one launch of a kernel."""

    steps: list[Step]
    blocks: int
    tile: tuple[int, int, int, int] | None = None


def nodes_of(step: Step) -> tuple[Node, ...]:
    return tuple(step.rows) if isinstance(step, StripLoop) else (step,)


@dataclass(eq=False)
class Arena:
    """A block of memory that the host passes to kernels. A kernel uses copy number `index` of its layout."""

    name: str
    layout: Layout = field(default_factory=Layout)
    index: Expr | None = None
    holds: Buffer | None = None  # it is a plain array of this frame, result or column, with no padding

    @property
    def key(self) -> Buffer | str:
        """How the host finds the memory to pass."""
        return self.holds or self.name

    @property
    def stride(self) -> int:
        return next(iter(self.layout.offsets)).nbytes if self.holds else self.layout.stride


class View(NamedTuple):
    """A buffer that lies in another, `start` elements in. That changes from frame to frame, or by strip."""

    whole: Buffer
    start: Expr
    copy_of: Buffer | None = None  # the image that it is copied from
    age: Expr | None = None  # if it is a copy of an earlier frame, which the batch itself may still hold


@dataclass(frozen=True, eq=False)
class ReturnedTable:
    """The rows of a batch's frames are packed end to end. In a ring, each slot has `room` of its own."""

    count: Buffer
    columns: tuple[Buffer, ...]
    room: Buffer  # in the header
    used: Buffer  # in the header
    rows: Buffer  # among the results: the frame's count, even if its rows did not fit
    first_row: Buffer  # among the results, for a GPU's batch, whose frames claim their rows in any order


@dataclass(frozen=True, eq=False)
class Launch:
    """One kernel. Only a block's own threads can wait for each other between its steps."""

    name: str  # in code
    title: str  # for people
    kernel: int  # which of the plan's kernels it is, or is a part of
    steps: tuple[Step, ...]
    blocks: int = 1  # that share each frame; on the CPU, threads
    tile: tuple[int, int, int, int] | None = None  # a block's height and width; how many lie down and across
    is_in_order: bool = False  # each frame needs the one before, so one block takes them all
    stream: int = 0
    needs: frozenset[int] = frozenset()  # the launches that must finish first
    buffers: tuple[Buffer, ...] = ()  # all that it touches
    shared: tuple[Buffer, ...] = ()  # those in shared memory
    arguments: tuple[Arena, ...] = ()
    prefetched: Mapping[Node, dict[Buffer, int]] = field(default_factory=dict)  # on the CPU; bytes ahead

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(node for step in self.steps for node in nodes_of(step))

    @cached_property
    def call(self) -> Call | None:
        """The user's own step, where the launch is that and not generated code."""
        return self.steps[0] if isinstance(self.steps[0], Call) else None


@dataclass(frozen=True, eq=False)
class Lowered:
    """Made by `lower(plan)`.

    Besides an arena for each frame, column and (on the CPU) result, there are:

    parameters      the graph's parameter block
    header          what the host says about each batch: its first frame's number, and its tables' room
    history         values from earlier frames
    intermediates   what a frame passes from one launch to another
    tables          the columns of large tables, at their least room. `growth` multiplies every offset
    scratch         what stays within a launch; there is a copy for each block or thread, not each frame
    results         on a GPU, each frame's results side by side, so that one copy fetches them all
    """

    plan: Plan
    launches: tuple[Launch, ...]
    arenas: Mapping[Buffer | str, Arena]
    places: Mapping[Buffer, Arena]
    views: Mapping[Buffer, View]
    tables: tuple[ReturnedTable, ...]
    first_frame: Buffer  # in the header
    growth: Buffer  # in the header
    rooms: Mapping[Buffer, int]  # by its count, a large table's rows at a growth of 1

    @property
    def is_resident(self) -> bool:
        return self.plan.launch == "persistent"

    @cached_property
    def generated(self) -> list[Launch]:
        return [launch for launch in self.launches if not launch.call]

    @cached_property
    def call_arenas(self) -> list[Arena]:
        """Those made for the values that a Call's launch takes and gives."""
        used = dict.fromkeys(arena for launch in self.launches if launch.call for arena in launch.arguments)
        return [arena for arena in used if arena.index is not None and not arena.holds]

    def pointers_in(self, launch: Launch) -> list[Buffer]:
        """The buffers whose place is fixed for a whole frame."""
        named = {buffer for node in launch.nodes for buffer in node.inputs + node.outputs}
        wholes = {view.whole for view in self.views.values()} - named
        return [buffer for buffer in launch.buffers if buffer not in self.views and buffer not in wholes]

    def names_in(self, launch: Launch) -> list[str]:
        routines = [node.function for node in launch.nodes if isinstance(node, Routine)]
        return [
            *routines,
            *(each.name for each in launch.buffers),
            *(arena.name for arena in launch.arguments),
        ]

    def stride(self, arena: str) -> int:
        return self.arenas[arena].stride

    def has(self, arena: str) -> bool:
        return bool(self.arenas[arena].layout.offsets)

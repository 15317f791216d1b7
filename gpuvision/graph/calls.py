"""What `gv.call` means: a user's function, given one frame's arrays or a batch's, and its results checked."""

import math
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from gpuvision.errors import CallError, counting_frames_from, refuse_masked
from gpuvision.graph.buffers import Buffer, limits
from gpuvision.graph.reads import Reads

Arrays = Mapping[Buffer, Any]  # each has a leading axis of frames; a column has room for more rows than exist

UNKNOWN = -1  # a count of rows, until the function has given some
CHANGED_A_VALUE = (
    "changed an array, list or dict that outlives the call, so the order of the frames matters. Give gv.call "
    "pure=False, and it is called once a frame, in order. If that value is only a cache, give pure=True"
)

COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")
KERNEL = re.compile(
    r'(?:extern\s+"C"\s+)?__global__(?:\s+(?:\w+|__launch_bounds__\s*\(.*?\)))*?\s+(?!__launch)(\w+)(?=\s*\()'
)
_locks: WeakValueDictionary[int, Any] = WeakValueDictionary()  # by the id of the object that each guards


@dataclass(frozen=True, eq=False)
class UserKernel:
    source: str
    name: str
    blocks: tuple[int, int]  # for one frame
    threads: tuple[int, ...]


@dataclass(eq=False)
class UserFunction:
    """Fields that do not `compare` are left out of a graph's hash."""

    name: str
    python: Callable[..., Any] = field(compare=False)  # it defines the answer
    plain: Mapping[int, Any] = field(compare=False)  # the arguments that are not traced, by their place
    reads: Reads = field(compare=False)  # all that those two reach
    cupy: Callable[..., Any] | None = field(compare=False)
    cuda: UserKernel | None
    is_batched: bool
    is_fixed: tuple[bool, ...]  # for each traced argument, whether it is the same in every frame
    gives_several: bool
    tolerance: float
    pure: bool | None = field(compare=False)  # what the user said
    runs: int = field(default=0, compare=False)  # how many times a `Caller` has run it

    @cached_property
    def is_pure(self) -> bool:
        """Whether it may be called from any thread, in any order, and again."""
        return not (self.reads.objects or self.reads.writers) if self.pure is None else self.pure

    @cached_property
    def locks(self) -> list[Any]:
        """Other calls, and other pipelines, may reach the same objects. All take their locks in one order."""
        held = {*map(id, [*self.reads.objects, *self.reads.writers, *self.reads.containers])}
        return [_locks.setdefault(key, threading.RLock()) for key in sorted(held or [id(self.python)])]

    def with_plain(self, traced: Iterable[Any]) -> list[Any]:
        """All its arguments, in order."""
        arguments = list(traced)
        for place, value in self.plain.items():
            arguments.insert(place, value)
        return arguments


class Room(NamedTuple):
    """For one frame's rows, of which there may be any number."""

    rows: np.ndarray
    filled: np.ndarray  # how many there are. Several results share it

    def taking(self, array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The array as rows, and their place. An axis of length 1 is ignored, since OpenCV adds one."""
        row = self.rows.shape[1:]
        count = array.size // math.prod(row)
        if array.size and [n for n in array.shape if n != 1] != [n for n in (count, *row) if n != 1]:
            raise ValueError(f"gave shape {array.shape}, not shape {(None, *row)}")
        if count > len(self.rows):
            raise ValueError(
                f"gave {count:,} rows, and there is room for {len(self.rows):,}. "
                "Give gv.call a larger most_rows="
            )
        if self.filled not in (UNKNOWN, count):
            raise ValueError(
                f"gave {self.filled} rows and then {count}, but its results are columns of one table. "
                "Give each table a gv.call of its own"
            )
        self.filled[...] = count
        return array.reshape(count, *row), self.rows[:count]


class Caller:
    """Calls one form of a function on some frames. `xp` is NumPy, or CuPy for arrays on a GPU.

    The function gets copies, so it may change or keep them.
    """

    def __init__(
        self, user: UserFunction, arguments: Sequence[Buffer], outputs: Sequence[Buffer], xp: Any = np
    ) -> None:
        self.user, self.arguments, self.xp = user, arguments, xp
        self.outputs = [buffer for buffer in outputs if not buffer.counts_rows]
        # Of results whose shape starts with None. The function decides how many rows they have.
        self.count = next((buffer for buffer in outputs if buffer.counts_rows), None)
        self.function: Any = user.python if xp is np else user.cupy

    def run(self, arrays: Arrays) -> None:
        """Fill the outputs' arrays. An error counts its frame from the first of these."""
        user = self.user
        if not user.is_pure:
            with ExitStack() as held:
                for lock in user.locks:
                    held.enter_context(lock)
                return self._run(arrays)
        # Its code cannot show that a library writes to an array. So look, ever less often: at 0, 1, 2, 4...
        is_watched = user.pure is None and not user.runs & (user.runs - 1)
        before = user.reads.contents() if is_watched else None
        self._run(arrays)
        if is_watched and user.reads.contents() != before:
            raise CallError(user.name, 0, CHANGED_A_VALUE)
        user.runs += 1

    def _run(self, arrays: Arrays) -> None:
        if self.user.is_batched:
            return self._run_batch(arrays)
        given = zip(*(_copies(buffer, arrays) for buffer in self.arguments), strict=True)
        places = zip(*(self._places(buffer, arrays) for buffer in self.outputs), strict=True)
        for frame, (arguments, results) in enumerate(zip(given, places, strict=True)):
            self._call(arguments, results, frame)

    def _run_batch(self, arrays: Arrays) -> None:
        count = len(arrays[self.outputs[0]])
        arguments = [
            next(iter(_copies(buffer, arrays))) if is_fixed else self._joined(buffer, arrays)
            for buffer, is_fixed in zip(self.arguments, self.user.is_fixed, strict=True)
        ]
        joined = {
            b: self._joined(b, arrays) for b in self.outputs if b.rows and b.rows.count is not self.count
        }
        results = [
            joined[b] if b in joined else list(self._places(b, arrays)) if b.rows else arrays[b]
            for b in self.outputs
        ]
        try:
            self._call(arguments, results, 0)
        except CallError as error:
            for frame in range(count if count > 1 and self.user.is_pure else 0):  # find the one at fault
                with counting_frames_from(frame):
                    self._run_batch({buffer: array[frame : frame + 1] for buffer, array in arrays.items()})
            error.problem += f" (in a batch of {count})" if count > 1 else ""
            raise
        for buffer, rows in joined.items():
            places = list(_places(buffer, arrays))
            for place, stop in zip(places, accumulate(map(len, places)), strict=True):
                place[...] = rows[stop - len(place) : stop]

    def _places(self, buffer: Buffer, arrays: Arrays) -> Iterable[Any]:
        """Where each frame's result goes."""
        if not buffer.rows or buffer.rows.count is not self.count:
            return _places(buffer, arrays)
        counts = arrays[self.count]
        counts[:] = UNKNOWN
        return (Room(rows, counts[frame, ...]) for frame, rows in enumerate(arrays[buffer]))

    def _joined(self, buffer: Buffer, arrays: Arrays) -> Any:
        """A copy of all the frames' values. A table's rows lie end to end."""
        return self.xp.concatenate(list(_places(buffer, arrays))) if buffer.rows else arrays[buffer].copy()

    def _call(self, arguments: Sequence[Any], places: Sequence[Any], frame: int) -> None:
        user = self.user
        try:
            returned = self.function(*(user.with_plain(arguments) if user.plain else arguments))
        except Exception as error:
            raise CallError(user.name, frame, f"raised {type(error).__name__}: {error}") from error
        try:
            if not user.gives_several:
                return self._store(returned, places[0])
            if not isinstance(returned, tuple | list) or len(returned) != len(places):
                raise ValueError(f"gave {_in_words(returned)}, not {len(places)} values")
            for result, place in zip(returned, places, strict=True):
                self._store(result, place)
        except ValueError as error:
            raise CallError(user.name, frame, str(error)) from None

    def _store(self, result: Any, place: Any) -> None:
        if type(place) is list:
            if not isinstance(result, tuple | list | np.ndarray) or len(result) != len(place):
                raise ValueError(f"gave {_in_words(result)}, not a list with the rows of each of its frames")
            for rows, room in zip(result, place, strict=True):
                self._store(rows, room)
            return
        if type(place) is Room:
            result, place = place.taking(self._as_array(() if result is None else result))
        if type(result) is int and not place.ndim and _holds(place.dtype, result):
            place[...] = result  # the checks below take microseconds
            return
        array = result if type(result) is np.ndarray and self.xp is np else self._as_array(result)
        if array.shape != place.shape:
            raise ValueError(
                f"gave {_in_words(result)}, not shape {place.shape}. Tell gv.call the shape= of one frame's "
                "result, or for several results a list of shapes"
            )
        if array.dtype == place.dtype:
            place[...] = array
            return
        if array.dtype.kind not in "biuf":
            raise ValueError(f"gave {_in_words(result)} of type {array.dtype}, not real numbers")
        with np.errstate(all="ignore"):
            place[...] = array
        # A float may be rounded, but never to infinity.
        is_lost = self.xp.isinf(place) & ~self.xp.isinf(array) if place.dtype.kind == "f" else place != array
        if is_lost.any():
            lost = array.ravel()[is_lost.argmax()]
            raise ValueError(f"gave {lost}, which {place.dtype} cannot hold. Tell gv.call another dtype=")

    def _as_array(self, result: Any) -> Any:
        try:
            if not np.isscalar(result):
                refuse_masked(result)
            if result is not None:
                return self.xp.asarray(result)
        except (TypeError, ValueError) as error:
            raise ValueError(f"gave {_in_words(result)}, which is not one plain array: {error}") from None
        raise ValueError("gave None. Return the result")


def _holds(dtype: np.dtype, number: int) -> bool:
    low, high = limits(dtype)
    return low <= number <= high


def _places(buffer: Buffer, arrays: Arrays) -> Iterable[Any]:
    """Each frame's part of an array, as a view."""
    array = arrays[buffer]
    if buffer.rows:
        return (array[frame, :rows] for frame, rows in enumerate(arrays[buffer.rows.count].tolist()))
    return array if buffer.axes else (array[frame, ...] for frame in range(len(array)))


def _copies(buffer: Buffer, arrays: Arrays) -> Iterable[Any]:
    """A number is Python's own, which never wraps, and which OpenCV asks for."""
    return (place.copy() for place in _places(buffer, arrays)) if buffer.axes else arrays[buffer].tolist()


def _in_words(result: Any) -> str:
    if isinstance(result, tuple | list):
        return f"a {type(result).__name__} of {len(result)}"
    return f"shape {result.shape}" if hasattr(result, "shape") else f"{result!r:.40}"

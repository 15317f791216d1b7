"""Sums, extremes and searches over a long row, a vector at a time. They serve Reduce, and any inner loop."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np

from gpuvision.backends.cpu.vectors import VectorWriter
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import INT32
from gpuvision.graph.expressions import Expr, is_fixed
from gpuvision.graph.nodes import initial
from gpuvision.lower.lanes import Stretch, as_one_row
from gpuvision.lower.widths import MOST_LANES, type_for
from gpuvision.translator.vectors import REGISTER_BYTES

SHORTEST = 16  # elements in a row
RUN_LANES = 32  # for a loop whose length is known only as it runs, which is mostly a run's
FEWEST_TERMS = 64  # that a lane has room for, since emptying it takes a dozen instructions


class ReducingWriter(VectorWriter):
    def folds(self, folds: Sequence[Expr], loops: AbstractContextManager) -> list[tuple[str, str]]:
        indices, bodies = list(folds[0].args[1:]), tuple(fold.args[0] for fold in folds)
        is_ordered = any(fold.kind == "sum" and fold.is_float for fold in folds)
        if self.lane or is_ordered or any(at.reads_memory for at in indices[:-1]):
            return super().folds(folds, loops)
        if not is_fixed(indices[-1]) and (len(indices) > 1 or not self._is_along_a_row(folds)):
            return super().folds(folds, loops)
        if len(indices) > 1 and (row := as_one_row(indices[-2], indices[-1], bodies)):
            indices[-2:], bodies = [row[0]], row[1]
        x = indices[-1]
        lanes = min(
            self.lanes_for(ex.index(x.low, x.high + 1, x.loop), bodies),
            MOST_LANES if is_fixed(x) else RUN_LANES,
        )
        if x.high + 1 - x.low < SHORTEST or not lanes:
            return super().folds(folds, loops)

        pairs = list(zip(folds, bodies, strict=True))
        found = self._reduce([_kind_of(f)(self, f.kind, body, indices, lanes) for f, body in pairs])
        for (fold, body), (best, _) in zip(pairs, found, strict=True):
            if fold.is_float:  # only a search tells which of 0.0 and -0.0 came first, or that all were NaN
                with self.block(f"if {best} == 0 or abs({best}) == inf:"):
                    ((exact, _),) = self._reduce([_Search(self, fold.kind, body, indices, lanes)])
                    self.line(f"{best} = {exact}")
        return found

    def _reduce(self, parts: Sequence["_Reduction"]) -> list[tuple[str, str]]:
        (*outer, x), lanes = parts[0].indices, parts[0].lanes
        with self.loops(outer, [self.new_name("k") for _ in outer]):
            for stretch, lane, found in self.vectors(
                x, [each for part in parts for each in part.inputs], lanes
            ):
                terms = iter(found)
                for part in parts:
                    part.take(stretch, lane, *(next(terms) for _ in part.inputs))
                if stretch.loop and isinstance(parts[0], _Extreme) and len(parts) == 1:
                    parts[0].leave_if_settled()
        return [part.finish() for part in parts]

    def _is_along_a_row(self, folds: Sequence[Expr]) -> bool:
        """Whether lanes past the loop's end read pixels that are there, and can simply be left out."""
        x = folds[0].args[-1]
        loads = [load for load in ex.loads([fold.args[0] for fold in folds]) if x.loop in load.loops]
        are_plain = all(fold.is_integer and not fold.kind.startswith("arg") for fold in folds)
        return are_plain and all(
            len(load.args) == 3 and not load.buffer.rows and load.args[2] is x for load in loads
        )


class _Reduction(ABC):
    def __init__(self, writer: VectorWriter, kind: str, body: Expr, indices: list[Expr], lanes: int) -> None:
        self.writer, self.kind, self.body, self.indices, self.lanes = writer, kind, body, indices, lanes
        self.inputs: tuple[Expr, ...] = (body,)
        self.dtype = body.dtype if body.is_float else type_for(body.low, body.high)
        self.start()

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def take(self, stretch: Stretch, lane: Expr, *terms: Expr) -> None:
        """One vector of each of its `inputs`."""

    @abstractmethod
    def finish(self) -> tuple[str, str]:
        """As `Writer.folds` gives."""


class _Sum(_Reduction):
    """It gathers in lanes as narrow as can be, and empties them just before they could overflow."""

    def start(self) -> None:
        body, (*outer, x) = self.body, self.indices
        # x86 multiplies 16-bit numbers and adds them in pairs, in one instruction.
        if body.op == "mul" and all(each.magnitude < 2**15 for each in body.args):
            self.inputs = body.args
        steps = math.prod(at.high + 1 - at.low for at in outer) * -(-(x.high + 1 - x.low) // self.lanes)
        largest = max(body.magnitude, 1) * len(self.inputs)  # that a step adds to a lane
        most = min(largest * min(steps, FEWEST_TERMS), 2**63 - 1)
        self.dtype = type_for(-most if body.low < 0 else 0, most)
        self.dtype = np.promote_types(self.dtype, INT32) if len(self.inputs) > 1 else self.dtype
        self.room = np.iinfo(self.dtype).max // largest
        self.total, self.sums, count = map(self.writer.new_name, ("total", "sums", "count"))
        self.count = count if steps > self.room and self.dtype.itemsize < 8 else None
        self.emptying = [f"{self.sums} = repeated({self.dtype.name}(0), {self.lanes // len(self.inputs)})"]
        self.emptying += [f"{count} = 0"] if self.count else []
        self.writer.lines.extend([f"{self.total} = 0", *self.emptying])

    def take(self, stretch: Stretch, lane: Expr, *terms: Expr) -> None:
        writer, term = self.writer, ex.apply("where", stretch.is_new(lane), terms[0], 0)
        if len(terms) > 1:
            a, b = (writer.as_vector(each, INT32).within(0) for each in (term, terms[1]))
            writer.line(f"{self.sums} += {self.dtype.name}(add_pairs({a} * {b}))")
        else:
            writer.line(f"{self.sums} += {writer.as_vector(term, self.dtype)}")
        if self.count:
            writer.line(f"{self.count} += 1")
            with writer.block(f"if {self.count} == {self.room}:"):
                writer.lines.extend([f"{self.total} += sum_of(int64({self.sums}))", *self.emptying])

    def finish(self) -> tuple[str, str]:
        whole = type_for(*ex.sum_range(self.body, self.indices))
        self.writer.line(f"{self.total} += sum_of({whole.name}({self.sums}))")
        return self.total, self.total


class _ShortSum(_Reduction):
    """For a loop whose ends are known only as it runs. That is mostly one vector, added up at once."""

    def start(self) -> None:
        self.total = self.writer.new_name("total")
        self.writer.line(f"{self.total} = 0")

    def take(self, stretch: Stretch, lane: Expr, *terms: Expr) -> None:
        dtype = type_for(*ex.sum_range(self.body, [lane]))
        term = self.writer.as_vector(ex.apply("where", stretch.is_new(lane), terms[0], 0), dtype)
        self.writer.line(f"{self.total} += sum_of({term})")

    def finish(self) -> tuple[str, str]:
        return self.total, self.total


class _Extreme(_Reduction):
    def start(self) -> None:
        self.so_far, self.first = self.writer.new_name("so_far"), initial(self.kind, self.body).number
        if self.body.is_float:  # NaN then never wins
            self.first = math.inf if self.kind == "min" else -math.inf
        self.writer.line(f"{self.so_far} = repeated({self.dtype.name}({self.first}), {self.lanes})")

    def take(self, stretch: Stretch, lane: Expr, *terms: Expr) -> None:
        term = ex.apply("where", stretch.is_new(lane), terms[0], self.first) if stretch.within else terms[0]
        self.writer.line(
            f"{self.so_far} = {self.kind}({self.so_far}, {self.writer.as_vector(term, self.dtype)})"
        )

    def leave_if_settled(self) -> None:
        """Of only two values, as for any() and all(), one element can settle it."""
        if self.body.high - self.body.low == 1:
            with self.writer.block(f"if bits_of({self.so_far} != {self.first}):"):
                self.writer.line("break")

    def finish(self) -> tuple[str, str]:
        best = self.writer.new_name("least" if self.kind == "min" else "greatest")
        self.writer.line(f"{best} = {self.kind}_of({self.so_far})")
        return best, best


class _Search(_Reduction):
    """It asks only whether any lane beats the best so far, which is seldom so. NaN is passed over."""

    def start(self) -> None:
        self.best, self.at = map(self.writer.new_name, ("best", "at"))
        best, at = "nan", "-1"
        if self.body.is_integer:  # if nothing beats the type's far end, the first element is the answer
            first = ex.flat_offset(
                [index.args[0] for index in self.indices], [index.high + 1 for index in self.indices]
            )
            best, at = initial(self.kind, self.body).number, f"int64({self.writer.write(first)[0]})"
        self.writer.lines.extend([f"{self.best} = {self.dtype.name}({best})", f"{self.at} = {at}"])

    def take(self, stretch: Stretch, lane: Expr, *terms: Expr) -> None:
        writer, best, kind = self.writer, self.best, self.kind.removeprefix("arg")
        lanes, top, place = map(writer.new_name, ("terms", "winner", "place"))
        loses = {"min": ">=", "max": "<="}[kind]  # so that any number beats the NaN that `best` starts as
        writer.line(f"{lanes} = {writer.as_vector(terms[0], self.dtype)}")
        (first,) = writer.write(
            *ex.substitute([ex.fold_position(self.indices)], self.indices[-1:], [stretch.start])
        )
        step = min(REGISTER_BYTES // self.dtype.itemsize, self.lanes)  # one register is quickest to ask
        so_far = f"repeated({self.dtype.name}({best}), {step})"
        for k in range(0, self.lanes, step):
            so_far = f"{kind}({so_far}, pick({lanes}, {range(k, k + step)}))"
        with writer.block(f"if bits_of({so_far} != {best}):"):
            writer.line(f"{top} = {kind}_of({lanes})")
            with writer.block(f"if {top} == {top} and not {top} {loses} {best}:"):
                writer.line(f"{place} = lowest_bit(bits_of({lanes} == {top}))")
                writer.line(f"{best}, {self.at} = lane_of({lanes}, {place}), {first} + {place}")

    def finish(self) -> tuple[str, str]:
        return self.best, self.at if self.kind.startswith("arg") else self.best


def _kind_of(fold: Expr) -> type[_Reduction]:
    if fold.kind == "sum":
        return _Sum if is_fixed(fold.args[-1]) else _ShortSum
    return _Search if fold.kind.startswith("arg") else _Extreme

"""Writes a formula for a whole vector of pixels at once.

Each step works in the narrowest type that its range allows, so a register holds as many pixels as it can.
An inner loop stays a loop, over vectors, and each pixel's terms keep their order.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from gpuvision.backends.common.writer import INFIX, SUM, Code, Scope, call
from gpuvision.backends.cpu.dialect import PythonWriter
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import BOOL, CACHE_LINE, FLOAT64, INT32, INT64, Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.lower.lanes import Stretch, in_lanes, is_scattered, stretches
from gpuvision.lower.widths import FEW_OPERATIONS, lane_type, lanes_for, type_for

ROUNDER = 1.5 * 2**52
MAY_WRAP = ("add", "sub", "mul", "neg", "and", "or", "xor")  # their low bits follow from low bits alone


class VectorWriter(PythonWriter):
    def __init__(self, taken: Iterable[str], uses_vectors: bool, prefetched: Mapping[Buffer, int]) -> None:
        super().__init__(taken)
        self.uses_vectors, self.ahead = uses_vectors, {image.name: n for image, n in prefetched.items()}
        self._prefetched: Counter[str] = Counter()  # for this vector
        self.rows_at_once = 1  # as many reads are prefetched, and one more, since a halving moves on two rows

    def lanes_for(self, x: Expr, values: Sequence[Expr]) -> int:
        return lanes_for(x, values) if self.uses_vectors else 0

    def row(
        self,
        outputs: Sequence[Buffer],
        first: Expr,
        x: Expr,
        values: Sequence[Expr],
        name: str = "x",
    ) -> None:
        """outputs[k][first + x] = values[k]. An element may be worked out twice."""
        if not (lanes := self.lanes_for(x, values)):
            with self.loops([x], [name]):
                return self.store(outputs, first + x, values)
        work = [expr for expr in ex.walk(values) if x.loop in expr.loops and expr.reads_memory]
        if len(work) < FEW_OPERATIONS and all(expr.op != "fold" for expr in work):
            # It waits only on memory, which takes cache lines best one by one, in order.
            lanes = min(lanes, CACHE_LINE // max(output.dtype.itemsize for output in outputs))
        for stretch, _, vectors in self.vectors(x, values, lanes, may_repeat=True):
            at, *codes = self.codes(first + stretch.start, *vectors)
            for output, vector, code in zip(outputs, vectors, codes, strict=True):
                self._prefetch(output, at, stretch.lanes or lanes)
                self.line(f"{self.name(output)}[{at}] = {self.as_vector(vector, lane_type(vector), code)}")

    def vectors(
        self, x: Expr, values: Sequence[Expr], lanes: int, may_repeat: bool = False
    ) -> Iterator[tuple[Stretch, Expr, tuple[Expr, ...]]]:
        """Opens each stretch of a row in turn. Gives it, its lane, and the formulas as vectors."""
        for stretch in stretches(x, values, lanes, may_repeat):
            loops = [stretch.loop] if stretch.loop else []
            with self.loops(loops, ["chunk"] * len(loops)), self._in_lanes(stretch.lanes or lanes) as lane:
                yield stretch, lane, in_lanes(values, x, stretch.start, lane)

    @contextmanager
    def _in_lanes(self, lanes: int) -> Iterator[Expr]:
        self.lane = lane = ex.index(0, lanes)
        self._prefetched.clear()
        self.scopes.append(Scope({lane.loop: f"lane_numbers({lanes})"}))
        yield lane
        lines, self.lane = self.scopes.pop().lines, None
        self.lines.extend(lines)

    def is_vector(self, expr: Expr) -> bool:
        return self.lane is not None and self.lane.loop in expr.loops

    def as_vector(self, expr: Expr, dtype: np.dtype, code: Code | None = None) -> Code:
        assert self.lane is not None
        code = code or self.codes(expr)[0]
        if self.is_vector(expr):
            return code if lane_type(expr) == dtype else call(dtype.name, code)
        return call("repeated", call(dtype.name, code), Code(str(self.lane.high + 1)))

    def declaration(self, name: str, like: Expr, value: str) -> str:
        if like.op == "name" and self.is_vector(like):  # an inner loop's total, which starts as a number
            value = self.as_vector(ex.FALSE, lane_type(like), Code(value)).text
        return super().declaration(name, like, value)

    def spell(self, expr: Expr, operands: list[Code]) -> Code:
        if not self.is_vector(expr):
            return super().spell(expr, operands)
        op, wanted = expr.op, lane_type(expr)
        if op in ("vector", "gather"):
            return self._read(expr, operands)
        if op in ("cast", "bitcast"):
            return self._cast(expr, operands[0])
        working = _working_type(expr)
        kinds = [BOOL, working, working] if op == "where" else [working] * len(operands)
        operands = [
            self.as_vector(arg, kind, code) if self.is_vector(arg) or op not in INFIX else code
            for arg, kind, code in zip(expr.args, kinds, operands, strict=True)
        ]
        code = self.operation(op, operands)
        return code if wanted in (working, BOOL) else call(wanted.name, code)

    def _read(self, expr: Expr, operands: list[Code]) -> Code:
        if expr.op == "gather":
            code = call("gather", Code(self.name(expr.buffer)), *operands)
        elif is_scattered(expr):
            code = call("gather", Code(self.name(expr.buffer)), operands[0], Code(_spelled(expr.steps)))
        else:
            buffer, steps = expr.buffer, expr.steps
            self._prefetch(buffer, operands[0], max(steps) + 1)
            if isinstance(steps, range):
                code = Code(f"pick(vector({self.name(buffer)}, {operands[0]}, {steps.stop}), {steps})")
            else:
                code = call("vector", Code(self.name(buffer)), operands[0], Code(_spelled(steps)))
        return call("bool", code) if expr.dtype == BOOL else code

    def _prefetch(self, image: Buffer, at: Code, count: int) -> None:
        self._prefetched[image.name] += 1
        if self.ahead.get(image.name) and self._prefetched[image.name] <= 1 + self.rows_at_once:
            ahead = f"{at.within(SUM)} + {self.ahead[image.name] // image.dtype.itemsize}"
            self.line(f"prefetch({self.name(image)}, {ahead}, {count})")

    def _cast(self, expr: Expr, code: Code) -> Code:
        (value,), wanted = expr.args, lane_type(expr)
        if expr.op == "bitcast":
            bits = np.dtype(f"i{wanted.itemsize}") if value.is_integer else value.dtype
            return call("bitcast", self.as_vector(value, bits, code), Code(wanted.name))
        # Vector units convert between floats and int32, and few between floats and anything else.
        if value.is_float != expr.is_float and (expr if value.is_float else value).dtype != INT64:
            code = self.as_vector(value, INT32, code)
            return code if wanted == INT32 else call(wanted.name, code)
        if wanted == FLOAT64 and value.is_integer and value.magnitude < 2**51:
            # So a larger number is put in the low bits of a float, whose own part is then taken away.
            placed = f"{self.as_vector(value, INT64, code).within(0)} + {np.float64(ROUNDER).view(INT64)}"
            return Code(f"bitcast({placed}, float64) - {ROUNDER}", SUM)
        return self.as_vector(value, wanted, code)


def _working_type(expr: Expr) -> np.dtype:
    """The type of lane that an operation is done in, which may have to be wider than its result's."""
    last = expr.args[-1]
    if not last.is_integer:
        return last.dtype
    if expr.op in MAY_WRAP or expr.op == "where":
        return lane_type(expr)
    low, high = min(e.low for e in (expr, *expr.args)), max(e.high for e in (expr, *expr.args))
    if expr.op == "quotient":
        high = max(high, 256)  # vector units cannot multiply bytes, which is how they divide by a constant
    if expr.op == "shift":
        high = max(high, 2 ** min(last.number, 62))
    if expr.op == "mirror":  # it goes below 0 on the way
        low = min(low, -high)
    return type_for(low, high)


def _spelled(steps: Sequence[int]) -> str:
    stride = steps[1] - steps[0]
    if stride and steps == tuple(even := range(steps[0], steps[-1] + stride, stride)):
        return str(len(steps) if stride == 1 else even)
    return str(steps)

"""A Map's loops, shaped so that LLVM can vectorise them.

A border check in the x loop stops SIMD. So the middle of each row gets a loop with no checks, and the few
edge columns are patched afterwards. Where it can, one flat loop runs over all the middle rows at once,
because a 100-pixel row is too short to fill vectors well.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from gpuvision.backends.common.writer import index_names
from gpuvision.backends.cpu.dialect import PythonWriter
from gpuvision.backends.cpu.lookups import find_lookups, write_with_lookups
from gpuvision.backends.cpu.sums import are_sums, write_row_of_sums
from gpuvision.graph import expressions as ex
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Node, halves_x
from gpuvision.lower.strips import is_picture

Rows = tuple[Expr, Expr]  # [top, bottom)


def write_map(writer: PythonWriter, node: Node, vectorized: bool, strip: Rows | None = None) -> None:
    loops = _Loops(writer, node, strip)
    if not (vectorized and node.indices and node.indices[-1].args[1].op == "const"):
        with loops.over(node.indices):
            loops.store(node.indices, node.values)
    else:
        x = node.indices[-1]
        middle = _without_margins(x, node.values)
        if halves_x(node) and middle.high > middle.low:
            middle = loops.in_pairs(middle)
        elif not loops.flat(middle):
            loops.by_rows(middle)
        if middle is not x:
            loops.edge_columns(middle)


@dataclass
class _Loops:
    """`middle` is always the x index, without the edge columns."""

    writer: PythonWriter
    node: Node
    strip: Rows | None

    def by_rows(self, middle: Expr) -> None:
        outer, values = self.node.indices[:-1], self._at(middle)
        if outer and find_lookups(values, middle):
            return write_with_lookups(
                self.writer, self.node.outputs, [*outer, middle], values, self.over(outer)
            )
        with self.over(outer):
            self._row(middle)

    def _row(self, middle: Expr) -> None:
        at, values = [*self.node.indices[:-1], middle], self._at(middle)
        if are_sums(values, middle):
            return write_row_of_sums(self.writer, self.node.outputs, at, values)
        with self.writer.loops([middle], index_names(at)[-1:]):
            self.store(at, values)

    def in_pairs(self, middle: Expr) -> Expr:
        """An even and an odd pixel a step, so that x // 2 and x % 2 vanish. Returns the part that it did."""
        half, outer = ex.index((middle.low + 1) // 2, (middle.high + 1) // 2), self.node.indices[:-1]
        columns = [ex.apply("add", ex.apply("mul", half, 2), parity) for parity in (0, 1)]
        with self.over(outer), self.writer.loops([half], ["half"]):
            self.writer.codes(*self._at(columns[0]), *self._at(columns[1]))  # finds what the two share
            for column in columns:
                self.store([*outer, column], self._at(column))
        return ex.index(2 * half.args[0].low, 2 * half.args[1].low, middle.detail)

    def flat(self, middle: Expr) -> bool:
        """One loop, which crosses the edge columns too. It gets those wrong, and they are patched next."""
        if not (found := _flattened(self.node, middle, self._at(middle))):
            return False
        (inner, pixel, values), writer, y = found, self.writer, self.node.indices[0]
        (top, bottom), width = self._within(inner), self.node.outputs[0].shape[1]
        first = ex.apply("add", ex.apply("mul", top, width), middle.low)
        end = ex.apply("add", ex.apply("mul", bottom, width), middle.high + 1 - width)
        with writer.block(writer.loop_header("i", *writer.write(first, end)), {pixel.detail: "i"}):
            writer.store(self.node.outputs, pixel, values)
        if inner is not y:
            is_edge = ex.apply("or", ex.apply("lt", y, inner.low), ex.apply("gt", y, inner.high))
            with self.over([y]), writer.block(writer.if_header(*writer.write(is_edge))):
                self._row(middle)
        return True

    def edge_columns(self, middle: Expr) -> None:
        *outer, x = self.node.indices
        skipped = middle.args[1].low - middle.args[0].low
        edge = ex.index(x.low, x.high + 1 - skipped)
        column = ex.apply("where", ex.apply("lt", edge, middle.low), edge, ex.apply("add", edge, skipped))
        with self.over(outer), self.writer.loops([edge], ["edge"]):
            self.store([*outer, column], self._at(column))

    def over(self, indices: Sequence[Expr]) -> AbstractContextManager:
        """Loops over the node's first indices, within the strip."""
        names = index_names(self.node.indices)[: len(indices)]
        if self.strip:
            indices = [ex.index(*self._within(indices[0]), indices[0].detail), *indices[1:]]
        return self.writer.loops(indices, names)

    def store(self, at: Sequence[Expr], values: Sequence[Expr]) -> None:
        self.writer.store(self.node.outputs, ex.flat_offset(at, self.node.outputs[0].shape), values)

    def _at(self, column: Expr) -> tuple[Expr, ...]:
        return ex.substitute(self.node.values, self.node.indices[-1:], [column])

    def _within(self, y: Expr) -> Rows:
        top, bottom = y.args
        if self.strip and y is self.node.indices[0]:
            return self.strip
        if self.strip:
            return ex.apply("max", top, self.strip[0]), ex.apply("min", bottom, self.strip[1])
        return top, bottom


def _without_margins(index: Expr, values: Sequence[Expr]) -> Expr:
    """The part of a loop in which no border check on this index can fire, or all of it if there is none."""
    inner = index
    for _ in range(3):  # once is enough, unless the index is halved on its way to the border
        before = after = 0
        for expr in ex.walk(ex.substitute(values, [index], [inner])):
            if (
                expr.op in ("mirror", "min", "max")
                and expr.args[1].op == "const"
                and _moves_with(expr, index)
            ):
                at, limit = expr.args[0], expr.args[1].detail
                before = max(before, 0 if expr.op == "min" else -at.low)
                after = max(after, {"mirror": at.high + 1 - limit, "min": at.high - limit, "max": 0}[expr.op])
        if inner.low + before > inner.high - after:
            break
        inner = ex.index(inner.low + before, inner.high + 1 - after, index.detail)
    return inner


def _moves_with(expr: Expr, index: Expr) -> bool:
    """Whether it follows from this index and inner loops alone. A node's own loops have numbers below 0."""
    return {loop for loop in expr.loops if loop < 0} == {index.detail} and not ex.loads([expr])


def _flattened(node: Node, x: Expr, values: Sequence[Expr]) -> tuple[Expr, Expr, tuple[Expr, ...]] | None:
    """The middle rows' formulas over one index, if they only read neighbours in images of the same width."""
    width = node.outputs[0].shape[-1]
    if not is_picture(node) or (node.indices[1].low, node.indices[1].high) != (0, width - 1):
        return None
    y = _without_margins(node.indices[0], values)
    pixel = ex.index(0, node.outputs[0].size)
    flat_buffers = {buffer: replace(buffer, axes=(buffer.size,)) for buffer in node.inputs if not buffer.rows}

    def flatten(expr: Expr) -> Expr:
        if expr.op != "load" or expr.detail.axes[1:] != (width,) or expr.detail.rows:
            return expr
        down, along = ex.distance(expr.args[1], y), ex.distance(expr.args[2], x)
        if down is None or along is None:
            return expr
        return ex.load(flat_buffers[expr.detail], [ex.apply("add", pixel, down * width + along)])

    flat = ex.transform(ex.substitute(values, node.indices[:1], [y]), flatten)
    # Across an edge the loop may read pixels that pruning left unwritten, so nothing in it may trap.
    for expr in ex.walk(flat):
        divides = expr.op in ("quotient", "remainder") and bool(expr.args[1].loops)
        looks_up = expr.op == "load" and any(at.loops and ex.loads([at]) for at in expr.args)
        if divides or looks_up or not expr.loops.isdisjoint({x.detail, y.detail}):
            return None
    return y, pixel, flat

"""A sum, an extreme or a search over a long row, a vector at a time. It serves Reduce, and any inner loop.

A sum gathers in lanes as narrow as can be, and is emptied into the total just before they could overflow.
A search only asks whether any lane beats the best so far, which is seldom so.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager

import numpy as np

from gpuvision.backends.cpu import reads
from gpuvision.backends.cpu.vectors import MOST_LANES, VectorWriter, type_for
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import INT32
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import initial
from gpuvision.graph.windows import is_fixed

SHORTEST = 16  # elements in a row
FEWEST_TERMS = 64  # that a lane has room for, since emptying it takes a dozen instructions


class ReducingWriter(VectorWriter):
    def folds(self, folds: Sequence[Expr], loops: AbstractContextManager) -> list[tuple[str, str]]:
        reductions = [_Reduction(self, fold) for fold in folds if self.lane is None]
        if reductions and all(each.lanes for each in reductions):
            return [each.write() for each in reductions]
        return super().folds(folds, loops)


class _Reduction:
    def __init__(self, writer: VectorWriter, fold: Expr) -> None:
        self.writer, self.kind, (self.body, *self.indices) = writer, fold.detail, fold.args
        self.position, self.lanes = ex.fold_position(self.indices), 0
        is_ordered = self.kind == "sum" and self.body.is_float
        if is_ordered or not all(map(is_fixed, self.indices)):
            return
        if len(self.indices) > 1 and (
            row := reads.as_one_row(self.indices[-2], self.indices[-1], [self.body])
        ):
            pixel, (self.body,) = row
            self.indices[-2:] = [pixel]
            self.position = ex.fold_position(self.indices)
        if self.indices[-1].high + 1 - self.indices[-1].low >= SHORTEST:
            self.lanes = min(writer.lanes_for(self.indices[-1], [self.body]), MOST_LANES)

    def write(self) -> tuple[str, str]:
        if self.kind == "sum":
            return self._sum()
        return self._search() if self.kind.startswith("arg") or self.body.is_float else self._extreme()

    def _each_vector(self, *values: Expr) -> Iterator[tuple[reads.Stretch, Expr, tuple[Expr, ...]]]:
        *outer, x = self.indices
        with self.writer.loops(outer, [self.writer.new_name("k") for _ in outer]):
            yield from self.writer.vectors(x, values, self.lanes)

    def _sum(self) -> tuple[str, str]:
        writer, body, (*outer, x) = self.writer, self.body, self.indices
        # x86 multiplies 16-bit numbers and adds them in pairs, in one instruction.
        is_product = body.op == "mul" and all(max(-each.low, each.high) < 2**15 for each in body.args)
        terms_a_step, largest = (2 if is_product else 1), max(-body.low, body.high, 1)
        steps = math.prod(at.high + 1 - at.low for at in outer) * -(-(x.high + 1 - x.low) // self.lanes)
        least = min(steps, FEWEST_TERMS) * terms_a_step
        dtype = type_for(max(min(body.low, 0) * least, 1 - 2**63), min(largest * least, 2**63 - 1))
        dtype = np.promote_types(dtype, INT32) if is_product else dtype
        room = np.iinfo(dtype).max // (largest * terms_a_step) if dtype.itemsize < 8 else steps
        total, sums, count = map(writer.new_name, ("total", "sums", "count"))
        empty = f"{sums} = repeated({dtype.name}(0), {self.lanes // terms_a_step})"
        writer.lines.extend([f"{total} = 0", empty, *([f"{count} = 0"] if steps > room else [])])
        for stretch, lane, (term, *factor) in self._each_vector(*(body.args if is_product else [body])):
            term = ex.apply("where", ex.apply("ge", lane, stretch.repeated), term, 0)
            if is_product:
                a, b = (writer.as_vector(each, INT32) for each in (term, *factor))
                writer.line(f"{sums} += {dtype.name}(add_pairs({a} * {b}))")
            else:
                writer.line(f"{sums} += {writer.as_vector(term, dtype)}")
            if steps > room:
                writer.line(f"{count} += 1")
                with writer.block(f"if {count} == {room}:"):
                    writer.lines.extend([f"{total} += sum_of(int64({sums}))", empty, f"{count} = 0"])
        writer.line(f"{total} += sum_of({type_for(*ex.sum_range(body, self.indices)).name}({sums}))")
        return total, total

    def _extreme(self) -> tuple[str, str]:
        writer, body = self.writer, self.body
        dtype, start = type_for(body.low, body.high), initial(self.kind, body).detail
        best, lanes = (
            writer.new_name("least" if self.kind == "min" else "greatest"),
            writer.new_name("so_far"),
        )
        writer.line(f"{lanes} = repeated({dtype.name}({start}), {self.lanes})")
        for stretch, _, (term,) in self._each_vector(body):
            writer.line(f"{lanes} = {self.kind}({lanes}, {writer.as_vector(term, dtype)})")
            if stretch.loop and body.high - body.low == 1:  # as for any() and all(), one element settles it
                with writer.block(f"if chunk % 8 == 0 and bits_of({lanes} != {start}):"):
                    writer.line("break")
        writer.line(f"{best} = {self.kind}_of({lanes})")
        return best, best

    def _search(self) -> tuple[str, str]:
        writer, body, kind = self.writer, self.body, self.kind.removeprefix("arg")
        dtype = body.dtype if body.is_float else type_for(body.low, body.high)
        best, at, terms, top = map(writer.new_name, ("best", "at", "terms", "top"))
        start, loses = (
            ("nan" if body.is_float else initial(kind, body).detail),
            ">=" if kind == "min" else "<=",
        )
        writer.lines.extend([f"{best} = {dtype.name}({start})", f"{at} = {-1 if body.is_float else 0}"])
        for stretch, _, (term,) in self._each_vector(body):
            writer.line(f"{terms} = {writer.as_vector(term, dtype)}")
            (first,) = writer.write(*ex.substitute([self.position], self.indices[-1:], [stretch.start]))
            with writer.block(f"if bits_of(not {terms} {loses} {best}):"):
                writer.line(f"{top} = {kind}_of({terms})")
                with writer.block(f"if {top} == {top} and not {top} {loses} {best}:"):  # NaN is passed over
                    place = f"lowest_bit(bits_of({terms} == {top}))"
                    writer.lines.extend([f"{at} = {first} + {place}", f"{best} = lane_of({terms}, {place})"])
        return best, at if self.kind.startswith("arg") else best

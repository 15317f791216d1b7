"""How CUDA C++ spells an expression. Integers are `int` wherever their range allows, and otherwise `i64`."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import reduce
from operator import mul

import numpy as np

from gpuvision.backends.common.writer import (
    ATOM,
    INFIX,
    LOOSEST,
    PRODUCT,
    SUM,
    Code,
    Writer,
    call,
    functions_in,
    index_names,
    infix,
)
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import FLOAT32, INT64, Buffer
from gpuvision.graph.expressions import Expr

STORED_TYPES = {
    **{"bool": "bool", "uint8": "u8", "int8": "i8", "uint16": "u16", "int16": "i16", "int32": "int"},
    **{"uint32": "unsigned", "int64": "i64", "float32": "float", "float64": "double"},
}
OPERATORS = INFIX | {"quotient": ("/", PRODUCT), "remainder": ("%", PRODUCT)}
BITCASTS = {
    **{"float32": "__int_as_float", "int32": "__float_as_int"},
    **{"float64": "__longlong_as_double", "int64": "__double_as_longlong"},
}


def stored_type(dtype: np.dtype) -> str:
    return STORED_TYPES[dtype.name]


def working_type(value: Expr | Buffer) -> str:
    if value.dtype.kind in "iu":
        return "int" if value.low >= -(2**31) and value.high < 2**31 else "i64"
    return stored_type(value.dtype)


class CudaWriter(Writer):
    indent = "  "
    block_end = ("}",)
    library = functions_in("*.cuh")
    is_in_tile = False  # then a block covers a node's elements by itself
    warp_loops: Sequence[Expr] = ()  # the inner loops that a warp's threads share

    def declaration(self, name: str, like: Expr, value: str) -> str:
        return f"{'auto' if like.op == 'vector' else working_type(like)} {name} = {value};"

    def wrapped(self, start: str, items: Sequence[str], end: str) -> None:
        self.lines.extend(wrapped(start, items, end))

    def assignment(self, target: str, value: str) -> str:
        return f"{target} = {value};"

    def loop_header(self, name: str, start: str, stop: str) -> str:
        return f"for (int {name} = {start}; {name} < {stop}; {name}++) {{"

    def if_header(self, condition: str) -> str:
        return f"if ({condition}) {{"

    def element(self, buffer: Buffer, offset: Code) -> Code:
        return _in_working_type(buffer, Code(f"{self.name(buffer)}[{offset}]"))

    @contextmanager
    def elements(self, indices: Sequence[Expr], header: str | None = None) -> Iterator[None]:
        """One loop over all of a node's elements, which its threads share. `header` must declare `n`."""
        if self.is_in_tile and len(indices) == 2:
            (top, bottom), (left, right) = ([c.within(SUM) for c in self.codes(*at.args)] for at in indices)
            rows = f"for (int y = {top} + threadIdx.x / 32; y < {bottom}; y += blockDim.x / 32) {{"
            columns = f"for (int x = {left} + lane; x < {right}; x += 32) {{"
            with self.block(rows, {indices[0].loop: "y"}), self.block(columns, {indices[1].loop: "x"}):
                yield
            return
        with self.in_one_loop(indices, index_names(indices), header):
            yield

    def share(self, is_table: bool = False) -> tuple[str, str]:
        """A thread's first element, and the step to its next."""
        if self.is_in_tile:
            return "threadIdx.x", "blockDim.x"
        return "first_row()" if is_table else "first_element()", "element_stride()"

    @contextmanager
    def in_one_loop(
        self, indices: Sequence[Expr], names: Sequence[str], header: str | None = None
    ) -> Iterator[None]:
        first, stride = self.share(is_table=not all(map(ex.is_fixed, indices)))
        header = header or f"for (unsigned n = {first}; n < {self.size(indices)}; n += {stride}) {{"
        sizes = self.codes(*map(_length, indices))
        starts = self.codes(*(at.args[0] for at in indices))
        with self.block(header, {at.loop: name for at, name in zip(indices, names, strict=True)}):
            rest, declarations = Code("n"), []
            for at, name, size, start in reversed(list(zip(indices, names, sizes, starts, strict=True))):
                place = rest if at is indices[0] else infix(rest, "%", size, PRODUCT)
                declarations.append(
                    f"{name} = {place if start.text == '0' else infix(place, '+', start, SUM)}"
                )
                rest = infix(rest, "/", size, PRODUCT)
            self.line(f"const int {', '.join(reversed(declarations))};")
            yield

    def by_warps(self, indices: Sequence[Expr]) -> AbstractContextManager[None]:
        """The same, with a whole warp for each element."""
        size = self.size(indices)
        return self.elements(
            indices, f"for (int n = first_row() / 32; n < {size}; n += element_stride() / 32) {{"
        )

    def folds(self, folds: Sequence[Expr], loops: AbstractContextManager) -> list[tuple[str, str]]:
        if folds[0] not in self.warp_loops:
            return super().folds(folds, loops)
        index, k = folds[0].args[1], self.new_name("k")
        start, stop = (code.within(SUM) for code in self.codes(*index.args))
        header = f"for (int {k} = {start} + threadIdx.x % 32; {k} < {stop}; {k} += 32) {{"
        variables = super().folds(folds, self.block(header, {index.loop: k}))
        for fold, (total, _) in zip(folds, variables, strict=True):
            self.line(f"{total} = warp_reduce({total}, {fold.kind.capitalize()}());")
        return variables

    @contextmanager
    def function(self, header: str, loops: dict[int, str]) -> Iterator[None]:
        """A lambda whose arguments stand for these loops."""
        with self.block(header, loops):
            yield
        self.lines[-1] += ";"

    def size(self, indices: Sequence[Expr]) -> str:
        return self.codes(reduce(mul, map(_length, indices), ex.const(1)))[0].within(SUM)

    def spell(self, expr: Expr, operands: list[Code]) -> Code:
        match expr.op:
            case "const":
                return _literal(expr)
            case "load":
                element = self.element(expr.buffer, operands[1])
                return element if expr.args[0] is ex.TRUE else _choice(operands[0], element, Code("0"))
            case "vector":
                return Code(f"load_group<{len(expr.steps)}>(&{self.name(expr.buffer)}[{operands[0]}])")
            case "lane":
                return _in_working_type(expr.args[0].buffer, Code(f"{operands[0]}[{expr.attribute}]"))
            case "bitcast":
                return call(BITCASTS[expr.dtype.name], *operands)
            case "cast":
                is_same = working_type(expr.args[0]) == working_type(expr)
                return operands[0] if is_same else call(working_type(expr), *operands)
        if (
            expr.op == "div"
            and expr.args[1].op == "cast"
            and operands[1].text.startswith(("double(", "float("))
        ):
            is_plain = (divisor := operands[1].text.partition("(")[2][:-1]).isidentifier()
            if is_plain and expr.args[1].args[0].is_integer:  # C converts it by itself
                operands = [operands[0], Code(divisor)]
        if expr.op == "remainder" and expr.args[0].low in (-(2**31), -(2**63)) and expr.args[1].low < 0:
            # The least number over -1 overflows, and 1 leaves 0 too.
            operands = [
                operands[0],
                _choice(Code(f"{operands[1].within(SUM)} == -1"), Code("1"), operands[1]),
            ]
        if not _is_wide(expr):
            return _operation(expr, operands)
        pairs = zip(expr.args, operands, strict=True)
        wide = _operation(
            expr, [call("i64", code) if working_type(arg) == "int" else code for arg, code in pairs]
        )
        return call("int", wide) if working_type(expr) == "int" else wide


def wrapped(start: str, items: Sequence[str], end: str, width: int = 104) -> list[str]:
    lines = [start]
    for number, item in enumerate(items, 1):
        item += ", " if number < len(items) else end
        if len(lines[-1] + item) > width:
            lines[-1:] = [lines[-1].rstrip(), "    "]
        lines[-1] += item
    return lines


def _in_working_type(buffer: Buffer, stored: Code) -> Code:
    return call("int", stored) if buffer.dtype == INT64 and working_type(buffer) == "int" else stored


def _length(index: Expr) -> Expr:
    """A loop may stop before it starts."""
    return ex.apply("max", index.args[1] - index.args[0], 0)


def _is_wide(expr: Expr) -> bool:
    """Whether an operation needs 64 bits."""
    return any(working_type(value) == "i64" for value in (expr, *expr.args))


def _operation(expr: Expr, operands: list[Code]) -> Code:
    op = expr.op
    if op in OPERATORS:
        return infix(operands[0], OPERATORS[op][0], operands[1], OPERATORS[op][1])
    if op == "where":
        return _choice(*operands)
    if op in ("neg", "not"):
        return Code(("-" if op == "neg" else "!") + operands[0].within(ATOM), PRODUCT)
    if expr.is_float:
        return call(("fabs" if op == "abs" else op) + "f" * (expr.dtype == FLOAT32), *operands)
    is_wide = _is_wide(expr)
    if op == "mirror":
        return call("mirror<i64>" if is_wide else "mirror<int>", *operands)
    return call("llabs" if op == "abs" and is_wide else op, *operands)


def _choice(condition: Code, a: Code, b: Code) -> Code:
    return Code(
        " ".join([condition.within(LOOSEST - 1), "?", a.within(LOOSEST - 1), ":", b.within(LOOSEST - 1)]),
        LOOSEST,
    )


def _literal(expr: Expr) -> Code:
    number = expr.number
    if isinstance(number, bool):
        text = str(number).lower()
    elif expr.is_integer:
        suffix = "LL" if working_type(expr) == "i64" else ""
        # C has no literal for a type's lowest number.
        text = f"({number + 1}{suffix} - 1)" if number in (-(2**31), -(2**63)) else f"{number}{suffix}"
    elif math.isfinite(number):
        text = f"{np.float32(number)!s}f" if expr.dtype == FLOAT32 else repr(number)
    else:
        text = "NOT_A_NUMBER" if math.isnan(number) else "INFINITE" if number > 0 else "-INFINITE"
        text = text if expr.dtype == FLOAT32 else f"double({text})"
    return Code(text, PRODUCT if text.startswith("-") else ATOM)

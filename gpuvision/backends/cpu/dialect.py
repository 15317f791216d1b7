"""How generated Python spells an expression.

Arithmetic on integers is in int64, and narrows only at a comparison or a store. LLVM works back from there
to narrow vector lanes. Masks are stored as bytes.
"""

import math

import numpy as np

from gpuvision.backends.common.writer import (
    COMPARISON,
    INFIX,
    LOOSEST,
    PRODUCT,
    Code,
    Writer,
    call,
    functions_in,
    infix,
)
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import BOOL, INT64, Buffer, narrowest
from gpuvision.graph.expressions import Expr

ON_NARROW_INTEGERS = ("min", "max", "quotient", "remainder")


def stored_type(dtype: np.dtype) -> str:
    return "uint8" if dtype == BOOL else dtype.name


class PythonWriter(Writer):
    indent = "    "
    block_end = ()
    library = functions_in("*.py")

    def declaration(self, name: str, like: Expr, value: str) -> str:
        return f"{name} = {value}"

    def assignment(self, target: str, value: str) -> str:
        return f"{target} = {value}"

    def loop_header(self, name: str, start: str, stop: str) -> str:
        return f"for {name} in range({stop}):" if start == "0" else f"for {name} in range({start}, {stop}):"

    def if_header(self, condition: str) -> str:
        return f"if {condition}:"

    def element(self, buffer: Buffer, offset: Code) -> Code:
        stored = Code(f"{self.name(buffer)}[{offset}]")
        return Code(f"{stored} != 0", COMPARISON) if buffer.dtype == BOOL else stored

    def spell(self, expr: Expr, operands: list[Code]) -> Code:
        op = expr.op
        if op == "const":
            return _literal(expr)
        if op == "load":
            element = self.element(expr.buffer, operands[1])
            zero = _literal(ex.const(0, expr.dtype))
            return element if expr.args[0] is ex.TRUE else call("where", operands[0], element, zero)
        if op in ("cast", "bitcast"):
            return _cast(expr, operands[0])
        if op in ON_NARROW_INTEGERS or (expr.dtype == BOOL and expr.args[0].is_integer and op != "where"):
            operands = _narrowed(expr, operands)
        return self.operation(op, operands)

    def operation(self, op: str, operands: list[Code]) -> Code:
        if op in INFIX:
            return infix(operands[0], INFIX[op][0], operands[1], INFIX[op][1])
        if op in ("neg", "not"):
            return Code(("-" if op == "neg" else "not ") + operands[0].within(0), LOOSEST)
        return call(op, *operands)


def _literal(expr: Expr) -> Code:
    if expr.is_float:
        is_short = math.isfinite(expr.number) and float(expr.dtype.type(f"{expr.number:.7g}")) == expr.number
        return Code(f"{expr.dtype.name}({float(f'{expr.number:.7g}') if is_short else expr.number!r})")
    return Code(repr(expr.number), PRODUCT if expr.number < 0 else 0)


def _cast(expr: Expr, code: Code) -> Code:
    (value,) = expr.args
    if expr.op == "bitcast":
        if expr.is_float:
            return call("bitcast", call(f"int{8 * expr.dtype.itemsize}", code), Code(expr.dtype.name))
        return call("bitcast", code, Code(expr.dtype.name))
    if value.is_integer and expr.is_integer:
        return code
    # Vector units convert between floats and int32, and few between floats and int64.
    if (value.is_integer and value.dtype != INT64) or (
        value.is_float and expr.is_integer and expr.dtype != INT64
    ):
        code = call("int32", code)
    return call(expr.dtype.name if expr.is_float else "int64", code)


def _narrowed(expr: Expr, operands: list[Code]) -> list[Code]:
    exprs = (*expr.args, expr)
    low, high = min(e.low for e in exprs), max(e.high for e in exprs)
    dtype = narrowest(low, high)
    # A quotient is worked out in its operands' type, and traps if it does not fit, as -128 / -1 does not.
    if expr.op != "quotient" and (dtype == INT64 or not expr.loops):
        return operands
    pairs = zip(expr.args, operands, strict=True)
    return [
        code if arg.op == "load" and arg.args[0] is ex.TRUE and arg.dtype == dtype else call(dtype.name, code)
        for arg, code in pairs
    ]

"""Prints a Procedure's Python for the CPU or as CUDA C++. `language/procedures.py` says what it may hold."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gpuvision.backends.common.writer import (
    ATOM,
    COMPARISON,
    INFIX,
    LOOSEST,
    Code,
    Writer,
    call,
    infix,
)
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import FLOAT64, INT64, Buffer, limits
from gpuvision.graph.nodes import Procedure

PYTHON = {
    **{"while": "while {}:", "for": "for {0} in range({1}, {2}):", "else": "else:", "jump": "{}"},
    **{"choice": "{1} if {0} else {2}", "And": "and", "Or": "or", "Not": "not ", "USub": "-"},
    **{"int": "int64", "float": "float64"},
}
CPP = {
    **{"while": "while ({}) {{", "for": "for (i64 {0} = {1}, {0}_ = {2}; {0} < {0}_; {0}++) {{"},
    **{"else": "else {", "jump": "{};", "choice": "{} ? {} : {}", "And": "&&", "Or": "||", "Not": "!"},
    **{"USub": "-", "int": "i64", "float": "double"},
}
OPERATORS = {
    **{"Mult": "mul", "Div": "div", "Add": "add", "Sub": "sub", "BitAnd": "and", "BitOr": "or"},
    **{"Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge", "Eq": "eq", "NotEq": "ne", "RShift": "shift"},
}
SYMBOLS = {name: INFIX[op] for name, op in OPERATORS.items()} | {"LShift": ("<<", LOOSEST)}
# Spelled out, because C's own treat NaN and -0.0 otherwise than Python's.
BUILT_IN = """
def min(a, b): return b if b < a else a
def max(a, b): return b if b > a else a
def abs(a): return a if a > 0 else 0 - a
"""


class Number(NamedTuple):
    code: Code
    is_float: bool = False


def write_procedure(writer: Writer, node: Procedure, words: Mapping[str, str]) -> None:
    """The work of one row. The back end has opened its own loop over the rows."""
    numbers = node.indices + node.values
    codes, arrays = writer.codes(*numbers), [*(column.buffer for column in node.columns), *node.outputs]
    given = node.arguments([*numbers, *arrays])
    printer = _Printer(writer, words, {n: given[n] for n in given if n not in node.names[: len(numbers)]}, [])
    top = len(writer.lines)
    for name, number, code in zip(node.names, numbers, codes, strict=False):
        printer.assign(ast.Name(name), Number(code, number.is_float))
    printer.statements([*ast.parse(BUILT_IN).body, *node.definition.body])
    writer.lines[top:top] = printer.declarations  # a Python variable outlives the block that first sets it


@dataclass
class _Printer:
    writer: Writer
    words: Mapping[str, str]
    known: dict[str, Any]  # each name's Number, Buffer, group of buffers or inner function
    declarations: list[str]
    on_yield: Callable[[Number], None] | None = None

    def statements(self, body: Sequence[ast.stmt]) -> None:
        for statement in body:
            self.statement(statement)

    def block(self, header: str, body: Sequence[ast.stmt]) -> None:
        with self.writer.block(header):
            self.statements(body)

    def statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign([ast.Name() | ast.Subscript() as target], value):
                self.assign(target, self.number(value))
            case ast.AugAssign(target, op, value):
                self.assign(target, self.number(ast.BinOp(target, op, value)))
            case ast.If(test, body, otherwise):
                self.block(self.writer.if_header(self.number(test).code.text), body)
                if otherwise:
                    self.block(self.words["else"], otherwise)
            case ast.While(test, body, []):
                self.block(self.words["while"].format(self.number(test).code), body)
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [_] | [_, _] as ends), body, []):
                start, stop = (self.number(end).code for end in [ast.Constant(0), *ends][-2:])
                self.known[name] = counter = Number(Code(self.writer.new_name(name)))
                self.block(self.words["for"].format(counter.code, start, stop), body)
                del self.known[name]
            case ast.For(ast.Name(name) as target, ast.Call(ast.Name(generator), arguments), body, []):

                def loop_body(yielded: Number) -> None:
                    self.assign(target, yielded)
                    self.statements(body)
                    del self.known[name]

                self.inline(self.known[generator], arguments, loop_body)
            case ast.Expr(ast.Yield(ast.expr() as value)) if self.on_yield:
                self.on_yield(self.number(value))
            case ast.Break() | ast.Continue():
                self.writer.line(self.words["jump"].format(ast.unparse(statement)))
            case ast.FunctionDef(name):
                self.known[name] = statement
            case ast.Expr(ast.Call(ast.Name(name), arguments)):
                self.inline(self.known[name], arguments)
            case _:
                raise NotImplementedError(f"A procedure cannot hold `{ast.unparse(statement)}`.")

    def inline(self, function: ast.FunctionDef, arguments: Sequence[ast.expr], on_yield: Any = None) -> None:
        """As in Python, the names that a function sets are its own."""
        own = {n.id for n in ast.walk(function) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        own |= {parameter.arg for parameter in function.args.args}
        inner = replace(self, known={n: self.known[n] for n in self.known.keys() - own}, on_yield=on_yield)
        for parameter, argument in zip(function.args.args, map(self.number, arguments), strict=True):
            if isinstance(argument, Number):
                inner.assign(ast.Name(parameter.arg), argument)
            else:
                inner.known[parameter.arg] = argument
        inner.statements(function.body)

    def assign(self, target: ast.expr, value: Number) -> None:
        if isinstance(target, ast.Name) and target.id not in self.known:
            name, dtype = self.writer.new_name(target.id), FLOAT64 if value.is_float else INT64
            like = ex.variable(name, Buffer(name, dtype, (), *limits(dtype)))
            self.declarations.append(self.writer.declaration(name, like, "0.0" if value.is_float else "0"))
            self.known[target.id] = Number(Code(name), value.is_float)
        place = self.place(target)
        if value.is_float and not place.is_float:
            raise NotImplementedError(f"`{ast.unparse(target)}` is a whole number, and cannot take a float.")
        self.writer.line(self.writer.assignment(place.code.text, value.code.text))

    def place(self, target: Any) -> Number:
        if isinstance(target, ast.Name):
            return self.known[target.id]
        buffer: Any = self.number(target.value)
        at = self.number(target.slice)
        return Number(Code(f"{self.writer.name(buffer)}[{at.code}]"), buffer.dtype.kind == "f")

    def widened(self, number: Number, is_float: bool) -> Number:
        return Number(call(self.words["float" if is_float else "int"], number.code), is_float)

    def number(self, formula: ast.expr) -> Number:
        match formula:
            case ast.Constant(bool() | int() | float() as value):
                constant = ex.const(value, FLOAT64 if isinstance(value, float) else None)
                return Number(self.writer.spell(constant, []), constant.is_float)
            case ast.Name(name):
                return self.known[name]
            case ast.Attribute(ast.Name(group), member):
                return getattr(self.known[group], member)
            case ast.Subscript():
                element = self.place(formula)
                return self.widened(element, element.is_float)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op).__name__ in SYMBOLS
            ):
                a, b, (symbol, binding) = self.number(left), self.number(right), SYMBOLS[type(op).__name__]
                a = self.widened(a, symbol == "/") if symbol in ("/", "<<") else a
                is_float = binding != COMPARISON and (a.is_float or b.is_float)
                return Number(infix(a.code, symbol, b.code, binding), is_float)
            case ast.BoolOp(op, operands):
                tests = (self.number(operand).code.within(COMPARISON) for operand in operands)
                return Number(Code(f" {self.words[type(op).__name__]} ".join(tests), LOOSEST))
            case ast.UnaryOp(ast.Not() | ast.USub() as op, operand):
                a = self.number(operand)
                return a._replace(code=Code(self.words[type(op).__name__] + a.code.within(ATOM), LOOSEST))
            case ast.IfExp(test, if_true, if_false):
                parts = [self.number(part) for part in (test, if_true, if_false)]
                text = self.words["choice"].format(*(part.code.within(COMPARISON) for part in parts))
                return Number(Code(text, LOOSEST), parts[1].is_float or parts[2].is_float)
            case ast.Call(ast.Name("int" | "float" as name), [operand]):
                return self.widened(self.number(operand), name == "float")
            case ast.Call(ast.Name("sqrt"), [operand]):
                return Number(call("sqrt", self.widened(self.number(operand), True).code), True)
            case ast.Call(ast.Name(name), arguments):
                (returned,), parameters = self.known[name].body, self.known[name].args.args
                given = {p.arg: self.number(a) for p, a in zip(parameters, arguments, strict=True)}
                return replace(self, known=self.known | given).number(returned.value)
        raise NotImplementedError(f"A procedure cannot hold `{ast.unparse(formula)}`.")

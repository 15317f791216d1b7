"""Prints a Procedure's Python as CUDA C++, line for line. `language/procedures.py` says what it may hold.

Each function becomes a lambda, and C++ works out the types. Every number starts out 64 bits wide.
"""

import ast
from collections.abc import Sequence
from types import SimpleNamespace

from gpuvision.backends.common.writer import ATOM, COMPARISON, INFIX, LOOSEST, Code, call, infix
from gpuvision.backends.cuda.dialect import CudaWriter
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import FLOAT64
from gpuvision.graph.names import KEYWORDS
from gpuvision.graph.nodes import Procedure

OPERATORS = {
    **{"Mult": "mul", "Div": "div", "Add": "add", "Sub": "sub", "BitAnd": "and", "BitOr": "or"},
    **{"Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge", "Eq": "eq", "NotEq": "ne", "RShift": "shift"},
}
SYMBOLS = {name: INFIX[op] for name, op in OPERATORS.items()} | {"LShift": ("<<", LOOSEST)}
BUILT_IN = {
    "int": "i64",
    "float": "double",
    "min": "lesser",
    "max": "greater",
    "abs": "magnitude",
    "sqrt": "square_root",
}

Declared = frozenset[str]  # the function's own variables that C++ can see at this point


def write_procedure(writer: CudaWriter, node: Procedure) -> None:
    """The work of one row. The loop over the rows is open."""
    numbers, given = [f"widened({code})" for code in writer.write(*node.indices, *node.values)], []
    for name, argument in node.arguments([*numbers, *map(writer.name, node.arrays)]).items():
        if isinstance(argument, SimpleNamespace):
            with writer.block("struct {"):
                writer.lines.extend(f"decltype({b}) {_safe(member)};" for member, b in vars(argument).items())
            columns, argument = ", ".join(vars(argument).values()), writer.new_name(f"{name} columns")
            writer.lines[-1] += f" {argument}{{{columns}}};"
        given.append(argument)
    _statement(writer, node.definition, frozenset())
    writer.line(f"{node.definition.name}({', '.join(given)});")


def _block(
    writer: CudaWriter, header: str, body: Sequence[ast.stmt], declared: Declared, end: str = ""
) -> None:
    with writer.block(f"{header} {{"):
        for statement in body:
            declared = _statement(writer, statement, declared)
    writer.lines[-1] += end


def _statement(writer: CudaWriter, statement: ast.stmt, declared: Declared) -> Declared:
    def text(formula: ast.expr) -> str:
        return _formula(writer, formula).text

    match statement:
        case ast.Assign([ast.Name(name)], value) if name not in declared:
            writer.line(f"auto {_safe(name)} = {text(value)};")
            return declared | {name}
        case ast.Assign([ast.Name() | ast.Subscript() as target], value):
            writer.line(f"{text(target)} = {text(value)};")
        case ast.AugAssign(target, op, value) if type(op).__name__ in SYMBOLS:
            writer.line(f"{text(target)} {SYMBOLS[type(op).__name__][0]}= {text(value)};")
        case ast.If(test, body, otherwise):
            _block(writer, f"if ({text(test)})", body, declared)
            if otherwise:
                _block(writer, "else", otherwise, declared)
        case ast.While(test, body, []):
            _block(writer, f"while ({text(test)})", body, declared)
        case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [_] | [_, _] as ends), body, []):
            k, (start, stop) = _safe(name), map(text, [ast.Constant(0), *ends][-2:])
            _block(writer, f"for (i64 {k} = {start}, {k}_end = {stop}; {k} < {k}_end; {k}++)", body, declared)
        case ast.For(ast.Name(name), ast.Call(generator, arguments), body, []):
            given = ", ".join([*map(text, arguments), f"[&](auto {_safe(name)})"])
            _block(writer, f"{text(generator)}({given}", body, declared | {name}, ");")
        case ast.FunctionDef(name, ast.arguments(args=arguments), body):
            names = [each.arg for each in arguments]
            names += ["yield"] if any(isinstance(n, ast.Yield) for n in _own_nodes(statement)) else []
            header = f"auto {_safe(name)} = [&]({', '.join(f'auto {_safe(each)}' for each in names)})"
            _block(writer, header, body, frozenset(names), ";")
        case ast.Return(ast.expr() as value):
            writer.line(f"return {text(value)};")
        case ast.Expr(value):
            writer.line(f"{text(value)};")
        case ast.Break() | ast.Continue():
            writer.line(f"{ast.unparse(statement)};")
        case _:
            raise NotImplementedError(f"A procedure cannot hold `{ast.unparse(statement)}`.")
    return declared


def _formula(writer: CudaWriter, formula: ast.expr) -> Code:
    def code(part: ast.expr) -> Code:
        return _formula(writer, part)

    match formula:
        case ast.Constant(bool() | int() | float() as value):
            if isinstance(value, float):
                return writer.spell(ex.const(value, FLOAT64), [])
            return Code(str(value).lower() if isinstance(value, bool) else f"{value}LL")
        case ast.Name(name):
            return Code(_safe(name))
        case ast.Attribute(group, member):
            return Code(f"{code(group)}.{_safe(member)}")
        case ast.Subscript(column, at, context):
            element = Code(f"{code(column)}[{code(at)}]")
            return element if isinstance(context, ast.Store) else call("widened", element)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op).__name__ in SYMBOLS:
            symbol, binding = SYMBOLS[type(op).__name__]
            return infix(code(left), symbol, code(right), binding)
        case ast.BoolOp(op, operands):
            symbol = " && " if isinstance(op, ast.And) else " || "
            return Code(symbol.join(code(operand).within(COMPARISON) for operand in operands), LOOSEST)
        case ast.UnaryOp(ast.Not() | ast.USub() as op, operand):
            return Code(("!" if isinstance(op, ast.Not) else "-") + code(operand).within(ATOM), LOOSEST)
        case ast.IfExp(test, if_true, if_false):
            parts = (code(part).within(COMPARISON) for part in (test, if_true, if_false))
            return Code("{} ? {} : {}".format(*parts), LOOSEST)
        case ast.Call(ast.Name(name), arguments, []):
            return call(BUILT_IN.get(name) or _safe(name), *map(code, arguments))
        case ast.Yield(ast.expr() as value):
            return call("yield", code(value))
    raise NotImplementedError(f"A procedure cannot hold `{ast.unparse(formula)}`.")


def _own_nodes(function: ast.FunctionDef) -> list[ast.AST]:
    return [n for each in function.body if not isinstance(each, ast.FunctionDef) for n in ast.walk(each)]


def _safe(name: str) -> str:
    return f"{name}_" if name in KEYWORDS or name in BUILT_IN.values() else name

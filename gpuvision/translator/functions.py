"""Turns a Python function into LLVM's language. It is how generated code and `kernels/*.py` are compiled.

Numba does this for far more of Python, and takes several times as long. Here there are only:

    values       numbers, vectors of them, and bare pointers: `image[k]`, with no check on `k`
    variables    each keeps the type of its first value. One that is set once is only a name for that value
    statements   =, +=, if, while, `for k in range(...)`, break, continue, return
    calls        NumPy's number types, min, max, abs, `intrinsics.py`, and functions that keep to this

What involves only Python's own values is worked out now, and a loop over a tuple of them is written out.
A function of the same source is compiled by itself, and no two of its pointers may reach the same element.
Any other is written out where it is called.
"""

import ast
import builtins
import inspect
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpuvision.translator import intrinsics
from gpuvision.translator.instructions import NUMBER, Instructions, Operand, Type, common_type, type_of

# Where a tuple keeps its items, and a NumPy array its address. Their C interfaces promise both.
TUPLE_ITEMS, ARRAY_DATA = tuple.__basicsize__, object.__basicsize__
AS_INTRINSICS = {min: intrinsics.minimum, max: intrinsics.maximum, abs: intrinsics.absolute}
IN_PYTHON = {
    **{"Add": operator.add, "Sub": operator.sub, "Mult": operator.mul, "FloorDiv": operator.floordiv},
    **{
        "Mod": operator.mod,
        "Div": operator.truediv,
        "Pow": operator.pow,
        "Eq": operator.eq,
        "Gt": operator.gt,
        "Lt": operator.lt,
    },
}

Compile = Callable[[str], str]  # takes a function, whose name is @self, and returns the name that it got


class Variable(NamedTuple):
    type: Type
    address: Operand


def definitions_in(source: str) -> dict[str, ast.FunctionDef]:
    return {each.name: each for each in ast.parse(source).body if isinstance(each, ast.FunctionDef)}


@cache
def _definitions_of(module: ModuleType) -> dict[str, ast.FunctionDef]:
    return definitions_in(inspect.getsource(module))


def translate(
    definition: ast.FunctionDef,
    kinds: Sequence[Type],
    names: Mapping[str, Any],
    compile: Compile,
    is_entry: bool,
) -> str:
    """The function's name, once compiled.

    Python calls an entry, with a tuple of all its arguments and then the numbers among them again. It takes
    each array from that tuple, which is far quicker than having ctypes pass them one by one.
    """
    code, arguments = Instructions(), [Operand(kind, f"%a{place}") for place, kind in enumerate(kinds)]
    header = [f"ptr noalias {each.text}" if each.type.is_pointer else str(each) for each in arguments]
    if is_entry:
        header = ["ptr %given", *(str(each) for each in arguments if not each.type.is_pointer)]
        for place, kind in ((place, kind) for place, kind in enumerate(kinds) if kind.is_pointer):
            array = _pointer_in(code, Operand(kind, "%given"), TUPLE_ITEMS + place * tuple.__itemsize__)
            arguments[place] = _pointer_in(code, array, ARRAY_DATA)
    returned = _Function(code, names, compile).run(definition, arguments)
    end = f"ret {code.convert(0 if returned is None else returned, NUMBER)}"
    body = "\n".join([*code.variables, *code.lines, end])
    return compile(
        "\n".join([*code.declarations, f"define i64 @self({', '.join(header)}) nounwind {{\n{body}\n}}"])
    )


def _pointer_in(code: Instructions, python_object: Operand, offset: int) -> Operand:
    return code.load(python_object.type, intrinsics.view.write(code, python_object, offset, np.uint8))


@dataclass
class _Function:
    code: Instructions
    outside: Mapping[str, Any]
    compile: Compile
    known: dict[str, Any] = field(default_factory=dict)
    loops: list[tuple[str, str]] = field(default_factory=list)  # where `continue` and `break` go

    def run(self, definition: ast.FunctionDef, arguments: Sequence[Any]) -> Any:
        parameters = [parameter.arg for parameter in definition.args.args]
        self.times_set = Counter([*parameters, *_names_set(definition.body)])
        for name, argument in zip(parameters, arguments, strict=True):
            self.set(name, argument)
        self.end = self.code.label()
        self.statements(definition.body)
        self.code.jump(self.end, self.end)
        return self.get("return") if "return" in self.known else None

    def get(self, name: str) -> Any:
        found = next(scope[name] for scope in (self.known, self.outside, vars(builtins)) if name in scope)
        return self.code.load(*found) if isinstance(found, Variable) else found

    def set(self, name: str, value: Any) -> None:
        if self.times_set[name] == 1:
            self.known[name] = value
            return
        if not isinstance(self.known.get(name), Variable):
            self.known[name] = Variable(type_of(value), self.code.variable(type_of(value)))
        self.code.store(value, *self.known[name])

    def statements(self, body: Sequence[ast.stmt]) -> None:
        for statement in body:
            self.statement(statement)

    def statement(self, statement: ast.stmt) -> None:
        code = self.code
        match statement:
            case ast.Assign([target], value):
                self.assign(target, self.value(value))
            case ast.AugAssign(target, op, value):
                self.assign(target, self.value(ast.BinOp(target, op, value)))
            case ast.Expr(value):
                self.value(value)
            case ast.If(test, body, otherwise):
                second, end = code.label(), code.label()
                code.branch(self.value(test), code.label(), second)
                self.statements(body)
                code.jump(end, second)
                self.statements(otherwise)
                code.jump(end, end)
            case ast.While(test, body, []):
                self.loop(lambda: self.value(test), body, lambda: None)
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), ends), body, []):
                self.count(name, [*map(self.value, ends)], body)
            case ast.For(ast.Name(name), items, body, []):
                for item in self.value(items):
                    self.known[name] = item
                    self.statements(body)
            case ast.Continue() | ast.Break():
                code.jump(self.loops[-1][isinstance(statement, ast.Break)])
            case ast.Return(value):
                if value:
                    self.set("return", self.value(value))
                code.jump(self.end)
            case ast.Pass():
                pass
            case _:
                raise NotImplementedError(f"Compiled code cannot hold `{ast.unparse(statement)}`.")

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.set(name, value)
            case ast.Subscript(array, offset):
                address = self.code.address(self.value(array), self.value(offset))
                self.code.store(value, Type(address.type.dtype, type_of(value).lanes), address)
            case ast.Tuple(targets):
                for pair in zip(targets, value, strict=True):
                    self.assign(*pair)

    def loop(self, goes_on: Callable[[], Any], body: Sequence[ast.stmt], step: Callable[[], None]) -> None:
        code = self.code
        top, again, end = code.label(), code.label(), code.label()
        code.jump(top, top)
        code.branch(goes_on(), code.label(), end)
        self.loops.append((again, end))
        self.statements(body)
        self.loops.pop()
        code.jump(again, again)
        step()
        code.jump(top, end)

    def count(self, name: str, ends: list[Any], body: Sequence[ast.stmt]) -> None:
        """`for name in range(...)`, whose step is above 0."""
        code, (start, stop, step) = self.code, [0, *ends, 1] if len(ends) == 1 else [*ends, 1][:3]
        counter = Variable(NUMBER, code.variable(NUMBER))
        code.store(start, *counter)

        def goes_on() -> Operand:
            self.known[name] = code.load(*counter)
            return code.compare("Lt", self.known[name], stop)

        self.loop(goes_on, body, lambda: code.store(code.binary("Add", code.load(*counter), step), *counter))

    def value(self, formula: ast.expr) -> Any:
        code = self.code
        match formula:
            case ast.Name(name):
                return self.get(name)
            case ast.Constant(constant):
                return constant
            case ast.Subscript(array, offset):
                address = code.address(self.value(array), self.value(offset))
                return code.load(Type(address.type.dtype), address)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                a, b, kind = self.value(left), self.value(right), type(op).__name__
                if kind in IN_PYTHON and not isinstance(a, Operand) and not isinstance(b, Operand):
                    return IN_PYTHON[kind](a, b)
                return (code.binary if isinstance(formula, ast.BinOp) else code.compare)(kind, a, b)
            case ast.Call(function, arguments, []):
                return self.call(self.value(function), [*map(self.value, arguments)])
            case ast.UnaryOp(ast.USub(), operand):
                if not isinstance(a := self.value(operand), Operand):
                    return -a
                return (
                    code.emit(a.type, f"fneg {a}") if a.type.dtype.kind == "f" else code.binary("Sub", 0, a)
                )
            case ast.UnaryOp(ast.Not(), operand):
                return code.binary("BitXor", self.call(bool, [self.value(operand)]), True)
            case ast.BoolOp(op, [first, *others]):
                rest = ast.BoolOp(op, others) if others else ast.Constant(isinstance(op, ast.And))
                ways = (rest, ast.Constant(False)) if isinstance(op, ast.And) else (ast.Constant(True), rest)
                return self.choice(first, *ways)
            case ast.IfExp(test, if_true, if_false):
                return self.choice(test, if_true, if_false)
            case ast.Attribute(module, name):
                return getattr(self.value(module), name)
            case ast.Tuple(items):
                return [*map(self.value, items)]
        raise NotImplementedError(f"Compiled code cannot hold `{ast.unparse(formula)}`.")

    def choice(self, test: ast.expr, if_true: ast.expr, if_false: ast.expr) -> Operand:
        """Only one side is worked out. Each is stored later, once the type of both is known."""
        code = self.code
        second, keep_a, keep_b, end = (code.label() for _ in range(4))
        code.branch(self.value(test), code.label(), second)
        a = self.value(if_true)
        code.jump(keep_a, second)
        b = self.value(if_false)
        code.jump(keep_b, keep_a)
        chosen = Variable(kind := common_type(a, b), code.variable(kind))
        for side, following in ((a, keep_b), (b, end)):
            code.store(side, *chosen)
            code.jump(end, following)
        return code.load(*chosen)

    def call(self, function: Any, arguments: list[Any]) -> Any:
        code, function = self.code, AS_INTRINSICS.get(function, function)
        if function in (range, tuple) or inspect.isbuiltin(function):
            return function(*arguments)
        if isinstance(function, type):
            return code.convert(arguments[0], Type(np.dtype(function), type_of(arguments[0]).lanes))
        if isinstance(function, intrinsics.Intrinsic):
            return function.write(code, *arguments)
        if isinstance(function, ast.FunctionDef):
            kinds = [argument.type for argument in arguments]
            return code.call(
                NUMBER, translate(function, kinds, self.outside, self.compile, False), *arguments
            )
        return _Function(code, function.__globals__, self.compile).run(definition_of(function), arguments)


def definition_of(function: Any) -> ast.FunctionDef:
    return _definitions_of(inspect.getmodule(function))[function.__name__]


def _names_set(body: Sequence[ast.stmt]) -> list[str]:
    """Each name, as often as a statement sets it."""
    names = []
    for statement in body:
        match statement:
            case ast.Assign([ast.Name(name)]) | ast.AugAssign(ast.Name(name)):
                names.append(name)
            case ast.Assign([ast.Tuple(targets)]):
                names += [target.id for target in targets if isinstance(target, ast.Name)]
            case ast.Return():
                names.append("return")
            case ast.If() | ast.While() | ast.For():
                names += _names_set(statement.body + statement.orelse)
    return names

"""Turns a Python function into LLVM's language. It is how generated code and `kernels/*.py` are compiled.

Numba does this for far more of Python, and takes several times as long. Here there are only:

    values       numbers, vectors of them, and bare pointers: `image[k]`
    variables    each keeps the kind of its first value. One that is set once is only a name for that value
    statements   =, +=, if, while, for, break, continue, return, and an inner def
    loops        over `range(...)` with a fixed step, a fixed tuple, or an inner generator
    calls        NumPy's number types, min, max, abs, `intrinsics.py`, and functions that keep to this

It gives Python's answer, or refuses and names the line. As in C, nothing is checked as it runs: an index must
lie in its array, a whole number must fit in 64 bits, and a divisor must not be 0.

What involves only Python's own values is worked out now, and a loop over a tuple of them is written out.
A function of the same source is compiled by itself, and no two of its pointers may reach the same element.
Any other is written out where it is called.
"""

from __future__ import annotations

import ast
import builtins
import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from gpuvision.translator import intrinsics, operators
from gpuvision.translator.instructions import NUMBER, Instructions, Operand, Type, common_type, type_of

# Where a tuple keeps its items, and a NumPy array its address. Their C interfaces promise both.
TUPLE_ITEMS, ARRAY_DATA = tuple.__basicsize__, object.__basicsize__
AS_INTRINSICS = {min: intrinsics.minimum, max: intrinsics.maximum, abs: intrinsics.absolute}

Compile = Callable[[str], str]  # takes a function, whose name is @self, and returns the name that it got


class Refused(NotImplementedError):
    """The function holds something that compiled code would not do as Python does."""


class Variable(NamedTuple):
    bit: int  # in `Instructions.assigned`
    value: Any  # or if it is set more than once, the address where it lives
    type: Type | None = None  # of what is at that address


class Inner(NamedTuple):
    definition: ast.FunctionDef
    parent: _Function


def definitions_in(source: str) -> dict[str, ast.FunctionDef]:
    return {each.name: each for each in ast.parse(source).body if isinstance(each, ast.FunctionDef)}


@cache
def _definitions_of(module: ModuleType) -> dict[str, ast.FunctionDef]:
    return definitions_in(inspect.getsource(module))


def definition_of(function: Any) -> ast.FunctionDef:
    return _definitions_of(inspect.getmodule(function))[function.__qualname__]


def translate(
    definition: ast.FunctionDef,
    kinds: Sequence[Type],
    names: Mapping[str, Any],
    compile: Compile,
    is_entry: bool,
) -> str:
    """The function's name, once compiled. It returns a whole number, which is 0 for None.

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
    returned = _Function(definition, code, names, compile, returns=NUMBER).run(arguments)
    end = f"ret {code.convert(0 if returned is None else returned, NUMBER)}"
    body = "\n".join([*code.variables, *code.lines, end])
    return compile(
        "\n".join([*code.declarations, f"define i64 @self({', '.join(header)}) nounwind {{\n{body}\n}}"])
    )


def _pointer_in(code: Instructions, python_object: Operand, offset: int) -> Operand:
    return code.load(python_object.type, intrinsics.view.write(code, python_object, offset, np.uint8))


@dataclass
class _Function:
    definition: ast.FunctionDef
    code: Instructions
    outside: Mapping[str, Any]
    compile: Compile
    returns: Type | None = None  # if it is fixed
    parent: _Function | None = None  # of an inner function
    on_yield: Callable[[Any], None] | None = None
    known: dict[str, Variable] = field(default_factory=dict)
    loops: list[tuple[str, str]] = field(default_factory=list)  # where `continue` and `break` go

    def run(self, arguments: Sequence[Any]) -> Any:
        name, body = self.definition.name, self.definition.body
        parameters = [each.arg for each in ast.walk(self.definition.args) if isinstance(each, ast.arg)]
        if self.definition.decorator_list or not len(arguments) == len(self.definition.args.args) == len(
            parameters
        ):
            raise Refused(f"Line {self.definition.lineno}: {name} must be given each argument, and be plain.")
        self.times_set, self.end = Counter([*parameters, *_names_set(body)]), self.code.label()
        for parameter, argument in zip(parameters, arguments, strict=True):
            self.set(parameter, argument)
        self.statements(body)
        self.code.jump(self.end, self.end)
        if "return" in self.known and not self.code.assigned & self.known["return"].bit:
            raise Refused(f"Line {self.definition.lineno}: {name} returns a value on only some of its paths.")
        return self.get("return") if "return" in self.known else None

    def get(self, name: str) -> Any:
        if name in self.times_set:
            if name not in self.known or not self.code.assigned & self.known[name].bit:
                raise NameError(f"`{name}` may have no value here. Set it before the `if` or the loop")
            _, value, kind = self.known[name]
            return self.code.load(kind, value) if kind else value
        if self.parent:
            return self.parent.get(name)
        if name not in self.outside and not hasattr(builtins, name):
            raise NameError(f"there is no `{name}`")
        return self.outside.get(name, getattr(builtins, name, None))

    def set(self, name: str, value: Any) -> None:
        code = self.code
        if self.times_set[name] == 1:
            self.known[name] = Variable(code.new_bit(), value)
        elif name not in self.known:
            kind = type_of(value).widened
            self.known[name] = Variable(code.new_bit(), code.variable(kind), kind)
        bit, address, held = self.known[name]
        if held:
            held.check_holds(value)
            code.store(value, held, address)
        code.assigned |= bit

    def statements(self, body: Sequence[ast.stmt]) -> None:
        for statement in body:
            try:
                self.statement(statement)
            except (NameError, TypeError, ValueError, AttributeError, LookupError, ArithmeticError) as cause:
                where, text = f"Line {statement.lineno}, in {self.definition.name}", ast.unparse(statement)
                raise Refused(f"{where}: `{text.splitlines()[0]}` cannot be compiled: {cause}.") from cause
            except RecursionError:
                raise Refused(f"Line {statement.lineno}: {self.definition.name} calls itself.") from None

    def statement(self, statement: ast.stmt) -> None:
        code = self.code
        match statement:
            case ast.Assign([target], value):
                self.assign(target, self.value(value))
            case ast.AugAssign(ast.Subscript() as target, op, value):
                kind = Type((address := self.address(target)).type.dtype)
                code.store(
                    operators.apply(code, op, code.load(kind, address), self.value(value)), kind, address
                )
            case ast.AugAssign(target, op, value):
                self.assign(target, self.value(ast.BinOp(target, op, value)))
            case ast.Expr(ast.Yield(ast.expr() as value)) if self.on_yield:
                self.on_yield(self.value(value))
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
                top, end = code.label(), code.label()
                code.jump(top, top)
                code.branch(self.value(test), code.label(), end)
                self.loop_body(body, end)
                code.jump(top, end)
            case ast.For(ast.Name(name), items, body, []):
                self.for_loop(name, items, body)
            case ast.Continue() | ast.Break():
                code.jump(self.loops[-1][isinstance(statement, ast.Break)])
            case ast.Return(value):
                if value and self.returns:
                    self.returns.check_holds(returned := self.value(value))
                    self.set("return", code.convert(returned, self.returns))
                elif value:
                    self.set("return", self.value(value))
                code.jump(self.end)
            case ast.FunctionDef(name):
                self.set(name, Inner(statement, self))
            case ast.Pass():
                pass
            case _:
                raise TypeError("compiled code has no such statement")

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.set(name, value)
            case ast.Subscript():
                address = self.address(target)
                self.code.store(value, Type(address.type.dtype, type_of(value).lanes), address)
            case ast.Tuple(targets):
                for pair in zip(targets, value, strict=True):
                    self.assign(*pair)
            case _:
                raise TypeError("only variables and elements can be set")

    def address(self, element: ast.Subscript) -> Operand:
        array, offset = self.value(element.value), self.value(element.slice)
        if not type_of(array).is_pointer or (isinstance(offset, int) and offset < 0):
            raise TypeError("only a pointer takes an index, which counts from its start")
        return self.code.address(array, offset)

    def loop_body(self, body: Sequence[ast.stmt], end: str) -> None:
        self.loops.append((again := self.code.label(), end))
        self.statements(body)
        self.loops.pop()
        self.code.jump(again, again)

    def for_loop(self, name: str, items: ast.expr, body: Sequence[ast.stmt]) -> None:
        end, own = self.code.label(), [each for each in _names_set(body) if self.times_set[each] == 1]

        def take(item: Any) -> None:
            for each in own:  # the body may be written several times, and each has its own
                self.known.pop(each, None)
            self.set(name, item)
            self.loop_body(body, end)

        function = self.value(items.func) if isinstance(items, ast.Call) and not items.keywords else None
        if isinstance(items, ast.Call) and function is range:
            self.count([*map(self.value, items.args)], take, end)
        elif isinstance(items, ast.Call) and isinstance(function, Inner):
            if self.inline(function, [*map(self.value, items.args)], take) is not None:
                raise TypeError("a function that is looped over must yield its items")
        else:
            for item in self.value(items):
                take(item)
        self.code.jump(end, end)

    def count(self, ends: list[Any], take: Callable[[Operand], None], end: str) -> None:
        code, (start, stop, step) = self.code, {1: [0, *ends, 1], 2: [*ends, 1]}.get(len(ends), ends)
        if not isinstance(step, int) or not step:
            raise ValueError("a range's step must be a fixed whole number other than 0")
        NUMBER.check_holds(start, stop)
        counter, top = code.variable(NUMBER), code.label()
        code.store(start, NUMBER, counter)
        code.jump(top, top)
        code.branch(
            code.compare("Lt" if step > 0 else "Gt", at := code.load(NUMBER, counter), stop),
            code.label(),
            end,
        )
        take(at)
        code.store(code.binary("Add", at, step), NUMBER, counter)
        code.jump(top)

    def value(self, formula: ast.expr) -> Any:
        code = self.code
        match formula:
            case ast.Name(name):
                return self.get(name)
            case ast.Constant(constant):
                return constant
            case ast.Subscript():
                return code.load(Type((address := self.address(formula)).type.dtype), address)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return operators.apply(code, op, self.value(left), self.value(right))
            case ast.Call(function, arguments, keywords):
                if (called := self.value(function)) is SimpleNamespace:
                    return SimpleNamespace(**{str(each.arg): self.value(each.value) for each in keywords})
                if not keywords:
                    return self.call(called, [*map(self.value, arguments)])
            case ast.UnaryOp(ast.USub(), operand):
                return operators.negative(code, self.value(operand))
            case ast.UnaryOp(ast.Not(), operand):
                return code.binary("BitXor", self.call(bool, [self.value(operand)]), True)
            case ast.BoolOp(op, [left, *others]):
                first, rest = self.value(left), ast.BoolOp(op, others) if others[1:] else others[0]
                ways = lambda: first, lambda: self.value(rest)
                return self.choice(first, *(ways if isinstance(op, ast.Or) else ways[::-1]))
            case ast.IfExp(test, if_true, if_false):
                return self.choice(
                    self.value(test), lambda: self.value(if_true), lambda: self.value(if_false)
                )
            case ast.Attribute(owner, name) if not isinstance(found := self.value(owner), Operand):
                return getattr(found, name)
            case ast.Tuple(items):
                return tuple(map(self.value, items))
        raise TypeError(f"compiled code cannot hold `{ast.unparse(formula)}`")

    def choice(self, test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Operand:
        """Only one side is worked out. Each is stored later, once the type of both is known."""
        code = self.code
        second, keep_a, keep_b, end = (code.label() for _ in range(4))
        code.branch(test, code.label(), second)
        a = if_true()
        code.jump(keep_a, second)
        b = if_false()
        code.jump(keep_b, keep_a)
        chosen = code.variable(kind := common_type(a, b))
        for side, following in ((a, keep_b), (b, end)):
            code.store(side, kind, chosen)
            code.jump(end, following)
        return code.load(kind, chosen)

    def call(self, function: Any, arguments: list[Any]) -> Any:
        code = self.code
        if isinstance(function, Inner):
            return self.inline(function, arguments)
        if (function in (range, tuple) or inspect.isbuiltin(function)) and operators.is_known(arguments):
            return function(*arguments)
        if isinstance(function := AS_INTRINSICS.get(function, function), intrinsics.Intrinsic):
            return function.write(code, *arguments)
        if isinstance(function, type) and np.dtype(function).char in "?bBhHiIlLqQfd":
            (value,) = arguments
            return code.convert(value, Type(np.dtype(function), type_of(value).lanes))
        if isinstance(function, ast.FunctionDef):
            given = [code.convert(argument, type_of(argument)) for argument in arguments]
            if len(pointers := [each for each in given if each.type.is_pointer]) > len({*pointers}):
                raise ValueError("one array is passed twice")
            name = translate(function, [each.type for each in given], self.outside, self.compile, False)
            return code.call(NUMBER, name, *given)
        if not inspect.isfunction(function):
            raise TypeError(f"compiled code cannot call {function.__name__} on what is known only as it runs")
        return _Function(definition_of(function), code, function.__globals__, self.compile).run(arguments)

    def inline(
        self, function: Inner, arguments: list[Any], on_yield: Callable[[Any], None] | None = None
    ) -> Any:
        definition, parent = function
        return _Function(definition, self.code, {}, self.compile, None, parent, on_yield).run(arguments)


def _names_set(nodes: Sequence[ast.AST]) -> Iterator[str]:
    """Each name, as often as these statements set it."""
    for node in nodes:
        match node:
            case ast.Name(name, ast.Store()) | ast.FunctionDef(name):
                yield name
            case ast.Return(ast.expr()):
                yield "return"
            case ast.stmt() | ast.Tuple():
                yield from _names_set([*ast.iter_child_nodes(node)])

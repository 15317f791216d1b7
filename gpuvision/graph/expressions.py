"""Expressions: one element of a value, as a formula over loop indices.

Equal expressions are one object, so shared work is found by identity. Every integer expression knows its
range. That picks its type, proves that it cannot wrap, and removes border checks that cannot fire.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuvision.graph import primitives
from gpuvision.graph.buffers import BOOL, Axis, Buffer, Rows, limits, narrowest

READS = ("load", "vector", "gather")  # the last two are a CPU's loads of many lanes


def _operator(op: str) -> Callable[[Expr, Expr | int], Expr]:
    return lambda a, b: apply(op, a, b)


@dataclass(frozen=True, eq=False, repr=False)
class Expr:
    """`op` is a primitive, or one of:

    const   a `number`
    index   a loop variable in [args[0], args[1]); `loop` tells it from other loops
    load    an element of `buffer`; args are a guard, then one index an axis. A false guard reads 0
    fold    an inner loop whose `kind` is sum, min, max, argmin or argmax; args are the body, then the indices
    name    the variable of the generated code that has this `name`

    `a + b` is `apply("add", a, b)`, and so for the operators below. `==` asks whether two are one formula.
    """

    op: str
    args: tuple[Expr, ...]
    attribute: Any  # what the properties below give, each for its own `op`
    dtype: np.dtype
    low: int
    high: int
    loops: frozenset[int]  # the loops around it that it depends on
    reads_memory: bool

    @cached_property
    def labels(self) -> list[str]:
        """The variables that held it, or held what it was rebuilt from."""
        return []

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu"

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def magnitude(self) -> int:
        """The furthest from 0 that a whole number can be."""
        return max(-self.low, self.high)

    @property
    def number(self) -> Any:
        assert self.op == "const"
        return self.attribute

    @property
    def loop(self) -> int:
        assert self.op == "index"
        return self.attribute

    @property
    def buffer(self) -> Buffer:
        assert self.op in READS
        return self.attribute[0] if self.op == "vector" else self.attribute

    @property
    def steps(self) -> Sequence[int]:
        assert self.op == "vector"
        return self.attribute[1]

    @property
    def kind(self) -> str:
        assert self.op == "fold"
        return self.attribute

    @property
    def name(self) -> str:
        assert self.op == "name"
        return self.attribute[0]

    __add__, __sub__, __mul__ = _operator("add"), _operator("sub"), _operator("mul")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __rshift__ = _operator("shift")

    def __rsub__(self, other: int) -> Expr:
        return apply("sub", other, self)

    def __neg__(self) -> Expr:
        return apply("neg", self)


_known: weakref.WeakValueDictionary[tuple, Expr] = weakref.WeakValueDictionary()
_loop_numbers = itertools.count()


def _make(
    op: str, args: Sequence[Expr], attribute: Any, dtype: np.dtype, low: int = 0, high: int = 0
) -> Expr:
    # repr tells 0.0 from -0.0
    key = (op, *map(id, args), repr(attribute) if op == "const" else attribute, dtype)
    if (known := _known.get(key)) is not None:
        return known
    loops = frozenset[int]().union(*(arg.loops for arg in args))
    if op == "index":
        loops |= {attribute}
    elif op == "fold":
        loops -= {arg.loop for arg in args[1:]}
    if dtype == BOOL and op != "const":
        low, high = 0, 1
    reads_memory = op in READS or any(arg.reads_memory for arg in args)
    return _known.setdefault(key, Expr(op, tuple(args), attribute, dtype, low, high, loops, reads_memory))


def const(number: Any, dtype: np.dtype | None = None) -> Expr:
    if dtype is not None and dtype.kind == "f":
        with np.errstate(over="ignore"):
            return _make("const", (), float(dtype.type(number)), dtype)
    number = bool(number) if dtype is not None and dtype == BOOL else int(number)
    return _make("const", (), number, narrowest(number, number) if dtype is None else dtype, number, number)


TRUE, FALSE = const(True, BOOL), const(False, BOOL)


def index(start: Expr | int, stop: Expr | int, loop: int | None = None) -> Expr:
    start, stop = _as_expr(start), _as_expr(stop)
    high = max(stop.high - 1, start.low)
    loop = next(_loop_numbers) if loop is None else loop
    return _make("index", (start, stop), loop, narrowest(start.low, high), start.low, high)


def is_fixed(index: Expr) -> bool:
    """Whether it takes every value from its `low` to its `high`. A loop that is empty does not."""
    start, stop = index.args
    return start.op == stop.op == "const" and start.number < stop.number


def variable(name: str, like: Expr | Buffer, indices: Sequence[Expr] = ()) -> Expr:
    """A variable with the type and range of `like`, which changes as `indices` do."""
    return _make("name", indices, (name, like.low, like.high), like.dtype, like.low, like.high)


def like(expr: Expr, op: str, args: Sequence[Expr], attribute: Any) -> Expr:
    """An operation that only one back end knows, with the type and range of `expr`."""
    return _make(op, args, attribute, expr.dtype, expr.low, expr.high)


def length(axis: Axis) -> Expr:
    return load(axis.count) if isinstance(axis, Rows) else const(axis)


def own_indices(axes: Sequence[Axis]) -> tuple[Expr, ...]:
    """A value's indices are numbered from its last axis, so values broadcast as NumPy's do."""
    return tuple(index(0, length(axis), place - len(axes)) for place, axis in enumerate(axes))


def load(buffer: Buffer, indices: Sequence[Expr] = ()) -> Expr:
    """One element. The indices lie within the buffer's shape; rows past a table's end read as 0."""
    if buffer.values is not None and all(at.op == "const" for at in indices):
        return const(buffer.values[tuple(at.number for at in indices)], buffer.dtype)
    guard = TRUE
    for at, axis in zip(indices, buffer.axes, strict=True):
        if isinstance(axis, Rows):
            guard = guard & is_inside(at, axis)
    low, high = (buffer.low, buffer.high) if guard is TRUE else (min(buffer.low, 0), max(buffer.high, 0))
    return _make("load", (guard, *indices), buffer, buffer.dtype, low, high)


def is_inside(at: Expr, axis: Axis) -> Expr:
    below_end = TRUE if at.op == "index" and at.args[1] is length(axis) else apply("lt", at, length(axis))
    return apply("ge", at, 0) & below_end


def mirror(at: Expr, size: int) -> Expr:
    """Reflect an index into an axis without repeating the edge, as OpenCV does: 2 1 | 0 1 2 3 | 2 1."""
    if size == 1:
        return const(0)
    if at.low < 1 - size or at.high > 2 * size - 2:
        at = apply("abs", apply("remainder", at, 2 * size - 2))
    return apply("mirror", at, size)


def clamped(value: Expr, low: int, high: int) -> Expr:
    """Where every value that occurs is in this range already, this only tells the compiler so."""
    return apply("min", apply("max", value, low), high)


def flat_offset(indices: Sequence[Expr], shape: Sequence[int]) -> Expr:
    offset = const(0)
    for at, size in zip(indices, shape, strict=True):
        offset = offset * size + at
    return offset


def fold(kind: str, body: Expr, indices: Sequence[Expr]) -> Expr:
    """An inner loop in index order. Over nothing, an integer min or max gives its range's far end."""
    if kind in ("argmin", "argmax"):
        low, high = -1, fold_position(indices).high
    elif body.is_float:
        return _make("fold", (body, *indices), kind, body.dtype)
    elif kind == "sum":
        low, high = sum_range(body, indices)
    else:
        low, high = body.low, body.high
    return _make("fold", (body, *indices), kind, narrowest(low, high), low, high)


def sum_range(term: Expr, indices: Sequence[Expr]) -> tuple[int, int]:
    """Bounds on an integer's sum over these loops, or over any part of them."""
    count, total = math.prod(at.high - at.low + 1 for at in indices), greatest_total(term, indices)
    return max(min(term.low, 0) * count, -total), min(max(term.high, 0) * count, total)


def greatest_total(term: Expr, indices: Sequence[Expr]) -> int:
    """A bound on the sum of an integer's sizes. Every region could fill the frame, but not all at once."""
    count, totals = math.prod(at.high - at.low + 1 for at in indices), dict[Expr, int]()

    def never_repeats(at: Expr) -> bool:
        return [at] == list(indices) or (
            at.op == "load" and at.buffer.is_distinct and never_repeats(at.args[1])
        )

    for expr in walk([term], lambda expr: expr.args if expr.is_integer and expr.op != "fold" else ()):
        bound, parts = count * expr.magnitude, [totals.get(arg, 0) for arg in expr.args]
        if expr.op == "load" and expr.buffer.total is not None and len(expr.args) == 2:
            bound = min(bound, expr.buffer.total) if never_repeats(expr.args[1]) else bound
        elif expr.is_integer and expr.op in ("add", "sub", "neg", "abs", "min", "max", "where", "shift"):
            bound = min(bound, sum(parts))
        elif expr.is_integer and expr.op == "mul":
            bound = min(bound, parts[0] * expr.args[1].magnitude, parts[1] * expr.args[0].magnitude)
        totals[expr] = bound
    return totals[term]


def fold_position(indices: Sequence[Expr]) -> Expr:
    """What argmin and argmax report: the element's number in raster order."""
    return flat_offset(indices, [at.high + 1 for at in indices])


def cast(value: Expr, dtype: np.dtype, op: str = "cast") -> Expr:
    """Convert a value that fits in `dtype`, or with op="bitcast" reinterpret its bits."""
    if value.dtype == dtype:
        return value
    if value.op == "const":
        return const(primitives.compute(op, [value.number], dtype), dtype)
    low, high = limits(dtype) if value.is_float or dtype.kind == "f" else (value.low, value.high)
    return _make(op, (value,), None, dtype, low, high)


def apply(op: str, *operands: Expr | int) -> Expr:
    """A primitive. Its operands are all integers, all masks, or floats of one type."""
    args = [_as_expr(operand) for operand in operands]
    if (simpler := _simplify(op, args)) is not None:
        return simpler
    dtype, low, high = args[-1].dtype, 0, 0
    if op in primitives.COMPARISONS:
        dtype = BOOL
    elif args[-1].is_integer:
        low, high = primitives.integer_range(op, *((arg.low, arg.high) for arg in args))
        if op == "mul" and args[0] is args[1]:
            low = max(low, 0)
        dtype = narrowest(low, high)
        if low == high:
            return const(low)
    if all(arg.op == "const" for arg in args):
        numbers = [primitives.working_type(arg.dtype).type(arg.number) for arg in args]
        return const(primitives.compute(op, numbers, dtype), None if dtype.kind in "iu" else dtype)
    return _make(op, args, None, dtype, low, high)


def _simplify(op: str, args: list[Expr]) -> Expr | None:
    """Identities that hold exactly. Floats have almost none: x + 0 changes -0.0, and x * 0 keeps NaN."""
    a, b = args[0], args[-1]
    if op == "where":
        return args[1] if a is TRUE or args[1] is b else b if a is FALSE else None
    if a.is_float:
        return a if op in ("mul", "div") and b.op == "const" and b.number == 1 else None
    if op in primitives.COMPARISONS:
        outcome = primitives.decided(op, (a.low, a.high), (b.low, b.high))
        return None if outcome is None else const(outcome, BOOL)
    if op in ("add", "mul", "and", "or", "xor") and a.op == "const" and b.op != "const":
        return apply(op, b, a)
    if a.dtype == BOOL and len(args) == 2 and b.op == "const":
        if op == "xor":
            return apply("not", a) if b.number else a
        return a if b.number == (op == "and") else b
    if op in ("min", "max") and (a.high <= b.low or b.high <= a.low):
        return a if (a.high <= b.low) == (op == "min") else b
    if op == "abs" and a.low >= 0:
        return a
    if op in ("mirror", "remainder") and a.low >= 0 and a.high < b.low:
        return a
    return _simplify_with_constant(op, a, b.number) if len(args) == 2 and b.op == "const" else None


def _simplify_with_constant(op: str, a: Expr, number: int) -> Expr | None:
    if (op, number) in (("add", 0), ("mul", 1), ("quotient", 1), ("shift", 0)):
        return a
    if op == "shift" and number > (bits := a.magnitude.bit_length()):
        return a >> bits  # C leaves a longer shift undefined
    if op == "sub":
        return a + -number
    if op == "add" and a.op == "add" and a.args[1].op == "const":
        return a.args[0] + (a.args[1].number + number)
    if (op, number) == ("shift", 1) and (pair := _as_pair(a)):
        return pair[0] + (pair[1] >> 1)
    if (op, number) == ("remainder", 2) and a.low >= 0 and (pair := _as_pair(a)):
        return const(pair[1] % 2)
    if op == "quotient" and a.low >= 0 and number > 0 and number.bit_count() == 1:
        return a >> (number.bit_length() - 1)
    return None


def _as_pair(a: Expr) -> tuple[Expr, int] | None:
    """(half, k), if `a` is `half * 2 + k`."""
    a, k = (a.args[0], a.args[1].number) if a.op == "add" and a.args[1].op == "const" else (a, 0)
    return (a.args[0], k) if a.op == "mul" and a.args[1] is const(2) else None


def _as_expr(operand: Expr | int) -> Expr:
    return operand if isinstance(operand, Expr) else const(operand)


def walk(
    roots: Iterable[Expr], children: Callable[[Expr], Sequence[Expr]] = lambda expr: expr.args
) -> Iterator[Expr]:
    """Each expression once, after its arguments. It does not recurse: a sum of 10,000 terms is deep."""
    seen = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        expr, is_ready = stack.pop()
        if is_ready:
            yield expr
        elif expr not in seen:
            seen.add(expr)
            stack.append((expr, True))
            stack.extend((child, False) for child in reversed(children(expr)))


def rebuild(expr: Expr, args: Sequence[Expr]) -> Expr:
    """The same operation on other arguments, simplified afresh."""
    if tuple(args) == expr.args:
        return expr
    new = _with_arguments(expr, args)
    # A formula that reads no buffer may belong to other pipelines too, so it stays nameless.
    if new.op == expr.op != "load" and new.reads_memory and expr.reads_memory:
        vars(new).setdefault("labels", expr.labels)
    return new


def _with_arguments(expr: Expr, args: Sequence[Expr]) -> Expr:
    match expr.op:
        case "index":
            return index(args[0], args[1], expr.loop)
        case "load":
            return load(expr.buffer, args[1:])
        case "fold":
            return fold(expr.kind, args[0], args[1:])
        case "cast" | "bitcast":
            return cast(args[0], expr.dtype, expr.op)
    return apply(expr.op, *args)


def transform(roots: Sequence[Expr], rule: Callable[[Expr], Expr]) -> tuple[Expr, ...]:
    """Rebuild expressions from the leaves up, passing each through `rule`."""
    new: dict[Expr, Expr] = {}
    for expr in walk(roots):
        new[expr] = rule(rebuild(expr, [new[arg] for arg in expr.args]))
    return tuple(new[root] for root in roots)


def replaced(roots: Sequence[Expr], replacements: Mapping[Expr, Expr]) -> tuple[Expr, ...]:
    new = dict(replacements)
    for expr in walk(roots, lambda expr: () if expr in replacements else expr.args):
        new[expr] = new.get(expr) or rebuild(expr, [new[arg] for arg in expr.args])
    return tuple(new[root] for root in roots)


def substitute(roots: Sequence[Expr], indices: Sequence[Expr], values: Sequence[Expr]) -> tuple[Expr, ...]:
    """Put a value in the place of each loop index."""
    replacements: Mapping[int, Expr] = {at.loop: value for at, value in zip(indices, values, strict=True)}

    def affected(expr: Expr) -> Sequence[Expr]:
        return () if expr.loops.isdisjoint(replacements) else expr.args

    new: dict[Expr, Expr] = {}
    for expr in walk(roots, affected):
        if expr.op == "index" and expr.loop in replacements:
            new[expr] = replacements[expr.loop]
        else:
            new[expr] = rebuild(expr, [new[arg] for arg in expr.args]) if affected(expr) else expr
    return tuple(new[root] for root in roots)


def loads(roots: Iterable[Expr]) -> list[Expr]:
    return [expr for expr in walk(roots) if expr.op == "load"]


def distance(at: Expr, loop_index: Expr) -> int | None:
    """k, if `at` is `loop_index + k`."""
    if at is loop_index:
        return 0
    if at.op == "add" and at.args[0] is loop_index and at.args[1].op == "const":
        return at.args[1].number
    return None

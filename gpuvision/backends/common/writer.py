"""Writes expressions as source code. The CPU and CUDA dialects each say only how they spell things.

An expression is written in the outermost loop that it can be, and only once.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gpuvision import kernels, translator
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.names import RESERVED, Names, title
from gpuvision.graph.nodes import ReduceBy, gathered, initial, is_better

LONGEST_INLINE = 70  # characters; a longer formula gets a line of its own

ATOM, PRODUCT, SUM, COMPARISON, LOOSEST = range(5)
INFIX = {
    **{"mul": ("*", PRODUCT), "div": ("/", PRODUCT), "add": ("+", SUM), "sub": ("-", SUM)},
    **{"gt": (">", COMPARISON), "ge": (">=", COMPARISON), "lt": ("<", COMPARISON), "le": ("<=", COMPARISON)},
    **{"eq": ("==", COMPARISON), "ne": ("!=", COMPARISON)},
    **{"and": ("&", LOOSEST), "or": ("|", LOOSEST), "xor": ("^", LOOSEST), "shift": (">>", LOOSEST)},
}


class Code(NamedTuple):
    text: str
    binding: int = ATOM

    def __str__(self) -> str:
        return self.text

    def within(self, binding: int) -> str:
        """The text, in brackets if it binds more loosely than that."""
        return f"({self.text})" if self.binding > binding else self.text


def infix(left: Code, symbol: str, right: Code, binding: int) -> Code:
    if binding == SUM and re.fullmatch(r"-\d{1,18}", right.text):  # the least int64 has no opposite
        symbol, right = "-" if symbol == "+" else "+", Code(right.text[1:])
    # Python and C rank &, | and >> differently, so those always bracket their operands.
    on_left, on_right = (ATOM, ATOM) if binding == LOOSEST else (min(binding, SUM), binding - 1)
    return Code(f"{left.within(on_left)} {symbol} {right.within(on_right)}", binding)


def functions_in(pattern: str) -> frozenset[str]:
    """The functions that the files of `kernels/` and `translator/` define."""
    paths = [*Path(kernels.__file__).parent.glob(pattern), *Path(translator.__file__).parent.glob(pattern)]
    texts = (path.read_text("utf-8") for path in paths)
    return frozenset(
        name
        for text in texts
        for name in re.findall(r"(?m)^(?:def|__device__|template.*__device__).*?(\w+)\(", text)
    )


def call(function: str, *arguments: Code) -> Code:
    return Code(f"{function}({', '.join(map(str, arguments))})")


@dataclass
class Scope:
    loops: dict[int, str] = field(default_factory=dict)  # the variable of each loop that starts here
    lines: list[str] = field(default_factory=list)
    known: dict[Expr, Code] = field(default_factory=dict)


class Writer(ABC):
    indent: str
    block_end: tuple[str, ...]
    library: frozenset[str]  # the functions of `kernels/`
    lane: Expr | None = None  # while it writes for a CPU's vectors

    def __init__(self, taken: Iterable[str]) -> None:
        self.scopes = [Scope()]
        self._names = Names([*RESERVED, *self.library, *taken])

    @abstractmethod
    def spell(self, expr: Expr, operands: list[Code]) -> Code:
        """One operation, given the code of its operands."""

    @abstractmethod
    def declaration(self, name: str, like: Expr, value: str) -> str: ...

    @abstractmethod
    def assignment(self, target: str, value: str) -> str: ...

    @abstractmethod
    def loop_header(self, name: str, start: str, stop: str) -> str: ...

    @abstractmethod
    def if_header(self, condition: str) -> str: ...

    @abstractmethod
    def element(self, buffer: Buffer, offset: Code) -> Code: ...

    @property
    def lines(self) -> list[str]:
        return self.scopes[-1].lines

    def line(self, text: str) -> None:
        self.lines.append(text)

    def name(self, buffer: Buffer) -> str:
        return f"{buffer.name}_" if buffer.name in RESERVED or buffer.name in self.library else buffer.name

    def new_name(self, wish: str) -> str:
        return self._names.new(wish)

    def arguments(self, given: Sequence[Buffer | Expr]) -> list[str]:
        numbers = iter(self.write(*(each for each in given if isinstance(each, Expr))))
        return [next(numbers) if isinstance(each, Expr) else self.name(each) for each in given]

    @contextmanager
    def step(self) -> Iterator[None]:
        """Nothing is hoisted out of a step, since what it reads is written by the steps just before."""
        outer, self.scopes = self.scopes, [Scope()]
        yield
        lines, self.scopes = self.lines, outer
        self.lines.extend(lines)

    @contextmanager
    def block(self, header: str, loops: dict[int, str] | None = None) -> Iterator[None]:
        self.scopes.append(Scope(loops or {}))
        yield
        body = self.scopes.pop().lines
        self.lines.extend([header, *(self.indent + line if line else "" for line in body), *self.block_end])

    @contextmanager
    def loops(self, indices: Sequence[Expr], names: Sequence[str] | None = None) -> Iterator[None]:
        """Nested loops, the last index innermost."""
        with ExitStack() as nest:
            for index, name in zip(indices, names or index_names(indices), strict=True):
                header = self.loop_header(name, *(end.within(SUM) for end in self.codes(*index.args)))
                nest.enter_context(self.block(header, {index.loop: name}))
            yield

    def store(self, buffers: Sequence[Buffer], offset: Expr, values: Sequence[Expr]) -> None:
        at, *codes = self.write(offset, *values)
        for buffer, code in zip(buffers, codes, strict=True):
            self.line(self.assignment(f"{self.name(buffer)}[{at}]", code))

    def gather(self, node: ReduceBy) -> None:
        """Add the current element to its bin in each of a node's outputs, with no other thread competing."""
        is_binned, *_, bin_code = self.write(node.is_binned, *node.values)
        inside = ex.index(0, 1)  # keeps the reads below from being hoisted out of the `if`
        with self.block(self.if_header(is_binned), {inside.loop: ""}):
            for output, kind, term in zip(node.outputs, node.kinds, node.values, strict=False):
                before = ex.variable(self.element(output, Code(bin_code)).text, output, [inside])
                self.line(
                    self.assignment(
                        f"{self.name(output)}[{bin_code}]", *self.write(gathered(kind, before, term))
                    )
                )

    def write(self, *roots: Expr) -> list[str]:
        return [code.text for code in self.codes(*roots)]

    def codes(self, *roots: Expr) -> list[Code]:
        """Code for each expression, after adding whatever lines it depends on."""
        order = list(ex.walk(roots, lambda expr: () if self._find(expr) else _operands(expr)))
        uses = Counter(roots) + Counter(operand for expr in order for operand in _operands(expr))
        for expr in order:
            if self._find(expr):
                continue
            if expr.op == "fold":
                alike = [
                    e
                    for e in order
                    if e.op == "fold" and (e.args[1:], e.loops) == (expr.args[1:], expr.loops)
                ]
                self._add_folds([fold for fold in alike if not self._find(fold)])
            else:
                self._add(expr, is_shared=uses[expr] > 1)
        return [self._code_for(root, len(self.scopes) - 1) for root in roots]

    def _add(self, expr: Expr, is_shared: bool) -> None:
        depth = self._depth(expr)
        if expr.op == "index":
            code = Code(self.scopes[depth].loops[expr.loop])
        elif expr.op == "name":
            code = Code(expr.name)
        else:
            code = self.spell(expr, [self._code_for(operand, depth) for operand in _operands(expr)])
        self.scopes[depth].known[expr] = code
        is_guarded = expr.op == "load" and expr.args[0] is not ex.TRUE
        if is_shared or is_guarded or (expr.labels and expr.op != "cast") or len(code.text) > LONGEST_INLINE:
            self._name(expr)

    def _add_folds(self, folds: Sequence[Expr]) -> None:
        depth, indices = self._depth(folds[0]), folds[0].args[1:]
        self.scopes, inner_scopes = self.scopes[: depth + 1], self.scopes[depth + 1 :]
        variables = self.folds(folds, self.loops(indices, [self.new_name("k") for _ in indices]))
        self.scopes[depth].known |= {
            fold: Code(result) for fold, (_, result) in zip(folds, variables, strict=True)
        }
        self.scopes += inner_scopes

    def _code_for(self, expr: Expr, depth_of_use: int) -> Code:
        if any(scope.loops for scope in self.scopes[self._depth(expr) + 1 : depth_of_use + 1]):
            self._name(expr)
        return self.scopes[self._depth(expr)].known[expr]

    def _name(self, expr: Expr) -> None:
        scope = self.scopes[self._depth(expr)]
        if expr.op not in ("const", "name") and not scope.known[expr].text.isidentifier():
            name = self.new_name(_wish(expr))
            scope.lines.append(self.declaration(name, expr, scope.known[expr].text))
            scope.known[expr] = Code(name)

    def _depth(self, expr: Expr) -> int:
        depths = (depth for depth, scope in enumerate(self.scopes) if not expr.loops.isdisjoint(scope.loops))
        return max(depths, default=0)

    def _find(self, expr: Expr) -> Code | None:
        return self.scopes[self._depth(expr)].known.get(expr)

    def folds(self, folds: Sequence[Expr], loops: AbstractContextManager) -> list[tuple[str, str]]:
        """Write folds in one inner loop. Returns the variables of each one's running value and result."""
        variables = [self._start_fold(fold) for fold in folds]
        with loops:
            self.codes(*(fold.args[0] for fold in folds))  # together, so that what they share is found
            for fold, (total, found) in zip(folds, variables, strict=True):
                self._step_fold(fold, total, found)
        return [(total.name, found.name) for total, found in variables]

    def _start_fold(self, fold: Expr) -> tuple[Expr, Expr]:
        kind, (body, *indices) = fold.kind, fold.args
        is_search = kind.startswith("arg")
        indices += [self.lane] if self.lane and self.lane.loop in fold.loops else []
        total = ex.variable(
            self.new_name("best" if is_search else _wish(fold)), body if is_search else fold, indices
        )
        self.line(self.declaration(total.name, total, *self.write(initial(kind, body))))
        if not is_search:
            return total, total
        found = ex.variable(self.new_name("at"), fold, indices)
        self.line(self.declaration(found.name, fold, "-1"))
        return total, found

    def _step_fold(self, fold: Expr, total: Expr, found: Expr) -> None:
        kind, (body, *indices) = fold.kind, fold.args
        if found is total:
            self.line(self.assignment(total.name, *self.write(gathered(kind, total, body))))
            return
        is_number = ex.apply("eq", body, body) if body.is_float else ex.TRUE
        wins = is_better(kind, body, total) | (ex.apply("lt", found, 0) & is_number)
        condition, term, position = self.write(wins, body, ex.fold_position(indices))
        with self.block(self.if_header(condition)):
            self.line(self.assignment(total.name, term))
            self.line(self.assignment(found.name, position))


def index_names(indices: Sequence[Expr]) -> list[str]:
    names = list("zyx"[3 - len(indices) :]) if len(indices) > 1 else ["i"] * len(indices)
    return ["row", *names[1:]] if indices and indices[0].args[1].op != "const" else names


def _wish(expr: Expr) -> str:
    """The pipeline's own name for a value, or else a word for its kind."""
    while expr.op == "cast" and not expr.labels:
        expr = expr.args[0]
    if expr.labels:
        return expr.labels[0]
    if expr.op in ("vector", "gather"):
        return "pixels"
    if expr.op == "load":  # an element of `blobs_area` is an `area`
        stem, _, part = title(expr.buffer.name).partition("_")
        return "pixel" if len(expr.args) > 2 else part or f"{stem}_value"
    if expr.op in ("min", "max", "mirror") and expr.args[1].op == "const":
        return "mirrored" if expr.op == "mirror" else "clamped"
    if expr.op == "fold":
        return {"sum": "total", "min": "least", "max": "greatest"}.get(expr.kind, "at")
    if expr.dtype.kind == "b":
        return "has_row" if any(load.buffer.counts_rows for load in ex.loads([expr])) else "is_met"
    return "value" if expr.reads_memory else "offset"


def _operands(expr: Expr) -> Sequence[Expr]:
    if expr.op == "load":
        return expr.args[0], ex.flat_offset(expr.args[1:], expr.buffer.shape)
    return () if expr.op in ("fold", "index", "name") else expr.args[:1] if expr.op == "vector" else expr.args

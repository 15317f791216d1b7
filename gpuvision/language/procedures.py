"""Loops with state, for the ops whose every step depends on the one before.

Such an op is written once, as plain Python. The reference runs it as it stands, the CPU's translator compiles
it, and `backends/cuda/procedures.py` prints it as C++. It may use:

    values        64-bit whole numbers and floats
    variables     each keeps its first kind, and is used only within the block or loop that first sets it
    columns       `column[k]`, below the column's end. One of shape (rows, 2) is flat: `ends[2 * row + 1]`
    groups        columns named "grid.x" and "grid.y" come as one argument, and are read as `grid.x[k]`
    operators     + - * << >> & |, / with a float, one comparison, `a if test else b`; and, or, not on tests
    functions     abs, min, max, int, float, sqrt; and inner functions, which are one `return` or have none
    statements    =, +=, if, while, `for k in range(start, stop)`, break, continue
    generators    `for k in near(x, y)`, with no break or continue
    globals       numbers, and functions that keep to these rules
"""

import ast
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import FLOAT32, FLOAT64, Buffer, Rows
from gpuvision.graph.nodes import Procedure
from gpuvision.language.recorder import record
from gpuvision.language.values import Value

Column = Any  # what a procedure sees of a value that has a table's rows
Columns = Any  # a group of them


def procedure(
    function: Callable[..., None],
    rows: Rows | None,
    writes: Sequence[Buffer],
    carried: Sequence[Buffer] = (),
    kind: type[Procedure] = Procedure,
    /,
    **reads: Value,
) -> dict[str, Value]:
    """Call `function` for each row, or with no `rows` once. Returns what it wrote, by name.

    Its first argument is the row, if there are any. The others are named after `reads`, which are numbers
    and columns, and after `writes`, which start out unset. Rows run side by side, so none may touch an
    element that another writes.

    It writes the `carried` columns as the group `new`, and finds them in the next frame as `old`.
    """
    reads = {name: each.astype(FLOAT64) if each.dtype == FLOAT32 else each for name, each in reads.items()}
    numbers = {name: value.expr for name, value in reads.items() if not value.shape}
    columns = {name: value.stored(name).expr for name, value in reads.items() if value.shape}
    assert all(column.buffer.rows for column in columns.values())
    indices = (ex.index(0, ex.length(rows)),) if rows else ()
    row = function.__code__.co_varnames[: len(indices)]
    old, new = ([replace(b, name=f"{group}.{b.name}") for b in carried] for group in ("old", "new"))
    outputs, pairs = (*writes, *old, *new), tuple(zip(old, new, strict=True))
    names = (*row, *numbers, *columns, *(buffer.name for buffer in outputs))
    text = _text(function)
    record(kind(indices, (*numbers.values(),), outputs, (*columns.values(),), names, text, pairs))
    return {buffer.name: Value.of(buffer) for buffer in writes}


@cache
def _text(function: Callable[..., None]) -> str:
    """With the functions that it calls inside it."""
    called: dict[str, Any] = {}
    definition = _Definition(function, called).tree
    definition.body[:0] = called.values()
    return ast.unparse(definition)


class _Definition(ast.NodeTransformer):
    """With its global numbers written out, and no comments: rewording one changes no graph's identity."""

    def __init__(self, function: Callable[..., Any], called: dict[str, Any]) -> None:
        self.globals, self.called = inspect.getclosurevars(function).globals, called
        self.tree = self.visit(ast.parse(inspect.getsource(function)).body[0])

    def visit_Expr(self, statement: ast.Expr) -> ast.AST | None:
        return None if isinstance(statement.value, ast.Constant) else self.generic_visit(statement)

    def visit_Name(self, name: ast.Name) -> ast.expr:
        meant = self.globals.get(name.id)
        if inspect.isfunction(meant) and name.id not in self.called:
            self.called[name.id] = _Definition(meant, self.called).tree
        return ast.Constant(meant) if isinstance(meant, int | float) else name

"""What a graph means, which defines the right answer: its expressions in NumPy, and SciPy's labels."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from gpuvision.graph import expressions as ex
from gpuvision.graph import primitives
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import (
    Call,
    Delay,
    Map,
    Node,
    Procedure,
    Reduce,
    ReduceBy,
    Regions,
    Scan,
    Select,
    initial,
)

Contents = dict[Buffer, Any]  # a table's columns hold only the rows that exist
Indices = Mapping[int, np.ndarray]  # by loop number; each runs along an axis of its own

ELEMENTS_AT_ONCE = 2**18  # an inner loop is taken in pieces of this size, to bound memory


def run_node(node: Node, contents: Contents) -> None:
    bounds = [[int(end) for end in evaluate(at.args, {}, contents)] for at in node.indices]
    grids = np.ix_(*(np.arange(start, stop) for start, stop in bounds))
    shape = tuple(grid.size for grid in grids)
    indices = {at.loop: grid for at, grid in zip(node.indices, grids, strict=True)}

    def everywhere(exprs: Sequence[Expr]) -> list[np.ndarray]:
        return [np.broadcast_to(value, shape) for value in evaluate(exprs, indices, contents)]

    match node:
        case Call():
            found = _call(node, contents)
        case Delay():
            found = _delay(node, contents, everywhere)
        case Map():
            unread = [(start, 0) for start, _ in bounds]
            found = [np.pad(value, unread) if shape else value for value in everywhere(node.values)]
        case Reduce():
            found = evaluate([node.fold], {}, contents)
        case ReduceBy():
            bins = int(evaluate([node.bins], {}, contents)[0])
            found = _reduce_by(node, bins, *everywhere([node.is_binned, *node.values]))
        case Scan():
            found = [np.cumsum(everywhere(node.values)[0], node.axis)]
        case Select():
            positions = np.flatnonzero(everywhere(node.values)[0])
            found = [np.array(len(positions)), positions]
        case Procedure():
            found = _procedure(node, shape, contents)
        case Regions():
            found = _regions(everywhere(node.values)[0], node.connectivity)
    for output, array in zip(node.outputs, found, strict=False):
        contents[output] = array.astype(output.dtype)


def evaluate(roots: Sequence[Expr], indices: Indices, contents: Contents) -> list[np.ndarray]:
    def operands(expr: Expr) -> Sequence[Expr]:
        return () if expr.op in ("fold", "index") else expr.args

    order = list(ex.walk(roots, operands))
    last_reader = {arg: expr for expr in order for arg in operands(expr)} | dict.fromkeys(roots)
    known: dict[Expr, np.ndarray] = {}
    for expr in order:
        arguments = [known[arg] for arg in operands(expr)]
        match expr.op:
            case "const":
                known[expr] = np.array(expr.number, primitives.working_type(expr.dtype))
            case "index":
                known[expr] = indices[expr.loop]
            case "load":
                known[expr] = _load(expr.buffer, contents, *arguments)
            case "fold":
                known[expr] = _fold(expr, indices, contents)
            case _:
                known[expr] = primitives.compute(expr.op, arguments, expr.dtype)
        for arg in set(operands(expr)):
            if last_reader[arg] is expr:
                del known[arg]
    return [known[root] for root in roots]


def _load(buffer: Buffer, contents: Contents, exists: np.ndarray, *indices: np.ndarray) -> np.ndarray:
    array = contents[buffer] if buffer.values is None else buffer.values
    if array.size == 0:
        found = np.zeros(np.broadcast_shapes(*(at.shape for at in indices)), array.dtype)
    else:
        found = array[tuple(np.minimum(at, size - 1) for at, size in zip(indices, array.shape, strict=True))]
    return np.where(exists, found, False).astype(primitives.working_type(buffer.dtype))


def _fold(expr: Expr, outer: Indices, contents: Contents) -> np.ndarray:
    """Runs the inner loop along a new first axis. Steps past an element's own end do not count."""
    kind, (body, *loops) = expr.kind, expr.args
    outer = {loop: outer[loop] for loop in expr.loops}
    shape = np.broadcast_shapes(*(at.shape for at in outer.values()))
    bounds = [evaluate(at.args, outer, contents) for at in loops]
    lengths = [int(np.max(stop - start, initial=0)) for start, stop in bounds]

    (neutral,) = evaluate([initial(kind, body)], {}, contents)
    total, where = np.full(shape, neutral), np.full(shape, -1)
    piece = max(ELEMENTS_AT_ONCE // max(math.prod(shape), 1), 1)
    for first in range(0, math.prod(lengths), piece):
        steps = np.arange(first, min(first + piece, math.prod(lengths)))
        indices, counts = dict(outer), np.True_
        for at, (start, stop), step in zip(loops, bounds, np.unravel_index(steps, lengths), strict=True):
            index = start + step.reshape(-1, *[1] * len(shape))
            indices[at.loop] = np.minimum(index, at.high)
            counts = counts & (index < stop)
        found = evaluate([body, ex.fold_position(loops)], indices, contents)
        terms, positions = (np.broadcast_to(array, (len(steps), *shape)) for array in found)
        terms = np.concatenate([total[None], np.where(counts, terms, neutral)])
        if kind == "sum":
            with np.errstate(all="ignore"):
                total = np.add.accumulate(terms)[-1]  # unlike np.sum, strictly in order
            continue
        positions = np.concatenate([where[None], np.where(counts, positions, -1)])
        terms = np.where(terms == terms, terms, neutral)  # np.fmax skips only a quiet NaN
        is_best = terms == (np.fmin if kind.endswith("min") else np.fmax).reduce(terms)
        if kind.startswith("arg"):
            is_best &= positions >= 0
        winner = is_best.argmax(axis=0)[None]
        total, where = (np.take_along_axis(array, winner, 0)[0] for array in (terms, positions))
    return np.asarray(where if kind.startswith("arg") else total)


def _delay(node: Delay, contents: Contents, everywhere: Callable) -> list[np.ndarray]:
    """`contents` still holds the last frame's history. Age it first, so that feedback reads the right one."""
    is_first = node.outputs[0] not in contents
    for output in node.outputs:
        contents[output] = (
            np.zeros(output.shape, output.dtype) if is_first else np.roll(contents[output], 1, 0)
        )
    ages = slice(None) if is_first and not node.starts_empty else 0
    for output, now in zip(node.outputs, everywhere(node.values), strict=True):
        place = ages, *map(slice, now.shape)
        contents[output][place] = now
    return [contents[output] for output in node.outputs]


def _call(node: Call, contents: Contents) -> list[np.ndarray]:
    arrays = {b: np.asarray(contents[b] if b.values is None else b.values)[None] for b in node.inputs}
    arrays |= {output: np.empty((1, *output.shape), output.dtype) for output in node.outputs}
    node.caller().run(arrays)
    return [arrays[b][0, : arrays[b.rows.count][0]] if b.rows else arrays[b][0, ...] for b in node.outputs]


def _reduce_by(node: ReduceBy, bins: int, is_binned: np.ndarray, *values: np.ndarray) -> list[np.ndarray]:
    found = []
    for kind, start, terms in zip(node.kinds, node.initial_values, values, strict=False):
        found.append(np.full(bins, start.number, terms.dtype))
        gather = {"sum": np.add, "min": np.minimum, "max": np.maximum}[kind]
        gather.at(found[-1], values[-1][is_binned], terms[is_binned])
    return found


def _procedure(node: Procedure, rows: tuple[int, ...], contents: Contents) -> list[np.ndarray]:
    """Outputs are dicts while Python runs it, so to read an unset element is an error."""
    outputs: dict[Buffer, dict[int, Any]] = {output: {} for output in node.outputs}
    outputs |= {old: contents.get(new, {}) for old, new in node.carried}
    numbers = [number.item() for number in evaluate(node.values, {}, contents)]
    columns = [contents[column.buffer].ravel().tolist() for column in node.columns]
    function = _function(node.text)
    for row in np.ndindex(rows):
        function(**node.arguments([*row, *numbers, *columns, *outputs.values()]))
    for old, new in node.carried:  # they come last, and no other node reads them
        contents[new] = outputs.pop(new)
        del outputs[old]
    found = [np.zeros(evaluate([*map(ex.length, b.axes)], {}, contents), b.dtype) for b in outputs]
    for array, elements in zip(found, outputs.values(), strict=True):
        array.put(list(elements), list(elements.values()))
    return found


@cache
def _function(text: str) -> Callable[..., None]:
    defined: dict[str, Any] = {}
    exec(f"from __future__ import annotations\n{text}", {"sqrt": math.sqrt}, defined)
    return defined.popitem()[1]


def _regions(mask: np.ndarray, connectivity: int) -> list[np.ndarray]:
    from scipy import ndimage

    labels, count = ndimage.label(
        mask, ndimage.generate_binary_structure(mask.ndim, 1 if connectivity == 4 else 3)
    )
    padded = np.pad(labels.reshape(-1, mask.shape[-1]), ((0, 0), (0, 1))).ravel()
    edges = np.flatnonzero(np.diff(padded > 0, prepend=False))
    starts, stops = edges[::2], edges[1::2]
    return [np.array(len(starts)), starts, stops, padded[starts] - 1, np.array(count), labels - 1]

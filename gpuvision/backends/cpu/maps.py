"""A Map's loops, shaped so that LLVM can vectorise them.

A border check in the x loop stops SIMD. So the middle of each row gets a loop with no checks, and the few
edge columns are patched afterwards. Where it can, one flat loop runs over all the middle rows at once,
because a 100-pixel row is too short to fill vectors well.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from gpuvision.backends.cpu.dialect import NumbaWriter
from gpuvision.backends.writer import index_names
from gpuvision.graph import expressions as ex
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Node
from gpuvision.graph.plan import is_image_map

Rows = tuple[Expr, Expr]  # [top, bottom)


def write_map(writer: NumbaWriter, node: Node, vectorized: bool, strip: Rows | None = None) -> None:
    if not (vectorized and is_image_map(node)):
        with _loops(writer, node.indices, strip):
            _store(writer, node, node.indices, node.values)
        return

    *outer, x = node.indices
    middle = _without_margins(x, node.values)
    values = ex.substitute(node.values, [x], [middle])
    flat = _flattened(node, middle, values)
    if flat:
        inner_y, pixel, flat_values = flat
        _write_flat(writer, node, (_within(inner_y, strip), middle), pixel, flat_values)
        if inner_y is not outer[0]:
            is_edge = ex.apply(
                "or", ex.apply("lt", outer[0], inner_y.low), ex.apply("gt", outer[0], inner_y.high)
            )
            with _loops(writer, outer, strip, ["y"]), writer.block(writer.if_header(*writer.write(is_edge))):
                with writer.loops([middle], ["x"]):
                    _store(writer, node, [*outer, middle], values)
    else:
        with _loops(writer, [*outer, middle], strip):
            _store(writer, node, [*outer, middle], values)
    if middle is not x:
        _write_edge_columns(writer, node, middle, strip)


def _write_flat(
    writer: NumbaWriter, node: Node, box: tuple[Rows, Expr], pixel: Expr, values: Sequence[Expr]
) -> None:
    """This loop also crosses the edge columns. It gets those wrong, and they are patched next."""
    (top, bottom), middle = box
    width = node.outputs[0].shape[1]
    first = ex.apply("add", ex.apply("mul", top, width), middle.low)
    end = ex.apply("add", ex.apply("mul", bottom, width), middle.high + 1 - width)
    with writer.block(writer.loop_header("i", *writer.write(first, end)), {pixel.detail: "i"}):
        writer.store(node.outputs, pixel, values)


def _write_edge_columns(writer: NumbaWriter, node: Node, middle: Expr, strip: Rows | None) -> None:
    *outer, x = node.indices
    skipped = middle.high + 1 - middle.low
    edge = ex.index(x.low, x.high + 1 - skipped)
    column = ex.apply("where", ex.apply("lt", edge, middle.low), edge, ex.apply("add", edge, skipped))
    with _loops(writer, [*outer, edge], strip, [*index_names(node.indices)[:-1], "edge"]):
        _store(writer, node, [*outer, column], ex.substitute(node.values, [x], [column]))


def _without_margins(index: Expr, values: Sequence[Expr]) -> Expr:
    """The part of a loop in which no border check that depends on this index alone can fire."""
    before = after = 0
    for expr in ex.walk(values):
        if expr.op in ("mirror", "min", "max") and expr.loops == {index.detail} and not ex.loads([expr]):
            at, limit = expr.args
            before = max(before, 0 if expr.op == "min" else -at.low)
            after = max(
                after, {"mirror": at.high + 1 - limit.low, "min": at.high - limit.low, "max": 0}[expr.op]
            )
    if index.low + before > index.high - after:
        return index
    return ex.index(index.low + before, index.high + 1 - after, index.detail)


def _flattened(node: Node, x: Expr, values: Sequence[Expr]) -> tuple[Expr, Expr, tuple[Expr, ...]] | None:
    """The middle rows' formulas over one index, if they only read neighbours in images of the same width."""
    width = node.outputs[0].shape[-1]
    if len(node.indices) != 2 or (node.indices[1].low, node.indices[1].high) != (0, width - 1):
        return None
    y = _without_margins(node.indices[0], values)
    pixel = ex.index(0, node.outputs[0].size)
    flat_buffers = {buffer: replace(buffer, axes=(buffer.size,)) for buffer in node.inputs if not buffer.rows}

    def flatten(expr: Expr) -> Expr:
        if expr.op != "load" or expr.detail.axes[1:] != (width,) or expr.detail.rows:
            return expr
        down, along = ex.distance(expr.args[1], y), ex.distance(expr.args[2], x)
        if down is None or along is None:
            return expr
        return ex.load(flat_buffers[expr.detail], [ex.apply("add", pixel, down * width + along)])

    flat = ex.transform(ex.substitute(values, node.indices[:1], [y]), flatten)
    # Across an edge the loop may read pixels that pruning left unwritten, so nothing in it may trap.
    for expr in ex.walk(flat):
        may_trap = expr.op in ("quotient", "remainder") and expr.args[1].loops
        may_trap = may_trap or (expr.op == "load" and any(at.loops and ex.loads([at]) for at in expr.args))
        if may_trap or not expr.loops.isdisjoint({x.detail, y.detail}):
            return None
    return y, pixel, flat


def _within(y: Expr, strip: Rows | None) -> Rows:
    top, bottom = y.args
    return (ex.apply("max", top, strip[0]), ex.apply("min", bottom, strip[1])) if strip else (top, bottom)


def _loops(
    writer: NumbaWriter, indices: Sequence[Expr], strip: Rows | None, names: list[str] | None = None
) -> AbstractContextManager:
    names = names or index_names(indices)
    if strip:
        indices = [ex.index(*_within(indices[0], strip), indices[0].detail), *indices[1:]]
    return writer.loops(indices, names)


def _store(writer: NumbaWriter, node: Node, at: Sequence[Expr], values: Sequence[Expr]) -> None:
    writer.store(node.outputs, ex.flat_offset(at, node.outputs[0].shape), values)

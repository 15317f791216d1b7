"""A Map's loops: a vector at a time along each row, or where that does not suit it, an element at a time."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import product

from gpuvision.backends.common.writer import index_names
from gpuvision.backends.cpu.dialect import stored_type
from gpuvision.backends.cpu.vectors import VectorWriter
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr, is_fixed
from gpuvision.graph.nodes import Node, gathered, initial
from gpuvision.lower.lanes import as_one_row
from gpuvision.lower.launches import BandMap
from gpuvision.lower.loops import BAND, in_bands
from gpuvision.lower.widths import MOST_LANES
from gpuvision.passes.bits import AT_ONCE, WORD, Packing

WIDE = 511  # columns; fewer lie so near that walking down them costs no more
Rows = tuple[Expr, Expr]  # [top, bottom)


def write_map(writer: VectorWriter, node: Node, strip: Rows | None) -> None:
    if not node.indices:
        return writer.store(node.outputs, ex.const(0), node.values)
    (*outer, x), values, shape = node.indices, node.values, node.outputs[0].shape
    row = ex.flat_offset([*outer, ex.const(0)], shape)
    # A row of 100 pixels fills vectors badly, and a whole image of them well.
    is_whole = writer.uses_vectors and outer and not strip and x.args[1] is ex.const(shape[-1])
    if is_whole and (found := as_one_row(outer[-1], x, values)):
        (x, values), outer = found, outer[:-1]
        row = ex.flat_offset([*outer, ex.const(0), ex.const(0)], shape)
    with over(writer, node, outer, strip):
        if writer.uses_vectors and _are_down_wide_columns(x, values):
            x = _write_row_by_row(writer, node.outputs, row, x, values)
            values = ex.substitute(values, [x], [x])
        writer.row(node.outputs, row, x, values, index_names(node.indices)[-1])


def write_bands(writer: VectorWriter, node: BandMap, strip: Rows | None) -> None:
    """Whole bands of rows, and then those that are left over."""
    (y, x), width = node.indices, node.outputs[0].shape[1]
    (top, bottom), (first, values) = strip or y.args, in_bands(node)
    outputs = list(node.outputs)
    for row, output in product(range(1, BAND), node.outputs):
        outputs.append(below := replace(output, name=writer.new_name(f"{output.name}_below")))
        writer.ahead[below.name] = writer.ahead.get(output.name, 0)
        offset = row * width * output.dtype.itemsize
        writer.line(f"{below.name} = view({writer.name(output)}, {offset}, {stored_type(output.dtype)})")
    end = bottom - ex.apply("remainder", ex.apply("max", bottom - top, 0), BAND)
    with writer.block(f"for y in range({', '.join(writer.write(top, end))}, {BAND}):", {y.loop: "y"}):
        writer.rows_at_once = BAND
        writer.row(outputs, first * width, x, values)
    if end is not bottom:
        write_map(writer, node, (end, bottom))


def write_packing(writer: VectorWriter, node: Packing, strip: Rows | None) -> None:
    (x, mask), (words,), y = node.pixels, node.outputs, node.indices[0]
    with over(writer, node, [y], strip):
        for stretch, _, (lanes,) in writer.vectors(x, [mask], AT_ONCE):
            (at,) = writer.write(
                y * words.shape[1] + ex.apply("quotient", stretch.start + stretch.repeated, WORD)
            )
            found = f"bits_of({writer.as_vector(lanes, lanes.dtype)}) >> {stretch.repeated}"
            writer.line(f"{writer.name(words)}[{at}] = bitcast({found}, uint16)")


def _are_down_wide_columns(x: Expr, values: Sequence[Expr]) -> bool:
    """Whether they are float sums or extremes, each of its own column, as in `image.sum(axis=0)`."""
    if not is_fixed(x) or x.high - x.low < WIDE or any(v.op != "fold" or not v.is_float for v in values):
        return False
    (tap, *others), loads = values[0].args[1:], [load for load in ex.loads(values) if load.loops]
    are_alike = not others and all(value.args[1:] == (tap,) for value in values) and x.loop not in tap.loops
    return (
        are_alike
        and not any(e.op == "fold" for e in ex.walk(v.args[0] for v in values))
        and all(len(load.args) == 3 and load.args[2] is x and tap.loop in load.loops for load in loads)
    )


def _write_row_by_row(
    writer: VectorWriter, outputs: Sequence[Buffer], row: Expr, x: Expr, folds: Sequence[Expr]
) -> Expr:
    """Memory is quickest read in order, so the totals wait in the output. Returns the columns left over."""
    end = x.high + 1 - (x.high + 1 - x.low) % MOST_LANES  # whole vectors, since none may be added twice
    whole = ex.index(x.low, end, x.loop)
    totals = [ex.load(replace(output, axes=(output.size,)), [row + whole]) for output in outputs]
    terms = ex.substitute([fold.args[0] for fold in folds], [x], [whole])
    writer.row(outputs, row, whole, [initial(fold.kind, fold) for fold in folds])
    with writer.loops(folds[0].args[1:], [writer.new_name("k")]):
        writer.row(outputs, row, whole, [*map(gathered, (fold.kind for fold in folds), totals, terms)])
    return ex.index(end, x.high + 1, x.loop)


def over(
    writer: VectorWriter, node: Node, indices: Sequence[Expr], strip: Rows | None
) -> AbstractContextManager:
    """Loops over the node's first indices, within the strip."""
    if strip:
        indices = [ex.index(*strip, indices[0].loop), *indices[1:]]
    return writer.loops(indices, index_names(node.indices)[: len(indices)])

"""Elements that follow from the one before: running sums, and windows whose cost is the same at any width."""

from collections.abc import Callable

from gpuvision.backends.cpu.maps import Rows, over
from gpuvision.backends.cpu.vectors import VectorWriter
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Node, Scan, gathered, initial
from gpuvision.lower.launches import ScanBothWays
from gpuvision.passes.windows import Slide, X

ZERO = ex.const(0)


def write_scan(writer: VectorWriter, node: Scan) -> None:
    (output,), (term,), (*outer, x), along = node.outputs, node.values, node.indices, node.indices[node.axis]
    row = ex.flat_offset([*outer, ZERO], output.shape)
    with over(writer, node, outer, None):
        if along is x:
            return _write_running_sum(writer, output, row, x, term, ZERO)
        earlier = [ex.apply("max", at - 1, 0) if at is along else at for at in node.indices]
        for op, before in (("eq", ZERO), ("gt", ex.load(output, earlier))):
            with writer.block(writer.if_header(*writer.write(ex.apply(op, along, 0)))):
                if isinstance(node, ScanBothWays):
                    _write_running_sum(writer, output, row, x, term, ZERO, before)
                else:
                    writer.row([output], row, x, [before + term])


def _write_running_sum(
    writer: VectorWriter,
    output: Buffer,
    row: Expr,
    x: Expr,
    term: Expr,
    start: Expr,
    extra: Expr = ZERO,
) -> None:
    """output[row + x] = start + the terms up to x + extra. Lanes may wrap, since each result fits."""
    name, total, sums = writer.name(output), writer.new_name("total"), writer.new_name("sums")
    lanes = min(writer.lanes_for(x, [term, extra]), 64 // output.dtype.itemsize)
    if not lanes:
        writer.line(f"{total} = int64({writer.write(start)[0]})")
        with writer.loops([x], ["x"]):
            place, added, plus = writer.codes(row + x, term, extra)
            writer.lines.extend([f"{total} += {added}", f"{name}[{place}] = {total} + {plus.within(0)}"])
        return
    writer.line(f"{total} = repeated({output.dtype.name}({writer.write(start)[0]}), {lanes})")
    for stretch, lane, (terms, more) in writer.vectors(x, [term, extra], lanes):
        is_new, (at,) = (
            stretch.is_new(lane),
            writer.write(row + stretch.start),
        )
        writer.line(
            f"{sums} = running_sums({writer.as_vector(ex.apply('where', is_new, terms, 0), output.dtype)})"
        )
        found = f"{total} + {sums} + {writer.as_vector(more, output.dtype).within(0)}"
        if stretch.repeated:
            found = f"where({writer.write(is_new)[0]}, {found}, vector({name}, {at}, {lanes}))"
        writer.lines.extend([f"{name}[{at}] = {found}", f"{total} += lane_of({sums}, {lanes - 1})"])


def write_window(writer: VectorWriter, node: Node, slide: Slide, strip: Rows | None) -> None:
    (fold,), (output,), (*stack, y, x) = node.values, node.outputs, node.indices

    def term(at: Expr, step: int = 0) -> Expr:
        return slide.term(fold.args[0], at + step)

    def change(at: Expr) -> Expr:
        """From the sum before to this one: a term comes in, and another goes out."""
        return term(at, slide.length - 1) - term(at, -1)

    def row(at: Expr) -> Expr:
        return ex.flat_offset([*stack, at, ZERO], output.shape)

    if slide.at.loop == X:
        with over(writer, node, [*stack, y], strip):
            (first,), rest = ex.substitute([fold], [x], x.args[:1]), ex.index(x.low + 1, x.high + 1, X)
            writer.store([output], row(y) + x.low, [first])
            if x.high > x.low:
                _write_running_sum(writer, output, row(y), rest, change(rest), first)
        return
    top, bottom = strip or y.args
    with (
        over(writer, node, stack, None),
        writer.block(writer.if_header(*writer.write(ex.apply("lt", top, bottom)))),
    ):
        if fold.kind != "sum":
            return _write_extremes_down(writer, node, slide, (top, bottom), term, row)
        writer.row([output], row(top), x, ex.substitute([fold], [y], [ex.clamped(top, y.low, y.high)]))
        later = ex.index(top + 1, bottom, y.loop)
        above = ex.load(output, [*stack, later - 1, x])
        with writer.loops([later], ["y"]):
            writer.row([output], row(later), x, [above + change(later)])


def _write_extremes_down(
    writer: VectorWriter,
    node: Node,
    slide: Slide,
    rows: Rows,
    term: Callable[..., Expr],
    row: Callable[..., Expr],
) -> None:
    """Van Herk's method: each window is the end of one block of its height, and the start of the next."""
    (fold,), (output,), (*stack, y, x), (top, bottom) = node.values, node.outputs, node.indices, rows
    size, kind = slide.length, fold.kind
    so_far = Buffer(writer.new_name("so_far"), output.dtype, output.shape[-1:], output.low, output.high)
    writer.line(f"{so_far.name} = on_stack({so_far.size}, {output.dtype.name})")
    block = ex.index(0, ex.apply("quotient", bottom - top + (size - 1), size))
    first = ex.clamped(top + block * size, y.low, y.high)

    def each_row(count: Expr | int, place: Callable[[Expr], tuple[Expr, Expr]], joins: bool) -> None:
        writer.row([so_far], ZERO, x, [initial(kind, fold)])
        with writer.loops([step := ex.index(0, count)], [writer.new_name("k")]):
            source, target = place(step)
            writer.row([so_far], ZERO, x, [gathered(kind, ex.load(so_far, [x]), term(source))])
            before = ex.load(output, [*stack, target, x]) if joins else initial(kind, fold)
            writer.row([output], row(target), x, [gathered(kind, before, ex.load(so_far, [x]))])

    def upwards(step: Expr) -> tuple[Expr, Expr]:
        source = first + (size - 1) - step
        return source, ex.apply("min", source, bottom - 1)

    def downwards(step: Expr) -> tuple[Expr, Expr]:
        target = first + step + 1
        return target + (size - 1), target

    with writer.loops([block], [writer.new_name("block")]):
        each_row(size, upwards, joins=False)
        each_row(ex.apply("min", bottom - first, size) - 1, downwards, joins=True)

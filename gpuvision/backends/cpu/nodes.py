"""The loops of each kind of node."""

from gpuvision.backends.common.procedures import PYTHON, write_procedure
from gpuvision.backends.cpu import reads, running
from gpuvision.backends.cpu.maps import Rows, write_map
from gpuvision.backends.cpu.vectors import MOST_LANES, VectorWriter
from gpuvision.graph import expressions as ex
from gpuvision.graph.nodes import Map, Node, Procedure, Reduce, ReduceBy, Scan, Select
from gpuvision.lower.launches import Routine
from gpuvision.lower.strips import slide_of


def write_node(writer: VectorWriter, node: Node, strip: Rows | None = None) -> None:
    match node:
        case Map() if writer.uses_vectors and (slide := slide_of(node)) and running.can_slide(node):
            running.write_window(writer, node, slide, strip)
        case Map():
            write_map(writer, node, strip)
        case Reduce():
            writer.store(node.outputs, ex.const(0), [node.fold])
        case ReduceBy():
            _write_reduce_by(writer, node)
        case Scan():
            running.write_scan(writer, node)
        case Select():
            _write_select(writer, node)
        case Procedure():
            with writer.loops(node.indices):
                write_procedure(writer, node, PYTHON)
        case Routine():
            call = f"{node.function}({', '.join(writer.arguments(node.arguments))})"
            writer.line(f"{writer.name(node.returns)}[0] = {call}" if node.returns else call)


def _write_reduce_by(writer: VectorWriter, node: ReduceBy) -> None:
    each_bin = ex.index(0, node.bins)
    with writer.loops([each_bin], ["bin"]):
        writer.store(node.outputs, each_bin, node.initial_values)
    with writer.loops(node.indices):
        writer.gather(node)


def _write_select(writer: VectorWriter, node: Node) -> None:
    (count, position), (*outer, x), values = node.outputs, node.indices, node.values

    def select(place: str) -> None:
        writer.lines.extend([f"{writer.name(position)}[selected] = {place}", "selected += 1"])

    if outer and (found := reads.as_one_row(outer[-1], x, values)):
        (x, values), outer = found, outer[:-1]
    writer.line("selected = 0")
    with writer.loops(outer, list("zy"[2 - len(outer) :])):
        row, bits = ex.apply("mul", ex.fold_position(outer), x.high + 1), writer.new_name("bits")
        if lanes := min(writer.lanes_for(x, values), MOST_LANES):
            for stretch, _, (mask,) in writer.vectors(x, values, lanes):
                (first,) = writer.write(
                    ex.apply("add", ex.apply("add", row, stretch.start), stretch.repeated)
                )
                writer.line(f"{bits} = bits_of({writer.as_vector(mask, mask.dtype)}) >> {stretch.repeated}")
                with writer.block(f"while {bits}:"):
                    select(f"{first} + lowest_bit({bits})")
                    writer.line(f"{bits} &= {bits} - 1")
        else:
            with writer.loops([x], ["x" if outer else "row"]):
                is_true, place = writer.write(*values, ex.apply("add", row, x))
                with writer.block(writer.if_header(is_true)):
                    select(place)
    writer.line(f"{writer.name(count)}[0] = selected")

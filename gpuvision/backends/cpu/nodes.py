"""The loops of each kind of node but Map, which has a file of its own."""

from gpuvision.backends.common.procedures import PYTHON, write_procedure
from gpuvision.backends.cpu.dialect import PythonWriter
from gpuvision.graph import expressions as ex
from gpuvision.graph.nodes import Node, Procedure, Reduce, ReduceBy, Scan, Select
from gpuvision.lower.launches import Routine


def write_node(writer: PythonWriter, node: Node) -> None:
    match node:
        case Reduce():
            writer.store(node.outputs, ex.const(0), [node.fold])
        case ReduceBy():
            _write_reduce_by(writer, node)
        case Scan():
            _write_scan(writer, node)
        case Select():
            _write_select(writer, node)
        case Procedure():
            with writer.loops(node.indices):
                write_procedure(writer, node, PYTHON)
        case Routine():
            call = f"{node.function}({', '.join(writer.arguments(node.arguments))})"
            writer.line(f"{writer.name(node.returns)}[0] = {call}" if node.returns else call)


def _write_reduce_by(writer: PythonWriter, node: ReduceBy) -> None:
    each_bin = ex.index(0, node.bins)
    with writer.loops([each_bin], ["bin"]):
        writer.store(node.outputs, each_bin, node.initial_values)
    with writer.loops(node.indices):
        writer.gather(node)


def _write_scan(writer: PythonWriter, node: Scan) -> None:
    (output,), (*outer, last), along = node.outputs, node.indices, node.indices[node.axis]
    offset = ex.flat_offset(node.indices, output.shape)
    with writer.loops(outer, list("zy"[2 - len(outer) :])):
        if along is last:
            running = writer.new_name("total")
            writer.line(f"{running} = 0")
            with writer.loops([last], ["x"]):
                at, term = writer.write(offset, *node.values)
                writer.line(f"{running} += {term}")
                writer.line(f"{writer.name(output)}[{at}] = {running}")
            return
        # A whole row is added to the one before, which vectorises.
        earlier = [ex.apply("max", ex.apply("sub", at, 1), 0) if at is along else at for at in node.indices]
        total = ex.apply("add", ex.load(output, earlier), *node.values)
        for op, value in (("eq", node.values[0]), ("gt", total)):
            with (
                writer.block(writer.if_header(*writer.write(ex.apply(op, along, 0)))),
                writer.loops([last], ["x"]),
            ):
                writer.store(node.outputs, offset, [value])


def _write_select(writer: PythonWriter, node: Node) -> None:
    count, position = node.outputs
    writer.line("selected = 0")
    with writer.loops(node.indices):
        is_true, offset = writer.write(node.values[0], ex.fold_position(node.indices))
        with writer.block(writer.if_header(is_true)):
            writer.line(f"{writer.name(position)}[selected] = {offset}")
            writer.line("selected += 1")
    writer.line(f"{writer.name(count)}[0] = selected")

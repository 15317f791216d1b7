"""The body of a Map whose threads take groups of elements. `lower/wide.py` has the idea."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpuvision.backends.common.writer import SUM, index_names
from gpuvision.backends.cuda.dialect import CudaWriter
from gpuvision.graph import expressions as ex
from gpuvision.graph.expressions import Expr
from gpuvision.lower.wide import WideMap


def write_wide_map(writer: CudaWriter, node: WideMap) -> None:
    groups = node.groups
    if groups.lanes > 1:
        writer.line(f"// A thread takes a group of {groups.lanes} neighbours.")
    with _each_group(writer, node):
        codes = iter(writer.write(*groups.offsets, *(lane for lanes in groups.values for lane in lanes)))
        for element in [f"{writer.name(output)}[{next(codes)}]" for output in node.outputs]:
            lanes = [next(codes) for _ in range(groups.lanes)]
            if groups.lanes == 1:
                writer.line(writer.assignment(element, *lanes))
            else:
                writer.wrapped("store_group(", [f"&{element}", *lanes], ");")
    if node.has_edge:
        y, x = node.indices
        writer.line("// What is left goes one element at a time, with the checks for the border.")
        with writer.function("auto compute = [&](int y, int x) {", {y.loop: "y", x.loop: "x"}):
            for output, value in zip(node.outputs, node.values, strict=True):
                writer.store([output], ex.flat_offset(node.indices, output.shape), [value])
        boxes = [f"/*all=*/{_box(writer, node.indices)}", f"/*middle=*/{_box(writer, groups.middle)}"]
        writer.wrapped("each_at_the_edge(", [*boxes, *writer.share(), "compute"], ");")


@contextmanager
def _each_group(writer: CudaWriter, node: WideMap) -> Iterator[None]:
    lanes, indices = node.groups.lanes, node.groups.indices
    names = index_names(indices)
    names[-1] = writer.new_name("group") if lanes > 1 else names[-1]
    if not writer.is_in_tile:
        with writer.in_one_loop(indices, names):
            yield
        return
    # Every tile's rows are counted as whole, since a GPU is slow to divide by anything but a constant.
    (y, group), (rows, columns) = indices, node.indices
    step, start, stop = (
        ex.index(0, node.across // lanes),
        *(ex.apply("quotient", e, lanes) for e in columns.args),
    )
    with writer.in_one_loop([_within(y, *rows.args), step], ["y", writer.new_name("step")]):
        start, stop = _within(group, start, stop).args
        at, end = (code.within(SUM) for code in writer.codes(start + step, stop))
        with writer.block(
            f"if (const int {names[-1]} = {at}; {names[-1]} < {end}) {{", {group.loop: names[-1]}
        ):
            yield


def _within(index: Expr, start: Expr, stop: Expr) -> Expr:
    return ex.index(ex.apply("max", start, index.low), ex.apply("min", stop, index.high + 1), index.loop)


def _box(writer: CudaWriter, indices: Sequence[Expr]) -> str:
    return f"{{{', '.join(writer.write(*(end for at in indices for end in at.args)))}}}"

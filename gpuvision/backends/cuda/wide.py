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
    # Every tile is counted as whole, since a GPU is slow to divide by anything but a constant.
    (y, group), (rows, columns) = indices, node.indices
    down, across = steps = ex.index(0, node.sides[0]), ex.index(0, node.sides[1] // lanes)
    top, bottom = _within(y, *rows.args)
    first, stop = _within(group, *(ex.apply("quotient", end, lanes) for end in columns.args))
    order = -1 if node.is_turned else 1
    with writer.in_one_loop(steps[::order], [*map(writer.new_name, ("down", "across"))][::order]):
        row, place, *ends = (
            code.within(SUM) for code in writer.codes(top + down, first + across, bottom, stop)
        )
        name = names[-1]
        header = f"if (const int y = {row}, {name} = {place}; y < {ends[0]} && {name} < {ends[1]}) {{"
        with writer.block(header, {y.loop: "y", group.loop: name}):
            yield


def _within(index: Expr, start: Expr, stop: Expr) -> tuple[Expr, Expr]:
    return ex.apply("max", start, index.low), ex.apply("min", stop, index.high + 1)


def _box(writer: CudaWriter, indices: Sequence[Expr]) -> str:
    return f"{{{', '.join(writer.write(*(end for at in indices for end in at.args)))}}}"

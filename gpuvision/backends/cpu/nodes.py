"""The loops of each kind of node."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from gpuvision.backends.common.writer import Code
from gpuvision.backends.cpu import running
from gpuvision.backends.cpu.lookups import write_with_lookups
from gpuvision.backends.cpu.maps import Rows, over, write_bands, write_map, write_packing
from gpuvision.backends.cpu.vectors import VectorWriter
from gpuvision.graph import expressions as ex
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Map, Node, Procedure, Reduce, ReduceBy, Scan, Select, reads_whole
from gpuvision.lower.lanes import Stretch, as_one_row
from gpuvision.lower.launches import BandMap, LookupMap, Routine, SlidingMap
from gpuvision.lower.widths import MOST_LANES
from gpuvision.passes.bits import Packing

ALIKE_ROWS = 16


def write_node(writer: VectorWriter, node: Node, strip: Rows | None = None) -> None:
    match node:
        case SlidingMap():
            running.write_window(writer, node, node.slide, strip)
        case LookupMap():
            write_with_lookups(writer, node, strip)
        case BandMap():
            write_bands(writer, node, strip)
        case Packing():
            write_packing(writer, node, strip)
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
            _write_procedure(writer, node)
        case Routine():
            call = f"{node.function}({', '.join(writer.arguments(node.arguments))})"
            writer.line(f"{writer.name(node.returns)}[0] = {call}" if node.returns else call)


def _write_procedure(writer: VectorWriter, node: Procedure) -> None:
    """Its own text, as it stands, and a call for each row."""
    writer.lines.extend(node.text.splitlines())
    with writer.loops(node.indices):
        given = node.arguments(writer.arguments([*node.indices, *node.values, *node.arrays])).values()
        texts = (each if isinstance(each, str) else _as_group(vars(each)) for each in given)
        writer.line(f"{node.definition.name}({', '.join(texts)})")


def _as_group(columns: dict[str, str]) -> str:
    return f"SimpleNamespace({', '.join(f'{member}={name}' for member, name in columns.items())})"


def _write_reduce_by(writer: VectorWriter, node: ReduceBy) -> None:
    each_bin = ex.index(0, node.bins)
    with writer.loops([each_bin], ["bin"]):
        writer.store(node.outputs, each_bin, node.initial_values)
    if (
        writer.uses_vectors
        and len(node.indices) == 1
        and all(reads_whole(e, node.indices) for e in node.values)
    ):
        return _gather_alike_rows(writer, node)
    if (
        node.indices
        and node.is_binned is not ex.TRUE
        and (lanes := writer.lanes_for(node.indices[-1], [node.is_binned]))
    ):
        return _gather_where_any(writer, node, min(lanes, MOST_LANES))
    with writer.loops(node.indices):
        writer.gather(node)


def _gather_where_any(writer: VectorWriter, node: ReduceBy, lanes: int) -> None:
    """Where elements may have no bin, as in a masked histogram, mostly a whole vector has, or few of it."""
    *outer, x = node.indices

    def gather_in(loop: AbstractContextManager) -> None:
        with loop:
            writer.scopes[-1].known[node.is_binned] = Code("True")
            writer.gather(node)

    with over(writer, node, outer, None):
        for stretch, _, (mask,) in writer.vectors(x, [node.is_binned], lanes):
            every = ex.index(stretch.start + stretch.repeated, stretch.start + lanes, x.loop)
            with writer.block(f"if not bits_of(not {writer.as_vector(mask, mask.dtype).within(0)}):"):
                gather_in(writer.loops([every], ["x"]))
            with writer.block("else:"):
                gather_in(_each_true(writer, x, stretch, mask))


@contextmanager
def _each_true(writer: VectorWriter, x: Expr, stretch: Stretch, mask: Expr) -> Iterator[None]:
    """A loop of `x` over a vector's true lanes."""
    (first,), bits, name = (
        writer.write(stretch.start + stretch.repeated),
        *map(writer.new_name, ("bits", "at")),
    )
    writer.line(f"{bits} = bits_of({writer.as_vector(mask, mask.dtype)}) >> {stretch.repeated}")
    with writer.block(f"while {bits}:", {x.loop: name}):
        writer.lines.extend([f"{name} = {first} + lowest_bit({bits})", f"{bits} &= {bits} - 1"])
        yield


def _gather_alike_rows(writer: VectorWriter, node: ReduceBy) -> None:
    """Rows that follow on often share a bin, as a large region's runs do. They are then added at once."""
    (row,), (*terms, bins) = node.indices, (writer.name(value.buffer) for value in node.values)
    (count,), (first, same) = writer.write(row.args[1]), map(writer.new_name, ("first", "same"))
    (bin_count,) = writer.write(node.bins)
    with writer.block(f"for {first} in range(0, {count}, {ALIKE_ROWS}):"):
        writer.line(f"{same} = {bins}[{first}]")
        can_add = f"{first} + {ALIKE_ROWS} <= {count} and 0 <= {same} and {same} < {bin_count}"
        with writer.block(f"if {can_add} and not bits_of(vector({bins}, {first}, {ALIKE_ROWS}) != {same}):"):
            for output, kind, term in zip(node.outputs, node.kinds, terms, strict=True):
                place = f"{writer.name(output)}[{same}]"
                found = f"{kind}_of({output.dtype.name}(vector({term}, {first}, {ALIKE_ROWS})))"
                writer.line(f"{place} += {found}" if kind == "sum" else f"{place} = {kind}({place}, {found})")
            writer.line("continue")
        with writer.block(
            f"for row in range({first}, min({first} + {ALIKE_ROWS}, {count})):", {row.loop: "row"}
        ):
            writer.gather(node)


def _write_select(writer: VectorWriter, node: Node) -> None:
    (count, position), (*outer, x), values = node.outputs, node.indices, node.values

    def select(place: str) -> None:
        writer.lines.extend([f"{writer.name(position)}[selected] = {place}", "selected += 1"])

    if outer and (found := as_one_row(outer[-1], x, values)):
        (x, values), outer = found, outer[:-1]
    writer.line("selected = 0")
    with writer.loops(outer, list("zy"[2 - len(outer) :])):
        row = ex.fold_position(outer) * (x.high + 1)
        if lanes := min(writer.lanes_for(x, values), MOST_LANES):
            for stretch, _, (mask,) in writer.vectors(x, values, lanes):
                with _each_true(writer, x, stretch, mask):
                    select(*writer.write(row + x))
        else:
            with writer.loops([x], ["x" if outer else "row"]):
                is_true, place = writer.write(*values, row + x)
                with writer.block(writer.if_header(is_true)):
                    select(place)
    writer.line(f"{writer.name(count)}[0] = selected")

"""A plan as a Numba module: one function a kernel, which loops over frames and runs its nodes in turn."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpuvision.backends.cpu.dialect import NumbaWriter, stored_type
from gpuvision.backends.cpu.maps import write_map
from gpuvision.backends.writer import Scope
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import FLOAT64, INT32, Buffer, Layout
from gpuvision.graph.nodes import Map, Node, Reduce, ReduceBy, Regions, Select
from gpuvision.graph.plan import Plan
from gpuvision.graph.strips import Strips, strips

HEADER = """\
from math import inf, nan

from numba import float32, float64, int8, int16, int32, int64, uint8, uint16, uint64

from gpuvision.backends.cpu.machine import *
from gpuvision.backends.cpu.regions import *
"""


class CpuSource:
    """`text` is the module. Kernel k is `kernel<k>(settings, scratch, first, count, *arrays)`.

    `arguments[k]` names its arrays: a batch of frames; all frames' room for a result, of which this batch
    starts at `first`; or for a table, all frames' row counts and this batch's room for each column.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.results = set(plan.graph.results.values())
        self.groups = [self._grouped(nodes) for nodes in plan.kernels]
        self.scratch = Layout()
        for group in (group for groups in self.groups for group in groups):
            for node, halo in group.halos.items():
                for buffer in (output for output in node.outputs if output not in self.results):
                    strip_bytes = (group.rows + 2 * halo) * buffer.row_size * buffer.dtype.itemsize
                    self.scratch.add(buffer, strip_bytes if buffer in plan.on_chip else buffer.nbytes)
        # Between kernels, every frame of the batch needs buffers of its own.
        self.slots = plan.batch if len(plan.kernels) > 1 else 1
        self._add_labelling_scratch()
        self.arguments = [self._arguments(nodes) for nodes in plan.kernels]
        kernels = ["\n".join(self._kernel(number)) for number in range(len(plan.kernels))]
        self.text = "\n\n".join([HEADER, *(kernel + "\n" for kernel in kernels)])

    def _grouped(self, nodes: Sequence[Node]) -> list[Strips]:
        groups = []
        for group in strips(nodes):
            is_striped = any(not self.plan.on_chip.isdisjoint(node.outputs) for node in group.nodes)
            groups += [group] if is_striped else [Strips([node]) for node in group.nodes]
        return groups

    def _add_labelling_scratch(self) -> None:
        sizes = [node.size for node in self.plan.graph.frame_nodes if isinstance(node, Regions)]
        pixels = max(sizes, default=0) if self.plan.vectorized else 0
        self.changes = Buffer("changes", FLOAT64, (pixels // 64 + 1,))
        self.firsts = Buffer("firsts", INT32, (pixels // 64 + 1,))
        self.edges = Buffer("edges", INT32, (pixels + 4,))
        for buffer in (self.changes, self.firsts, self.edges):
            self.scratch.add(buffer, buffer.nbytes)

    def _arguments(self, nodes: Sequence[Node]) -> list[Buffer]:
        frames = [buffer for buffer in self.plan.graph.frames if any(buffer in node.inputs for node in nodes)]
        results = [output for node in nodes for output in node.outputs if output in self.results]
        return frames + list(dict.fromkeys(result.rows.count for result in results if result.rows)) + results

    def _kernel(self, number: int) -> list[str]:
        nodes = self.plan.kernels[number]
        columns = [node for node in nodes if node.outputs[0] in self.results and node.outputs[0].rows]
        arrays = "".join(f", all_{buffer.name}" for buffer in self.arguments[number])
        writer = NumbaWriter()
        with writer.block(f"def kernel{number}(settings, scratch, first, count{arrays}):"):
            for node in columns:
                writer.line(f"used_{node.name} = 0")
            with writer.block("for frame in range(count):"):
                for buffer in dict.fromkeys(b for node in nodes for b in node.inputs + node.outputs):
                    if buffer not in self.plan.on_chip and not (buffer in self.results and buffer.rows):
                        writer.line(f"{buffer.name} = {self._pointer(buffer)}")
                for group in self.groups[number]:
                    writer.line("")
                    self._write_group(writer, group)
        return writer.lines

    def _pointer(self, buffer: Buffer, element: str | None = None, shift: str = "") -> str:
        settings = self.plan.graph.settings.offsets
        if buffer in self.plan.graph.frames:
            place = f"all_{buffer.name}, frame * {buffer.nbytes}"
        elif buffer in self.results:
            place = f"all_{buffer.name}, (first + frame) * {buffer.nbytes}"
        elif buffer in settings:
            place = f"settings, {settings[buffer]}"
        else:
            slot = f"frame * {self.scratch.stride} + " if self.slots > 1 else ""
            place = f"scratch, {slot}{self.scratch.offsets[buffer]}"
        return f"view({place}{shift}, {element or stored_type(buffer.dtype)})"

    def _write_group(self, writer: NumbaWriter, group: Strips) -> None:
        if len(group.nodes) == 1:
            with _node_scope(writer, group.nodes[0]):
                self._write_node(writer, group.nodes[0])
            return
        top = ex.variable("top", ex.index(0, group.height))
        with writer.block(f"for top in range(0, {group.height}, {group.rows}):"):
            for node, halo in reversed(group.halos.items()):
                with _node_scope(writer, node):
                    strip = ex.apply("sub", top, halo), ex.apply("add", top, group.rows + halo)
                    for buffer in (output for output in node.outputs if output in self.plan.on_chip):
                        row_bytes = buffer.row_size * buffer.dtype.itemsize
                        shift = f" - {writer.write(ex.apply('mul', strip[0], row_bytes))[0]}"
                        writer.line(f"{buffer.name} = {self._pointer(buffer, shift=shift)}  # this strip's rows")
                    write_map(writer, node, self.plan.vectorized, strip)

    def _write_node(self, writer: NumbaWriter, node: Node) -> None:
        match node:
            case Map() if node.outputs[0] in self.results and node.outputs[0].rows:
                _write_columns(writer, node)
            case Map():
                write_map(writer, node, self.plan.vectorized)
            case Reduce():
                writer.store(node.outputs, ex.const(0), [node.fold])
            case ReduceBy():
                _write_reduce_by(writer, node)
            case Select():
                _write_select(writer, node)
            case Regions():
                self._write_regions(writer, node)

    def _write_regions(self, writer: NumbaWriter, node: Regions) -> None:
        run_count, start, stop, region, count, *labels = (output.name for output in node.outputs)
        image, level, invert = node.threshold
        height, width = image.shape
        if self.plan.vectorized:
            level_code, invert_code = writer.write(level, invert)
            test = f"{image.name}, {stored_type(image.dtype)}({level_code}), bool({invert_code})"
            writer.line(f"changes = {self._pointer(self.changes, 'uint64')}")
            writer.line(f"firsts, edges = {self._pointer(self.firsts)}, {self._pointer(self.edges)}")
            writer.line(f"words = find_changes({test}, {image.size}, changes, firsts)")
            writer.line("edge_count = find_edges(changes, firsts, words, edges)")
            writer.line(f"runs = edges_to_runs(edges, edge_count, {width}, {start}, {stop})")
        else:
            size = f"{height}, {width}"
            writer.line(f"runs = scan_for_runs({image.name}, {size}, {self.plan.skips_empty}, {start}, {stop})")
        diagonal = int(node.connectivity == 8)
        writer.line(f"{run_count}[0] = runs")
        writer.line(f"{count}[0] = label_runs({start}, {stop}, runs, {width}, {diagonal}, {region})")
        if labels:
            writer.line(f"paint_labels({start}, {stop}, {region}, runs, {height}, {width}, {labels[0]})")


@contextmanager
def _node_scope(writer: NumbaWriter, node: Node) -> Iterator[None]:
    """Nothing is hoisted out of a node, since what it reads is written by the nodes just before."""
    outer, writer.scopes = writer.scopes, [Scope()]
    yield
    lines, writer.scopes = writer.lines, outer
    writer.lines.extend([f"# {type(node).__name__}: {node.name}", *lines])


def _write_columns(writer: NumbaWriter, node: Node) -> None:
    """Rows are packed end to end. If they do not fit, the counts tell the host how much room to make."""
    rows, used = node.outputs[0].rows, f"used_{node.name}"
    assert rows is not None
    writer.line(f"all_{rows.count.name}[first + frame] = {rows.count.name}[0]")
    with writer.block(f"if {used} + {rows.count.name}[0] <= len(all_{node.name}):"):
        for column in node.outputs:
            row_bytes = column.row_size * column.dtype.itemsize
            writer.line(f"{column.name} = view(all_{column.name}, {used} * {row_bytes}, {stored_type(column.dtype)})")
        write_map(writer, node, vectorized=False)
    writer.line(f"{used} += {rows.count.name}[0]")


def _write_reduce_by(writer: NumbaWriter, node: ReduceBy) -> None:
    each_bin = ex.index(0, node.bins)
    with writer.loops([each_bin], ["bin"]):
        writer.store(node.outputs, each_bin, node.initial_values)
    with writer.loops(node.indices):
        writer.gather(node, range(len(node.outputs)))


def _write_select(writer: NumbaWriter, node: Node) -> None:
    count, position = node.outputs
    writer.line("selected = 0")
    with writer.loops(node.indices):
        is_true, offset = writer.write(node.values[0], ex.fold_position(node.indices))
        with writer.block(writer.if_header(is_true)):
            writer.line(f"{position.name}[selected] = {offset}")
            writer.line("selected += 1")
    writer.line(f"{count.name}[0] = selected")

"""A plan as a Numba module: one function a kernel, which loops over frames and runs its nodes in turn."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpuvision.backends.cpu.dialect import NumbaWriter, stored_type
from gpuvision.backends.cpu.maps import write_map
from gpuvision.backends.history import History
from gpuvision.backends.writer import Scope
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import INT32, INT64, Buffer, Layout
from gpuvision.graph.nodes import Map, Node, Reduce, ReduceBy, Regions, Select
from gpuvision.graph.plan import Plan
from gpuvision.graph.strips import Strips, strips

HEADER = """\
from math import inf, nan

from numba import float32, float64, int8, int16, int32, int64, uint8, uint16, uint64

from gpuvision.backends.cpu.machine import *
from gpuvision.backends.cpu.regions import *
from gpuvision.backends.cpu.ring import SETTINGS, SLOTS, finish_frame, next_frame, slot_word
"""


class CpuSource:
    """`text` is the module. Kernel k is `kernel<k>(settings, scratch, history, start, first, count, *arrays)`.

    `start` is the clock at the batch's first frame. `arguments[k]` names the arrays: a batch of frames; room
    for a result, where this batch begins at `first`; or for a table, room for its counts and its columns.
    A kernel returns how many frames it did, which is too few if a table ran out of room.

    A persistent kernel takes a ring's words in place of the three numbers, and its arrays have a place for
    each slot. It returns 0 when it is stopped or idle, and otherwise the rows that a table needs.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan, self.history = plan, History(plan)
        self.is_persistent = plan.launch == "persistent"
        self.results = set(plan.graph.results.values())
        self.groups = [self._grouped(nodes) for nodes in self.history.kernels]
        self._lay_out_scratch()
        self.arguments = [self._arguments(nodes) for nodes in plan.kernels]
        kernels = ["\n".join(self._kernel(number)) for number in range(len(plan.kernels))]
        self.text = "\n\n".join([HEADER, *(kernel + "\n" for kernel in kernels)])

    @property
    def scratch_bytes(self) -> int:
        return self.scratch.stride + self.plan.batch * self.crossing.stride

    def _grouped(self, nodes: Sequence[Node]) -> list[Strips]:
        groups = []
        for group in strips(nodes):
            is_striped = any(not self.plan.on_chip.isdisjoint(node.outputs) for node in group.nodes)
            groups += [group] if is_striped else [Strips([node]) for node in group.nodes]
        return groups

    def _lay_out_scratch(self) -> None:
        """First what the thread keeps for one frame at a time, then each frame's buffers between kernels."""
        sizes = [node.size for node in self.plan.graph.frame_nodes if isinstance(node, Regions)]
        pixels = max(sizes, default=0) if self.plan.vectorized else 0
        self.changes = Buffer("changes", INT64, (pixels // 64 + 1,))
        self.firsts = Buffer("firsts", INT32, (pixels // 64 + 1,))
        self.edges = Buffer("edges", INT32, (pixels + 4,))
        self.crossing = Layout(self.plan.crossing)
        whole = [
            b
            for b in self.plan.intermediates
            if b not in self.plan.on_chip and b not in self.crossing.offsets
        ]
        self.scratch = Layout([self.history.clock, *whole, self.changes, self.firsts, self.edges])
        for group in (group for groups in self.groups for group in groups):
            for node, halo in group.halos.items():
                for buffer in (output for output in node.outputs if output in self.plan.on_chip):
                    self.scratch.add(
                        buffer, (group.rows + 2 * halo) * buffer.row_size * buffer.dtype.itemsize
                    )

    def _arguments(self, nodes: Sequence[Node]) -> list[Buffer]:
        frames = [buffer for buffer in self.plan.graph.frames if any(buffer in node.inputs for node in nodes)]
        results = [output for node in nodes for output in node.outputs if output in self.results]
        return frames + list(dict.fromkeys(result.rows.count for result in results if result.rows)) + results

    def _kernel(self, number: int) -> list[str]:
        nodes = self.history.kernels[number]
        buffers = dict.fromkeys(buffer for node in nodes for buffer in node.inputs + node.outputs)
        writer = NumbaWriter()
        with self._each_frame(writer, number) as clock:
            if self.history.rings:
                writer.line(f"frame_number = {self._pointer(self.history.clock)}")
                writer.line(f"frame_number[0] = {clock}")
            for buffer in buffers:
                is_column = buffer in self.results and buffer.rows
                if not is_column and buffer not in self.plan.on_chip and buffer is not self.history.clock:
                    writer.line(f"{buffer.name} = {self._pointer(buffer)}")
            for group in self.groups[number]:
                writer.line("")
                self._write_group(writer, group)
        return writer.lines

    @contextmanager
    def _each_frame(self, writer: NumbaWriter, number: int) -> Iterator[str]:
        arrays = "".join(f", all_{buffer.name}" for buffer in self.arguments[number])
        if self.is_persistent:
            with writer.block(f"def kernel{number}(all_settings, scratch, history, ring{arrays}):"):
                with writer.block("while True:"):
                    writer.line("arrived = next_frame(ring)")
                    with writer.block("if arrived < 0:"):
                        writer.line("return 0")
                    writer.line("first, frame = 0, arrived % ring[SLOTS]")
                    writer.line(
                        "settings = all_settings[ring[slot_word(ring, arrived, SETTINGS)] % len(all_settings)]"
                    )
                    yield "arrived"
                    writer.line("finish_frame(ring)")
            return
        with writer.block(f"def kernel{number}(settings, scratch, history, start, first, count{arrays}):"):
            for node in self.history.kernels[number]:
                if node.outputs[0] in self.results and node.outputs[0].rows:
                    writer.line(f"used_{node.name} = 0")
            with writer.block("for frame in range(count):"):
                yield "start + frame"
            writer.line("return count")

    def _pointer(self, buffer: Buffer, element: str | None = None, shift: str = "") -> str:
        settings, rings = self.plan.graph.settings.offsets, self.history.layout.offsets
        if buffer in self.plan.graph.frames:
            place = f"all_{buffer.name}, frame * {buffer.nbytes}"
        elif buffer in self.results:
            place = f"all_{buffer.name}, (first + frame) * {buffer.nbytes}"
        elif buffer in settings:
            place = f"settings, {settings[buffer]}"
        elif buffer in rings:
            place = f"history, {rings[buffer]}"
        elif ring := self.history.slots.get(buffer):
            place = f"history, {rings[ring]} + frame_number[0] % {ring.shape[0]} * {buffer.nbytes}"
        elif buffer in self.crossing.offsets:
            place = f"scratch, {self.scratch.stride + self.crossing.offsets[buffer]} + frame * {self.crossing.stride}"
        else:
            place = f"scratch, {self.scratch.offsets[buffer]}"
        return f"view({place}{shift}, {element or stored_type(buffer.dtype)})"

    def _write_group(self, writer: NumbaWriter, group: Strips) -> None:
        if len(group.nodes) == 1:
            with _node_scope(writer, group.nodes[0]):
                self._write_node(writer, group.nodes[0])
            return
        top = ex.variable("top", ex.index(0, group.height + 1))
        with writer.block(f"for top in range(0, {group.height}, {group.rows}):"):
            for node, halo in reversed(group.halos.items()):
                with _node_scope(writer, node):
                    strip = ex.apply("sub", top, halo), ex.apply("add", top, group.rows + halo)
                    for buffer in (output for output in node.outputs if output in self.plan.on_chip):
                        (above,) = writer.write(
                            ex.apply("mul", strip[0], buffer.row_size * buffer.dtype.itemsize)
                        )
                        writer.line(
                            f"{buffer.name} = {self._pointer(buffer, shift=f' - {above}')}  # this strip only"
                        )
                    write_map(writer, node, self.plan.vectorized, strip)

    def _write_node(self, writer: NumbaWriter, node: Node) -> None:
        match node:
            case Map():
                if node.outputs[0] in self.results and node.outputs[0].rows:
                    self._find_room(writer, node)
                write_map(writer, node, self.plan.vectorized)
            case Reduce():
                writer.store(node.outputs, ex.const(0), [node.fold])
            case ReduceBy():
                _write_reduce_by(writer, node)
            case Select():
                _write_select(writer, node)
            case Regions():
                self._write_regions(writer, node)

    def _find_room(self, writer: NumbaWriter, node: Node) -> None:
        """A batch's rows are packed end to end. In a ring, each slot has an equal share."""
        assert node.outputs[0].rows is not None
        count, used = node.outputs[0].rows.count.name, f"used_{node.name}"
        writer.line(f"all_{count}[first + frame] = {count}[0]")
        if self.is_persistent:
            writer.line(f"room = len(all_{node.name}) // ring[SLOTS]")
            writer.line(f"{used} = frame * room")
        else:
            writer.line(f"room = len(all_{node.name}) - {used}")
        with writer.block(f"if {count}[0] > room:"):
            writer.line(f"return int64({count}[0])" if self.is_persistent else "return frame")
        for column in node.outputs:
            row_bytes = column.row_size * column.dtype.itemsize
            writer.line(
                f"{column.name} = view(all_{column.name}, {used} * {row_bytes}, {stored_type(column.dtype)})"
            )
        writer.line(f"{used} += {count}[0]")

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
            writer.line(
                f"runs = scan_for_runs({image.name}, {size}, {self.plan.skips_empty}, {start}, {stop})"
            )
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

"""A plan as CUDA C++: a `__device__` function for each node, and kernels that are lists of calls to them.

A node's function reads the same whether its pointers lead to global or to shared memory, so fusing
changes only the list.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpuvision.backends import ring
from gpuvision.backends.cuda.dialect import CudaWriter, stored_type
from gpuvision.backends.cuda.memory import HEAP_HEADER, Memory, elements_on_chip
from gpuvision.backends.history import History
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.nodes import Map, Node, Reduce, ReduceBy, Regions, Select
from gpuvision.graph.plan import Plan, is_image_map

KERNELS = Path(__file__).parent / "kernels"
LIBRARY = "\n".join(
    (KERNELS / f"{name}.cuh").read_text("utf-8") for name in ("basics", "reduce", "runs", "label")
)
RING_WORDS = ("LINE", "PUBLISHED", "LEAVE", "LEFT", "PER_SLOT", "SETTINGS", "DONE", "SETTINGS_COPIES")
RING_LIBRARY = "".join(f"constexpr int {name} = {getattr(ring, name)};\n" for name in RING_WORDS)
RING_LIBRARY += (KERNELS / "ring.cuh").read_text("utf-8")

MOST_BLOCKS_A_FRAME = 1024  # enough to fill any GPU; past that each thread takes several elements


class CudaSource:
    """`text` is the generated part, and `whole` has the hand-written library before it."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.memory, self.history = plan, Memory(plan), History(plan)
        self.is_persistent = plan.launch == "persistent"
        self.names = [f"kernel{number}" for number in range(len(plan.kernels))]
        parts = [self._function(node) for nodes in self.history.kernels for node in nodes]
        parts += (
            [self._resident_kernel()] if self.is_persistent else map(self._kernel, range(len(self.names)))
        )
        self.text = "\n\n".join("\n".join(lines) for lines in parts) + "\n"
        self.whole = f"{LIBRARY}\n{RING_LIBRARY * self.is_persistent}\n{self.text}"

    def blocks_a_frame(self, nodes: Sequence[Node]) -> int:
        """A barrier reaches only one block, so only a lone Map can be spread over several."""
        if len(nodes) > 1 or not is_image_map(nodes[0]) or self.is_persistent:
            return 1
        return min(-(-nodes[0].size // self.plan.block), MOST_BLOCKS_A_FRAME)

    def _function(self, node: Node) -> list[str]:
        parameters = [
            f"{self._type(buffer, buffer in node.inputs)} {buffer.name}" for buffer in _buffers(node)
        ]
        parameters += ["unsigned* bits"] * isinstance(node, Regions)
        writer = CudaWriter()
        match node:
            case Map():
                _write_map(writer, node)
            case Reduce():
                _write_reduce(writer, node)
            case ReduceBy():
                _write_reduce_by(writer, node)
            case Select():
                _write_select(writer, node)
            case Regions():
                self._write_regions(writer, node)
        header = _wrapped(f"__device__ __forceinline__ void {_function_name(node)}(", parameters, ") {")
        return [*header, *(writer.indent + line for line in writer.lines), "}"]

    def _write_regions(self, writer: CudaWriter, node: Regions) -> None:
        run_count, start, stop, region, count, *labels = (output.name for output in node.outputs)
        image, level, invert = node.threshold
        height, width = image.shape
        pack = "pack_by_wide_loads" if self.plan.vectorized else "pack_by_vote"
        test = ", ".join([image.name, *writer.write(level, invert)])
        writer.line(f"{pack}<{stored_type(image.dtype)}>({test}, {image.size}, bits);")
        writer.line("__syncthreads();  // wait for the whole mask")
        writer.line(f"find_runs(bits, {height}, {width}, {run_count}, {start}, {stop});")
        writer.line("__syncthreads();  // wait for every run")
        label = f"label_runs({start}, {stop}, *{run_count}, {width}, {int(node.connectivity == 8)}, {region}, {count});"
        if self.plan.skips_empty:
            writer.line(f"if (*{run_count} > 0) {label}")
            writer.line(f"else if (threadIdx.x == 0) *{count} = 0;")
        else:
            writer.line(label)
        if labels:
            writer.line(
                f"paint_labels({start}, {stop}, {region}, *{run_count}, {height}, {width}, {labels[0]});"
            )

    def _kernel(self, number: int) -> list[str]:
        memory, writer = self.memory, CudaWriter()
        frames = [
            f"const {stored_type(buffer.dtype)}* all_{buffer.name}" for buffer in self.plan.graph.frames
        ]
        pointers = [
            f"u8* {name}"
            for name in ("settings", "all_scratch", "all_crossing", "history", "records", "heap")
        ]
        with self._entry(writer, number, [*frames, *pointers, "i64 heap_bytes", "int count"]):
            with writer.block("for (i64 frame = blockIdx.x; frame < count; frame += gridDim.x) {"):
                writer.line(f"u8* record = records + frame * {memory.record.stride};")
                if memory.crossing.offsets:
                    writer.line(f"u8* crossing = all_crossing + frame * {memory.crossing.stride};")
                if self.history.rings:
                    writer.line("const i64 now = ((i64*)heap)[1] + frame;")
                self._write_frame(writer, number)
        return writer.lines

    def _resident_kernel(self) -> list[str]:
        """Each block has a record and then a heap in `outboxes`, and copies them to its frame's slot."""
        memory, writer, graph = self.memory, CudaWriter(), self.plan.graph
        frames = [f"u8* ring_{buffer.name}" for buffer in graph.frames]
        pointers = [
            f"u8* {name}" for name in ("ring_settings", "ring_results", "all_scratch", "history", "outboxes")
        ]
        numbers = [f"i64 {name}" for name in ("slots", "heap_bytes", "first", "idle_ns", "lifetime_ns")]
        with self._entry(writer, 0, [*frames, *pointers, "i64* words", *numbers]):
            writer.line("const Ring ring{words, slots, u64(idle_ns), now_ns() + lifetime_ns};")
            writer.line(f"const i64 results_bytes = {memory.record.stride} + heap_bytes;")
            writer.line("u8* record = outboxes + blockIdx.x * results_bytes;")
            writer.line(f"u8* heap = record + {memory.record.stride};")
            writer.line(f"u8* settings = {self._address(memory.settings_copy, 0)};")
            writer.line("i64 version = -1;")
            with writer.block("for (i64 now = first + blockIdx.x; ring.wait_for(now); now += gridDim.x) {"):
                writer.line(
                    "if (*ring.flag_of(now, DONE) == Ring::mark(now)) continue;  // before a relaunch"
                )
                for buffer in graph.frames:
                    slot = f"ring_{buffer.name} + now % slots * {buffer.nbytes}"
                    writer.line(f"block_copy({self._address(buffer, 0)}, {slot}, {buffer.nbytes});")
                with writer.block("if (version != *ring.flag_of(now, SETTINGS)) {"):
                    size = graph.settings.stride
                    writer.line("version = *ring.flag_of(now, SETTINGS);")
                    writer.line(
                        f"block_copy(settings, ring_settings + version % SETTINGS_COPIES * {size}, {size});"
                    )
                writer.line("if (threadIdx.x == 0) *(i64*)heap = 0;")
                writer.line("__syncthreads();  // wait for the copies")
                self._write_frame(writer, 0)
                writer.line("")
                writer.line(f"const i64 used = {HEAP_HEADER} + *(i64*)heap;")
                slot = "ring_results + now % slots * results_bytes"
                writer.line(f"block_copy({slot}, record, {memory.record.stride} + min(used, heap_bytes));")
                with writer.block("if (used > heap_bytes) {  // the host makes room, and launches again"):
                    writer.line("if (threadIdx.x == 0) store_release(ring.flag(LEFT), 1);")
                    writer.line("return;")
                writer.line("ring.finish(now);")
        return writer.lines

    @contextmanager
    def _entry(self, writer: CudaWriter, number: int, parameters: Sequence[str]) -> Iterator[None]:
        start = f'extern "C" __global__ void __launch_bounds__({self.plan.block}) {self.names[number]}('
        *header, last = _wrapped(start, parameters, ") {")
        writer.lines.extend(header)
        with writer.block(last):
            writer.line(f"u8* scratch = all_scratch + blockIdx.x * {self.memory.scratch.stride}LL;")
            yield

    def _write_frame(self, writer: CudaWriter, number: int) -> None:
        """The pointers and the list of calls for one frame."""
        nodes, memory = self.history.kernels[number], self.memory
        for buffer in dict.fromkeys(buffer for node in nodes for buffer in _buffers(node)):
            if buffer not in memory.offsets:
                writer.line(f"auto {buffer.name} = {self._pointer(buffer, number)};")
        if memory.bits[number].size:
            writer.line(f"auto bits = (unsigned*){self._address(memory.bits[number], number)};")
        writer.line("")
        for node in nodes:
            arguments = [buffer.name for buffer in _buffers(node)] + ["bits"] * isinstance(node, Regions)
            columns = [output for output in node.outputs if output in memory.offsets]
            for column in columns:
                self._claim_rows(writer, column, number)
            guard = f"if ({' && '.join(column.name for column in columns)}) " if columns else ""
            writer.lines.extend(_wrapped(f"{guard}{_function_name(node)}(", arguments, ");"))
            if self.blocks_a_frame(nodes) == 1:
                writer.line("__syncthreads();")

    def _claim_rows(self, writer: CudaWriter, column: Buffer, number: int) -> None:
        assert column.rows is not None
        count = column.rows.count
        offset, count_out = self.memory.offsets[column], self.memory.counts[count]
        room = f"heap, heap_bytes, *{count.name} * {column.row_size}LL, {self._pointer(offset, number)}"
        writer.line(f"if (threadIdx.x == 0) *{self._pointer(count_out, number)} = *{count.name};")
        writer.line(f"auto {column.name} = claim<{stored_type(column.dtype)}>({room});")

    def _spills(self, buffer: Buffer) -> bool:
        return buffer in self.plan.on_chip and elements_on_chip(buffer) < buffer.size

    def _type(self, buffer: Buffer, is_read_only: bool = False) -> str:
        if self._spills(buffer):
            return f"Column<{stored_type(buffer.dtype)}, {elements_on_chip(buffer)}>"
        return f"{'const ' * is_read_only}{stored_type(buffer.dtype)}*"

    def _pointer(self, buffer: Buffer, number: int) -> str:
        cast = f"({stored_type(buffer.dtype)}*)"
        if buffer in self.plan.graph.frames and not self.is_persistent:
            return f"all_{buffer.name} + frame * {buffer.size}"
        if buffer is self.history.clock:
            return "&now"
        if whole := self.history.slots.get(buffer):
            return f"{cast}{self._address(whole, number)} + now % {whole.shape[0]} * {buffer.size}"
        pointer = cast + self._address(buffer, number)
        if self._spills(buffer):
            return (
                f"{self._type(buffer)}{{{pointer}, {cast}(scratch + {self.memory.scratch.offsets[buffer]})}}"
            )
        return pointer

    def _address(self, buffer: Buffer, number: int) -> str:
        memory = self.memory
        places = {"on_chip": memory.shared[number], "scratch": memory.scratch, "record": memory.record}
        places |= {
            "crossing": memory.crossing,
            "settings": self.plan.graph.settings,
            "history": self.history.layout,
        }
        return next(
            f"({name} + {place.offsets[buffer]})" for name, place in places.items() if buffer in place.offsets
        )


def _write_map(writer: CudaWriter, node: Node) -> None:
    if node.indices:
        with writer.elements(node.indices):
            writer.store(node.outputs, ex.flat_offset(node.indices, node.outputs[0].shape), node.values)
    else:
        writer.line("if (threadIdx.x != 0) return;")
        writer.store(node.outputs, ex.const(0), node.values)


def _write_reduce(writer: CudaWriter, node: Reduce) -> None:
    mine, result = writer.fold(node.fold, writer.elements(node.indices))
    if node.kind.startswith("arg"):
        writer.line(f"{result} = block_search<{str(node.kind == 'argmax').lower()}>({mine}, {result});")
    else:
        writer.line(f"{result} = block_{node.kind}({mine});")
    writer.line(f"if (threadIdx.x == 0) *{node.name} = {result};")


def _write_reduce_by(writer: CudaWriter, node: ReduceBy) -> None:
    each_bin = ex.index(0, node.bins)
    with writer.elements([each_bin]):
        writer.store(node.outputs, each_bin, node.initial_values)
    writer.line("__syncthreads();  // wait until every bin is cleared")
    floats = [place for place, output in enumerate(node.outputs) if output.dtype.kind == "f"]
    integers = [place for place in range(len(node.outputs)) if place not in floats]
    if integers:
        with writer.elements(node.indices):
            is_binned, bin_code, *terms = writer.write(
                node.is_binned, *(node.values[p] for p in [-1, *integers])
            )
            with writer.block(writer.if_header(is_binned)):
                for place, term in zip(integers, terms, strict=True):
                    output = node.outputs[place]
                    term = f"{stored_type(output.dtype)}({term})"
                    writer.line(f"atomic_{node.kinds[place]}(&{output.name}[{bin_code}], {term});")
    if floats:
        writer.line("if (threadIdx.x != 0) return;  // floats are added in order, so by one thread")
        with writer.loops(node.indices):
            writer.gather(node, floats)


def _write_select(writer: CudaWriter, node: Node) -> None:
    with writer.elements(node.indices, header="auto is_true = [&](int n) -> bool {"):
        writer.line(f"return {writer.write(*node.values)[0]};")
    writer.lines[-1] += ";"
    writer.line(
        f"select_true({writer.size(node.indices)}, is_true, {', '.join(b.name for b in node.outputs)});"
    )


def _buffers(node: Node) -> tuple[Buffer, ...]:
    return node.inputs + node.outputs


def _function_name(node: Node) -> str:
    return f"{type(node).__name__}_{node.name}"  # buffers are in lower case, so this is never one's name


def _wrapped(start: str, items: Sequence[str], end: str, width: int = 106) -> list[str]:
    lines = [start]
    for number, item in enumerate(items, 1):
        item += ", " if number < len(items) else end
        if len(lines[-1] + item) > width:
            lines[-1:] = [lines[-1].rstrip(), "    "]
        lines[-1] += item
    return lines

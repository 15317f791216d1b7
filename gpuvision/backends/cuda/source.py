"""Launches as CUDA C++: a `__device__` function for each node, and kernels that are lists of calls.

A node's function reads the same whether its pointers lead to global or to shared memory, so fusing
changes only the list.
"""

import math
import textwrap
from string import Template

from gpuvision.backends.common.writer import PRODUCT
from gpuvision.backends.cuda import comments
from gpuvision.backends.cuda.comments import FILES
from gpuvision.backends.cuda.dialect import CudaWriter, stored_type, working_type, wrapped
from gpuvision.backends.cuda.nodes import write_node
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.names import Names
from gpuvision.graph.nodes import Map, Node, ReduceBy, Scan
from gpuvision.kernels import ring
from gpuvision.lower.launches import Arena, Launch, Lowered, PackBits, Routine, StopIf, Turn
from gpuvision.lower.lowering import action
from gpuvision.lower.memory import elements_on_chip

LIBRARY = "\n".join(
    FILES[name] for name in ("basics", "groups", "rows", "reduce", "scan", "select", "sort", "runs", "label")
)
GRID_LIBRARY = "\n".join(FILES[name] for name in ("tiles", "correlation", "grid_regions"))
RING_WORDS = ("LINE", "LEAVE", "LEFT", "PER_SLOT", "DESCRIPTOR", "DONE", "PARAMETER_COPIES")
RING_LIBRARY = "".join(f"constexpr int {name} = {getattr(ring, name)};\n" for name in RING_WORDS)
RING_LIBRARY += FILES["ring"]


def cuda_source(lowered: Lowered) -> str:
    """The generated part alone."""
    names = Names(name for launch in lowered.launches for name in lowered.names_in(launch))
    printed = [_Kernel(lowered, launch, names) for launch in lowered.generated]
    return "\n".join([*(text for kernel in printed for text in kernel.functions), *(k.text for k in printed)])


def whole_source(lowered: Lowered) -> str:
    """With the hand-written kernels before it."""
    is_spread = any(launch.blocks > 1 or launch.tile for launch in lowered.launches)
    extra = RING_LIBRARY if lowered.is_resident else GRID_LIBRARY if is_spread else ""
    return "\n".join([LIBRARY, extra, cuda_source(lowered)])


class _Kernel:
    """Fills in `kernels/launched.cu` or `kernels/resident.cu`."""

    def __init__(self, lowered: Lowered, launch: Launch, function_names: Names) -> None:
        self.lowered, self.launch, self.functions = lowered, launch, list[str]()
        self.writer = writer = CudaWriter(lowered.names_in(launch))
        self._point_to_buffers()
        for node in launch.nodes:
            with writer.step():
                self._call(node, function_names)
        arguments = [
            _argument(a) for a in launch.arguments if not (lowered.is_resident and a.name == "parameters")
        ]
        blanks = {
            "name": launch.name,
            "block": lowered.plan.block,
            "arguments": "\n".join(wrapped("    ", arguments, ",")),
            "shared": "".join(map(self._declaration, launch.shared)),
            "steps": "\n".join(f"    {line}".rstrip() for line in writer.lines),
            "parameter_bytes": lowered.stride("parameters"),
        }
        self.text = Template(FILES["resident" if lowered.is_resident else "launched"]).substitute(blanks)

    def _point_to_buffers(self) -> None:
        writer, lowered, launch = self.writer, self.lowered, self.launch
        if launch.tile:
            sizes = zip(("TILE_HEIGHT", "TILE_WIDTH", "DOWN", "ACROSS"), launch.tile, strict=True)
            writer.line(f"constexpr int {', '.join(f'{name} = {size}' for name, size in sizes)};")
            if is_stack := launch.blocks > math.prod(launch.tile[2:]):
                writer.line("const int layer = blockIdx.y / ACROSS / DOWN;")
            writer.line(f"const int top = blockIdx.y / ACROSS{' % DOWN' * is_stack} * TILE_HEIGHT;")
            writer.line("const int left = blockIdx.y % ACROSS * TILE_WIDTH;")
            writer.line("const int lane = threadIdx.x % 32;")
        writer.line("// Where this frame's buffers lie: each is so many bytes into an arena from the host.")
        if lowered.growth in launch.buffers:
            writer.line(f"auto {lowered.growth.name} = {self._address(lowered.growth)};")
        for arena in launch.arguments:
            if arena.index is not None and not arena.holds:
                growth = f" * *{lowered.growth.name}" if arena.name == "tables" else ""
                start = f"{arena.index.name} * /*bytes each=*/{arena.stride}LL{growth}"
                writer.line(f"u8* {arena.name} = all_{arena.name} + {start};")
        for buffer in lowered.pointers_in(launch):
            name = writer.name(buffer)
            if self._spills(buffer):
                writer.line(
                    f"const {self._type(buffer)} {name}{{{buffer.name}_ON_CHIP, {self._address(buffer)}}};"
                )
            elif buffer not in launch.shared and buffer is not lowered.growth:
                writer.line(f"auto {name} = {self._address(buffer)};")
        if lowered.first_frame in launch.buffers:
            writer.line(f"const i64 frame_number = *{lowered.first_frame.name} + slot;")

    def _call(self, node: Node, function_names: Names) -> None:
        writer = self.writer
        if isinstance(node, Turn):
            start = f"if (!ring.wait_for_turn({node.number})) return;  // until earlier frames have had it"
            writer.lines.extend(["", start] if node.is_start else [f"ring.end_turn({node.number});"])
            return
        writer.lines.extend([""] if isinstance(node, StopIf) else ["", f"// {comments.step(node)}"])
        for output in (output for output in node.outputs if output in self.lowered.views):
            self._point_to_view(output, *self.lowered.views[output][:2])
        if isinstance(node, StopIf):
            leave = "return ring.leave()" if self.lowered.is_resident else "continue"
            writer.line(
                f"if ({writer.write(*node.values)[0]}) {leave};  // the host makes room for this table"
            )
            return
        if isinstance(node, Routine):
            arguments = comments.with_names(node, writer.arguments(node.arguments))
            writer.wrapped(f"{node.function}(", arguments, ");")
        else:
            name = function_names.new(action(node))
            writer.wrapped(f"{name}(", self._define(name, node), ");")
        uses_shared_memory = self.launch.tile or not isinstance(node, Map | Scan | ReduceBy | PackBits)
        if self.launch.blocks == 1 or uses_shared_memory:
            writer.line(f"__syncthreads();  // wait {comments.barrier(node, node is self.launch.nodes[-1])}")

    def _point_to_view(self, buffer: Buffer, whole: Buffer, start: Expr) -> None:
        writer = self.writer
        (offset,) = writer.codes(start)
        if whole not in self.launch.shared:
            writer.line(f"auto {buffer.name} = {self._address(whole)} + {offset.within(PRODUCT)};")
        else:
            writer.line(f"const {self._type(buffer)} {buffer.name}{{{whole.name}, {offset}}};")

    def _define(self, name: str, node: Node) -> list[str]:
        """Adds a node's function, and returns the arguments to call it with."""
        buffers = node.inputs + node.outputs
        writer = CudaWriter(buffer.name for buffer in buffers)
        types = {writer.name(buffer): self._type(buffer, buffer not in node.outputs) for buffer in buffers}
        types |= {e.name: working_type(e) for e in ex.walk(node.indices + node.values) if e.op == "name"}
        if self.launch.tile:
            writer.is_in_tile, types["lane"] = True, "int"
        write_node(writer, node, self.lowered.plan.vectorized)
        header = wrapped(
            f"__device__ __forceinline__ void {name}(", [f"{t} {n}" for n, t in types.items()], ") {"
        )
        header[:0] = textwrap.wrap(
            comments.sizes(buffers), 104, initial_indent="// ", subsequent_indent="// "
        )
        self.functions.append("\n".join([*header, *(writer.indent + line for line in writer.lines), "}\n"]))
        return list(types)

    def _declaration(self, buffer: Buffer) -> str:
        name = f"{buffer.name}_ON_CHIP" if self._spills(buffer) else self.writer.name(buffer)
        aligned = "__align__(16) " if buffer.axes and not buffer.rows else ""  # for wide loads
        return f"  __shared__ {aligned}{stored_type(buffer.dtype)} {name}[{elements_on_chip(buffer)}];\n"

    def _spills(self, buffer: Buffer) -> bool:
        return buffer in self.launch.shared and elements_on_chip(buffer) < buffer.size

    def _type(self, buffer: Buffer, is_read_only: bool = False) -> str:
        if buffer in self.lowered.views and self.lowered.views[buffer].whole in self.launch.shared:
            return f"Tile<{stored_type(buffer.dtype)}>"
        if self._spills(buffer):
            return f"Column<{stored_type(buffer.dtype)}, {elements_on_chip(buffer)}>"
        return f"{'const ' if is_read_only else ''}{stored_type(buffer.dtype)}*"

    def _address(self, buffer: Buffer) -> str:
        arena = self.lowered.places[buffer]
        if not arena.holds:
            growth = f" * *{self.lowered.growth.name}" if arena.name == "tables" else ""
            return f"({stored_type(buffer.dtype)}*)({arena.name} + {arena.layout.offsets[buffer]}{growth})"
        return arena.name if arena.index is None else f"{arena.name} + slot * /*elements each=*/{buffer.size}"


def _argument(arena: Arena) -> str:
    if arena.holds:
        return f"{stored_type(arena.holds.dtype)}* {arena.name}"
    return f"u8* {arena.name}" if arena.index is None else f"u8* all_{arena.name}"

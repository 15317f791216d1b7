"""What a CUDA plan costs, counted from the plan and the compiler. It needs no GPU, and is not a time."""

from contextlib import suppress
from dataclasses import dataclass

from gpuvision.backends import runners
from gpuvision.backends.common import cache
from gpuvision.backends.cuda.device import open_gpu
from gpuvision.backends.cuda.source import whole_source
from gpuvision.errors import BackendUnavailable
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.nodes import Call, Node
from gpuvision.graph.plan import Plan
from gpuvision.lower.launches import Routine
from gpuvision.lower.lowering import lower
from gpuvision.lower.memory import shared_bytes
from gpuvision.measure.registers import COMPILED, count_registers

USUAL_ARCHITECTURE = 90  # an H100, where there is no GPU to ask


@dataclass(frozen=True)
class Costs:
    """For one frame, where it says so."""

    kernels: int
    launches: float  # a frame; replaying a CUDA graph is one
    copies: float  # a frame, between host and GPU
    bytes: int  # a frame, read from and written to global memory; tables vary, and are left out
    shared_bytes: int  # a block, in the kernel that needs most
    registers: int | None  # a thread, in the kernel that needs most; None if neither compiled nor recorded
    spill_bytes: int | None
    kernel_hash: str
    origin: str  # of the registers and spills: "compiled" here, "recorded" or "stale"

    @property
    def registers_shown(self) -> str:
        return str(self.registers or "") if self.origin == COMPILED else f"{self.registers} ({self.origin})"


def count_costs(plan: Plan) -> Costs:
    lowered = lower(plan)
    launches, graph = lowered.launches, plan.graph
    copies = len(graph.frames) + lowered.has("header") + 1 + len(graph.returned_columns)
    copies += sum(
        len(each.arguments)
        for each in launches
        if each.call and not (each.call.function.cuda or each.call.function.cupy)
    )
    calls = {"direct": (len(launches), copies), "graph": (1, copies), "persistent": (0, 0)}[plan.launch]

    moved = 0
    for launch in launches:
        touched: dict[Buffer, int] = {}  # what one kernel reads twice, it finds in cache the second time
        for node in launch.nodes:
            for buffer, elements in _elements_touched(node).items():
                touched[buffer] = max(touched.get(buffer, 0), elements)
        tiles = [buffer for buffer, window in lowered.views.items() if window.whole in launch.shared]
        moved += sum(
            count * b.dtype.itemsize for b, count in touched.items() if b not in (*launch.shared, *tiles)
        )

    registers, spills, origin = None, None, COMPILED
    with suppress(BackendUnavailable):
        architecture = open_gpu().architecture if runners.has_gpu() else USUAL_ARCHITECTURE
        kernels, origin = count_registers(lowered, architecture)
        registers = max(kernel.registers for kernel in kernels.values())
        spills = sum(kernel.spill_bytes for kernel in kernels.values())
    shared = max(shared_bytes(launch.shared) for launch in launches)
    launches_a_frame, copies_a_frame = (number / plan.batch for number in calls)
    compiled = registers, spills, kernel_hash(plan), origin
    return Costs(len(launches), launches_a_frame, copies_a_frame, moved, shared, *compiled)


def kernel_hash(plan: Plan) -> str:
    return cache.digest(whole_source(lower(plan)))


def _elements_touched(node: Node) -> dict[Buffer, int]:
    if any(at.reads_memory for at in node.indices):
        return {}
    touched = {output: min(output.size, node.size) for output in node.outputs if not output.rows}
    if isinstance(node, Routine | Call):
        return {buffer: buffer.size for buffer in node.inputs + node.outputs if not buffer.rows}
    for buffer in (buffer for buffer in node.inputs if not buffer.rows):
        reads = [load.args[1:] for load in node.loads if load.buffer is buffer]
        box = 1
        for along in zip(*reads, strict=True):
            varies = any(at.loops for at in along)
            box *= (
                max(at.high for at in along) + 1 - min(at.low for at in along) if varies else len(set(along))
            )
        touched[buffer] = min(box, buffer.size)
    return touched

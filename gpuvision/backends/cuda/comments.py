"""What generated CUDA says to its reader: what each step does, and what each bare number is."""

import re
from collections.abc import Iterable
from pathlib import Path

from gpuvision import kernels
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.nodes import Map, Node, Procedure, Reduce, ReduceBy, Scan
from gpuvision.lower.launches import PackBits, ReducePerBlock, Routine, ScanInPieces
from gpuvision.lower.wide import WideMap

FILES = {path.stem: path.read_text("utf-8") for path in Path(kernels.__file__).parent.glob("*.cu*")}
# Each routine's parameters, and its summary, which is the line of comment just above it.
DEFINITION = re.compile(r"^// (.*)\n(?:template.*\n)?__device__[^(]* (\w+)\(([^)]*)\)", re.MULTILINE)
ROUTINES = {name: (summary, given) for summary, name, given in DEFINITION.findall("\n".join(FILES.values()))}
STEPS = {
    Map: "Works out {}, one element a thread.",
    WideMap: "Works out {}.",
    Reduce: "Each thread reduces its share, and the block combines those into {}.",
    ReducePerBlock: "Each block reduces its share to its own element of {}.",
    ReduceBy: "Takes each element to its bin of {}, by atomics.",
    Scan: "Writes running sums to {}.",
    ScanInPieces: "Writes running sums to {}, each piece of a line from the total of those before it.",
    PackBits: "Packs a mask into {}, 32 pixels a word.",
    Procedure: "Finds {} by a loop with state, one row a thread.",
}


def step(node: Node) -> str:
    if isinstance(node, Routine):
        return ROUTINES[node.function][0]
    return STEPS[type(node)].format(listed(node.outputs))


def barrier(node: Node, is_last: bool) -> str:
    return (
        "before the next frame reuses the memory"
        if is_last
        else f"until every thread has written {listed(node.outputs)}"
    )


def sizes(buffers: Iterable[Buffer]) -> str:
    """They account for the numbers in a node's loops and offsets."""
    arrays = (b for b in buffers if b.axes)
    return ", ".join(
        f"{b.name}[{']['.join(map(str, ('rows', *b.shape[1:]) if b.rows else b.shape))}]" for b in arrays
    )


def with_names(routine: Routine, arguments: list[str]) -> list[str]:
    parameters = re.findall(r"(\w+)(?:,|$)", ROUTINES[routine.function][1])
    pairs = zip(parameters, routine.arguments, arguments, strict=True)
    return [code if isinstance(given, Buffer) else f"/*{name}=*/{code}" for name, given, code in pairs]


def listed(buffers: tuple[Buffer, ...]) -> str:
    names = [buffer.name for buffer in buffers]
    return " and ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1} more"

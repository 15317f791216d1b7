"""Launches as Python that `translator/` can compile.

Each launch is a function that loops over frames and runs its steps in turn. Each step is a function
of its own, so that it is compiled by itself, and only once.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from gpuvision.backends.cpu.dialect import PythonWriter, stored_type
from gpuvision.backends.cpu.maps import Rows
from gpuvision.backends.cpu.nodes import write_node
from gpuvision.backends.cpu.reductions import ReducingWriter
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.names import Names
from gpuvision.graph.nodes import Node
from gpuvision.lower.launches import (
    SLOT,
    CompiledCall,
    KeptForNextBatch,
    Launch,
    Lowered,
    Routine,
    StopIf,
    StripLoop,
    View,
)
from gpuvision.lower.lowering import action

HEADER = """\
from math import inf, nan
from types import SimpleNamespace

from numpy import float32, float64, int8, int16, int32, int64, uint8, uint16, uint32

from gpuvision.kernels.correlation import *
from gpuvision.kernels.fourier import *
from gpuvision.translator.intrinsics import *
from gpuvision.kernels.regions import *
from gpuvision.kernels.ring_protocol import *
from gpuvision.kernels.rows import *
from gpuvision.kernels.transposes import *
from gpuvision.translator.vectors import *
"""


def python_source(lowered: Lowered) -> str:
    """A launched function returns how many frames it did, which is too few if a table ran out of room.

    A resident one returns whether that is why it stopped.
    """
    taken = [name for launch in lowered.launches for name in (launch.name, *lowered.names_in(launch))]
    names = Names([*taken, *PythonWriter.library])
    functions = [each for launch in lowered.generated for each in _Launch(lowered, launch, names).functions()]
    return "\n\n".join([HEADER, *("\n".join(lines) + "\n" for lines in functions)])


def numbers_of(lowered: Lowered, launch: Launch) -> list[str]:
    """The arguments that a function takes after its arenas."""
    if lowered.is_resident:
        return ["ring"]
    has_results = any(arena.index and arena.index.op == "add" for arena in launch.arguments)
    numbers = ["frame_count", "first_result"] if has_results else ["frame_count"]
    numbers += [
        step_of(frame) for frame in lowered.plan.graph.frames if lowered.arenas[frame] in launch.arguments
    ]
    return [*numbers, "part", "parts"] if launch.blocks > 1 else numbers


def step_of(frame: Buffer) -> str:
    """The bytes from one frame to the next, as a file may have them. No other name has two underscores."""
    return f"{frame.name}__step"


class _Launch:
    def __init__(self, lowered: Lowered, launch: Launch, names: Names) -> None:
        self.lowered, self.launch, self.names = lowered, launch, names
        self.writer = ReducingWriter(lowered.names_in(launch), False, {})
        self.steps: list[list[str]] = []

    def functions(self) -> list[list[str]]:
        writer, launch = self.writer, self.launch
        arguments = [*(arena.name for arena in launch.arguments), *numbers_of(self.lowered, launch)]
        with writer.block(f"def {launch.name}({', '.join(arguments)}):"), self._each_frame():
            for buffer in self.lowered.pointers_in(launch):
                self._point(buffer, View(buffer, ex.const(0)))
            if self.lowered.first_frame in launch.buffers:
                writer.line(f"frame_number = {self.lowered.first_frame.name}[0] + slot")
            for buffer in launch.buffers:
                if (view := self.lowered.views.get(buffer)) and view.copy_of and view.age:
                    self._point_to_earlier_frame(buffer, view, view.copy_of, view.age)
            for step in launch.steps:
                if isinstance(step, StripLoop):
                    with self._each_strip(step):
                        for node, rows in step.rows.items():
                            self._write(node, rows)
                else:
                    self._write(step)
        return [writer.lines, *self.steps]

    @contextmanager
    def _each_frame(self) -> Iterator[None]:
        writer = self.writer
        if not self.lowered.is_resident:
            with writer.block("for slot in range(frame_count):"):
                yield
            writer.line("return frame_count")
            return
        with writer.block("while True:"):
            writer.lines.extend(["frame_number = next_frame(ring)", "if frame_number < 0:", "    return 0"])
            writer.line("slot = slot_of(ring, frame_number)")
            if self.lowered.has("parameters"):
                writer.line("version = parameter_copy_of(ring, frame_number)")
            yield
            writer.line("finish_frame(ring)")

    @contextmanager
    def _each_strip(self, loop: StripLoop) -> Iterator[None]:
        first, end, strips = "0", str(loop.height), -(-loop.height // loop.step)
        if self.launch.blocks > 1:
            first, end = (f"{part} * {strips} // parts * {loop.step}" for part in ("part", "(part + 1)"))
        with self.writer.block(f"for top in range({first}, {end}, {loop.step}):"):
            yield

    def _point(self, buffer: Buffer, view: View, slot: Expr | None = None) -> None:
        arena = self.lowered.places[view.whole]
        offset = view.start * buffer.dtype.itemsize
        offset = offset + arena.layout.offsets[view.whole]
        (code,) = self.writer.write(offset)
        if arena.index is not None:
            index = self.writer.codes(slot or arena.index)[0].within(0)
            is_given = view.whole in self.lowered.plan.graph.frames and not self.lowered.is_resident
            stride = step_of(view.whole) if is_given else arena.stride
            code = f"{index} * {stride}" + (f" + {code}" if code != "0" else "")
        elif arena.name == "parameters" and self.lowered.is_resident:
            code = f"version * {arena.stride} + {code}"
        self.writer.line(
            f"{self.writer.name(buffer)} = view({arena.name}, {code}, {stored_type(buffer.dtype)})"
        )

    def _point_to_earlier_frame(self, buffer: Buffer, copy: View, frame: Buffer, age: Expr) -> None:
        with self.writer.step():
            self._point(buffer, copy)
            with self.writer.block(self.writer.if_header(*self.writer.write(ex.apply("le", age, SLOT)))):
                self._point(buffer, View(frame, ex.const(0)), SLOT - age)

    def _write(self, node: Node, rows: Rows | None = None) -> None:
        writer = self.writer
        if isinstance(node, StopIf):
            with writer.step(), writer.block(writer.if_header(*writer.write(*node.values))):
                writer.line("return 1" if self.lowered.is_resident else "return slot")
            return
        with writer.step():
            for output in (output for output in node.outputs if output in self.lowered.views):
                self._point(output, self.lowered.views[output])
            if isinstance(node, CompiledCall):
                write_node(writer, node)
            elif isinstance(node, KeptForNextBatch):
                with writer.block(f"if slot >= frame_count - {node.frames}:"):
                    self._call_step(node, rows)
            else:
                self._call_step(node, rows)

    def _call_step(self, node: Node, rows: Rows | None) -> None:
        buffers = [*map(self.writer.name, dict.fromkeys(node.inputs + node.outputs))]
        writer = ReducingWriter(buffers, self.lowered.plan.vectorized, self.launch.prefetched.get(node, {}))
        write_node(writer, node, rows)
        words = set(re.findall(r"\w+", "\n".join(writer.lines)))
        numbers = [e.name for e in ex.walk([*node.indices, *node.values, *(rows or ())]) if e.op == "name"]
        arguments = [name for name in dict.fromkeys([*buffers, *numbers]) if name in words]
        name = self.names.new(f"run_{node.function}" if isinstance(node, Routine) else action(node))
        self.writer.line(called := f"{name}({', '.join(arguments)})")
        self.steps.append([f"def {called}:", *(writer.indent + line for line in writer.lines)])

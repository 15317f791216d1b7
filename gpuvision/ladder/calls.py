"""The user's own steps on the ladder: whether a GPU's form gives the function's answer, and their time."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuvision.backends.common import events
from gpuvision.backends.common.frames import Frames
from gpuvision.backends.common.results import Result
from gpuvision.backends.cuda.calls import AloneOnDevice, is_on_device
from gpuvision.backends.cuda.interface import Device
from gpuvision.backends.executable import Executable
from gpuvision.errors import KernelFault
from gpuvision.graph.calls import Arrays
from gpuvision.graph.nodes import Call
from gpuvision.graph.plan import node_title
from gpuvision.run.engines import run_executable
from gpuvision.run.program import Program


@dataclass(frozen=True, eq=False)
class _Checked(Call):
    """Runs both forms on each frame, and passes on the device's answer if it is close enough."""

    on_device: AloneOnDevice
    frames_seen: list[None]

    def caller(self, xp: Any = np) -> Any:
        return self

    def run(self, arrays: Arrays) -> None:
        super().caller().run(arrays)
        for output, found in zip(self.outputs, self.on_device.run(arrays), strict=True):
            self._compare(found[0, ...], arrays[output][0, ...])
            arrays[output][...] = found
        self.frames_seen.append(None)

    def _compare(self, found: np.ndarray, wanted: np.ndarray) -> None:
        user = self.function
        if wanted.dtype.kind == "f":
            allowed = user.tolerance * float(np.abs(wanted[np.isfinite(wanted)]).max(initial=1.0))
            agrees = np.isclose(found, wanted, rtol=0, atol=allowed, equal_nan=True)
        else:
            agrees = np.abs(found.astype(np.int64) - wanted) <= user.tolerance
        if not agrees.all():
            at = np.unravel_index(np.argmin(agrees), agrees.shape)
            form = f"kernel {user.cuda.name}" if user.cuda else "cupy= function"
            raise KernelFault(
                f"The {form} DIFFERS from {user.name} on frame {len(self.frames_seen)}: at {[*map(int, at)]} "
                f"it gives {found[at]}, and {user.name} {wanted[at]}. If that is only rounding, give gv.call "
                f"a tolerance= above {user.tolerance:g}."
            )


def run_checked(reference: Program, sample: Sequence[Frames], device: Device) -> Result:
    """The reference's results with the device's forms in their places, each held to its function.

    A difference within a tolerance could flip a later threshold, so the stages are compared with these.
    """
    graph = reference.plan.graph
    nodes = [
        _Checked((), (), node.outputs, node.arguments, node.function, AloneOnDevice(device, node), [])
        if isinstance(node, Call) and node in graph.calls and is_on_device(node, device)
        else node
        for node in graph.nodes
    ]
    plan = reference.plan.with_graph(replace(graph, nodes=tuple(nodes)))
    return run_executable(
        Executable(plan, "reference", reference.pipeline.name), reference.parameters, sample
    )


def agreement(call: Call, frames: int, device: Device) -> str:
    user = call.function
    how = f"within its tolerance of {user.tolerance:g}" if user.tolerance else "exactly"
    where = f"on the {device.name}" if device.has_clock else "in the emulator, with no race"
    form = f"Kernel {user.cuda.name}" if user.cuda else "The cupy= function"
    return f"{form} agrees with {user.name} {how} on {frames:,} frames {where}."


def shares_of_time(program: Program, frames: Sequence[np.ndarray]) -> dict[str, float]:
    """Each step's part of a run, by its title. On the CPU that is on one thread, so that the parts add up."""
    spec, plan = program.spec.adding(threads=1), program.plan
    whole = unfused = _time_by_name(program.variant(spec), frames)
    if any(call.is_compiled_into(plan.target) for call in plan.graph.calls):  # fusing hides its time
        unfused = _time_by_name(
            program.variant(spec, stages=tuple(s for s in spec.stages if s != "fuse")), frames
        )
    return {title: min(unfused[title] / whole["run"], 1) for title in map(node_title, plan.graph.calls)}


def _time_by_name(program: Program, frames: Sequence[np.ndarray]) -> Counter[str]:
    """Of each kernel, and of the whole "run"."""
    program.run(*(some[: program.plan.batch] for some in frames))
    spent = Counter[str]()

    def add(event: events.Event) -> None:
        spent["run" if event.kind == "run" else event.name] += (event.end_ns or 0) - (event.start_ns or 0)

    outer, events.log = events.log, add
    try:
        program.run(*frames)
    finally:
        events.log = outer
    return spent

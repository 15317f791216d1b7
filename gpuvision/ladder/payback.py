"""`gv.specialization`: what compiling for fixed parameters gains, and when it has paid for itself."""

from dataclasses import dataclass
from math import inf
from typing import Any

from gpuvision.backends import runners
from gpuvision.ladder.rungs import runs_alike
from gpuvision.measure import timing
from gpuvision.measure.agreement import first_difference
from gpuvision.measure.costs import Costs, count_costs
from gpuvision.measure.hardware import hardware
from gpuvision.measure.registers import LABELS
from gpuvision.run.pipeline import Pipeline
from gpuvision.run.program import Program
from gpuvision.run.saved_plans import PlanSpec

SAMPLE_FRAMES = 500


@dataclass(frozen=True)
class Variant:
    program: Program
    cuda_source: str
    costs: Costs  # of the CUDA plan
    fps: float | None  # None in the emulator


@dataclass(frozen=True)
class Specialization:
    general: Variant
    specialized: Variant
    compile_s: float | None  # of the specialised program, when it was first compiled on this machine
    hardware: str

    @property
    def speedup(self) -> float | None:
        return self.specialized.fps / self.general.fps if self.general.fps and self.specialized.fps else None

    @property
    def payback_frames(self) -> float | None:
        """Infinite if the specialised program is no faster."""
        if not (self.general.fps and self.specialized.fps and self.compile_s):
            return None
        saved = 1 / self.general.fps - 1 / self.specialized.fps
        return self.compile_s / saved if saved > 0 else inf

    def __repr__(self) -> str:
        variants = self.general, self.specialized
        rows: dict[str, list[Any]] = {
            "CUDA source, lines (counted)": [len(v.cuda_source.splitlines()) for v in variants],
            "registers (counted)": [v.costs.registers for v in variants],
            "spilled bytes (counted)": [v.costs.spill_bytes for v in variants],
            "shared bytes (counted)": [v.costs.shared_bytes for v in variants],
            "frames a second (measured)": [v.fps for v in variants],
        }
        lines = [f"{'':30}{'general':>12}{'specialised':>14}"]
        lines += [f"{name:30}{a:>12,.0f}{b:>14,.0f}" for name, (a, b) in rows.items() if None not in (a, b)]
        lines += filter(None, dict.fromkeys(LABELS[v.costs.origin] for v in variants))
        if runs_alike(self.general.program.plan, self.specialized.program.plan):
            lines.append("Specialising left the code as it was.")
        elif (frames := self.payback_frames) is not None:
            gain = f"{self.speedup:.2f}× on {self.hardware}"
            when = f"pays for itself after {frames:,.0f} frames" if frames < inf else "never pays for itself"
            lines.append(f"{gain}. Its {self.compile_s:.2f} s compile {when}.")
        if not self.general.program.plan.graph.can_run_again:
            lines.append("Their answers were not compared, since a gv.call may keep state. Reset that state.")
        return "\n".join(lines)


def specialization(
    pipeline: Pipeline,
    /,
    *recordings: Any,
    backend: str = "auto",
    threads: int | None = None,
    **parameters: Any,
) -> Specialization:
    """The default program beside the one that is compiled for these parameter values.

    Example: `gv.specialization(particles.survey, frames, measure_shape=True).payback_frames`
    """
    backend, frames = runners.resolve(backend), pipeline.check_recordings(recordings)
    if not frames[0].count or backend == "reference":
        raise ValueError("specialization needs at least one frame, and a back end that compiles.")
    some = [recording.clip(0, 4 if backend == "emulator" else SAMPLE_FRAMES).data for recording in frames]
    general = Program(pipeline, PlanSpec.default(frames, backend, threads), parameters).held()
    specialized = general.variant(general.spec.adding("specialize"))
    can_check = general.plan.graph.can_run_again
    if can_check and (difference := first_difference(specialized.run(*some), general.run(*some))):
        raise AssertionError(f"Specialising changed an answer, which is a fault in gpuvision: {difference}")

    def variant(program: Program) -> Variant:
        plan = program.variant(backend="cuda").plan
        fps = None if backend == "emulator" else timing.throughput(program, some)
        return Variant(program, runners.source_of(plan), count_costs(plan), fps)

    found = Specialization(variant(general), variant(specialized), specialized.compile_s, hardware(backend))
    general.executables.is_held = False
    return found

"""What there is to say about one stage of a ladder: its idea, its code, and what it changed."""

import inspect

from gpuvision import workflow
from gpuvision.graph.plan import Plan
from gpuvision.ladder import Ladder, Rung, table
from gpuvision.measure.meter import meter
from gpuvision.run.program import Program

SHORTCUTS = {
    "crop": "Look at only a part of each frame.",
    "every": "Leave frames out, and repeat the last answer.",
}
LOSSY = "This shortcut changes answers, so it is tried only on request and never becomes the best program."
LAUNCH_SETTINGS = {"batch": "frames a launch", "lanes": "batches in flight", "launch": "launch"}


def idea(rung: Rung) -> tuple[str, ...]:
    """A headline and paragraphs, from the stage's own file."""
    stage = workflow.STAGES.get(rung.name.removesuffix(" again"))
    if stage is None:
        return SHORTCUTS[rung.name], LOSSY
    paragraphs = (inspect.getdoc(stage) or rung.name).replace("`", "").split("\n\n")
    return tuple(" ".join(paragraph.split()) for paragraph in paragraphs)


def plan_of(rung: Rung, language: str) -> Plan:
    """The stage's plan for "CUDA" or the "CPU", whichever of them was timed."""
    if language == "CUDA":
        return rung.cuda_plan
    return rung.program.variant(backend="cpu").plan


def emulated(rung: Rung) -> Program:
    """The stage's CUDA plan, as a program for the emulator."""
    program = rung.program
    if program.plan.target == "cuda":
        return program.variant(backend="emulator")
    return program.variant(program.spec.adding(batch=None), backend="emulator", stages=rung.cuda_plan.stages)


def metered(ladder: Ladder, rung: Rung) -> str:
    """The meter's table for one frame of the ladder's."""
    with meter() as counted:
        emulated(rung).run(*ladder.one_frame)
    return f"One frame. {counted}"


def built_on(ladder: Ladder, rung: Rung, language: str) -> Rung | None:
    """The stage that this one was added to. That is not always its neighbour, which may have lost."""
    stages = set(plan_of(rung, language).stages)
    found = None
    for earlier in ladder:
        if earlier is rung:
            break
        plan = plan_of(earlier, language)
        if earlier.errors is None and earlier.name not in plan.skipped and set(plan.stages) <= stages:
            found = earlier
    return found


def outcome(rung: Rung) -> str:
    """The ladder's own words."""
    answer = "the same answer as the reference" if rung.same else "its answer could not be checked"
    said = table.remark(rung).lstrip(": ") or answer
    if rung.outcome == "not kept" and not rung.difference:
        said += f", but it {rung.objection or 'did not win'}"
    return f"{rung.outcome.capitalize()} here. {said[0].upper()}{said[1:]}."


def counts(rung: Rung | None) -> dict[str, str]:
    """Counted costs, by what they count. Empty where there is no CUDA plan to count."""
    if rung is None or rung.costs is None:
        return {}
    costs = rung.costs
    return {
        "launches a frame": table.launches(costs),
        "global-memory bytes a frame": f"{costs.bytes:,}",
        "shared-memory bytes a block": f"{costs.shared_bytes:,}",
        "registers a thread": costs.registers_shown or "needs NVRTC",
    }


def launch_changes(before: Plan, after: Plan) -> list[str]:
    return [
        f"{words}: {getattr(before, field)} → {getattr(after, field)}"
        for field, words in LAUNCH_SETTINGS.items()
        if getattr(before, field) != getattr(after, field)
    ]

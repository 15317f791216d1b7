"""`lower(plan)`: each of a plan's kernels becomes one or more launches, and each buffer gets a place."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuvision.graph import expressions as ex
from gpuvision.graph.names import title
from gpuvision.graph.nodes import Call, Node, Reduce
from gpuvision.graph.plan import Plan
from gpuvision.lower import calls, cpu, cuda, schedule
from gpuvision.lower.builder import Builder
from gpuvision.lower.doubles import without_needless_doubles
from gpuvision.lower.history import without_delays
from gpuvision.lower.launches import Launch, LaunchWork, Lowered, Routine, StopIf, nodes_of
from gpuvision.lower.loops import prefetched
from gpuvision.lower.memory import with_memory
from gpuvision.lower.turns import with_turns
from gpuvision.lower.wide import WideMap, widened

ENOUGH_BLOCKS = 1024  # as many as a large GPU holds at once
MOST_ELEMENTS = 16  # for a thread

VERBS = {"Map": "compute", "Delay": "remember", "ReduceBy": "gather", "Regions": "label"}
VERBS |= {"PackBits": "pack", "Procedure": "find", "Scan": "scan", "Reduce": "reduce"}


def lower(plan: Plan) -> Lowered:
    builder = Builder(plan)
    lowered, launches, last_of = without_delays(builder), list[Launch](), list[int]()
    if plan.target == "cuda" and plan.vectorized:
        lowered = {original: without_needless_doubles(node) for original, node in lowered.items()}
    for kernel, (nodes, needed) in enumerate(
        zip(plan.kernels, schedule.dependencies(plan.kernels), strict=True)
    ):
        needs = frozenset(last_of[earlier] for earlier in needed)
        is_in_order = any(node.is_feedback for node in nodes)
        stream = plan.streams[kernel] if plan.streams else 0
        parts = _launches(builder, nodes, lowered)
        for number, (steps, blocks, tile) in enumerate(parts):
            is_phase = len(parts) > 1 and (number > 0 or len(nodes) == 1)
            purpose = action(nodes_of(steps[-1])[0]) if is_phase else _purpose(nodes, plan)
            name = builder.names.new(f"{purpose[:30]}_kernel")
            launch = Launch(
                name, plan.kernel_names[kernel], kernel, (*steps,), blocks, tile, is_in_order, stream, needs
            )
            is_cpu = plan.target == "cpu"
            launches.append(replace(launch, prefetched=prefetched(launch.nodes, plan) if is_cpu else {}))
            needs = frozenset([len(launches) - 1])
        last_of.append(len(launches) - 1)
    return with_memory(builder, _skipping_overflows(builder, launches))


def _skipping_overflows(builder: Builder, launches: Sequence[Launch]) -> list[Launch]:
    """Once a large table has overflowed, nothing that follows from it may touch that frame."""
    counts = [[b for node in launch.nodes for b in node.outputs if b in builder.rooms] for launch in launches]

    def guarded(launch: Launch, earlier: set[int]) -> Launch:
        tables = [count for number in sorted(earlier) for count in counts[number]]
        guards = [StopIf((), (ex.apply("gt", ex.load(c), builder.room_of(c)),), ()) for c in tables]
        return replace(launch, steps=(*guards, *launch.steps))

    return list(map(guarded, launches, schedule.ancestors([launch.needs for launch in launches])))


def _launches(builder: Builder, nodes: Sequence[Node], lowered: Mapping[Node, Node]) -> list[LaunchWork]:
    if builder.plan.target == "cpu":
        return cpu.launches(builder, nodes, lowered)
    if isinstance(nodes[0], Call):
        return [LaunchWork([*calls.steps(builder, nodes[0])], 1)]
    parts = [*cuda.launches(builder, nodes, lowered)]
    if builder.plan.launch == "persistent":
        parts = [part._replace(steps=[*with_turns(builder, part.steps)]) for part in parts]
    is_wide = builder.plan.vectorized
    frames = 1 if any(node.is_feedback for node in nodes) else builder.plan.batch  # at once
    return [_in_groups(part, frames) if is_wide and not part.tile else part for part in parts]


def _in_groups(work: LaunchWork, frames: int) -> LaunchWork:
    steps = [
        widened(step, frames if work.blocks > 1 else None) if isinstance(step, Node) else step
        for step in work.steps
    ]
    if work.blocks == 1 or not isinstance(steps[-1], WideMap):
        return work._replace(steps=steps)
    # A thread's start costs as much as a few light elements, so it takes several while the GPU stays full.
    lanes, spare = steps[-1].groups.lanes, work.blocks * frames // ENOUGH_BLOCKS
    return LaunchWork(steps, -(-work.blocks // max(lanes, min(spare, MOST_ELEMENTS))))


def action(node: Node) -> str:
    """What a node does, such as `compute_mask`."""
    if isinstance(node, Routine):
        return node.function
    if node.name.startswith("result_"):
        return "write_results" if len(node.outputs) > 1 else f"write_{title(node.name)}"
    kind = next((each.__name__ for each in type(node).__mro__ if each.__name__ in VERBS), type(node).__name__)
    verb = "find" if isinstance(node, Reduce) and node.kind != "sum" else VERBS.get(kind, kind.lower())
    return f"{verb}_{title(node.name)}"


def _purpose(nodes: Sequence[Node], plan: Plan) -> str:
    last = "results" if nodes[-1].outputs[0] in plan.graph.results.values() else title(nodes[-1].name)
    if len(nodes) > 1:
        return f"{title(nodes[0].name).partition('_')[0]}_to_{last.partition('_')[0]}"
    return action(nodes[0])

"""Search the knobs that no rule sets well.

The best batch, number of threads, strip or block depends on caches and schedulers that differ from machine
to machine. So the program that was kept is timed with other settings. No knob can change an answer.

CUDA: threads a block, and the batch. CPU: the strip, the batch and the threads.
The price is a compile for each block or strip that is tried. It gains little where the defaults are good.
The idea is from doi:10.1007/978-3-319-47106-8_14.
"""

from gpuvision.graph.plan import NotApplicable, Plan

NEEDS = ()

BLOCKS = (64, 128, 256, 512)
STRIP_FACTORS = (0.25, 1, 4, 16)
BATCH_FACTORS = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4)


def tune(plan: Plan) -> Plan:
    """Apply one setting. The search itself is in `measure/tuner/`."""
    if not knobs(plan):
        raise NotApplicable("this plan has no knob to turn")
    return plan.with_knobs(block=plan.wanted.block, tile=plan.wanted.tile)


def knobs(plan: Plan) -> dict[str, list[int]]:
    """The settings worth trying, in rising order, around the plan's own."""
    found = {
        "batch": [max(round(plan.batch * factor), 1) for factor in BATCH_FACTORS] if plan.batch > 1 else []
    }
    if plan.target == "cuda":
        found["block"] = [*BLOCKS, plan.block]
    else:
        found["threads"] = [max(plan.lanes >> halvings, 1) for halvings in range(3)]
        found["tile"] = [round(plan.tile * factor) for factor in STRIP_FACTORS] if plan.on_chip else []
    return {name: sorted(set(settings)) for name, settings in found.items() if len(set(settings)) > 1}


def setting_of(plan: Plan) -> dict[str, int]:
    own = {"batch": plan.batch, "block": plan.block, "threads": plan.lanes, "tile": plan.tile}
    return {name: own[name] for name in knobs(plan)}

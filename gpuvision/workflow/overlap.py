"""Independent work side by side.

There are two kinds. A frame depends on at most a few before it, so several can be in flight at once. And
within a frame, kernels that read nothing of each other's can run together, which fills a GPU that a
pyramid's coarse levels would each leave nearly empty.

CUDA: streams, with events where one kernel needs another's output; copies run beside compute.
CPU: threads. The price is a set of buffers for each frame in flight. It loses while calls are so short
that Python, which makes one at a time, is the limit; `batch` mends that.
The use of streams for pyramids is from doi:10.1145/3366428.3380773.
"""

import math
from dataclasses import replace

from gpuvision.graph.knobs import usable_cores
from gpuvision.graph.plan import NotApplicable, Plan, has_large_images
from gpuvision.lower import schedule

NEEDS = ()

MOST_STREAMS = 8  # a GPU has 8 hardware queues by default, and further streams would share them


def overlap(plan: Plan) -> Plan:
    if plan.target == "cuda":
        return with_streams(plan.with_knobs(streams=plan.wanted.streams or MOST_STREAMS))
    threads = plan.wanted.threads or usable_cores()
    if threads == 1:
        raise NotApplicable("there is one thread to run on")
    if plan.graph.lookback == math.inf and not plan.halves and not has_large_images(plan.graph):
        raise NotApplicable("work on an image needs the frames in order")
    return plan.with_knobs(threads=threads)


def with_streams(plan: Plan) -> Plan:
    return replace(
        plan, streams=schedule.assign_streams(schedule.dependencies(plan.kernels), plan.knobs.streams or 1)
    )

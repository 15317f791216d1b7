"""Independent work side by side.

A frame depends on at most a few before it, so several can be in flight at once.

CUDA: each goes on a stream of its own, so one is copied in while another is computed and a third is copied
out. CPU: each thread takes the next frames. The price is a set of buffers for each. It loses while calls
are so short that Python, which makes one at a time, is the limit; `batch` mends that.
"""

import math
from dataclasses import replace

from gpuvision.graph.plan import NotApplicable, Plan
from gpuvision.workflow.choices import Choices, usable_cores

NEEDS = ()

STREAMS = 3  # copy in, compute, copy out


def overlap(plan: Plan, choices: Choices) -> Plan:
    lanes = STREAMS if plan.target == "cuda" else choices.threads or usable_cores()
    if lanes == 1:
        raise NotApplicable("there is one thread to run on")
    if plan.target == "cpu" and plan.graph.lookback == math.inf:
        raise NotApplicable("a running mean needs the frames in order")
    return replace(plan, lanes=lanes)

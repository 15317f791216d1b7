"""Never launch again.

The code is started once and stays resident, watching a ring of frames in host memory. A frame's answer
then waits for no launch, no batch and no Python, so this has the lowest latency of all the stages.

CUDA: one kernel polls memory that the host maps for it. CPU: one thread polls the same ring.
The price is a core, or part of the GPU, kept busy even between frames. For a file, `batch` is faster.
"""

from dataclasses import replace

from gpuvision.graph.knobs import Knobs
from gpuvision.graph.plan import NotApplicable, Plan, node_title
from gpuvision.lower.sizes import is_large
from gpuvision.workflow.fuse import with_shared_memory

NEEDS = ("fuse",)


def persist(plan: Plan) -> Plan:
    nodes = plan.graph.frame_nodes
    uncompiled = [node_title(c) for c in plan.graph.calls if not c.is_compiled_into(plan.target)]
    if uncompiled:
        advice = ". It can call a Numba function of one frame" if plan.target == "cpu" else ""
        raise NotApplicable(f"a resident kernel cannot stop for {', '.join(uncompiled)}{advice}")
    if plan.target == "cuda":
        if is_large(plan.graph):
            raise NotApplicable("these images are too large for one resident block")
        plan = with_shared_memory(plan, [nodes])  # its blocks take turns at history, so that needs no cut
    return replace(plan, kernels=(nodes,), streams=(), launch="persistent", knobs=Knobs())

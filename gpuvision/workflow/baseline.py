"""One kernel a node, one frame a call.

This is the program that anyone would write first, with nothing in it to slow it down. Every intermediate
goes through main memory, and every step costs a launch. On a tiny frame the launches take longer than the
work, which is what the later stages are about.

CUDA: global buffers, and a wait for each frame. CPU: one compiled function a node, called from Python.
"""

from gpuvision.graph.plan import Plan

NEEDS = ()


def baseline(plan: Plan) -> Plan:
    return plan.with_graph(plan.graph)

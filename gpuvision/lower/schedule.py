"""Which kernels may run side by side, from what reads what."""

from collections.abc import Sequence, Set
from itertools import pairwise

from gpuvision.graph.nodes import Call, Node

Needs = Sequence[Set[int]]  # for each kernel or launch, those whose outputs it reads


def dependencies(kernels: Sequence[Sequence[Node]]) -> Needs:
    writer = {b: number for number, nodes in enumerate(kernels) for node in nodes for b in node.outputs}
    needs = [
        {writer[b] for node in nodes for b in node.inputs if b in writer} - {number}
        for number, nodes in enumerate(kernels)
    ]
    in_order = [k for k, (node, *_) in enumerate(kernels) if isinstance(node, Call) and node.is_feedback]
    for earlier, later in pairwise(in_order):  # one may read what the other left in an object
        needs[later].add(earlier)
    return needs


def ancestors(needs: Needs) -> list[set[int]]:
    """For each kernel, all that finish before it starts, in any legal order."""
    found: list[set[int]] = []
    for direct in needs:
        found.append(set(direct).union(*(found[earlier] for earlier in direct)))
    return found


def levels(needs: Needs) -> list[list[int]]:
    """The kernels in rounds. Those of one round need only earlier rounds."""
    depths: list[int] = []
    for direct in needs:
        depths.append(max((depths[earlier] + 1 for earlier in direct), default=0))
    return [[k for k, depth in enumerate(depths) if depth == level] for level in range(max(depths) + 1)]


def assign_streams(needs: Needs, most: int) -> tuple[int, ...]:
    """A kernel joins a stream only if it had to wait for that stream's last kernel anyway."""
    last_on: list[int] = []
    streams = []
    for number, before in enumerate(ancestors(needs)):
        free = [stream for stream, last in enumerate(last_on) if last in before]
        if not free and len(last_on) < most:
            free, last_on = [len(last_on)], [*last_on, number]
        streams.append(max(free, key=last_on.__getitem__) if free else last_on.index(min(last_on)))
        last_on[streams[-1]] = number
    return tuple(streams)


def waits(needs: Needs, streams: Sequence[int]) -> list[list[int]]:
    """For each kernel, those on other streams whose events it must wait for."""
    before = ancestors(needs)
    return [
        [
            k
            for k in sorted(direct)
            if streams[k] != stream and not any(k in before[other] for other in direct)
        ]
        for direct, stream in zip(needs, streams, strict=True)
    ]

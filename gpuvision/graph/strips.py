"""Strips: Maps that work down a large image together, a few rows at a time, while those rows are in cache."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Map, Node

STRIP_PIXELS = 10_000  # a few buffers of this size fit in the first-level cache
ROWS_PER_HALO_ROW = 8  # halo rows are computed twice, so strips are kept well taller than them


@dataclass
class Strips:
    nodes: list[Node] = field(default_factory=list)

    @property
    def height(self) -> int:
        return self.nodes[0].outputs[0].shape[0]

    @property
    def halos(self) -> dict[Node, int]:
        """How many rows above and below the strip each node must also compute, for those that read it."""
        halos: dict[Node, int] = {}
        for node in reversed(self.nodes):
            needs = [halo + (_reach(reader, node.outputs) or 0) for reader, halo in halos.items()]
            reads = [not set(node.outputs).isdisjoint(reader.inputs) for reader in halos]
            halos[node] = max((need for need, does in zip(needs, reads, strict=True) if does), default=0)
        return halos

    @property
    def rows(self) -> int:
        width = max(node.outputs[0].row_size for node in self.nodes)
        return max(STRIP_PIXELS // width, ROWS_PER_HALO_ROW * max(self.halos.values()), 1)

    @property
    def is_cut(self) -> bool:
        """Whether strips would do anything: there are nodes to share them, and the image takes several."""
        return len(self.nodes) > 1 and self.rows < self.height

    def accepts(self, node: Node) -> bool:
        written = [output for member in self.nodes for output in member.outputs]
        is_alike = all(map(_is_picture, (self.nodes[0], node))) and node.outputs[0].shape[0] == self.height
        return is_alike and _reach(node, written) is not None


def strips(nodes: Sequence[Node]) -> list[Strips]:
    """Cut a kernel's nodes into groups that could share strips. Most groups are one node."""
    groups: list[Strips] = []
    for node in nodes:
        if not groups or not groups[-1].accepts(node):
            groups.append(Strips())
        groups[-1].nodes.append(node)
    return groups


def _is_picture(node: Node) -> bool:
    return isinstance(node, Map) and node.has_fixed_size and len(node.indices) == 2


def _reach(reader: Node, buffers: Sequence[Buffer]) -> int | None:
    """The most rows from its own at which a node reads these buffers, or None if it may read any row."""
    rows = [(load.args[1], load.detail.shape[0]) for load in reader.loads if load.detail in buffers]
    steps = [ex.distance(_before_border(row, height), reader.indices[0]) for row, height in rows]
    return None if None in steps else max((abs(step or 0) for step in steps), default=0)


def _before_border(row: Expr, height: int) -> Expr:
    borders = {"mirror": ex.const(height), "min": ex.const(height - 1), "max": ex.const(0)}
    while row.op in borders and row.args[1] is borders[row.op]:
        row = row.args[0]
    return row

"""Strips: Maps that work down a large image together, a few rows at a time, while those rows are in cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from gpuvision.graph.buffers import CACHE_LINE, Buffer, round_up
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Delay, Map, Node, is_picture
from gpuvision.graph.plan import BLOCK_ELEMENTS
from gpuvision.lower.reach import Reach, reach, spanning
from gpuvision.passes.bits import Packing
from gpuvision.passes.windows import Slide, X, Y, long_slide

ROWS_PER_HALO_ROW = 4  # halo rows are computed twice, so strips are kept well taller than them
HEIGHTS_DIFFER_BY = 16  # padding; images that differ by more are at other scales
WIDTHS_DIFFER_BY = 8  # as a factor. A mask's bits need far taller strips than its pixels


@dataclass(frozen=True)
class Strips:
    nodes: tuple[Node, ...]

    @property
    def height(self) -> int:
        return max(node.outputs[0].shape[-2] for node in self.nodes)

    @cached_property
    def halos(self) -> dict[Node, Reach]:
        """How many rows beyond the strip each node must also compute, for those that read it."""
        halos: dict[Node, Reach] = {}
        for node in reversed(self.nodes):
            reads = [
                halo.then(each) for reader, halo in halos.items() for each in _reaches(reader, [node]) if each
            ]
            halos[node] = spanning([Reach(), *reads])
        return halos

    def rows(self, pixels: int) -> int:
        """The height of a strip of about this many pixels."""
        width = max(node.outputs[0].shape[-1] for node in self.nodes)
        slides = [slide for node in self.nodes if (slide := slide_of(node)) and slide.at.loop == Y]
        least = max(ROWS_PER_HALO_ROW * max(halo.span for halo in self.halos.values()), 1)
        if any(X in load.args[1].loops for load in self._image_reads):
            least = max(least, CACHE_LINE)  # it reads down columns, and should use all of each line
        rows = max(pixels // width, least)
        # A sliding window starts afresh in each strip, and works in blocks as tall as itself.
        return round_up(rows, max((slide.length for slide in slides), default=4))

    def has_race_in_halo(self, own: frozenset[Buffer]) -> bool:
        """Whether a thread could read a row that its neighbour has half done. Only `own` is out of its reach.

        Both write the rows of a halo, which is harmless unless they do so in two goes, as a sliding min does.
        """
        return any(
            halo.span and slide_of(node) and node.values[0].kind != "sum" and node.outputs[0] not in own
            for node, halo in self.halos.items()
        )

    @property
    def _image_reads(self) -> list[Expr]:
        return [load for node in self.nodes for load in node.loads if len(load.args) == 3]

    def accepts(self, node: Node) -> bool:
        if not all(map(_can_be_cut, (self.nodes[0], node))):
            return False
        narrow, wide = sorted(map(_width, (self.nodes[-1], node)))
        if wide > WIDTHS_DIFFER_BY * narrow:
            return False
        is_alike = abs(node.outputs[0].shape[-2] - self.height) <= HEIGHTS_DIFFER_BY
        if not is_alike or None in _reaches(node, self.nodes):
            return False
        # Threads may be at different frames, so each keeps to its own rows of a history.
        delays = [each for each in self.nodes if isinstance(each, Delay)]
        return not delays or not any(Strips((*self.nodes, node)).halos[each].span for each in delays)


def strips(nodes: Sequence[Node]) -> list[Strips]:
    """Cut a list of nodes into groups that could share strips. Many groups are one node."""
    groups: list[Strips] = []
    for node in nodes:
        joins = groups and groups[-1].accepts(node)
        groups.append(Strips((*groups.pop().nodes, node) if joins else (node,)))
    return groups


def _can_be_cut(node: Node) -> bool:
    if isinstance(node, Delay):
        return node.has_fixed_size and len(node.indices) == 2 and node.size > BLOCK_ELEMENTS
    return is_picture(node) and (
        node.values[0].op != "fold" or isinstance(node, Packing) or bool(slide_of(node))
    )


def _width(node: Node) -> int:
    return node.width if isinstance(node, Packing) else node.outputs[0].shape[-1]


def slide_of(node: Node) -> Slide | None:
    """Of a Map that is one long window and no more."""
    is_one_window = isinstance(node, Map) and len(node.indices) > 1 and len(node.values) == 1
    return long_slide(node.values[0]) if is_one_window and node.has_fixed_size else None


def _reaches(reader: Node, writers: Sequence[Node]) -> list[Reach | None]:
    """How far from its own row each of a node's reads goes. None is a read that may go anywhere."""
    written = {output for node in writers for output in node.outputs}
    loads = [load for load in reader.loads if load.buffer in written]
    rows, y = [load.args[-2] for load in loads], reader.indices[0]
    return [None if X in row.loops or row.reads_memory else reach(row, y) for row in rows]

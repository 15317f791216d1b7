"""Tiles: steps that each block of a GPU takes through one patch of a large image, in shared memory.

A chain of Maps passes its patch along on chip, and may end in a node that reduces or packs it. Each step
also works out a halo: the pixels round the patch that later steps read.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Delay, Graph, Map, Node, Reduce, ReduceBy, Regions, Select
from gpuvision.lower import sizes
from gpuvision.lower.reach import Reach, reach, spanning

SHARED_BYTES = 46 * 1024  # every GPU gives a block 48 KiB, and the reductions need a little of it
SHAPES = ((32, 256), (32, 128), (16, 128), (8, 128))
ENOUGH_TILES = 512  # a few for each multiprocessor of a large GPU
MOST_TILES = 65_535
LARGEST_HALO = 128  # pixels; reads that are further apart than this go to global memory
COUNTERS_ON_CHIP = 8192  # a histogram of 256 bins gets a copy for each lane of a warp
LARGEST_TEMPLATE = 4096

Shape = tuple[int, int]
Halo = tuple[Reach, ...]  # one for each axis


@dataclass(frozen=True)
class Tiles:
    nodes: tuple[Node, ...]
    graph: Graph

    @classmethod
    def of(cls, nodes: Sequence[Node], graph: Graph) -> "Tiles | None":
        """None if these nodes cannot share tiles, or would gain nothing by them."""
        *chain, last = nodes
        if not all(type(node) is Map for node in chain) or not all(map(_covers_an_image, nodes)):
            return None
        if type(last) not in (Map, Reduce, ReduceBy, Regions, Select):
            return None
        tiles = cls(tuple(nodes), graph)
        passed_on = {output for node in chain for output in node.outputs if tiles.loads_of(output)}
        is_chain = all(not passed_on.isdisjoint(node.outputs) for node in chain)
        is_local = is_chain and all(tiles.halo_of(buffer) for buffer in passed_on)
        return tiles if is_local and tiles.on_chip and tiles.shape else None

    def loads_of(self, buffer: Buffer) -> list[tuple[Node, Expr]]:
        return [(node, load) for node in self.nodes for load in node.loads if load.buffer is buffer]

    @cached_property
    def _halos(self) -> dict[Node, Halo | None]:
        return {}

    def halo_of(self, item: Buffer | Node) -> Halo | None:
        """What is read of a buffer, or worked out by a node, round the block's own pixels."""
        if isinstance(item, Node):
            if item not in self._halos:
                halos = [self.halo_of(output) for output in item.outputs if self.loads_of(output)]
                is_kept = item is self.nodes[-1] or not self.private.issuperset(item.outputs)
                self._halos[item] = _spanning([*halos, (Reach(), Reach())] if is_kept else halos)
            return self._halos[item]
        is_history = any(isinstance(node, Delay) and item in node.outputs for node in self.graph.nodes)
        if len(item.axes) != 2 or item.rows or is_history:
            return None
        return _spanning([self._read_by(node, load) for node, load in self.loads_of(item)])

    def _read_by(self, node: Node, load: Expr) -> Halo | None:
        own, reaches = self.halo_of(node), list(map(reach, load.args[1:], node.indices))
        if own is None or None in reaches:
            return None
        return tuple(a.then(b) for a, b in zip(own, reaches, strict=True) if b)

    @cached_property
    def private(self) -> set[Buffer]:
        return set(self.graph.private_to(self.nodes))

    @cached_property
    def on_chip(self) -> dict[Buffer, Halo]:
        """What is passed on or read more than once, and small pixels, which only wide copies move fast."""
        found: dict[Buffer, Halo] = {}
        for node in self.nodes:
            for buffer in node.inputs:
                halo = None if buffer in found else self.halo_of(buffer)
                if halo and (buffer.dtype.itemsize < 4 or any(each.span for each in halo)):
                    found[buffer] = halo
            for output in node.outputs if isinstance(node, Map) else ():
                if (halo := self.halo_of(node)) and (output.dtype.itemsize < 4 or node is not self.nodes[-1]):
                    found[output] = halo
        return found

    @cached_property
    def copies_of_bins(self) -> int:
        """How many copies of its bins a block keeps in shared memory, so that threads seldom compete."""
        last = self.nodes[-1]
        if not isinstance(last, ReduceBy) or last.outputs[0].rows:
            return 0
        return min(4 * COUNTERS_ON_CHIP // sum(output.nbytes for output in last.outputs), 32)

    @cached_property
    def extent(self) -> Shape:
        kept = [
            node for node in self.nodes if node is self.nodes[-1] or not self.private.issuperset(node.outputs)
        ]
        return max(node.indices[0].high for node in kept) + 1, max(node.indices[1].high for node in kept) + 1

    def grid(self, shape: Shape) -> Shape:
        return -(-self.extent[0] // shape[0]), -(-self.extent[1] // shape[1])

    def storage(self, buffer: Buffer, shape: Shape) -> tuple[int, int]:
        """A tile's pitch and its elements in all, with room for wide copies to overshoot each row."""
        (rows, columns), wide = self.on_chip[buffer], 16 // buffer.dtype.itemsize
        pitch = shape[1] + columns.span
        if buffer not in self.private:
            pitch += 2 * wide - 2
            pitch += (buffer.shape[1] - pitch) % wide
        return pitch, (shape[0] + rows.span) * pitch + wide

    @cached_property
    def shape(self) -> Shape | None:
        """The largest that fits and still fills the GPU. Clearing bins is dear, so they take the largest."""
        room = SHARED_BYTES - (4 * COUNTERS_ON_CHIP if self.copies_of_bins else 0)
        room -= sum(LARGEST_TEMPLATE for node in self.nodes if node.values[0].op == "fold")

        def tiles(shape: Shape) -> int:
            return self.grid(shape)[0] * self.grid(shape)[1]

        def fits(shape: Shape) -> bool:
            nbytes = [self.storage(buffer, shape)[1] * buffer.dtype.itemsize + 16 for buffer in self.on_chip]
            return sum(nbytes) <= room and tiles(shape) <= MOST_TILES

        fitting = list(filter(fits, SHAPES))
        enough = [shape for shape in fitting if tiles(shape) >= ENOUGH_TILES or self.copies_of_bins]
        return enough[0] if enough else fitting[-1] if fitting else None


def _covers_an_image(node: Node) -> bool:
    return len(node.indices) == 2 and node.has_fixed_size and node.size > sizes.SMALL


def _spanning(halos: Sequence[Halo | None]) -> Halo | None:
    if None in halos or not halos:
        return None
    found = tuple(map(spanning, zip(*filter(None, halos), strict=True)))
    return found if all(each.span <= LARGEST_HALO for each in found) else None

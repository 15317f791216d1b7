"""Tiles: steps that each block of a GPU takes through one patch of a large image, in shared memory.

A chain of Maps passes its patch along on chip, and may end in a node that reduces or packs it. Each step
also works out a halo: the pixels round the patch that later steps read. A chain that ends in a correlation
may be of stacks, and a tile then lies in one layer.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from gpuvision.graph.buffers import Buffer, round_up
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Delay, Graph, Map, Node, Reduce, ReduceBy, Regions, Select
from gpuvision.lower import sizes
from gpuvision.lower.correlation import Correlation, is_much_matching, of_bytes
from gpuvision.lower.reach import Reach, reach, spanning
from gpuvision.lower.wide import WIDEST, is_turned, operations

SHARED_BYTES = 46 * 1024  # every GPU gives a block 48 KiB, and the reductions need a little of it
MULTIPROCESSOR_BYTES, FULL_HOUSE = 64 * 1024, 4  # a T4's shared memory, and the most blocks that share it
HEIGHTS, WIDTHS = (8, 16, 24, 32, 48, 64, 128), (32, 64, 128, 256)
START_UP, LAUNCH = 8192, 2**18  # the cost of a block and of a launch, as `Tiles.cost` counts it
LIGHT_STEP = 16  # operations that cost as much as a byte
BY_FOURS = 8  # how many times fewer of them `correlate` needs than its formula has
GROUP = 4  # the fewest elements that a thread should take together
ENOUGH_TILES = 256  # two for each multiprocessor of a large GPU
MOST_TILES = 65_535
LARGEST_HALO = 128  # pixels; reads that are further apart than this go to global memory
COUNTERS_ON_CHIP = 8192  # a histogram of 256 bins gets a copy for each lane of a warp
OVERSHOOT = 3  # rows past a tile's last that `correlate` may read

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
        if not all(type(node) is Map and node.indices[:-2] == last.indices[:-2] for node in chain):
            return None
        if not _covers_an_image(last) or not all(len(n.indices) > 1 and n.has_fixed_size for n in chain):
            return None
        if type(last) not in (Map, Reduce, ReduceBy, Regions, Select):
            return None
        tiles = cls(tuple(nodes), graph)
        passed_on = {output for node in chain for output in node.outputs if tiles.loads_of(output)}
        is_chain = all(not passed_on.isdisjoint(node.outputs) for node in chain)
        is_local = is_chain and all(tiles.halo_of(buffer) for buffer in passed_on)
        if not is_local or (type(last) is Map and not chain and not tiles.windowed and not tiles.turned):
            return None
        return tiles if (tiles.on_chip or tiles.copies_of_bins) and tiles.shapes else None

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
                halo = _spanning([*halos, (Reach(), Reach())] if is_kept else halos)
                self._halos[item] = halo and _rounded(halo, self.group)
            return self._halos[item]
        is_history = any(isinstance(node, Delay) and item in node.outputs for node in self.graph.nodes)
        if len(item.axes) < 2 or item.rows or is_history:
            return None
        return _spanning([self._read_by(node, load) for node, load in self.loads_of(item)])

    def _read_by(self, node: Node, load: Expr) -> Halo | None:
        own, reaches = self.halo_of(node), list(map(reach, load.args[-2:], node.indices[-2:]))
        is_layer = load.args[1:-2] in ((), node.indices[:-2])
        if own is None or None in reaches or not is_layer:
            return None
        return tuple(a.then(b) for a, b in zip(own, reaches, strict=True) if b)

    @cached_property
    def group(self) -> int:
        """The most elements that a thread takes together. Halos are whole groups wide."""
        images = (b for node in self.nodes for b in node.inputs + node.outputs if len(b.axes) > 1)
        return 2 * GROUP if all(image.dtype.itemsize <= 2 for image in images) else GROUP

    @cached_property
    def private(self) -> set[Buffer]:
        return set(self.graph.private_to(self.nodes))

    @cached_property
    def windowed(self) -> set[Buffer]:
        """Those whose elements are read more than once."""
        halos = {buffer: self.halo_of(buffer) for node in self.nodes for buffer in node.inputs}
        return {buffer for buffer, halo in halos.items() if halo and any(each.span for each in halo)}

    @cached_property
    def turned(self) -> set[Buffer]:
        """Those that are written down their columns, so that warps can read along their sources' rows."""
        maps = (node for node in self.nodes if isinstance(node, Map) and is_turned(node.indices, node.values))
        return {output for node in maps for output in node.outputs}

    @cached_property
    def on_chip(self) -> dict[Buffer, Halo]:
        """What is passed on or read more than once, and what threads could not take in groups otherwise."""
        found: dict[Buffer, Halo] = {}
        for node in self.nodes:
            is_map = isinstance(node, Map)
            for buffer in node.inputs if len(node.indices) == 2 or of_bytes(node) else ():
                halo = None if buffer in found else self.halo_of(buffer)
                is_scattered = buffer.shape[-1] % GROUP if halo and is_map else buffer.dtype.itemsize < 4
                if halo and (buffer in self.windowed or is_scattered):
                    found[buffer] = halo
            for output in node.outputs if is_map else ():
                is_direct = (
                    node is self.nodes[-1] and output.shape[-1] % GROUP == 0 and output not in self.turned
                )
                if (halo := self.halo_of(node)) and not is_direct:
                    found[output] = halo
        copied = {buffer: WIDEST // buffer.dtype.itemsize for buffer in found if buffer not in self.private}
        return {b: _rounded(halo, max(self.group, copied.get(b, 0))) for b, halo in found.items()}

    @cached_property
    def homes(self) -> dict[Buffer, Buffer]:
        """For each tile, the first to use its memory. Another takes that over once nothing more reads it."""
        homes, free = dict[Buffer, Buffer](), list[Buffer]()
        for place, node in enumerate(self.nodes):
            for buffer in (b for b in node.inputs + node.outputs if b in self.on_chip and b not in homes):
                homes[buffer] = next((home for home in free if home.dtype == buffer.dtype), buffer)
                free = [home for home in free if home is not homes[buffer]]
            later = {buffer for each in self.nodes[place + 1 :] for buffer in each.inputs}
            free += [homes[b] for b in node.inputs + node.outputs if b in homes and b not in later]
        return homes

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
        return max(node.indices[-2].high for node in kept) + 1, max(
            node.indices[-1].high for node in kept
        ) + 1

    def grid(self, shape: Shape) -> tuple[int, int, int]:
        """How many tiles there are: layers, down and across."""
        layers = math.prod(at.high + 1 for at in self.nodes[-1].indices[:-2])
        return layers, -(-self.extent[0] // shape[0]), -(-self.extent[1] // shape[1])

    @cached_property
    def correlations(self) -> dict[Node, Correlation]:
        return {
            node: found for node in self.nodes if (found := of_bytes(node)) and found.image in self.on_chip
        }

    def sides(self, buffer: Buffer, shape: Shape) -> Shape:
        rows, columns = self.on_chip[buffer]
        spare = WIDEST // buffer.dtype.itemsize * (buffer in self.turned)  # so a column lies in many banks
        return shape[0] + rows.span, shape[1] + columns.span + spare

    def storage(self, shape: Shape) -> dict[Buffer, int]:
        """The elements of each home."""
        found, slid_over = (
            dict.fromkeys(self.homes.values(), 0),
            [c.image for c in self.correlations.values()],
        )
        for buffer, home in self.homes.items():
            rows, pitch = self.sides(buffer, shape)
            found[home] = max(
                found[home], round_up((rows + OVERSHOOT * (buffer in slid_over)) * pitch, WIDEST)
            )
        return found

    @cached_property
    def shapes(self) -> dict[Shape, int]:
        """Those that fit, each with its bytes of shared memory."""
        others = self.copies_of_bins * sum(output.nbytes for output in self.nodes[-1].outputs)
        others += sum(4 * math.prod(strips_of(found)) for found in self.correlations.values())
        heights = [min(height, self.extent[0]) for height in HEIGHTS if height % 32 == 0 or not self.turned]
        widths = [min(width, round_up(self.extent[1], WIDEST)) for width in WIDTHS]
        nbytes = {
            shape: others + sum(size * home.dtype.itemsize for home, size in self.storage(shape).items())
            for shape in product(heights, widths)
            if math.prod(self.grid(shape)) <= MOST_TILES
        }
        return {shape: size for shape, size in nbytes.items() if size <= SHARED_BYTES}

    @cached_property
    def _work(self) -> list[tuple[Halo, float]]:
        """What each step and each image in global memory covers, and its cost an element."""
        own, written = (Reach(), Reach()), {output for node in self.nodes for output in node.outputs}
        images = {
            b for node in self.nodes for b in node.inputs + node.outputs if len(b.axes) > 1
        } - self.private
        steps = []
        for node in self.nodes:
            each = operations(node.values, with_loops=True) / (BY_FOURS if node in self.correlations else 1)
            steps.append((self.halo_of(node) or own, 1 + each / LIGHT_STEP))
        return steps + [(own if b in written else self.on_chip.get(b, own), b.dtype.itemsize) for b in images]

    def cost(self, shape: Shape, fewest: float = 0) -> float:
        """Roughly, in bytes of global memory that take as long.

        Small tiles repeat more of their halos. Large ones leave too few blocks to hide each other's waits.
        """
        (height, width), (layers, down, across) = self.extent, self.grid(shape)
        work = sum((height + down * y.span) * (width + across * x.span) * each for (y, x), each in self._work)
        work += down * across * (START_UP + 2 * self.copies_of_bins * self.nodes[-1].outputs[0].size)
        side_by_side = min(MULTIPROCESSOR_BYTES // max(self.shapes[shape], 1), FULL_HOUSE)
        return max(layers, fewest / (down * across)) * work * (1 + 1 / side_by_side)

    def best_shape(self, frames: int) -> Shape:
        return min(self.shapes, key=lambda shape: self.cost(shape, ENOUGH_TILES / frames))


def cost_of(nodes: Sequence[Node], graph: Graph) -> float:
    """Of a launch of these nodes: one alone, or a chain that can share tiles."""
    tiles = Tiles(tuple(nodes), graph)
    if _covers_an_image(nodes[-1]):
        return LAUNCH + min(map(tiles.cost, tiles.shapes), default=0)
    return LAUNCH + 2 * sum(
        output.nbytes for output in nodes[-1].outputs
    )  # it may feed a stack's correlation


def strips_of(found: Correlation) -> Shape:
    """How many words the taps take across and down, as `correlate` wants them."""
    height, width = found.taps.shape[-2:]
    return -(-(found.corner % found.image.shape[-1] % 4 + width) // 4), height + OVERSHOOT - 1


def _rounded(halo: Halo, multiple: int) -> Halo:
    rows, (least, most) = halo
    return rows, Reach(-round_up(-least, multiple), round_up(most, multiple))


def _covers_an_image(node: Node) -> bool:
    return (len(node.indices) == 2 and node.has_fixed_size and node.size > sizes.SMALL) or is_much_matching(
        node
    )


def _spanning(halos: Sequence[Halo | None]) -> Halo | None:
    if None in halos or not halos:
        return None
    found = tuple(map(spanning, zip(*filter(None, halos), strict=True)))
    return found if all(each.span <= LARGEST_HALO for each in found) else None

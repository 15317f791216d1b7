"""The steps of a launch in which each block takes one tile: load it, work on it, and store what is kept."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import or_

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import UINT8, Buffer, round_up
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Map, Node, ReduceBy
from gpuvision.lower.builder import Builder
from gpuvision.lower.correlation import Correlation, as_correlation, fills_blocks
from gpuvision.lower.launches import LANE, Routine, View
from gpuvision.lower.reach import Reach, box_read
from gpuvision.lower.tiles import LARGEST_TEMPLATE, Halo, Tiles
from gpuvision.lower.wide import WIDEST, WideMap, in_groups, stores_of

ALL_BANKS = 128  # bytes


class TiledSteps:
    def __init__(self, builder: Builder, tiles: Tiles) -> None:
        self.builder, self.tiles, self.shape = builder, tiles, tiles.best_shape(builder.plan.batch)
        self.corner = [
            ex.variable(name, ex.index(0, n)) for name, n in zip(("top", "left"), tiles.extent, strict=True)
        ]
        down, self.across = tiles.grid(self.shape)
        self.blocks = down * self.across
        self.storage = {
            home: builder.shared(f"{home.name}_shared", home, size)
            for home, size in tiles.storage(self.shape).items()
        }
        self.tile_of = {buffer: self._tile(buffer, halo) for buffer, halo in tiles.on_chip.items()}

    def steps(self, lowered: Mapping[Node, Node], last: Node) -> Iterator[Node]:
        """`last` stands in for the last node: it may be the first phase of a Reduce, say."""
        tiles = self.tiles
        for found in filter(None, map(self._sliding_bytes, tiles.nodes)):
            storage = self.builder.views[self.tile_of[found.image]].whole
            yield _filled(storage, ex.const(0))  # it is read in whole words, which reach past the halo
        present = {output for node in tiles.nodes for output in node.outputs}
        for node in tiles.nodes:
            for image in (b for b in node.inputs if b in self.tile_of and b not in present):
                within = [ex.index(*ends) for ends in box_read(load for _, load in tiles.loads_of(image))]
                yield self._copy(self.tile_of[image], image, image, tiles.on_chip[image], within)
                present.add(image)
            yield from self._in_tile(node, last if node is tiles.nodes[-1] else lowered[node])
            for image in (b for b in node.outputs if b in self.tile_of and b not in tiles.private):
                yield self._copy(image, self.tile_of[image], image, (Reach(), Reach()), node.indices)

    def _tile(self, buffer: Buffer, halo: Halo) -> Buffer:
        top, left = (corner + along.least for corner, along in zip(self.corner, halo, strict=True))
        axes = buffer.shape[0], self.tiles.sides(buffer, self.shape)[1]
        tile = replace(buffer, name=self.builder.names.new(f"{buffer.name}_tile"), axes=axes, values=None)
        start = -ex.flat_offset([top, left], tile.shape)
        self.builder.views[tile] = View(self.storage[self.tiles.homes[buffer]], start)
        return tile

    def _box(self, halo: Halo, within: Sequence[Expr]) -> list[Expr]:
        """Top, bottom, left and right of the block's own pixels and a halo, where `within` can reach."""
        ends = []
        for corner, length, (least, most), at in zip(self.corner, self.shape, halo, within, strict=True):
            ends.append(ex.apply("max", corner + least, at.low))
            ends.append(ex.apply("min", corner + (length + most), at.high + 1))
        return ends

    def _copy(self, to: Buffer, source: Buffer, image: Buffer, halo: Halo, within: Sequence[Expr]) -> Routine:
        """In the longest pieces that are aligned in every row. What is not `within` may be unwritten."""
        piece = math.gcd(WIDEST // image.dtype.itemsize, image.shape[1], within[1].low, within[1].high + 1)
        arguments = to, to.shape[1], source, source.shape[1], *self._box(halo, within)
        pieces = (self.shape[1] + halo[1].span) // piece
        if pieces < 32:  # a warp takes whole rows, so that no two fetch the same sector
            pieces = 1 << (pieces - 1).bit_length()
        return Routine.of("copy_patch", *arguments, pieces, piece, writes=(to,))

    def _in_tile(self, original: Node, node: Node) -> Iterator[Node]:
        def from_tile(expr: Expr) -> Expr:
            is_on_chip = expr.op == "load" and expr.buffer in self.tile_of
            return ex.load(self.tile_of[expr.buffer], expr.args[1:]) if is_on_chip else expr

        halo = self.tiles.halo_of(original) or ()
        top, bottom, left, right = box = self._box(halo, node.indices)
        y, x = node.indices
        outputs = tuple(self.tile_of.get(output, output) for output in node.outputs)
        whole = replace(node.transformed(from_tile), outputs=outputs)
        node = replace(whole, indices=(ex.index(top, bottom, y.loop), ex.index(left, right, x.loop)))
        if found := self._sliding_bytes(original):
            yield from self._correlate(found, node.outputs[0], box)
        elif isinstance(node, ReduceBy) and self.tiles.copies_of_bins:
            yield from self._with_bins_on_chip(node, self.tiles.copies_of_bins)
        elif isinstance(node, Map):
            groups = in_groups(whole.indices, whole.values, stores_of(whole), self.tiles.group)
            across = self.shape[1] + halo[1].span
            if across % ALL_BANKS:  # a warp that runs on into the next row must skip as much as its reads do
                across = max([across, *(b.shape[1] for b in node.inputs if b in self.tile_of.values())])
            yield WideMap(node.indices, node.values, outputs, groups, groups.middle != whole.indices, across)
        else:
            yield node

    def _sliding_bytes(self, node: Node) -> Correlation | None:
        found = as_correlation(node)
        if not found or not fills_blocks(node):
            return None
        if found.image not in self.tile_of or not found.image.dtype == found.taps.dtype == UINT8:
            return None
        return found if found.taps.shape[0] * round_up(found.taps.shape[1], 4) <= LARGEST_TEMPLATE else None

    def _correlate(self, found: Correlation, sums: Buffer, box: Sequence[Expr]) -> Iterator[Node]:
        (height, width), image = found.taps.shape, self.tile_of[found.image]
        pitch, padded = image.shape[1], round_up(width, 4)
        taps, n = self.builder.shared("taps", found.taps, height * padded), ex.index(0, height * padded)
        j, i = ex.apply("quotient", n, padded), ex.apply("remainder", n, padded)
        tap = ex.load(found.taps, [j, ex.apply("min", i, width - 1)])
        yield Map((n,), (ex.apply("where", ex.apply("lt", i, width), tap, 0),), (taps,))
        down, along = divmod(found.corner, found.image.shape[1])
        arguments = image, pitch, down * pitch + along, taps, height, padded // 4, sums, sums.shape[1], *box
        yield Routine.of("correlate", *arguments, writes=(sums,))

    def _with_bins_on_chip(self, node: ReduceBy, count: int) -> Iterator[Node]:
        """The copies of one bin lie side by side, so each lane has a bank to itself."""
        bins = node.outputs[0].size
        copies = tuple(self.builder.shared(f"{b.name}_copies", b, bins * count) for b in node.outputs)
        yield from map(_filled, copies, node.initial_values)
        place = node.values[-1] * count + ex.apply("remainder", LANE, count)
        yield replace(node, values=(*node.values[:-1], place), outputs=copies)
        each_bin, k = ex.index(0, bins), ex.index(0, count)
        staggered = ex.apply("remainder", k + each_bin, count)
        place = each_bin * count + staggered
        totals = [ex.fold(kind, ex.load(b, [place]), [k]) for kind, b in zip(node.kinds, copies, strict=True)]
        # Most bins of deep pixels are still empty, and atomics on global memory are dear.
        has_changed = reduce(or_, map(partial(ex.apply, "ne"), totals, node.initial_values))
        yield replace(
            node, indices=(each_bin,), values=(*totals, ex.apply("where", has_changed, each_bin, -1))
        )


def _filled(buffer: Buffer, value: Expr) -> Map:
    return Map((ex.index(0, buffer.size),), (value,), (buffer,))

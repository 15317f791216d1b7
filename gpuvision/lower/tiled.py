"""The steps of a launch in which each block takes one tile: load it, work on it, and store what is kept."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import or_

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import Buffer
from gpuvision.graph.expressions import Expr
from gpuvision.graph.nodes import Map, Node, ReduceBy, SomeNode
from gpuvision.lower.builder import Builder
from gpuvision.lower.correlation import Correlation
from gpuvision.lower.launches import LANE, Routine, View
from gpuvision.lower.reach import Reach, box_read
from gpuvision.lower.tiles import Halo, Tiles, strips_of
from gpuvision.lower.wide import WIDEST, WideMap, in_groups, is_turned, longest_piece, stores_of

ALL_BANKS = 128  # bytes


class TiledSteps:
    def __init__(self, builder: Builder, tiles: Tiles) -> None:
        self.builder, self.tiles, self.shape = builder, tiles, tiles.best_shape(builder.plan.batch)
        self.corner = [
            ex.variable(name, ex.index(0, n)) for name, n in zip(("top", "left"), tiles.extent, strict=True)
        ]
        layers, down, across = tiles.grid(self.shape)
        self.blocks, self.layout = layers * down * across, (*self.shape, down, across)
        self.layer = ex.variable("layer", ex.index(0, layers)) if layers > 1 else ex.const(0)
        self.storage = {
            home: builder.shared(f"{home.name}_shared", home, size)
            for home, size in tiles.storage(self.shape).items()
        }
        self.tile_of = {buffer: self._tile(buffer, halo) for buffer, halo in tiles.on_chip.items()}

    def steps(self, lowered: Mapping[Node, Node], last: Node) -> Iterator[Node]:
        """`last` stands in for the last node: it may be the first phase of a Reduce, say."""
        tiles = self.tiles
        for storage in dict.fromkeys(self.storage[tiles.homes[c.image]] for c in tiles.correlations.values()):
            yield Routine.of("clear_tile", storage, storage.size, writes=(storage,))
        present = {output for node in tiles.nodes for output in node.outputs}
        for node in tiles.nodes:
            for image in (b for b in node.inputs if b in self.tile_of and b not in present):
                yield self._loaded(image)
                present.add(image)
            yield from self._in_tile(node, last if node is tiles.nodes[-1] else lowered[node])
            for image in (b for b in node.outputs if b in self.tile_of and b not in tiles.private):
                to, within = self._own_layer(image), node.indices[-2:]
                yield self._copy(to, self.tile_of[image], to, (Reach(), Reach()), within)

    def _own_layer(self, image: Buffer) -> Buffer:
        if len(image.axes) < 3:
            return image
        return self.builder.view(f"{image.name}_layer", image, image.axes[1:], self.layer * image.row_size)

    def _loaded(self, image: Buffer) -> Node:
        tile, halo = self.tile_of[image], self.tiles.on_chip[image]
        ends = box_read(load for _, load in self.tiles.loads_of(image))[-2:]
        y, x = within = [ex.index(*each, axis) for axis, each in enumerate(ends, -2)]
        if len(image.axes) == 2:
            return self._copy(tile, image, image, halo, within)
        return self._in_groups(Map((y, x), (ex.load(image, [self.layer, y, x]),), (tile,)), halo)

    def _tile(self, buffer: Buffer, halo: Halo) -> Buffer:
        top, left = (corner + along.least for corner, along in zip(self.corner, halo, strict=True))
        axes = buffer.shape[-2], self.tiles.sides(buffer, self.shape)[1]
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
        piece = math.gcd(longest_piece(image), within[1].low, within[1].high + 1)
        arguments = to, to.shape[1], source, source.shape[1], *self._box(halo, within)
        pieces = (self.shape[1] + halo[1].span) // piece
        return Routine.of("copy_patch", *arguments, pieces, piece, writes=(to,))

    def _in_tile(self, original: Node, node: Node) -> Iterator[Node]:
        def from_tile(expr: Expr) -> Expr:
            is_on_chip = expr.op == "load" and expr.buffer in self.tile_of
            return ex.load(self.tile_of[expr.buffer], expr.args[-2:]) if is_on_chip else expr

        halo, stack = self.tiles.halo_of(original) or (), node.indices[:-2]
        values = ex.substitute(ex.transform(node.values, from_tile), stack, [self.layer] * len(stack))
        outputs = tuple(self.tile_of.get(output) or self._own_layer(output) for output in node.outputs)
        node = replace(node, indices=node.indices[-2:], values=values, outputs=outputs)
        if original in self.tiles.correlations:
            yield from self._correlate(self.tiles.correlations[original], node, halo)
        elif isinstance(node, ReduceBy) and self.tiles.copies_of_bins:
            yield from self._with_bins_on_chip(self._boxed(node, halo), self.tiles.copies_of_bins)
        else:
            yield self._in_groups(node, halo) if isinstance(node, Map) else self._boxed(node, halo)

    def _boxed(self, node: SomeNode, halo: Halo) -> SomeNode:
        (top, bottom, left, right), (y, x) = self._box(halo, node.indices), node.indices
        return replace(node, indices=(ex.index(top, bottom, y.loop), ex.index(left, right, x.loop)))

    def _in_groups(self, node: Map, halo: Halo) -> WideMap:
        turns = is_turned(node.indices, node.values)
        longest = WIDEST if turns and halo[1] == Reach() else self.tiles.group
        groups = in_groups(node.indices, node.values, stores_of(node), longest, turns)
        rows, across = (side + along.span for side, along in zip(self.shape, halo, strict=True))
        if across % ALL_BANKS:  # a warp that runs on into the next row must skip as much as its reads do
            across = max([across, *(b.shape[1] for b in node.inputs if b in self.tile_of.values())])
        indices, has_edge = self._boxed(node, halo).indices, groups.middle != node.indices
        return WideMap(indices, node.values, node.outputs, groups, has_edge, (rows, across), turns)

    def _correlate(self, found: Correlation, node: Node, halo: Halo) -> Iterator[Node]:
        """Taps of zero before the first make up for a window that starts in mid-word."""
        (height, width), image, (sums,) = found.taps.shape[-2:], self.tile_of[found.image], node.outputs
        (down, along), (strips, rows) = divmod(found.corner, found.image.shape[-1]), strips_of(found)
        strip, j, byte = indices = ex.index(0, strips), ex.index(0, rows), ex.index(0, 4)
        i, layer = strip * 4 + byte - along % 4, [self.layer] * (len(found.taps.axes) - 2)
        tap = ex.load(found.taps, [*layer, ex.clamped(j, 0, height - 1), ex.clamped(i, 0, width - 1)])
        tap = ex.apply("where", ex.is_inside(j, height) & ex.is_inside(i, width), tap, 0)
        taps = self.builder.shared("taps", found.taps, strips, rows, 4)
        yield Map(indices, (tap,), (taps,))
        pitch, groups = image.shape[1], (self.shape[1] + halo[1].span) // 4
        arguments = image, pitch, down * pitch + along // 4 * 4, taps, height, strips, sums, sums.shape[1]
        yield Routine.of("correlate", *arguments, *self._box(halo, node.indices), groups, writes=(sums,))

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

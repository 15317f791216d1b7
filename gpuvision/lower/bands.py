"""One large frame on every core: steps that are not filters, cut into a band of rows for each thread."""

from collections.abc import Iterator

import numpy as np

from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import INT32, Buffer
from gpuvision.graph.expressions import Expr, is_fixed
from gpuvision.graph.nodes import Map, Node, Reduce, Regions
from gpuvision.lower.builder import Builder
from gpuvision.lower.launches import Routine, StripLoop

LEAST_WORK = 2**22  # elements; fewer are done before another thread would wake


class Bands:
    def __init__(self, builder: Builder) -> None:
        plan = builder.plan
        self.builder, self.count = builder, plan.lanes
        self.are_wanted = (
            plan.lanes > 1 and plan.batch == 1 and plan.vectorized and plan.launch != "persistent"
        )
        self.band = ex.variable("top", ex.index(0, self.count))

    def share(self, node: Node) -> bool:
        """Whether it is a Map or a Reduce whose inner loops are worth it."""
        folds = [e for e in ex.walk(_values(node)) if e.op == "fold"]
        is_table = isinstance(node, Map) and not node.has_fixed_size
        if not (self.are_wanted and folds and isinstance(node, Map | Reduce)):
            return False
        if isinstance(node, Map) and node.indices:
            is_returned = is_table and node.outputs[0] in self.builder.plan.graph.results.values()
            return not is_returned and max(buffer.size for buffer in node.inputs) >= LEAST_WORK
        are_whole = set(folds) == set(_values(node)) and all(fold.is_integer for fold in folds)
        return are_whole and all(
            len(f.args) == 3 and _size(f) >= LEAST_WORK and f.args[1].high >= self.count for f in folds
        )

    def steps(self, node: Node) -> Iterator[StripLoop | Node]:
        if isinstance(node, Map) and node.indices:
            yield self._loop(node, self._rows(node.indices[0], self.band))
            return
        (band,), folds = ex.own_indices([self.count]), _values(node)
        rows, columns = folds[0].args[1:]
        within = ex.index(*self._rows(rows, band), rows.loop)
        parts = [
            ex.fold(f.kind, ex.substitute(f.args[:1], f.args[1:], [within, columns])[0], [within, columns])
            for f in folds
        ]
        found = [self.builder.like("of_band", part, self.count) for part in parts]
        yield self._loop(Map((band,), (*parts,), (*found,)), (self.band, self.band + 1))
        yield Map((), tuple(map(self._joined, folds, found)), node.outputs)

    def _joined(self, fold: Expr, found: Buffer) -> Expr:
        band = ex.index(0, self.count)
        if not fold.kind.startswith("arg"):
            return ex.fold(fold.kind, ex.load(found, [band]), [band])
        # A band of only NaN found nothing, and stands as its first element, which is passed over.
        top, width = self._rows(fold.args[1], band)[0], fold.args[2].high + 1
        place = ex.apply("max", ex.load(found, [band]), top * width)
        place = ex.apply("min", place, fold.high)
        at = [ex.apply(op, place, width) for op in ("quotient", "remainder")]
        winner = ex.fold(fold.kind, ex.substitute(fold.args[:1], fold.args[1:], at)[0], [band])
        return ex.apply("where", ex.apply("lt", winner, 0), -1, ex.load(found, [ex.apply("max", winner, 0)]))

    def label(self, node: Regions) -> bool:
        return (
            self.are_wanted and node.size >= LEAST_WORK and not node.layer_rows and node.height >= self.count
        )

    def labelling(self, node: Regions) -> Iterator[StripLoop | Routine]:
        """Each band's runs are found and joined by themselves. Then they are moved up together."""
        run_count, start, stop, parent, *_ = node.outputs
        pixels, scratch = -(-node.height // self.count) * node.width, self.builder.scratch
        counts, runs = scratch("band_runs", INT32, self.count), (start, stop, parent)
        own = (
            scratch("changes", np.dtype("uint64"), pixels // 64 + 1),
            scratch("firsts", INT32, pixels // 64 + 1),
        )
        edges, sizes = (
            scratch("edges", INT32, pixels + 4),
            (node.height, node.width, int(node.connectivity == 8)),
        )
        given = *node.threshold, *sizes, self.band, self.count, *own, edges, *runs, counts
        yield self._loop(
            Routine.of("label_band", *given, writes=(*own, edges, *runs, counts)), (self.band,) * 2
        )
        yield Routine.of("join_bands", *sizes, self.count, counts, *runs, writes=runs, returns=run_count)

    def _rows(self, index: Expr, band: Expr) -> tuple[Expr, Expr]:
        first, length = index.args[0], index.args[1] - index.args[0]
        top, bottom = (first + ex.apply("quotient", length * k, self.count) for k in (band, band + 1))
        return top, bottom

    def _loop(self, node: Node, rows: tuple[Expr, Expr]) -> StripLoop:
        return StripLoop({node: rows}, self.count, 1, is_shared=True)


def _values(node: Node) -> tuple[Expr, ...]:
    return (node.fold,) if isinstance(node, Reduce) else node.values


def _size(fold: Expr) -> int:
    return (fold.args[1].high + 1) * (fold.args[2].high + 1) if all(map(is_fixed, fold.args[1:])) else 0

"""Tables: columns whose number of rows changes from frame to frame."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, NoReturn

from gpuvision.errors import PipelineError
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import BOOL, Axis, Buffer, Rows, capacity
from gpuvision.graph.expressions import Expr
from gpuvision.language import axes, indexing, loops
from gpuvision.language.values import Value, as_value

OnDemand = dict[str, Callable[[], Value]]  # columns that cost nothing until they are read
INTENSITY_FIELDS = (
    *("intensity_sum", "intensity_mean", "intensity_min", "intensity_max", "intensity_std"),
    *("weighted_x", "weighted_y"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Labels(Value):
    """An image of row numbers. One pixel, or one for each row of a table, is found without painting it."""

    look_up: Callable[[Sequence[Expr]], Expr] = field(kw_only=True)

    def read(self, indices: Sequence[Expr]) -> Expr:
        fixed = {at.loop for at in ex.walk(indices) if at.op == "index" and at.args[1].op == "const"}
        return super().read(indices) if any(at.loops & fixed for at in indices) else self.look_up(indices)


class OfRegions(NamedTuple):
    """What a table can give only if its rows are regions of this frame."""

    labels: Callable[[], Labels]
    contours: Callable[[], Table]
    measure: Callable[[Any], OnDemand]


@dataclass(frozen=True, eq=False)
class Table:
    """Rows in raster order.

    `table.area` is a column, `table[3]` is a row, and `table[table.area > 5]` keeps some rows.
    Row -1, like any row that does not exist, reads as 0 in integer columns and NaN in the others.

    Example: `blobs[blobs.area > 5].count()`
    """

    rows: Rows
    columns: dict[str, Value]  # one that is `on_demand` joins them when it is read
    buffers: Sequence[Buffer]  # named after the variable that holds the table
    on_demand: OnDemand = field(default_factory=dict)
    of_regions: OfRegions | None = None

    @property
    def column_names(self) -> list[str]:
        return list({**self.columns, **self.on_demand})

    def count(self) -> Value:
        return Value.of(self.rows.count)

    def largest(self) -> Row:
        """The row with the greatest area. Ties go to the first, and an empty table gives row -1."""
        return self[self.area.argmax()]

    def with_columns(self, /, **columns: Any) -> Table:
        """The same rows with more columns. Example: `blobs.with_columns(ratio=blobs.length / blobs.width)`"""
        added = {}
        for name, given in columns.items():
            column = as_value(given).settled()
            if column.shape[:1] not in ((), (self.rows,)) or hasattr(Table, name) or name in vars(self):
                raise PipelineError(
                    f"Column {name!r} needs a name of its own, and a value for each of these rows."
                )
            added[name] = replace(column, shape=column.shape or (self.rows,))
        return replace(self, columns={**self.columns, **added})

    @property
    def index(self) -> Value:
        """The column of row numbers."""
        return Value(ex.own_indices([self.rows])[0], (self.rows,))

    @property
    def labels(self) -> Labels:
        """An image that holds each pixel's row, or -1."""
        return self._regions("labels").labels()

    @property
    def contours(self) -> Table:
        """A table of the outer boundaries, point by point: `region`, which is a row here, `x` and `y`."""
        return self._regions("contours").contours()

    def measure(self, image: Any) -> Table:
        """The same rows, with another image's intensity fields. Example: `blobs.measure(dx).intensity_std`"""
        fields = self._regions("measure()").measure(image)
        others = {name: column for name, column in self.columns.items() if name not in fields}
        return replace(self, columns=others, on_demand=self.on_demand | fields)

    def _regions(self, wanted: str) -> OfRegions:
        if self.of_regions is None:
            raise PipelineError(
                f"Only tables from gv.regions have {wanted}, and not after gv.delay or gv.concat. "
                "Take it from the table before that."
            )
        return self.of_regions

    def __getattr__(self, name: str) -> Value:
        if name not in self.columns and name in self.on_demand:
            self.columns[name] = self.on_demand[name]()
        if name not in self.columns:
            lacks_image = name in INTENSITY_FIELDS and "area" in self.columns
            hint = " Pass the image: gv.regions(mask, intensity=frame)." if lacks_image else ""
            raise AttributeError(f"No column {name!r}.{hint} The columns are {', '.join(self.column_names)}.")
        return self.columns[name]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return getattr(self, key)
        if isinstance(key, slice):
            raise PipelineError("A table's rows cannot be sliced. Write table[table.index < 5].")
        key = as_value(key)
        if key.dtype != BOOL:
            return Row(self, key)
        if key.shape != (self.rows,):
            raise PipelineError("Filter a table by a condition on its own columns: table[table.area > 5].")
        kept = select_positions(key)
        columns = {name: column[kept.position] for name, column in self.columns.items()}
        on_demand = changed(self.on_demand, lambda column: column[kept.position])
        return Table(kept.rows, columns, kept.buffers, on_demand, self.of_regions and self._only(kept))

    def _only(self, kept: Table) -> OfRegions:
        @cache
        def rank() -> Value:
            """One more than each row's new number, and 0 for a row that was not kept."""
            terms = {"rank": ("max", kept.index + 1, 0, capacity(self.rows))}
            return loops.reduce_by(kept.position, self.rows, terms)["rank"]

        def labels() -> Labels:
            ranks, old = rank(), self.labels
            image = ranks[old] - 1
            return Labels(image.expr, old.shape, look_up=lambda at: (ranks[Value(old.read(at))] - 1).expr)

        def contours() -> Table:
            points = self.contours.with_columns(region=rank()[self.contours.region] - 1)
            return points[points.region >= 0]

        def measure(image: Any) -> OnDemand:
            return changed(self._regions("measure()").measure(image), lambda column: column[kept.position])

        return OfRegions(labels, cache(contours), measure)

    def __iter__(self) -> NoReturn:
        raise PipelineError(
            "A table's length changes from frame to frame, so Python cannot loop over it or take its len(). "
            "Write table.count(), table.area.sum(), or gv.map(lambda i: table[i].area, table)."
        )

    __len__ = __iter__

    def __repr__(self) -> str:
        return f"<traced table of {', '.join(self.column_names)}>"


@dataclass(frozen=True, eq=False)
class Row:
    """One row of a table, with an attribute for each column.

    Example: `gv.regions(frame > 80).largest().x`
    """

    table: Table
    index: Value

    @cached_property
    def contours(self) -> Table:
        """The points of this region's boundary alone."""
        return self.table.contours[self.table.contours.region == self.index]

    def measure(self, image: Any) -> Row:
        return Row(self.table.measure(image), self.index)

    def __getattr__(self, name: str) -> Value:
        return self.table.__getattr__(name)[self.index]  # only a column: `labels` has rows of pixels


def changed(columns: OnDemand, change: Callable[[Value], Value]) -> OnDemand:
    """Each column after a change, which also waits until the column is read."""
    return {name: partial(lambda make: change(make()), make) for name, make in columns.items()}


def with_positions(table: Table, along: dict[str, Axis]) -> Table:
    """These columns, found along these axes, as positions. A slice's are refused only if they are read."""
    later = {name: axis for name, axis in along.items() if axes.is_slice(axis) and name in table.columns}
    columns = {
        name: indexing.position(column, along[name]) if name in along else column
        for name, column in table.columns.items()
        if name not in later
    }
    refused = {name: partial(indexing.position, table.columns[name], axis) for name, axis in later.items()}
    return replace(table, columns=columns, on_demand={**refused, **table.on_demand})


def select_positions(mask: Value, most: int | None = None) -> Table:
    """A table whose `position` column lists the true elements of a mask, counted in raster order."""
    position = loops.true_elements(mask, most)
    return Table(position.shape[0], {"position": position}, (position.shape[0].count, position.expr.buffer))

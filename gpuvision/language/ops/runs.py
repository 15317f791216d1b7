"""Runs: the stretches of a row that belong to one region. Every field of a region follows from them.

A table of runs has `start` and `stop`, which are y * (width + 1) + x, and `y`, `left`, `right` and `region`.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpuvision.errors import PipelineError
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import MAX_ELEMENTS, Buffer, Rows, capacity, count_buffer, integer_buffer
from gpuvision.graph.nodes import Regions, Sort
from gpuvision.language import loops
from gpuvision.language.ops import basics
from gpuvision.language.ops.scans import cumsum
from gpuvision.language.procedures import Column, procedure
from gpuvision.language.recorder import record
from gpuvision.language.tables import Labels, Table, select_positions
from gpuvision.language.values import Value, where


def find_runs(mask: Value, connectivity: int) -> tuple[Table, Rows, Labels]:
    """The runs of a stored mask in raster order, the rows of its regions, and its labels."""
    height, width = math.prod(mask.shape[:-1]), capacity(mask.shape[-1])
    stride, runs_in_row = width + 1, (width + 1) // 2
    if height * stride > MAX_ELEMENTS:
        raise PipelineError(f"gv.regions takes up to {MAX_ELEMENTS:,} pixels. Crop the frame.")
    most = (height + 1) // 2 * runs_in_row if connectivity == 8 else (height * width + 1) // 2

    run_count = count_buffer("run_count", height * runs_in_row)
    start, stop = (
        integer_buffer(f"run_{end}", (Rows(run_count),), 0, height * stride - 1) for end in ("start", "stop")
    )
    region = integer_buffer("run_region", (Rows(run_count),), 0, most - 1)
    count = count_buffer("count", most)
    image = integer_buffer("labels", mask.shape, -1, most - 1)
    outputs = (run_count, start, stop, region, count, image)
    record(Regions(ex.own_indices(mask.shape), (mask.expr,), outputs, connectivity))

    runs = _table_of_runs(Value.of(start), Value.of(stop), Value.of(region), stride)
    return runs, Rows(count), _labels(image, runs, mask.shape)


def runs_of_labels(image: Value) -> tuple[Table, Value, Labels]:
    """The runs of an image of labels, region by region; the column of labels; and the image of its rows."""
    height, width = map(capacity, image.shape)

    def label_at(y: Value, x: Value) -> Value:
        return basics.maximum(image.at(y, x, border=0), 0)

    changes = basics.map(
        lambda y, x: label_at(y, x) != label_at(y, x - 1), (height, width + 1), name="changes"
    )
    edges = select_positions(changes).position
    edge_labels = label_at(edges // (width + 1), edges % (width + 1))
    starts = select_positions(edge_labels > 0, height * width).position  # the next edge stops each run
    keys = edge_labels[starts].stored("run_label")
    order = _sorted_order(keys, keys.max())
    keys, starts = keys[order].stored("sorted_label"), starts[order]

    is_first = keys != keys[_row_numbers(keys) - 1]
    labels = keys[select_positions(is_first).position].stored("label")
    region = basics.maximum(cumsum(is_first) - 1, 0)
    start, stop = edges[starts].stored("run_start"), edges[starts + 1].stored("run_stop")
    rows = where(image > 0, _last_at_most(labels, image), -1)
    return (
        _table_of_runs(start, stop, region, width + 1),
        labels,
        Labels(rows.expr, image.shape, look_up=rows.read),
    )


class Ends(NamedTuple):
    """The two end pixels of every run. A region's runs are `first` to `stop`, in raster order."""

    first: Value
    stop: Value
    x: Value  # of shape (runs, 2), so that run k has the ends 2k, on the left, and 2k + 1
    y: Value  # of each run
    owner: Value  # its region


def ends_by_region(runs: Table, rows: Rows, is_sorted: bool) -> Ends:
    order = runs.index if is_sorted else _sorted_order(runs.region, Value.of(rows.count) - 1)
    most = capacity(runs.rows)
    terms = {"first_run": ("min", runs.index, 0, most), "stop_run": ("max", runs.index + 1, 0, most)}
    y, owner = basics.map(lambda run: (runs.y[order[run]], runs.region[order[run]]), runs, name="end_y")
    spans = loops.reduce_by(owner, rows, terms)
    left, last = runs.left[order], runs.right[order] - 1
    x = basics.map(lambda run, side: where(side == 0, left[run], last[run]), (runs, 2), name="end_x")
    return Ends(spans["first_run"], spans["stop_run"], x, y, owner)


def _table_of_runs(start: Value, stop: Value, region: Value, stride: int) -> Table:
    columns = {"start": start, "stop": stop, "region": region, "y": start // stride}
    return Table(start.shape[0], columns | {"left": start % stride, "right": stop % stride}, ())


def _row_numbers(column: Value) -> Value:
    return Value(ex.own_indices(column.shape)[0], column.shape)


def _labels(image: Buffer, runs: Table, shape: tuple) -> Labels:
    def look_up(at: Sequence[ex.Expr]) -> ex.Expr:
        pixel = Value(at[0]) * (shape[1] + 1) + Value(at[1])
        if any(index.loops for index in at):  # many pixels, so each is a binary search of the runs
            run = _last_at_most(runs.start, pixel)
            return where((runs.start[run] <= pixel) & (pixel < runs.stop[run]), runs.region[run], -1).expr
        return (where((runs.start <= pixel) & (pixel < runs.stop), runs.region + 1, 0).max() - 1).expr

    return Labels(Value.of(image).expr, shape, look_up=look_up)


def _last_at_most(rising: Value, wanted: Value) -> Value:
    """The last row of a column that is not above `wanted`, or else row 0."""
    row: Any = 0
    for bit in reversed(range(capacity(rising.shape[0]).bit_length())):
        later = row + 2**bit
        row = where((later < rising.size) & (rising[later] <= wanted), later, row)
    return row


def _sorted_order(keys: Value, highest: Value) -> Value:
    """The rows in the order of their keys, which lie in [0, highest]. Equal keys stay in order."""
    (rows,), most = keys.shape, capacity(keys.shape[0])
    writes = [integer_buffer(name, (rows,), 0, most - 1) for name in ("order", "earlier")]
    writes.append(integer_buffer("places", (rows, 2), 0, most))
    return procedure(_radix_sort, None, writes, (), Sort, count=keys.size, highest=highest, keys=keys)[
        "order"
    ]


def _radix_sort(
    count: int, highest: int, keys: Column, order: Column, earlier: Column, places: Column
) -> None:
    """A digit has about as many values as there are keys, so regions numbered without gaps take one pass."""
    bits = 1
    while 1 << bits <= min(highest, count):
        bits += 1
    digits = 1 << bits
    for k in range(count):
        order[k] = k
    shift = 0
    while highest > 0:
        for digit in range(digits):
            places[digit] = 0
        for k in range(count):
            earlier[k] = order[k]
            places[(keys[k] >> shift) & (digits - 1)] += 1
        total = 0
        for digit in range(digits):  # each count becomes the place of the digit's first key
            total += places[digit]
            places[digit] = total - places[digit]
        for k in range(count):
            digit = (keys[earlier[k]] >> shift) & (digits - 1)
            order[places[digit]] = earlier[k]
            places[digit] += 1
        shift += bits
        highest >>= bits

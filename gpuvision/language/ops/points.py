"""Tables of points: the peaks of an image, and joining tables."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from itertools import product
from operator import and_
from typing import Any

from gpuvision.errors import PipelineError
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import INT32, Rows, capacity, count_buffer
from gpuvision.graph.nodes import Map
from gpuvision.language import loops
from gpuvision.language.ops import basics
from gpuvision.language.ops.filters import odd_size
from gpuvision.language.ops.ranks import from_keys, to_keys
from gpuvision.language.ops.runs import find_runs
from gpuvision.language.recorder import record
from gpuvision.language.tables import Table, select_positions, with_positions
from gpuvision.language.values import Value, as_value, where


def peaks(image: Any, threshold: Any = -math.inf, size: int = 3) -> Table:
    """A table of the elements above `threshold` that no neighbour in a `size` window beats.

    Its columns are `x`, `y` and `z` for the array's axes, and `value`. A flat top, such as a saturated spot,
    is one peak, at its pixel nearest its centre, or none if any part of it is beaten. Of equal tops that
    share a window, the first in raster order counts. NaN is never a peak, and neither is what lies beside it.
    `threshold` is a number, or an array with one for each element.

    Example: `spots = gv.peaks(gv.gaussian(frame), 40)`, then `spots.x`
    """
    image, radius = as_value(image), odd_size(size, most=2**31 - 1) // 2
    if not image.shape or any(isinstance(axis, Rows) for axis in image.shape):
        raise PipelineError("gv.peaks takes an array of fixed shape, such as an image.")
    image, names = (image + 0).stored("values"), "zyx"[3 - image.ndim :]
    is_local = bool(as_value(threshold).shape)  # it is then asked only at each top's peak
    least = -math.inf if is_local else threshold
    plain = Value(image.expr, tuple(map(capacity, image.shape)))
    found = _flat_tops(image, least, radius) if radius else basics.select(plain > least)
    at = tuple(Value(found.columns[name].expr, (found.rows,)) for name in names)
    found = found.with_columns(value=image[at])
    found = found[(image > threshold)[at]] if is_local else found
    return with_positions(found, dict(zip(names, image.shape, strict=True)))


def _flat_tops(image: Value, threshold: Any, radius: int) -> Table:
    """Unbeaten elements that touch are equal, so each region of them is a flat top, or part of one."""
    lengths = tuple(map(capacity, image.shape))
    volume = (1, 1, *lengths)[-3:]  # a line is one row, and an image one layer
    lowest = -math.inf if image.expr.is_float else image.expr.low - 1
    plain, radius = Value(image.expr, lengths), min(radius, max(lengths))
    highest = _highest_within(plain, radius) if radius > 1 else None

    def level(*at: Any) -> Value:
        return plain.at(*at[-image.ndim :], border=lowest)

    def is_unbeaten(*at: Value) -> Value:
        is_in_layer = at[1] < volume[1] if image.ndim == 3 else True
        at = at[-image.ndim :]
        if highest is not None:
            return (plain[at] >= highest[at]) & (plain[at] > threshold) & is_in_layer
        around = product((-1, 0, 1), repeat=image.ndim)
        others = [
            level(*(a + step for a, step in zip(at, steps, strict=True))) for steps in around if any(steps)
        ]
        here = plain[at]
        return reduce(and_, (here >= other for other in others), (here > threshold) & is_in_layer)

    # Regions takes layers that each end in an empty row.
    shape = (volume[0], volume[1] + 1, volume[2]) if image.ndim == 3 else volume[1:]
    unbeaten = basics.map(is_unbeaten, shape, name="is_unbeaten")
    runs, tops, labels = find_runs(Value(unbeaten.expr, shape), connectivity=8)
    runs = runs.with_columns(z=runs.y // shape[-2], y=runs.y % shape[-2])

    def is_spoiled(number: Value) -> Value:
        """Whether the run's top goes on into beaten elements, or an earlier top is within its window."""
        run = runs[number]

        def any_equal(reach: int, test: Any) -> Value:
            def counts(*steps: Value) -> Value:
                at = (run.z + steps[0], run.y + steps[1], run.left + steps[2] - reach)
                return (level(*at) == level(run.z, run.y, run.left)) & test(at[-len(shape) :])

            across = [range(-reach, reach + 1) if image.ndim >= least else 1 for least in (3, 2)]
            return basics.max(counts, [*across, loops.Between(as_value(0), run.right - run.left + 2 * reach)])

        spoiled = any_equal(1, lambda at: ~unbeaten.at(*at, border="nearest"))
        if radius > 1:
            spoiled |= any_equal(radius, lambda at: (labels[at] >= 0) & (labels[at] < run.region))
        return spoiled

    is_chosen, x = _is_nearest_centre(runs, tops, basics.map(is_spoiled, runs, name="is_spoiled"), volume)
    most = math.prod(-(-length // (radius + 1)) for length in lengths)  # no two peaks share a window
    chosen = select_positions(is_chosen, most)
    columns = {"x": x, "y": runs.y, "z": runs.z}
    found = {name: columns[name][chosen.position] for name in "xyz"[: image.ndim]}
    return Table(chosen.rows, found, chosen.buffers)


def _highest_within(image: Value, radius: int) -> Value:
    """The greatest element of each window, one axis at a time. NaN wins."""

    def along(keys: Value, axis: int) -> Value:
        reach = min(radius, keys.shape[axis] - 1)

        def greatest(*at: Value) -> Value:
            return basics.max(
                lambda step: keys.at(*at[:axis], at[axis] + step, *at[axis + 1 :], border="nearest"),
                range(-reach, reach + 1),
            )

        return basics.map(greatest, keys.shape, name="highest")

    return from_keys(reduce(along, range(image.ndim), to_keys(image)), image.dtype).stored("highest")


def _is_nearest_centre(runs: Table, tops: Rows, spoiled: Value, volume: Sequence[int]) -> tuple[Value, Value]:
    """Whether each run holds its top's peak, and the run's x that is nearest the top's centre."""
    length, size = runs.right - runs.left, math.prod(volume)
    twice = {"x": runs.left + runs.right - 1, "y": 2 * runs.y, "z": 2 * runs.z}
    terms = {f"twice_{name}": ("sum", at * length, 0, 2 * size * max(volume)) for name, at in twice.items()}
    terms |= {"area": ("sum", length, 0, size), "spoiled": ("max", spoiled, 0, 1)}
    sums = {name: column[runs.region] for name, column in loops.reduce_by(runs.region, tops, terms).items()}

    x, y, z = (basics.float64(sums[f"twice_{name}"]) / (2 * sums["area"]) for name in "xyz")
    nearest_x = basics.clip(-basics.int32(basics.floor(0.5 - x)), runs.left, runs.right - 1)
    distance = basics.float32((nearest_x - x) ** 2 + (runs.y - y) ** 2 + (runs.z - z) ** 2)
    # A positive float's bits sort as it does. With the run's number below them, ties go to the first run.
    rank = (Value(ex.cast(distance.expr, INT32, "bitcast"), distance.shape) << 31) + runs.index
    best = loops.reduce_by(runs.region, tops, {"best": ("min", rank, 0, rank.expr.high)})["best"]
    return (best[runs.region] % 2**31 == runs.index) & (sums["spoiled"] == 0), nearest_x


def concat(tables: Sequence[Table]) -> Table:
    """The rows of several tables, one table after another, with the columns that they all have.

    Example: `gv.concat([gv.peaks(left, 40), gv.peaks(right, 40)])`
    """
    if not tables or not all(isinstance(table, Table) for table in tables):
        raise PipelineError("gv.concat takes a list of tables. For arrays of one shape, use gv.stack.")
    ends = [tables[0].count()]
    for table in tables[1:]:
        ends.append(ends[-1] + table.count())
    count = count_buffer("count", ends[-1].expr.high)
    record(Map((), (ends[-1].expr,), (count,)))
    names = [name for name in tables[0].column_names if all(name in table.column_names for table in tables)]

    def joined(name: str) -> Value:
        found = tables[0][name][rows.index]
        for table, start in zip(tables[1:], ends, strict=False):
            found = where(rows.index >= start, table[name][rows.index - start], found)
        return found.stored(name)

    rows = Table(Rows(count), {}, [count], {name: partial(joined, name) for name in names})
    made = [name for name in names if all(name in table.columns for table in tables)]
    return rows.with_columns(**{name: joined(name) for name in made})

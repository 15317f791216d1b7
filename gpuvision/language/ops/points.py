"""Tables of points: the peaks of an image, and joining tables."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from operator import add, and_
from typing import Any

from gpuvision.errors import PipelineError
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import INT32, Rows, capacity, count_buffer
from gpuvision.graph.nodes import Map
from gpuvision.language import loops
from gpuvision.language.axes import has_rows
from gpuvision.language.ops import basics
from gpuvision.language.ops.filters import odd_size
from gpuvision.language.ops.ranks import from_keys, to_keys
from gpuvision.language.ops.regions import as_numbers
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
    if not image.shape or has_rows(image.shape):
        raise PipelineError("gv.peaks takes an array of fixed shape, such as an image.")
    image, names = as_numbers(image).stored("values"), "zyx"[3 - image.ndim :]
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
    plain, radius = Value(image.expr, lengths), min(radius, max(lengths))
    if radius > 1:
        highest = from_keys(_within(basics.max, to_keys(plain), radius, range(image.ndim)), image.dtype)

    def level(*at: Any) -> Value:
        return plain.at(*at[-image.ndim :], border="nearest")

    def is_unbeaten(*at: Value) -> Value:
        is_in_layer = at[1] < volume[1] if image.ndim == 3 else True
        at = at[-image.ndim :]
        around = [map(add, at, steps) for steps in product((-1, 0, 1), repeat=image.ndim) if any(steps)]
        others = [highest[at]] if radius > 1 else [level(*place) for place in around]
        return reduce(and_, (plain[at] >= other for other in others), (plain[at] > threshold) & is_in_layer)

    # Regions takes layers that each end in an empty row.
    shape = (volume[0], volume[1] + 1, volume[2]) if image.ndim == 3 else volume[1:]
    unbeaten = basics.map(is_unbeaten, shape, name="is_unbeaten")
    runs, tops, labels = find_runs(Value(unbeaten.expr, shape), connectivity=8)
    runs = runs.with_columns(z=runs.y // shape[-2], y=runs.y % shape[-2])
    if radius > 1:  # unbeaten elements that share a window are equal too, so only their tops' numbers matter
        numbers = where(labels < 0, capacity(tops), labels)
        earliest = _within(basics.min, numbers, radius, range(len(shape) - image.ndim, len(shape) - 1))

    def is_spoiled(number: Value) -> Value:
        """Whether the run's top goes on into beaten elements, or an earlier top is within its window."""
        run = runs[number]

        def near(reach: int) -> list[loops.Between]:
            ends = zip((run.z, run.y, run.left), (run.z + 1, run.y + 1, run.right), volume, strict=True)
            return [
                loops.Between(basics.maximum(start - reach, 0), basics.minimum(stop + reach, length))
                for start, stop, length in ends
            ][-len(shape) :]

        top, row = level(run.z, run.y, run.left), (run.z, run.y)[3 - len(shape) :]
        spoiled = basics.max(lambda *at: (level(*at) == top) & ~unbeaten[at], near(1))
        if radius > 1:
            spoiled |= basics.min(lambda x: earliest.at(*row, x), near(radius)[-1]) < run.region
        return spoiled

    is_chosen, x = _is_nearest_centre(runs, tops, basics.map(is_spoiled, runs, name="is_spoiled"), volume)
    most = math.prod(-(-length // (radius + 1)) for length in lengths)  # no two peaks share a window
    chosen = select_positions(is_chosen, most)
    columns = {"x": x, "y": runs.y, "z": runs.z}
    found = {name: columns[name][chosen.position] for name in "xyz"[: image.ndim]}
    return Table(chosen.rows, found, chosen.buffers)


def _within(gather: Callable[..., Value], numbers: Value, radius: int, axes: range) -> Value:
    """`gv.min` or `gv.max` of the whole numbers within `radius` along these axes, one axis at a time."""

    def along(numbers: Value, axis: int) -> Value:
        reach = min(radius, numbers.shape[axis] - 1)

        def gathered(*at: Value) -> Value:
            return gather(
                lambda step: numbers.at(*at[:axis], at[axis] + step, *at[axis + 1 :], border="nearest"),
                range(-reach, reach + 1),
            )

        return basics.map(gathered, numbers.shape, name="highest" if gather is basics.max else "earliest")

    return reduce(along, axes, numbers)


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

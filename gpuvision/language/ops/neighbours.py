"""Finding the points near a place, in a time that does not depend on how many lie elsewhere.

The plane is cut into cells twice the reach across, so a search looks in four. Cells are hashed into buckets,
whose number follows the points' and not the frame's size. Each bucket is a linked list:

    grid.first[bucket] -> grid.following[point] -> ... -> -1
"""

import math
from collections.abc import Iterator
from numbers import Real
from typing import Any

from gpuvision.errors import PipelineError
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import FLOAT64, Axis, Buffer, capacity, integer_buffer
from gpuvision.language.procedures import Column, Columns, procedure
from gpuvision.language.recorder import recorder
from gpuvision.language.tables import Table
from gpuvision.language.values import Value, as_value

BUCKETS_A_POINT = 2
LAST_CELL = 1e9  # further cells count as this one, so that the hash fits in 64 bits
# 2³² over the plastic number and over its square, which spread any patch of cells evenly.
HASH_X, HASH_Y = 3242174889, 2447445414


def nearest(table: Table, others: Table, reach: Any) -> Value:
    """For each row, the nearest row of `others` within `reach`, or -1. Ties go to the first.

    Example: `spots = gv.regions(frame > 80)`, then `gv.nearest(spots, gv.delay(spots), 5)`
    """
    here, there, reach = places(table, "nearest"), places(others, "nearest"), checked_reach(reach)
    sizes = {"count": others.count(), "reach": reach}
    grid = procedure(_fill, None, grid_buffers(others.rows), **sizes, **there)
    found = integer_buffer("found", (table.rows,), -1, capacity(others.rows) - 1)
    return procedure(_nearest, table.rows, [found], **sizes, **here, **grid)["found"]


def _fill(count: int, reach: float, x: Column, y: Column, grid: Columns) -> None:
    clear(grid, count)
    for point in range(count):
        insert(grid, count, reach, point, x[point], y[point])


def _nearest(row: int, count: int, reach: float, x: Column, y: Column, grid: Columns, found: Column) -> None:
    best = -1
    least = 0.0
    for point in near(grid, count, reach, x[row], y[row]):
        squared = squared_distance(grid, point, x[row], y[row])
        if best < 0 or squared < least or (squared == least and point < best):
            best = point
            least = squared
    found[row] = best


def places(table: Any, op: str) -> dict[str, Value]:
    """A table's `x` and `y`, in float64."""
    names = table.column_names if isinstance(table, Table) else []
    if not {"x", "y"} <= set(names) or {table.x.shape, table.y.shape} != {(table.rows,)}:
        raise PipelineError(
            f"gv.{op} takes a table with a number in `x` and `y` for each row, as gv.regions and gv.peaks "
            f"give, not {table!r:.80}. To add them, write table.with_columns(x=..., y=...)."
        )
    return {name: table[name].astype(FLOAT64) for name in "xy"}


def checked_reach(given: Any) -> Value:
    """A parameter is checked whenever it is set. One that is worked out from each frame cannot be."""
    if not isinstance(given, Real | Value) or as_value(given).shape:
        raise PipelineError(f"reach is one number of pixels, such as 5, not {given!r:.60}.")
    if isinstance(given, Real) and not 0 < float(given) < math.inf:
        raise PipelineError(f"reach is a finite number of pixels above 0, such as 5, not {given}.")
    reach, current = as_value(given).astype(FLOAT64), recorder()
    read = {load.buffer for load in ex.loads([reach.expr])}
    changing = {*current.frames, current.frames_passed, *(b for node in current.nodes for b in node.outputs)}
    if not read or read & changing:
        return reach
    return procedure(_check_reach, None, [Buffer("reach", FLOAT64)], given=reach)["reach"]


def _check_reach(given: float, reach: Column) -> None:
    """It reads parameters alone, so Python runs it, and it may raise."""
    if not 0 < given < float("inf"):
        raise ValueError(f"reach is a finite number of pixels above 0, such as 5, not {given:g}.")
    reach[0] = given


def grid_buffers(points: Axis) -> list[Buffer]:
    last = capacity(points) - 1
    return [
        Buffer("grid.x", FLOAT64, (points,)),
        Buffer("grid.y", FLOAT64, (points,)),
        integer_buffer("grid.following", (points,), -1, last),
        integer_buffer("grid.first", (points, BUCKETS_A_POINT), -1, last),
    ]


# The rest is called from procedures. `count` is the number of points that the grid was cleared for.


def clear(grid: Columns, count: int) -> None:
    for bucket in range(BUCKETS_A_POINT * count):
        grid.first[bucket] = -1


def insert(grid: Columns, count: int, reach: float, point: int, x: float, y: float) -> None:
    if is_finite(x, y) and reach > 0:
        bucket = _bucket(count, _cell(x, reach), _cell(y, reach))
        grid.x[point] = x
        grid.y[point] = y
        grid.following[point] = grid.first[bucket]
        grid.first[bucket] = point


def near(grid: Columns, count: int, reach: float, x: float, y: float) -> Iterator[int]:
    """The points within reach, in no useful order. One comes twice if two cells share its bucket."""
    if is_finite(x, y) and reach > 0 and count > 0:
        left = _cell(x - reach, reach)
        right = _cell(x + reach, reach)
        for down in range(_cell(y - reach, reach), _cell(y + reach, reach) + 1):
            for across in range(left, right + 1):
                point = grid.first[_bucket(count, across, down)]
                while point >= 0:
                    if squared_distance(grid, point, x, y) <= reach * reach:
                        yield point
                    point = grid.following[point]


def squared_distance(grid: Columns, point: int, x: float, y: float) -> float:
    return (x - grid.x[point]) * (x - grid.x[point]) + (y - grid.y[point]) * (y - grid.y[point])


def is_finite(x: float, y: float) -> bool:
    """Infinity less itself is NaN."""
    return x - x == 0 and y - y == 0


def _cell(place: float, reach: float) -> int:
    return int(min(LAST_CELL, max(-LAST_CELL, place / (2 * reach))))


def _bucket(count: int, across: int, down: int) -> int:
    return (((across * HASH_X + down * HASH_Y) & 0xFFFFFFFF) * BUCKETS_A_POINT * count) >> 32

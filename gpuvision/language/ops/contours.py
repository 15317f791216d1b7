"""A region's outer boundary, followed from one end of a run to the next.

    . 0 # 1 .      It goes down by the left ends and up by the right ones: 0 2 4 5 3 1.
    2 # # # 3      Between two ends it keeps to one row, but for a diagonal step on to that row or off it.
    . . 4 5 .      So its length and area need no visit to the pixels between.

The points are those of OpenCV's findContours on the region alone, with RETR_EXTERNAL and CHAIN_APPROX_NONE.
"""

from math import sqrt

from gpuvision.graph.buffers import FLOAT64, Buffer, Rows, capacity, count_buffer, integer_buffer
from gpuvision.graph.nodes import Map
from gpuvision.language import indexing
from gpuvision.language.ops import basics
from gpuvision.language.ops.runs import Ends
from gpuvision.language.ops.scans import cumsum
from gpuvision.language.procedures import Column, procedure
from gpuvision.language.recorder import record
from gpuvision.language.tables import Table
from gpuvision.language.values import Value


def outer_boundaries(ends: Ends, shape: tuple) -> dict[str, Value]:
    """Each region's `perimeter` and `contour_area`, and what `contour_points` needs."""
    (rows,), most = ends.first.shape, _most_points(shape)
    after = integer_buffer("after", ends.x.shape, 0, 2 * capacity(ends.x.shape[0]))
    linked = procedure(_link_ends, rows, [after], **ends._asdict())
    writes = [Buffer(name, FLOAT64, (rows,)) for name in ("perimeter", "contour_area")]
    writes.append(integer_buffer("points", (rows,), 0, most))
    writes += [integer_buffer(name, ends.x.shape, -1, most) for name in ("place", "steps")]
    return linked | procedure(_follow, rows, writes, **ends._asdict(), **linked)


def contour_points(ends: Ends, boundaries: dict[str, Value], shape: tuple) -> Table:
    (rows,), points, most = ends.first.shape, boundaries["points"], _most_points(shape)
    so_far, count = basics.minimum(cumsum(points), most), count_buffer("count", most)
    record(Map((), (so_far[points.size - 1].expr,), (count,)))
    axes = {"owner": rows, "point_x": shape[1], "point_y": shape[0]}
    writes = [integer_buffer(name, (Rows(count),), 0, capacity(axis) - 1) for name, axis in axes.items()]
    path = {name: boundaries[name] for name in ("after", "place", "steps")}
    owner, x, y = procedure(
        _list_points, rows, writes, **ends._asdict(), **path, base=so_far - points
    ).values()
    columns = {"region": owner, "x": indexing.position(x, shape[1]), "y": indexing.position(y, shape[0])}
    return Table(Rows(count), columns, [count, *writes])


def _most_points(shape: tuple) -> int:
    """A boundary is longest where it goes out along a thin line and comes back."""
    return 2 * capacity(shape[0]) * capacity(shape[1])


def _link_ends(region: int, first: Column, stop: Column, x: Column, y: Column, after: Column) -> None:
    """The end that a boundary reaches after each, round holes too."""

    def touch(upper: int, lower: int) -> bool:
        return (
            y[lower] == y[upper] + 1
            and x[2 * lower] <= x[2 * upper + 1] + 1
            and x[2 * upper] <= x[2 * lower + 1] + 1
        )

    def is_before(end: int, row: int, column: int) -> bool:
        return y[end >> 1] < row or (y[end >> 1] == row and x[end] < column)

    below = first[region]  # the first run that could touch this one from below
    above = below - 1  # the last that could from above
    for run in range(first[region], stop[region]):
        left = 2 * run
        right = left + 1
        while below < stop[region] and is_before(2 * below + 1, y[run] + 1, x[left] - 1):
            below += 1
        if below == stop[region] or not touch(run, below):
            after[left] = right
        elif run > first[region] and touch(run - 1, below):
            after[left] = left - 1  # across the floor of a gap, and up its other side
        else:
            after[left] = 2 * below

        while is_before(2 * above + 2, y[run] - 1, x[right] + 2):
            above += 1
        if above < first[region] or not touch(above, run):
            after[right] = left
        elif run + 1 < stop[region] and touch(above, run + 1):
            after[right] = right + 1
        else:
            after[right] = 2 * above + 1


def _follow(
    region: int,
    first: Column,
    stop: Column,
    x: Column,
    y: Column,
    after: Column,
    perimeter: Column,
    contour_area: Column,
    points: Column,
    place: Column,
    steps: Column,
) -> None:
    """An end on the boundary is point number `place`, and `steps` points lead from it to the next end."""
    for k in range(2 * first[region], 2 * stop[region]):
        place[k] = -1
        steps[k] = 0
    length = 0
    diagonals = 0
    lone_pixels = 0
    twice_area = 0
    is_inside = False
    for start in range(2 * first[region], 2 * stop[region]):
        if place[start] < 0 and not is_inside:  # a new piece; only a label can have several
            end = start
            while place[end] < 0:
                dx = x[after[end]] - x[end]
                dy = y[after[end] >> 1] - y[end >> 1]
                down = 1 - 2 * (end & 1)
                dip = down if dx * down < 0 else 0  # from this end's row to the one that it keeps to
                place[end] = length + lone_pixels
                steps[end] = max(abs(dx), abs(dy))
                length += steps[end]
                if dx != 0:
                    diagonals += abs(dip) + abs(dy - dip)
                    twice_area += 2 * (y[end >> 1] + dip) * dx + (dy - 2 * dip) * (1 if dx > 0 else -1)
                end = after[end]
            if place[start] == length + lone_pixels:
                steps[start] = 1
                lone_pixels += 1
        if place[start] >= 0:
            is_inside = start & 1 == 0
    perimeter[region] = length - diagonals + diagonals * sqrt(2)
    contour_area[region] = twice_area / 2.0
    points[region] = length + lone_pixels


def _list_points(
    region: int,
    first: Column,
    stop: Column,
    x: Column,
    y: Column,
    after: Column,
    place: Column,
    steps: Column,
    base: Column,
    owner: Column,
    point_x: Column,
    point_y: Column,
) -> None:
    for end in range(2 * first[region], 2 * stop[region]):
        dx = x[after[end]] - x[end]
        down = 1 - 2 * (end & 1)
        for step in range(steps[end]):
            point = base[region] + place[end] + step
            owner[point] = region
            point_x[point] = x[end] + (step if dx > 0 else -step)
            point_y[point] = y[end >> 1] + (down if step > 0 and dx * down < 0 else 0)

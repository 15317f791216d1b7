"""A region's outer boundary, followed from one end of a run to the next.

    . 0 # 1 .      It goes down by the left ends and up by the right ones: 0 2 4 5 3 1.
    2 # # # 3      Between two ends it keeps to one row, but for a diagonal step on to that row or off it.
    . . 4 5 .      So its length and area need no visit to the pixels between.

The points are those of OpenCV's findContours on the region alone, with RETR_EXTERNAL and CHAIN_APPROX_NONE.
"""

from math import sqrt

from gpuvision.graph.buffers import FLOAT64, Buffer, Rows, capacity, count_buffer, integer_buffer
from gpuvision.graph.nodes import Map, Sweep
from gpuvision.language import indexing
from gpuvision.language.ops import basics
from gpuvision.language.ops.runs import Ends
from gpuvision.language.ops.scans import cumsum
from gpuvision.language.procedures import Column, procedure
from gpuvision.language.recorder import record
from gpuvision.language.tables import Table
from gpuvision.language.values import Value, as_value


def outer_boundaries(ends: Ends, shape: tuple, has_pieces: bool) -> dict[str, Value]:
    """Each region's `perimeter` and `contour_area`, and what `contour_points` needs."""
    (rows,), most = ends.first.shape, _most_points(shape)
    after = integer_buffer("after", ends.x.shape, 0, 2 * capacity(ends.x.shape[0]))
    linked = procedure(
        _link_ends, None, [after], (), Sweep, begin=as_value(0), end=ends.y.size, **ends._asdict()
    )
    writes = [Buffer(name, FLOAT64, (rows,)) for name in ("perimeter", "contour_area")]
    writes.append(integer_buffer("points", (rows,), 0, most))
    writes += [integer_buffer(name, ends.x.shape, -1, most) for name in ("place", "steps")]
    return linked | procedure(
        _follow, rows, writes, has_pieces=as_value(has_pieces), **ends._asdict(), **linked
    )


def contour_points(ends: Ends, boundaries: dict[str, Value], shape: tuple) -> Table:
    (rows,), points, most = ends.first.shape, boundaries["points"], _most_points(shape)
    so_far, count = basics.minimum(cumsum(points), most), count_buffer("count", most)
    record(Map((), (so_far[points.size - 1].expr,), (count,)))
    axes = {"owner": rows, "point_x": shape[1], "point_y": shape[0]}
    writes = [integer_buffer(name, (Rows(count),), 0, capacity(axis) - 1) for name, axis in axes.items()]
    path = {name: boundaries[name] for name in ("after", "place", "steps")}
    owner, x, y = procedure(
        _list_points,
        ends.y.shape[0],
        writes,
        x=ends.x,
        y=ends.y,
        region=ends.owner,
        **path,
        base=so_far - points,
    ).values()
    columns = {"region": owner, "x": indexing.position(x, shape[1]), "y": indexing.position(y, shape[0])}
    return Table(Rows(count), columns, [count, *writes])


def _most_points(shape: tuple) -> int:
    """A boundary is longest where it goes out along a thin line and comes back."""
    return 2 * capacity(shape[0]) * capacity(shape[1])


def _link_ends(
    begin: int, end: int, first: Column, stop: Column, x: Column, y: Column, owner: Column, after: Column
) -> None:
    """The end that a boundary reaches after each, round holes too."""

    def touch(upper: int, lower: int) -> bool:
        return (
            y[lower] == y[upper] + 1
            and x[2 * lower] <= x[2 * upper + 1] + 1
            and x[2 * upper] <= x[2 * lower + 1] + 1
        )

    def is_before(k: int, row: int, column: int) -> bool:
        return y[k >> 1] < row or (y[k >> 1] == row and x[k] < column)

    def ends_too_soon(lower: int, run: int) -> bool:
        return lower < stop[owner[run]] and is_before(2 * lower + 1, y[run] + 1, x[2 * run] - 1)

    def starts_in_time(upper: int, run: int) -> bool:
        return upper < run and is_before(2 * upper, y[run] - 1, x[2 * run + 1] + 2)

    below = begin  # the first run that could touch this one from below
    above = -1  # the last that could from above
    if begin < end:  # bisect to get near them
        above = first[owner[begin]] - 1
        step = stop[owner[begin]] - above
        while step > 1:
            step = (step + 1) >> 1
            below += step if ends_too_soon(below + step, begin) else 0
            above += step if starts_in_time(above + step, begin) else 0
    for run in range(begin, end):
        left = 2 * run
        right = left + 1
        low = first[owner[run]]
        high = stop[owner[run]]
        while ends_too_soon(below, run):
            below += 1
        if below == high or not touch(run, below):
            after[left] = right
        elif run > low and touch(run - 1, below):
            after[left] = left - 1  # across the floor of a gap, and up its other side
        else:
            after[left] = 2 * below

        above = max(above, low - 1)
        while starts_in_time(above + 1, run):
            above += 1
        if above < low or not touch(above, run):
            after[right] = left
        elif run + 1 < high and touch(above, run + 1):
            after[right] = right + 1
        else:
            after[right] = 2 * above + 1


def _follow(
    region: int,
    has_pieces: bool,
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
    for start in range(2 * first[region], 2 * stop[region] if has_pieces else 2 * first[region] + 1):
        if place[start] < 0 and not is_inside:  # a new piece; only a label can have several
            end = start
            here_x = x[end]
            here_y = y[end >> 1]
            following = after[end]
            while True:
                dx = x[following] - here_x
                dy = y[following >> 1] - here_y
                further = after[following]  # asked for now, so that a step waits for memory only once
                down = 1 - 2 * (end & 1)
                dip = down if dx * down < 0 else 0  # from this end's row to the one that it keeps to
                place[end] = length + lone_pixels
                steps[end] = max(abs(dx), abs(dy))
                length += max(abs(dx), abs(dy))
                if dx != 0:
                    diagonals += abs(dip) + abs(dy - dip)
                    twice_area += 2 * (here_y + dip) * dx + (dy - 2 * dip) * (1 if dx > 0 else -1)
                if following == start:
                    break
                end = following
                following = further
                here_x += dx
                here_y += dy
            if place[start] == length + lone_pixels:
                steps[start] = 1
                lone_pixels += 1
        if place[start] >= 0:
            is_inside = start & 1 == 0
    perimeter[region] = length - diagonals + diagonals * sqrt(2)
    contour_area[region] = twice_area / 2.0
    points[region] = length + lone_pixels


def _list_points(
    run: int,
    x: Column,
    y: Column,
    region: Column,
    after: Column,
    place: Column,
    steps: Column,
    base: Column,
    owner: Column,
    point_x: Column,
    point_y: Column,
) -> None:
    number = region[run]
    for end in range(2 * run, 2 * run + 2):
        dx = x[after[end]] - x[end]
        down = 1 - 2 * (end & 1)
        first_point = base[number] + place[end]
        for step in range(steps[end]):
            owner[first_point + step] = number
            point_x[first_point + step] = x[end] + (step if dx > 0 else -step)
            point_y[first_point + step] = y[run] + (down if step > 0 and dx * down < 0 else 0)

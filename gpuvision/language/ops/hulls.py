"""The convex hull of a region's pixel centres, and what is measured on it.

Its corners are ends of runs, so they fit where the region's ends are: from 2 * first, `corners` of them.
They go down the left side and up the right. No three are in line, so a pixel has one and a line has two.
"""

from collections.abc import Callable
from math import sqrt

from gpuvision.graph.buffers import FLOAT64, Buffer, capacity, integer_buffer
from gpuvision.language.ops.runs import Ends
from gpuvision.language.procedures import Column, procedure
from gpuvision.language.values import Value


def convex_hulls(ends: Ends, shape: tuple) -> dict[str, Value]:
    (rows,), longest = ends.first.shape, max(map(capacity, shape))
    writes = [integer_buffer(name, ends.x.shape, 0, longest) for name in ("hull_x", "hull_y")]
    writes.append(integer_buffer("corners", (rows,), 0, 2 * capacity(shape[0])))
    hull_x, hull_y, corners = procedure(_monotone_chain, rows, writes, **ends._asdict()).values()
    return {"first": ends.first, "corners": corners, "x": hull_x, "y": hull_y}


def measure_hulls(function: Callable[..., None], hulls: dict[str, Value]) -> dict[str, Value]:
    """Run one of the functions in `MEASURES`."""
    (rows,) = hulls["first"].shape
    return procedure(function, rows, [Buffer(name, FLOAT64, (rows,)) for name in MEASURES[function]], **hulls)


def _monotone_chain(
    region: int,
    first: Column,
    stop: Column,
    x: Column,
    y: Column,
    hull_x: Column,
    hull_y: Column,
    corners: Column,
) -> None:
    """Andrew's method, with no sorting, since runs come row by row."""

    base = 2 * first[region]
    runs = stop[region] - first[region]
    top = base  # of the stack of corners
    for side in range(2):
        if side == 1 and hull_x[top - 1] == x[base + 2 * runs - 1]:
            top -= 1  # the bottom row is one pixel, which the right side starts with again
        bottom = top
        last_x = 0  # the top corner, and the step that led to it, are kept at hand
        last_y = -1
        dx = 0
        dy = 0
        for k in range(runs):
            end = base + 2 * k if side == 0 else base + 2 * (runs - k) - 1
            next_x = x[end]
            next_y = y[end >> 1]
            if next_y != last_y:  # the outermost run of its row
                while top - bottom >= 2 and dx * (next_y - last_y) >= dy * (next_x - last_x):  # no bulge
                    top -= 1
                    last_x -= dx
                    last_y -= dy
                    dx = last_x - hull_x[max(top - 2, bottom)]
                    dy = last_y - hull_y[max(top - 2, bottom)]
                hull_x[top] = next_x
                hull_y[top] = next_y
                top += 1
                dx = next_x - last_x
                dy = next_y - last_y
                last_x = next_x
                last_y = next_y
    if top - base > 1 and hull_x[top - 1] == hull_x[base]:
        top -= 1  # and so is the top row
    corners[region] = top - base


def _area(region: int, first: Column, corners: Column, x: Column, y: Column, hull_area: Column) -> None:
    twice = 0
    last = 2 * first[region] + corners[region] - 1
    for k in range(2 * first[region], last + 1):
        twice += (x[k] - x[last]) * (y[k] + y[last])
        last = k
    hull_area[region] = twice / 2.0


def _perimeter(
    region: int, first: Column, corners: Column, x: Column, y: Column, hull_perimeter: Column
) -> None:
    length = 0.0
    last = 2 * first[region] + corners[region] - 1
    for k in range(2 * first[region], last + 1):
        length += sqrt((x[k] - x[last]) * (x[k] - x[last]) + (y[k] - y[last]) * (y[k] - y[last]))
        last = k
    hull_perimeter[region] = length


def _calipers(
    region: int, first: Column, corners: Column, x: Column, y: Column, feret_max: Column, feret_min: Column
) -> None:
    """One jaw lies on each side in turn. The corner that the other touches only ever moves forward."""
    base = 2 * first[region]
    end = base + corners[region]

    def after(k: int) -> int:
        return k + 1 if k + 1 < end else base

    def squared_distance(a: int, b: int) -> int:
        return (x[a] - x[b]) * (x[a] - x[b]) + (y[a] - y[b]) * (y[a] - y[b])

    def twice_triangle(a: int, b: int, c: int) -> int:
        return (y[b] - y[a]) * (x[c] - x[a]) - (x[b] - x[a]) * (y[c] - y[a])

    longest = squared_distance(base, after(base))
    narrowest = 0.0
    far = after(base)
    for a in range(base, end if end - base > 2 else base):
        b = after(a)
        while twice_triangle(a, b, after(far)) > twice_triangle(a, b, far):
            far = after(far)
        longest = max(longest, squared_distance(a, far))
        width = twice_triangle(a, b, far) / sqrt(squared_distance(a, b))
        narrowest = width if a == base else min(narrowest, width)
    feret_max[region] = sqrt(longest)
    feret_min[region] = narrowest


def _smallest_circle(
    region: int,
    first: Column,
    corners: Column,
    x: Column,
    y: Column,
    circle_x: Column,
    circle_y: Column,
    circle_radius: Column,
) -> None:
    """Chrystal's method. Take the corner c that sees the chord ab at the sharpest angle.

    The circle through the three holds every corner. It is the smallest unless their triangle is obtuse,
    and then the triangle's longest side is the next chord.
    """

    def dot(at: int, one: int, other: int) -> int:
        return (x[one] - x[at]) * (x[other] - x[at]) + (y[one] - y[at]) * (y[other] - y[at])

    base = 2 * first[region]
    a = base
    b = base + corners[region] - 1
    cotangent = 0.0  # of the angle at c; its sign tells the side of the chord
    while True:
        c = -1  # if no angle is acute, the chord is the diameter
        cotangent = 0.0
        for k in range(base, base + corners[region]):
            cross = (x[b] - x[a]) * (y[k] - y[a]) - (y[b] - y[a]) * (x[k] - x[a])
            if cross != 0 and float(dot(k, a, b)) / abs(cross) > abs(cotangent):
                c = k
                cotangent = float(dot(k, a, b)) / cross
        if c >= 0 and dot(a, b, c) < 0:
            a = c
        elif c >= 0 and dot(b, a, c) < 0:
            b = c
        else:
            break
    circle_x[region] = (x[a] + x[b] - cotangent * (y[b] - y[a])) / 2
    circle_y[region] = (y[a] + y[b] + cotangent * (x[b] - x[a])) / 2
    circle_radius[region] = sqrt(dot(a, b, b) * (1 + cotangent * cotangent)) / 2


MEASURES: dict[Callable[..., None], tuple[str, ...]] = {
    _area: ("hull_area",),
    _perimeter: ("hull_perimeter",),
    _calipers: ("feret_max", "feret_min"),
    _smallest_circle: ("circle_x", "circle_y", "circle_radius"),
}

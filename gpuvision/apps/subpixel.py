"""The fraction of a pixel by which a patch is off its template, as in digital image correlation.

A patch that is off by a small (u, v) is its template plus u and v times the template's slopes, apart from
brightness and contrast. So fit that, move the patch back by interpolation, and fit again.
"""

from collections.abc import Callable

import gpuvision as gv

STEPS = 5
REACH = 2  # of cubic interpolation, for shifts of up to a pixel
DAMPING = 1e-3  # a straight edge says nothing about shifts along it, and then they stay near 0


def best_places(score: gv.Value) -> tuple[gv.Value, gv.Value, gv.Value]:
    """For each k, the first y and x of the greatest `score[k, y, x]`; and the greatest in each row."""
    count, rows, columns = map(int, score.shape)  # plain lengths, so that it gives plain indices
    in_row = gv.map(lambda k, y: gv.max(lambda x: score[k, y, x], columns), (count, rows))
    y = gv.map(lambda k: gv.maximum(gv.argmax(lambda y: in_row[k, y], rows), 0), count)
    x = gv.map(lambda k: gv.maximum(gv.argmax(lambda x: score[k, y[k], x], columns), 0), count)
    return y, x, in_row


def offsets(pixel: Callable[..., gv.Value], templates: gv.Value) -> tuple[gv.Value, gv.Value]:
    """Each (dx, dy), where `pixel(k, j, i)` is under `templates[k, j, i]` at the best whole shift."""
    (count, height, width), side = map(int, templates.shape), 2 * REACH + 1
    around = (count, height + 2 * REACH, width + 2 * REACH)
    # The fit is linear, so it is made once at each whole shift, and interpolated in place of the pixels.
    fits = _fits(gv.map(lambda k, j, i: pixel(k, j - REACH, i - REACH), around), templates)

    def step(dx: gv.Value, dy: gv.Value) -> tuple[gv.Value, gv.Value]:
        along, down = gv.map(lambda k, i: tuple(_cubic(i - REACH - at[k]) for at in (dx, dy)), (count, side))

        def moved(k: gv.Value) -> tuple[gv.Value, ...]:
            gain, u, v = gv.sum(
                lambda j, i: [f[k, j, i] * (down[k, j] * along[k, i]) for f in fits], (side, side)
            )
            pairs = (dx[k], u), (dy[k], v)
            return tuple(gv.where(gain > 0, gv.clip(at - off / gain, -1, 1), at) for at, off in pairs)

        return gv.map(moved, count)

    found = gv.map(lambda k: (0.0, 0.0), count)
    for _ in range(STEPS):
        found = step(*found)
    return found


def _fits(patches: gv.Value, templates: gv.Value) -> tuple[gv.Value, ...]:
    """By least squares, at each whole shift: the patch's gain, and the gain times u and times v."""
    count, height, width = templates.shape

    def twice_slope(dy: int, dx: int) -> gv.Value:
        def at(k: gv.Value, j: gv.Value, i: gv.Value) -> gv.Value:
            after, before = (templates.at(k, j + s * dy, i + s * dx, border="nearest") for s in (1, -1))
            return after - before

        return gv.map(at, templates.shape)

    def total(stack: gv.Value) -> gv.Value:
        return gv.map(lambda k, *_: gv.sum(lambda j, i: stack[k, j, i], (height, width)), (count, 1, 1))

    parts = templates, twice_slope(0, 1), twice_slope(1, 0)
    centred, sx, sy = (part - total(gv.float64(part)) / (height * width) for part in parts)
    energy = total(centred**2)
    # Only the part of a slope that no change of brightness or contrast explains tells of a shift.
    in_x, in_y = total(sx * centred) / energy, total(sy * centred) / energy
    xx, yy = total(sx**2) - in_x**2 * energy, total(sy**2) - in_y**2 * energy
    xy = total(sx * sy) - in_x * in_y * energy
    xx, yy = (each + DAMPING * (xx + yy) + 1e-100 for each in (xx, yy))

    level, along, down = (gv.match_template(patches, part, "ccoeff") for part in parts)
    along, down, determinant = along - in_x * level, down - in_y * level, xx * yy - xy**2
    half_u, half_v = (along * yy - down * xy) / determinant, (down * xx - along * xy) / determinant
    fits = level / energy - in_x * half_u - in_y * half_v, 2 * half_u, 2 * half_v
    return gv.map(lambda k, j, i: [fit[k, j, i] for fit in fits], level.shape, dtype="float32")


def _cubic(distance: gv.Value) -> gv.Value:
    """Catmull and Rom's weight for a pixel this far away."""
    d = abs(distance)
    return gv.where(d < 1, (1.5 * d - 2.5) * d * d + 1, gv.where(d < 2, ((2.5 - 0.5 * d) * d - 4) * d + 2, 0))

"""The fraction of a pixel by which a patch is off its template, as in digital image correlation.

A patch that is off by a small (u, v) is its template plus u and v times the template's slopes, apart from
brightness and contrast. So fit that, move the patch back by interpolation, and fit again.
"""

from collections.abc import Callable

import gpuvision as gv

STEPS = 5
REACH = 2  # of cubic interpolation, for shifts of up to a pixel
DAMPING = 1e-3  # a straight edge says nothing about shifts along it, and then they stay near 0


def offset(pixel: Callable[[gv.Value, gv.Value], gv.Value], template: gv.Value) -> tuple[gv.Value, gv.Value]:
    """(dx, dy), where `pixel(j, i)` is the frame under `template[j, i]` at the best whole shift."""
    (height, width), side = template.shape, 2 * REACH + 1
    around = (height + 2 * REACH, width + 2 * REACH)
    patch = gv.map(lambda j, i: gv.float32(pixel(j - REACH, i - REACH)), around)
    weights = _fitting_weights(template)

    def fit(y: gv.Value, x: gv.Value) -> tuple[gv.Value, ...]:
        return gv.sum(lambda j, i: tuple(w[j, i] * patch[y + j, x + i] for w in weights), (height, width))

    # The fit is linear, so it is made once at each whole shift, and interpolated in place of the pixels.
    fits = gv.map(fit, (side, side))

    def step(dx: gv.Value, dy: gv.Value) -> tuple[gv.Value, gv.Value]:
        along, down = (gv.map(lambda k, at=at: _cubic(k - REACH - at), side) for at in (dx, dy))
        gain, u, v = gv.sum(lambda j, i: tuple(f[j, i] * (down[j] * along[i]) for f in fits), (side, side))
        dx, dy = (gv.where(gain > 0, gv.clip(at - off / gain, -1, 1), at) for at, off in ((dx, u), (dy, v)))
        return dx, dy

    found = gv.float32(0), gv.float32(0)
    for _ in range(STEPS):
        found = step(*found)
    return found


def _fitting_weights(template: gv.Value) -> tuple[gv.Value, ...]:
    """Least squares: summed against a patch, these give its gain, and the gain times u and times v."""
    template = gv.float64(template)
    centred = template - template.mean()
    unit = centred / (centred**2).sum()

    def slope(dy: int, dx: int) -> gv.Value:
        def at(j: gv.Value, i: gv.Value) -> gv.Value:
            return template.at(j + dy, i + dx, border="nearest") - template.at(
                j - dy, i - dx, border="nearest"
            )

        return gv.map(at, template.shape) / 2

    slopes = slope(0, 1), slope(1, 0)
    # Only the part of a slope that no change of brightness or contrast explains tells of a shift.
    overlaps = [(s * unit).sum() for s in slopes]
    sx, sy = (s - s.mean() - overlap * centred for s, overlap in zip(slopes, overlaps, strict=True))
    xx, yy, xy = (sx**2).sum(), (sy**2).sum(), (sx * sy).sum()
    xx, yy = (total + DAMPING * (xx + yy) + 1e-100 for total in (xx, yy))
    u, v = (
        (own * other - theirs * xy) / (xx * yy - xy**2) for own, theirs, other in ((sx, sy, yy), (sy, sx, xx))
    )
    return tuple(map(gv.float32, (unit - overlaps[0] * u - overlaps[1] * v, u, v)))


def _cubic(distance: gv.Value) -> gv.Value:
    """Catmull and Rom's weight for a pixel this far away."""
    d = abs(distance)
    return gv.where(d < 1, (1.5 * d - 2.5) * d * d + 1, gv.where(d < 2, ((2.5 - 0.5 * d) * d - 4) * d + 2, 0))

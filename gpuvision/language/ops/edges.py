"""Canny's edges (doi:10.1109/TPAMI.1986.4767851), with OpenCV's choices of direction and of ties."""

from typing import Any

from gpuvision.language.ops import basics
from gpuvision.language.ops.filters import sobel
from gpuvision.language.ops.regions import regions
from gpuvision.language.values import Value, where

TANGENT = 27146  # of 22.5°, in 65,536ths


def canny(image: Any, low: Any, high: Any) -> Value:
    """A mask of thin edges, as OpenCV's Canny: ridges of `|dx| + |dy|` above `low` that also pass `high`.

    It does not blur first. Example: `gv.canny(gv.gaussian(frame, 5), 30, 90)`
    """
    dx, dy = sobel(basics.as_image(image, "canny"), border="nearest")
    steepness = (abs(dx) + abs(dy)).stored("steepness")
    low, high = basics.minimum(low, high), basics.maximum(low, high)

    def is_ridge(y: Value, x: Value) -> Value:
        across, down = abs(dx[y, x]), abs(dy[y, x])
        rise = across * (TANGENT / 2**16) if across.expr.is_float else across * TANGENT >> 16
        is_level, is_upright = down <= rise, down > 2 * across + rise

        def neighbour(side: int) -> Value:
            """Along the gradient, to the nearest 45°."""
            steps = (0, side), (side, 0), (side, side), (side, -side)
            level, upright, falling, rising = (steepness.at(y + j, x + i, border=0) for j, i in steps)
            diagonal = where((dx[y, x] < 0) ^ (dy[y, x] < 0), rising, falling)
            return where(is_level, level, where(is_upright, upright, diagonal))

        here, before, after = steepness[y, x], neighbour(-1), neighbour(1)
        return (here > low) & (here > before) & where(is_level | is_upright, here >= after, here > after)

    ridges = regions(basics.map(is_ridge, steepness.shape, name="ridges"), intensity=steepness)
    return (ridges.intensity_max > high).stored("is_strong")[ridges.labels]

"""What is measured in each frame of a melt pool."""

from typing import Any

import gpuvision as gv

LEVEL = gv.ByType(uint8=80)
SPATTER_LEVEL = gv.ByType(uint8=30)  # spatter is dim, so the pool's level would miss most of it
SMALLEST_SPATTER = 3  # pixels; anything smaller is as likely to be noise


def pool_and_spatter(frame: gv.Value, level: Any, spatter_level: Any) -> tuple[gv.Row, gv.Table]:
    bright = gv.regions(frame > level, intensity=frame)
    pool = bright.largest()
    glow = gv.regions(frame > spatter_level)
    # The pool's own glow is one of these regions. Subtracting the pool would leave it behind as a ring.
    halo = gv.where(pool.area > 0, glow.labels[pool.first_y, pool.first_x], -1)
    return pool, glow[(glow.index != halo) & (glow.area >= SMALLEST_SPATTER)]


def describe(pool: gv.Row, spatter: gv.Table) -> dict[str, gv.Value]:
    fields = ("area", "x", "y", "length", "width", "angle", "intensity_mean")
    return {name: getattr(pool, name) for name in fields} | {"spatter_count": spatter.count()}


@gv.pipeline
def features(frame: gv.Value, level: Any = LEVEL, spatter_level: Any = SPATTER_LEVEL) -> dict[str, gv.Value]:
    """The pool's `area x y length width angle intensity_mean`, and `spatter_count`.

    The pool is the largest region above `level`. Spatter is each region above `spatter_level` of three or
    more pixels, other than the one that holds the pool. The levels are 80 and 30 on 8-bit frames, and must
    be given for any others.

    Example: `meltpool.features.run(meltpool.simulate())["area"]`
    """
    return describe(*pool_and_spatter(frame, level, spatter_level))

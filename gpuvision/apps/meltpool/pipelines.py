"""What is measured in each frame of a melt pool."""

import math
from typing import Any

import gpuvision as gv

LEVEL = gv.ByType(uint8=80)
SPATTER_LEVEL = gv.ByType(uint8=30)  # spatter is dim, so the pool's level would miss most of it
SMALLEST_SPATTER = 3  # pixels; anything smaller is as likely to be noise
FASTEST_SPATTER = 6.0  # pixels a frame; a nearest neighbour further off than this is another particle
LONGEST_GAP = 16  # frames; in that time spatter can cross 100 pixels, so any particle would match any other
SPATTER_MEMORY = 8  # frames; a cooling particle flickers about the level before it fades
WINDOW = 100  # frames: 5 ms at 20,000 a second
WATCHED = ("area", "length", "width", "ratio", "intensity_mean", "spatter_count", "spatter_speed")


def pool_and_spatter(frame: gv.Value, level: Any, spatter_level: Any) -> tuple[gv.Row, gv.Table]:
    bright = gv.regions(frame > level, intensity=frame)
    pool = bright.largest()
    glow = gv.regions(frame > spatter_level)
    # The pool's own glow is one of these regions. Subtracting the pool would leave it behind as a ring.
    halo = gv.where(pool.area > 0, glow.labels[pool.first_y, pool.first_x], -1)
    # If spatter has the higher level, the pool's hottest parts are among them instead. Otherwise `_hot` is
    # empty, and costs nothing.
    _hot = glow[(glow.area > 0) & (spatter_level > level)]
    is_in_pool = (bright.labels[_hot.first_y, _hot.first_x] == pool.index).stored("is_in_pool")
    return pool, glow[(glow.index != halo) & ~is_in_pool[glow.index] & (glow.area >= SMALLEST_SPATTER)]


def describe(pool: gv.Row, spatter: gv.Table) -> dict[str, gv.Value]:
    fields = ("area", "x", "y", "length", "width", "angle", "intensity_mean")
    return {name: getattr(pool, name) for name in fields} | {"spatter_count": spatter.count()}


@gv.pipeline
def features(frame: gv.Value, level: Any = LEVEL, spatter_level: Any = SPATTER_LEVEL) -> dict[str, gv.Value]:
    """The pool's `area x y length width angle intensity_mean`, and `spatter_count`.

    The pool is the largest region above `level`. Spatter is each region above `spatter_level` of three or
    more pixels, that shares no pixel with the pool. The levels are 80 and 30 on 8-bit frames, and must
    be given for any others.

    Example: `meltpool.features.run(meltpool.simulate())["area"]`
    """
    return describe(*pool_and_spatter(frame, level, spatter_level))


def spatter_speed(spatter: gv.Table) -> gv.Value:
    """The mean distance from each particle to its nearest in the frame before, for each frame that passed.

    NaN if no particle has one.
    """
    before, passed = gv.delay(spatter), gv.frames_passed()
    reach = FASTEST_SPATTER * gv.minimum(passed, LONGEST_GAP) + 1  # a pixel to spare, for rounding
    was = before[gv.nearest(spatter, before, reach)]
    moved = gv.sqrt((spatter.x - was.x) ** 2 + (spatter.y - was.y) ** 2) / passed
    is_matched = (moved <= FASTEST_SPATTER) & (passed <= LONGEST_GAP)
    return gv.where(is_matched, moved, 0).sum() / is_matched.sum()


@gv.pipeline
def monitor(
    frame: gv.Value, level: Any = LEVEL, spatter_level: Any = SPATTER_LEVEL, window: gv.Const = WINDOW
) -> dict[str, gv.Value]:
    """The `features`, with `ratio` (length over width) and `spatter_speed` (pixels a frame).

    `area length width ratio intensity_mean spatter_count spatter_speed` each have a `_mean` and a
    `_variance` over the last `window` frames, such as `area_variance`. Frames with no pool are left out of
    those, so that switching the laser off does not look like an unstable pool.

    Example: `meltpool.monitor.run(meltpool.simulate())["area_variance"]`
    """
    pool, spatter = pool_and_spatter(frame, level, spatter_level)
    results = describe(pool, spatter)
    results["ratio"] = gv.where(pool.width > 0, pool.length / pool.width, math.nan)
    results["spatter_speed"] = spatter_speed(spatter)

    watched = gv.stack(
        [gv.where(pool.area > 0, results[name], math.nan) for name in WATCHED], dtype="float64"
    )
    means, variances = gv.rolling_mean(watched, window), gv.rolling_variance(watched, window)
    for place, name in enumerate(WATCHED):
        results |= {f"{name}_mean": means[place], f"{name}_variance": variances[place]}
    return results


@gv.pipeline
def spatter(
    frame: gv.Value,
    level: Any = LEVEL,
    spatter_level: Any = SPATTER_LEVEL,
    reach: float = FASTEST_SPATTER,
    memory: gv.Const = SPATTER_MEMORY,
) -> dict[str, gv.Value]:
    """For each particle `track age x y area speed direction`, and for each frame `count` and `new_count`.

    `speed` is in pixels a frame, and NaN when the particle is new. `direction` leads from the pool's centre
    to it, in radians from +x towards +y, and is NaN with no pool. `new_count` counts each particle once.
    The levels are as in `features`, and `reach` and `memory` as in `gv.link`.

    Example: `meltpool.spatter.run(meltpool.simulate()).to_pandas(rows_of="track")`
    """
    pool, found = pool_and_spatter(frame, level, spatter_level)
    particles = gv.link(found, reach, memory, predict=True)
    return {name: particles[name] for name in ("track", "age", "x", "y", "area")} | {
        "speed": gv.sqrt(particles.dx**2 + particles.dy**2),
        "direction": gv.atan2(particles.y - pool.y, particles.x - pool.x),
        "count": particles.count(),
        "new_count": (particles.age == 0).sum(),
    }

"""Finding particles: `locate` for small round spots, and `survey` for regions above a level.

`survey` has many optional features, of which any one user needs a few. Every switch is a parameter, so one
compiled program serves all users, and pays for every feature on every frame. The `specialize` stage compiles
it for one user's values instead (after doi:10.1145/2668904.2668941).
"""

import math
from typing import Any

import numpy as np

import gpuvision as gv
from gpuvision.apps import dead_pixels

NO_FILTER, GAUSSIAN, BOX, OWN_KERNEL = range(4)
SHARPEN = np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]], np.int8)
MOVES = 9  # how many times a particle's disk may move a pixel towards its centre of mass
OFF_CENTRE = 0.6  # pixels; over a half, so that a disk does not hop to and fro


@gv.pipeline
def locate(
    frame: gv.Value,
    diameter: gv.Const = 11,
    minmass: Any = 0,
    separation: gv.Const = None,
    noise_size: gv.Const = 1,
    threshold: Any = gv.ByType(uint8=1, uint16=1, float32=1 / 255),  # noqa: B008
    percentile: Any = 64,
    invert: gv.Const = False,
) -> gv.Table:
    """A table of bright spots, by Crocker and Grier's method: `x`, `y`, `mass`, `size` and `ecc`.

    The parameters are those of `trackpy.locate`. `diameter` is odd, and `invert=True` finds dark spots.

    Example: `particles.locate(frame, 11, minmass=20)` in a pipeline, or `particles.locate.run(frames)`
    """
    if diameter not in range(3, min(frame.shape) + 1, 2):
        raise ValueError(f"diameter is an odd whole number from 3 to {min(frame.shape)}, not {diameter!r}.")
    diameter, separation = int(diameter), diameter + 1 if separation is None else separation
    if not (1 <= separation <= min(frame.shape) and 0 < noise_size < diameter):
        raise ValueError(
            f"separation is from 1 to {min(frame.shape)}, and noise_size is between 0 and diameter, "
            f"not {separation} and {noise_size}."
        )
    frame = dead_pixels.mended(frame)
    if invert:
        frame = (1 if frame.dtype.kind == "f" else np.iinfo(frame.dtype).max) - frame
    band = _band_pass(frame, noise_size, diameter, threshold)
    # Whole numbers make the sums below exact, and quick. So does taking the greatest of 32 rows at a time.
    dtype, (rows, columns) = np.dtype("uint8" if frame.dtype == np.uint8 else "uint16"), band.shape
    greatest = gv.map(lambda y, x: gv.max(lambda j: band[32 * y + j, x], 32), (rows // 32 + 1, columns)).max()
    scale = np.iinfo(dtype).max / greatest
    levels = gv.map(lambda y, x: band[y, x] * scale, band.shape, dtype=dtype)

    peaks = _peaks(levels, separation, percentile, margin=max(diameter // 2, int(separation) // 2 - 1))
    y, x, mass, size, ecc = _refine(levels, peaks, diameter // 2)
    spots = peaks.with_columns(x=x + levels.origin[1], y=y + levels.origin[0], mass=mass / scale, size=size)
    spots = spots.with_columns(ecc=ecc)
    return spots[(spots.mass > minmass) & ~_is_outweighed(levels, peaks, spots, separation)]


def _band_pass(frame: gv.Value, noise_size: float, size: int, threshold: Any) -> gv.Value:
    """A small blur less a wide mean. Means of whole numbers round down, so that masses are trackpy's."""

    def mean(image: gv.Value, dy: int, dx: int) -> gv.Value:
        def at(y: gv.Value, x: gv.Value) -> gv.Value:
            steps = range(-(size // 2), size // 2 + 1)
            total: Any = sum(image.at(y + k * dy, x + k * dx, border="nearest") for k in steps)
            return total / size if image.dtype.kind == "f" else total // size

        return gv.map(at, image.shape)

    blurred = gv.gaussian(gv.float32(frame), 2 * int(4 * noise_size + 0.5) + 1, noise_size, border=0)
    band = blurred - mean(mean(frame, 1, 0), 0, 1)
    return gv.map(lambda y, x: gv.where(band[y, x] >= threshold, band[y, x], 0), band.shape)


def _peaks(levels: gv.Value, separation: float, percentile: Any, margin: int) -> gv.Table:
    """Every pixel that is unbeaten in its window, and above that percentile of those that are not black."""
    # Most pixels are black. If neighbours count in different bins, each need not wait for the one before.
    ways, bins = (4, 1024) if levels.dtype == np.uint8 else (1, 65536)
    spread = levels * ways + np.arange(levels.shape[1]) % ways
    counted = gv.cumsum(gv.histogram(spread, bins))[ways - 1 :: ways]
    lit = counted - counted[0]
    level = (lit <= gv.float64(lit[len(lit) - 1] - 1) * percentile / 100).sum()
    side = int(separation * math.sqrt(2))  # of the square inside a circle of that radius
    highest = gv.dilate(levels, np.pad(np.ones((side, side), bool), (1 - side % 2, 0)), border=0)
    inner = {"left": margin, "top": margin, "right": levels.shape[1] - margin, "bottom": len(levels) - margin}
    return gv.select(gv.crop((levels == highest) & (levels > level), **inner))


def _refine(levels: gv.Value, peaks: gv.Table, radius: int) -> tuple[gv.Value, ...]:
    """Each one's centre of mass (y, x), mass, radius of gyration and eccentricity, in a disk moved there."""
    disk, side = gv.constant(np.uint8(gv.disk(radius))), 2 * radius + 1

    def step(y: gv.Value, x: gv.Value, is_needed: Any) -> tuple[gv.Value, ...]:
        y, x = (gv.clip(at, radius, n - radius - 1) for at, n in zip((y, x), levels.shape, strict=True))

        def terms(j: gv.Value, i: gv.Value) -> tuple[gv.Value, ...]:
            level = levels[y + j, x + i] * disk[j + radius, i + radius]
            return level, level * j, level * i, level * (j * j + i * i)

        rows = gv.Between(-radius, is_needed * side - radius)  # none, for a disk that has come to rest
        mass, *moments = gv.sum(terms, (rows, range(-radius, radius + 1)))
        return y, x, mass, *(gv.float64(moment) / mass for moment in moments)

    def move(y: gv.Value, x: gv.Value, is_moving: gv.Value) -> tuple[gv.Value, ...]:
        y, x, _, *offsets, _ = step(y, x, is_moving)
        dy, dx = ((off > OFF_CENTRE) * 1 - (off < -OFF_CENTRE) for off in offsets)
        return y + dy, x + dx, (dy != 0) | (dx != 0)

    state = peaks.y - levels.origin[0], peaks.x - levels.origin[1], peaks.index >= 0
    for _ in range(MOVES):
        state = gv.map(lambda k, state=state: move(*(column[k] for column in state)), peaks)
    y, x, mass, dy, dx, spread = gv.map(lambda k: step(state[0][k], state[1][k], 1), peaks)
    ecc = gv.map(lambda k: _eccentricity(levels, y[k], x[k], mass[k], radius), peaks)
    return y + dy, x + dx, mass, gv.sqrt(spread), ecc


def _eccentricity(levels: gv.Value, y: gv.Value, x: gv.Value, mass: gv.Value, radius: int) -> gv.Value:
    """How far the light gathers along one line: near 0 for a round spot. The centre counts as in trackpy."""
    twice_angle = 2 * np.arctan2(*(np.indices((2 * radius + 1,) * 2) - radius))
    waves = [gv.constant(wave(twice_angle) * gv.disk(radius)) for wave in (np.cos, np.sin)]

    def terms(j: gv.Value, i: gv.Value) -> list[gv.Value]:
        return [levels[y - radius + j, x - radius + i] * wave[j, i] for wave in waves]

    return np.hypot(*gv.sum(terms, twice_angle.shape)) / (gv.float64(mass - levels[y, x]) + 1e-6)


def _is_outweighed(levels: gv.Value, peaks: gv.Table, spots: gv.Table, separation: float) -> gv.Value:
    """Whether a heavier spot, or a later one that is as heavy, is within `separation`.

    Peaks are in raster order, so a running count over stretches of pixels says which rows to look at.
    """
    (top, left), reach = levels.origin, math.ceil(separation) + 2 * MOVES
    across = levels.shape[1] // reach + 3  # with a spare stretch at each end
    place = (peaks.y - top) * across + (peaks.x - left) // reach + 1
    counted = gv.cumsum(gv.histogram(place, levels.shape[0] * across))

    def rivals(k: gv.Value) -> gv.Value:
        def wins(n: gv.Value) -> gv.Value:
            spot, other = spots[k], spots[n]
            is_close = (other.x - spot.x) ** 2 + (other.y - spot.y) ** 2 < separation**2
            return is_close & ((other.mass > spot.mass) | ((other.mass == spot.mass) & (n > k)))

        def in_row(j: gv.Value) -> gv.Value:
            ends = (counted.at(place[k] + j * across + end, border="nearest") for end in (-2, 1))
            return gv.max(wins, gv.Between(*ends))

        return gv.max(in_row, range(-reach, reach + 1))

    return gv.map(rivals, spots) > 0


@gv.pipeline
def survey(
    frame: gv.Value,
    level: Any = gv.ByType(uint8=80),  # noqa: B008
    use_dark: Any = False,
    dark: Any = 0,
    use_flat: Any = False,
    flat: Any = 1.0,
    smoothing: Any = NO_FILTER,
    kernel: Any = SHARPEN,
    remove_specks: Any = False,
    measure_shape: Any = False,
    measure_intensity: Any = False,
    measure_focus: Any = False,
) -> dict[str, gv.Value]:
    """Count the particles above `level`, and measure the largest. A measurement that is off gives 0.

    `dark` is subtracted and `flat` divided by, each a number or an image. `smoothing` is `NO_FILTER`,
    `GAUSSIAN`, `BOX`, or `OWN_KERNEL` for the weights in `kernel`.

    Example: `particles.survey.run(frames, smoothing=particles.GAUSSIAN, measure_shape=True)["length"]`
    """

    def as_pixels(image: gv.Value) -> gv.Value:
        return (image if frame.dtype.kind == "f" else gv.round(image)).astype(frame.dtype)

    def with_kernel(y: gv.Value, x: gv.Value) -> gv.Value:
        top, left = y - kernel.shape[0] // 2, x - kernel.shape[1] // 2
        return as_pixels(gv.sum(lambda j, i: kernel[j, i] * corrected[top + j, left + i], kernel.shape))

    corrected = gv.where(use_dark, as_pixels(frame - dark), frame)
    corrected = gv.where(use_flat, as_pixels(corrected / flat), corrected)
    filters = {
        GAUSSIAN: gv.gaussian(corrected),
        BOX: gv.box(corrected),
        OWN_KERNEL: gv.map(with_kernel, frame.shape),
    }
    smooth = corrected
    for choice, filtered in filters.items():
        smooth = gv.where(smoothing == choice, filtered, smooth)

    mask = gv.where(remove_specks, gv.opening(smooth > level), smooth > level)
    particles = gv.regions(mask, intensity=corrected)
    largest, (dx, dy) = particles.largest(), gv.sobel(corrected)
    results = {"count": particles.count(), "area": largest.area, "x": largest.x, "y": largest.y}
    results |= {
        name: gv.where(measure_shape, getattr(largest, name), 0) for name in ("length", "width", "angle")
    }
    results["intensity_mean"] = gv.where(measure_intensity, largest.intensity_mean, 0)
    return results | {"focus": gv.where(measure_focus, (dx**2 + dy**2).mean(), 0)}

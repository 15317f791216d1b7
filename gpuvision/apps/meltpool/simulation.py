"""A simulated melt-pool recording, with the truth that drew it.

The model comes first and the pixels second: a schedule of laser tracks and unstable stretches sets the
pool and its spatter in every frame, and the frames are drawn from those. The constants are ours, chosen
so that the frames' statistics resemble those of NIST's AMMT camera (doi:10.18434/M32044). The link from
instability to pores is invented.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from numpy.typing import DTypeLike

FPS = 20_000.0
BACKGROUND = 5.3
POOL_EDGE = 80.5  # the brightness that rounds to "above 80"
SPATTER_LEVEL = 30
SPATTER_SPEEDS = (0.2, 3.9)  # pixels a frame
SPATTER_LIFE = 40  # frames
SPATTER_REACH = 7  # pixels from its centre, past which a particle adds nothing
WORST_PORE_DENSITY = 0.05
SMALLEST_FULL_VIEW = 64  # on a smaller frame the pool shrinks, so that it still fits
PIXELS_AT_ONCE = 2**16  # the drawing's temporaries then stay in the cache


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """Simulated `frames`, and the `truth` about each. It can stand wherever a recording can.

    `truth` maps each name to an array with one value a frame:

    ==============  ======================================================================
    laser_on        False between tracks, where there is no pool
    x, y            the pool's centre; NaN with the laser off
    area            of the ellipse inside which the pool is above 80; 0 with the laser off
    length, width   that ellipse's axes; NaN with the laser off
    angle           its long axis, in (-π/2, π/2] from +x towards +y; NaN with the laser off
    heading         the scan direction, in (-π, π]; the tail points the other way
    spatter_count   particles in view that stand out at level 30, clear of the pool's glow
    spatter_speed   their mean speed in pixels a frame; NaN if there are none
    unstable        True in an unstable stretch
    pore_density    that stretch's share of pores by volume, up to 0.05; 0 when stable
    ==============  ======================================================================

    `spatter` has a record for each of those particles in each frame: `frame particle x y speed direction`.

    >>> simulation = simulate(10)
    >>> simulation[3].shape, simulation.truth["area"].shape
    ((100, 100), (10,))
    """

    frames: np.ndarray
    truth: dict[str, np.ndarray]
    fps: float = FPS
    spatter: np.recarray | None = None
    simulated: ClassVar[bool] = True
    ndim: ClassVar[int] = 3

    @property
    def shape(self) -> tuple[int, ...]:
        """(n, h, w)."""
        return self.frames.shape

    @property
    def dtype(self) -> np.dtype:
        """Always uint8."""
        return self.frames.dtype

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, key: Any) -> np.ndarray:
        return self.frames[key]

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self.frames)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.frames, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        count, height, width = self.shape
        return f"<simulated melt-pool recording: {count}×{height}×{width} {self.dtype}, {self.fps:,.0f} fps>"


def simulate(
    frames: int = 2000,
    *,
    seed: int = 0,
    shape: tuple[int, int] = (100, 100),
    unstable_share: float = 0.35,
    spatter_rate: float = 0.009,
    noise: float = 1.3,
) -> Simulation:
    """Simulate consecutive uint8 frames of laser powder-bed fusion, at 20,000 a second.

    `shape` is (height, width). `unstable_share` is the share of a long recording that is unstable,
    `spatter_rate` the particles thrown in a stable frame, and `noise` the sensor's standard deviation in
    counts. The same arguments give the same frames, and a longer recording starts as a shorter one does.

    >>> simulate(500, seed=1)
    <simulated melt-pool recording: 500×100×100 uint8, 20,000 fps>
    """
    _require("frames", frames, Integral, 0)
    _require("seed", seed, Integral, 0)
    if not isinstance(shape, tuple | list) or len(shape) != 2:
        raise TypeError(f"shape must be (height, width), such as (100, 100); got {shape!r}.")
    _require("shape's height", shape[0], Integral, 1)
    _require("shape's width", shape[1], Integral, 1)
    _require("unstable_share", unstable_share, Real, 0, 1)
    _require("spatter_rate", spatter_rate, Real, 0, 1)
    _require("noise", noise, Real, 0, 255)
    frames = int(frames)
    shape = (int(shape[0]), int(shape[1]))

    # Each part has its own random stream, so that changing one argument leaves the other parts alone.
    for_stretches, for_pool, for_spatter, for_sensor = np.random.default_rng(seed).spawn(4)
    severity = _severity(for_stretches, frames, unstable_share)
    pool = _pool(for_pool, severity, shape)
    spatter = _spatter(for_spatter, pool, severity, spatter_rate)
    seen = spatter[_stands_out(spatter, pool, shape)].view(np.recarray)
    return Simulation(_draw(for_sensor, pool, spatter, shape, noise), _truth(pool, seen, severity), FPS, seen)


def _require(name: str, value: Any, kind: Any, least: float, most: float = math.inf) -> None:
    is_whole = kind is Integral
    if not isinstance(value, kind) or (is_whole and isinstance(value, bool)):
        raise TypeError(f"{name} must be a {'whole number' if is_whole else 'number'}; got {value!r}.")
    if not least <= value <= most:
        allowed = f"from {least} to {most}" if most < math.inf else f"{least} or more"
        raise ValueError(f"{name} must be {allowed}; got {value}.")


def _severity(random: Generator, count: int, unstable_share: float) -> np.ndarray:
    """0 in a stable frame, and one value from 0.3 to 1 throughout each unstable stretch."""
    severity = np.zeros(count)
    start = 0
    while start < count:
        end = start + int(random.integers(600, 1400))
        severity[end - round((end - start) * unstable_share) : end] = random.uniform(0.3, 1)
        start = end
    return severity


def _tracks(random: Generator, count: int) -> np.recarray:
    """The laser's path: tracks there and back, with a gap at each turn. One record a frame."""
    tracks = _table(count, "laser_on heading progress mean_area restlessness")
    heading = random.uniform(-np.pi, np.pi)
    start = 0
    number = 0
    while start < count:
        on = int(random.integers(120, 300))
        off = int(random.integers(8, 24))
        track = tracks[start : start + on + off].view(np.recarray)
        age = np.arange(len(track))
        track.laser_on = age < on
        track.heading = heading
        track.progress = 2 * age / on - 1
        # Tracks differ even when all is well, so neither the area nor its variance gives instability away.
        track.mean_area = random.lognormal(0, 0.17)
        track.restlessness = random.lognormal(0, 0.15)
        start += on + off
        number += 1
        heading += np.pi if number % 4 else np.radians(67)  # a new stripe after four tracks
    return tracks


def _table(shape: int | tuple[int, int], fields: str) -> np.recarray:
    return np.zeros(shape, [(name, np.float64) for name in fields.split()]).view(np.recarray)


def _flicker(random: Generator, count: int, signals: int) -> np.ndarray:
    """Random signals of unit variance, each of which forgets its past within a few frames."""
    memory = 0.7 ** np.arange(16)
    memory /= np.linalg.norm(memory)
    kicks = random.standard_normal((count + len(memory), signals))
    flicker = np.array([np.convolve(signal, memory, "valid")[:count] for signal in kicks.T])
    return flicker.clip(-3, 3)


def _pool(random: Generator, severity: np.ndarray, shape: tuple[int, int]) -> np.recarray:
    """The pool in each frame: an ellipse that travels along its track and flickers."""
    for_tracks, for_flicker = random.spawn(2)
    tracks = _tracks(for_tracks, len(severity))
    size, stretch, turn, heat, tail, sway_x, sway_y = _flicker(for_flicker, len(severity), 7)
    unrest = tracks.restlessness * (1 + 0.9 * severity)
    scale = min(1, min(shape) / SMALLEST_FULL_VIEW)
    travel = 0.1 * min(shape) * tracks.progress
    area = (300 * tracks.mean_area * np.exp(0.16 * unrest * size - 0.1 * severity)).clip(100, 650) * scale**2
    ratio = (1 + 0.42 * np.exp(0.35 * unrest * stretch)).clip(max=2.2)

    pool = _table(len(severity), "laser_on heading x y angle half_length half_width peak tail")
    pool.laser_on = tracks.laser_on
    pool.heading = tracks.heading
    pool.x = (shape[1] - 1) / 2 + travel * np.cos(tracks.heading) + 0.4 * scale * unrest * sway_x
    pool.y = (shape[0] - 1) / 2 + travel * np.sin(tracks.heading) + 0.4 * scale * unrest * sway_y
    pool.angle = tracks.heading + 0.12 * unrest * turn
    pool.half_length = np.sqrt(area * ratio / np.pi)
    pool.half_width = pool.half_length / ratio
    pool.peak = 380 * np.exp(0.13 * heat)
    pool.tail = (30 * np.exp(0.3 * tail)).clip(max=50)
    return pool


def _spatter(random: Generator, pool: np.recarray, severity: np.ndarray, rate: float) -> np.recarray:
    """Particles that leave the pool's rim in straight lines and cool. One record a particle and frame."""
    for_births, for_particles = random.spawn(2)
    chance = rate * (1 + 2 * severity) * pool.laser_on
    births = np.flatnonzero(for_births.random(len(pool)) < chance)[:, np.newaxis]
    aim, pace, heat, girth = for_particles.standard_normal((len(births), 4, 1)).transpose(1, 0, 2)
    source = pool[births].view(np.recarray)
    age = np.arange(SPATTER_LIFE)

    direction = source.heading + np.pi + 1.4 * aim  # mostly backwards
    speed = np.exp(0.4 * severity[births] + (0.45 + 0.4 * severity[births]) * pace).clip(*SPATTER_SPEEDS)
    distance = source.half_length + speed * age
    spatter = _table((len(births), SPATTER_LIFE), "frame particle x y speed direction peak sigma")
    spatter.frame = births + age
    spatter.x = source.x + distance * np.cos(direction)
    spatter.y = source.y + distance * np.sin(direction)
    spatter.particle = np.arange(len(births))[:, np.newaxis]
    spatter.speed = speed
    spatter.direction = np.pi - (np.pi - direction) % (2 * np.pi)
    spatter.peak = (47 * np.exp(0.45 * heat)).clip(max=150) * (1 - (age / SPATTER_LIFE) ** 2)
    spatter.sigma = (1.7 + 0.2 * girth).clip(1.2, 2.2)
    return spatter[spatter.frame < len(pool)].view(np.recarray)


def _glow(pool: np.ndarray, x: np.ndarray, y: np.ndarray, background: np.ndarray | float) -> np.ndarray:
    """The brightness at (x, y) with no spatter and no noise. The arguments broadcast together."""
    field = {name: pool[name].astype(np.float32) for name in pool.dtype.names or ()}
    right = x.astype(np.float32) - field["x"]
    down = y.astype(np.float32) - field["y"]

    def towards(angle: np.ndarray, unit: np.ndarray) -> np.ndarray:
        return right * (np.cos(angle) / unit) + down * (np.sin(angle) / unit)

    # The squared radius is 1 on the pool's ellipse, where the core has fallen from its peak to POOL_EDGE.
    radius_squared = towards(field["angle"], field["half_length"]) ** 2
    radius_squared += towards(field["angle"] + np.pi / 2, field["half_width"]) ** 2
    core = _fade(radius_squared * np.log(field["peak"] / POOL_EDGE)) * (field["peak"] * field["laser_on"])
    halo = 19 * field["laser_on"] / (1 + radius_squared * radius_squared / 3)

    behind = towards(field["heading"] + np.pi, field["half_length"])
    aside = towards(field["heading"] + np.pi / 2, field["half_width"])
    tail = _fade(0.5 * aside**2 + 0.45 * behind.clip(min=0)) * behind.clip(0, 1)
    tail *= field["tail"] * field["laser_on"]

    # Dim light fades out towards the ellipse, so that the ellipse is exactly the pool above 80.
    return core + (1 - core / POOL_EDGE).clip(min=0) * (background + halo + tail)


def _fade(exponent: np.ndarray) -> np.ndarray:
    """exp(-exponent), stopped short of the denormal numbers, on which processors are very slow."""
    return np.exp(-exponent.clip(max=30))


def _draw(
    random: Generator, pool: np.recarray, spatter: np.recarray, shape: tuple[int, int], noise: float
) -> np.ndarray:
    """Add up glow, spatter and noise a few frames at a time, and round to the camera's counts."""
    height, width = shape
    rows, columns = np.ogrid[:height, :width]
    banding = (BACKGROUND + random.normal(0, 1.1, (height, 1))).astype(np.float32)
    # Fresh noise for each pixel would take most of the time, so each frame takes a window of one long tape.
    tape = random.standard_normal(2**20 + height * width, np.float32) * np.float32(noise)
    windows = np.lib.stride_tricks.sliding_window_view(tape, height * width)
    window_starts = random.integers(len(windows), size=len(pool))
    spatter = spatter[np.argsort(spatter.frame, kind="stable")].view(np.recarray)
    spatter_frames = spatter.frame.astype(int)

    frames = np.empty((len(pool), height, width), np.uint8)
    step = max(1, PIXELS_AT_ONCE // (height * width))
    for start in range(0, len(pool), step):
        piece = slice(start, start + step)
        light = _glow(np.asarray(pool)[piece, np.newaxis, np.newaxis], columns, rows, banding)
        for index in range(*np.searchsorted(spatter_frames, [start, start + step])):
            _add_particle(light[spatter_frames[index] - start], spatter[index])
        light += windows[window_starts[piece]].reshape(light.shape)
        frames[piece] = light.round().clip(0, 255)
    return frames


def _add_particle(light: np.ndarray, particle: np.record) -> None:
    rows = _within_reach(particle["y"], light.shape[0])
    columns = _within_reach(particle["x"], light.shape[1])
    distance_squared = (rows[:, np.newaxis] - particle["y"]) ** 2 + (columns - particle["x"]) ** 2
    light[np.ix_(rows, columns)] += particle["peak"] * np.exp(
        -distance_squared / (2 * particle["sigma"] ** 2)
    )


def _within_reach(centre: float, length: int) -> np.ndarray:
    return np.arange(
        max(0, math.ceil(centre - SPATTER_REACH)), min(length, math.ceil(centre + SPATTER_REACH))
    )


def _truth(pool: np.recarray, seen: np.recarray, severity: np.ndarray) -> dict[str, np.ndarray]:
    laser_on = pool.laser_on.astype(bool)
    seen_in = seen.frame.astype(int)
    spatter_count = np.bincount(seen_in, minlength=len(pool))
    speed_sum = np.bincount(seen_in, weights=seen.speed, minlength=len(pool))
    geometry = {
        "x": pool.x,
        "y": pool.y,
        "length": 2 * pool.half_length,
        "width": 2 * pool.half_width,
        "angle": np.pi / 2 - (np.pi / 2 - pool.angle) % np.pi,
        "heading": np.pi - (np.pi - pool.heading) % (2 * np.pi),
    }
    return {
        "laser_on": laser_on,
        "area": np.pi * pool.half_length * pool.half_width * laser_on,
        **{name: np.where(laser_on, values, np.nan) for name, values in geometry.items()},
        "spatter_count": spatter_count,
        "spatter_speed": speed_sum / np.where(spatter_count > 0, spatter_count, np.nan),
        "unstable": severity > 0,
        "pore_density": WORST_PORE_DENSITY * severity,
    }


def _stands_out(spatter: np.recarray, pool: np.recarray, shape: tuple[int, int]) -> np.ndarray:
    """Which particles make a blob of their own, of 3 or more pixels above SPATTER_LEVEL."""
    in_view = (
        (spatter.x > -0.5) & (spatter.x < shape[1] - 0.5) & (spatter.y > -0.5) & (spatter.y < shape[0] - 0.5)
    )
    its_pool = pool[spatter.frame.astype(int)]
    beneath = _glow(its_pool, spatter.x, spatter.y, BACKGROUND)
    # A disc of 3 pixels has a radius of about 1.
    is_bright = beneath + spatter.peak * np.exp(-1 / (2 * spatter.sigma**2)) > SPATTER_LEVEL

    # A dark moat must part it from the pool: look at the brightness on the way there.
    steps = np.arange(1.0, SPATTER_REACH + 1)[:, np.newaxis]
    bearing = np.arctan2(its_pool.y - spatter.y, its_pool.x - spatter.x)
    on_the_way = _glow(
        its_pool, spatter.x + steps * np.cos(bearing), spatter.y + steps * np.sin(bearing), BACKGROUND
    )
    on_the_way = on_the_way + spatter.peak * np.exp(-(steps**2) / (2 * spatter.sigma**2))
    has_moat = on_the_way.min(axis=0) < SPATTER_LEVEL - 2  # by more than the noise, which would bridge it
    return in_view & is_bright & has_moat

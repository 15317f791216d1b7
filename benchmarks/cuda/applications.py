"""The applications and examples that are modelled, each with its frames."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.resources import files

import numpy as np

import gpuvision as gv
from benchmarks import filters, shapes
from benchmarks.harness import RECORDINGS
from benchmarks.operations.rows import SIDES, frames_of
from examples import camera_event, cells, droplets, hartmann, pool_outline
from gpuvision.apps import meltpool, particles, piv, pyramids, surf, tracking

BOAT = RECORDINGS / "boat" / "img1.pgm"


@dataclass
class Application:
    name: str  # for --only
    pipeline: gv.Pipeline
    frames: Callable
    parameters: Callable = lambda frames: {}
    inputs: int = 1
    targets_us: dict[str, float] = field(default_factory=dict)  # by the GPU's name


def how_many(side):
    return max(4_000_000 // side**2, 3)


def pools(side):
    return frames_of("uint8", side, how_many(side))


def tiled(frames, side):
    """Repeated or cut, in time and in space, to the size of `pools`."""
    for axis, length in enumerate((how_many(side), side, side)):
        frames = frames.take(range(length), axis, mode="wrap")
    return frames


def seeded_flow():
    pair = [gv.open(files("openpiv") / f"data/test1/exp1_001_{name}.bmp")[0] for name in "ab"]
    return np.array(pair * 2)


def boat():
    return gv.open(BOAT)[:] if BOAT.exists() else pools(1024)[:1, :680, :850]


def with_targets():
    yield Application("shapes", shapes.shapes, partial(pools, 2048), targets_us={"H100": 60})
    yield Application("piv.flow", piv.flow, seeded_flow, targets_us={"T4": 600})
    yield Application("surf.features", surf.features, boat, targets_us={"T4": 1200})
    yield Application("smooth_mask", filters.smooth_mask, partial(pools, 2048), targets_us={"T4": 50})


def at(side):
    def like(frames):
        return lambda: tiled(frames(), side)

    def patch(frames):
        return {"template": frames[0, 42:59, 42:59].copy()}

    sprays, flat = droplets.simulate(np.linspace(4, 10, 20))
    on_pools = {
        "meltpool.features": meltpool.features,
        "meltpool.monitor": meltpool.monitor,
        "meltpool.spatter": meltpool.spatter,
        "particles.survey": particles.survey,
        "particles.locate": particles.locate,
        "pyramids.encode": pyramids.encode,
        "pyramids.denoise": pyramids.denoise,
        "pyramids.adaptive": pyramids.adaptive,
        "shapes": shapes.shapes,
        "smooth_mask": filters.smooth_mask,
        "pool_outline": pool_outline.outline,
        "camera_event": camera_event.brightest,
    }
    yield from (Application(name, pipeline, partial(pools, side)) for name, pipeline in on_pools.items())
    yield Application("pyramids.mosaic", pyramids.mosaic, partial(pools, side), inputs=2)
    yield Application("tracking.track", tracking.track, partial(pools, side), patch)
    yield Application("piv.flow", piv.flow, like(seeded_flow))
    yield Application("surf.features", surf.features, like(boat))
    yield Application("cells", cells.cells, like(lambda: cells.simulate()[30:]))
    yield Application("hartmann", hartmann.slopes, like(lambda: hartmann.simulate(*np.ones((2, 8, 8)))))
    yield Application(
        "droplets",
        droplets.unsplit,
        like(lambda: sprays),
        lambda _: {"flat": tiled(flat[None], side)[0].copy()},
    )


def everything():
    """Each with the word that tells it from its namesakes."""
    yield from (("target", each) for each in with_targets())
    yield from ((str(side), each) for side in SIDES for each in at(side))

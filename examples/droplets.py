"""Droplet sizing: dark shadows on an uneven back light, against a background that the pipeline learns."""

import math

import numpy as np

import gpuvision as gv


@gv.pipeline
def droplets(frame, darker_by=0.4, microns_a_pixel=10.0, alpha=0.02):
    background = gv.delay(gv.running_mean(frame, alpha))
    shadow = gv.fill_holes(frame < (1 - darker_by) * background)  # a droplet is a lens, with a bright centre
    found = gv.regions(shadow)
    whole = found[~found.touches_border & (found.area >= 5) & (found.length < 1.3 * found.width)]
    diameter = 2 * gv.sqrt(whole.area / math.pi) * microns_a_pixel
    return {
        "count": whole.count(),
        "diameter_um": diameter,
        "sauter_mean_um": (diameter**3).sum() / (diameter**2).sum(),
    }


def simulate(radii, shape=(64, 96)):
    """An empty first frame, and then one droplet a frame, of these radii in pixels."""
    y, x = np.indices(shape)
    rng, frames = np.random.default_rng(0), np.repeat([110.0 + x], len(radii) + 1, axis=0)
    for frame, radius in zip(frames[1:], radii, strict=True):
        distance = np.hypot(y - rng.uniform(15, shape[0] - 15), x - rng.uniform(15, shape[1] - 15))
        frame[(distance < radius) & (distance > radius / 4)] *= 0.2
    return rng.normal(frames, 2).astype(np.uint8)


if __name__ == "__main__":
    print(droplets.run(simulate([4, 7, 10])).to_pandas(rows_of="diameter_um"))

"""Four pipelines on image pyramids, in which each level's filter is independent of the others'.

They are the applications of Qiao and others, doi:10.1145/3366428.3380773. The filters' details are ours.
"""

from typing import Any

import gpuvision as gv

SIGMA = gv.ByType(uint8=10.0)  # a little above the noise, in the camera's counts


@gv.pipeline
def encode(frame: gv.Value, levels: gv.Const = 5, step: float = 4.0) -> dict[str, gv.Value]:
    """Laplacian encoding: each level as whole numbers of `step`, and the `image` that they decode to.

    Example: `pyramids.encode.run(frames, step=8.0)["level_0"]`
    """
    codes = [gv.int32(gv.round(level / step)) for level in gv.laplacian_pyramid(frame, levels)]
    results = {f"level_{number}": code for number, code in enumerate(codes)}
    return results | {"image": gv.collapse([gv.float32(code) * step for code in codes])}


@gv.pipeline
def denoise(
    frame: gv.Value, levels: gv.Const = 5, sigma_color: Any = SIGMA, sigma_space: float = 2.0
) -> dict[str, gv.Value]:
    """A 5×5 bilateral filter on each level of detail, which removes coarse noise as well as fine.

    Example: `pyramids.denoise.run(frames, sigma_color=15.0)["image"]`
    """
    *details, coarsest = gv.laplacian_pyramid(frame, levels)
    filtered = [gv.bilateral(detail, 5, sigma_color, sigma_space) for detail in details]
    return {"image": gv.collapse([*filtered, coarsest])}


@gv.pipeline
def mosaic(left: gv.Value, right: gv.Value, levels: gv.Const = 5, mask: Any = None) -> dict[str, gv.Value]:
    """Join two images with no visible seam: each level is blended over a width that suits it.

    `left` shows where `mask` is not 0, by default in the left half. A float mask is its share, from 0 to 1.

    Example: `pyramids.mosaic.run(apples, oranges)["image"]`
    """
    mask = gv.map(lambda y, x: 2 * x < left.size // len(left), left.shape) if mask is None else mask
    mask = gv.clip(mask, 0, 1) if mask.dtype.kind == "f" else mask != 0
    if not left.shape == right.shape == mask.shape:
        raise ValueError(
            f"The images and the mask must be one size, not {left.shape}, {right.shape} and {mask.shape}."
        )
    pyramids = (
        gv.laplacian_pyramid(left, levels),
        gv.laplacian_pyramid(right, levels),
        gv.gaussian_pyramid(mask, levels),
    )
    return {"image": gv.collapse([b + share * (a - b) for a, b, share in zip(*pyramids, strict=True)])}


@gv.pipeline
def adaptive(
    frame: gv.Value, levels: gv.Const = 5, noise: Any = SIGMA, boost: float = 1.5
) -> dict[str, gv.Value]:
    """A gradient-adaptive filter: detail is smoothed where a level is flat, and boosted along its edges.

    `noise` is the slope, in counts a pixel, at which the two balance.

    Example: `pyramids.adaptive.run(frames, boost=2.0)["image"]`
    """
    *details, coarsest = gv.laplacian_pyramid(frame, levels)
    filtered = []
    for level, detail in zip(gv.gaussian_pyramid(frame, levels), details, strict=False):
        dx, dy = gv.sobel(level)
        steepness = (dx**2 + dy**2) / 64
        edge = gv.where(steepness > 0, steepness / (steepness + noise**2), 0)
        filtered.append(edge * boost * detail + (1 - edge) * gv.gaussian(detail, 3))
    return {"image": gv.collapse([*filtered, coarsest])}

"""A photograph to work on, and pictures of images, keypoints and matches."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import cbook
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from PIL import Image

from gpuvision.apps.surf import Keypoints, Matches
from gpuvision.lab.chart_parts import LETTER, LINE, by_name, expect, numbers, wrapped
from gpuvision.lab.layers import CIRCLE
from gpuvision.lab.pictures import ORANGE, SKY, WIDTH, YELLOW, Picture, new_figure, styled
from gpuvision.lab.shading import GAMMA, contrast_of, greys

SIDE, TITLE = 300, 30  # pixels on screen
MOST_ACROSS = 5
RING = 2.5  # scales; about the radius of the blob that a keypoint marks
MOST_RINGS, MOST_LINES = 150, 40  # more would cover the picture


def photograph() -> np.ndarray:
    """The portrait of Grace Hopper that matplotlib ships, as 512×512 grey `uint8`.

    Example: `pyramids.denoise.run(lab.photograph()[None])`
    """
    with Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)) as portrait:
        return np.array(portrait.convert("L"))[:512, :512]


@styled()
def images(named: Mapping[str, Any], *, contrast: tuple[float, float] | None = None) -> Picture:
    """Images side by side, enlarged to one size. All share one `contrast`: the values of black and white.

    Example: `lab.images({"noisy": noisy, "clean": clean}, contrast=(0, 255))`
    """
    arrays = {name: _grey(image) for name, image in by_name(named, 'lab.images({"noisy": noisy})').items()}
    if contrast is not None and np.shape(contrast) != (2,):
        raise ValueError(f"contrast is the values of black and white, such as (0, 255), not {contrast!r}.")
    pixels = np.concatenate([array.ravel() for array in arrays.values()])
    low, high = contrast_of(pixels) if contrast is None else contrast
    columns, rows = min(len(arrays), MOST_ACROSS), math.ceil(len(arrays) / MOST_ACROSS)
    side = min(SIDE, WIDTH / columns)
    titles = [wrapped(name, side - 15, LETTER + 1) for name in arrays]
    figure = new_figure(
        rows * (side + TITLE + 1.2 * LINE * max(t.count("\n") for t in titles)), side * columns
    )
    for place, (title, array) in enumerate(zip(titles, arrays.values(), strict=True), 1):
        if (factor := math.ceil(max(array.shape) / SIDE)) > 2:  # matplotlib would leave pixels out
            array = low + (high - low) * (greys(array, (low, high), factor) / 255) ** (1 / GAMMA)
        _show(figure.add_subplot(rows, columns, place, anchor="S"), array, (low, high), title)
    return Picture(figure, f"images of {', '.join(arrays)}")


@styled()
def keypoints(image: Any, points: Keypoints) -> Picture:
    """A ring for each keypoint, as large as its scale, with a spoke along its direction.

    Example: `lab.keypoints(photo, surf.detect(photo))`
    """
    expect(points, Keypoints, "keypoints takes an image, and what surf.detect(image) gives")
    image = _grey(image)
    figure = new_figure(380 + TITLE, 520)
    axes = figure.add_subplot()
    _show(axes, image, contrast_of(image), _counted(len(points), MOST_RINGS, "keypoints"))
    drawn = _spread(len(points), MOST_RINGS)
    for sign, colour, name in ((1, SKY, "dark blob"), (-1, ORANGE, "bright blob")):
        chosen = drawn[points.sign[drawn] == sign]
        centres = points.x[chosen] + 1j * points.y[chosen]
        spokes = RING * points.scale[chosen] * np.exp(1j * points.angle[chosen])
        strokes = centres[:, None] + spokes[:, None] * np.append(0, CIRCLE)
        lines = list(np.stack([strokes.real, strokes.imag], axis=-1))
        axes.add_collection(LineCollection(lines, color=colour, linewidth=1.1, label=name), autolim=False)
    figure.legend(loc="outside right center")
    return Picture(figure, f"{len(points):,} keypoints")


@styled()
def matches(a: Any, b: Any, pairs: Matches) -> Picture:
    """Two images side by side, with a line for each match from `a` to `b`.

    Example: `lab.matches(left, right, surf.match(left, right))`
    """
    expect(pairs, Matches, "matches takes two images, and what surf.match(a, b) gives")
    a, b = _grey(a), _grey(b)
    shift = round(1.03 * a.shape[1])
    both = np.full((max(len(a), len(b)), shift + b.shape[1]), np.nan)  # NaN is drawn as the page
    both[: len(a), : a.shape[1]] = a
    both[: len(b), shift:] = b
    figure = new_figure(SIDE + TITLE, 2 * SIDE + 20)
    axes = figure.add_subplot()
    _show(axes, both, contrast_of(both), _counted(len(pairs), MOST_LINES, "matches"))
    for row in _spread(len(pairs), MOST_LINES):
        (x, y), (u, v) = pairs.a[row], pairs.b[row]
        axes.plot([x, u + shift], [y, v], "o-", color=YELLOW, linewidth=0.6, markersize=2)
    return Picture(figure, f"{len(pairs):,} matches")


def _grey(image: Any) -> np.ndarray:
    array = numbers("The image", image).astype(float)
    if array.ndim != 2 or not array.size:
        raise ValueError(f"An image has shape (h, w), not {array.shape}. For a recording, use view.")
    return array


def _show(axes: Axes, image: np.ndarray, contrast: tuple[float, float], title: str) -> None:
    axes.imshow(image, cmap="gray", vmin=contrast[0], vmax=contrast[1], interpolation="nearest")
    axes.set_title(title)
    axes.set_axis_off()


def _spread(count: int, most: int) -> np.ndarray:
    """Rows from the whole list, since its first are the finest or the best and would flatter it."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def _counted(count: int, most: int, things: str) -> str:
    return f"{count:,} {things}" + f", of which {most} are drawn" * (count > most)

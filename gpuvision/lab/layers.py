"""One frame as an image on screen, with masks, regions and ellipses drawn over it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from gpuvision.lab.pictures import GREEN, ORANGE, PINK, RED, SKY, YELLOW

SIDE = 380  # pixels on screen
GAMMA = 0.6  # lifts dim things, such as spatter, beside a saturated pool
BRIGHT = (ORANGE, SKY, GREEN, PINK, YELLOW, RED)  # the colours that show on black
SMALLEST_RING = 9  # pixels on screen; a smaller ellipse would hide what it marks
MOST_SHAPES = 500  # more would cover the frame
CIRCLE = np.exp(1j * np.linspace(0, 2 * np.pi, 41))
TINT = 0.45


@dataclass(frozen=True)
class Layer:
    """Something that can be drawn on a frame."""

    name: str
    kind: str  # "mask", "labels" or "shapes"
    field: str  # for shapes, what comes before x and y in their fields' names
    colour: str = BRIGHT[0]


def find_layers(values: Mapping[str, Any], shape: tuple[int, int]) -> Iterator[Layer]:
    """Among one frame's values: each mask, each image of labels, and each pair of x and y."""
    for name, value in values.items():
        if np.shape(value) == shape and value.dtype == bool:
            yield Layer(name, "mask", name)
        elif np.shape(value) == shape and name.endswith("labels") and value.dtype.kind == "i":
            yield Layer(name, "labels", name)
        elif _is_position(name, values):
            yield Layer(name[:-2] or "x, y", "shapes", name[:-1])


def _is_position(name: str, values: Mapping[str, Any]) -> bool:
    """Whether this is `x`, `pool.x` or `each_x`, with a y to match. A table counts only its centres."""
    is_x = name == "x" or (name.endswith((".x", "_x")) and not name.endswith((".first_x", ".weighted_x")))
    y = values.get(name[:-1] + "y")
    return is_x and y is not None and np.ndim(y) < 2 and np.shape(y) == np.shape(values[name])


def coloured(layers: Sequence[Layer], first: Sequence[str]) -> list[Layer]:
    """The named layers come first, so that they get different colours."""
    ordered = sorted(layers, key=lambda layer: layer.name not in first)
    return [replace(layer, colour=colour) for layer, colour in zip(ordered, cycle(BRIGHT))]


def contrast_of(images: np.ndarray) -> tuple[float, float]:
    """Black and white points from the pixels themselves, since 12-bit data fills a sixteenth of its type."""
    pixels = images.ravel()[:: 1 + images.size // 2**20 * 2]
    pixels = pixels[np.isfinite(pixels)].astype(float)
    if not pixels.size:
        return 0.0, 1.0
    low, high = np.percentile(pixels, [1, 99.99])  # not the extremes, which one dead or hot pixel would set
    high = high if high > low else max(pixels.max(), low + 1)
    return float(low), float(high)


def render(
    image: np.ndarray, contrast: tuple[float, float], layers: Sequence[Layer], values: Mapping[str, Any]
) -> Image.Image:
    zoom = SIDE / max(image.shape)
    every = (slice(None, None, math.ceil(1 / zoom)),) * 2  # no work is done on pixels that will not show
    low, high = contrast
    levels = np.nan_to_num((image[every].astype(np.float32) - low) / max(high - low, 1e-30)).clip(0, 1)
    colours = np.repeat((255 * levels**GAMMA).astype(np.uint8)[..., None], 3, axis=2)
    for layer in layers:
        if layer.kind != "shapes":
            _tint(colours, layer, values[layer.field][every])

    size = max(round(image.shape[1] * zoom), 1), max(round(image.shape[0] * zoom), 1)
    picture = Image.fromarray(colours).resize(size, Image.Resampling.NEAREST)
    for layer in layers:
        if layer.kind == "shapes":
            _draw_shapes(ImageDraw.Draw(picture), layer, values, zoom)
    return picture


def _tint(colours: np.ndarray, layer: Layer, pixels: np.ndarray) -> None:
    """A mask gets its layer's colour. Regions take the colours in turn, starting from that one."""
    inside = pixels if layer.kind == "mask" else pixels >= 0
    turn = BRIGHT.index(layer.colour) + (0 if layer.kind == "mask" else pixels[inside])
    palette = np.array([ImageColor.getrgb(colour) for colour in BRIGHT])
    colours[inside] = (1 - TINT) * colours[inside] + TINT * palette[turn % len(BRIGHT)]


def _draw_shapes(pen: ImageDraw.ImageDraw, layer: Layer, values: Mapping[str, Any], zoom: float) -> None:
    """An ellipse where there are axes, a ring around a small one, and otherwise a cross."""
    x, y = (np.atleast_1d(values[layer.field + axis]) for axis in "xy")
    axes = [np.atleast_1d(values.get(layer.field + name, ())) for name in ("length", "width", "angle")]
    has_axes = all(axis.shape == x.shape for axis in axes)
    for row in np.flatnonzero(np.isfinite(x) & np.isfinite(y))[:MOST_SHAPES]:
        centre = complex(x[row] + 0.5, y[row] + 0.5) * zoom  # position 0 is the first pixel's centre
        if has_axes and np.isfinite([axis[row] for axis in axes]).all():
            length, width, angle = (axis[row] for axis in axes)
            outline = (CIRCLE.real * length + 1j * CIRCLE.imag * width) * zoom / 2 * np.exp(1j * angle)
            strokes = [outline if length * zoom / 2 > SMALLEST_RING else CIRCLE * (SMALLEST_RING + 2)]
        else:
            strokes = [np.array([-7, 7]), np.array([-7j, 7j])]
        for stroke in strokes:
            pen.line([(point.real, point.imag) for point in centre + stroke], layer.colour, 2)

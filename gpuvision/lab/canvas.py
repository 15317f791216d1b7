"""A surface to zoom and pan. Python lays out a scene, which canvas.js paints live and matplotlib as a still.

Points are complex numbers, x + iy, so that moving and scaling them is plain arithmetic.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anywidget
import numpy as np
import traitlets
from matplotlib.axes import Axes
from PIL import Image

MOST_LOSSLESS = 40_000  # pixels. Past this JPEG, which is several times faster, and too fine to tell apart
GAP = complex(np.nan, np.nan)  # lifts the pen


@dataclass
class Scene:
    """What a canvas shows. Every length is in pixels on screen."""

    size: Sequence[int]  # of the canvas
    viewport: list[float]  # the zoom, and the place that is in the middle, as fractions of the content
    middle: tuple[float, float]  # of the room
    room: tuple[float, float]  # for the content: the canvas, less its margins
    extent: tuple[float, float]  # of the content, at a zoom of 1
    deepest: float  # zoom
    background: str = "white"
    ink: str = "black"  # of the labels
    image: Image.Image | None = None
    corners: tuple[tuple[float, float], ...] = ()  # the image's top left and bottom right
    strokes: list[tuple[str, float, np.ndarray]] = field(default_factory=list)  # colour, width, points
    labels: list[tuple[str, float, float, str, str]] = field(default_factory=list)  # text, x, y, side, weight

    def as_message(self) -> dict[str, Any]:
        encoded = io.BytesIO()
        if self.image and self.image.width * self.image.height > MOST_LOSSLESS:
            self.image.save(encoded, "jpeg", quality=95, subsampling=0)
        elif self.image:
            self.image.save(encoded, "png", compress_level=1)
        strokes = [(*pen, points.astype(np.complex64).tobytes()) for *pen, points in self.strokes]
        return vars(self) | {"image": encoded.getvalue() or None, "strokes": strokes}

    def draw(self, axes: Axes) -> None:
        if self.image:
            (left, top), (right, bottom) = self.corners
            axes.imshow(self.image.convert("RGB"), extent=(left, right, bottom, top), interpolation="nearest")
        for colour, thickness, points in self.strokes:
            axes.plot(points.real, points.imag, color=colour, linewidth=thickness * 0.72)  # in points
        for text, x, y, side, weight in self.labels:
            axes.text(x, y, text, ha=side, va="center", weight=weight, size=8, color=self.ink)
        axes.set(xlim=(0, self.size[0]), ylim=(self.size[1], 0), aspect="auto")
        axes.set_axis_off()


class Answering(anywidget.AnyWidget):
    """The browser sends what `take` is to be called with, and shows that it waits until that is `heard`."""

    _css = Path(__file__).with_name("lab.css")
    heard = traitlets.Float().tag(sync=True)

    def __init__(self, **traits: Any) -> None:
        super().__init__(**traits)
        self.on_msg(self._answer)

    def _answer(self, _: Any, message: dict[str, Any], __: Any) -> None:
        asked = message.pop("asked", 0)
        try:
            self.take(**message)
        finally:
            self.heard = asked


class Canvas(Answering):
    _esm = Path(__file__).with_suffix(".js")
    clicked: Any = traitlets.List()  # a place, as `pointer` is
    scene = traitlets.Dict().tag(sync=True)
    heights: Any = traitlets.List().tag(sync=True)  # the least, the usual as a share of the width, the most
    # The browser sets these. `pointer` is (x, y) and `box` two such corners, as fractions of the content.
    size = traitlets.List([400, 360]).tag(sync=True)
    viewport = traitlets.List([1, 0.5, 0.5]).tag(sync=True)
    pointer: Any = traitlets.List().tag(sync=True)
    box: Any = traitlets.List().tag(sync=True)
    line: Any = traitlets.List().tag(sync=True)  # its two ends. While `is_measuring`, a drag draws it
    is_measuring = traitlets.Bool().tag(sync=True)

    def take(self, **traits: Any) -> None:
        """A click, or the end of a drag."""
        self.clicked = []  # so that a second click in one place counts
        for name, value in traits.items():
            self.set_trait(name, value)


def lines(*corners: Any) -> np.ndarray:
    """Many separate lines as one stroke. Each argument has one corner of every line."""
    return np.stack(np.broadcast_arrays(*corners, GAP), axis=-1).ravel()

"""What `view`, `adjust` and `watch` share: a frame to look into, its layers, and plots beside it."""

import html
import textwrap
import uuid
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

import ipywidgets as widgets
import numpy as np
from matplotlib.patches import Patch

from gpuvision.graph.buffers import Box
from gpuvision.lab import layers, scales, shading, traces
from gpuvision.lab.canvas import Canvas, Scene
from gpuvision.lab.chart_parts import axes_at
from gpuvision.lab.controls import Parameters, listed
from gpuvision.lab.panel import Panel
from gpuvision.lab.pictures import GREY, WIDTH, YELLOW, Picture, new_figure, number, styled
from gpuvision.run.parameters import positive

PLOTS, RAW = 3, "the frame"
LOWEST, USUAL, TALLEST, PLOT = 120, 320, 520, 90  # heights in pixels on screen: of a picture, and of one plot
HINT = "Wheel to zoom, drag to pan, double-click for all. Shift-drag a crop."
MEASURING = "Drag from one point to another. Press Ruler again to pan."
BEHIND = """<style>.{name} {{ height: 42px; align-items: end }}
.{name} .slider-container {{ padding: 28px 0 10px; background: 0 0 / 100% 28px no-repeat {picture} }}
</style>"""


class Display(Panel):
    """Its controls are `image`, `contrast`, and `shown[name]` for a layer. Drags set `crop` and `ruler`."""

    _parameters = Parameters({}, {}, ())
    boxes: Mapping[str | None, Box] = {}  # where images lie in the frame, as in `Graph`

    def __init__(
        self,
        sample: np.ndarray,
        recent: layers.Recent,
        returned: Mapping[str, Any],
        show: Sequence[str] | None,
        plot: Sequence[str] | None,
        um_per_pixel: float | None,
    ) -> None:
        """Contrast comes from the `sample` of frames, layers from `recent`, and plots from `returned`."""
        positive("um_per_pixel", um_per_pixel)
        super().__init__()
        self.shape, self.pixels, self.recent = sample.shape[1:], sample[0], recent
        self.caption, self.subject, self.clock, self.um_per_pixel = "", "", "", um_per_pixel
        values = {name: field[-1] for name, field in recent.items()}
        numbers = [n for n, f in returned.items() if getattr(f, "ndim", 0) == 1 and f.dtype.kind in "biuf"]
        self.plotted = numbers[:PLOTS] if plot is None else _known(plot, numbers, "result to plot")
        found = list(layers.find_layers(values, self.shape, self.boxes))
        show = (
            _usual(found, returned, values)
            if show is None
            else _known(show, [f.name for f in found], "layer")
        )
        found.sort(key=lambda layer: layer.name not in show)  # so that those get different colours
        self.layers = [replace(layer, colour=colour) for layer, colour in zip(found, cycle(layers.BRIGHT))]

        self.shown = {layer.name: widgets.Checkbox(layer.name in show, indent=False) for layer in self.layers}
        images = [name for name, value in values.items() if np.ndim(value) == 2]
        self.image = widgets.Dropdown(options=[RAW, *images], layout={"width": "150px", "flex": "none"})
        self.usual_contrast = shading.contrast_of(sample)
        self.contrast = widgets.FloatRangeSlider(description="Contrast", layout={"flex": "1"})
        self._contrast_class, self._highest = f"gpuvision-{uuid.uuid4()}", -np.inf
        self.contrast.add_class("gpuvision-contrast").add_class(self._contrast_class)
        self.histogram = widgets.HTML(layout={"display": "none"})  # a style sheet, which takes no room
        self.auto = widgets.Checkbox(True, description="auto", indent=False, layout={"width": "60px"})
        self._fitted = deque([self.contrast.value], maxlen=20)
        self.screen = Canvas(heights=[LOWEST, self.shape[0] / self.shape[1], TALLEST])
        self.plots = Canvas(heights=[PLOT * len(self.plotted) + traces.BOTTOM, 0, 10**4])
        self.probe, self.readout = widgets.HTML(layout={"flex": "1"}), widgets.HTML()
        self.measuring = widgets.ToggleButton(description="Ruler", layout={"width": "70px", "flex": "none"})
        widgets.dlink((self.measuring, "value"), (self.screen, "is_measuring"))
        self._arrange()
        self.on_change(self._paint, self.image, self.auto, self.measuring, *self.shown.values())
        self.on_change(self._contrast_moved, self.contrast)
        self.on_change(self._paint, self.screen, traits=("size", "viewport", "box", "line"))
        self.on_change(self._read_pixel, self.screen, traits=("pointer",))
        self.on_change(self._lay_out_plots, self.plots, traits=("size", "viewport"))

    def _arrange(self) -> None:
        """The plots go beside the picture if both have room, and otherwise under it."""
        height, width = self.shape
        wanted = max(np.clip(height, USUAL, TALLEST) * width / height, USUAL / 2)
        self.screen.size = [WIDTH // 2, int(np.clip(WIDTH // 2 * height / width, LOWEST, TALLEST))]  # a guess
        self.screen.layout = {"flex": f"1 1 {wanted:.0f}px", "min_width": "0", "margin": "0"}
        self.plots.layout = {"flex": "2 1 270px", "margin": "0", "display": None if self.plotted else "none"}
        switches = []
        for layer in self.layers:
            self.shown[layer.name].layout = {"width": "18px", "margin": "5px 0 0 2px"}
            label = f'<span style="color:{layer.colour}">■</span> {html.escape(layer.name)}&emsp;'
            switches.append(widgets.HBox([self.shown[layer.name], widgets.HTML(label)]))
        self.children: tuple[widgets.Widget, ...] = (
            self.error,
            widgets.HBox([self.probe, self.measuring]),
            widgets.HBox([self.screen, self.plots], layout={"flex_flow": "row wrap"}),
            self.readout,
            widgets.HBox(switches, layout={"flex_flow": "row wrap"}),
            widgets.HBox(
                [widgets.Label("Image"), self.image, self.contrast, self.auto, self.histogram],
                layout={"align_items": "flex-end"},
            ),
        )

    @property
    def crop(self) -> dict[str, int]:
        """The box that was dragged with Shift, or an empty dict. Example: `sparks.cropped(**viewer.crop)`"""
        if not self.screen.box:
            return {}
        corners = np.sort(np.reshape(self.screen.box, (2, 2)).clip(0, 1), axis=0) * self.shape[::-1]
        left, top, right, bottom = map(int, [*np.floor(corners[0]), *np.ceil(corners[1])])
        is_empty = left == right or top == bottom
        return {} if is_empty else {"left": left, "top": top, "right": right, "bottom": bottom}

    @property
    def ruler(self) -> float | None:
        """The dragged line's length in pixels, or None. Example: `um_per_pixel = 5000 / viewer.ruler`"""
        return None if (ends := self._ruler_ends()) is None else float(abs(ends[1] - ends[0]))

    def _ruler_ends(self) -> np.ndarray | None:
        if not (self.screen.line and self.measuring.value):
            return None
        return np.reshape(self.screen.line, (2, 2)) @ [self.shape[1], 1j * self.shape[0]]

    def present(self, pixels: np.ndarray, recent: layers.Recent, clock: str, title: str, *notes: str) -> None:
        """Show another frame."""
        self.pixels, self.recent, self.clock = pixels, recent, clock
        numbers = ",  ".join(f"{name} = {number(recent[name][-1])}" for name in self.plotted)
        self.caption = " · ".join(filter(None, [f"{title}: {numbers}" if numbers else title, *notes]))
        self._paint()

    def plot(self, frames: np.ndarray, result: Mapping[str, Any], ends: tuple[int, int]) -> None:
        """Show other plots. `result` has a value for each of `frames`."""
        self._traces = traces.Traces(frames, {name: np.asarray(result[name]) for name in self.plotted}, ends)
        self._lay_out_plots()

    def _with_cursor(self, plots: Scene) -> Scene:
        return plots

    def _lay_out_plots(self) -> None:
        self._plots = self._traces.scene(self.plots.size, self.plots.viewport)
        self._paint_plots()

    def _paint_plots(self) -> None:
        self.plots.scene = self._with_cursor(self._plots).as_message()

    def _chosen_image(self, pixels: np.ndarray, recent: layers.Recent) -> np.ndarray:
        image = pixels if self.image.value == RAW else np.asarray(recent[self.image.value][-1])
        return image if image.size else np.full((1, 1), np.nan)  # a table of rows, in a frame that has none

    def _contrast_moved(self) -> None:
        """The browser sends back what it was given a moment ago, rounded to a step. That is no move."""
        if abs(np.subtract(self.contrast.value, self._fitted)).max(axis=1).min() > 0.6 * self.contrast.step:
            self.auto.value = False
            self._paint()

    def _contrast_for(self, image: np.ndarray) -> tuple[float, float]:
        """Automatic contrast stays the same from frame to frame, unless a frame goes well beyond it."""
        self.contrast.disabled = self.image.value != RAW
        if self.image.value != RAW:
            return shading.contrast_of(image)
        if self.auto.value:
            low, high = self.usual_contrast
            least, most = (float(keep.reduce(image, None)) for keep in (np.fmin, np.fmax))
            if least < 2 * low - high or most > 2 * high - low:
                darkest, brightest = shading.contrast_of(image)
                low, high = min(low, darkest), max(high, brightest)
            self._fit_slider(low, high)
        return self.contrast.value

    def _fit_slider(self, low: float, high: float) -> None:
        """It reaches as far again on each side, within the bits that the camera has been seen to use."""
        slider, is_counts = self.contrast, self.pixels.dtype.kind == "u"
        self._highest = max(self._highest, high, int(self.pixels.max()) if is_counts else high)
        least, most = 2 * low - self._highest, 2 * self._highest - low
        with slider.hold_trait_notifications():
            if is_counts:
                slider.min, slider.max = max(least, 0), min(most, 2 ** int(self._highest).bit_length() - 1)
                slider.step, slider.readout_format = 1, ".0f"
            else:
                slider.min, slider.max = least, most
                slider.step, slider.readout_format = (high - low) / 200, ".4g"
            slider.value = low, high
            self._fitted.append(slider.value)

    def _scene(self, size: Sequence[int]) -> tuple[Scene, str]:
        """What is on screen, and its caption."""
        image, has_footer = (
            self._chosen_image(self.pixels, self.recent),
            bool(self.clock or self.um_per_pixel),
        )
        room = size[0], size[1] - scales.FOOTER * has_footer
        sketch = self._sketch(image, self._contrast_for(image), self.recent, room)
        if has_footer:
            self._add_footer(sketch, self.clock)
        return sketch.scene, " · ".join([self.caption, *dict.fromkeys(sketch.notes)])

    def _add_footer(self, sketch: layers.Sketch, clock: str) -> None:
        """The pixels of an image of another shape may be of another size."""
        scales.add_footer(sketch, clock, self.um_per_pixel if sketch.shape == self.shape else None)

    def _sketch(
        self, image: np.ndarray, contrast: tuple[float, float], recent: layers.Recent, size: Sequence[int]
    ) -> layers.Sketch:
        image = layers.in_frame(image, self.boxes.get(self.image.value), self.shape)
        sketch = layers.Sketch(image, contrast, size, self.screen.viewport)
        if image.shape != self.shape:
            return sketch
        for layer in self._drawn():
            sketch.add(layer, recent, self.boxes.get(layer.field))
        shown = [None, self.image.value, *(layer.field for layer in self._drawn())]
        for box in {self.boxes[name] for name in shown if name in self.boxes} - {(0, 0, *self.shape[::-1])}:
            sketch.add_box("white", *box)
        if None in self.boxes:
            sketch.notes.append("The pipeline is cropped to the white box")
        if crop := self.crop:
            sketch.add_box(YELLOW, **crop)
            sketch.notes.append(f"Crop: {listed(crop)}")
        if (ends := self._ruler_ends()) is not None:
            scales.add_ruler(sketch, ends, self.um_per_pixel)
        return sketch

    def _drawn(self) -> list[layers.Layer]:
        return [layer for layer in self.layers if self.shown[layer.name].value]

    def _paint(self) -> None:
        scene, caption = self._scene(self.screen.size)
        self.screen.scene = scene.as_message()
        picture = shading.histogram(self.pixels, self.contrast.min, self.contrast.max)
        self.histogram.value = BEHIND.format(name=self._contrast_class, picture=picture)
        self._parameters.show_histograms(self._chosen_image(self.pixels, self.recent))
        self.readout.value = f'<div style="line-height:1.5">{html.escape(caption)}</div>'
        self._read_pixel()

    def _read_pixel(self) -> None:
        image, place = self._chosen_image(self.pixels, self.recent), self.screen.pointer
        if self.ruler:  # here too, since the caption may be far below
            self.probe.value = f"<b>{scales.ruler_in_words(self.ruler, self.um_per_pixel)}</b>"
        elif place and all(0 <= fraction < 1 for fraction in place):
            box = self.boxes.get(self.image.value)
            height, width = self.shape if box else image.shape
            left, top, right, bottom = box or (0, 0, width, height)
            x, y = int(place[0] * width), int(place[1] * height)
            value = (
                image[y - top, x - left] if left <= x < right and top <= y < bottom else "outside the crop"
            )
            self.probe.value = f"x = {x}, y = {y}: <b>{value!s}</b>"
        else:
            self.probe.value = (
                f'<span style="color:{GREY}">{MEASURING if self.measuring.value else HINT}</span>'
            )

    @styled()
    def still(self) -> Picture:
        rows, columns = self.shape
        is_beside = columns < 1.5 * rows
        across, down = (
            (380, 380) if is_beside else (WIDTH, int(np.clip(WIDTH * rows / columns, 2 * scales.FOOTER, 380)))
        )
        with self.lock:
            scene, caption = self._scene((across, down))
            scenes = [(scene, 0, 0)]  # each with its left and top
            if self.plotted:
                size = (WIDTH - across, down) if is_beside else (WIDTH, self.plots.heights[0])
                scene = self._traces.scene(size, self.plots.viewport)
                scenes.append((self._with_cursor(scene), WIDTH - size[0], 0 if is_beside else down))
        caption = textwrap.fill(caption, WIDTH // traces.LETTER)
        bottom = scenes[-1][2] + scene.size[1]
        height = bottom + 48 + 15 * caption.count("\n")
        figure = new_figure(height, fits_labels=False)
        for scene, left, top in scenes:
            scene.draw(axes_at(figure, left, top, *scene.size))
        figure.text(0.004, 1 - (bottom + 6) / height, caption, color=GREY, va="top")
        if drawn := self._drawn():
            swatches = [Patch(color=layer.colour) for layer in drawn]
            names = [f" {layer.name}" for layer in drawn]  # matplotlib hides a label that starts with _
            figure.legend(swatches, names, loc="lower left", ncols=len(drawn), borderpad=0, handlelength=1)
        return Picture(figure, self.subject)


def _usual(
    found: Sequence[layers.Layer], returned: Mapping[str, Any], values: Mapping[str, Any]
) -> list[str]:
    """What the pipeline returns, and the last of its tables, which is usually what it was looking for."""
    usual = [f for f in found if f.field in returned or f.field + "x" in returned]
    places = [values[f.field + "x"] for f in usual if f.kind == "shapes"]
    for last in [f.field for f in found if f.kind == "shapes"][-1:]:
        if not any(
            np.array_equal(values[last + "x"], x, equal_nan=True) for x in places
        ):  # or it shows twice
            usual += [f for f in found if f.field == last]
    tracked = {layer.field for layer in usual if layer.kind == "tails"}  # a tail already shows the way
    return [f.name for f in usual if f.kind != "outlines" and not (f.kind == "arrows" and f.field in tracked)]


def _known(chosen: Sequence[str], names: Sequence[str], kind: str) -> list[str]:
    chosen = [chosen] if isinstance(chosen, str) else list(chosen)
    for name in chosen:
        if name not in names:
            raise ValueError(f"There is no {kind} called {name!r}. Choose from {list(names)}.")
    return chosen

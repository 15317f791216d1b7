"""One frame as a scene, with masks, shapes, contours, tracks and arrows drawn over it."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from colorsys import hsv_to_rgb
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.colors import to_hex
from PIL import Image, ImageColor

from gpuvision.graph.buffers import Box
from gpuvision.lab import shading
from gpuvision.lab.canvas import GAP, Scene, lines
from gpuvision.lab.pictures import GREEN, ORANGE, PINK, RED, SKY, YELLOW

BRIGHT = (ORANGE, SKY, GREEN, PINK, YELLOW, RED)  # the colours that show on black
PALETTE = np.array([ImageColor.getrgb(colour) for colour in BRIGHT], np.uint8)
# Steps of the golden angle, so that tracks that begin together get hues far apart.
TRACK_COLOURS = [to_hex(hsv_to_rgb(track * 0.382 % 1, 0.65, 1)) for track in range(34)]
CIRCLE = np.exp(1j * np.linspace(0, 2 * np.pi, 41))
RING, ARROW, LARGEST_PIXEL = 9, 14, 60  # pixels on screen. An ellipse inside a ring would hide what it marks
CROWD = 500  # marks in view. Past this, they are thinned so as not to cover the frame
TAIL = 30  # frames
OF_TAILS = ("x", "y", "track", "particle")
PASSED = "frames passed"  # among a frame's values: what to multiply `dx` by, for the move since the last one
OUTLIER, CROSS = "#FF4040", np.array([-1, 1, GAP, -1j, 1j, GAP])

Recent = Mapping[str, Sequence[Any]]  # each name's values in the last few frames, ending with this one


@dataclass
class Layer:
    """Something that can be drawn on a frame."""

    name: str
    kind: str  # "mask", "labels", "outlines", "shapes", "contours", "tails" or "arrows"
    field: str  # for all but the first three, what comes before x and y in their fields' names
    colour: str = BRIGHT[0]


def up_to(result: Mapping[str, Any], row: int, before: Recent | None = None) -> dict[str, Sequence[Any]]:
    """One frame's values, and for a table's columns the earlier ones that a tail needs, from `before` too."""
    recent: dict[str, Sequence[Any]] = {name: [field[row]] for name, field in result.items()}
    for name, field in result.items():
        if name.endswith(OF_TAILS) and isinstance(field, Sequence):
            tail = field[max(row - TAIL, 0) : row + 1]
            recent[name] = [*before[name], *tail][-TAIL - 1 :] if before else tail
    return recent


def in_frame(image: np.ndarray, box: Box | None, shape: tuple[int, ...]) -> np.ndarray:
    """A crop's image where it lies in the frame, with its lowest value, or 0, all round it."""
    if box is None or image.shape == shape:
        return image
    whole = np.full(shape, np.fmin.reduce(image, None, initial=0), image.dtype)
    part = whole[box[1] : box[3], box[0] : box[2]]
    part[:] = image[: len(part), : part.shape[1]]
    return whole


def find_layers(values: Mapping[str, Any], shape: tuple[int, int], placed: Container) -> Iterator[Layer]:
    """Among one frame's values: each mask, each image of labels, and what goes with each pair of x and y."""
    for name, value in values.items():
        is_in_frame = np.shape(value) == shape or name in placed
        if is_in_frame and value.dtype == bool:
            yield Layer(name, "mask", name)
        elif is_in_frame and name.endswith("labels") and value.dtype.kind in "iu":
            yield Layer(name, "labels", name)
            yield Layer(name.removesuffix("labels") + "outlines", "outlines", name)
        elif name == "x" or (name.endswith((".x", "_x")) and not name.endswith((".first_x", ".weighted_x"))):
            field, title = name[:-1], name[:-2] or "x, y"
            alike = {other for other in values if np.shape(values[other]) == np.shape(value)}
            columns = {other.removeprefix(field) for other in alike if other.startswith(field)}
            if "y" in columns and np.ndim(value) < 2:
                yield Layer(title, "contours" if "region" in columns else "shapes", field)
            if "y" in columns and columns & {"track", "particle"}:
                yield Layer(field + "tails", "tails", field)
            if columns >= {"y", "dx", "dy"}:
                yield Layer(field + "arrows", "arrows", field)


def _where(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.nonzero`, which is many times slower on two axes."""
    return np.divmod(np.flatnonzero(mask), max(mask.shape[1], 1))


class Sketch:
    """The part of an image that is in view, as a `scene` to add layers to. `notes` are for the caption."""

    def __init__(
        self, image: np.ndarray, contrast: tuple[float, float], size: Sequence[int], viewport: list[float]
    ) -> None:
        (height, width), (across, down), (zoom, x, y) = image.shape, size, viewport
        fit = min(across / width, down / height)
        self.shape, self.size, self.scale, self.notes = image.shape, size, fit * zoom, list[str]()
        self.origin = complex(across / 2 - x * width * self.scale, down / 2 - y * height * self.scale)
        self.factor = math.ceil(1 / self.scale)  # so that the browser has no pixel to leave out
        rows, columns = self._span(self.origin.imag, down), self._span(self.origin.real, across)
        self.in_view = rows, columns
        picture = Image.fromarray(shading.greys(image[self.in_view], contrast, self.factor))
        self.corner = self.origin + complex(columns.start, rows.start) * self.scale
        far = self.corner + complex(*picture.size) * self.factor * self.scale
        middle, extent = (across / 2, down / 2), (width * fit, height * fit)
        self.scene = Scene(size, viewport, middle, (across, down), extent, max(LARGEST_PIXEL / fit, 1))
        self.scene.image, self.scene.background, self.scene.ink = picture, "#30343A", "white"
        self.scene.corners = (self.corner.real, self.corner.imag), (far.real, far.imag)

    def _span(self, origin: float, length: int) -> slice:
        """It starts on a whole square of `factor`, so that the picture does not shimmer as it is panned."""
        first = max(int(-origin / self.scale), 0) // self.factor * self.factor
        return slice(first, math.ceil((length - origin) / self.scale))

    def add(self, layer: Layer, recent: Recent, box: Box | None) -> None:
        if layer.kind in ("mask", "labels", "outlines"):
            regions = self._regions(in_frame(recent[layer.field][-1], box, self.shape))
            if layer.kind != "outlines":
                return self._tint(layer, regions)
            return self.scene.strokes.append((layer.colour, 1.5, self._outlines(regions)))
        columns = {n.removeprefix(layer.field): recent[n] for n in recent if n.startswith(layer.field)}
        with np.errstate(invalid="ignore"):  # a row at infinity is a gap, like one at NaN
            if layer.kind == "tails":
                self.scene.strokes += self._tails(columns)
            elif layer.kind == "arrows":
                self.scene.strokes += self._arrows(columns, recent[PASSED][-1], layer.colour)
            else:
                self.scene.strokes.append((layer.colour, 1.5, getattr(self, "_" + layer.kind)(columns)))

    def add_box(self, colour: str, left: int, top: int, right: int, bottom: int) -> None:
        corners = np.array([left, right, right, left, left]) + 1j * np.array([top, top, bottom, bottom, top])
        edge = self.origin + corners * self.scale
        self.scene.strokes += [("black", 3.5, edge), (colour, 1.5, edge)]  # to show on any ground

    def _regions(self, image: np.ndarray) -> np.ndarray:
        """Numbered from 1, on 0. The background of a table's labels is -1, and that of a library's is 0."""
        return shading.reduced(image[self.in_view], self.factor, np.fmax).astype(np.int32) + (image.min() < 0)

    def _tint(self, layer: Layer, regions: np.ndarray) -> None:
        """A mask gets its layer's colour. Regions take the colours in turn, starting from that one."""
        assert self.scene.image
        colours, inside = np.array(self.scene.image.convert("RGB")), _where(regions > 0)
        turn = (BRIGHT.index(layer.colour) + regions[inside] - 1) % len(BRIGHT)
        colours[inside] = colours[inside] // 2 + PALETTE[turn] // 2
        self.scene.image = Image.fromarray(colours)

    def _outlines(self, regions: np.ndarray) -> np.ndarray:
        """Each edge between two pixels that belong to different regions."""
        edges = []
        for axis, along, beside in ((0, 1, 1j), (1, 1j, 1)):
            y, x = _where(np.diff(regions, axis=axis) != 0)
            edges.append(lines(x + 1j * y + beside, x + 1j * y + beside + along))
        return self.corner + np.concatenate(edges) * self.factor * self.scale

    def _places(self, x: Any, y: Any) -> np.ndarray:
        """On screen. Position 0 is the first pixel's centre."""
        return self.origin + (np.ravel(x) + 1j * np.ravel(y) + 0.5 + 0.5j) * self.scale

    def _rows_to_draw(self, places: np.ndarray, reach: Any) -> np.ndarray:
        """Those within `reach` of the canvas, and of a crowd only one in each ring's space."""
        middle = complex(*self.size) / 2
        is_near = abs((places - middle).real) < middle.real + reach
        rows = np.flatnonzero(is_near & (abs((places - middle).imag) < middle.imag + reach))
        if len(rows) <= CROWD:
            return rows
        kept = rows[np.unique(np.round(places[rows] / RING), return_index=True)[1]]
        if len(kept) < len(rows):
            self.notes.append(f"{len(kept):,} of {len(rows):,} marks drawn: zoom in for the rest")
        return kept

    def _shapes(self, columns: Recent) -> np.ndarray:
        """An ellipse where there are axes, a ring around a small one, and otherwise a cross."""
        places = self._places(columns["x"][-1], columns["y"][-1])
        axes = [np.ravel(columns.get(name, [()])[-1]) for name in ("length", "width", "angle")]
        if any(axis.shape != places.shape for axis in axes):
            axes = [np.full(len(places), np.nan)] * 3
        rows = self._rows_to_draw(places, RING + np.nan_to_num(axes[0]) * self.scale)
        places, length, width, angle = (column[rows, None] for column in (places, *axes))
        ellipses = (CIRCLE.real * length + 1j * CIRCLE.imag * width) * self.scale / 2 * np.exp(1j * angle)
        ellipses = places + np.where(length * self.scale / 2 > RING, ellipses, CIRCLE * (RING + 2))
        has_axes = np.isfinite(length + width + angle)[:, 0]
        crosses = places[~has_axes] + 7 * CROSS
        return np.append(lines(*ellipses[has_axes].T), crosses)

    def _contours(self, columns: Recent) -> np.ndarray:
        """A boundary ends where the region changes, or where the next point is not a neighbour."""
        places = self._places(columns["x"][-1], columns["y"][-1])
        if not len(places):
            return places
        is_end = (np.diff(columns["region"][-1]) != 0) | (abs(np.diff(places)) > 1.5 * self.scale)
        stops = np.append(np.flatnonzero(is_end) + 1, len(places))
        return np.insert(places, stops.repeat(2), lines(places[np.append(0, stops[:-1])]))

    def _tails(self, columns: Recent) -> Iterator[tuple[str, float, np.ndarray]]:
        """Where each of this frame's tracks has been, as a stroke for each colour."""
        history = columns["track" if "track" in columns else "particle"]
        count = min(len(history), len(columns["x"]), len(columns["y"]))
        tracks, x, y = (np.hstack(list(each)[-count:]) for each in (history, columns["x"], columns["y"]))
        rows = np.flatnonzero(np.isin(tracks, history[-1]) & (tracks >= 0))
        rows = rows[np.argsort(tracks[rows], kind="stable")]
        turns = tracks[rows].astype(int) % len(TRACK_COLOURS)
        for turn in np.unique(turns):
            alike = rows[turns == turn]
            ends = np.flatnonzero(np.diff(tracks[alike])) + 1
            yield TRACK_COLOURS[turn], 1.5, np.insert(self._places(x[alike], y[alike]), ends, GAP)

    def _arrows(self, columns: Recent, passed: int, colour: str) -> Iterator[tuple[str, float, np.ndarray]]:
        """Each is the move since the frame before, doubled in length until a usual one can be seen."""
        x, y, dx, dy = (np.asarray(columns[name][-1]) for name in ("x", "y", "dx", "dy"))
        places, moves = self._places(x, y), np.ravel(dx + 1j * dy) * passed * self.scale
        flags = np.ravel(columns.get("is_outlier", [()])[-1]).astype(bool)
        is_outlier = flags if flags.shape == places.shape else np.zeros(len(places), bool)
        is_good = ~is_outlier
        if x.ndim == 2 and np.ptp(x) > 0:  # a grid is thinned evenly, but keeps its outliers
            every = math.ceil(ARROW * (x.shape[1] - 1) / np.ptp(x) / self.scale) or 1
            is_good &= ~(np.indices(x.shape) % every).any(axis=0).ravel()
        lengths = abs(moves[is_good & np.isfinite(moves) & (moves != 0)])
        gain = 2 ** int(np.log2(ARROW / np.percentile(lengths, 90)).clip(0, 6)) if len(lengths) else 1
        if gain > 1 or passed > 1:
            span = f" in {passed:,} frames of the camera" * (passed > 1)
            self.notes.append(f"Arrows are {f'{gain}× as long as ' * (gain > 1)}the move{span}")

        def arrows(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rows = np.flatnonzero(chosen)
            rows = rows[self._rows_to_draw(places[rows], gain * np.nan_to_num(abs(moves[rows])))]
            tails, tips, barb = places[rows], places[rows] + gain * moves[rows], gain * moves[rows] * 0.35
            return tails, lines(tails, tips, tips - barb * np.exp(0.5j), tips, tips - barb * np.exp(-0.5j))

        yield colour, 1.5, arrows(is_good)[1]
        if is_outlier.any():
            self.notes.append(f"Outliers are red, with a cross: {is_outlier.sum():,} of {len(places):,}")
            tails, outliers = arrows(is_outlier)
            yield OUTLIER, 1.5, np.append(outliers, tails[:, None] + (4 + 4j) * CROSS)

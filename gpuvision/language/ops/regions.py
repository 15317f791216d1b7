"""The table of regions. Its sums are in `moments.py`, and its outlines in `contours.py` and `hulls.py`."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

from gpuvision.errors import PipelineError
from gpuvision.graph.buffers import BOOL, Axis, Buffer, Rows, capacity
from gpuvision.language import indexing, loops
from gpuvision.language.ops import basics, contours, hulls, moments
from gpuvision.language.ops.runs import Ends, ends_by_region, find_runs, runs_of_labels
from gpuvision.language.recorder import recorder
from gpuvision.language.tables import INTENSITY_FIELDS, OfRegions, OnDemand, Table, with_positions
from gpuvision.language.values import Value

ALONG_X = ("x", "left", "right", "first_x", "weighted_x", "circle_x")
ALONG_Y = ("y", "top", "bottom", "first_y", "weighted_y", "circle_y")


def regions(mask: Any = None, *, labels: Any = None, intensity: Any = None, connectivity: int = 8) -> Table:
    """A table of a mask's connected regions, in raster order.

    Its columns are `area x y length width angle left top right bottom touches_border first_x first_y`, and
    `perimeter contour_area hull_area hull_perimeter feret_max feret_min circle_x circle_y circle_radius
    circularity solidity equivalent_diameter`. Given an `intensity` image, it also has `intensity_sum
    intensity_mean intensity_min intensity_max intensity_std weighted_x weighted_y`.
    Pixels that meet at a corner are connected, unless `connectivity=4`:

        # . .
        . # #      one region of area 3, or with connectivity=4 two regions

    `labels`, an image of whole numbers, takes the mask's place. Each number above 0 that occurs in it is a
    region, connected or not. They come in rising order, with the number as column `label`.

    Example: `gv.regions(frame > 80, intensity=frame).largest().area`
    """
    if (mask is None) == (labels is None):
        raise PipelineError("gv.regions takes a mask or labels=, one of the two: gv.regions(frame > level).")
    image = as_mask(mask, "regions") if labels is None else _as_labels(labels)
    if isinstance(connectivity, Value) or connectivity not in (4, 8):
        raise PipelineError(f"connectivity is 4 or 8 (as a parameter, a gv.Const), not {connectivity!r}.")
    if intensity is not None:
        intensity = _as_intensity(intensity, image.shape)

    buffers: list[Buffer] = []
    with _listing(buffers):
        if labels is None:
            runs, rows, painted = find_runs(image.stored("mask"), int(connectivity))
        else:
            runs, label, painted = runs_of_labels(image)
            (rows,) = label.shape
        height, width = map(capacity, image.shape)
        terms = moments.shape_terms(runs, height, width)
        if intensity is not None:
            terms |= moments.intensity_terms(runs, intensity)
        sums = loops.reduce_by(runs.region, rows, terms)

    fields = _Fields(runs, rows, image.shape, sums["area"], buffers, is_sorted=labels is not None)
    columns, on_demand = moments.shape_columns(sums, height, width), fields.of_outline()
    if labels is not None:
        columns["label"] = label
    if intensity is not None:
        columns |= moments.intensity_columns(sums)
        on_demand |= fields.of_spread(intensity, lambda: sums["intensity_sum"])
    of_regions = OfRegions(lambda: painted, cache(fields.contours), fields.of_intensity)
    return with_positions(Table(rows, columns, buffers, on_demand, of_regions), fields.along)


def as_mask(given: Any, op: str) -> Value:
    mask = basics.as_image(given, op)
    if mask.dtype != BOOL:
        hint = " For an image of labels, write gv.regions(labels=image)." if op == "regions" else ""
        raise PipelineError(f"gv.{op} takes a mask, not {mask.dtype} pixels. Write `image > level`.{hint}")
    return mask


def as_numbers(image: Value) -> Value:
    """A mask becomes 0 and 1. Adding 0 to floats would make a copy of them, as it changes -0.0."""
    return image if image.expr.is_float else image + 0


def _as_labels(given: Any) -> Value:
    image = basics.as_image(given, "regions") + 0
    if image.expr.is_float:
        raise PipelineError(f"labels are whole numbers, not {image.dtype}. Write labels=gv.int32(image).")
    return image


def _as_intensity(given: Any, shape: tuple) -> Value:
    image = as_numbers(basics.as_image(given, "regions"))
    if image.shape != shape:
        raise PipelineError(f"The mask is {shape} and intensity is {image.shape}. Crop both alike.")
    return image


@contextmanager
def _listing(buffers: list[Buffer]) -> Iterator[None]:
    """Add the buffers that are written meanwhile, so that they get the table's name."""
    first_node = len(recorder().nodes)
    yield
    buffers += [buffer for node in recorder().nodes[first_node:] for buffer in node.outputs]


@dataclass
class _Fields:
    """The columns that are traced only once they are read. Each step on the way is traced once."""

    runs: Table
    rows: Rows
    shape: tuple
    area: Value
    buffers: list[Buffer]
    is_sorted: bool  # the runs come region by region

    @cached_property
    def ends(self) -> Ends:
        return ends_by_region(self.runs, self.rows, self.is_sorted)

    @cached_property
    def boundaries(self) -> dict[str, Value]:
        return contours.outer_boundaries(self.ends, self.shape, has_pieces=self.is_sorted)

    def contours(self) -> Table:
        with _listing(self.buffers):
            boundaries = self.boundaries
        return contours.contour_points(self.ends, boundaries, self.shape)

    def of_outline(self) -> OnDemand:
        convex = cache(lambda: hulls.convex_hulls(self.ends, self.shape))
        found = self._each_of(("perimeter", "contour_area"), lambda: self.boundaries)

        def measure(function: Callable[..., None]) -> dict[str, Value]:
            return hulls.measure_hulls(function, convex())

        for function, names in hulls.MEASURES.items():
            found |= self._each_of(names, partial(measure, function))
        return found | {
            "circularity": lambda: 4 * math.pi * found["contour_area"]() / found["perimeter"]() ** 2,
            "solidity": lambda: found["contour_area"]() / found["hull_area"](),
            "equivalent_diameter": lambda: basics.sqrt(4 * basics.float64(self.area) / math.pi),
        }

    def of_intensity(self, given: Any) -> OnDemand:
        image = _as_intensity(given, self.shape)

        def measure() -> dict[str, Value]:
            sums = loops.reduce_by(self.runs.region, self.rows, moments.intensity_terms(self.runs, image))
            return moments.intensity_columns(sums | {"area": self.area})

        found = self._each_of(INTENSITY_FIELDS, measure)
        return found | self.of_spread(image, found["intensity_sum"])

    def of_spread(self, image: Value, total: Callable[[], Value]) -> OnDemand:
        def least() -> dict[str, Value]:
            return {"intensity_min": moments.intensity_min(self.runs, self.rows, image)}

        def spread() -> dict[str, Value]:
            mean = basics.float64(total()) / self.area
            return {"intensity_std": moments.intensity_std(self.runs, image, mean, self.area)}

        return self._each_of(["intensity_min"], least) | self._each_of(["intensity_std"], spread)

    @property
    def along(self) -> dict[str, Axis]:
        """The fields that are positions, each with its axis."""
        return dict.fromkeys(ALONG_Y, self.shape[0]) | dict.fromkeys(ALONG_X, self.shape[1])

    def _each_of(self, names: Sequence[str], make: Callable[[], dict[str, Value]]) -> OnDemand:
        """Columns that are made together, when the first of them is read."""
        made = cache(make)

        def column(name: str) -> Value:
            with _listing(self.buffers):
                found = made()[name]
            return indexing.position(found, self.along[name]) if name in self.along else found

        return {name: partial(column, name) for name in names}

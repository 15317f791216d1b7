"""Outlines of regions, held to OpenCV on each region's own mask."""

import cv2
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import pdist

import gpuvision as gv
from benchmarks.shapes import check_outline
from gpuvision.backends.cuda.source import whole_source
from gpuvision.graph.nodes import Procedure
from gpuvision.lower.lowering import lower
from tests.support import assert_same, hard_masks, one, random_frames

OUTLINE = [
    *("perimeter", "contour_area", "hull_area", "hull_perimeter", "feret_max", "feret_min"),
    *("circle_x", "circle_y", "circle_radius", "circularity", "solidity", "equivalent_diameter"),
]
NEW_FIELDS = [*OUTLINE, "intensity_min", "intensity_std"]
SHAPE = (17, 23)


def everything(blobs):
    points = blobs.contours
    found = {name: blobs[name] for name in ["area", "x", *NEW_FIELDS]}
    return found | {"region": points.region, "point_x": points.x, "point_y": points.y, "labels": blobs.labels}


@gv.pipeline
def of_mask(frame, level=0, connectivity: gv.Const = 8):
    return everything(gv.regions(frame > level, intensity=frame, connectivity=connectivity))


@gv.pipeline
def of_labels(frame, scale=1):
    blobs = gv.regions(labels=(frame - 1) * scale).measure(frame)
    return everything(blobs) | {"label": blobs.label}


def opencv(inside, image):
    """The fields and the boundary of one region."""
    pieces = cv2.findContours(inside.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    pieces = sorted(pieces, key=lambda piece: tuple(piece[0, 0, ::-1]))
    points = np.concatenate(pieces)
    hull = cv2.convexHull(points)
    corners = hull[:, 0].astype(float)
    sides = np.roll(corners, 1, 0) - corners
    widths = [np.ptp(corners @ (dy, -dx)) / np.hypot(dx, dy) for dx, dy in sides if dx or dy]
    (x, y), radius = cv2.minEnclosingCircle(hull)
    perimeter = np.float64(sum(cv2.arcLength(piece, True) for piece in pieces))
    area = np.float64(sum(map(cv2.contourArea, pieces)))
    with np.errstate(invalid="ignore"):
        ratios = 4 * np.pi * area / perimeter**2, area / cv2.contourArea(hull)
    values = [perimeter, area, cv2.contourArea(hull), cv2.arcLength(hull, True)]
    values += [pdist(corners).max(initial=0), min(widths, default=0), x, y, radius, *ratios]
    values += [np.sqrt(4 * inside.sum() / np.pi), image[inside].min(), image[inside].std(dtype=float)]
    return dict(zip(NEW_FIELDS, values, strict=True)), points[:, 0]


def check(result, frames, labels):
    for number, (frame, labelled) in enumerate(zip(frames, labels, strict=True)):
        present = np.unique(labelled[labelled > 0])
        expected = [opencv(labelled == label, frame) for label in present]
        for name in NEW_FIELDS:
            theirs = [fields[name] for fields, _ in expected]
            margin = 1e-3 if name.startswith("circle") else 1e-9  # OpenCV pads its circle
            np.testing.assert_allclose(result[name][number], theirs, 1e-6, margin, err_msg=name)
        ours = zip(*(result[name][number].tolist() for name in ("region", "point_x", "point_y")), strict=True)
        assert list(ours) == [(row, x, y) for row, (_, points) in enumerate(expected) for x, y in points]
        rows = np.where(labelled > 0, np.searchsorted(present, labelled), -1)
        np.testing.assert_array_equal(result["labels"][number], rows)


def label(masks, connectivity=8):
    return [ndimage.label(mask, np.ones((3, 3)) if connectivity == 8 else None)[0] for mask in masks]


def hard_frames(shape=SHAPE):
    rng, (y, x) = np.random.default_rng(1), np.indices(shape)
    radius = np.hypot(y - 8, x - 11)
    drawn = [y == 3, x == 0, x == y, x == -y + 9, radius < 7.5, (radius < 8) & (abs(radius - 4) > 1)]
    masks = [*hard_masks(shape), *drawn, *(rng.random(shape) < share for share in np.linspace(0.2, 0.8, 12))]
    return (masks * rng.integers(1, 256, (len(masks), *shape))).astype(np.uint8)


def label_frames():
    """Labels that touch, come in pieces, lie in their own holes and leave gaps. 0 and 1 are background."""
    rng = np.random.default_rng(2)
    noise = [rng.integers(0, most, SHAPE) for most in (3, 4, 6, 250)]
    return np.array([*noise, *random_frames(0, 5, SHAPE) // 50 * 7, *(hard_frames()[:18] > 0) * 9], np.uint8)


@pytest.mark.parametrize("connectivity", [4, 8])
@pytest.mark.parametrize("shape", [SHAPE, (1, 9), (9, 1)])
def test_hard_masks_equal_opencv(shape, connectivity):
    frames = hard_frames(shape)
    result = of_mask.run(frames, connectivity=connectivity, backend="reference")
    check(result, frames, label(frames > 0, connectivity))


@pytest.mark.parametrize("scale", [1, 2**40 + 1])
def test_labels_equal_opencv(scale):
    frames = label_frames()
    result = gv.pipeline(lambda frame: of_labels(frame, scale)).run(frames, backend="reference")
    check(result, frames, frames.astype(int) - 1)
    assert result["label"][3].tolist() == [(int(n) - 1) * scale for n in np.unique(frames[3]) if n > 1]


@pytest.mark.parametrize("pipeline", [of_mask, of_labels], ids=["mask", "labels"])
def test_every_back_end_agrees(pipeline, compiled_backend):
    frames = hard_frames((31, 37)) if pipeline is of_mask else label_frames()  # some pass 256 runs
    assert_same(pipeline.run(frames, backend=compiled_backend), pipeline.run(frames, backend="reference"))


def test_nvrtc_compiles_it(compiler):
    plan = of_labels.compile(SHAPE, "uint8", backend="emulator").plan
    assert compiler.compile_cubin(whole_source(lower(plan)), 90).resources


def test_real_frames_and_noise_equal_opencv(recordings):
    real = gv.open(recordings / "meltpool-nist" / "frames.tif")[:]
    frames = np.concatenate([real, np.random.default_rng(0).integers(0, 55, (2, 100, 100), np.uint8)])
    check(of_mask.run(frames, level=30, backend="reference"), frames, label(frames > 30))


def test_a_filtered_table_of_a_crop():
    @gv.pipeline
    def inner(frame):
        crop = gv.crop(frame, top=3, left=5, right=frame.shape[1] - 2)
        blobs = gv.regions(crop > 0, intensity=255 - crop)
        blobs = blobs[blobs.area > 2]
        return everything(blobs[blobs.perimeter < 40].measure(crop))

    frames = hard_frames()
    labels = np.pad(label(frames[:, 3:, 5:-2] > 0), ((0, 0), (3, 0), (5, 2)))
    for frame, labelled in zip(frames, labels, strict=True):
        for inside in [labelled == number for number in range(1, labelled.max() + 1)]:
            labelled[inside] *= inside.sum() > 2 and opencv(inside, frame)[0]["perimeter"] < 40
    result = dict(inner.run(frames, backend="reference"))
    result["labels"] = np.pad(result["labels"], ((0, 0), (3, 0), (5, 2)), constant_values=-1)
    check(result, frames, labels)


def test_rows_delays_and_joined_tables_have_the_fields():
    @gv.pipeline
    def uses(frame):
        blobs = gv.regions(frame > 0)
        pool, both = blobs.largest(), gv.concat([blobs, gv.delay(blobs)])
        least = pool.measure(frame).intensity_min
        return {"both": both.hull_area, "outline": pool.contours.x, "least": least, "row": pool.index}

    frames = hard_frames()
    result, each = uses.run(frames, backend="reference"), of_mask.run(frames, backend="reference")
    for n, row in list(enumerate(result["row"]))[1:]:
        assert result["both"][n].tolist() == [*each["hull_area"][n], *each["hull_area"][n - 1]]
        assert result["outline"][n].tolist() == each["point_x"][n][each["region"][n] == row].tolist()
        assert result["least"][n] == each["intensity_min"][n][row]
    assert result["outline"][0].size == 0


def test_the_spread_of_floats_far_from_zero():
    frame = np.float32([[1e6 + 0.25, 1e6 + 0.5, 0, np.nan], [1e6, 0, 0, -3]])
    std, least = (
        one(lambda frame, name=name: gv.regions(frame != 0, intensity=frame)[name], frame)
        for name in ("intensity_std", "intensity_min")
    )
    np.testing.assert_allclose(std, [np.std([0.25, 0.5, 0]), np.nan], 1e-9)
    assert least.tolist() == [1e6, -3]


def test_a_field_that_nobody_reads_is_not_in_the_graph():
    def procedures(pipeline):
        graph = pipeline.compile(SHAPE, "uint8", backend="reference").plan.graph
        return [node.definition.name for node in graph.nodes if isinstance(node, Procedure)]

    @gv.pipeline
    def uses(frame, field: gv.Const = "area"):
        blobs = gv.regions(frame > 0, intensity=frame).measure(frame)
        both = gv.concat([blobs[blobs.area > 1], gv.delay(blobs)])
        return {"it": both[field]}

    assert procedures(uses) == procedures(uses.with_variables()) == []
    hull = uses.using(field="hull_area").with_variables()
    assert procedures(hull) == ["_radix_sort", "_monotone_chain", "_area"]
    shown = hull.run(hard_frames()[:1], backend="reference")
    assert "both.hull_area" in shown and "both.perimeter" not in shown


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda f: gv.regions(), "a mask or labels="),
        (lambda f: gv.regions(f > 0, labels=f), "a mask or labels="),
        (lambda f: gv.regions(f), r"gv.regions\(labels=image\)"),
        (lambda f: gv.regions(labels=f / 2), "whole numbers"),
        (lambda f: gv.regions(f > 0).measure(f[1:]), "Crop both alike"),
        (lambda f: gv.delay(gv.regions(f > 0)).contours, "not after gv.delay"),
        (lambda f: gv.regions(f > 0).area + gv.regions(f > 9).area, "two different tables"),
        (lambda f: gv.regions(f > 0).intensity_std, "Pass the image"),
        (lambda f: gv.regions(f > 0, intensity=f).intensity_median, "median'. The columns.*intensity_std"),
        (lambda f: f.sobel(), r"Write gv.sobel\(value\)"),
        (lambda f: f.sharpen(), r"no .sharpen. (?!.*gv.sharpen)"),
    ],
)
def test_errors_name_the_way_out(function, message):
    with pytest.raises((gv.PipelineError, AttributeError), match=message):
        one(function, hard_frames()[2])


def test_the_example_equals_opencv(recordings):
    check_outline(gv.open(recordings / "meltpool-nist" / "frames.tif")[:40], backend="reference")

"""The reference against scikit-image, OpenCV, SciPy and NumPy."""

import cv2
import numpy as np
import pytest
from scipy import ndimage
from skimage import measure, segmentation

import gpuvision as gv
from tests.support import every_field, hard_masks, one, random_frames

TYPES = ["uint8", "uint16", "float32"]
BORDERS = {"mirror": cv2.BORDER_REFLECT_101, "nearest": cv2.BORDER_REPLICATE, 0: cv2.BORDER_CONSTANT}


def picture(dtype, shape=(23, 31)):
    return random_frames(0, 1, shape, dtype)[0]


def assert_matches_scikit_image(result, frame_number, frame, level, connectivity=8):
    labels = measure.label(frame > level, connectivity=connectivity // 4)
    regions = measure.regionprops(labels, frame.astype(float))
    np.testing.assert_array_equal(result["labels"][frame_number], labels - 1)
    height, width = frame.shape
    expected = {
        "area": lambda r: r.area,
        "x": lambda r: r.centroid[1],
        "y": lambda r: r.centroid[0],
        "length": lambda r: r.axis_major_length,
        "width": lambda r: r.axis_minor_length,
        "top": lambda r: r.bbox[0],
        "left": lambda r: r.bbox[1],
        "bottom": lambda r: r.bbox[2],
        "right": lambda r: r.bbox[3],
        "touches_border": lambda r: 0 in r.bbox[:2] or r.bbox[2] == height or r.bbox[3] == width,
        "first_y": lambda r: r.coords[0, 0],
        "first_x": lambda r: r.coords[0, 1],
        "intensity_sum": lambda r: r.image_intensity.sum(),
        "intensity_mean": lambda r: r.intensity_mean,
        "intensity_max": lambda r: r.intensity_max,
        "weighted_x": lambda r: r.centroid_weighted[1],
        "weighted_y": lambda r: r.centroid_weighted[0],
    }
    for name, field in expected.items():
        np.testing.assert_allclose(
            result[name][frame_number], list(map(field, regions)), atol=1e-6, err_msg=name
        )
    for angle, region in zip(result["angle"][frame_number], regions, strict=True):
        assert -np.pi / 2 < angle <= np.pi / 2
        (yy, xy), (_, xx) = np.cov(region.coords.T, bias=True) if region.area > 1 else np.zeros((2, 2))
        if np.hypot(2 * xy, xx - yy) > 1e-9:
            assert np.exp(2j * angle) == pytest.approx(np.exp(1j * np.arctan2(2 * xy, xx - yy)), abs=1e-6)
        else:
            assert angle == 0


@pytest.mark.parametrize("connectivity", [4, 8])
@pytest.mark.parametrize("dtype", TYPES)
def test_regions(dtype, connectivity):
    frames = np.concatenate([random_frames(3, 4, (17, 22)), hard_masks((17, 22)) * np.uint8(200)]).astype(
        dtype
    )
    result = every_field.run(frames, level=90, connectivity=connectivity, backend="reference")
    for number, frame in enumerate(frames):
        assert_matches_scikit_image(result, number, frame, 90, connectivity)


def test_a_small_region_far_from_the_origin_keeps_its_precision():
    frame = np.zeros((1, 3, 60_000), np.uint8)
    frame[0, :2, -3:] = 1
    result = every_field.run(frame, backend="reference")
    assert (result["length"][0][0], result["width"][0][0]) == pytest.approx(
        (4 * (2 / 3) ** 0.5, 2), rel=1e-14
    )


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize(
    ("size", "sigma"), [(3, None), (5, None), (7, None), (9, None), (13, None), (5, 1.3), (None, 2)]
)
@pytest.mark.parametrize("dtype", TYPES)
def test_gaussian(dtype, size, sigma, border):
    frame = picture(dtype)
    expected = cv2.GaussianBlur(frame, (size or 0, size or 0), sigma or 0, borderType=BORDERS[border])
    found = one(lambda image: gv.gaussian(image, size, sigma, border=border), frame)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expected, rtol=1e-5 if dtype == "float32" else 0)


@pytest.mark.parametrize("shape", [(23, 31), (2, 3), (1, 1)])
@pytest.mark.parametrize("dtype", TYPES)
def test_box_and_sobel(dtype, shape):
    frame = picture(dtype, shape)
    mean = ndimage.uniform_filter(frame.astype(float), 5, mode="mirror")
    np.testing.assert_allclose(
        one(lambda image: gv.box(image, 5), frame), mean if dtype == "float32" else mean.round(), 1e-5
    )
    for axis in range(2):
        expected = cv2.Sobel(frame, cv2.CV_64F, 1 - axis, axis)
        np.testing.assert_allclose(
            one(lambda image, axis=axis: gv.sobel(image)[axis], frame), expected, atol=1e-3
        )


@pytest.mark.parametrize("size", [3, 7])
@pytest.mark.parametrize("name", ["erode", "dilate", "opening", "closing"])
def test_morphology(name, size):
    operation = {
        "erode": cv2.MORPH_ERODE,
        "dilate": cv2.MORPH_DILATE,
        "opening": cv2.MORPH_OPEN,
        "closing": cv2.MORPH_CLOSE,
    }
    frame, window = picture("uint16"), np.ones((size, size), np.uint8)
    expected = cv2.morphologyEx(frame, operation[name], window)
    np.testing.assert_array_equal(one(lambda image: getattr(gv, name)(image, size), frame), expected)
    np.testing.assert_array_equal(
        one(lambda image: getattr(gv, name)(image > 9000, size), frame), expected > 9000
    )


@pytest.mark.parametrize("mask", hard_masks((15, 18)))
def test_fill_holes_and_clear_border(mask):
    frame = np.pad(mask, ((1, 0), (1, 1))).astype(np.uint8)
    np.testing.assert_array_equal(
        one(lambda image: gv.fill_holes(image > 0), frame), ndimage.binary_fill_holes(frame)
    )
    np.testing.assert_array_equal(
        one(lambda image: gv.clear_border(image > 0), frame), segmentation.clear_border(frame > 0)
    )


def test_histogram():
    frame = picture("uint8")
    counts = np.bincount(frame.ravel(), minlength=256)
    np.testing.assert_array_equal(one(gv.histogram, frame), counts)
    np.testing.assert_array_equal(one(lambda image: gv.histogram(image - 50, 20), frame), counts[50:70])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["exp", "log", "sin", "cos"])
def test_elementary_functions(name, dtype):
    special = [0, -0.0, np.inf, -np.inf, np.nan, 1e-42, 1, 3e38 if name in ("exp", "log") else 9e5]
    frame = np.float32([[*np.linspace(-110, 110, 2001), *np.geomspace(1e-30, 1e3, 500), *special]])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(frame.astype(float)).astype(dtype)
    epsilon = np.finfo(dtype).eps
    atol = epsilon if name in ("sin", "cos") else 2 * float(np.finfo(dtype).smallest_subnormal)
    np.testing.assert_allclose(
        one(lambda x: getattr(gv, name)(x.astype(dtype)), frame), expected, 4 * epsilon, atol
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_atan2(dtype):
    steps = np.float32([*np.linspace(-3, 3, 61), 0, np.inf, -np.inf, np.nan, 1e-30])
    frame = np.broadcast_to(steps, (len(steps), len(steps)))
    found = one(lambda x: gv.atan2(gv.map(lambda j, i: x[i, j], x.shape), x.astype(dtype)), frame)
    np.testing.assert_allclose(found, np.arctan2(frame.T.astype(float), frame), 4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("size", [15, 41, 255])
def test_a_large_box_from_shared_sums(dtype, size):
    frame = picture(dtype, (40, 150))
    for border, mode in (("mirror", "mirror"), ("nearest", "nearest"), (7, "constant")):
        expected = ndimage.uniform_filter(frame.astype(float), size, mode=mode, cval=7)
        found = one(lambda f, border=border: gv.box(f, size, border=border), frame)
        assert found.dtype == dtype
        np.testing.assert_allclose(found, expected if dtype == "float32" else expected.round(), 1e-6)
    assert one(lambda f: gv.box(gv.crop(f, top=9, left=20), 15).argmax()[1], frame) >= 20

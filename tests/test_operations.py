"""Medians, windows, convolution and geometry: each against NumPy, SciPy or OpenCV, and alike everywhere."""

import warnings

import cv2
import numpy as np
import pytest
from scipy import ndimage
from skimage import morphology

import gpuvision as gv
from gpuvision.backends.cuda.source import whole_source
from gpuvision.lower.lowering import lower
from tests import plain_numpy as plain
from tests.support import assert_same, one, random_frames

TYPES = ["bool", "uint8", "uint16", "float32"]
BORDERS = ["mirror", "nearest", 1]
OPENCV_BORDERS = {"mirror": cv2.BORDER_REFLECT_101, "nearest": cv2.BORDER_REPLICATE}
TURN = cv2.getRotationMatrix2D((14, 9), 25, 0.8)
TILT = np.vstack([TURN, [0.004, -0.007, 1]])
RAGGED = np.random.default_rng(0).random((12, 15)) < 0.5


def noise(dtype, shape=(23, 37)):
    values = np.random.default_rng(1).random(shape)
    if dtype in ("uint8", "uint16"):
        return (values * (np.iinfo(dtype).max + 1)).astype(dtype)
    return values > 0.5 if dtype == "bool" else (values * 200 - 100).astype(dtype)


@pytest.mark.parametrize("dtype", TYPES)
def test_median(dtype):
    for size, border, shape in zip([1, 3, 3, 5, 7, 9, 13], BORDERS * 3, [(23, 37), (4, 3)] * 4, strict=False):
        image = noise(dtype, shape)
        found = one(lambda f, s=size, b=border: gv.median(f, s, border=b), image)
        assert found.dtype == dtype
        np.testing.assert_array_equal(found, np.median(plain.window(image, size, border) * 1.0, 0))
    np.testing.assert_array_equal(
        one(lambda f: gv.median(f, 5), noise(dtype)), ndimage.median_filter(noise(dtype), 5, mode="mirror")
    )


@pytest.mark.parametrize("size", [3, 5, 9])
def test_a_median_sorts_nan_last_and_takes_wide_types(size):
    image = noise("float32")
    image[:9, :9], image[12, 3:9], image[15:, 30:] = np.nan, np.inf, -np.inf
    expected = np.sort(plain.window(image, size, "mirror"), 0)[size**2 // 2]
    for cast in (gv.float32, gv.float64):
        np.testing.assert_array_equal(one(lambda f, c=cast: gv.median(c(f), size), image), expected)
    image = noise("uint16")
    found = one(lambda f: gv.median(9 - f * 70_000, size, border=0.5), image)
    np.testing.assert_allclose(found, np.median(plain.window(9 - image * 7e4, size, 0.5), 0), 1e-7)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("n", [1, 4, 9, 50, 53])
def test_rolling_median(dtype, n):
    frames = noise(dtype, (n + 6, 2, 5))
    if dtype == "float32":
        frames[::3, 0], frames[:, 1, 0], frames[2:, 1, 1] = np.nan, np.nan, np.inf
    pipeline = gv.pipeline(lambda f: {"image": gv.rolling_median(f, n), "one": gv.rolling_median(f[0, 1], n)})
    found = pipeline.run(frames, backend="reference")
    with warnings.catch_warnings(action="ignore"):
        expected = np.nanmedian(plain.past(frames.astype("float32"), n), 0)
    np.testing.assert_array_equal(found["image"], expected)
    np.testing.assert_array_equal(found["one"], expected[:, 0, 1])


@pytest.mark.parametrize("dtype", TYPES)
def test_percentile(dtype):
    q = [0, 0.1, 25, 50, 99.9, 100]
    for image in (
        noise(dtype, (300, 401)),
        noise(dtype, (1, 1)),
        noise(dtype, (1, 2)),
        np.ones((3, 5), dtype),
    ):
        found = one(lambda f: gv.percentile(f, q), image)
        np.testing.assert_array_equal(found, np.percentile(image.astype(float), q).astype(found.dtype))
    image = noise(dtype)
    for cast, factor in ((gv.constant, -3000), (gv.float64, -1e200)):
        found = one(lambda f, cast=cast, factor=factor: gv.percentile(cast(f) * factor, q), image)
        np.testing.assert_allclose(found, np.percentile(image.astype(float) * factor, q), 1e-6)


def test_percentile_of_a_column_with_a_parameter():
    @gv.pipeline
    def sizes(frame, q=50.0):
        blobs = gv.regions(frame > 100)
        with_nan = gv.where(frame > 100, np.nan, frame)
        return {"areas": blobs.area, "level": gv.percentile(blobs.area, q), "nan": gv.percentile(with_nan, 0)}

    frames = random_frames(0, 5, (30, 40))
    found = sizes.run(frames, backend="reference", q=80.0)
    expected = [np.percentile(areas, 80) if len(areas) else np.nan for areas in found["areas"]]
    np.testing.assert_array_equal(found["level"], expected)
    np.testing.assert_array_equal(found["nan"], [np.nan, 0, np.nan, np.nan, np.nan])
    assert np.isnan(sizes.run(frames, backend="reference", q=101.0)["level"]).all()


@pytest.mark.parametrize("dtype", TYPES)
def test_morphology_with_any_window(dtype):
    image = noise(dtype)
    numbers = image.astype("uint8" if dtype == "bool" else dtype)
    windows = [
        gv.disk(2),
        gv.disk(7),
        gv.disk(25),
        morphology.diamond(3),
        [[1, 1], [0, 1]],
        RAGGED,
        [[1]] * 9,
    ]
    for window, border in zip(windows, BORDERS * 3, strict=False):
        edges = {"borderType": OPENCV_BORDERS.get(border, cv2.BORDER_CONSTANT), "borderValue": 1}
        for ours, theirs in ((gv.erode, cv2.erode), (gv.dilate, cv2.dilate)):
            found = one(lambda f, op=ours, w=window, b=border: op(f, w, border=b), image)
            assert found.dtype == dtype
            np.testing.assert_array_equal(found, theirs(numbers, np.uint8(window), **edges))


def test_an_opening_moves_nothing_whatever_the_window():
    window, image = np.uint8([[1, 1, 0, 1], [0, 1, 0, 0]]), noise("uint8")
    for ours, theirs in ((gv.opening, morphology.opening), (gv.closing, morphology.closing)):
        found = one(lambda f, op=ours: op(f, window), image)
        np.testing.assert_array_equal(found[4:-4, 4:-4], theirs(image, window)[4:-4, 4:-4])
    for radius in range(9):
        np.testing.assert_array_equal(gv.disk(radius), morphology.disk(radius))


def test_nan_spreads_over_a_window_as_over_a_square():
    image = noise("float32")
    image[7, 9] = np.nan
    for op in (gv.erode, gv.dilate):
        found, square = (one(lambda f, op=op, w=w: op(f, w), image) for w in (np.ones((7, 7)), 7))
        np.testing.assert_array_equal(found, square)


@pytest.mark.parametrize("dtype", TYPES)
def test_convolve(dtype):
    image, rng = noise(dtype), np.random.default_rng(2)
    kernels = [rng.integers(-9, 9, (3, 3)), rng.normal(size=(2, 5)), rng.integers(-9, 9, (12, 21)), [[1, -1]]]
    for kernel, border in zip(kernels, BORDERS * 2, strict=False):
        expected = ndimage.convolve(image.astype(float), np.array(kernel, float), **plain.edges(border))
        pipeline = gv.pipeline(both_ways(kernel, border))
        found = pipeline.run(image[None], backend="reference")
        for name in found:
            error = 1e-6 * abs(expected).max() if found[name].dtype.kind == "f" else 0
            np.testing.assert_allclose(found[name][0], expected, 0, error)


def both_ways(kernel, border):
    array = np.array(kernel)

    def convolved(frame, given=array):
        return {
            "fixed": gv.convolve(frame, kernel, border=border),
            "given": gv.convolve(frame, given, border=border),
        }

    return convolved


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("method", ["nearest", "linear", "area"])
def test_resize(dtype, method):
    image, flag = noise(dtype, (24, 37)), getattr(cv2, f"INTER_{method.upper()}")
    for shape in [(12, 10), (7, 36), (24, 37), (50, 111), (1, 1)]:
        found = one(lambda f, s=shape: gv.resize(f, s, method), image)
        assert found.dtype == ("float32" if dtype == "bool" and method != "nearest" else dtype)
        expected = cv2.resize(image.astype(float), shape[::-1], interpolation=flag)
        np.testing.assert_allclose(found, expected, 0, 1e-3 if found.dtype.kind == "f" else 0.7)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("border", [0, *BORDERS])
def test_warp_and_remap(dtype, border):
    image, (y, x) = noise(dtype), np.indices((40, 61))
    for matrix in (TURN, TILT):
        u, v, w = np.tensordot(np.linalg.inv(np.vstack([matrix, [0, 0, 1]])[:3]), [x, y, x * 0 + 1], 1)
        edges = plain.edges(border) if isinstance(border, str) else {"mode": "grid-constant", "cval": border}
        for order, method in enumerate(["nearest", "linear"]):
            expected = ndimage.map_coordinates(image * 1.0, [v / w, u / w], float, order, **edges)
            error = order * (0.5 * (image.dtype.kind == "u") + 3e-5 * image.max())

            def both(f, m=matrix, method=method, at=(u / w, v / w)):
                return gv.stack(
                    [gv.warp(f, m, (40, 61), method, border=border), gv.remap(f, *at, method, border=border)]
                )

            np.testing.assert_allclose(one(both, image), [expected] * 2, 0, error)


def test_warp_is_opencv_s_at_full_size():
    image = cv2.GaussianBlur(noise("uint8", (600, 1100)), (0, 0), 1)
    tilt = np.vstack([TURN, [1e-4, 2e-4, 1]])
    for matrix, theirs in ((TURN, cv2.warpAffine), (tilt, cv2.warpPerspective)):
        inverse = matrix is tilt
        found = one(lambda f, m=matrix, i=inverse: gv.warp(f, m, inverse=i), image, backend="cpu")
        expected = theirs(image, matrix, (1100, 600), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP * inverse)
        np.testing.assert_allclose(found, expected, 0, 1)


def test_warping_keeps_nan_to_itself_and_takes_the_thinnest_images():
    image = noise("float32")
    image[0, 0] = image[5, 36] = np.nan
    found = one(lambda f: gv.warp(f, [[1, 0, 2], [0, 1, 1]], (30, 40), border=np.nan), image)
    np.testing.assert_array_equal(found, np.pad(image, [(1, 6), (2, 1)], constant_values=np.nan))
    found = one(lambda f: gv.warp(f, [[1, 0, 0.5], [0, 1, 0]], (2, 3)), np.float32([[8]]))
    assert found.tolist() == [[4, 4, 0], [0, 0, 0]]
    for method in ("nearest", "linear"):
        lost = one(lambda f, m=method: gv.warp(f, [[1, 0, f[0, 0]], [0, 1, 0]], None, m, border=3), image)
        assert (lost == 3).all()


def test_a_warped_or_resized_copy_has_coordinates_of_its_own():
    image = np.zeros((40, 50), "uint8")
    image[22, 31] = 200

    def places(frame):
        roi = frame[10:30, 20:45].copy()
        spot = gv.regions(roi > 80).largest()
        centred = gv.warp(roi, [[1, 0, 4 - spot.x], [0, 1, 3 - spot.y]])
        found = [
            *centred.argmax(),
            *gv.resize(roi, (40, 50), "nearest").argmax(),
            *roi.reshape(25, 20).argmax(),
        ]
        return gv.stack([*found, centred[centred.argmax()], gv.remap(roi, spot.x, spot.y)])

    assert one(places, image).tolist() == [3, 4, 24, 22, 15, 11, 200, 200]
    with pytest.raises(gv.PipelineError, match="crop's corner"):
        one(lambda f: gv.warp(c := gv.crop(f, top=10), [[1, 0, 0], [0, 1, 4 - c.argmax()[0]]]), image)


def test_reshape():
    image = noise("uint8", (12, 30))
    for shape in [(-1,), (30, 12), (12, 15, 2), (6, 2, 30), (1, -1, 1), (8, 9, 5), (360, 1)]:
        np.testing.assert_array_equal(one(lambda f, s=shape: f.reshape(*s), image), image.reshape(shape))
        found = one(lambda f, s=shape: f.reshape(s).T.reshape(4, -1, 6), image)
        np.testing.assert_array_equal(found, image.reshape(shape).T.reshape(4, -1, 6))


@pytest.mark.parametrize("size", [5, 17, 51, 1001])
def test_peaks_of_any_size(size):
    image = noise("float32", (70, 90))
    y, x = np.nonzero(image == ndimage.maximum_filter(image, size, mode="nearest"))
    found = one(lambda f: (p := gv.peaks(f, size=size)).y * 100 + p.x, image)
    assert found.tolist() == (y * 100 + x).tolist()


def counted(frame):
    few = frame[2:, 1:] // 64  # few bits, so few steps to compile
    return {"wide": gv.median(few, 9), "long": gv.rolling_median(few, 50), "ragged": gv.dilate(few, RAGGED)}


def sorted_out(frame, q=90.0):
    roi = frame[2:, 1:]
    return {
        "median": gv.median(roi, 5, border=2),
        "rolling": gv.rolling_median(roi, 4),
        "level": gv.percentile(roi, q),
    }


def moved(frame):
    y, x = frame.argmax()
    warped = gv.warp(frame, [[0.9, 0.2, x], [-0.2, 0.9, y], [0.01, 0, 1]], border="mirror")
    resized = gv.resize(gv.convolve(frame, RAGGED[:4, :5] * 3), (7, 50), "area")
    return {"warped": warped, "resized": resized.reshape(-1, 7), "eroded": gv.erode(frame, gv.disk(3))}


def far_apart(frame):
    return {"x": gv.peaks(frame, size=21).x}


@pytest.mark.parametrize(
    ("function", "dtype"),
    [(counted, "uint8"), (sorted_out, "float32"), (moved, "float32"), (far_apart, "uint16")],
)
def test_every_back_end_agrees(function, dtype, compiled_backend):
    pipeline = gv.pipeline(function)
    frames = random_frames(3, 5, (13, 41), dtype)
    if dtype == "float32":
        frames[2, 4, 5:9] = np.nan, -np.inf, -0.0, -3
    assert_same(pipeline.run(frames, backend=compiled_backend), pipeline.run(frames, backend="reference"))


def test_boolean_frames(backend, tmp_path):
    masks = noise("bool", (3, 9, 70))
    loose = (masks * np.uint8(255)).view(bool)  # as Pillow gives them

    @gv.pipeline
    def count(mask):
        return {"pixels": mask.sum(), "regions": gv.regions(mask).count(), "flipped": ~mask}

    np.save(tmp_path / "masks.npy", loose)
    for given in (masks, loose, gv.open(tmp_path / "masks.npy")):
        found = count.run(given, backend=backend)
        assert found["pixels"].tolist() == masks.sum((1, 2)).tolist()
        assert found["regions"].tolist() == [ndimage.label(mask, np.ones((3, 3)))[1] for mask in masks]
        np.testing.assert_array_equal(found["flipped"], ~masks)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda f: gv.median(f, 4), "odd"),
        (lambda f: gv.median(f, 5, border="wrap"), "mirror"),
        (lambda f: gv.rolling_median(f, 0), "from 1 up"),
        (lambda f: gv.rolling_median(gv.regions(f > 0).area, 3), "table's rows"),
        (lambda f: gv.percentile(f, 101), "0 to 100"),
        (lambda f: gv.erode(f, np.zeros((3, 3))), "not all 0"),
        (lambda f: gv.erode(f, [[0, 2]]), "0 and 1"),
        (lambda f: gv.opening(f, f > 0), "gv.Const"),
        (lambda f: gv.disk(-1), "from 0 up"),
        (lambda f: gv.convolve(f, [1, 2, 1]), "two axes"),
        (lambda f: gv.resize(f, 0.5), "height, width"),
        (lambda f: gv.resize(f, (3, 3), "cubic"), "gv.call"),
        (lambda f: gv.warp(f, np.eye(2)), "2×3"),
        (lambda f: gv.warp(f, np.zeros((2, 3))), "no inverse"),
        (lambda f: gv.warp(f, TURN, border="wrap"), "mirror"),
        (lambda f: f.reshape(5, -1), "product is 851"),
        (lambda f: gv.regions(f > 0).area.reshape(2, -1), "rows"),
    ],
)
def test_bad_input(function, message):
    with pytest.raises(gv.PipelineError, match=message):
        one(function, noise("uint8"))


@pytest.mark.parametrize("function", [counted, sorted_out, moved, far_apart])
def test_nvrtc_compiles_them(function, compiler):
    plan = gv.pipeline(function).plan((13, 41), "uint8", target="cuda")
    assert ".entry" in compiler.compile_cubin(whole_source(lower(plan)), 75).ptx

"""Answers that every back end could get wrong together, each held to an outside truth."""

import math

import numpy as np
import pytest
from scipy import ndimage
from skimage import filters, morphology

import gpuvision as gv
from tests.support import assert_same, one, random_frames


class TestFloatSums:
    def test_a_large_frame_and_its_centroid(self):
        @gv.pipeline
        def moments(frame):
            mass, moment = gv.sum(lambda y, x: (frame[y, x], x * frame[y, x]), frame.shape)
            rows = frame.sum(axis=1)
            return {
                "mass": mass,
                "x": moment / mass,
                "row": rows[5],
                "inner": gv.map(lambda k: frame[k].sum(), 2),
            }

        frame = np.random.default_rng(0).normal(1000, 1, (2048, 2048)).astype(np.float32)
        result = moments.run(frame[None], backend="cpu")
        assert result["mass"][0] == pytest.approx(frame.sum(dtype=float), rel=1e-7)
        assert result["x"][0] == pytest.approx(1023.5, rel=1e-6)
        assert result["row"][0] == pytest.approx(frame[5].sum(dtype=float), rel=1e-7)
        assert result["inner"][0] == pytest.approx(frame[:2].sum(1, dtype=float), rel=1e-7)

    def test_the_order_is_the_same_everywhere(self, compiled_backend):
        @gv.pipeline
        def sums(frame):
            wide, hot = gv.float64(frame) / 3, gv.select(frame > 0)
            blobs = gv.regions(frame > -0.5, intensity=wide)
            cube = gv.sum(lambda k, y, x: wide[y, x] * k, (3, *frame.shape))
            return {
                "all": wide.sum(),
                "table": wide[hot.y, hot.x].sum(),
                "cube": cube,
                "each": blobs.intensity_sum,
            }

        frames = np.random.default_rng(0).normal(size=(2, 131, 70)).astype(np.float32)
        frames[1] = -1
        expected = sums.run(frames, backend="reference")
        assert_same(sums.run(frames, backend=compiled_backend), expected)
        thirds = frames[0].astype(float) / 3
        truth = [math.fsum(thirds.flat), math.fsum(thirds[thirds > 0]), 3 * math.fsum(thirds.flat)]
        assert [expected[name][0] for name in ("all", "table", "cube")] == pytest.approx(truth, rel=1e-13)
        assert expected["table"][1] == 0

    def test_each_region_has_its_own_scale_and_its_own_infinities(self, backend):
        big, nan, inf = float(np.float32(3e38)), np.nan, np.inf
        pairs = np.float32(
            [[1e-40, 3e-40], [big, big], [5, -7], [inf, 1], [-inf, 1], [inf, -inf], [nan, 2], [nan, nan]]
        )
        frame = np.zeros((2, 16), np.float32)
        frame[:, ::2] = pairs.T

        @gv.pipeline
        def fields(frame):
            blobs = gv.regions(frame != 0, intensity=frame)
            return {"sum": blobs.intensity_sum, "max": blobs.intensity_max}

        result = fields.run(frame[None], backend=backend)
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(result["sum"][0], pairs.sum(1, dtype=float))
        np.testing.assert_array_equal(result["max"][0], np.fmax.reduce(pairs, 1))

    def test_long_windows(self):
        frame = np.full((70, 300), 1000.1, np.float32)
        assert one(lambda f: gv.box(f, 255), frame) == pytest.approx(frame, rel=5e-7)
        scores = one(lambda f: gv.match_template(f, np.ones((64, 64), np.float32), "ccorr"), frame)
        assert scores == pytest.approx(float(frame[0, 0]) * 64**2, rel=1e-7)


class TestIntegers:
    def test_int32_products_widen(self, backend):
        @gv.pipeline
        def products(frame):
            i = gv.int32(gv.round(frame))
            pairs = gv.map(
                lambda y, x: (i[y, x] * i[y, x + 1], i[y, x] + i[y, x + 1], i[y, x] % i[y, x + 1]), i.shape
            )
            return {"found": gv.stack([*pairs, -i, abs(i)])}

        row = [50_000, 50_000, -(2**31), -(2**31), -1]
        found = products.run(np.float32([[row]]), backend=backend)["found"][0, :, 0].T.tolist()
        assert found == [
            [a * b, a + b, a % b, -a, abs(a)] for a, b in zip(row, [*row[1:], row[-2]], strict=True)
        ]

    def test_a_table_s_total_is_bounded_by_the_frame(self):
        @gv.pipeline
        def totals(frame, dark=100):
            blobs = gv.regions(frame > 0, intensity=frame)
            large = blobs[blobs.area > 1]
            return {
                "all": blobs.intensity_sum.sum(),
                "large": large[large.area > 2].intensity_sum.sum(),
                "above dark": gv.where(blobs.area > 1, blobs.intensity_sum - dark * blobs.area, 0).sum(),
                "running": gv.cumsum(blobs.intensity_sum).max(),
                "before": gv.delay(blobs.intensity_sum).sum(),
            }

        frame = np.full((1, 5000, 5000), 65535, np.uint16)
        frame[0, 2500] = 0
        whole, pixels = int(frame.sum(dtype=np.int64)), 4999 * 5000
        found = [field[0] for field in totals.run(frame, backend="cpu").values()]
        assert found == [whole, whole, whole - 100 * pixels, whole, 0]

    def test_a_row_that_is_read_many_times_is_not_bounded_so(self, backend):
        def repeated(frame):
            blobs = gv.regions(frame > 0)
            return gv.sum(lambda i: blobs.area[i // 1000], 1000) + gv.sum(
                lambda i, k: blobs.area[i], (blobs, 99)
            )

        assert one(repeated, np.ones((9, 9), np.uint8), backend=backend) == 81 * 1099

    def test_nor_is_one_that_stands_in_for_missing_rows(self):
        def repeated(frame):
            blobs = gv.regions(frame > 0)
            first = gv.select(blobs.area > 5).row
            return gv.sum(lambda i: blobs.area[first[i]], 10)

        assert one(repeated, np.ones((9, 9), np.uint8), backend="reference") == 810


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_remainders_and_floor_division_are_numpy_s(backend, dtype):
    numbers = np.float32([1e9, 7, 100, 0.1, -0.1, 0, -0.0, np.inf, -np.inf, np.nan, -3, 1e-42, 3e38, 5.5])
    a, b = np.meshgrid(numbers, numbers)
    both = gv.pipeline(lambda a, b: {"rest": a.astype(dtype) % b, "whole": a.astype(dtype) // b})
    result = both.run(a[None], b[None], backend=backend)
    with np.errstate(all="ignore"):
        for found, expected in zip(result.values(), np.divmod(a.astype(dtype), b)[::-1], strict=True):
            np.testing.assert_array_equal(found[0], expected)
            assert (np.signbit(found[0]) == np.signbit(expected))[~np.isnan(expected)].all()


def test_whole_numbers_are_not_rounded_before_a_float_divides_them():
    frame = np.uint16([[3, 100, 65535]])
    np.testing.assert_array_equal(one(lambda f: f // 0.3, frame), frame // 0.3)
    np.testing.assert_array_equal(one(lambda f: f * f % 7.0, frame), frame.astype(int) ** 2 % 7.0)


class TestPositions:
    FRAMES = np.random.default_rng(0).integers(0, 200, (2, 100, 120), np.uint8)
    FRAMES[0, 41, 50] = FRAMES[1, 45, 53] = 255
    ROI, WEIGHTS = FRAMES[1, 21:81, 30:90], np.arange(3600).reshape(60, 60)

    def found(self, formula):
        def pipeline(frame):
            roi = gv.crop(frame, top=21, bottom=81, left=30, right=90)
            return {"it": formula(frame, roi, *roi.argmax())}

        return gv.pipeline(pipeline).run(self.FRAMES, backend="reference")["it"][1]

    @pytest.mark.parametrize(
        ("formula", "expected"),
        [
            (lambda f, roi, y, x: roi[2 * y - gv.delay(y), x], ROI[28, 23]),
            (lambda f, roi, y, x: roi[(y + gv.delay(y)) // 2, -(1 - x)], ROI[22, 22]),
            (lambda f, roi, y, x: roi[y - gv.delay(y), gv.maximum(x, gv.delay(x))], ROI[4, 23]),
            (lambda f, roi, y, x: roi[gv.int32(gv.rolling_mean(y, 2)), gv.history(x, 2).min()], ROI[22, 20]),
            (lambda f, roi, y, x: roi[(y - roi.origin[0]) // 5 * 5, x], ROI[20, 23]),
            (lambda f, roi, y, x: roi[gv.clip(y, roi.origin[0], roi.origin[0] + 9), x], ROI[9, 23]),
            (lambda f, roi, y, x: roi[y + gv.argmax(lambda i: i, 3), x], ROI[26, 23]),
            (lambda f, roi, y, x: roi[gv.map(lambda j, i: roi[j, i], (60, 60)).argmax()], 255),
            (
                lambda f, roi, y, x: roi[2 * roi[::2, ::2].argmin()[0], 0],
                ROI[ROI[::2, ::2].argmin() // 30 * 2, 0],
            ),
            (lambda f, roi, y, x: f[gv.clip(y, 0, 99) - y % 2, x], FRAMES[1, 44, 53]),
            (lambda f, roi, y, x: f[::2, ::2][y // 2, x // 2], FRAMES[1, 44, 52]),
            (
                lambda f, roi, y, x: gv.constant(TestPositions.WEIGHTS)[y - 21, x - roi.origin[1]],
                WEIGHTS[24, 23],
            ),
        ],
    )
    def test_numpy_s_pixel(self, formula, expected):
        assert self.found(formula) == expected

    @pytest.mark.parametrize(
        "formula",
        [
            lambda f, roi, y, x: roi[y - y % 2, x],
            lambda f, roi, y, x: roi[y // 2 * 2, x],
            lambda f, roi, y, x: roi[59 - y, x],
            lambda f, roi, y, x: roi[gv.where(x > 3, y, 0), x],
            lambda f, roi, y, x: roi[gv.int32(gv.history(y, 2).sum() / f[0, 0]), x],
            lambda f, roi, y, x: gv.constant(TestPositions.WEIGHTS)[y, x],
            lambda f, roi, y, x: gv.pyr_down(roi)[y // 2, x // 2],
            lambda f, roi, y, x: gv.pyr_up(roi)[2 * y, 2 * x],
        ],
    )
    def test_or_a_refusal_that_says_what_to_write(self, formula):
        with pytest.raises(gv.PipelineError, match="write y - top"):
            self.found(formula)

    @pytest.mark.parametrize(
        "formula",
        [
            lambda frame, y, x: frame[gv.clip(y, 0, frame.shape[0] - 1), x],
            lambda frame, y, x: gv.sum(
                lambda j, i: frame[j, i] - gv.constant(np.eye(100, 120))[j, i], frame.shape
            ),
        ],
    )
    def test_what_cropping_a_pipeline_would_change_is_refused(self, formula):
        pipeline = gv.pipeline(lambda frame: {"it": formula(frame, *frame.argmax())})
        assert pipeline.run(self.FRAMES, backend="reference")["it"][1] >= 255
        with pytest.raises(gv.PipelineError, match="top, left = "):
            pipeline.cropped(left=30, top=21, right=70, bottom=61).run(self.FRAMES, backend="reference")


class TestOtsu:
    FRAME = random_frames(2, 1, (60, 70), "uint16")[0] // 16

    @pytest.mark.parametrize("bins", [None, 256])
    def test_twelve_bits_less_a_dark_level(self, backend, bins):
        level = gv.pipeline(lambda frame, dark=300: {"it": gv.otsu(frame - dark, bins=bins)})
        expected = filters.threshold_otsu(self.FRAME.astype(int) - 300)
        assert level.run(self.FRAME[None], backend=backend)["it"][0] == expected > 255

    @pytest.mark.parametrize("bins", [256, 50])
    def test_floats(self, backend, bins):
        frame = (self.FRAME / 7 - 200).astype(np.float32)
        frame[0, :2] = np.nan, np.inf
        expected = filters.threshold_otsu(frame[np.isfinite(frame)], bins)
        assert one(lambda f: gv.otsu(f, bins), frame, backend=backend) == expected

    def test_signed_wide_and_flat_images(self):
        small = (self.FRAME // 16).astype(np.uint8)
        assert one(lambda f: gv.otsu(f - 200), small) == filters.threshold_otsu(small.astype(int) - 200)
        exact = filters.threshold_otsu(self.FRAME)
        assert one(lambda f: gv.otsu(gv.int32(f)), self.FRAME.astype(np.float32)) == exact
        assert ((one(lambda f: f * 10**6 > gv.otsu(f * 10**6), self.FRAME)) == (exact < self.FRAME)).all()
        assert one(gv.otsu, np.full((3, 3), -2.5, np.float32)) == -2.5


class TestPeaks:
    def test_a_saturated_spot_is_one_peak_at_its_centre(self, backend):
        y, x = np.indices((40, 50))
        spot = np.minimum(900 * np.exp(-((y - 19) ** 2 + (x - 27) ** 2) / 50), 255).astype(np.uint8)
        for size in (3, 7):
            found = one(lambda f, s=size: (p := gv.peaks(f, 10, s)).y * 100 + p.x, spot, backend=backend)
            assert found.tolist() == [1927]

    def test_of_equal_tops_in_one_window_the_first_counts(self):
        frame = np.uint8([[0, 5, 0, 5, 0, 0, 0, 5, 5, 5, 0, 6]])
        assert one(lambda f: gv.peaks(f, 0, 3).x, frame).tolist() == [1, 3, 8, 11]
        assert one(lambda f: gv.peaks(f, 0, 5).x, frame).tolist() == [1, 11]

    @pytest.mark.parametrize("ndim", [1, 2, 3])
    def test_flat_tops_are_scikit_image_s(self, backend, ndim):
        frame = np.random.default_rng(ndim).random((48, 30))
        frame = (ndimage.uniform_filter(frame, 2) * 6).astype(np.uint8)
        array = {1: frame[7], 2: frame, 3: frame.reshape(6, 8, 30)}[ndim]

        def positions(f):
            given = {1: f[7], 2: f, 3: gv.map(lambda z, y, x: f[8 * z + y, x], (6, 8, 30))}[ndim]
            found = gv.peaks(given)
            return gv.map(
                lambda i, k: gv.stack([found[name][i] for name in "zyx"[3 - ndim :]])[k], (found, ndim)
            )

        tops, count = ndimage.label(morphology.local_maxima(array), np.ones((3,) * ndim))
        pixels = [np.argwhere(tops == label) for label in range(1, count + 1)]
        centres = [each[((each - each.mean(0)) ** 2).sum(1).round(9).argmin()].tolist() for each in pixels]
        assert one(positions, frame, backend=backend).tolist() == sorted(centres) != []


def test_masked_arrays_are_refused():
    frames = np.ma.masked_greater(random_frames(0, 2, (8, 9)), 100)
    less_dark = gv.pipeline(lambda frame, dark=0: {"sum": (frame - dark).sum()})
    program = less_dark.compile((8, 9), "uint8", backend="reference")
    with program.stream() as live:
        for attempt in (
            lambda: program.run(frames),
            lambda: program.run(list(frames)),
            lambda: program.run([frames.data[0], frames[1]]),
            lambda: program.run(frames.data, dark=frames[0]),
            lambda: one(lambda frame: frame - frames[0], frames.data[0]),
            lambda: live.push(frames[0]),
        ):
            with pytest.raises(TypeError, match=r"masked array.*filled"):
                attempt()


class TestOnlyACrop:
    frames = np.random.default_rng(0).integers(0, 256, (2, 20, 32), np.uint8)

    def run(self, function, left=2, top=2, right=30, bottom=18):
        pipeline = gv.pipeline(lambda frame: {"value": function(frame)})
        cropped = pipeline.cropped(left=left, top=top, right=right, bottom=bottom)
        expected = pipeline.run(self.frames[:, top:bottom, left:right], backend="reference")
        assert_same(cropped.run(self.frames, backend="reference"), expected)

    def test_a_call_takes_no_position_beside_a_crop(self):
        def pixel(image, y, x):
            return image[y, x]

        def from_corner(frame):
            (y, x), (top, left) = frame.argmax(), frame.origin
            return gv.call(pixel, frame, y - top, x - left, shape=())

        self.run(from_corner)
        with pytest.raises(gv.PipelineError, match="y - top"):
            self.run(lambda frame: gv.call(pixel, frame, *frame.argmax(), shape=()))

    def test_what_a_call_makes_of_a_position_is_no_plain_index(self):
        with pytest.raises(gv.PipelineError, match="y - top"):
            self.run(lambda frame: frame[gv.call(int, frame.argmax()[0]), 3])

    def test_remap_reads_no_whole_frame_by_a_crop_s_indices(self):
        with pytest.raises(gv.PipelineError, match="as large as the whole frame"):
            self.run(lambda frame: gv.map(lambda y, x: gv.remap(self.frames[0], x + 0.5, y), frame.shape))

    def test_a_length_that_is_the_frame_s_by_chance(self):
        self.run(lambda frame: gv.bilateral(frame, 5, 20))
        dark = gv.constant(self.frames[0, :16, :20])
        self.run(lambda frame: gv.map(lambda y, x: frame[y, x] - dark[y, x], frame.shape), right=22)


def test_peaks_above_a_local_threshold():
    image, threshold = np.zeros((5, 9), np.uint8), np.tile(np.arange(9) * 10, (5, 1))
    image[2, 1:4] = image[2, 7] = 25
    assert one(lambda frame: gv.peaks(frame, threshold).x, image, backend="reference").tolist() == [2]


@pytest.mark.parametrize("method", ["linear", "nearest"])
def test_a_border_of_nan_is_not_rounded_to_zero(method):
    moved = one(
        lambda frame: gv.warp(frame, [[1, 0, 1], [0, 1, 0]], method=method, border=math.nan),
        np.uint8([[5, 7]]),
    )
    np.testing.assert_array_equal(moved, [[math.nan, 5]])


def test_a_region_has_no_line_of_the_labels():
    with pytest.raises(AttributeError, match="No column 'labels'"):
        one(lambda frame: gv.regions(frame > 0).largest().labels, np.ones((3, 3), np.uint8))


def test_an_index_along_a_crop_that_is_as_long_as_the_frame_is_wide():
    def brightest_row(frame, length):
        square = gv.crop(frame, top=2, bottom=7)
        return square[gv.map(lambda y: square[y].sum(), length(square)).argmax() + 0, 0]

    frame = np.arange(45, dtype=np.uint8).reshape(9, 5)
    assert one(lambda frame: brightest_row(frame, lambda square: square.shape[0]), frame) == frame[6, 0]
    with pytest.raises(gv.PipelineError, match="frame's corner or from the crop's"):
        one(lambda frame: brightest_row(frame, len), frame)

"""Template matching against OpenCV and exact integers, and the tracker."""

import itertools

import cv2
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

import gpuvision as gv
from gpuvision.apps import tracking
from gpuvision.backends.runners import source_of
from gpuvision.kernels import correlation
from gpuvision.language.ops.matching import METHODS
from tests.support import assert_same, random_frames


@gv.pipeline
def scores(frame, *, template, methods: gv.Const = METHODS):
    return {method: gv.match_template(frame, template, method) for method in methods}


def case(dtype, shape=(19, 50), size=(6, 9)):
    frames = random_frames(0, 1, shape, dtype)
    return frames, random_frames(1, 1, size, dtype)[0]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_against_opencv(dtype):
    frames, template = case(dtype)
    result = scores.run(frames, template=template, backend="reference")
    for method in METHODS:
        expected = cv2.matchTemplate(
            np.float32(frames[0]), np.float32(template), getattr(cv2, f"TM_{method.upper()}")
        )
        np.testing.assert_allclose(
            result[method][0], expected, atol=2e-5 * abs(expected).max(), err_msg=method
        )


def test_whole_numbers_are_exact():
    frames, template = case("uint16")
    windows, result = (
        sliding_window_view(frames[0], template.shape).astype(int),
        scores.run(frames, template=template, backend="reference"),
    )
    np.testing.assert_array_equal(result["sqdiff"][0], ((windows - template) ** 2).sum((2, 3)))
    np.testing.assert_array_equal(result["ccorr"][0], (windows * template).sum((2, 3)))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_the_same_on_every_back_end(compiled_backend, dtype):
    frames, template = case(dtype, size=(12, 17))
    options = {"template": template, "methods": ("sqdiff", "ccoeff_normed")}
    assert_same(
        scores.run(frames, backend=compiled_backend, **options),
        scores.run(frames, backend="reference", **options),
    )


@pytest.mark.parametrize(("shape", "size"), [((21, 81), (14, 18)), ((300, 290), (15, 13))])
@pytest.mark.parametrize("lanes", [8, 16])
def test_the_vector_loop_at_both_widths_with_signs_and_a_crop(monkeypatch, tmp_path, lanes, shape, size):
    monkeypatch.setenv("GPUVISION_CACHE", str(tmp_path))
    monkeypatch.setattr(correlation, "LANES", lanes)
    monkeypatch.setattr(correlation, "COLUMNS", 2 * lanes)
    frames, template = case("uint8", shape, size)
    signed = (template - 128).view(np.int8)
    cropped = gv.pipeline(lambda frame, t=signed: {"sum": gv.match_template(frame[1:, lanes:], t, "ccorr")})
    program = cropped.compile(shape, "uint8", backend="cpu", threads=2)
    assert "correlate(" in program.source
    assert_same(program.run(frames), cropped.run(frames, backend="reference"))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_flat_windows_are_no_match(dtype):
    frames, template = case(dtype)
    result = scores.run(frames * 0 + np.array(77.7).astype(dtype), template=template, backend="reference")
    assert not result["ccoeff_normed"].any()
    assert (scores.run(frames * 0, template=template, backend="reference")["sqdiff_normed"] == 1).all()


@gv.pipeline
def stacked(frame, *, templates):
    own = gv.map(lambda k, y, x: frame[y + k, x], (3, 15, 50))
    results = {f"each {method}": gv.match_template(own, templates, method) for method in METHODS}
    return results | {f"one {method}": gv.match_template(frame, templates, method) for method in METHODS}


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_a_stack_scores_as_its_templates_do_one_by_one(dtype):
    frames, templates = case(dtype)[0], random_frames(2, 3, (6, 9), dtype)
    result = stacked.run(frames, templates=templates, backend="reference")
    for k, template in enumerate(templates):
        for kind, image in (("each", frames[:, k : k + 15]), ("one", frames)):
            expected = scores.run(image, template=template, backend="reference")
            for method in METHODS:
                np.testing.assert_allclose(result[f"{kind} {method}"][0, k], expected[method][0], rtol=1e-6)


def test_a_user_s_own_stack_of_sums_takes_the_vector_loop():
    @gv.pipeline
    def sums(frame, *, taps):
        stack = gv.map(lambda k, y, x: frame[y + k, x] - 128, (3, 15, 50))

        def in_own(k, y, x):
            return gv.sum(lambda j, i: taps[k, j, i] * stack[k, y + j + 1, x + i + 2], (13, 9))

        def in_frame(k, y, x):
            return gv.sum(lambda j, i: frame[y + j, x + i] * taps[k, j, i], (13, 9))

        return {"own": gv.map(in_own, (3, 2, 37)), "frame": gv.map(in_frame, (3, 7, 5))}

    frames, taps = case("uint8")[0], random_frames(2, 3, (13, 9), "uint8")
    program = sums.compile(frames.shape[1:], "uint8", backend="cpu", taps=taps)
    assert program.source.count("  correlate_each(") == 2
    assert_same(program.run(frames), sums.run(frames, taps=taps, backend="reference"))


def test_mistakes():
    with pytest.raises(gv.PipelineError, match="needs a template each"):
        stacked.run(case("uint8")[0], templates=np.ones((2, 4, 4)))
    frames, template = case("uint8")
    with pytest.raises(gv.PipelineError, match="must fit inside"):
        scores.run(frames[:, :3], template=template)
    with pytest.raises(gv.PipelineError, match="one of sqdiff"):
        scores.run(frames, template=template, methods=["ncc"])


def shifted(shifts):
    texture = ndimage.gaussian_filter(np.random.default_rng(0).random((96, 96)), 1.5, mode="wrap")
    spectrum = np.fft.fft2((texture - texture.mean()) / texture.std() * 30 + 128)
    frames = [np.fft.ifft2(ndimage.fourier_shift(spectrum, shift[::-1])).real for shift in shifts]
    return np.round(frames + np.random.default_rng(1).normal(0, 1, np.shape(frames))).astype(np.uint8)


def test_known_shifts_to_a_tenth_of_a_pixel():
    shifts = np.vstack([[0, 0], np.random.default_rng(2).uniform(-6, 6, (60, 2))])
    frames = shifted(shifts)
    result = tracking.track.run(np.concatenate([frames, frames[:1] * 0]), template=frames[0, 30:46, 50:66])
    errors = np.column_stack([result["x"] - 57.5, result["y"] - 37.5])
    assert abs(errors[:-1] - shifts).max() < 0.1
    assert np.isnan(errors[-1]).all()
    lost = tracking.track.run(
        frames[:1], template=frames[0, :9, :9], near=(np.nan, np.nan), backend="reference"
    )
    assert np.isnan(lost["x"]).all()


def test_several_patches_are_followed_beyond_their_first_windows():
    shifts, points = np.outer(np.arange(40), [0.83, -0.41]), np.array([(20.3, 70), (35, 40)])
    found = tracking.follow(shifted(shifts), points)
    assert abs(np.stack([found["x"], found["y"]], axis=-1) - points - shifts[:, None]).max() < 0.1
    with pytest.raises(ValueError, match="8 pixels inside"):
        tracking.follow(shifted(shifts[:1]), [(3, 40)])


def test_the_code_does_not_grow_with_the_patches():
    def lines(count):
        given = {"template": np.zeros((count, 17, 17), np.uint8), "near": np.zeros((count, 2))}
        return len(
            source_of(
                tracking.track.plan((96, 96), "uint8", target="cpu", stage="vectorize", **given)
            ).splitlines()
        )

    assert lines(1000) < 1.2 * lines(2)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_each_patch_follows_its_own_parameters_as_they_change(dtype):
    frames = shifted([(0, 0), (1.3, -0.6)]).astype(dtype) * (200 if dtype == "uint16" else 1)
    templates, centres = (
        np.stack([frames[0, 30:47, 50:67], frames[0, 5:22, 9:26]]),
        np.array([(58.0, 38), (17, 13)]),
    )
    program = tracking.track.compile((96, 96), dtype, backend="reference", template=templates, near=centres)
    assert not program.trace.reads.have_changed()  # or `follow` would trace again at each step
    lost = centres * [[1], [np.nan]]
    for order, near in ([0, 1], centres), ([0, 1], lost), ([1, 0], lost[::-1]), ([1, 0], None):
        result = program.run(frames, template=templates[order], near=near)
        expected = (centres[order] if near is None else near) + np.array([1.3, -0.6])
        np.testing.assert_allclose(np.column_stack([result["x"][1], result["y"][1]]), expected, atol=0.05)


def test_on_real_footage_beside_opencv(recordings):
    frames = gv.open(next((recordings / "mraw").glob("data_showcase*.cih")))[:]
    template = frames[0, 10:30, 300:332].copy()
    result = tracking.track.run(frames, template=template)
    for frame, x, y, score in zip(frames, result["x"], result["y"], result["score"], strict=True):
        _, best, _, (left, top) = cv2.minMaxLoc(cv2.matchTemplate(frame, template, cv2.TM_CCOEFF_NORMED))
        assert (
            abs(x - 15.5 - left) <= 1 and abs(y - 9.5 - top) <= 1 and score == pytest.approx(best, abs=1e-3)
        )
    assert np.ptp(result["y"]) > 0.05


@pytest.mark.parametrize("near", [None, (57, 38)])
def test_a_crop_leaves_tracked_positions_in_the_full_frame(near):
    frames = shifted([(0, 0), (1.3, -0.6)])
    cropped = tracking.track.cropped(left=35, top=15, right=90, bottom=70)
    result = cropped.run(frames, template=frames[0, 30:46, 50:66], near=near, backend="reference")
    np.testing.assert_allclose([result["x"], result["y"]], [[57.5, 58.8], [37.5, 36.9]], atol=0.05)


def test_a_peak_at_the_edge_of_the_search_keeps_its_fraction():
    frames = shifted([(0, 0), (0.3, -0.2)])
    result = tracking.track.run(
        frames, template=frames[0, 30:46, 50:66], near=(57.5, 37.5), reach=0, backend="reference"
    )
    np.testing.assert_allclose([result["x"], result["y"]], [[57.5, 57.8], [37.5, 37.3]], atol=0.05)


def test_sharp_real_texture_has_no_bias(recordings):
    """Binning a photograph 4×4 from other starting points shifts it by exact quarters of a pixel."""
    photograph, quarters = (
        gv.open(recordings / "boat" / "img1.pgm")[0],
        np.array([(0, 0), (1, 0), (2, 2), (-1, 3)]),
    )
    parts = [photograph[8 - dy :, 8 - dx :][:640, :800].reshape(160, 4, 200, 4) for dx, dy in quarters]
    frames, errors = np.mean(parts, axis=(2, 4)).round().astype(np.uint8), []
    for top, left in itertools.product(range(12, 132, 16), range(12, 172, 16)):
        if (template := frames[0, top : top + 16, left : left + 16]).std() > 20:
            centre = np.array([left, top]) + 7.5
            result = tracking.track.run(frames, template=template, near=centre, reach=3, backend="cpu")
            errors.append(
                abs(np.column_stack([result["x"], result["y"]]) - centre - quarters / 4).max(axis=1)
            )
    errors = np.array(errors)
    assert (
        errors[:, 0].max() < 1e-3 and np.median(errors[:, 1:]) < 0.05 and np.mean(errors[:, 1:] < 0.1) > 0.9
    )

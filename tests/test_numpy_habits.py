"""NumPy as people write it gives NumPy's answer, or is refused with a line that works when pasted."""

import re
import runpy
import sys
import warnings

import cv2
import numpy as np
import pytest
from scipy import ndimage

import gpuvision as gv
from gpuvision.language.values import IMPLEMENTED
from tests.support import assert_same, one, random_frames

FRAME = random_frames(1, 1, (24, 30))[0]
Y, X = np.mgrid[:24, :30]
NAMES = {"np": np, "Y": Y, "X": X, "DISC": np.hypot(Y - 12, X - 15) < 6}

# `f` is the frame, `g` the same as floats of either sign, `n` those with some NaN, `m` a mask, `p` a profile.
ELEMENTS = """
np.add(f, 1); np.subtract(3, f); np.multiply(X, f); np.divide(f, 3); np.floor_divide(f, 7); np.mod(f, 7)
np.divmod(f, 9); divmod(g, 2); np.negative(f); np.left_shift(f, 2); np.right_shift(f, 2); np.invert(m)
np.bitwise_and(f, 15); np.bitwise_or(m, DISC); np.bitwise_xor(f, X); X == f; X != f; X > f; X >= f; X < f
X <= f; np.power(f, 2); (f / 255) ** 2.2; 2 ** (f // 40); 10 ** (g / 9); g ** (f % 3); g ** 1.5
f ** np.float32(2); np.logical_and(m, f); np.logical_or(m, n); np.logical_xor(m, DISC); np.logical_not(f)
np.isclose(g, 1, 0.5); np.isnan(n); np.isinf(1 / (g * m)); np.isfinite(n); np.nan_to_num(n / m)
np.nan_to_num(n, nan=-1); np.minimum(n, 1); np.maximum(f, X); np.fmin(n, 1); np.fmax(1, n); np.clip(f, 50, 99)
g.clip(min=0); np.abs(g); np.fabs(f); np.sign(n); np.floor(g); np.ceil(g); np.trunc(g); np.rint(g)
np.square(f); np.sqrt(f); np.round(g); np.around(g, 1); np.round(f, -1); g.round(); round(g[3, 4])
round(g[3, 4], 1); np.cbrt(g); np.hypot(g, f); np.exp(g); np.log(f); np.log2(f); np.floor(np.log2(f))
np.log10(f); np.log1p(g / 1e9); np.sin(g); np.cos(g); np.tan(g); np.tanh(g); np.arcsin(g); np.arccos(g)
np.arctan(g); np.arctan2(g, f - 80); np.degrees(g); np.rad2deg(g); np.radians(f); np.deg2rad(f)
np.arctan2(g * m, g[::-1] * m)
np.where(m, f, 0); np.where(DISC, g, np.nan); f.astype(float); g.astype(int); f.astype(np.uint32) * 9
f.astype("f4", copy=False); np.astype(f, bool); np.positive(g); divmod(999, f + 1)
"""
REDUCTIONS = """
np.cov(*np.nonzero(m)); np.corrcoef(p, f[0]); np.polyfit(X[0], p, 1); np.nanpercentile(n, [10, 50])
np.median(f.reshape(8, 3, 10, 3), axis=(1, 3)); f.reshape(8, 3, 10, 3).std(axis=(1, 3))
np.sum(f); f.sum(0); f.sum(axis=(0, 1)); f.sum(dtype=np.float64); g.sum(-1, keepdims=True); np.mean(f, axis=1)
f / f.mean(axis=1, keepdims=True); f.max(keepdims=True); np.var(f); np.std(g, ddof=1); f.std(axis=0)
g.var(1, ddof=1, keepdims=True); m.any(axis=1); np.any(m); m.all(0); np.all(f < 200, axis=1); f.min(axis=0)
np.min(n); np.max(n, axis=0); np.amin(f); np.amax(g); np.ptp(f, axis=1); np.count_nonzero(n, axis=0)
f.argmax(axis=1); g.argmin(axis=0); f.argmax(1, keepdims=True); np.argmax(f); np.argmin(n); np.argmax(n, 1)
np.nanargmax(n); np.nanargmin(n, axis=0); np.unravel_index(np.argmax(f), f.shape); divmod(f.argmax(), 30)
np.unravel_index(f.argmin(), f.shape); f.argmax() // 30; f.argmax() % 30
np.unravel_index(np.argmax(p), p.shape); np.nanmin(n); np.nanmax(n, 1); np.nansum(n); np.nanmean(n, 0)
np.nanvar(n); np.nanstd(n, 1); np.nanmedian(n); np.median(f); np.median(f, axis=0)
np.median(n, 1, keepdims=True); np.percentile(g, [5, 95], axis=1); np.quantile(f, 0.9); np.average(f)
np.average(X, weights=f); np.average(np.arange(30), weights=p); np.average(f, axis=0, weights=np.arange(24))
np.linalg.norm(g); np.linalg.norm(f, axis=1); (f * X).sum() / f.sum(); f @ np.ones(30); np.arange(24) @ f
p @ p; f @ f.T; np.dot(g, p); p.dot(2); np.outer(p, p[:3]); m @ m.T; f.reshape(12, 2, 15, 2).mean(axis=(1, 3))
f.reshape(8, 3, 10, 3).max(3).max(1); f.sum().item(); np.bincount(f.ravel())
np.bincount(f.ravel(), minlength=256); np.bincount(X.ravel(), g.ravel()); np.histogram(f)
np.histogram(f, 256, (0, 256)); np.histogram(g, bins=7); np.histogram(f, [0, 9, 80, 255])
np.max(m); m.min(0); f[(f > 250).max(1)]; np.all(f[f > 999]); np.outer(m[0], m[1]); np.dot(m, True)
f.argmax() == np.argmax(f); f.argmax() != 7; 2 * f.argmax(); np.nan_to_num(f.astype(float) / m)
np.searchsorted([0, 1, np.nan], n); np.searchsorted([0, 1, np.nan], n, "right")
np.histogram(f - 80, 5, weights=g); np.histogram(n, 4, range=(-1, 1), density=True); np.histogram(f[m], 3)
"""
INDEXING = """
np.sort(f.ravel())[-20:]
np.sort(f[m]); np.cov(np.argwhere(m).T); np.corrcoef(f[:3]); f[np.nonzero(m)[0].max()]
p[np.flatnonzero(p > 1900)[1] - 1]; f[np.nonzero(f > 250)[0].min() : np.nonzero(m)[0].max() + 1].sum()
np.argmax(f[1:, : np.argmax(p) + 1])
np.unravel_index(np.argmax(w := f[1:, : np.argmax(p) + 1]), w.shape)
np.average(np.arange(3), weights=p[(i := np.argmax(p[2:-2]) + 2) - 1 : i + 2])
(g[:3, (i := np.argmax(p[2:-2])) : i + 3] * np.eye(3)).sum()
np.where(m.any(0))[0][[0, -1]]; p[[np.argmin(p), 2]]; np.isin(f, [0, 255]); np.subtract(f, 9, dtype="float32")
f[-1]; f[-1, -2]; f[:, -1]; f[-5:, :-3]; p[:, None]; p[None]; f - p[None, :]; f[..., None]; f[:, None, ::-2]
f[[1, 5]]; f[:, [0, 2]]; f[[1, 2], [3, 4]]; f[None][:, [1, 2], 3]; f[Y // 2, X]; f[:, np.arange(4)[:, None]]
f[m]; f[m].mean(); g[~m].std(); f[DISC].max(); f[m] * g[m]; f[m].size; f[m][-1]; f[m][-1 - f[0, 0] % 5]
f[m][2:-1]; f[m][f[m] > 99]
f[m.any(1)]; f[:, p > 1900].sum(0); np.median(f[f > 0]); f[f > 999].sum(); f[np.nonzero(m)]
np.where(p > 1900)[0][-1]; np.nonzero(m); np.where(m); m.nonzero(); np.flatnonzero(m); np.argwhere(m)
np.diff(np.flatnonzero(p > 1900)); f[np.argmax(p) // 2 :].sum()
g[2 : np.argmin(p) + 3, np.argmax(p) - 1 : np.argmax(p) + 2].mean()
f[np.argmax(p) - 99 : -3, : np.argmin(p) + 1].max(); p[: np.argmax(p) - 40]; np.argmax(p[np.argmin(p) :])
np.searchsorted(np.cumsum(p), p.sum() / 2); np.searchsorted([1, 80, 80], f, "right")
np.digitize(n, [-1, 0, 2]); np.digitize(f, [99, 50, 9], right=True); np.interp(n, [-1, 0, 2], [5, 1, 9])
np.interp(9000, p.cumsum(), X[0])
"""
LAYOUT = """
np.correlate(p, [1, 2, 5]); np.correlate([1, 2, 5, 7], p, "same"); np.correlate(p, f[0], "full")
f[m].shape[0]; np.argwhere(m)[np.argwhere(m)[:, 1] > 3]
np.shape(f); np.ndim(f); np.size(f); np.copy(f); f.flatten(); np.ravel(p); np.reshape(f, (30, -1))
f.transpose(); np.zeros_like(f); np.ones_like(m, dtype=float); np.full_like(g, 2.5); np.empty_like(f).shape
f.transpose(1, 0); np.expand_dims(p, -1); np.squeeze(f[None]); np.transpose(f[None], (2, 0, 1))
np.swapaxes(f, 0, 1); np.flip(f); np.flip(f, 1); np.flipud(f); np.fliplr(f); np.rot90(f); np.rot90(f, -1)
np.roll(f, 3); np.roll(f, -2, axis=0); np.roll(f, (1, 2), (0, 1)); np.roll(p, -np.argmax(p))
np.repeat(f, 2, 0); p.repeat(3); np.pad(f, 2); np.pad(g, ((1, 0), (2, 40)), "reflect")
np.pad(p, 3, mode="edge"); np.pad(f, 1, "wrap"); np.pad(m, 1, constant_values=1); np.concatenate([f, g, Y])
np.concatenate(([0], p)); np.stack([f, g]); np.stack([f, X], axis=-1); np.hstack([f, f]); np.hstack([p, 1])
np.vstack([f, p]); np.column_stack([f[m], g[m]]); np.dstack([m, m]); np.stack([f.max(), 2]); np.diff(f)
np.diff(g, axis=0); np.diff(m); np.diff(p, 2); np.gradient(f); np.gradient(p, 0.5); np.gradient(g, axis=0)
np.cumsum(f); f.cumsum(axis=1); np.cumsum(g, 0); np.cumsum(g[m]); np.convolve(p, np.ones(5) / 5, "same")
np.convolve(p, [1, -1, 3, 2]); np.convolve([1, 2], p, "valid"); np.convolve(p, [1, 2, 3, 4], mode="same")
np.convolve(m[0], m[1]); np.convolve(p, [1, np.nan]); np.roll(f, np.arange(30), 1); np.roll(f, (1,), (0, 1))
np.roll(f[:2, :2], np.array([1, 0]), (0, 1)); np.roll(f, f[0, :2], (1, 0)); np.dstack([p, p])
np.vstack([f.min(), f.max()]); np.column_stack([f.min(), f.max()])
"""
ASSIGNMENTS = [
    "f[m] = 0",
    "f[DISC] = 7.9",
    "f[m] += 300",
    "f[:3] = 0; f[-1, 2] = 9; f[5:9, ::-3] = np.arange(10)",
    "f[1:] = f[:-1]",
    "f[2:4] -= 500",
    "f[np.argmax(p) // 2 :, np.argmin(p)] = 1",
    "old = f.copy(); f[...] = 1; f = f + old",
    "f = np.zeros_like(g); f[m] = g[m]",
    "m[:, 4:] = 0; f = m",
    "f = g; g[g < 0] = np.nan",
    "f[np.argmax(p) // 9 - 5] = 0",
    "f = f[2:]; f -= 3; f *= 2; f[0] = 1",
    "f[np.argmax(p) // 2 :, 3:] *= 2; f[0] += 1",
    "part = f[2:]; part += 1; f[2:] = part",
    "old = f + 0; f += 1; f = f * old",
]
GROUPS = {"elements": ELEMENTS, "reductions": REDUCTIONS, "indexing": INDEXING, "layout": LAYOUT}


def formulas(text):
    return re.split(r"; |\n", text.strip())


def evaluated(formula, frame):
    """Each array that it gives. NumPy gets int64 pixels, since ours never wrap."""
    f = frame.astype(int) if isinstance(frame, np.ndarray) else frame.copy()
    g = (f.astype("float32") - 80) / 32
    names = {**NAMES, "f": f, "g": g, "n": np.where(f % 37 == 5, np.nan, g), "m": f > 90, "p": f.sum(axis=0)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exec(formula if formula in ASSIGNMENTS else f"f = {formula}", names)
    return names["f"] if isinstance(names["f"], tuple) else (names["f"],)


def pipeline_of(chosen):
    return gv.pipeline(
        lambda frame: {f"{k} {each}": v for each in chosen for k, v in enumerate(evaluated(each, frame))}
    )


@pytest.mark.parametrize(
    "formula", [*formulas("".join(text.strip() + "\n" for text in GROUPS.values())), *ASSIGNMENTS]
)
def test_numpy_s_answer(formula):
    found = pipeline_of([formula]).run(FRAME[None], backend="reference")
    for ours, theirs in zip(found.values(), map(np.asarray, evaluated(formula, FRAME)), strict=True):
        assert (ours[0].shape, ours[0].dtype == bool) == (theirs.shape, theirs.dtype == bool)
        np.testing.assert_allclose(ours[0], theirs, rtol=2e-6 if ours[0].dtype.kind == "f" else 0)


def test_every_function_that_stands_in_for_numpy_s_is_tried(monkeypatch):
    untried = set(IMPLEMENTED)

    class Noting(dict):
        def __getitem__(self, function):
            untried.discard(function)
            return super().__getitem__(function)

    monkeypatch.setattr(sys.modules[gv.Value.__module__], "IMPLEMENTED", Noting(IMPLEMENTED))
    for chosen in [*map(formulas, GROUPS.values()), ASSIGNMENTS]:
        pipeline_of(chosen).plan(FRAME.shape, "uint8", target="cpu", stage="baseline")
    assert not untried


def test_what_changes_its_length_or_has_four_axes_is_the_same_on_every_back_end(compiled_backend):
    chosen = [each for each in formulas(INDEXING) if "argmax" in each]
    chosen += ["f[m.any(1)]", "np.cumsum(g[m])", "f.argmax(axis=0)", "np.bincount(f.ravel(), g.ravel())"]
    pipeline = pipeline_of([*chosen, "f.reshape(12, 2, 15, 2).mean(axis=(1, 3))", "f[m] += 300"])
    frames = random_frames(1, 4, FRAME.shape)
    assert_same(pipeline.run(frames, backend=compiled_backend), pipeline.run(frames, backend="reference"))


@pytest.mark.parametrize("lines", ["part = f[2:]; part[0] = 1", "part = f.T; f[0] = 1", "dark[0] = 1"])
def test_an_assignment_that_numpy_would_make_to_two_arrays_is_refused(lines):
    pipeline = gv.pipeline(lambda frame, dark=FRAME: exec(lines, {"f": frame, "dark": dark}))
    with pytest.raises(gv.PipelineError, match=r"image.copy\(\)"):
        pipeline.run(FRAME[None], backend="reference")


@pytest.mark.parametrize(
    "lines",
    [
        "part = f[2:]; part *= 0",
        "other = f; other += 1",
        "whole = f; f = whole[2:]; whole -= 1",
        "for row in f: row -= row.min()",
        "same = f.astype(f.dtype, copy=False); same //= 2",
        "a, f = f[1:], f[:-1]; a -= f",
        "part = f[:2]; part += 1; f[2:4] = part",
    ],
)
def test_an_array_that_numpy_would_have_changed_through_another_name_is_refused(lines):
    def changed(frame):
        exec(lines, names := {"f": frame})
        return names["f"]

    with pytest.raises(gv.PipelineError, match=r"image\[10:\] \+= 1"):
        one(changed, FRAME)


@pytest.mark.parametrize("formula", ["p[-np.argmax(p)]", "f[2, -1 - f[0] % 7]"])
def test_an_index_that_is_written_to_count_from_the_end_is_not_mirrored(formula):
    with pytest.raises(gv.PipelineError, match="Write index % 30"):
        one(lambda f: evaluated(formula, f)[0], FRAME)


@pytest.mark.parametrize(
    "formula", ["f.mean(dtype=int)", "m.sum(dtype=bool)", "m.cumsum(dtype=bool)", "np.less(f, 9, dtype=bool)"]
)
def test_a_dtype_that_does_more_than_convert_is_refused(formula):
    with pytest.raises(gv.PipelineError, match="Leave out dtype="):
        one(lambda f: evaluated(formula, f)[0], FRAME)


def test_a_change_in_place_leaves_what_was_made_from_the_array():
    @gv.pipeline
    def spread(frame, dark=FRAME):
        whole = frame
        image = whole * 2
        blobs, earlier = gv.regions(frame >= 0, intensity=image), gv.delay(frame)
        measured = blobs.measure(image)
        image += dark
        earlier -= 1
        dark //= 2
        frame -= dark
        return {"least": blobs.intensity_min + measured.intensity_min, "frame": frame, "earlier": earlier}

    found = spread.with_variables().run(FRAME[None] | 1, backend="reference")
    assert found["least"][0].tolist() == [4]
    np.testing.assert_array_equal(found["frame"][0], (FRAME | 1).astype(int) - FRAME // 2)


@pytest.mark.parametrize(
    "formula",
    [
        "f[f < 0].max()",
        "85 - np.nonzero(f < 0)[0].min()",
        "np.flatnonzero(p < 0)[0]",
        "np.flatnonzero(p < 0)[[0, -1]]",
        "np.ptp(f[f < 0])",
        "np.argmax(f[f < 0])",
        "f[m][10**4]",
        "p[np.flatnonzero(p < 0)[0] - 1]",
        "f[np.nonzero(f < 0)[0].min() :].mean()",
    ],
)
def test_where_numpy_has_nothing_to_pick_the_answer_is_nan(formula):
    with pytest.raises((ValueError, IndexError)):
        evaluated(formula, FRAME)
    assert np.isnan(one(lambda f: evaluated(formula, f)[0], FRAME)).all()


def areas(mask):
    return np.array([cv2.contourArea(each) for each in cv2.findContours(mask, cv2.RETR_LIST, 1)[0]])


@pytest.mark.parametrize(
    "formula",
    [
        lambda call, f, n: call(cv2.Sobel, f, cv2.CV_64F, 1, 0, ksize=n),
        lambda call, f, n: call(cv2.blur, f, (n, n)),
        lambda call, f, n: call(np.stack, [f, f // 2], axis=-1),
        lambda call, f, n: call(cv2.threshold, f, 0, 255, cv2.THRESH_OTSU)[1],
        lambda call, f, n: call(cv2.moments, f, True)["m10"],
        lambda call, f, n: call(cv2.minMaxLoc, f)[3][0],
        lambda call, f, n: call(cv2.connectedComponentsWithStats, (f > 150).astype("uint8") * 255)[2][1:, 4],
        lambda call, f, n: call(areas, (f > 150).astype("uint8")),
        lambda call, f, n: call(lambda image: image.mean(), f),
    ],
)
def test_gv_call_takes_opencv_as_it_is_written(formula):
    pipeline = gv.pipeline(lambda frame, n=5: {"it": formula(gv.call, frame, n)})
    expected = formula(lambda function, *values, **keywords: function(*values, **keywords), FRAME, 5)
    np.testing.assert_array_equal(pipeline.run(FRAME[None], backend="reference")["it"][0], expected)


def test_gv_call_says_what_it_cannot_work_out():
    def unpacked(frame):
        _, image = gv.call(lambda image: (0, image), frame, pure=False)
        return image

    with pytest.raises(gv.PipelineError, match="list their shapes"):
        one(unpacked, FRAME)
    with pytest.raises(gv.PipelineError, match=r"gv\.regions has outlines"):
        one(lambda f: gv.call(cv2.findContours, f, cv2.RETR_LIST, 1), FRAME)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="older tracebacks name no column")
def test_a_size_from_a_parameter_is_advised_to_be_fixed():
    with pytest.raises(gv.PipelineError, match=r"gv\.Const"):
        gv.pipeline(lambda frame, half=2: {"it": np.arange(-half, half + 1)}).run(FRAME[None])


def test_a_frame_is_inverted_in_its_own_type():
    np.testing.assert_array_equal(one(lambda f: ~f, FRAME), ~FRAME)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="older tracebacks name no column")
@pytest.mark.parametrize(
    "lines",
    [
        "it = np.sort(f, axis=0)",
        "it = np.unique(f[f > 90])[-3:]",
        "it = np.polyfit(np.arange(30), f.mean(axis=0), 2)[0]",
        "it = np.linalg.eigh(np.cov(np.argwhere(f > 90).T))[0]",
        "it = np.linalg.svd(np.argwhere(f > 90).T * 1.0)[1]",
        "it = np.cumprod(f[0, :3], dtype=float)",
        "it = np.abs(np.fft.rfft(f[3])).max()",
        "it = np.pad(f, 2, mode='symmetric')",
        "it = np.sum(f, where=f > 90)",
        "it = np.maximum.accumulate(f[0])",
        "it = np.linalg.eigvalsh(np.eye(2) * f[0, 0])",
        "it = np.array([f.max(), 2], dtype=float)",
        "it = np.asarray(f)",
        "it = np.float32(f // 2)",
        "it = np.arange(256)[f]",
        "it = np.zeros(f.shape); it[f > 90] = 1",
        "it = np.ones(f.shape); it += f",
        "it = ndimage.label(f > 90)[1]",
        "it = ndimage.center_of_mass(f)[0]",
        "it = cv2.Sobel(f, cv2.CV_64F, 1, 0, ksize=5)",
        "it = cv2.threshold(f, 0, 255, cv2.THRESH_OTSU)[0]",
        "it = cv2.resize(f, f.shape)",
        "it = cv2.moments(f)['m10']",
        "it = cv2.createCLAHE().apply(f)",
    ],
)
def test_the_advice_works_when_pasted(lines, tmp_path):
    def function_of(lines, name):
        (tmp_path / name).write_text(
            "def function(f):\n    " + lines.replace("; ", "\n    ") + "\n    return it"
        )
        return runpy.run_path(str(tmp_path / name), {"np": np, "cv2": cv2, "ndimage": ndimage, "gv": gv})[
            "function"
        ]

    with pytest.raises(gv.PipelineError) as refusal:
        one(function_of(lines, "first.py"), FRAME)
    *old, new = re.findall("`(.*?)`", str(refusal.value))
    pasted = lines.replace(old[0], new) if old else lines.replace("; ", f"; {new}; ")
    found = one(function_of(pasted, "second.py"), FRAME)
    np.testing.assert_allclose(found, function_of(lines, "first.py")(FRAME), rtol=1e-5)


def test_finding_the_advice_writes_no_file(tmp_path):
    with pytest.raises(gv.PipelineError, match="OpenCV cannot"):
        one(lambda f: cv2.imwrite(str(tmp_path / "frame.png"), f), FRAME)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("weights", [lambda f: f - 99, lambda f: f / 7, lambda f: f > 90])
def test_a_histogram_with_weights(backend, weights):
    found = one(lambda f: gv.histogram(f // 16, 16, weights=weights(f)), FRAME, backend=backend)
    np.testing.assert_allclose(
        found, np.bincount(FRAME.ravel() // 16, weights(FRAME.astype(int)).ravel(), 16), 1e-6
    )


@pytest.mark.parametrize("size", [2, 4, 10, 14, 50])
def test_an_even_box_is_opencv_s(size):
    exact = cv2.blur(np.float64(FRAME), (size, size))
    np.testing.assert_allclose(one(lambda f: gv.box(f, size), np.float32(FRAME)), exact, rtol=1e-6)
    np.testing.assert_array_equal(one(lambda f: gv.box(f, size), FRAME), np.floor(exact + 0.5 + 1e-9))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_a_gaussian_of_301_is_opencv_s(dtype):
    frame = random_frames(0, 1, (160, 170), dtype)[0]
    found = one(lambda f: gv.gaussian(f, 301), frame, backend="cpu")
    np.testing.assert_allclose(
        found, cv2.GaussianBlur(frame, (301, 301), 0), rtol=1e-5 * (dtype == "float32")
    )

"""A slice gives NumPy's answer or a refusal, and a crop the uncropped frame's or a refusal."""

import random

import numpy as np
import pytest

import gpuvision as gv
from tests.support import one

BOTH_WAYS_OUT = r"\.copy\(\).*gv\.crop\("


def regions_top(mask):
    return gv.regions(mask).top.min() if isinstance(mask, gv.Value) else np.nonzero(mask)[0].min()


# Of a part `a` of the frame `f`. The first kind needs no corner, and is never refused.
WITHOUT_A_CORNER = [
    lambda f, a: a,
    lambda f, a: a[1, 0] + a[-1, -1],
    lambda f, a: a.sum(axis=0)[1:].max(),
    lambda f, a: (a / 4).min(),
    lambda f, a: a[a > 99].sum(),
    lambda f, a: (a * np.arange(a.shape[1])).sum() / a.sum(),
    lambda f, a: np.argmax(a.sum(axis=1)),
    lambda f, a: np.nonzero(a > 99)[1],
    lambda f, a: a[np.unravel_index(np.argmin(a), a.shape)],
]
WITH_A_CORNER = [
    lambda f, a: 50 + a.sum(axis=1).argmax(),
    lambda f, a: a.argmin(axis=1),
    lambda f, a: (a - a.mean()).T[0].argmax(),
    lambda f, a: regions_top(a > 60),
    lambda f, a: f[a[:, 0].argmax(), a[0].argmax()],
    lambda f, a: a[f[:2, 0].argmax(), f[0, :2].argmin()],
    lambda f, a: a[:, 0].argmax() > 1,
]


@pytest.mark.parametrize("seed", range(24))
def test_a_slice_gives_numpy_s_answer_or_a_refusal_and_its_copy_numpy_s(seed):
    rng = random.Random(seed)
    frame = np.random.default_rng(seed).integers(1, 256, rng.choice([(24, 24), (24, 31), (32, 24)]), np.uint8)

    def some_slice():
        start, stop = rng.choice([None, 0, 1, 3, -20]), rng.choice([None, None, -1, 21])
        return rng.choice([slice(start, stop)] * 3 + [slice(start, stop, 2), slice(None, None, -1)])

    keys = [(some_slice(), some_slice()), (slice(rng.randrange(2), None), slice(None, -1))]
    for formula in WITHOUT_A_CORNER + WITH_A_CORNER:
        expected = formula(frame.astype(int), frame.astype(int)[keys[0]][keys[1]])
        copied = one(lambda f, formula=formula: formula(f, f[keys[0]][keys[1]].copy()), frame)
        np.testing.assert_allclose(copied, expected, rtol=1e-6)
        try:
            found = one(lambda f, formula=formula: formula(f, f[keys[0]][keys[1]]), frame)
        except gv.PipelineError as error:
            assert formula in WITH_A_CORNER and ".copy()" in str(error) and "gv.crop(" in str(error)
        else:
            np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize(
    "formula",
    [
        lambda f: f[5:].sum(axis=1).argmax(),
        lambda f: f.sum(axis=1)[5:].argmax(),
        lambda f: gv.histogram(f)[1:].argmax(),
        lambda f: gv.crop(f[5:], top=1).argmax()[0],
        lambda f: (f[:-1] - f[1:]).argmax()[0],
        lambda f: gv.regions(gv.gaussian(f[5:]) > 9).largest().y,
        lambda f: gv.regions(f[5:] > 9).largest().contours.y,
        lambda f: gv.regions(f[:, 5:] > 9).circle_x,
        lambda f: gv.delay(gv.select(f[5:, 5:] > 9)).y,
        lambda f: gv.peaks(f[5:]).y,
        lambda f: gv.match_template(f[5:], np.ones((2, 2))).argmax()[0],
        lambda f: gv.argmax(lambda y: f[5:][y, 0], f[5:].shape[0]),
        lambda f: f[5:][f.argmax()],
        lambda f: gv.remap(f[5:], *f.argmax()),
        lambda f: f[5:].origin[0],
    ],
)
def test_what_could_count_from_either_corner_is_refused(formula):
    with pytest.raises(gv.PipelineError, match=BOTH_WAYS_OUT):
        one(formula, np.zeros((12, 14), np.uint8))


def test_a_table_from_a_slice_has_all_but_its_positions():
    def fields(frame):
        part = frame[2:]
        blobs, peaks = gv.regions(part > 0, intensity=part), gv.peaks(part, 0)
        found = blobs[blobs.area > 1].largest()
        return gv.stack([found.area, found.x, found.intensity_max, peaks.value[0], gv.select(part).count()])

    frame = np.zeros((9, 9), np.uint8)
    frame[5, 3:6] = 1, 7, 2
    assert one(fields, frame).tolist() == [3, 4, 7, 7, 3]


@pytest.mark.parametrize("side", [255, 256])
def test_a_histogram_is_not_the_frame_s_axis_by_being_as_long(side):
    frame = np.full((side, side), 7, np.uint8)
    frame[0, :5] = 8
    assert one(lambda f: (h := gv.histogram(f))[1:][h.argmax()], frame) == 5


@pytest.mark.parametrize("part", [np.s_[:], np.s_[:-1, :-1]])
def test_an_index_from_a_picture_that_may_be_the_frame_s_does_not_read_a_crop(part):
    frame = np.arange(48, dtype=np.uint8).reshape(6, 8)
    with pytest.raises(gv.PipelineError, match="frame's corner or from the crop's"):
        one(lambda f: gv.crop(f, top=2)[gv.constant(frame)[part].argmax()], frame)


def pool(c):
    return gv.regions(c > 99).largest()


def centroid(c, over, left=0):
    return gv.sum(lambda y, x: (x + left) * c[y, x], over) / c.sum()


# Of a frame or its crop `c`. The first kind is never refused.
SAME_AS_UNCROPPED = [
    lambda c: gv.stack([*c.argmax(), pool(c).x, pool(c).bottom, gv.peaks(c, 99).y[0], gv.select(c).x.min()]),
    lambda c: gv.stack([*np.unravel_index(np.argmax(c), c.shape), *np.argwhere(c)[0], c.argmax(0).max()]),
    lambda c: np.argmax(np.diff(np.convolve(c.sum(axis=0), [1, 2, 1]))),
    lambda c: np.searchsorted(c.sum(axis=0).cumsum(), c.sum() / 2),
    lambda c: gv.stack(gv.match_template(gv.gaussian(c), np.ones((2, 2), int), "ccorr").argmax()),
    lambda c: centroid(c, c.shape, c.origin[1]) - pool(c).x,
    lambda c: centroid(c, tuple(map(int, c.shape))) + c.origin[1],
    lambda c: (lambda at: gv.sum(lambda y, x: (x - at) ** 2 * c[y, x], c.shape))(centroid(c, c.shape)),
    lambda c: gv.sum(lambda x: c[pool(c).top, x], gv.Between(pool(c).left + 1, c.origin[1] + c.shape[1])),
    lambda c: gv.histogram(gv.regions(c > 99).top, 100).argmax(),
    lambda c: c[pool(c).top : pool(c).bottom, pool(c).left + 1 :].sum(),
    lambda c: gv.resize(c, (2 * len(c), c.shape[1]), "nearest").argmax()[0] // 2 + c.origin[0],
]
SAME_OR_REFUSED = [
    lambda c: centroid(c, c.shape),
    lambda c: centroid(c, c.shape) - pool(c).x,
    lambda c: (centroid(c, c.shape) + pool(c).x) / 2,
    lambda c: gv.delay(centroid(c, tuple(map(range, c.shape)))),
    lambda c: gv.max(lambda y, x: gv.where(c[y, x] > 99, y, -1), c.shape),
    lambda c: gv.map(lambda y, x: c[y, x + 1] - c[y, x], (len(c), c.shape[1] - 1)).argmax()[1],
    lambda c: gv.argmax(lambda y: c[y].sum(), len(c)),
    lambda c: c[gv.histogram(gv.regions(c > 99).top, 100).argmax(), pool(c).left],
    lambda c: gv.histogram(gv.select(c).y, c.shape[0]).argmax(),
    lambda c: gv.histogram(gv.map(lambda y, x: y, c.shape), 64, weights=c).argmax(),
    lambda c: gv.sum(lambda x: c[pool(c).top, x], gv.Between(0, pool(c).left + 1)),
    lambda c: gv.sum(lambda x: c[pool(c).top, x], gv.Between(pool(c).left + 1, c.shape[1])),
    lambda c: gv.resize(c, (2 * len(c), 2 * c.shape[1]), "nearest").argmax()[0],
    lambda c: pool(gv.warp(c, [[1, 0, 1], [0, 1, 1]])).x,
    lambda c: gv.remap(c, *np.indices(c.shape)[::-1]).argmax()[1],
    lambda c: gv.pyr_up(c).argmax()[0],
    lambda c: gv.crop(gv.pyr_up(c), top=1).argmax()[0],
    lambda c: gv.call(np.repeat, c, 2, 0, shape=(2 * len(c), c.shape[1])).argmax()[0],
    lambda c: c[::2].argmax()[0],
    lambda c: c[2:].argmax()[0],
    lambda c: c.argmax() // c.shape[1],
    lambda c: c.reshape(-1).argmax() % c.shape[1],
    lambda c: np.argmax(c[2:].sum(axis=1)),
    lambda c: np.unravel_index(np.argmax(c), tuple(map(int, c.shape)))[0],
    lambda c: (c * np.mgrid[: len(c), : c.shape[1]][1]).sum() / c.sum(),
    lambda c: np.average(np.arange(len(c)), weights=c.sum(axis=1)),
    lambda c: c.sum(axis=0) @ np.arange(c.shape[1]),
    lambda c: np.where(c > 99, np.indices(c.shape)[0], 0).max(),
    lambda c: (c * (abs(np.arange(c.shape[1]) - pool(c).x) < 1)).sum(),
]
# A copy has its own corner, but a pipeline that makes one knows nothing of the box that it is cropped to.
WITH_A_COPY = [
    lambda c: c.copy().argmax()[0],
    lambda c: c[2:].copy().argmax()[0],
    lambda c: gv.crop(c, top=2).copy().argmax()[0],
]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("is_implicit", [False, True])
def test_of_a_scene_inside_a_box_a_position_is_the_uncropped_one_or_is_refused(seed, is_implicit):
    rng = np.random.default_rng(seed)
    frames = np.zeros((1, 48, 48 + 8 * (seed % 2)), np.uint8)
    frames[0, 24:27, 26:30] = rng.permutation(np.arange(100, 244, 12)).reshape(3, 4)
    top, left = (rng.integers(1, 19, 2) * [seed != 0, seed != 1]).tolist()
    box = {"top": top, "left": left, "bottom": int(rng.integers(32, 49)), "right": int(rng.integers(35, 49))}
    for number, formula in enumerate(SAME_AS_UNCROPPED + SAME_OR_REFUSED + WITH_A_COPY * is_implicit):
        whole = gv.pipeline(lambda frame: {"it": formula(frame)})  # noqa: B023
        explicit = gv.pipeline(lambda frame: whole(gv.crop(frame, **box)))  # noqa: B023
        try:
            found = (whole.cropped(**box) if is_implicit else explicit).run(frames, backend="reference")
        except gv.PipelineError as error:
            assert formula not in SAME_AS_UNCROPPED and "corner" in str(error), number
        else:
            expected = whole.run(frames, backend="reference")
            np.testing.assert_allclose(found["it"], expected["it"], rtol=1e-5, atol=1e-5, err_msg=str(number))


def test_the_copy_of_a_crop_has_its_own_corner():
    frame = np.arange(48, dtype=np.uint8).reshape(6, 8)
    assert one(lambda f: gv.stack(gv.crop(f, top=2, left=1).copy().argmax()), frame).tolist() == [3, 6]


@pytest.mark.parametrize(
    "formula",
    [
        lambda labels: labels.reshape(12, 8)[3, 1] * 10 + labels.reshape(12, 8)[2, 1],
        lambda labels: labels.reshape(-1)[25],
        lambda labels: labels.reshape(2, 4, 12)[0, 2, 1],
        lambda labels: labels.T[1, 2],
        lambda labels: labels[1:, ::-1][1, 11],
        lambda labels: labels.copy()[None][0, 2, 1],
        lambda labels: np.roll(labels, 1, 0)[3, 1],
        lambda labels: (labels * 0 + np.eye(12, dtype=int)[0])[labels + 1][2, 1, 0],
    ],
)
def test_labels_are_rearranged_as_any_image_is(formula):
    frame = np.zeros((8, 12), np.uint8)
    frame[2, :3] = 9
    assert one(lambda f: formula(gv.regions(f > 0).labels), frame) == formula(np.where(frame, 0, -1))


@pytest.mark.parametrize(
    ("formula", "limit"),
    [
        (lambda f: gv.sum(lambda i: f[0, i], 10**12), r"1e\+10"),
        (lambda f: gv.sum(lambda j, i: f[j, i] / 2, (10**6, range(10**6))), r"1e\+10"),
        (lambda f: gv.argmax(lambda i: f[0, i], 10**12), r"1e\+10"),
        (lambda f: gv.max(lambda i: f[0, i], gv.Between(0, f[0, 0] * 10**10)), r"1e\+10"),
        (lambda f: gv.sum(lambda j: gv.sum(lambda i: f[j, i], 10**6), 10**6), r"1e\+11"),
        (lambda f: gv.map(lambda y: gv.sum(lambda i: f[0, y + i], 10**6), 10**6), r"1e\+11"),
        (lambda f: gv.map(lambda y: gv.sum(lambda i: f[0, i], gv.Between(0, y)), 10**6), r"1e\+11"),
        (lambda f: f << 10**10, "62 bits"),
        (lambda f: gv.resize(f, (10**9, 1)), "1,048,576"),
        (lambda f: gv.histogram(f, 10**9), "67,108,864"),
        (lambda f: gv.otsu(f / 2, 10**9), "67,108,864"),
    ],
)
def test_what_could_not_be_stopped_is_refused_at_a_stated_limit(formula, limit):
    with pytest.raises(gv.PipelineError, match=limit):
        one(formula, np.ones((8, 100), np.uint8))


def test_a_window_of_whole_numbers_is_under_the_limit_at_any_size():
    def pipeline(frame):
        def window(y, x):
            return gv.sum(lambda j, i: frame.at(y + j, x + i, border=0), (range(-150, 151),) * 2)

        return {"sums": gv.map(window, frame.shape), "fit": gv.match_template(frame, frame[:512, :512])}

    assert gv.pipeline(pipeline).plan((4096, 4096), "uint8", target="cpu").kernels

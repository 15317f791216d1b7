"""Inputs at which back ends could all agree on a wrong answer: loops' ends, borders and bad pixels."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree

import gpuvision as gv
from gpuvision.apps import particles, piv, surf
from tests.support import one
from tests.test_motion import seeded

BAD_PIXELS = [np.inf, -np.inf, np.nan, 1e30, -1e6]


@pytest.mark.parametrize(("dtype", "shape"), [("uint8", (100, 100)), ("float32", (300, 290))])
def test_loops_between_a_regions_sides(backend, dtype, shape):
    def measured(frame):
        pool = gv.regions(frame > 100).largest()
        down, along = gv.Between(pool.top, pool.bottom), gv.Between(pool.left, pool.right)
        empty = gv.Between(pool.top + 8, pool.bottom - 8), gv.Between(pool.left + 8, pool.right - 8)
        return gv.stack(
            [
                gv.sum(lambda x: frame[0, x], gv.Between(60, 70)),
                gv.sum(lambda x: frame[50, x], along),
                gv.sum(lambda x: frame[50, x], gv.Between(pool.left, 100)),
                gv.sum(lambda y, x: frame[y, x], (100, range(0))),
                gv.sum(lambda y, x: frame[y, x], empty),
                gv.min(lambda y, x: frame[y, x], (down, along)),
                gv.max(lambda i: frame[50, pool.right + i], gv.Between(-3, 5)),
            ]
        )

    frame = np.ones(shape, dtype)
    frame[45:55, 60:70] = 200
    assert one(measured, frame, backend=backend).tolist() == [10, 2000, 2030, 0, 0, 200, 200]


@pytest.mark.parametrize("border", [0, -300, 70_000])
def test_a_border_outside_an_images_range(border):
    frame = np.random.default_rng(0).integers(1, 256, (20, 30), "uint8")
    for ours, theirs, size in [
        (gv.median, ndimage.median_filter, 3),
        (gv.erode, ndimage.minimum_filter, 11),
        (gv.dilate, ndimage.maximum_filter, 11),
        (gv.box, ndimage.uniform_filter, 3),
        (gv.box, ndimage.uniform_filter, 15),
    ]:
        found = one(
            lambda f, op=ours, size=size: gv.stack([op(a, size, border=border) for a in (-f, f)]), frame
        )
        expected = [theirs(a, size, mode="constant", cval=border) for a in (-1.0 * frame, 1.0 * frame)]
        np.testing.assert_array_equal(found, np.round(expected))


@pytest.mark.parametrize("border", ["mirror", "nearest", 0, 255])
@pytest.mark.parametrize("window", [3, np.ones((2, 2)), np.eye(3), [[1, 0, 0, 0, 1]], [[1, 1, 0, 0, 0]]])
def test_an_opening_only_lowers_and_a_closing_only_raises(window, border):
    def both(frame):
        return gv.stack([op(frame, window, border=border) for op in (gv.opening, gv.closing)])

    frame = np.random.default_rng(0).integers(1, 255, (20, 30), "uint8")
    opened, closed = one(both, frame)
    assert (opened <= frame).all() and (closed >= frame).all()
    footprint = np.ones((3, 3)) if isinstance(window, int) else window
    for found, theirs in ((opened, ndimage.grey_opening), (closed, ndimage.grey_closing)):
        np.testing.assert_array_equal(found[5:-5, 5:-5], theirs(frame, footprint=footprint)[5:-5, 5:-5])
    if isinstance(border, str):
        assert (one(both, frame * 0 + 9) == 9).all()


def test_extremes_pass_over_a_signalling_nan(backend):
    frame = np.random.default_rng(1).integers(0, 2**32, (6, 67)).astype("uint32")
    frame[:, 33] = 0x7F800001
    rows = [row[row == row] for row in frame.view("float32")]
    found = one(lambda f: gv.stack([f.max(1), f.min(1)]), frame.view("float32"), backend=backend)
    np.testing.assert_array_equal(found.T, [(row.max(), row.min()) for row in rows])


def test_int64_saturates_at_its_own_ends(backend):
    found = one(gv.int64, np.float32([[np.inf, 2.0**63, -(2.0**63), -np.inf, np.nan]]), backend=backend)
    assert found.tolist() == [[2**63 - 1, 2**63 - 1, -(2**63), -(2**63), 0]]


def with_bad_pixel(frames, bad):
    frames = frames.copy()
    frames[:, 2, 2] = bad
    return frames


def test_a_dead_pixel_spoils_no_vector():
    frames = seeded([(0, 0), (3, -1)], (64, 96), dtype="float32")
    expected = piv.flow.run(frames)["dx"][1]
    assert abs(expected - 3).max() < 0.25
    for bad in BAD_PIXELS:
        np.testing.assert_allclose(piv.flow.run(with_bad_pixel(frames, bad))["dx"][1], expected, atol=0.01)


@pytest.mark.parametrize("finder", [particles.locate, surf.features], ids=["particles", "keypoints"])
def test_a_dead_pixel_loses_no_points(finder):
    def points(frames):
        found = finder.run(frames, backend="reference")
        return np.c_[found["x"][0], found["y"][0]]

    frames = seeded([(0, 0)], (96, 112), count=40, sigma=2.5, dtype="float32")
    expected = points(frames)
    assert len(expected) > 5
    for bad in BAD_PIXELS:
        assert KDTree(points(with_bad_pixel(frames, bad))).query(expected)[0].max() < 0.05


def test_the_rows_of_an_image_of_labels_at_a_real_size():
    """Each pixel's is a binary search, in which every read picks the next."""
    frame = np.random.default_rng(0).integers(0, 9, (512, 512), "uint8") * 3
    found = one(lambda f: gv.regions(labels=f).labels, frame, backend="cpu")
    np.testing.assert_array_equal(found, frame // 3 - 1.0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda f: gv.erode(f, gv.disk(10**5)), "from 0 up to 1024"),
        (lambda f: gv.erode(f, np.broadcast_to(True, (10**5, 10**5))), "up to 2049 pixels across"),
        (lambda f: gv.opening(f, 10**5 + 1), "up to 255"),
        (lambda f: gv.convolve(f, np.ones((3000, 3000), "float32")), "steps a frame"),
        (lambda f: gv.rolling_mean(f.sum(), 10**9), "up to 10,000,000 frames"),
        (lambda f: gv.delay(f, 10**6), "the limit is"),
        (lambda f: gv.sum(lambda i: f[0, i], 10**12), "the limit is"),
        (lambda f: gv.link(gv.regions(f > 0), memory=10**7 + 1).track, "up to"),
    ],
)
def test_a_size_past_its_limit_is_refused(function, message):
    with pytest.raises(gv.PipelineError, match=message):
        one(function, np.zeros((200, 200), "uint8"))


def test_a_history_that_the_machine_cannot_hold(monkeypatch):
    def at_most_a_gigabyte(shape, *rest, zeros=np.zeros, **named):
        if np.prod(shape) > 10**9:
            raise MemoryError
        return zeros(shape, *rest, **named)

    monkeypatch.setattr(np, "zeros", at_most_a_gigabyte)
    with pytest.raises(MemoryError, match=r"16\.0 GB at once.*Shorten its histories"):
        one(lambda f: gv.delay(gv.float64(f), 50_000), np.ones((200, 200), "uint8"), backend="cpu")


def test_the_lowest_number_over_minus_one(backend):
    assert (
        one(lambda f: (f - 128).min() // (-1 - f % 5).max(), np.zeros((4, 20), "uint8"), backend=backend)
        == 128
    )

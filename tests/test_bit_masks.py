"""Wide masks, which a CPU works on at a bit a pixel."""

import numpy as np
import pytest
from scipy import ndimage

import gpuvision as gv
from tests.support import assert_same

SCIPY_BORDERS = {"mirror": {"mode": "mirror"}, "nearest": {"mode": "nearest"}, 0: {}, 1: {"cval": 1}}
LOPSIDED = np.array([[0, 1, 0, 0, 0], [1, 1, 0, 0, 1], [0, 0, 0, 1, 0]], bool)


def patches(shape, count=2):
    """Large enough that a wide window neither fills the frame nor empties it."""
    noise = np.random.default_rng(shape).random((count, *shape))
    smooth = ndimage.uniform_filter(noise, (0, 15, 31)) + noise / 200
    return (128 + 4000 * (smooth - smooth.mean())).clip(0, 255).astype("uint8")


def in_bits(function, frames, parameters=None, **options):
    program = gv.pipeline(function).compile(frames.shape[1:], frames.dtype, backend="cpu", **options)
    assert "_bits(" in program.source.replace("run_find_changes", "")
    return program.run(frames, **parameters or {})


@pytest.mark.parametrize(
    ("width", "window", "border"),
    [
        (65, np.ones((3, 3)), "mirror"),
        (192, LOPSIDED, "mirror"),
        (191, LOPSIDED, 0),
        (257, gv.disk(5), "nearest"),
        (530, np.ones((21, 21)), 1),
        (200, np.ones((1, 41)), "mirror"),
        (100, np.array([[1, 0, 1], [0, 1, 0], [1, 0, 1]]), "nearest"),
        (100, np.array([[0, 1, 0], [1, 1, 1], [1, 1, 1]]), "mirror"),
        (144, np.ones((11, 11)), "mirror"),
    ],
)
def test_erosion_and_dilation_are_scipy_s(width, window, border):
    frames, window = patches((70, width)), window != 0

    def both(frame):
        return {op.__name__: op(frame > 128, window, border=border) for op in (gv.erode, gv.dilate)}

    found = in_bits(both, frames)
    for name, theirs in (("erode", ndimage.minimum_filter), ("dilate", ndimage.maximum_filter)):
        options = {"mode": "constant"} | SCIPY_BORDERS[border]
        expected = theirs(frames > 128, footprint=window[None], **options)
        assert expected.any() and not expected.all()
        np.testing.assert_array_equal(found[name], expected)


@pytest.mark.parametrize("width", [128, 130, 255])
def test_regions_take_bits_as_they_are(width):
    frames = patches((40, width), 4)
    frames[2], frames[3] = 255, 0

    def parts(frame):
        kept = gv.closing(frame > 128, 3)
        return {"parts": gv.regions(kept).labels, "gaps": gv.regions(~kept).labels}

    found = in_bits(parts, frames)
    for k, frame in enumerate(frames):
        kept = ndimage.grey_closing(frame > 128, 3, mode="mirror")
        for name, mask in (("parts", kept), ("gaps", ~kept)):
            np.testing.assert_array_equal(found[name][k], ndimage.label(mask, np.ones((3, 3)))[0] - 1)


def mixed(frame, *, allowed):
    mask = gv.gaussian(frame, 3) > 128
    rim = (mask ^ gv.erode(mask, 3)) & allowed
    ends = gv.map(lambda y, x: gv.where(rim[y, x], ~rim[y, x - 17], mask[y + 1, x + 16]), frame.shape)
    return {
        "rim": rim,
        "ends": ends.sum(),
        "part": gv.opening(frame < 120, gv.disk(3))[5:-3, 37:-20],
        "lit": gv.where(gv.dilate(gv.delay(mask), 5), frame, 0),
        "filled": gv.erode(gv.fill_holes(rim), 3),
        "counted": gv.dilate(gv.clip(frame, 127, 128) - 127, 3),
    }


def test_bits_mix_with_other_steps():
    frames = patches((50, 205), 3)
    parameters = {"allowed": patches((50, 205), 1)[0] > 90}
    expected = gv.pipeline(mixed).run(frames, backend="reference", **parameters)
    assert_same(gv.pipeline(mixed).run(frames, backend="cpu", **parameters), expected)


def test_a_mask_whose_true_is_255():
    masks = np.where(patches((20, 140)) > 128, 255, 0).astype("uint8").view(bool)
    found = in_bits(lambda frame: {"it": gv.erode(frame, 3)}, masks)["it"]
    np.testing.assert_array_equal(found, ndimage.minimum_filter(masks.view("uint8"), (1, 3, 3)) > 0)


def test_threads_share_the_strips_of_a_large_mask():
    frames = patches((700, 1700), 1)
    found = in_bits(lambda frame: {"it": gv.dilate(frame > 180, gv.disk(4))}, frames, threads=2)["it"]
    np.testing.assert_array_equal(found[0], ndimage.binary_dilation(frames[0] > 180, gv.disk(4)))

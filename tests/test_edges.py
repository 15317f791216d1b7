"""Canny's edges, beside OpenCV's."""

import cv2
import numpy as np
import pytest

import gpuvision as gv
from tests.support import one, random_frames


@gv.pipeline
def edges(frame, low=30.0, high=90.0):
    return {"edges": gv.canny(frame, low, high)}


@pytest.mark.parametrize(
    ("backend", "shape"),
    [("cpu", (300, 411)), ("reference", (1, 9)), ("reference", (9, 2)), ("emulator", (40, 53))],
)
def test_they_are_opencv_s(backend, shape):
    frames = random_frames(3, 5, shape)
    frames[4] = frames[4] // 64 * 64  # flat steps, where neighbours tie
    for low, high in ((30, 90), (300.5, 700.5), (500, 100), (-1, 0)):
        found = edges.run(frames, backend=backend, low=low, high=high)["edges"]
        np.testing.assert_array_equal(found, [cv2.Canny(frame, low, high) > 0 for frame in frames])


def test_deeper_pixels_and_floats_give_the_same_edges():
    frame = cv2.GaussianBlur(random_frames(1, 1, (60, 70))[0], (5, 5), 0)
    expected = cv2.Canny(frame, 60, 150) > 0
    assert 0.05 < expected.mean() < 0.5
    for scaled, by in ((np.uint16(frame) * 256, 256), (np.float32(frame) / 256, 1 / 256)):
        found = one(lambda image, by=by: gv.canny(image, 60 * by, 150 * by), scaled)
        np.testing.assert_array_equal(found, expected)


def test_a_crop_has_the_edges_of_its_own_pixels():
    frame = random_frames(2, 1, (50, 60))[0]
    found = one(lambda image: gv.canny(gv.crop(image, left=7, top=11), 100, 400), frame)
    np.testing.assert_array_equal(found, cv2.Canny(frame[11:, 7:].copy(), 100, 400) > 0)

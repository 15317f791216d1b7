"""SURF, against true homographies."""

import cv2
import numpy as np
import pytest
from matplotlib import cbook

import gpuvision as gv
from gpuvision.apps import surf
from tests.support import assert_same

SHAPE = (680, 850)  # the boat's, so that one compile serves every test


def corner_error(found, truth, shape):
    corners = np.float64([[[0, 0], [shape[1] - 1, 0], [0, shape[0] - 1], [shape[1] - 1, shape[0] - 1]]])
    return np.linalg.norm(
        cv2.perspectiveTransform(corners, found) - cv2.perspectiveTransform(corners, truth), axis=-1
    ).mean()


@pytest.fixture(scope="module")
def photograph():
    path = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    return cv2.resize(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), SHAPE[::-1])


@pytest.fixture
def boat(recordings):
    return lambda view: gv.open(recordings / "boat" / f"img{view}.pgm")[0]


def moved(image, matrix):
    return cv2.warpPerspective(image, matrix, image.shape[::-1])


def tilted(image):
    matrix = np.array([[0.92, 0.14, 20], [-0.05, 1.05, 5], [-1.5e-4, 2e-4, 1]])
    return moved(image, matrix), matrix


CHANGES = {
    "as it is": lambda image: (image, np.eye(3)),
    "blurred": lambda image: (cv2.GaussianBlur(image, (0, 0), 2), np.eye(3)),
    "dim": lambda image: (
        (image / 8 + np.random.default_rng(0).normal(3, 1, image.shape)).clip(0).astype("u1"),
        np.eye(3),
    ),
    "from another viewpoint": tilted,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("view", [2, 3])
def test_the_boat_s_true_homographies(recordings, boat, view, change):
    other, matrix = CHANGES[change](boat(view))
    truth = matrix @ np.loadtxt(recordings / "boat" / f"H1to{view}p")
    assert corner_error(surf.homography(boat(1), other), truth, SHAPE) < 3


def test_keypoints_of_the_boat(boat):
    points = surf.detect(boat(1))
    assert len(points) >= 1000 and points.descriptor.shape == (len(points), 64)
    np.testing.assert_allclose(np.linalg.norm(points.descriptor, axis=1), 1, 1e-5)


def test_a_blob_is_found_at_its_place_and_size_with_its_sign():
    y, x = np.indices(SHAPE)
    blobs = [
        sign * np.exp(-((x - at) ** 2 + (y - 300.4) ** 2) / (2 * size**2))
        for at, size, sign in ((200.7, 4, 1), (600, 8, -1))
    ]
    points = surf.detect((128 + 120 * sum(blobs)).astype(np.uint8), threshold=1.0)
    bright, dark = (np.argmin(np.hypot(points.x - at, points.y - 300.4)) for at in (200.7, 600))
    assert [points.x[bright], points.y[bright], points.x[dark]] == pytest.approx([200.7, 300.4, 600], abs=0.3)
    assert (points.sign[bright], points.sign[dark]) == (-1, 1)
    assert points.scale[dark] / points.scale[bright] == pytest.approx(2, rel=0.15)


def test_a_crop_leaves_keypoints_in_the_full_frame(photograph):
    cropped = surf.features.cropped(left=300, top=200, right=400, bottom=290)
    inside = cropped.run(photograph[None], octaves=1, backend="reference")
    alone = surf.features.run(photograph[None, 200:290, 300:400], octaves=1, backend="reference")
    assert len(alone["x"][0]) > 3
    np.testing.assert_allclose(
        [inside["x"][0] - 300, inside["y"][0] - 200], [alone["x"][0], alone["y"][0]], atol=1e-4
    )
    np.testing.assert_array_equal(inside["descriptor"][0], alone["descriptor"][0])


def test_angles_turn_with_the_image_and_the_fit_is_seeded(photograph):
    matrix = np.vstack([cv2.getRotationMatrix2D((425, 340), -50, 1), [0, 0, 1]])
    a, b = surf.detect(photograph), surf.detect(moved(photograph, matrix))
    ours, theirs = surf.match(a, b).indices.T
    assert np.degrees(np.median((b.angle[theirs] - a.angle[ours]) % (2 * np.pi))) == pytest.approx(50, abs=3)
    assert corner_error(surf.homography(a, b), matrix, SHAPE) < 1.5
    np.testing.assert_array_equal(surf.homography(a, b), surf.homography(a, b))
    assert len(surf.match(a, b, ratio=0.5)) < len(ours)


def test_too_few_matches_is_an_error(photograph):
    noise = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, SHAPE, np.uint8), (0, 0), 2)
    assert len(surf.detect(np.full(SHAPE, 9, np.uint8))) == 0
    assert len(surf.detect(noise)) > 3000
    for other in (noise, np.zeros(SHAPE, np.uint8)):
        with pytest.raises(surf.TooFewMatches, match="needs 12"):
            surf.homography(photograph, other)


@pytest.mark.parametrize("shape", [(1, 1), (5, 40), (30, 30)])
def test_a_tiny_image_has_no_keypoints(shape):
    assert (
        len(surf.detect(np.random.default_rng(0).integers(0, 256, shape, np.uint8), backend="reference")) == 0
    )


def test_bit_depth_and_nan_do_not_matter(photograph):
    part = photograph[200:330, 350:490]
    as_floats = part / np.float32(255)
    as_floats[0, 0] = np.nan
    usual, deep, floats = (
        surf.detect(image, backend="reference") for image in (part, part * np.uint16(257), as_floats)
    )
    assert len(usual) > 10
    for other in (deep, floats):
        np.testing.assert_allclose(other.x, usual.x, atol=0.01)


def test_the_same_on_every_back_end(photograph, compiled_backend):
    frames = photograph[None] if compiled_backend == "cpu" else photograph[None, 200:300, 350:450]
    assert_same(
        surf.features.run(frames, backend=compiled_backend), surf.features.run(frames, backend="reference")
    )


def test_a_shaky_clip_is_steadied(photograph):
    shakes = [np.vstack([cv2.getRotationMatrix2D((400, 300), 2 * k, 1), [0, 0, 1]]) for k in (0, 1, -1)]
    steady, motion = surf.stabilise(np.array([moved(photograph, shake) for shake in shakes]))
    assert max(corner_error(found, shake, SHAPE) for found, shake in zip(motion, shakes, strict=True)) < 0.5
    assert np.abs(steady.astype(int) - photograph)[:, 60:-60, 60:-60].mean() < 1.5
    with pytest.raises(surf.TooFewMatches, match="Frame 1"):
        surf.stabilise([photograph, photograph * 0])


def test_search(photograph):
    noise = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, SHAPE, np.uint8), (0, 0), 4)
    library = {
        "noise": noise,
        "half": np.hstack([photograph[:, :400], noise[:, 400:]]),
        "whole": surf.detect(photograph),
    }
    assert [name for name, _ in surf.search(tilted(photograph)[0], library)] == ["whole", "half"]

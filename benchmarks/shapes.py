"""Contours and hulls, beside OpenCV. Its answers are checked against ours."""

import cv2
import numpy as np

import gpuvision as gv
from benchmarks.harness import ONE_THREAD, compare, melt_pools, race
from examples.pool_outline import outline

FIELDS = ("perimeter", "contour_area", "hull_area")


@gv.pipeline
def shapes(frame, level=80):
    blobs = gv.regions(frame > level)
    return {name: blobs[name] for name in FIELDS}


def contours(frame, points):
    """In raster order. RETR_EXTERNAL is OpenCV's quickest, and no region here lies in another's hole."""
    mask = cv2.threshold(frame, 80, 255, cv2.THRESH_BINARY)[1]
    return cv2.findContours(mask, cv2.RETR_EXTERNAL, points)[0][::-1]


def opencv_shapes(frames):
    return [
        (cv2.arcLength(contour, True), cv2.contourArea(contour), cv2.contourArea(cv2.convexHull(contour)))
        for frame in frames
        for contour in contours(frame, cv2.CHAIN_APPROX_SIMPLE)
    ]


def opencv_outline(frames, um_per_pixel=8.0):
    """The perimeter, the area and the points of each frame's largest contour."""
    pools = (max(contours(frame, cv2.CHAIN_APPROX_NONE), key=cv2.contourArea) for frame in frames)
    return [
        (
            cv2.arcLength(pool, True) * um_per_pixel,
            cv2.contourArea(pool) * um_per_pixel**2,
            pool * um_per_pixel,
        )
        for pool in pools
    ]


def check_outline(frames, **options):
    result = outline.run(frames, **options)
    for n, (perimeter, area, points) in enumerate(opencv_outline(frames)):
        np.testing.assert_allclose(
            [result["perimeter_um"][n], result["area_um2"][n]], [perimeter, area], 1e-6
        )
        np.testing.assert_array_equal([result["x_um"][n], result["y_um"][n]], points[:, 0].T)


def run():
    small = melt_pools(5000)
    mosaics = small[:4000].reshape(40, 10, 10, 100, 100).swapaxes(2, 3).reshape(40, 1000, 1000)
    large = np.pad(mosaics, ((0, 0), (12, 12), (12, 12)))
    for size, frames in {"100×100": small, "1024×1024": large}.items():
        result = shapes.run(frames, **ONE_THREAD)
        np.testing.assert_allclose(
            np.transpose([result[name].values for name in FIELDS]), opencv_shapes(frames), 1e-6
        )
        rivals = {
            "gpuvision": lambda f=frames: shapes.run(f, **ONE_THREAD),
            "OpenCV": lambda f=frames: opencv_shapes(f),
        }
        compare(
            f"`perimeter`, `contour_area` and `hull_area` of all regions, {size}",
            race(rivals),
            len(frames),
            "OpenCV",
            5,
        )

    check_outline(small[:240], **ONE_THREAD)
    rivals = {"gpuvision": lambda: outline.run(small, **ONE_THREAD), "OpenCV": lambda: opencv_outline(small)}
    compare("[A melt pool's contour](../examples/pool_outline.py)", race(rivals), len(small), "OpenCV", 5)

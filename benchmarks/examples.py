"""A rolling median, and the cells and droplets of `examples/`, in memory, beside NumPy and OpenCV."""

import math

import cv2
import numpy as np

import gpuvision as gv
from benchmarks import peers
from benchmarks.harness import ONE_THREAD, compare, melt_pools, race
from examples import cells, droplets

WINDOW = 101  # frames


def usual_cells(frames, darker_by=50, gate=80.0, fastest=15.0, memory=25):
    """A row for each cell that crosses the gate: area, speed, deformation and y."""
    rows, before_x, square = [], [], np.ones((3, 3), np.uint8)
    smooth = np.array([cv2.GaussianBlur(frame, (3, 3), 0) for frame in frames])
    for image, background in zip(smooth, peers.rolling_medians(smooth, memory), strict=True):
        is_dark = cv2.threshold(cv2.subtract(background, image), darker_by, 1, cv2.THRESH_BINARY)[1]
        mask, now_x = cv2.morphologyEx(is_dark, cv2.MORPH_OPEN, square), []
        for outline in peers.outlines(mask):
            _, x, y = peers.area_and_centre(*peers.boxed(mask, outline))
            speed = min((x - was for was in before_x if 0 < x - was < fastest), default=math.nan)
            if x - speed < gate <= x:
                hull = cv2.convexHull(outline)
                area, perimeter = cv2.contourArea(hull), cv2.arcLength(hull, True)
                rows.append((area, speed, 1 - 2 * math.sqrt(math.pi * area) / perimeter, y))
            now_x.append(x)
        before_x = now_x
    return np.array(rows)


def usual_droplets(frames, flat, split, darker_by=0.2, least_focus=0.2, um_per_pixel=10.0):
    """A row for each drop: diameter, Feret diameter, circularity and focus."""
    rows = []
    for frame in frames:
        light = frame / flat
        shadow = (light < cv2.blur(light, (41, 41)) - darker_by).view(np.uint8)
        cv2.drawContours(shadow, peers.outlines(shadow), -1, 1, cv2.FILLED)
        slope = cv2.magnitude(cv2.Sobel(light, -1, 1, 0), cv2.Sobel(light, -1, 0, 1)) / 8
        labels = droplets.split_touching(shadow > 0) if split else cv2.connectedComponents(shadow)[1]
        for label in range(1, labels.max() + 1):
            drop = (labels == label).view(np.uint8)
            left, top, width, height = cv2.boundingRect(drop)
            is_inside = min(left, top, frame.shape[1] - left - width, frame.shape[0] - top - height) > 0
            box = np.s_[top : top + height, left : left + width]
            area, focus = cv2.countNonZero(drop[box]), cv2.minMaxLoc(slope[box], drop[box])[1]
            if is_inside and area >= 5 and focus > least_focus:
                (outline,) = peers.outlines(drop[box])
                hull = cv2.convexHull(outline)
                feret = math.sqrt(((hull - hull[:, 0]) ** 2).sum(-1).max())
                circularity = 4 * math.pi * cv2.contourArea(outline) / cv2.arcLength(outline, True) ** 2
                diameter = math.sqrt(4 * area / math.pi)
                rows.append((diameter * um_per_pixel, feret * um_per_pixel, circularity, focus))
    return np.array(rows)


def check_cells(frames, **options):
    result = cells.cells.run(frames, **options)
    rows = np.transpose([result[name].values for name in ("area", "speed", "deformation", "y")])
    np.testing.assert_allclose(rows, usual_cells(frames), 2e-5)
    return result


def check_droplets(frames, flat, split, **options):
    result = (droplets.droplets if split else droplets.unsplit).run(frames, flat=flat, **options)
    rows = np.transpose([result[name].values for name in ("diameter_um", "feret_um", "circularity", "focus")])
    expected = usual_droplets(frames, flat, split)
    # OpenCV numbers regions in an order of its own.
    np.testing.assert_allclose(rows[rows[:, 3].argsort()], expected[expected[:, 3].argsort()], 1e-5)
    return result


def numpy_rolling_median(frames):
    medians = np.empty(frames.shape, "float32")
    for k, median in enumerate(peers.rolling_medians(frames, WINDOW)):
        medians[k] = median
    return medians


def rolling_median():
    frames = melt_pools(500)
    background = gv.pipeline(lambda frame: {"median": gv.rolling_median(frame, WINDOW)})
    program = background.compile(frames.shape[1:], "uint8", **ONE_THREAD)
    np.testing.assert_array_equal(program.run(frames)["median"], numpy_rolling_median(frames))
    times = race({"gpuvision": lambda: program.run(frames), "NumPy": lambda: numpy_rolling_median(frames)})
    compare(f"Median of the last {WINDOW} frames, 100×100", times, len(frames), "NumPy", 10)


def run():
    rolling_median()
    frames = cells.simulate(500)
    check_cells(frames, **ONE_THREAD)
    rivals = {
        "gpuvision": lambda: cells.cells.run(frames, **ONE_THREAD),
        "OpenCV": lambda: usual_cells(frames),
    }
    compare("[Cells](../examples/cells.py), simulated, 48×160", race(rivals), len(frames), "OpenCV", 5)

    sprays, flat = droplets.simulate(np.linspace(4, 10, 200))
    for pipeline, split, target in ((droplets.unsplit, False, 5), (droplets.droplets, True, None)):
        check_droplets(sprays[::10], flat, split, **ONE_THREAD)
        rivals = {
            "gpuvision": lambda p=pipeline: p.run(sprays, flat=flat, **ONE_THREAD),
            "OpenCV": lambda s=split: usual_droplets(sprays, flat, s),
        }
        work = f"[Droplets](../examples/droplets.py), simulated, 96×128, {'split' if split else 'unsplit'}"
        compare(work, race(rivals), len(sprays), "OpenCV", target)

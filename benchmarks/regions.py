"""Labelling and measuring, beside OpenCV and scikit-image. Each peer's answers are checked against ours."""

import math

import cv2
import numpy as np
from skimage import measure

import gpuvision as gv
from benchmarks import peers
from benchmarks.harness import ONE_THREAD, compare, melt_pools, race
from gpuvision.apps import meltpool

FIELDS = ("area", "x", "y", "length", "width", "intensity_mean")
FEWER = 10  # times as few frames for the slow peers


@gv.pipeline
def largest(frame, level=80):
    pool = gv.regions(frame > level, intensity=frame).largest()
    return {name: getattr(pool, name) for name in FIELDS}


def measure_box(frame, inside, left, top):
    """The fields and the angle of one region, from its mask within its bounding box."""
    moments = cv2.moments(inside, True)
    area = moments["m00"]
    xx, yy, xy = moments["mu20"] / area, moments["mu02"] / area, moments["mu11"] / area
    spread = math.hypot(xx - yy, 2 * xy)
    length, width = 4 * math.sqrt((xx + yy + spread) / 2), 4 * math.sqrt(max(xx + yy - spread, 0) / 2)
    mean = cv2.mean(frame[top : top + inside.shape[0], left : left + inside.shape[1]], inside)[0]
    x, y = left + moments["m10"] / area, top + moments["m01"] / area
    return area, x, y, length, width, mean, math.atan2(2 * xy, xx - yy) / 2


def above(frame, level):
    return cv2.threshold(frame, level, 1, cv2.THRESH_BINARY)[1]


def opencv_labels(frames):
    """The usual way, and the quickest where regions are many."""
    rows = []
    for frame in frames:
        _, labels, stats, _ = cv2.connectedComponentsWithStats(above(frame, 80), ltype=cv2.CV_16U)
        best = 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
        left, top, width, height, _ = stats[best].tolist()
        inside = (labels[top : top + height, left : left + width] == best).view(np.uint8)
        rows.append(measure_box(frame, inside, left, top))
    return np.array(rows)


def pool_by_contours(frame):
    """The largest region's measurements, and one of its pixels."""
    mask = above(frame, 80)
    if not (outlines := peers.outlines(mask)):
        return (0, *[math.nan] * 6), (-1, -1)
    outline = max(outlines, key=cv2.contourArea)
    inside, (rows, columns) = peers.boxed(mask, outline, len(outlines) == 1)
    return measure_box(frame, inside, columns.start, rows.start), outline[0, 0].tolist()


def opencv_contours(frames):
    return np.array([pool_by_contours(frame)[0] for frame in frames])


def opencv_features(frames):
    rows = []
    for frame in frames:
        pool, pixel = pool_by_contours(frame)
        # An outline of fewer than three pixels goes one step there and back, at most.
        glows = (each for each in peers.outlines(above(frame, 30)) if cv2.arcLength(each, True) > 3)
        rows.append((*pool, sum(cv2.pointPolygonTest(glow, pixel, False) < 0 for glow in glows)))
    return np.array(rows)


def scikit_image(frames):
    rows = []
    for frame in frames:
        if found := measure.regionprops(measure.label(frame > 80), frame):
            pool = max(found, key=lambda region: region.area)
            axes = pool.axis_major_length, pool.axis_minor_length
            rows.append((pool.area, *pool.centroid[::-1], *axes, pool.intensity_mean))
    return np.array(rows)


def check(result, rows, fields=FIELDS):
    for column, name in enumerate(fields):
        np.testing.assert_allclose(result[name], rows[:, column], atol=1e-6, err_msg=name)


def run():
    frames = melt_pools()
    some = frames[:240]
    for peer in (opencv_contours, opencv_labels, scikit_image):
        check(largest.run(some), peer(some))
    few = frames[: len(frames) // FEWER]
    ours = {
        "gpuvision": lambda: largest.run(frames, **ONE_THREAD),
        "only reading the frames": lambda: frames.reshape(-1).view(np.uint64).max(),
    }
    theirs = {
        "OpenCV's contours": lambda: opencv_contours(few),
        "OpenCV's labels": lambda: opencv_labels(few),
        "scikit-image": lambda: scikit_image(few),
    }
    times = {
        name: seconds * (FEWER if name in theirs else 1) for name, seconds in race(ours | theirs).items()
    }
    for peer, target in zip([*theirs, "only reading the frames"], (15, 35, None, 0.67), strict=True):
        compare("Threshold, label, measure the largest region", times, len(frames), peer, target)

    check(meltpool.features.run(some), opencv_features(some), (*FIELDS, "angle", "spatter_count"))
    times = race(
        {
            "gpuvision": lambda: meltpool.features.run(frames, **ONE_THREAD),
            "OpenCV": lambda: opencv_features(few),
        }
    )
    compare("`meltpool.features`", times | {"OpenCV": times["OpenCV"] * FEWER}, len(frames), "OpenCV", 25)

    shape = (2000, 100, 100)
    noise = np.random.default_rng(0).integers(0, 2, shape, np.uint8) * 255
    checkerboard = np.broadcast_to(np.indices(shape[1:]).sum(0) % 2 * 255, shape).astype(np.uint8, order="C")
    for name, hard in {"50% noise": noise, "a checkerboard": checkerboard}.items():
        check(largest.run(hard[:20]), opencv_labels(hard[:20]))
        rivals = {
            "gpuvision": lambda f=hard: largest.run(f, **ONE_THREAD),
            "OpenCV": lambda f=hard: opencv_labels(f),
        }
        compare(f"The largest region in {name}", race(rivals), len(hard), "OpenCV", 3 if hard is noise else 2)

    pools = np.tile(frames[:400].reshape(20, 20, 100, 100).swapaxes(1, 2).reshape(1, 2000, 2000), (2, 2))
    for name, frame in {"melt pools": pools, "noise": np.resize(noise, pools.shape)}.items():
        rivals = {n: lambda f=frame, n=n: largest.run(f, backend="cpu", threads=n) for n in (1, 2)}
        times = race(rivals, 9)
        compare(
            f"The same in one 4000×4000 frame of {name}, on two threads",
            {"gpuvision": times[2], "one thread": times[1]},
            1,
            "one thread",
        )

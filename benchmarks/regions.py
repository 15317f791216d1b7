"""Labelling and measuring, beside OpenCV and scikit-image. Each peer's answers are checked against ours."""

import math

import cv2
import numpy as np
from skimage import measure

import gpuvision as gv
from benchmarks.harness import ONE_THREAD, compare, melt_pools, race
from gpuvision.apps import meltpool

FIELDS = ("area", "x", "y", "length", "width", "intensity_mean")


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


def label(frame, level):
    mask = cv2.threshold(frame, level, 255, cv2.THRESH_BINARY)[1]
    return cv2.connectedComponentsWithStats(mask, connectivity=8, ltype=cv2.CV_16U)[:3]


def opencv_pool(frame):
    """The largest region's measurements, and one of its pixels."""
    count, labels, stats = label(frame, 80)
    if count < 2:
        return (0, *[math.nan] * 6), None
    best = 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
    left, top, width, height, _ = stats[best].tolist()
    inside = (labels[top : top + height, left : left + width] == best).view(np.uint8)
    return measure_box(frame, inside, left, top), (top, left + inside[0].argmax())


def opencv_labels(frames):
    return np.array([opencv_pool(frame)[0] for frame in frames])


def opencv_features(frames):
    rows = []
    for frame in frames:
        pool, pixel = opencv_pool(frame)
        _, labels, stats = label(frame, 30)
        is_spatter = stats[:, cv2.CC_STAT_AREA] >= 3
        is_spatter[0] = False
        if pixel:
            is_spatter[labels[pixel]] = False
        rows.append((*pool, np.count_nonzero(is_spatter)))
    return np.array(rows)


def opencv_contours(frames):
    """Quicker than labelling, but wrong where another region enters the largest one's box."""
    rows = []
    for frame in frames:
        mask = cv2.threshold(frame, 80, 255, cv2.THRESH_BINARY)[1]
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        if contours:
            left, top, width, height = cv2.boundingRect(max(contours, key=cv2.contourArea))
            rows.append(measure_box(frame, mask[top : top + height, left : left + width], left, top))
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
    check(largest.run(some), opencv_labels(some))
    rivals = {
        "gpuvision": lambda: largest.run(frames, **ONE_THREAD),
        "OpenCV labels": lambda: opencv_labels(frames),
        "OpenCV contours": lambda: opencv_contours(frames),
        "reading the frames": lambda: frames.reshape(-1).view(np.uint64).max(),
    }
    times = race(rivals)
    times["scikit-image"] = race({"": lambda: scikit_image(frames)}, rounds=1)[""]
    targets = {"OpenCV labels": 35, "OpenCV contours": 15, "scikit-image": None, "reading the frames": 0.67}
    for peer, target in targets.items():
        compare("largest region", times, len(frames), peer, target)

    check(meltpool.features.run(some), opencv_features(some), (*FIELDS, "angle", "spatter_count"))
    ours, theirs = lambda: meltpool.features.run(frames, **ONE_THREAD), lambda: opencv_features(frames)
    compare("meltpool.features", race({"gpuvision": ours, "OpenCV": theirs}), len(frames), "OpenCV", 25)

    shape = (2000, 100, 100)
    noise = np.random.default_rng(0).integers(0, 2, shape, np.uint8) * 255
    checkerboard = np.broadcast_to(np.indices(shape[1:]).sum(0) % 2 * 255, shape).astype(np.uint8, order="C")
    for name, hard in {"50% noise": noise, "checkerboard": checkerboard}.items():
        check(largest.run(hard[:20]), opencv_labels(hard[:20]))
        rivals = {
            "gpuvision": lambda f=hard: largest.run(f, **ONE_THREAD),
            "OpenCV": lambda f=hard: opencv_labels(f),
        }
        compare(name, race(rivals), len(hard), "OpenCV", 3 if hard is noise else 2)

    pools = np.tile(frames[:400].reshape(20, 20, 100, 100).swapaxes(1, 2).reshape(1, 2000, 2000), (2, 2))
    for name, frame in {"pools": pools, "noise": np.resize(noise, pools.shape)}.items():
        rivals = {n: lambda f=frame, n=n: largest.run(f, backend="cpu", threads=n) for n in (1, 2)}
        compare(f"one 4000×4000 frame of {name}, two threads", race(rivals, 9), 1, 1, ours=2)

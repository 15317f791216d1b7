"""A 5×5 Gaussian and a threshold, beside OpenCV. Both sides fill a new array with every frame's mask."""

from functools import partial

import cv2
import numpy as np

import gpuvision as gv
from benchmarks.harness import ONE_THREAD, compare, melt_pools, race, report


@gv.pipeline
def smooth_mask(frame, level=80):
    return {"mask": gv.gaussian(frame, 5) > level}


def opencv(frames):
    masks, smooth = np.empty_like(frames), np.empty_like(frames[0])
    for frame, mask in zip(frames, masks, strict=True):
        cv2.GaussianBlur(frame, (5, 5), 0, dst=smooth)
        cv2.threshold(smooth, 80, 1, cv2.THRESH_BINARY, dst=mask)
    return masks.view(bool)


def windowed(op, size):
    return gv.pipeline(lambda frame: {"image": op(frame, size)})


def run():
    small = melt_pools()
    large = np.resize(small, (40, 2048, 2048))
    for frames, target in ((small, 5), (large, 3)):
        np.testing.assert_array_equal(smooth_mask.run(frames[:5])["mask"], opencv(frames[:5]))
        rivals = {
            "gpuvision": lambda f=frames: smooth_mask.run(f, **ONE_THREAD),
            "OpenCV": lambda f=frames: opencv(f),
        }
        compare(
            f"5×5 Gaussian and threshold, {frames.shape[1]}×{frames.shape[2]}",
            race(rivals),
            len(frames),
            "OpenCV",
            target,
        )

    frames = np.resize(small, (8, 1024, 1024))
    for op in (gv.box, gv.erode):
        programs = {n: windowed(op, n).compile((1024, 1024), "uint8", **ONE_THREAD) for n in (21, 201)}
        times = race({size: partial(program.run, frames) for size, program in programs.items()}, repeats=3)
        figures = f"{times[201] / len(frames) * 1e6:,.0f} against {times[21] / len(frames) * 1e6:,.0f} µs"
        report(
            f"Time of a `{op.__name__}` of 201, over one of 21, 1024×1024", figures, times[201] / times[21]
        )

"""Template matching on uint8, beside OpenCV. Both sides give every frame's whole map of scores."""

import cv2
import numpy as np

import gpuvision as gv
from benchmarks.harness import ONE_THREAD, compare, race

METHODS = {"sqdiff": cv2.TM_SQDIFF, "ccoeff_normed": cv2.TM_CCOEFF_NORMED}
CASES = [(96, 16, 500, (2.3, 3.5)), (512, 32, 16, (0.8, 2))]  # frame's side, template's, frames, targets


@gv.pipeline
def scores(frame, *, template, method):
    return {"score": gv.match_template(frame, template, method)}


def opencv(frames, template, method):
    found = np.empty((len(frames), *np.subtract(frames.shape[1:], template.shape) + 1), np.float32)
    for frame, score in zip(frames, found, strict=True):
        cv2.matchTemplate(frame, template, METHODS[method], score)
    return found


def measure(frames, template, method, target):
    ours = scores.using(template=template, method=method)
    expected = opencv(frames[:1], template, method)
    np.testing.assert_allclose(ours.run(frames[:1])["score"], expected, atol=1e-4 * expected.max())
    times = race(
        {
            "gpuvision": lambda: ours.run(frames, **ONE_THREAD),
            "OpenCV": lambda: opencv(frames, template, method),
        }
    )
    compare(f"`{method}`, {len(template)}² in {frames.shape[1]}² uint8", times, len(frames), "OpenCV", target)


def run():
    for side, size, count, targets in CASES:
        frames = np.random.default_rng(0).integers(0, 256, (count, side, side), np.uint8)
        for method, target in zip(METHODS, targets, strict=True):
            measure(frames, frames[0, 30 : 30 + size, 40 : 40 + size].copy(), method, target)

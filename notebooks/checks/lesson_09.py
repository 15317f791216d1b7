from unittest import mock

import cv2
import numpy as np
from numba.extending import is_jitted

import gpuvision as gv
from gpuvision import lab

# Noise blurs into regions of every small size, so some have exactly 20 pixels, and some touch the border.
NOISE = np.random.default_rng(0).integers(20, 256, (12, 64, 96), np.uint8)


def slope(yours):
    formulas = []

    def noting(*arguments, map=gv.map, **options):
        formulas.append(map(*arguments, **options))
        return formulas[-1]

    @gv.pipeline
    def sloped(frame):
        with mock.patch.object(gv, "map", noting):
            return {"slope": yours(frame)}

    def judge():
        if not formulas:
            return "the answer is right, but it is not a formula of yours. Write it in `at`, for gv.map."
        return _uses_python(sloped)

    expected = np.abs(cv2.Sobel(NOISE[0], cv2.CV_16S, 1, 0, ksize=1))
    lab.check(lambda: sloped.run(NOISE[:1], backend="reference")["slope"][0], expected, judge=judge)


def whole_droplets(pipeline):
    def count(frame):
        dark = (cv2.GaussianBlur(frame, (5, 5), 0) <= 120).astype(np.uint8)
        left, top, width, height, area = cv2.connectedComponentsWithStats(dark)[2][1:].T
        is_inside = (left > 0) & (top > 0) & (left + width < 96) & (top + height < 64)
        return (is_inside & (area >= 20)).sum()

    def counts():
        return pipeline.run(NOISE, backend="reference")["count"]

    def judge():
        if counts().tolist() != expected:
            return "the total over twelve frames is right, but not the count in each."
        return _uses_python(pipeline)

    expected = [count(frame) for frame in NOISE]
    lab.check(lambda: counts().sum(), sum(expected), judge=judge)


def count_stretches(yours):
    def count(mask):
        return int(np.diff(mask, prepend=False, append=False).sum() // 2)  # a stretch has two ends

    def judge():
        if is_jitted(yours) and yours.nopython_signatures:
            return None
        return (
            "the answer is right, but Python still runs it. Put @numba.njit, with no options, above the def."
        )

    ends = np.array([[1, 1, 0, 1, 0, 1], [1, 1, 1, 1, 1, 1]], bool)
    masks = [ends, np.zeros((2, 3), bool), *(NOISE[:4, :7, :5] > 120)]
    hints = {
        10: "That is the number of true pixels.",
        3: "A stretch ends at the end of its row. Does each row start afresh?",
        2: "What happens at x = 0? mask[y, -1] is the last pixel of the row.",
    }
    lab.check_function(yours, count, [(mask,) for mask in masks], hints=hints, judge=judge)


def _uses_python(pipeline):
    if pipeline.plan(NOISE.shape[1:], NOISE.dtype, target="cuda").graph.calls:
        return (
            "the answer is right, but gv.call does the work, and no stage can speed that up. Do without it."
        )
    return None


MISTAKES = {
    "slope": [
        ("abs(", "(", "yours has -"),
        ("[y, x + 1] - image[y, x - 1]", "[y + 1, x] - image[y - 1, x]", "at ["),
        ("return abs", "abs", "without a `return`"),
        ("return gv.map", "gv.map", "without a `return`"),
        # Cheats
        ("gv.map(at, image.shape)", "abs(gv.convolve(image, [[-1, 0, 1]]))", "not a formula of yours"),
        (
            "return gv.map(at, image.shape)",
            "theirs = gv.call(cv2.Sobel, image, cv2.CV_16S, 1, 0, ksize=1)\n"
            "    return gv.map(lambda y, x: abs(theirs[y, x]), image.shape)",
            "gv.call does the work",
        ),
    ],
    "whole_droplets": [
        (">= 20", "> 20", "too low"),
        (" & ~blobs.touches_border", "", "too high"),
        ("(blobs.area >= 20) & ", "", "too high"),
        ("& ~", "and not ", "&"),
        # Cheats
        ("whole.count()", "gv.call(len, whole.area, shape=(), dtype='int32')", "gv.call does the work"),
        ("whole.count()", "0 * whole.count() + 159 / 12", "not the count in each"),
    ],
    "count_stretches": [
        ("x == 0 or ", "", "at x = 0"),
        (" and (x == 0 or not mask[y, x - 1])", "", "true pixels"),
        # Cheats
        ("@numba.njit\n", "", "Python still runs it"),
        ("@numba.njit", "@numba.jit(forceobj=True, looplift=False)", "Python still runs it"),
    ],
}

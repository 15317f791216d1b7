import cv2
import numpy as np

import gpuvision as gv
from gpuvision import lab

# Noise blurs into regions of every small size, so some have exactly 20 pixels, and some touch the border.
NOISE = np.random.default_rng(0).integers(20, 256, (12, 64, 96), np.uint8)


def slope(yours):
    pipeline = gv.pipeline(lambda frame: {"slope": yours(frame)})
    expected = np.abs(cv2.Sobel(NOISE[0], cv2.CV_16S, 1, 0, ksize=1))
    lab.check(lambda: pipeline.run(NOISE[:1], backend="reference")["slope"][0], expected)


def whole_droplets(pipeline):
    def count(frame):
        dark = (cv2.GaussianBlur(frame, (5, 5), 0) <= 120).astype(np.uint8)
        left, top, width, height, area = cv2.connectedComponentsWithStats(dark)[2][1:].T
        is_inside = (left > 0) & (top > 0) & (left + width < 96) & (top + height < 64)
        return (is_inside & (area >= 20)).sum()

    lab.check(lambda: pipeline.run(NOISE, backend="reference")["count"].sum(), sum(map(count, NOISE)))


MISTAKES = {
    "slope": [
        ("abs(", "(", "yours has -"),
        ("[y, x + 1] - image[y, x - 1]", "[y + 1, x] - image[y - 1, x]", "at ["),
    ],
    "whole_droplets": [
        (">= 20", "> 20", "too low"),
        (" & ~blobs.touches_border", "", "too high"),
        ("(blobs.area >= 20) & ", "", "too high"),
        ("& ~", "and not ", "&"),
    ],
}

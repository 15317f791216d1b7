"""What a good user of NumPy and OpenCV writes where their one obvious call is slow."""

import cv2
import numpy as np


def rolling_medians(frames, n):
    """The median of the last `n`, for each frame. Each pixel's last values are kept in order.

    This is many times as fast as `np.median`. Pixels are not negative, and the first frame repeats before
    the start. Each median is overwritten by the next.
    """
    ordered = frames[:1].repeat(n, 0)
    lower, upper = ordered[:-1], ordered[1:]
    rest, moves_down = np.empty_like(lower), np.empty(lower.shape, bool)
    for k, frame in enumerate(frames):
        np.greater_equal(lower, frames[max(k - n, 0)], moves_down)
        np.maximum(lower, np.multiply(upper, moves_down.view("uint8"), rest), out=rest)
        ordered[0] = frame
        np.maximum(rest, frame, out=upper)
        np.minimum(lower, rest, out=lower)
        yield ordered[n // 2]


def labelled_pixels(mask):
    """The flat index of each pixel that is set, and its region, from 0.

    On a sparse mask, this and `np.bincount` are several times as fast as `connectedComponentsWithStats`.
    """
    labels = cv2.connectedComponents(mask.view("uint8"), ltype=cv2.CV_16U)[1]
    places = np.flatnonzero(mask.view(bool))
    return places, labels.ravel()[places].astype(np.intp) - 1


def areas_and_centres(mask):
    places, regions = labelled_pixels(mask)
    areas, (y, x) = np.bincount(regions), np.divmod(places, mask.shape[1])
    return areas, np.bincount(regions, x) / areas, np.bincount(regions, y) / areas


def outlines(mask, points=cv2.CHAIN_APPROX_SIMPLE):
    return cv2.findContours(mask.view("uint8"), cv2.RETR_EXTERNAL, points)[0]

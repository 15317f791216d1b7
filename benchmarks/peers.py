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
    """In raster order. A region in another's hole is passed over, which is OpenCV's quickest way."""
    return cv2.findContours(mask.view("uint8"), cv2.RETR_EXTERNAL, points)[0][::-1]


def boxed(mask, outline, is_alone=False):
    """A region's own mask within its box, and that box. Other regions may reach into it."""
    left, top, width, height = cv2.boundingRect(outline)
    box = np.s_[top : top + height, left : left + width]
    if is_alone:
        return mask.view("uint8")[box], box
    inside = cv2.drawContours(
        np.zeros((height, width), "uint8"), [outline], 0, 1, cv2.FILLED, offset=(-left, -top)
    )
    return cv2.bitwise_and(inside, mask.view("uint8")[box], inside), box


def boxed_regions(mask):
    """Where regions are few, this beats labelling."""
    found = outlines(mask)
    return (boxed(mask, outline, len(found) == 1) for outline in found)


def area_and_centre(inside, box):
    m, (rows, columns) = cv2.moments(inside), box
    return m["m00"], columns.start + m["m10"] / m["m00"], rows.start + m["m01"] / m["m00"]


def region_centres(mask):
    return (area_and_centre(*region) for region in boxed_regions(mask))

"""Regions, points, tracks, and a step of one's own."""

from functools import partial
from itertools import pairwise

import cv2
import numpy as np
from scipy import ndimage, optimize, spatial

import gpuvision as gv
from benchmarks import peers
from benchmarks.operations.rows import MASK, POOL_LEVEL, WHOLE, Row, as_bytes, scale

REACH = 5  # pixels


def check_labels(ours, theirs, _):
    """OpenCV numbers regions in another order, so each of its numbers must go with just one of ours."""
    np.testing.assert_array_equal(ours[0] > 0, theirs > 0)
    pairs = np.unique([ours[0][theirs > 0], theirs[theirs > 0]], axis=1)
    assert pairs.shape[1] == ours[0].max() == theirs.max()


def regions(dtype, side):
    level = np.array(POOL_LEVEL * scale(dtype)).astype(dtype).item()

    def fields(f):
        blobs = gv.regions(f)
        return blobs.area, blobs.x, blobs.y

    by_moments = lambda f, _: [*zip(*peers.region_centres(f), strict=True)]  # noqa: E731
    by_labels = lambda f, _: [*peers.areas_and_centres(f)]  # noqa: E731
    yield Row("regions", "areas and centres", fields, by_moments, numpy=by_labels, types=MASK)

    def large(f):
        blobs = gv.regions(f)
        kept = blobs.with_columns(number=blobs.index)[blobs.area > 5]
        return kept.count(), kept.largest().area

    def count_and_largest(areas):
        kept = [area for area in areas if area > 5]
        return len(kept), max(kept, default=0)

    yield Row(
        ".largest .count .with_columns .index",
        "",
        large,
        lambda f, _: count_and_largest(cv2.countNonZero(inside) for inside, _ in peers.boxed_regions(f)),
        numpy=lambda f, _: count_and_largest(np.bincount(peers.labelled_pixels(f)[1]).tolist()),
        types=MASK,
    )
    yield Row(
        ".labels",
        "",
        lambda f: gv.regions(f).labels + 1,
        lambda f, out: cv2.connectedComponents(as_bytes(f), out)[1],
        types=MASK,
        check=check_labels,
    )

    def outlines(f):
        points = gv.regions(f).contours
        return points.x, points.y

    def opencv_outlines(f, _):
        return [*np.concatenate(peers.outlines(f, cv2.CHAIN_APPROX_NONE))[:, 0].T]

    yield Row(".contours", "", outlines, opencv_outlines, types=MASK)

    def brightness_in_boxes(f, _):
        return [[cv2.norm(f[box], cv2.NORM_L1, inside) for inside, box in peers.boxed_regions(f > level)]]

    def brightness_by_labels(f, _):
        places, labels = peers.labelled_pixels(f > level)
        return np.bincount(labels, f.ravel()[places])

    ours = lambda f: gv.regions(f > level).measure(f).intensity_sum  # noqa: E731
    yield Row(".measure", "", ours, brightness_in_boxes, numpy=brightness_by_labels)


def points(dtype, side):
    def places(table):
        return table.x, table.y

    yield Row(
        "select",
        "",
        lambda f: places(gv.select(f)),
        lambda f, _: [*cv2.findNonZero(as_bytes(f)).reshape(-1, 2).T],
        numpy=lambda f, _: [*divmod(np.flatnonzero(f), side)[::-1]],
        types=MASK,
    )
    yield Row(
        "concat",
        "",
        lambda f: (
            gv.concat([gv.select(gv.crop(f, bottom=side // 2)), gv.select(gv.crop(f, top=side // 2))]).x
        ),
        numpy=lambda f, _: np.concatenate(
            [np.flatnonzero(part) % side for part in (f[: side // 2], f[side // 2 :])]
        ),
        types=MASK,
    )


def peaks(dtype, side):
    level = np.array(POOL_LEVEL * scale(dtype)).astype(dtype).item()

    def unbeaten(f, size):
        return (f >= cv2.dilate(f, np.ones((size, size), "uint8"))) & (f > level)

    def count_of_tops(f, _, size):
        """Whole numbers have flat tops, which count once. This skips the rest of our rule, in its favour."""
        return cv2.connectedComponents(as_bytes(unbeaten(f, size)), ltype=cv2.CV_16U)[0] - 1

    def check_whole_rule(ours, count, f, size):
        """From the tops that the peer counts, the rule of docs/operations.md must lead to our very pixels."""
        tops, found = ndimage.label(unbeaten(f, size), np.ones((3, 3)))
        assert found == count
        goes_on_to_higher = ndimage.maximum_filter(np.where(tops, 0, f), 3) == f
        has_earlier_top_near = ndimage.minimum_filter(np.where(tops, tops, found), size) < tops
        expected = []
        for y, x in ndimage.value_indices(tops, ignore_value=0).values():
            if not (goes_on_to_higher[y, x] | has_earlier_top_near[y, x]).any():
                nearest = np.float32((x - x.mean()) ** 2 + (y - y.mean()) ** 2).argmin()
                expected.append((y[nearest], x[nearest]))
        np.testing.assert_array_equal(np.transpose(ours), sorted(expected))

    def ours(f, size):
        found = gv.peaks(f, level, size)
        return found.y, found.x

    for size in (3, 21):
        theirs, check = partial(count_of_tops, size=size), partial(check_whole_rule, size=size)
        yield Row("peaks", f"{size}", partial(ours, size=size), theirs, types=WHOLE, check=check)
        places = lambda f, _, size=size: [*divmod(np.flatnonzero(unbeaten(f, size)), side)]  # noqa: E731
        yield Row("peaks", f"{size}", partial(ours, size=size), places, types=("float32",))


def as_points(masks):
    """For each mask a row of its regions' x and a row of their y, so that labelling is not timed."""
    centres = [peers.areas_and_centres(mask)[1:] for mask in masks]
    padded = np.full((len(masks), 2, max(len(x) for x, _ in centres)), np.nan, "float32")
    for row, (x, y) in zip(padded, centres, strict=True):
        row[:, : len(x)] = x, y
    return padded


def tracks(dtype, side):
    def table(f):
        found = gv.select(~gv.isnan(f[0]))
        return found.with_columns(x=f[0, found.x], y=f[1, found.x])

    def near(f):
        found = table(f)
        return found.x, gv.nearest(found, gv.delay(found), REACH)

    def unpadded(frames):
        counts = np.isfinite(frames[:, 0]).sum(1).tolist()
        return [frame[:, :count].T for frame, count in zip(frames, counts, strict=True)]

    def nearest_of_all_pairs(frames):
        now, before = frames[1:, :, :, None], frames[:-1, :, None]
        squares = np.square(now[:, 0] - before[:, 0]) + np.square(now[:, 1] - before[:, 1])
        squares = np.fmin(squares, np.inf, squares)  # the padding is NaN
        nearest = np.where(squares.min(2) <= REACH**2, squares.argmin(2), -1)
        is_real = np.isfinite(frames[-1, 0])
        return [[frames[-1, 0, is_real], nearest[-1, is_real]]]

    def nearest_in_a_tree(frames):
        found = []
        for before, now in pairwise(unpadded(frames)):
            distances, nearest = spatial.cKDTree(before).query(now, distance_upper_bound=REACH)
            found.append([now[:, 0], np.where(np.isfinite(distances), nearest, -1)])
        return found

    options = {"types": MASK, "history": 2, "prepare": as_points, "tolerance": 0}
    yield Row("nearest", "of regions", near, batched=(nearest_of_all_pairs, nearest_in_a_tree), **options)

    def linked(f):
        found = gv.link(table(f), REACH)
        return found.x, found.age

    def assigned(frames):
        """The same rule as ours, in SciPy. On so few points it is far quicker than trackpy."""
        places = unpadded(frames)
        found = [[places[0][:, 0], np.zeros(len(places[0]), int)]]
        for before, now in pairwise(places):
            squares = spatial.distance.cdist(now, before, "sqeuclidean")
            rows, columns = optimize.linear_sum_assignment(np.minimum(squares, REACH**2))
            ages = np.zeros(len(now), int)
            ages[rows] = (found[-1][1][columns] + 1) * (squares[rows, columns] <= REACH**2)
            found.append([now[:, 0], ages])
        return found

    yield Row("link", "of regions", linked, batched=assigned, **options)


def own_step(dtype, side):
    def distances(mask, out=None):
        return cv2.distanceTransform(as_bytes(mask), cv2.DIST_L2, cv2.DIST_MASK_PRECISE, out)

    yield Row(
        "call",
        "a distance transform",
        lambda f: gv.call(distances, f, dtype="float32"),
        distances,
        types=MASK,
    )


GROUPS = (regions, points, peaks, tracks, own_step)

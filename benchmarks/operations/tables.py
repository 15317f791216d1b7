"""Regions, points, tracks, earlier frames, and a step of one's own."""

import cv2
import numpy as np
from scipy import ndimage, spatial

import gpuvision as gv
from benchmarks.operations.rows import MASK, POOL_LEVEL, Row, as_bytes, scale


def statistics(mask):
    """The labels; and each region's area, x and y."""
    _, labels, found, centres = cv2.connectedComponentsWithStats(as_bytes(mask))
    return labels, found[1:, cv2.CC_STAT_AREA], *centres[1:].T


def regions(dtype, side):
    level = np.array(POOL_LEVEL * scale(dtype)).astype(dtype).item()

    def large(f):
        blobs = gv.regions(f)
        kept = blobs.with_columns(number=blobs.index)[blobs.area > 5]
        return kept.count(), kept.largest().area

    def opencv_large(f, _):
        areas = statistics(f)[1]
        return np.count_nonzero(areas > 5), areas[areas > 5].max(initial=0)

    def fields(f):
        blobs = gv.regions(f)
        return blobs.area, blobs.x, blobs.y

    def outlines(f):
        points = gv.regions(f).contours
        return points.x, points.y

    def opencv_outlines(f, _):
        found = cv2.findContours(as_bytes(f), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
        return [*np.concatenate(found)[:, 0].T]

    def opencv_labels(f, out):
        """It numbers regions in another order, so that is not compared."""
        return cv2.connectedComponents(as_bytes(f), out)[1]

    def brightness(f, _):
        labels = cv2.connectedComponents((f > level).view("uint8"))[1]
        return np.bincount(labels[inside := labels > 0], f[inside])[1:]

    yield Row("regions", "areas and centres", fields, lambda f, _: [*statistics(f)[1:]], types=MASK)
    yield Row(".largest .count .with_columns .index", "", large, opencv_large, types=MASK)
    yield Row(".labels", "", lambda f: gv.regions(f).labels + 1, opencv_labels, types=MASK, tolerance=0.2)
    yield Row(".contours", "", outlines, opencv_outlines, types=MASK)
    yield Row(".measure", "", lambda f: gv.regions(f > level).measure(f).intensity_sum, brightness)


def points(dtype, side):
    level = np.array(POOL_LEVEL * scale(dtype)).astype(dtype).item()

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
        lambda f: gv.concat([gv.select(f[: side // 2]), gv.select(f[side // 2 :])]).x,
        numpy=lambda f, _: np.concatenate(
            [np.flatnonzero(half) % side for half in (f[: side // 2], f[side // 2 :])]
        ),
        types=MASK,
    )
    for size in (3, 21):

        def tops(f, _, size=size):
            """One point for each flat top, though it also keeps equal tops that share a window."""
            is_top = (f >= cv2.dilate(f, np.ones((size, size), "uint8"))) & (f > level)
            return cv2.connectedComponentsWithStats(as_bytes(is_top))[0] - 1

        yield Row(
            "peaks", f"{size}", lambda f, size=size: gv.peaks(f, level, size).count(), tops, tolerance=3
        )

    def centres(frames):
        return [np.column_stack(statistics(f)[2:]) for f in frames]

    def has_neighbour(frames):
        found = centres(frames)
        pairs = zip(found[:1] + found, found, strict=False)
        return [
            np.isfinite(spatial.KDTree(old).query(new, distance_upper_bound=5)[0]).sum() for old, new in pairs
        ]

    def near(f):
        blobs = gv.regions(f)
        return (gv.nearest(blobs, gv.delay(blobs), 5) >= 0).sum()

    yield Row("nearest", "of regions", near, batched=has_neighbour, types=MASK, history=1, tolerance=0.02)
    linked = lambda f: (gv.link(gv.regions(f), 5).age > 0).sum()  # noqa: E731
    yield Row(
        "link",
        "beside nearest neighbours",
        linked,
        batched=has_neighbour,
        types=MASK,
        history=1,
        tolerance=0.3,
    )


def earlier_frames(dtype, side):
    def each_window(function, n, result):
        """Before the first frame, that frame repeats."""

        def peer(frames):
            padded, out = (
                np.concatenate([frames[:1].repeat(n - 1, 0), frames]),
                np.empty(frames.shape, result),
            )
            for k in range(len(frames)):
                function(padded[k : k + n], out[k])
            return out

        return peer

    def differences(frames):
        out = np.empty_like(frames)
        for k, frame in enumerate(frames):
            cv2.absdiff(frame, frames[max(k - 1, 0)], out[k])
        return out

    def rates(frames):
        out = np.subtract(frames, np.concatenate([frames[:1], frames[:-1]]), dtype="float32")
        out /= np.diff(np.arange(len(frames)), prepend=-1).astype("float32")[:, None, None]
        return out

    def rolling_mean(frames, n):
        """A running total, in float64 so that it does not drift."""
        total, out = frames[0] * np.float64(n), np.empty(frames.shape, "float32")
        for k, frame in enumerate(frames):
            total += frame
            total -= frames[max(k - n, 0)]
            np.multiply(total, 1 / n, out[k], casting="unsafe")
        return out

    def foreground(frames):
        mean, out = frames[0].astype("float32"), np.empty(frames.shape, "float32")
        for k, frame in enumerate(frames):
            cv2.accumulateWeighted(frame, mean, 0.05)
            cv2.subtract(frame, mean, out[k], dtype=cv2.CV_32F)
        return out

    yield Row("delay", "a difference", lambda f: abs(f - gv.delay(f)), batched=differences)
    yield Row("frames_passed", "a rate", lambda f: (f - gv.delay(f)) / gv.frames_passed(), batched=rates)
    yield Row(
        "running_mean", "the difference from it", lambda f: f - gv.running_mean(f, 0.05), batched=foreground
    )
    for n in (3, 25):
        highest = each_window(lambda past, out: past.max(0, out), n, dtype)
        yield Row("history", f"the greatest of {n}", lambda f, n=n: gv.history(f, n).max(0), batched=highest)
        yield Row(
            "rolling_mean",
            f"{n}",
            lambda f, n=n: gv.rolling_mean(f, n),
            batched=lambda fs, n=n: rolling_mean(fs, n),
        )
        for name, function in (
            ("rolling_variance", lambda past, out: past.var(0, "float32", out)),
            ("rolling_median", lambda past, out: np.median(past, 0, out)),
        ):
            ours = lambda f, n=n, name=name: getattr(gv, name)(f, n)  # noqa: E731
            yield Row(name, f"{n}", ours, batched=each_window(function, n, "float32"))


def own_step(dtype, side):
    def distances(mask, out=None):
        return cv2.distanceTransform(as_bytes(mask), cv2.DIST_L2, cv2.DIST_MASK_PRECISE, out)

    ours = lambda f: gv.call(distances, f, dtype="float32")  # noqa: E731
    yield Row(
        "call",
        "a distance transform",
        ours,
        distances,
        lambda f, _: ndimage.distance_transform_edt(f),
        types=MASK,
    )


GROUPS = (regions, points, earlier_frames, own_step)

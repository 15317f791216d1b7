"""Operations over earlier frames. Before the first frame, that frame repeats."""

from functools import partial

import cv2
import numpy as np

import gpuvision as gv
from benchmarks import peers
from benchmarks.operations.rows import Row

STRIP_BYTES = 16_384  # of a frame, so that a window of such strips stays in the cache


def before(frames, k, back):
    return frames[max(k - back, 0)]


def differences(frames):
    out = np.empty_like(frames)
    for k, frame in enumerate(frames):
        cv2.absdiff(frame, before(frames, k, 1), out[k])
    return out


def rates(frames):
    out, passed = np.empty(frames.shape, "float32"), np.ones(len(frames), "float32")
    for k, frame in enumerate(frames):
        np.divide(np.subtract(frame, before(frames, k, 1), out[k], dtype="float32"), passed[k], out[k])
    return out


def foreground(frames):
    mean, out = frames[0].astype("float32"), np.empty(frames.shape, "float32")
    for k, frame in enumerate(frames):
        cv2.accumulateWeighted(frame, mean, 0.05)
        cv2.subtract(frame, mean, out[k], dtype=cv2.CV_32F)
    return out


def greatest(frames, n):
    out = np.empty_like(frames)
    for k in range(len(frames)):
        frames[max(k - n + 1, 0) : k + 1].max(0, out[k])
    return out


def mean_by_running_sum(frames, n):
    """The total is of the narrowest type in which it does not drift."""
    total = (
        frames[0].astype({"uint8": "uint16", "uint16": "int32", "float32": "float64"}[frames.dtype.name]) * n
    )
    out = np.empty(frames.shape, "float32")
    for k, frame in enumerate(frames):
        total += frame
        total -= before(frames, k, n)
        np.multiply(total, 1 / n, out[k], dtype="float32", casting="unsafe")
    return out


def variance_by_running_sums(frames, n):
    exact = "int32" if frames.dtype == "uint8" else "float64"
    total, out = frames[0].astype(exact) * n, np.empty(frames.shape, "float32")
    squares, new, old = total * frames[0], np.empty_like(total), np.empty_like(total)
    for k, frame in enumerate(frames):
        new[:], old[:] = frame, before(frames, k, n)
        total += new
        total -= old
        squares += np.square(new, new)
        squares -= np.square(old, old)
        np.subtract(np.multiply(squares, n, new), np.square(total, old), new)
        np.multiply(new, 1 / n**2, out[k], dtype="float32", casting="unsafe")
    return out


def median_of_three(frames):
    out, low, high = np.empty(frames.shape, "float32"), np.empty_like(frames[0]), np.empty_like(frames[0])
    for k, frame in enumerate(frames):
        last = before(frames, k, 1)
        np.minimum(np.maximum(frame, last, out=high), before(frames, k, 2), out=high)
        out[k] = np.maximum(np.minimum(frame, last, out=low), high, out=low)
    return out


def median_kept_in_order(frames, n):
    pixels = frames.reshape(len(frames), -1)
    out, step = np.empty(pixels.shape, "float32"), STRIP_BYTES // frames.itemsize
    for strip in (slice(start, start + step) for start in range(0, pixels.shape[1], step)):
        for k, median in enumerate(peers.rolling_medians(pixels[:, strip], n)):
            out[k, strip] = median
    return out


def earlier_frames(dtype, side):
    for op, case, ours, theirs in (
        ("delay", "a difference", lambda f: abs(f - gv.delay(f)), differences),
        ("frames_passed", "a rate", lambda f: (f - gv.delay(f)) / gv.frames_passed(), rates),
        ("running_mean", "the difference from it", lambda f: f - gv.running_mean(f, 0.05), foreground),
    ):
        yield Row(op, case, ours, batched=theirs, history=2)
    for n in (3, 25):
        ours = lambda f, n=n: gv.history(f, n).max(0)  # noqa: E731
        yield Row("history", f"the greatest of {n}", ours, batched=partial(greatest, n=n), history=n)
        for op, theirs in (
            ("rolling_mean", partial(mean_by_running_sum, n=n)),
            ("rolling_variance", partial(variance_by_running_sums, n=n)),
            ("rolling_median", median_of_three if n == 3 else partial(median_kept_in_order, n=n)),
        ):
            yield Row(op, f"{n}", lambda f, op=op, n=n: getattr(gv, op)(f, n), batched=theirs, history=n)


GROUPS = (earlier_frames,)

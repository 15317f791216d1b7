"""Following patches beside OpenCV, PIV beside OpenPIV, and locating particles beside trackpy."""

import itertools
import multiprocessing
import os
import re
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from scipy import ndimage

import gpuvision as gv
from benchmarks.harness import ONE_THREAD, RECORDINGS, compare, race, report
from gpuvision.apps import particles, piv, tracking

POINTS, SIZE, REACH = 1000, 17, 8
BEADS = RECORDINGS / "other" / "bulk-water.mov"


def drifting(frames, count):
    """A 512×512 texture that moves a quarter of a pixel a frame, and some points on it."""
    random = np.random.default_rng(0)
    texture = ndimage.gaussian_filter(random.normal(128, 150, (512, 512)), 1.5, mode="wrap")
    spectrum = np.fft.fft2(texture)
    moved = [np.fft.ifft2(ndimage.fourier_shift(spectrum, (0, k / 4))).real for k in range(frames)]
    return np.clip(moved, 0, 255).astype(np.uint8), random.integers(20, 460, (count, 2))


def first_call(count, cache):
    """The seconds and peak bytes of `follow` in a new process, with nothing compiled."""
    os.environ["GPUVISION_CACHE"] = cache
    frames, points = drifting(2, count)
    start = time.process_time()
    tracking.follow(frames, points, **ONE_THREAD)
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return time.process_time() - start, int(peak[1]) * 1024


def opencv_follow(frames, points):
    """To a whole pixel only."""
    corners, found = (points - SIZE // 2).tolist(), []
    templates = [frames[0, top : top + SIZE, left : left + SIZE].copy() for left, top in corners]
    for frame in frames:
        for k, (left, top) in enumerate(corners):
            window = frame[top - REACH : top + SIZE + REACH, left - REACH : left + SIZE + REACH]
            x, y = cv2.minMaxLoc(cv2.matchTemplate(window, templates[k], cv2.TM_CCOEFF_NORMED))[3]
            corners[k] = left - REACH + x, top - REACH + y
        found.append(list(corners))
    return np.array(found) + SIZE // 2


def following():
    costs = {}
    for count in (1, POINTS):
        with tempfile.TemporaryDirectory() as cache, multiprocessing.get_context("spawn").Pool(1) as pool:
            costs[count] = pool.apply(first_call, (count, cache))
    (one, _), (many, peak) = costs.values()
    work = f"`follow`'s first call with {POINTS:,} points"
    report(
        f"{work}, which compiles: time over that with one",
        f"{many:.1f} against {one:.1f} s",
        many / one,
        1.2,
        at_most=True,
    )
    report(f"{work}: peak memory", "", peak / 1e9, 1, at_most=True, unit=" GB")

    frames, points = drifting(60, POINTS)
    theirs = opencv_follow(frames, points)[..., 0]
    np.testing.assert_allclose(tracking.follow(frames, points, **ONE_THREAD)["x"], theirs, atol=1)
    others = itertools.cycle([points + 1, points])  # so that each call prepares its templates afresh
    rivals = {
        "gpuvision": lambda: tracking.follow(frames, next(others), **ONE_THREAD),
        "OpenCV": lambda: opencv_follow(frames, points),
    }
    compare(f"`follow`, {POINTS:,} points", race(rivals), len(frames), "OpenCV", 1)


def flow():
    from openpiv.pyprocess import extended_search_area_piv

    pair = [gv.open(files("openpiv") / f"data/test1/exp1_001_{name}.bmp")[0] for name in "ab"]
    frames, options = np.array(pair * 4), {"sig2noise_method": "peak2peak", "use_vectorized": True}

    def openpiv():
        return [extended_search_area_piv(a, b, 32, 16, **options) for a, b in itertools.pairwise(frames)]

    ours, (dx, dy, _) = piv.flow.run(frames, **ONE_THREAD), openpiv()[0]
    difference = np.nanmedian(np.hypot(ours["dx"][1] - dx, ours["dy"][1] - dy))
    report("`piv.flow`, median difference from OpenPIV", "", difference, 0.1, at_most=True, unit=" px")
    times = race({"gpuvision": lambda: piv.flow.run(frames, **ONE_THREAD), "OpenPIV": openpiv})
    compare("`piv.flow`, 32-pixel windows", times, len(frames) - 1, "OpenPIV", 3)


@gv.pipeline
def beads(frame):
    return gv.link(particles.locate(frame, 11, minmass=20, invert=True), reach=5, memory=3)


def our_tracks(frames):
    return beads.run(frames, **ONE_THREAD).to_pandas(rows_of="track").rename(columns={"track": "particle"})


def trackpy_tracks(frames):
    """With no sizes or errors, which it is quicker without."""
    import trackpy

    trackpy.quiet()
    found = [trackpy.locate(~frame, 11, minmass=20, characterize=False) for frame in frames]
    return trackpy.link(pd.concat([each.assign(frame=k) for k, each in enumerate(found)]), 5, memory=3)


def diffusion(tracks):
    """The exponent and coefficient of the mean squared displacement, in pixels and frames."""
    import trackpy

    long = trackpy.filter_stubs(tracks[["x", "y", "frame", "particle"]], 25).reset_index(drop=True)
    steady = trackpy.subtract_drift(long, trackpy.compute_drift(long)).reset_index(drop=True)
    squares = trackpy.emsd(steady, 1, 1, max_lagtime=tracks["frame"].max() // 3)
    exponent, intercept = np.polyfit(np.log(squares.index), np.log(squares), 1)
    return exponent, np.exp(intercept) / 4


def locating():
    if not BEADS.exists():
        return print(f"Locating and linking need {BEADS.name} among the recordings.")
    frames = gv.open(BEADS)[:300]
    figures = diffusion(our_tracks(frames)), diffusion(trackpy_tracks(frames))
    for name, ours, theirs in zip(("exponent", "coefficient"), *figures, strict=True):
        work, off = f"The beads' diffusion {name}: difference from trackpy's", abs(ours / theirs - 1) * 100
        report(work, f"{ours:.5f} against {theirs:.5f}", off, 1, at_most=True, unit="%")
    frames = frames[:30]
    times = race({"gpuvision": lambda: our_tracks(frames), "trackpy": lambda: trackpy_tracks(frames)})
    compare("Locating and linking about 510 beads, 640×424", times, len(frames), "trackpy", 10)


def run():
    following()
    flow()
    locating()

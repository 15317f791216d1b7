"""Whole pictures that move: speckle, flow, beads, and finding the moment at which something happens."""

from functools import partial
from itertools import pairwise

import cv2
import numpy as np
import pandas as pd
import trackpy
from openpiv.pyprocess import extended_search_area_piv
from scipy import spatial

import gpuvision as gv
from benchmarks.harness import ONE_THREAD
from benchmarks.jobs import sources
from benchmarks.jobs.job import Job, same_table
from benchmarks.jobs.sources import BEADS, PARTICLES, TOOL, Source
from gpuvision.apps import particles, piv

BEAD_FRAMES = 50


@gv.pipeline
def speckle(frame):
    """The deviation over the mean, in each 7×7 window."""
    light = gv.float32(frame)
    mean = gv.box(light, 7)
    return {"contrast": (gv.sqrt(gv.maximum(gv.box(light**2, 7) - mean**2, 0)) / mean).mean()}


def our_speckle(path):
    return speckle.run(gv.open(path), **ONE_THREAD).to_pandas()


def their_speckle(frames):
    rows, (mean, spread, square) = [], np.empty((3, *frames.shape[1:]), "float32")
    for frame in frames:
        cv2.boxFilter(frame, cv2.CV_32F, (7, 7), mean)
        cv2.sqrBoxFilter(frame, cv2.CV_32F, (7, 7), spread)
        cv2.sqrt(cv2.absdiff(spread, cv2.multiply(mean, mean, square), spread), spread)
        rows.append(cv2.mean(cv2.divide(spread, mean, spread))[0])
    return pd.DataFrame({"contrast": rows})


@gv.pipeline
def change(frame):
    return {"moved": (abs(frame - gv.delay(frame)) > 10).sum()}


def our_change(path):
    return change.run(gv.open(path), **ONE_THREAD).to_pandas()


def their_change(frames):
    rows, step = [0], np.empty(frames.shape[1:], "uint8")
    for before, now in pairwise(frames[:, ::-1]):  # as stored, since a count is the same either way up
        rows.append(
            cv2.countNonZero(cv2.threshold(cv2.absdiff(now, before, step), 10, 1, cv2.THRESH_BINARY, step)[1])
        )
    return pd.DataFrame({"moved": rows})


def our_flow(path):
    vectors = piv.flow.run(gv.open(path), **ONE_THREAD).to_pandas(rows_of="dx")
    return vectors[vectors.frame > 0]


def their_flow(frames):
    options = {"sig2noise_method": "peak2peak", "use_vectorized": True}
    found = [extended_search_area_piv(a, b, 32, 16, **options) for a, b in pairwise(frames)]
    return pd.DataFrame(np.moveaxis(found, 1, -1).reshape(-1, 3), columns=["dx", "dy", "signal_to_noise"])


def same_flow(ours, theirs):
    """OpenPIV's correlation wraps round each window, where ours sees the pixels beyond it."""
    apart = np.hypot(ours.dx.to_numpy() - theirs.dx, ours.dy.to_numpy() - theirs.dy)
    assert len(ours) == len(theirs) and apart.median() < 0.1 and (apart < 0.5).mean() > 0.95


@gv.pipeline
def beads(frame):
    spots = gv.link(particles.locate(frame, 11, minmass=20, invert=True), reach=5, memory=3)
    return {"x": spots.x, "y": spots.y, "mass": spots.mass, "particle": spots.track}


def our_beads(path):
    return beads.run(gv.io.Window(gv.open(path), 0, BEAD_FRAMES), **ONE_THREAD).to_pandas(rows_of="particle")


def their_beads(frames):
    """With no sizes or errors, which it is quicker without."""
    trackpy.quiet()
    found = [trackpy.locate(~frame, 11, minmass=20, characterize=False) for frame in frames]
    return trackpy.link(pd.concat([each.assign(frame=k) for k, each in enumerate(found)]), 5, memory=3)


def same_beads(ours, theirs):
    """trackpy rounds its filtered image otherwise, so a few faint beads are found by only one side."""
    here, there = (np.column_stack([each.x, each.y, each.frame * 100]) for each in (ours, theirs))
    apart, _ = spatial.KDTree(here).query(there)
    assert (apart < 0.01).mean() > 0.998
    counts = [(len(each), each.particle.nunique()) for each in (ours, theirs)]
    np.testing.assert_allclose(*counts, 0.01)


JOBS = (
    Job(
        "Speckle contrast",
        Source("`.npy`", sources.read_npy, PARTICLES, sources.as_npy, 300),
        our_speckle,
        their_speckle,
        check=partial(same_table, rtol=1e-4),
    ),
    Job(
        "When it moves",
        Source("`.cine`", sources.read_cine, TOOL, sources.as_cine, 6000),
        our_change,
        their_change,
    ),
    Job("PIV", Source("BMPs", sources.read_images, PARTICLES), our_flow, their_flow, "OpenPIV", same_flow),
    Job(
        "Beads, located and linked",
        Source("H.264", partial(sources.read_video, count=BEAD_FRAMES), BEADS, count=BEAD_FRAMES),
        our_beads,
        their_beads,
        "trackpy",
        same_beads,
    ),
)

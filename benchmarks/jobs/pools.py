"""Bright things on a dark ground: melt pools, spatter and powder."""

import math
from functools import partial

import cv2
import numpy as np
import pandas as pd
from scipy import optimize, spatial

import gpuvision as gv
from benchmarks import peers
from benchmarks.harness import NIST, ONE_THREAD
from benchmarks.jobs import sources
from benchmarks.jobs.job import Job, same_table
from benchmarks.jobs.sources import SPATTER, Source
from examples.pool_outline import outline

ALIGNED = 48  # the side of a pool's picture, once it is centred and turned
REACH = 6  # pixels a frame
SQUARE, DISK = np.ones((3, 3), "uint8"), np.uint8(gv.disk(5))


def above(frame, level):
    return cv2.threshold(frame, level, 1, cv2.THRESH_BINARY)[1] if frame.itemsize == 1 else frame > level


def our_contour(path):
    return outline.run(gv.open(path), **ONE_THREAD).to_pandas(rows_of="x_um")


def their_contour(frames):
    found = [max(peers.outlines(above(f, 80), cv2.CHAIN_APPROX_NONE), key=cv2.contourArea) for f in frames]
    x, y = np.concatenate(found)[:, 0].T * 8.0
    return pd.DataFrame(
        {"frame": np.arange(len(found)).repeat([len(c) for c in found]), "x_um": x, "y_um": y}
    )


@gv.pipeline
def pool_size(frame):
    pool = gv.regions(frame > 80).largest()
    return {"area": pool.contour_area, "perimeter": pool.perimeter, "across": pool.right - pool.left}


def our_size(path):
    return pool_size.run(gv.open(path), **ONE_THREAD).to_pandas()


def their_size(frames):
    pools = (max(peers.outlines(above(frame, 80)), key=cv2.contourArea) for frame in frames)
    rows = [(cv2.contourArea(pool), cv2.arcLength(pool, True), cv2.boundingRect(pool)[2]) for pool in pools]
    return pd.DataFrame(rows, columns=["area", "perimeter", "across"])


@gv.pipeline
def aligned(frame):
    """Turn the pool's long axis level, and compare the light at its two ends."""
    pool, middle = gv.regions(frame > 80).largest(), (ALIGNED - 1) / 2
    c, s = gv.cos(pool.angle), gv.sin(pool.angle)
    back = [[c, -s, pool.x - (c - s) * middle], [s, c, pool.y - (s + c) * middle]]
    level = gv.warp(frame, back, (ALIGNED, ALIGNED), inverse=True)
    return {"left": level[:, : ALIGNED // 2].mean(), "right": level[:, ALIGNED // 2 :].mean()}


def our_alignment(path):
    return aligned.run(gv.open(path), **ONE_THREAD).to_pandas()


def their_alignment(frames):
    rows, middle, flags = [], (ALIGNED - 1) / 2, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    for frame in frames:
        mask = above(frame, 80)
        found = peers.outlines(mask)
        inside, (rows_in, columns_in) = peers.boxed(mask, max(found, key=cv2.contourArea), len(found) == 1)
        m = cv2.moments(inside)
        x, y = columns_in.start + m["m10"] / m["m00"], rows_in.start + m["m01"] / m["m00"]
        angle = math.atan2(2 * m["mu11"], m["mu20"] - m["mu02"]) / 2
        c, s = math.cos(angle), math.sin(angle)
        back = np.array([[c, -s, x - (c - s) * middle], [s, c, y - (s + c) * middle]])
        level = cv2.warpAffine(frame, back, (ALIGNED, ALIGNED), flags=flags)
        rows.append((cv2.mean(level[:, : ALIGNED // 2])[0], cv2.mean(level[:, ALIGNED // 2 :])[0]))
    return pd.DataFrame(rows, columns=["left", "right"])


@gv.pipeline
def tracks(frame):
    spots = gv.link(gv.regions(frame > 30), REACH)
    return {"x": spots.x, "y": spots.y, "particle": spots.track}


def our_tracks(path):
    return tracks.run(gv.open(path), **ONE_THREAD).to_pandas(rows_of="particle")


def their_tracks(frames):
    """trackpy's rule through SciPy's assignment, which on so few spots is far quicker than trackpy."""
    rows, before, ids, count = [], [], [], 0
    for k, frame in enumerate(frames):
        now = [centre for _, *centre in peers.region_centres(above(frame, 30))]
        links = {}
        if now and before:
            squares = spatial.distance.cdist(now, before, "sqeuclidean")
            pairs = zip(*optimize.linear_sum_assignment(np.minimum(squares, REACH**2)), strict=True)
            links = {new: ids[old] for new, old in pairs if squares[new, old] <= REACH**2}
        for new in range(len(now)):
            if new not in links:
                links[new], count = count, count + 1
            rows.append((k, *now[new], links[new]))
        before, ids = now, links
    return pd.DataFrame(rows, columns=["frame", "x", "y", "particle"])


@gv.pipeline
def spray(frame):
    """Specks go and gaps close. What is left is counted, and its largest part measured."""
    parts = gv.regions(gv.closing(gv.opening(frame > 400, SQUARE), DISK))
    body = parts.largest()
    return {"area": body.contour_area, "solidity": body.solidity, "reach": body.bottom - body.top}


def our_spray(path):
    return spray.run(gv.open(path), **ONE_THREAD).to_pandas()


def their_spray(frames):
    rows = []
    for frame in frames:
        opened = cv2.morphologyEx(above(frame, 400).view("uint8"), cv2.MORPH_OPEN, SQUARE)
        body = max(peers.outlines(cv2.morphologyEx(opened, cv2.MORPH_CLOSE, DISK)), key=cv2.contourArea)
        area = cv2.contourArea(body)
        rows.append((area, area / cv2.contourArea(cv2.convexHull(body)), cv2.boundingRect(body)[3]))
    return pd.DataFrame(rows, columns=["area", "solidity", "reach"])


@gv.pipeline
def powder(frame, *, background):
    grains = gv.regions(frame - background > 300)
    grains = grains[grains.area >= 4]
    return {"area": grains.area, "x": grains.x, "y": grains.y}


def median_of(frames):
    """Of the first seven, by minima and maxima, which is over ten times as fast as np.median."""
    images = list(frames[:7])
    for k in (k for end in (6, 5, 4, 3) for k in range(end)):  # each round moves the greatest to the end
        images[k : k + 2] = np.minimum(*images[k : k + 2]), np.maximum(*images[k : k + 2])
    return images[3]


def our_powder(path):
    frames = gv.open(path)
    return powder.run(frames, background=median_of(frames), **ONE_THREAD).to_pandas(rows_of="area")


def their_powder(frames):
    level = median_of(frames) + 300
    rows = [(k, *row) for k, frame in enumerate(frames) for row in peers.region_centres(frame > level)]
    table = pd.DataFrame(rows, columns=["frame", "area", "x", "y"])
    return table[table.area >= 4]


@gv.pipeline
def sparks(frame):
    found = gv.regions(frame > 16384, intensity=frame)
    return {"area": found.area, "brightness": found.intensity_mean}


def our_sparks(path):
    return sparks.run(gv.open(path), **ONE_THREAD).to_pandas(rows_of="area")


def their_sparks(frames):
    rows = [
        (k, cv2.countNonZero(inside), cv2.mean(frame[box], inside)[0])
        for k, frame in enumerate(frames)
        for inside, box in peers.boxed_regions(frame > 16384)
    ]
    return pd.DataFrame(rows, columns=["frame", "area", "brightness"])


JOBS = (
    Job("A pool's contour", Source("compressed TIFF", sources.read_pages, NIST), our_contour, their_contour),
    Job(
        "A pool's size",
        Source("`.mraw`", sources.read_mraw, NIST, sources.as_mraw, 20_000),
        our_size,
        their_size,
    ),
    Job(
        "Aligning by a warp",
        Source("HDF5", sources.read_hdf5, NIST, sources.as_hdf5, 5000),
        our_alignment,
        their_alignment,
        check=partial(same_table, rtol=1e-3),  # a pixel may round the other way
    ),
    Job(
        "Spatter tracks",
        Source("`.seq`", sources.read_seq, NIST, sources.as_seq, 5000),
        our_tracks,
        their_tracks,
        "OpenCV, SciPy",
    ),
    Job("Sparks' brightness", Source("16-bit PNGs", sources.read_images, SPATTER), our_sparks, their_sparks),
    Job(
        "Spray morphology",
        Source("16-bit TIFF stack", sources.read_stack, SPATTER, sources.as_stack, 400, shift=4),
        our_spray,
        their_spray,
    ),
    Job(
        "Powder against a median",
        Source("packed `.mraw`", sources.read_mraw, SPATTER, sources.as_mraw, 400, shift=4),
        our_powder,
        their_powder,
    ),
)

"""Dark things against a light: drops, bubbles, a ball and a beam."""

import cv2
import numpy as np
import pandas as pd

import gpuvision as gv
from benchmarks import peers
from benchmarks.harness import ONE_THREAD
from benchmarks.jobs import sources
from benchmarks.jobs.job import Job
from benchmarks.jobs.sources import BALL, BEAM, DROPS, Source

TOP, BOTTOM = 110, 160  # the rows between the two drops' centres
FLOOR = 340  # the first row below the ball's flight
GAUGES = slice(40, 600, 40)  # the columns in which the beam is measured
SQUARE = np.ones((5, 5), "uint8")


@gv.pipeline
def droplets(frame):
    found = gv.regions(gv.clear_border(frame <= gv.otsu(frame)))
    drops = found[found.contour_area > 500]
    return {"area": drops.contour_area, "circularity": drops.circularity}


def our_droplets(path):
    return droplets.run(gv.open(path), **ONE_THREAD).to_pandas(rows_of="area")


def their_droplets(frames):
    rows = []
    for k, frame in enumerate(frames):
        for drop in peers.outlines(cv2.threshold(frame, 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)[1]):
            if (area := cv2.contourArea(drop)) > 500:
                left, top, width, height = cv2.boundingRect(drop)
                if min(left, top, frame.shape[1] - left - width, frame.shape[0] - top - height) > 0:
                    rows.append((k, area, 4 * np.pi * area / cv2.arcLength(drop, True) ** 2))
    return pd.DataFrame(rows, columns=["frame", "area", "circularity"])


@gv.pipeline
def bubbles(frame):
    edges = gv.canny(gv.gaussian(frame, 5), 30, 90)
    found = gv.regions(gv.fill_holes(gv.closing(edges, 5)))
    found = found[found.contour_area > 20]
    return {"area": found.contour_area, "perimeter": found.perimeter}


def our_bubbles(path):
    return bubbles.run(gv.open(path), **ONE_THREAD).to_pandas(rows_of="area")


def their_bubbles(frames):
    rows = []
    for k, frame in enumerate(frames):
        edges = cv2.Canny(cv2.GaussianBlur(frame, (5, 5), 0), 30, 90)
        for bubble in peers.outlines(cv2.morphologyEx(edges, cv2.MORPH_CLOSE, SQUARE)):
            if (area := cv2.contourArea(bubble)) > 20:
                rows.append((k, area, cv2.arcLength(bubble, True)))
    return pd.DataFrame(rows, columns=["frame", "area", "perimeter"])


@gv.pipeline
def neck(frame):
    """Each row's width is from its first dark pixel to its last, since the liquid's middle is bright."""
    is_dark, x = frame[TOP:BOTTOM] < 1500, np.arange(frame.shape[1])
    widths = gv.where(is_dark, x, 0).max(axis=1) - gv.where(is_dark, x, len(x)).min(axis=1) + 1
    return {"width": widths.min(), "mean_width": widths.mean()}


def our_neck(path):
    return neck.run(gv.open(path), **ONE_THREAD).to_pandas()


def their_neck(frames):
    widths = []
    for start in range(0, len(frames), 32):
        is_dark = frames[start : start + 32, TOP:BOTTOM] < 1500
        widths.append(frames.shape[2] - is_dark[..., ::-1].argmax(2) - is_dark.argmax(2))
    widths = np.concatenate(widths)
    return pd.DataFrame({"width": widths.min(1), "mean_width": widths.mean(1)})


@gv.pipeline
def ball(frame):
    found = gv.regions(gv.fill_holes(gv.crop(frame, bottom=FLOOR) < 2000)).largest()
    return {"area": found.area, "x": found.x, "y": found.y}


def our_ball(path):
    return ball.run(gv.open(path), **ONE_THREAD).to_pandas()


def their_ball(frames):
    rows = []
    for frame in frames:
        found = max(peers.outlines(frame[:FLOOR] < 2000), key=cv2.contourArea)
        left, top, width, height = cv2.boundingRect(found)
        filled = cv2.drawContours(
            np.zeros((height, width), "uint8"), [found], 0, 1, cv2.FILLED, offset=(-left, -top)
        )
        m = cv2.moments(filled)
        rows.append((m["m00"], left + m["m10"] / m["m00"], top + m["m01"] / m["m00"]))
    return pd.DataFrame(rows, columns=["area", "x", "y"])


@gv.pipeline
def beam(frame):
    """Its height at each gauge is the centre of the light in that column."""
    columns, y = frame[:, GAUGES], np.arange(frame.shape[0])[:, None]
    heights = (columns * y).sum(axis=0) / columns.sum(axis=0)
    return {f"gauge {k}": heights[k] for k in range(heights.shape[0])}


def our_beam(path):
    return beam.run(gv.open(path), **ONE_THREAD).to_pandas()


def their_beam(frames):
    columns = frames[:, :, GAUGES].astype("float32")
    heights = np.arange(frames.shape[1], dtype="float32") @ columns / columns.sum(1)
    return pd.DataFrame(heights, columns=[f"gauge {k}" for k in range(heights.shape[1])])


JOBS = (
    Job(
        "Otsu droplets",
        Source("folder of TIFFs", sources.read_folder, BALL, sources.as_folder, 500, shift=4, dtype="uint8"),
        our_droplets,
        their_droplets,
    ),
    Job(
        "Canny bubbles",
        Source("appended TIFF", sources.read_pages, DROPS, sources.as_pages, 500, shift=4, dtype="uint8"),
        our_bubbles,
        their_bubbles,
    ),
    Job(
        "A filament's neck",
        Source("16-bit `.cine`", sources.read_cine, DROPS, sources.as_cine, 2000),
        our_neck,
        their_neck,
        "NumPy",
    ),
    Job("A falling ball", Source("packed `.mraw`", sources.read_mraw, BALL), our_ball, their_ball),
    Job("A vibrating beam", Source("`.mraw`", sources.read_mraw, BEAM), our_beam, their_beam, "NumPy"),
)

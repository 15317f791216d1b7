"""Every real recording, through the command line, to scikit-image's regions and the speeds of its own times.

They run with the default plan. GPUVISION_OPTIMIZE_ALL=1 takes each through `gpuvision optimize` first, and
runs the plan that it saves, which takes a few minutes.
"""

import json
import os
import re

import av
import cv2
import numpy as np
import pandas as pd
import pims
import pyMRAW
import pytest
import tifffile
from numpy.testing import assert_allclose
from skimage import measure

import gpuvision as gv
from gpuvision.io.cine_levels import LINEAR_LEVELS
from tests.test_real_answers import gpuvision

PIPELINE = """
import gpuvision as gv

@gv.pipeline
def spots(frame, level=0):
    found = gv.link(gv.regions(frame > level, intensity=frame), reach=4)
    return {name: found[name] for name in ("area", "x", "y", "length", "intensity_sum", "track", "dx", "dy")}
"""
PIMS_ROUNDING_S = 1e-6  # it counts from 1970, in float64
MOST_COMPARED = 4  # frames, since scikit-image takes a second over a noisy one


# Each reads a file with another library: its frames, and their times in seconds if it has any.


def cine(path):
    peer = pims.Cine(str(path))
    times = [peer.get_time_to_trigger(n) for n in range(len(peer))]
    if "packed" in path.name:  # FFmpeg does not know its table
        return LINEAR_LEVELS[np.array(list(peer))], times
    with av.open(path) as container:
        frames = np.array([frame.to_ndarray() for frame in container.decode(video=0)])
    return frames >> 4 * (frames.itemsize - 1), times


def photron(path):
    frames, header = pyMRAW.load_video(str(path))
    step = re.search(rb"Save Step : (\d+)|<skipFrame>(\d+)", path.read_bytes())
    return frames, np.arange(len(frames)) * int(step[1] or step[2]) / float(header["Record Rate(fps)"])


def norpix(path):
    peer = pims.NorpixSeq(str(path))
    return np.array(list(peer)), peer.dump_times_float()


def video(path):
    with av.open(path) as container:
        frames, times = zip(
            *((f.to_ndarray(format="gray"), f.time) for f in container.decode(video=0)), strict=True
        )
    return np.array(frames), times


def stack(path):
    return tifffile.imread(path), None


def pictures(path):
    return np.array(
        [cv2.imread(str(file), cv2.IMREAD_UNCHANGED) for file in sorted(path.parent.glob(path.name))]
    ), None


READERS = {
    "boat/*.pgm": pictures,
    "cine/cine_781.cine": cine,
    "cine/invalid_color.cine": cine,
    "cine/packed_12bpp.cine": cine,
    "cine/phantom_v12_raw_16bpp.cine": cine,
    "cine/phantom_v1610.cine": cine,
    "meltpool-cmu/*.png": pictures,
    "meltpool-nist/frames.tif": stack,
    "mraw/ball_12bit.cihx": photron,
    "mraw/data_showcase.cih": photron,
    "other/bulk-water.mov": video,
    "other/sample_norpix6.seq": norpix,
    "other/tiff_stack.tif": stack,
}


def test_no_recording_is_left_out(recordings):
    listed = {file for pattern in READERS for file in recordings.glob(pattern)}
    assert {file.suffix for file in set(recordings.glob("*/*")) - listed} == {".txt", ".mraw", ""}


@pytest.mark.filterwarnings("ignore:Not 12bit")
@pytest.mark.parametrize("name", READERS)
def test_regions_and_speeds(recordings, tmp_path, name):
    (frames, times), is_raw = READERS[name](recordings / name), "color" in name
    level = int(min(np.percentile(frames[:4], 99), frames.max() - 1))
    (tmp_path / "spots.py").write_text(PIPELINE)
    job = [f"{tmp_path / 'spots.py'}:spots", recordings / name, "--backend=cpu", f"--param=level={level}"]
    job += ["--raw"] * is_raw

    if os.environ.get("GPUVISION_OPTIMIZE_ALL"):
        ladder = json.loads(
            gpuvision("optimize", *job, "--sample=3", "--json", "--save", tmp_path / "plan.json")
        )
        checks = [rung["same"] for rung in ladder["stages"] if not rung["reason"]]
        assert ladder["stages"][-1]["name"] == "tune" and len(checks) > 5 and all(checks)
        job += ["--plan", tmp_path / "plan.json"]
    gpuvision("run", *job, "--output", tmp_path / "rows.parquet")
    rows = pd.read_parquet(tmp_path / "rows.area.parquet")

    counts = np.bincount(rows.frame, minlength=len(frames))
    assert counts.tolist() == [measure.label(frame > level).max() for frame in frames]
    for number in np.linspace(0, len(frames) - 1, MOST_COMPARED).astype(int):
        regions = measure.regionprops(measure.label(frames[number] > level), frames[number].astype(float))
        theirs = [(r.area, *r.centroid, r.axis_major_length, r.image_intensity.sum()) for r in regions]
        ours = rows.loc[rows.frame == number, ["area", "y", "x", "length", "intensity_sum"]]
        assert_allclose(ours, np.reshape(theirs, (-1, 5)), 1e-9, 1e-6)

    fps = gv.open(recordings / name, raw=is_raw).fps
    if times is None:
        assert fps is None and rows.time_s.isna().all()
        fps, times = 1, range(len(frames))  # speeds are then in pixels a frame
    rows["t"] = np.array(times)[rows.frame]
    moved = rows.groupby("track")[["t", "time_s", "x", "y"]].diff().dropna(subset="t")
    assert (moved.x != 0).any() or "cmu" in name  # whose frames are far apart
    if rows.time_s.notna().any():
        assert_allclose(moved.time_s, moved.t, 0, PIMS_ROUNDING_S)
    jitter = 0.1 if name.endswith(".seq") else 0.005  # its frames were timed as they reached the computer
    for axis in "xy":
        assert_allclose(rows[f"d{axis}"].dropna() * fps, moved[axis] / moved.t, jitter)

"""Reading files: memory, the time to open, the rate beside frames in memory, and packed pixels."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pims
import pyMRAW
import tifffile

import gpuvision as gv
from benchmarks.harness import ONE_THREAD, compare, melt_pools, race, report
from gpuvision.apps import meltpool
from tests.cameras import write_cine, write_images, write_mraw

FRAMES_IN_4_GB = 8000  # of 512×512 uint16
LEVELS = {"level": 80 * 16, "spatter_level": 30 * 16}

# Each runs in a process of its own. VmHWM is the peak of resident memory, mapped pages included.
PEAK = """
import atexit, pathlib, re, sys
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status.read_text())[1]))
"""
IN_PYTHON = f"""{PEAK}
import gpuvision as gv
from gpuvision.apps import meltpool
meltpool.features.run(gv.open(sys.argv[1]), backend="cpu", **{LEVELS})
"""
COMMAND = f"""{PEAK}
from gpuvision.cli import app
app()
"""


def write_npy(path, frames, count):
    header = np.lib.format.header_data_from_array_1_0(frames) | {"shape": (count, *frames.shape[1:])}
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        write_images(file, [frame.tobytes() for frame in frames], count)


def write(path, frames, count):
    bits = 8 * frames.itemsize
    if path.suffix == ".npy":
        write_npy(path, frames, count)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, np.resize(frames, (count, *frames.shape[1:])))
    else:
        (write_cine if path.suffix == ".cine" else write_mraw)(path, frames, bits, count=count)
    return path


def large_frames(count):
    """512×512 with 12 bits, tiled from melt pools."""
    return np.tile(melt_pools(count).astype(np.uint16) * 16, (1, 6, 6))[:, :512, :512].copy()


def peak_mb(script, *arguments):
    printed = subprocess.check_output([sys.executable, "-c", script, *map(str, arguments)], text=True)
    return int(printed.split()[-1]) * 1024 / 1e6


def memory(folder):
    """One frame in a hundred is lit. The rest are holes in the file, which take memory like any others."""
    frames = np.zeros((100, 512, 512), np.uint16)
    frames[0] = large_frames(1)
    meltpool.features.run(frames, backend="cpu", **LEVELS)  # so that every process finds it compiled
    options = [f"--param={name}={level}" for name, level in LEVELS.items()]
    for suffix in (".npy", ".cine", ".mraw"):
        peaks = []
        for count in (FRAMES_IN_4_GB, 10 * FRAMES_IN_4_GB):
            path = write(folder / f"long{suffix}", frames, count)
            size = f"{path.stat().st_size / 1e9:.0f} GB {suffix}"
            if count == FRAMES_IN_4_GB:
                peak = peak_mb(IN_PYTHON, path)
                report(f"memory of pipeline.run, {size}", "", peak, 600, at_most=True, unit=" MB")
            output = folder / f"{count}{suffix}.parquet"
            command = ["run", "meltpool.features", path, "-o", output, "--backend=cpu", "-q", *options]
            peaks.append(peak_mb(COMMAND, *command))
            growth = f"{peaks[-1] / peaks[0]:.2f}× that of 4 GB" * (len(peaks) > 1)
            report(f"memory of gpuvision run, {size}", growth, peaks[-1], 600, at_most=True, unit=" MB")
            path.unlink()


def opening(folder):
    frames = melt_pools(10)[:, :8, :8].copy()
    for suffix in (".npy", ".cine", ".mraw", ".tif"):
        paths = [write(folder / f"{count}{suffix}", frames, count) for count in (2000, 200_000)]
        times = race({path: lambda path=path: gv.open(path).close() for path in paths}, rounds=20)
        short, long = times.values()
        figures = f"{long * 1e6:,.0f} against {short * 1e6:,.0f} µs"
        report(f"opening a {suffix} 100 times as long", figures, long / short, 1.5, at_most=True)


def cached(folder):
    frames = melt_pools(240)
    count = 48_000
    in_memory = np.resize(frames, (count, *frames.shape[1:]))
    for suffix in (".npy", ".cine", ".mraw"):
        recording = gv.open(write(folder / f"cached{suffix}", frames, count))
        for threads, options in (("one thread", ONE_THREAD), ("all threads", {"backend": "cpu"})):
            sources = {"gpuvision": recording, "memory": in_memory}
            times = race(
                {
                    name: lambda source=source, options=options: meltpool.features.run(source, **options)
                    for name, source in sources.items()
                }
            )
            compare(f"features of a cached {suffix}, {threads}", times, count, "memory", 0.5)
        recording.close()
        recording.path.unlink()


def packed(folder):
    """Open a file and have every frame's pixels in hand once, in the way that suits each library."""
    frames = large_frames(8)
    count = 1000
    cine = write_cine(folder / "packed.cine", frames, 12, count=count)
    mraw = write_mraw(folder / "packed.mraw", frames, 12, count=count)

    def in_batches(path):
        recording = gv.open(path)
        return [recording[start : start + 8][-1, -1, -1] for start in range(0, count, 8)]

    rivals = {
        cine: ("pims", lambda: [frame[-1, -1] for frame in pims.Cine(str(cine))]),
        mraw: ("pyMRAW", lambda: pyMRAW.load_video(str(mraw))[0][:, -1, -1].tolist()),
    }
    for path, (peer, rival) in rivals.items():
        ours = {"gpuvision": lambda path=path: in_batches(path), "whole": lambda path=path: gv.open(path)[:]}
        times = race({**ours, peer: rival})
        compare("packed 12-bit 512×512, in batches", times, count, peer, 5)
        compare("packed 12-bit 512×512, into one array", times, count, peer, ours="whole")


def run():
    for measure in (memory, opening, cached, packed):
        if measure is memory and sys.platform != "linux":
            print("Memory is measured only on Linux.")
            continue
        with tempfile.TemporaryDirectory(prefix="gpuvision-benchmark-") as folder:
            measure(Path(folder))

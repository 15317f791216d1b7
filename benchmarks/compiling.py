"""The wait for the compiler, from an empty cache, and what compiled code keeps."""

import gc
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import gpuvision as gv
from benchmarks.harness import ONE_THREAD, report
from gpuvision.apps import meltpool, surf

FRAMES = np.zeros((1, 100, 100), np.uint8)


def seconds(pipeline, frames=FRAMES, is_cold=True):
    """To trace, plan, compile and run."""
    if is_cold:
        os.environ["GPUVISION_CACHE"] = tempfile.mkdtemp(dir=Path(os.environ["GPUVISION_CACHE"]).parent)
    began = time.perf_counter()
    pipeline.run(frames, **ONE_THREAD)
    return time.perf_counter() - began


def filters(count):
    """No two are alike, or they would be compiled once."""

    def chain(frame):
        for k in range(count):
            frame = gv.gaussian(frame, 5, 0.8 + 0.03 * k)
        return {"total": frame.sum()}

    return gv.pipeline(chain)


def results(count):
    return gv.pipeline(lambda frame: {f"above {k}": (frame > k).sum() for k in range(count)})


def ten_steps(size):
    def steps(frame):
        still = gv.median(frame, 3)
        smooth = gv.gaussian(abs(still - gv.delay(still)), size)
        mask = gv.fill_holes(gv.closing(gv.opening(smooth > gv.otsu(smooth), 3), 5))
        blobs = gv.regions(mask, intensity=frame)
        pool = blobs[blobs.area > 4].largest()
        return {"x": pool.x, "length": pool.length, "mean": pool.intensity_mean, "perimeter": pool.perimeter}

    return gv.pipeline(steps)


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def kept_by_each_value(count=200):
    """Past the 32 programs that a pipeline keeps."""
    level, sizes = 0, []
    pipeline = gv.pipeline(lambda frame: {"area": gv.regions(gv.gaussian(frame) * 3 > level).largest().area})
    for level in range(64 + count + 1):
        pipeline.run(FRAMES, **ONE_THREAD)
        sizes += [resident_bytes()] if level in (64, 64 + count) else []
    return (sizes[1] - sizes[0]) / count


def measure():
    seconds(results(1))  # imports LLVM
    report("`meltpool.features`", "", seconds(meltpool.features), unit=" s")
    report(
        "SURF, 680×850",
        "",
        seconds(surf.features, np.zeros((1, 680, 850), np.uint8)),
        9.5,
        at_most=True,
        unit=" s",
    )
    report("A pipeline of ten steps", "", seconds(ten_steps(5)), unit=" s")
    report(
        "The same, after an edit to one", "", seconds(ten_steps(7), is_cold=False), 1, at_most=True, unit=" s"
    )
    for make, few, many in ((filters, 5, 50), (results, 20, 200)):
        short, long = (min(seconds(make(count)) for _ in range(2)) for count in (few, many))
        figures = f"{long:.2f} against {short:.2f} s"
        report(f"{many} {make.__name__}, over {few}", figures, long / short, 12, at_most=True)
    if Path("/proc/self/statm").exists():
        report(
            "Memory kept by each new value of a global, past a pipeline's 32 programs",
            "",
            kept_by_each_value() / 1000,
            unit=" kB",
        )


def run():
    before = dict(os.environ)
    with tempfile.TemporaryDirectory() as caches:
        os.environ["GPUVISION_CACHE"] = f"{caches}/first"
        measure()
    os.environ.clear()
    os.environ.update(before)

"""The Python time of one step of `lab.view`, to a random frame, and what `lab.watch` costs a stream."""

import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import report
from gpuvision import lab
from gpuvision.apps import meltpool

STEPS = 300
FPS, SECONDS = 20_000, 3


class Looped:
    """A million lazy frames."""

    def __init__(self, frames):
        self.frames, self.shape, self.dtype = frames, (1_000_000, *frames.shape[1:]), frames.dtype

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, key):
        return self.frames[np.arange(*key.indices(len(self))) % len(self.frames)]


def step_through(what, viewer):
    milliseconds = []
    for frame in np.random.default_rng(0).choice(viewer.frame.max, STEPS, replace=False).tolist():
        start = time.perf_counter()
        viewer.frame.value = frame
        milliseconds.append((time.perf_counter() - start) * 1e3)
    assert not viewer.error.value, viewer.error.value
    median, worst = np.percentile(milliseconds, [50, 99])
    report(
        f"99% of the steps of `lab.view`: {what}",
        f"median {median:.1f} ms",
        worst,
        10,
        at_most=True,
        unit=" ms",
    )


def watch_a_camera(what, pipeline, frames):
    """One Python loop pushes each frame when it is due, and polls every millisecond."""
    pictures, rows = [], 0
    with pipeline.compile(frames.shape[1:], frames.dtype).stream(drop=True) as live:
        watcher = lab.watch(live)
        watcher.screen.observe(lambda _: pictures.append(time.perf_counter()), "scene")
        start = time.perf_counter()
        for number in range(FPS * SECONDS):
            while time.perf_counter() < start + number / FPS:
                pass
            live.push(frames[number % len(frames)])
            rows += live.poll().frames if number % (FPS // 1000) == 0 else 0
        took, count = time.perf_counter() - start, len(pictures)
    watcher.thread.join()
    assert not watcher.error.value, watcher.error.value
    stream = live.report()
    assert rows + live.poll().frames == stream.frames
    report(
        f"Pictures that `lab.watch` shows of {what}",
        f"pushed {FPS * SECONDS / took:,.0f} fps",
        count / took,
        10,
        unit="/s",
    )
    report(
        "Frames that the stream drops meanwhile",
        f"99% within {stream.p99_us:,.0f} µs",
        stream.dropped,
        0,
        at_most=True,
        unit="",
    )


def save_a_clip(what, viewer):
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        viewer.save(Path(folder, "clip.mp4"))
        rate = viewer.recording.count / (time.perf_counter() - start)
    report(f"Saving a clip of 512×512 uint16, {what}", "with its variables", rate, 100, unit=" fps")


def run():
    frames = Looped(meltpool.simulate(1000).frames)
    result = meltpool.features.run(frames)
    step_through("a million lazy 100×100 frames, with results", lab.view(frames, result))
    step_through(
        "the same, with the variables of `meltpool.features`",
        lab.view(frames, result, pipeline=meltpool.features),
    )
    step_through(
        "those of `meltpool.monitor`, which looks back 100 frames",
        lab.view(frames, result, pipeline=meltpool.monitor),
    )
    large = np.tile(frames[:1].astype(np.uint16) * 16, (1, 21, 21))[:, :2048, :2048]
    viewer = lab.view(np.broadcast_to(large, (1000, 2048, 2048)))
    viewer.screen.size = [880, 520]  # the largest that it gets
    step_through("2048×2048 uint16", viewer)
    wide = meltpool.simulate(STEPS, shape=(512, 512), spatter_rate=0.2).frames.astype(np.uint16) * 16
    options = {"um_per_pixel": 8, "level": 1280, "spatter_level": 480}
    save_a_clip("with tracks", lab.view(wide, pipeline=meltpool.spatter, show=["x, y", "tails"], **options))
    layers = ["bright.labels", "glow.outlines", "bright"]
    save_a_clip("with tints and outlines", lab.view(wide, pipeline=meltpool.features, show=layers, **options))
    watch_a_camera("`meltpool.features`", meltpool.features, frames.frames)
    watch_a_camera("`meltpool.spatter`, with tracks", meltpool.spatter, frames.frames)

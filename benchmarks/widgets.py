"""The Python time of one step of `lab.view`, to a random frame."""

import time

import numpy as np

from benchmarks.harness import report
from gpuvision import lab
from gpuvision.apps import meltpool

STEPS = 300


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
    report(f"a step of view, {what}: p99", f"median {median:.1f} ms", worst, 10, at_most=True, unit=" ms")


def run():
    frames = Looped(meltpool.simulate(1000).frames)
    result = meltpool.features.run(frames)
    step_through("a million frames", lab.view(frames, result))
    step_through("with features' variables", lab.view(frames, result, pipeline=meltpool.features))
    step_through("with monitor's variables", lab.view(frames, result, pipeline=meltpool.monitor))
    large = np.tile(frames[:1].astype(np.uint16) * 16, (1, 21, 21))[:, :2048, :2048]
    step_through("2048×2048 uint16", lab.view(np.broadcast_to(large, (1000, 2048, 2048))))

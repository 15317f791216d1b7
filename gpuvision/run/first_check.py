"""The first time that a program runs on a GPU, some frames are compared with the CPU's answers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gpuvision.backends.common import cache
from gpuvision.backends.common.frames import Frames
from gpuvision.backends.common.results import Result
from gpuvision.backends.cuda import nvrtc
from gpuvision.backends.executable import Executable
from gpuvision.errors import KernelFault
from gpuvision.graph.nodes import Graph
from gpuvision.measure.agreement import first_difference
from gpuvision.run.engine import Engine, Opener, feed_once

MOST_FRAMES, MOST_PIXELS = 64, 2**22
PATCH = 8  # pixels across, in a made-up frame that has room for several
BRIGHTEST = 4095  # most 16-bit cameras give 12 bits


class Checked(Engine):
    """The frames that are compared go to engines of their own, so `inner` sees each frame once."""

    def __init__(
        self, inner: Opener, gpu: Executable, graph_hash: str, on_gpu: Opener, on_cpu: Opener
    ) -> None:
        self.inner: Engine = inner()
        self.gpu = gpu
        self.check = partial(_check, gpu, graph_hash, on_gpu, on_cpu)

    def feed(self, frames: Sequence[Frames]) -> Result:
        if self.gpu.is_unchecked:
            is_read_once = any(getattr(given.data, "is_read_once", False) for given in frames)
            self.check(made_up(self.gpu.plan.graph) if is_read_once else frames)
        return self.inner.feed(frames)


def _check(
    gpu: Executable, graph_hash: str, on_gpu: Opener, on_cpu: Opener, frames: Sequence[Frames]
) -> None:
    """A pass is kept in the cache, for this code on this GPU, driver and compiler."""
    runner: Any = gpu.runner
    code = graph_hash, runner.source, repr(gpu.plan)
    machine = runner.device.name, str(runner.device.driver_version), nvrtc.version()
    if not (passed := cache.record("gpuvision checked", *code, *machine)).read():
        height, width = frames[0].shape
        count = min(max(MOST_PIXELS // (height * width), 2), MOST_FRAMES, frames[0].count)
        start = (frames[0].count - count) // 2  # a recording often begins before anything happens
        some = [recording.clip(start, start + count) for recording in frames]
        images = some[: len(gpu.plan.graph.frames) - gpu.plan.graph.reads_frames_passed]
        if all(clip.data.min() == clip.data.max() for clip in images):  # blank frames would prove nothing
            some = made_up(gpu.plan.graph)
        tolerance = max((call.function.tolerance for call in gpu.plan.graph.calls), default=0.0)
        if wrong := first_difference(feed_once(on_gpu, some), feed_once(on_cpu, some), tolerance):
            raise KernelFault(
                f"The {runner.device.name} and the CPU differ in {wrong.field!r} of {gpu.name}, on frames "
                'compared before its first run. Use backend="cpu", and please report this.'
            )
        passed.write()
    gpu.is_unchecked = False


def made_up(graph: Graph) -> list[Frames]:
    """Two frames of random patches for each input, within its range."""
    random, found = np.random.default_rng(0), []
    for frame in graph.frames:
        (height, width), is_float = frame.shape, frame.dtype.kind == "f"
        least, most = (0, 255) if is_float else (int(frame.low), min(int(frame.high), BRIGHTEST))
        side = PATCH if min(height, width) >= 4 * PATCH else 1
        patches = random.integers(least, most + 1, (2, height // side + 1, width // side + 1))
        pixels = patches.astype(frame.dtype).repeat(side, 1).repeat(side, 2)[:, :height, :width]
        found.append(Frames(pixels, is_checked=True))
    return found

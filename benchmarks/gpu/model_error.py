"""The time model beside the kernels' own times, for one batch of each of a few pipelines."""

import statistics
from dataclasses import replace

import numpy as np

import gpuvision as gv
from benchmarks import model
from benchmarks.gpu import large_frames
from gpuvision.apps import meltpool, piv
from gpuvision.backends.cuda.device import open_gpu
from gpuvision.measure.waves import gpu_at_hand


def modelled_gpu():
    """The GPU at hand, with the latencies and rates of the modelled one whose architecture is nearest."""
    limits, hertz = gpu_at_hand(), 1e3 * open_gpu().attributes["ClockRate"]
    nearest = min(model.MODELLED, key=lambda gpu: abs(gpu.limits.architecture - limits.architecture))
    has_fast_float64 = open_gpu().attributes["SingleToDoublePrecisionPerfRatio"] <= 2
    return replace(
        nearest, name=limits.name, limits=limits, hertz=hertz, float64_results=64 if has_fast_float64 else 2
    )


def cases(is_large):
    pools, mosaic = meltpool.simulate(240).frames[100:105], large_frames.mosaic(2048 if is_large else 100)
    yield "melt-pool features", meltpool.features, pools
    yield "regions", large_frames.regions, mosaic
    if is_large:
        yield "melt-pool monitor", meltpool.monitor, pools
        yield "Gaussian", large_frames.gaussian, mosaic
        yield "PIV", piv.flow, np.stack([mosaic[0, :512, :512], mosaic[0, 1:513, 2:514]])


def measured_seconds(pipeline, frames):
    """For a frame. As in the model, one kernel follows another."""
    program = pipeline.compile(frames.shape[1:], frames.dtype, backend="cuda", streams=1)
    batch = np.resize(frames, (program.plan.batch, *frames.shape[1:]))

    def once():
        with gv.profile() as found:
            program.run(batch)
        return sum(event.end_ns - event.start_ns for event in found.events if event.kind == "kernel") / 1e9

    return statistics.median(once() for _ in range(9)) / len(batch)


def compare(run):
    gpu = modelled_gpu() if run.is_real else model.T4
    for name, pipeline, frames in cases(run.is_real):
        program = pipeline.compile(frames.shape[1:], frames.dtype, backend="cpu").variant(backend="emulator")
        print(modelled := model.modelled(program, [frames], gpu))
        if run.is_real:
            seconds = measured_seconds(pipeline, frames)
            run.note(f"{name}, {frames.shape[1]}×{frames.shape[2]}, its kernels, µs", 1e6 * seconds)
            run.note(f"{name}, the time model's error, %", 100 * (modelled.seconds / seconds - 1))

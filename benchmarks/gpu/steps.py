"""The steps of `make gpu`. On the emulator each does the same on far fewer frames, and takes no time."""

import json
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from itertools import repeat
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import gpuvision as gv
from benchmarks.gpu import large_frames as beside_cupyx
from benchmarks.gpu import model_error
from benchmarks.gpu import nsight as beside_nsight
from gpuvision import workflow
from gpuvision.apps import meltpool
from gpuvision.apps.pyramids import denoise
from gpuvision.apps.surf import features as surf_features
from gpuvision.backends.cuda.device import open_gpu
from gpuvision.graph.knobs import usable_cores
from gpuvision.language.ops.matching import METHODS
from gpuvision.measure import timing
from gpuvision.workflow import tune
from tests.random_pipelines import random_case
from tests.support import assert_same, every_field, hard_masks, random_frames

STEPS = {}
MOST_PROCESSES = 8  # each holds some of the GPU's memory


@dataclass
class Run:
    backend: str
    ladders: dict = field(default_factory=dict)
    figures: dict = field(default_factory=dict)

    @property
    def is_real(self):
        return self.backend == "cuda"

    def note(self, name, value):
        print(f"{name}: {value:,.2f}", flush=True)
        self.figures[name] = float(value)


def step(limit_s):
    def register(function):
        function.limit_s = limit_s
        STEPS[function.__name__] = function
        return function

    return register


def check(pipeline, frames, backend, stages, **parameters):
    expected = pipeline.run(frames, backend="reference", **parameters)
    for stage in stages:
        program = pipeline.compile(frames.shape[1:], frames.dtype, backend=backend, stage=stage, **parameters)
        assert_same(program.run(frames), expected)
        assert program.run(frames[:0]).frames == 0


def answers_of(case, backend):
    """A case is a stage for the hard masks, "history", or a random pipeline's seed."""
    is_real = backend == "cuda"
    if case == "history":
        check(
            meltpool.monitor, meltpool.simulate(3000 if is_real else 4).frames, backend, ["batch", "persist"]
        )
    elif case in workflow.STAGES:
        side = 100 if is_real else 12
        check(every_field, hard_masks((side, side + 1)).astype(np.uint8), backend, [case])
    else:
        pipeline, frames, parameters = random_case(case)
        check(pipeline, frames, backend, ["baseline", "batch", "persist"], **parameters)


@step(limit_s=100)
def answers(run):
    """Every stage on the hard masks, on history, and on random pipelines, which include denormals.

    Nearly all of its time is compiling, so processes share the cases.
    """
    cases = ["history", *range(12 if run.is_real else 1), *workflow.STAGES]
    with ProcessPoolExecutor(min(usable_cores(), MOST_PROCESSES), get_context("spawn")) as processes:
        list(processes.map(answers_of, cases, repeat(run.backend)))


@step(limit_s=110)
def ladder(run):
    found = gv.optimize(
        meltpool.features,
        meltpool.simulate(2000 if run.is_real else 3),
        fps=1e6,
        backend=run.backend,
        progress=False,
    )
    print(found)
    assert not any(rung.difference for rung in found)
    run.ladders["features"] = found.to_dict()


@step(limit_s=40)
def beside_cupy(run):
    """The largest region's area and centre, host to host. The peer labels a whole batch in one call."""
    if run.is_real:
        cupy = open_gpu().cupy
        from cupyx.scipy import ndimage
    else:
        from scipy import ndimage

        cupy = np
    within_a_frame = np.zeros((3, 3, 3), bool)
    within_a_frame[1] = True

    def peer(frames):
        labels, count = ndimage.label(cupy.asarray(frames) > 80, within_a_frame)
        frame, y, x = cupy.nonzero(labels)
        region = labels[frame, y, x]
        area = cupy.bincount(region, minlength=count + 1)
        frame_of, sum_x, sum_y = (cupy.bincount(region, w, count + 1) for w in (frame, x, y))
        frame_of = (frame_of / cupy.maximum(area, 1)).astype(int)
        order = cupy.lexsort(cupy.stack([-cupy.arange(count + 1), area, frame_of]))
        best = order[cupy.searchsorted(frame_of[order], cupy.arange(len(frames)), side="right") - 1]
        rows = cupy.stack([area[best], sum_x[best] / area[best], sum_y[best] / area[best]])
        return rows.get() if run.is_real else rows

    @gv.pipeline
    def largest(frame, level=80):
        pool = gv.regions(frame > level).largest()
        return {"area": pool.area, "x": pool.x, "y": pool.y}

    simulation = meltpool.simulate(2000 if run.is_real else 4)
    frames = simulation.frames[simulation.truth["laser_on"]]
    program = largest.compile(frames.shape[1:], frames.dtype, backend=run.backend)
    np.testing.assert_allclose(list(program.run(frames).values()), peer(frames))
    if run.is_real:
        many = [np.resize(frames, (20_000, *frames.shape[1:]))]
        run.note("largest region, gpuvision, fps", timing.frames_per_second(program.run, many, 20_000))
        run.note("largest region, cupyx.scipy.ndimage, fps", timing.frames_per_second(peer, many, 20_000))
        features = meltpool.features.compile(frames.shape[1:], frames.dtype, backend="cuda")
        run.note("features, target 1,000,000, fps", timing.frames_per_second(features.run, many, 20_000))
        on_device = cupy.asarray(many[0])[::-1]
        assert_same(features.run(on_device), features.run(many[0][::-1]))


@step(limit_s=60)
def large_frames(run):
    """Regions and a Gaussian at 2048×2048, from frames on the device, and then the host's side."""
    beside_cupyx.on_the_device(run)
    beside_cupyx.from_the_host(run)


@step(limit_s=50)
def persistent(run):
    """Distinct frames through the ring, with an idle exit in the middle, and then the latency."""
    frames = meltpool.simulate(2000 if run.is_real else 3).frames
    program = meltpool.features.compile(frames.shape[1:], frames.dtype, backend=run.backend)
    expected = meltpool.features.run(frames, backend="reference")
    with program.stream(idle_s=0.05) as live:
        for lap in range(100 if run.is_real else 2):
            live.push(frames)
            live.flush()
            assert_same(live.poll(), expected)
            live.poll(timeout_s=0.2 if lap == 0 else 0)
    if run.is_real:
        report = gv.replay(program, frames, fps=20_000, seconds=3)
        print(report)
        run.note("features, persistent, median, µs", report.p50_us)
        run.note("features, persistent, p99, target 20, µs", report.p99_us)
        run.note("features, persistent, dropped, frames", report.dropped)


@step(limit_s=50)
def pyramids(run):
    """The same kernels on one stream, on several, and as a graph. Only the time on the GPU is compared."""
    side, levels = (1024, 5) if run.is_real else (20, 2)
    frames = random_frames(0, 1, (side, side), "float32")
    pipeline = denoise.using(sigma_color=10.0, levels=levels)
    expected, microseconds = pipeline.run(frames, backend="reference"), {}
    plans = {"one stream": {"stage": "overlap", "streams": 1}, "several streams": {"stage": "overlap"}}
    for name, plan in (plans | {"a CUDA graph": {"stage": "cuda_graph"}}).items():
        program = pipeline.compile((side, side), "float32", backend=run.backend, **plan)
        assert_same(program.run(frames), expected)
        if run.is_real:
            run.note(
                f"pyramid, {name}, host to host, µs", 1e6 / timing.frames_per_second(program.run, [frames])
            )
        if run.is_real and name in plans:
            microseconds[name] = statistics.median(kernels_us(program, frames) for _ in range(20))
            run.note(f"pyramid, {name}, first kernel to last, µs", microseconds[name])
    model = gv.wave_model(program.plan, None if run.is_real else "H100")
    print(model)
    if run.is_real:
        gain = microseconds["one stream"] / microseconds["several streams"]
        run.note("pyramid, measured gain of several streams, ×", gain)
        run.note("pyramid, the wave model's error, %", 100 * (model.gain / gain - 1))


def kernels_us(program, frames):
    with gv.profile() as found:
        program.run(frames)
    kernels = [event for event in found.events if event.kind == "kernel"]
    return (max(kernel.end_ns for kernel in kernels) - min(kernel.start_ns for kernel in kernels)) / 1e3


@step(limit_s=70)
def surf(run):
    frames = random_frames(0, 1, (170, 212) if run.is_real else (16, 16)).repeat(4, axis=1).repeat(4, axis=2)
    features = surf_features.using(octaves=4 if run.is_real else 1)
    program = features.compile(frames.shape[1:], frames.dtype, backend=run.backend)
    with gv.profile() as found:
        result = program.run(frames)
    assert_same(result, features.run(frames, backend="reference"))
    assert len(result["x"][0]) > 0
    print(found.limit)
    if run.is_real:
        name = f"SURF, {len(result['x'][0])} keypoints in 848×680, host to host, µs"
        run.note(name, 1e6 / timing.frames_per_second(program.run, [frames]))


@step(limit_s=70)
def model(run):
    model_error.compare(run)


@step(limit_s=70)
def block_tuning(run):
    """Each method of template matching, at every size of block. The gain is the best over the default's."""
    frames = random_frames(0, *((8, (512, 512)) if run.is_real else (1, (12, 14))))
    template = frames[0, :32, :32] if run.is_real else frames[0, :3, :4]
    scores = gv.pipeline(
        lambda frame, *, template, method: {"score": gv.match_template(frame, template, method)}
    )
    for method in METHODS if run.is_real else METHODS[-1:]:
        pipeline, microseconds = scores.using(template=template, method=method), {}
        expected = pipeline.run(frames[:1], backend="cpu" if run.is_real else "reference")
        for block in tune.BLOCKS:
            program = pipeline.compile(frames.shape[1:], frames.dtype, backend=run.backend, block=block)
            assert_same(program.run(frames[:1]), expected)
            if run.is_real:
                microseconds[block] = statistics.median(kernels_us(program, frames) for _ in range(10))
        if run.is_real:
            best = min(microseconds, key=microseconds.get)
            run.note(
                f"{method}, kernels with the best block ({best}) over 256, ×",
                microseconds[256] / microseconds[best],
            )


@step(limit_s=45)
def nsight(run):
    """The meter's counts beside Nsight Compute's. A difference is recorded, and is no failure."""
    metered = beside_nsight.by_meter(open_gpu().architecture if run.is_real else 75)
    if run.is_real:
        beside_nsight.compare(metered, beside_nsight.by_nsight(), run.note)
    else:
        print(*(f"{name}: {counts}" for name, counts in metered.items()), sep="\n")


@step(limit_s=35)
def sanitizer(run):
    """A few frames for compute-sanitizer to watch. It would stall a resident kernel, so that is left out."""
    check(every_field, hard_masks((40, 41)).astype(np.uint8), run.backend, ["baseline", "batch"])
    check(meltpool.monitor, meltpool.simulate(4).frames, run.backend, ["batch"])


if __name__ == "__main__":
    name, backend, path = sys.argv[1:]
    run = Run(backend)
    STEPS[name](run)
    Path(path).write_text(json.dumps({"ladders": run.ladders, "figures": run.figures}), encoding="utf-8")

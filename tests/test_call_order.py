"""A `gv.call` that keeps state sees each frame once, in order, and no table holds an old setting's rows."""

import functools
from concurrent.futures import ThreadPoolExecutor

import cv2
import numba
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from scipy.interpolate import interp1d
from skimage.feature import blob_log

import gpuvision as gv
from gpuvision import workflow
from gpuvision.jobs import run_to_file
from gpuvision.run import auto

SHAPE = (12, 16)
FRAMES = np.random.default_rng(0).integers(0, 100, (150, *SHAPE), dtype="u1")
FRAMES[[20, 70, 71], ::2, ::2] = 255  # 48 regions
FRAMES[100:, 1::2, 1::2] = 255  # so that a batch's table overflows, and then a later one's
FRAMES[:, 0, 1] = np.arange(150)
ALL = list(range(150))


class Counter:
    def __init__(self):
        self.seen = []

    def __call__(self, number):
        self.seen.append(int(np.ravel(number)[1] if np.ndim(number) else number))
        return len(self.seen)


def counting(counter, takes_image=True):
    """With history and a returned table, each of which would have some frames run twice."""

    def counted(frame):
        blobs = gv.regions(frame > 200)
        count = gv.call(counter, frame if takes_image else frame[0, 1], shape=(), dtype="int32")
        return {"area": blobs.area, "count": count, "before": gv.delay(count), "step": gv.delay(frame)[0, 1]}

    return gv.pipeline(counted)


def check_counted(counter, result):
    assert counter.seen == ALL
    assert result["count"].tolist() == [n + 1 for n in ALL] and result["before"][1:].tolist() == ALL[1:]
    assert result["area"].counts.tolist() == [ndimage.label(frame > 200)[1] for frame in FRAMES]


@pytest.mark.parametrize("takes_image", [True, False])
def test_an_object_sees_each_frame_once_though_a_table_overflows(backend, takes_image):
    counter = Counter()
    check_counted(counter, counting(counter, takes_image).run(FRAMES, backend=backend, threads=3))


def test_on_a_large_frame_whose_tables_outgrow_a_gpu_s_room(emulator):
    def large(frame):
        count = gv.call(counter, frame[0, 1], shape=(), dtype="int32")
        return {"count": count, "x": gv.select(frame > count + 200).x}

    counter, frames = Counter(), np.zeros((3, 260, 260), "u1")
    frames[1, 1:], frames[:, 0, 1] = 255, range(3)
    result = gv.pipeline(large).run(frames, backend=emulator)
    assert counter.seen == [0, 1, 2] and result["x"].counts.tolist() == [0, 259 * 260, 0]


@pytest.mark.parametrize("stage", workflow.STAGES)
def test_at_every_stage(stage):
    counter = Counter()
    program = counting(counter).compile(SHAPE, "uint8", backend="cpu", stage=stage)
    check_counted(counter, program.run(FRAMES))


def test_while_tuning():
    counter = Counter()
    program = counting(counter).compile(SHAPE, "uint8", backend="cpu", tune=True)
    for _ in range(3):
        counter.seen.clear()
        check_counted(counter, program.run(FRAMES))


@pytest.mark.parametrize("choice", ["auto", "cuda"])
def test_beside_a_gpu_that_would_be_checked_and_raced(stand_in, monkeypatch, choice):
    monkeypatch.setattr(auto, "LONG_JOB_S", 0)
    monkeypatch.setattr(auto, "SHORT_CALL_S", 0)
    counter = Counter()
    program = counting(counter).compile(SHAPE, "uint8", backend=choice, batch=2, threads=1)
    check_counted(counter, program.run(FRAMES))
    counter.seen.clear()
    with program.stream() as live:
        live.push(FRAMES)
    check_counted(counter, live.poll())


def test_in_a_stream(backend):
    counter = Counter()
    with counting(counter).compile(SHAPE, "uint8", backend=backend).stream() as live:
        live.push(FRAMES)
    check_counted(counter, live.poll())


def test_on_dask_a_step_that_takes_numbers_runs_here_and_one_that_takes_images_is_refused():
    import dask.array

    counter, frames = Counter(), dask.array.from_array(FRAMES, chunks=(40, -1, -1))
    check_counted(counter, counting(counter, takes_image=False).run(frames, backend="cpu"))
    with pytest.raises(ValueError, match="pure=True"):
        counting(counter).run(frames, backend="cpu")


def test_opencv_s_objects():
    clahe, model, twin = cv2.createCLAHE(4.0), *(cv2.createBackgroundSubtractorMOG2() for _ in range(2))

    def steps(frame):
        before = gv.call(lambda _: model.getBackgroundImage() if frames_seen else frame_0, frame)
        gv.call(
            lambda image: frames_seen.append(1) or model.apply(image), frame
        )  # only the next frame needs it
        return {"even": gv.call(clahe.apply, frame), "before": before}

    frames_seen, frame_0 = [], FRAMES[0]
    result = gv.pipeline(steps).run(FRAMES, backend="cpu", threads=3)
    for number, frame in enumerate(FRAMES):
        assert (result["even"][number] == clahe.apply(frame)).all()
        assert (result["before"][number] == (twin.getBackgroundImage() if number else frame)).all()
        twin.apply(frame)


def test_an_object_made_in_the_pipeline_is_new_in_each_run():
    def moving(frame):
        return {"mask": gv.call(cv2.createBackgroundSubtractorMOG2().apply, frame)}

    pipeline, twin = gv.pipeline(moving), cv2.createBackgroundSubtractorMOG2()
    wanted = [twin.apply(frame) for frame in FRAMES[:20]]
    for _ in range(2):
        np.testing.assert_array_equal(pipeline.run(FRAMES[:20], backend="reference")["mask"], wanted)


def test_two_pipelines_take_turns_with_one_object():
    class Tried:
        def __call__(self, frame):
            """Another thread cannot get the lock that the other pipeline would wait for."""
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(other.function.locks[0].acquire, blocking=False).result()

    tried = Tried()
    first, second = (
        gv.pipeline(lambda frame: {"is_free": gv.call(tried, frame, shape=())}).compile(
            SHAPE, "uint8", backend="reference"
        )
        for _ in range(2)
    )
    (other,) = second.plan.graph.calls
    assert not first.run(FRAMES[:2])["is_free"].any()


def test_a_batch_that_fails_is_not_tried_again_frame_by_frame():
    seen = []

    def failing(frames):
        seen.extend(frames[:, 0, 1])
        raise ValueError("no")

    pipeline = gv.pipeline(lambda frame: {"sum": gv.call(failing, frame, batched=True).sum()})
    with pytest.raises(gv.CallError, match="in a batch of 9"):
        pipeline.run(FRAMES[:9], backend="cpu")
    assert seen == ALL[:9]


NAMES = """
import functools, random, types, threading, cv2, numba, numpy as np, scipy.special, skimage.feature
DARK, TABLE, SEEN, SETTINGS, n = np.zeros((12, 16), "u1"), {"n": 0}, [], types.SimpleNamespace(n=0), 0
clahe, rng, window = cv2.createCLAHE(), np.random.default_rng(), functools.cache(np.hanning)
def helper(f): SEEN.append(f)
"""
IN_ORDER = [
    *("clahe.apply(f)", "rng.normal()", "np.random.rand()", "random.random()", "window(5)", "helper(f)"),
    *("global n; n += 1", "TABLE['n'] += 1", "SETTINGS.n = 1", "DARK[:] = f", "DARK[1:, 2] += 1"),
    *("step.n = 1", "np.load('a.npy')", "import a_module_of_the_user"),
]
PURE = [
    *("cv2.Canny(f, 5, 9)", "skimage.feature.blob_log(f)", "scipy.special.erf(f - DARK)", "np.r_[f, f]"),
    *("f[DARK > 0] = SETTINGS.n", "f[DARK] = 0", "f[0] = DARK[0]", "f[0] += TABLE['n']", "np.append(f, n)"),
    *("cv2.createCLAHE().apply(f)", "np.add.reduce(f)", "import scipy.fft", "found = []; found.append(f)"),
]


@pytest.mark.parametrize("line", IN_ORDER + PURE)
def test_which_functions_are_called_in_order(line):
    names = {}
    exec(f"{NAMES}\ndef step(f): {line}", names)

    def can_run_again(**options):
        pipeline = gv.pipeline(lambda frame: {"image": gv.call(names["step"], frame, **options)})
        return pipeline.plan(SHAPE, "uint8", target="cpu", stage="baseline").graph.can_run_again

    assert can_run_again() == (line in PURE)
    assert can_run_again(pure=True) and not can_run_again(pure=False)


@pytest.mark.parametrize("function", [cv2.equalizeHist, np.sort, blob_log, numba.njit(lambda f: f)])
def test_a_library_s_function_and_a_promise_keep_their_threads(function):
    for step, pure in ((function, None), (cv2.createCLAHE().apply, True)):
        pipeline = gv.pipeline(functools.partial(lambda s, p, f: {"a": gv.call(s, f, pure=p)}, step, pure))
        plan = pipeline.plan(SHAPE, "uint8", target="cpu", threads=3)
        assert (plan.lanes, plan.graph.lookback) == (3, 0)


def test_an_array_that_a_library_writes_to_is_refused_until_the_call_is_in_order():
    def background(frame, pure: gv.Const = None):
        mean = np.zeros(SHAPE, "f4")
        found = gv.call(lambda f: cv2.accumulateWeighted(f, mean, 0.5), frame, dtype="f4", pure=pure)
        return {"mean": found}

    pipeline, mean = gv.pipeline(background), np.zeros(SHAPE, "f4")
    for _ in range(4):
        with pytest.raises(gv.CallError, match="pure=False"):
            pipeline.run(FRAMES[1:], backend="cpu", threads=1)
    wanted = [cv2.accumulateWeighted(frame, mean, 0.5).copy() for frame in FRAMES]
    for _ in range(2):
        np.testing.assert_array_equal(pipeline.run(FRAMES, backend="cpu", pure=False)["mean"], wanted)


@pytest.mark.parametrize("stage", [None, "specialize"])
def test_a_call_of_parameters_alone_follows_its_object(stage):
    curve = interp1d([0, 10], [0, 20.0])

    def scaled(frame, exposure=1.0):
        return {"light": frame[0, 1] * gv.call(lambda e: curve(e), exposure, shape=(), pure=True)}

    program = gv.pipeline(scaled).compile(SHAPE, "uint8", backend="cpu", stage=stage)
    assert program.run(FRAMES[:3])["light"].tolist() == [0, 2, 4]
    curve = interp1d([0, 10], [0, 30.0])
    assert program.run(FRAMES[:3])["light"].tolist() == [0, 3, 6]
    curve.y *= 2
    assert program.run(FRAMES[:3])["light"].tolist() == [0, 6, 12]


@pytest.fixture
def write(tmp_path):
    """Runs a step to a file, to the end or only for its first piece."""
    np.save(tmp_path / "frames.npy", FRAMES)

    def interrupt(done, _):
        if done:
            raise KeyboardInterrupt

    def write(step, is_interrupted=False, **options):
        pipeline = gv.pipeline(lambda frame: {"sum": gv.call(step, frame, dtype="f8", **options).sum()})
        program = pipeline.compile(SHAPE, "uint8", backend="reference")
        run = functools.partial(
            run_to_file, program, gv.open(tmp_path / "frames.npy"), output=tmp_path / "a.csv"
        )
        if is_interrupted:
            with pytest.raises(KeyboardInterrupt):
                run(progress=interrupt)
            return None
        return pd.read_csv(run()[0])["sum"].tolist()

    return write


@pytest.mark.parametrize("pure", [None, True])
def test_a_run_resumes_or_counts_as_finished_only_with_the_same_state(write, pure):
    write(interp1d([0, 256], [0, 512]), is_interrupted=True, pure=pure)
    for _ in ("unfinished", "finished"):
        with pytest.raises(FileExistsError, match="another version"):
            write(interp1d([0, 256], [0, 768]), pure=pure)
        assert write(interp1d([0, 256], [0, 512]), pure=pure) == (2 * FRAMES.sum((1, 2))).tolist()


@pytest.mark.parametrize("is_interrupted", [True, False])
def test_a_run_whose_object_cannot_be_read_is_neither_resumed_nor_finished(write, is_interrupted):
    write(cv2.createCLAHE(1.0).apply, is_interrupted)
    with pytest.raises(FileExistsError, match="reaches CLAHE"):
        write(cv2.createCLAHE(40.0).apply)


def test_a_resumed_run_builds_its_object_s_state_again(write):
    class Numbering(Counter):
        def __call__(self, frame):
            return np.full(SHAPE, super().__call__(frame))

    write(Numbering(), is_interrupted=True)
    assert write(counter := Numbering()) == [(n + 1) * FRAMES[0].size for n in ALL]
    assert counter.seen == ALL

"""Any cut of a recording into feeds gives the same rows, whichever engines run it."""

import multiprocessing
import threading
import weakref
from itertools import pairwise

import numpy as np
import pytest

import gpuvision as gv
from gpuvision.backends.common.frames import Frames
from gpuvision.backends.common.results import concatenate
from gpuvision.measure.tuner import Tuning
from gpuvision.run import launched
from gpuvision.run.engines import open_engine
from gpuvision.workflow import tune
from tests.support import assert_same, random_frames, sparks

SHAPE = (9, 14)


class Saved:
    """Frames with the camera's numbers."""

    def __init__(self, frames, numbers, frame_step=1):
        self.frames, self.numbers, self.frame_step = frames, np.asarray(numbers), frame_step
        self.shape, self.dtype = frames.shape, frames.dtype

    def __len__(self):
        return len(self.frames)

    def __getitem__(self, key):
        return self.frames[key]

    def part(self, start, stop):
        return Saved(self.frames[start:stop], self.numbers[start:stop], self.frame_step)

    def frame_numbers(self, start=0, stop=None):
        return self.numbers[start:stop]


RECORDING = Saved(
    random_frames(0, 90, SHAPE), np.cumsum(np.random.default_rng(0).choice([2, 2, 2, 4, 6], 90)), 2
)


@gv.pipeline
def windowed(frame):
    blobs = gv.regions(frame > 100)
    return {
        "moved": (frame - gv.delay(frame)) / gv.frames_passed(),
        "mean": gv.rolling_mean(blobs.count(), 3),
        "earlier": gv.delay(blobs, 2).area,
    }


@gv.pipeline
def linked(frame):
    spots = gv.link(gv.regions(frame > gv.delay(frame)), 3.0, memory=1)
    return {"track": spots.track, "dx": spots.dx, "level": gv.running_mean(frame.mean(), 0.25)}


@gv.pipeline
def background(frame):
    return {"above": (frame > gv.running_mean(frame, 0.25)).sum()}


PIPELINES = pytest.mark.parametrize("pipeline", [sparks, windowed, linked, background], ids=lambda p: p.name)


def in_feeds(program, seed, count=90):
    """Some feeds are empty, and they are in turn recordings of their own and clips of the whole."""
    random, whole = np.random.default_rng(seed), Frames(RECORDING)
    cuts = [0, *np.sort(random.integers(0, count, random.choice([1, 4, 20]))).tolist(), count]
    with open_engine(program) as engine:
        feeds = [
            whole.clip(*span) if place % 2 else Frames(RECORDING.part(*span))
            for place, span in enumerate(pairwise(cuts))
        ]
        return concatenate([engine.feed([frames]) for frames in feeds])


@pytest.fixture(autouse=True)
def short_parts(monkeypatch):
    monkeypatch.setattr(launched, "PART_PER_LOOKBACK", 2)


@PIPELINES
@pytest.mark.parametrize(
    "plan",
    [{"backend": "reference"}, {"threads": 1}, {"threads": 3, "batch": 4}, {"stage": "persist"}],
    ids=["reference", "one thread", "parts", "resident"],
)
def test_any_cut_gives_the_same_rows(pipeline, plan):
    expected = pipeline.run(RECORDING, backend="reference")
    program = pipeline.compile(SHAPE, "uint8", **{"backend": "cpu"} | plan)
    for seed in range(1 if "backend" in plan else 8):
        assert_same(in_feeds(program, seed), expected)


@pytest.mark.parametrize("pipeline", [windowed, linked], ids=lambda p: p.name)
def test_any_cut_gives_the_same_rows_from_the_cuda_text(pipeline, emulator):
    program = pipeline.compile(SHAPE, "uint8", backend=emulator, batch=4)
    for seed in range(2):  # the second takes over the memory that held the first's history
        assert_same(in_feeds(program, seed, 14), pipeline.run(RECORDING.part(0, 14), backend="reference"))


@PIPELINES
def test_a_tuner_may_change_the_knobs_between_feeds(pipeline, monkeypatch):
    monkeypatch.setattr("gpuvision.run.tuned.PART_PER_LOOKBACK", 0)
    batches = iter([2, 8, 4] * 10)
    monkeypatch.setattr(Tuning, "propose", lambda tuning, _: tuning.default | {"batch": next(batches)})
    program = pipeline.compile(SHAPE, "uint8", backend="cpu", threads=2, batch=4).variant()
    program.tuning = Tuning(tune.knobs(program.plan), tune.setting_of(program.plan), "hill_climb")
    assert_same(in_feeds(program, seed=0), pipeline.run(RECORDING, backend="reference"))
    assert {trial.knobs["batch"] for trial in program.tuning.trials} == {2, 4, 8}


@pytest.mark.parametrize("plan", [{"threads": 1}, {"threads": 2, "batch": 2}], ids=["one thread", "parts"])
def test_an_error_names_its_frame_in_the_whole_recording(plan):
    frames = Frames(np.arange(20, dtype=np.uint8).reshape(-1, 1, 1))
    fails = gv.pipeline(
        lambda frame: {"r": gv.call(lambda x: 1 // (int(x[0, 0]) - 13), frame, shape=(), dtype="int64")}
    )
    with open_engine(fails.compile((1, 1), "uint8", backend="cpu", **plan)) as engine:
        engine.feed([frames.clip(0, 7)])
        with pytest.raises(gv.CallError, match="On frame 13,"):
            engine.feed([frames.clip(7, 20)])


@pytest.mark.parametrize(
    ("memory", "tracks"), [(0, [0, 0, 0, 1, 1, 2]), (1, [0, 0, 0, 0, 0, 1]), (2, [0] * 6)]
)
def test_a_regular_step_is_no_gap_and_speeds_are_in_the_camera_s_frames(memory, tracks):
    saved = np.array([0, 1, 2, 4, 5, 8])
    frames = np.zeros((len(saved), 3, 12), np.uint8)
    frames[np.arange(len(saved)), 1, saved] = 1
    follow = gv.pipeline(lambda frame: gv.link(gv.select(frame > 0), 4.0, memory=memory, predict=True))
    found = follow.run(Saved(frames, 100 * saved - 7, frame_step=100))
    assert found["track"].values.tolist() == tracks
    np.testing.assert_allclose(found["dx"].values[found["age"].values > 0], 0.01)


def test_a_program_keeps_its_own_trace_when_a_value_changes_and_changes_back():
    settings = {"level": 50}
    follow = gv.pipeline(lambda frame: gv.link(gv.select(frame > settings["level"])))
    frames = RECORDING.frames[:5]
    program = follow.compile(SHAPE, "uint8", backend="cpu", threads=2)
    settings["level"] = 150
    follow.run(frames, backend="reference")
    settings["level"] = 50
    assert program.run(frames)["track"].counts.tolist() == (frames > 50).sum((1, 2)).tolist()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_has_threads_of_its_own_and_keeps_no_frames():
    program = sparks.compile(SHAPE, "uint8", backend="cpu", threads=2, batch=4)

    def child():
        both = threading.Barrier(2)
        program.executable.runner.threads.share_out(lambda _: both.wait(30), [0, 1])
        frames = RECORDING.frames.copy()
        program.run(frames)
        kept = weakref.ref(frames)
        del frames
        for _ in range(2):  # the helper lets go of one task before it takes the next
            program.executable.runner.threads.share_out(lambda _: both.wait(30), [0, 1])
        assert kept() is None

    program.run(RECORDING)
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(90)
    assert process.exitcode == 0

"""`gv.frames_passed()`, by every way of running."""

import numpy as np
import pandas as pd
import pytest

import gpuvision as gv
from gpuvision.apps import meltpool
from gpuvision.backends.cpu.server import CpuServer
from gpuvision.io import Window
from gpuvision.jobs import run_to_file
from tests.support import random_frames
from tests.test_cluster import client  # noqa: F401
from tests.test_streams import gate  # noqa: F401

FRAMES = random_frames(0, 150, (5, 9))
STEPS = np.random.default_rng(0).integers(2, 9, len(FRAMES))
IDS = 1000 + np.cumsum(STEPS)
PASSED = [1, *STEPS[1:].tolist()]


@gv.pipeline
def steps(frame):
    return {"passed": gv.frames_passed(), "before": gv.delay(gv.frames_passed()), "sum": frame.sum()}


@gv.pipeline
def no_history(frame):
    return {"passed": gv.frames_passed(), "sum": frame.sum()}


@gv.pipeline
def fed_back(frame):
    return {**steps(frame), "mean": gv.running_mean(frame.sum(), 0.5)}


@pytest.fixture
def gappy(tmp_path, monkeypatch):
    np.save(tmp_path / "in.npy", FRAMES)
    recording = gv.open(tmp_path / "in.npy")
    monkeypatch.setattr(type(recording), "frame_numbers", lambda _, start=0, stop=None: IDS[start:stop])
    return recording


def assert_passed(rows, passed=PASSED):
    assert rows["passed"].tolist() == passed
    assert "before" not in rows or rows["before"].tolist() == [1, *passed[:-1]]


@pytest.mark.parametrize(
    "plan", [{"batch": 7, "threads": 2}, {"stage": "persist"}], ids=["batched", "persistent"]
)
def test_a_run_reads_the_recording_s_numbers(backend, plan, gappy):
    program = steps.compile((5, 9), "uint8", backend=backend, **plan)
    assert_passed(program.run(gappy))
    assert_passed(program.run(Window(gappy, 10, 20)), [1, *PASSED[11:20]])
    assert_passed(program.run(FRAMES[:9]), [1] * 9)
    assert program.run(FRAMES[:0]).frames == 0


@pytest.mark.parametrize("plan", [{}, {"batch": 3}], ids=["persistent", "batched"])
def test_a_stream_reads_its_ids(backend, plan):
    with steps.compile((5, 9), "uint8", backend=backend, **plan).stream(slots=4) as live:
        live.push(FRAMES[:20], frame_id=IDS[:20])
        live.push(FRAMES[:2])
        live.push(FRAMES[0], frame_id=2**40)
    assert_passed(live.poll(), [*PASSED[:20], 1, 1, 2**31 - 1])


def test_frames_that_a_full_ring_drops_have_passed(gate):  # noqa: F811
    with steps.compile((5, 9), "uint8", backend="cpu").stream(slots=4, drop=True) as live:
        live.push(FRAMES[:9])
        gate.set()
        live.flush()
        live.push(FRAMES[0])
    assert_passed(live.poll(), [1, 1, 1, 1, 6])


def test_a_replay_feeds_it_too(monkeypatch):
    servers, start = [], CpuServer.__init__
    monkeypatch.setattr(CpuServer, "__init__", lambda *both: servers.append(both[0]) or start(*both))
    report = gv.replay(steps.compile((5, 9), "uint8", backend="cpu"), FRAMES, fps=1000, seconds=0.009)
    frames, passed = servers[0].ring.frames
    assert (report.frames, passed[:9, 0, 0].tolist()) == (9, [1] * 9)
    np.testing.assert_array_equal(frames[:9], FRAMES[:9])


@pytest.mark.parametrize("pipeline", [steps, no_history, fed_back], ids=lambda pipeline: pipeline.name)
def test_a_job_s_pieces_join_up(pipeline, gappy, tmp_path):
    program = pipeline.compile((5, 9), "uint8", backend="reference")
    run_to_file(program, gappy, output=tmp_path / "a.csv", frames=slice(5, None))
    assert_passed(pd.read_csv(tmp_path / "a.csv"), [1, *PASSED[6:]])


@pytest.mark.parametrize("pipeline", [steps, no_history], ids=lambda pipeline: pipeline.name)
def test_a_cluster_s_parts_join_up(pipeline, gappy, client):  # noqa: F811
    assert_passed(pipeline.run(Window(gappy, 0, 150), client=client, backend="reference"))


def test_a_ladder_checks_with_the_numbers_and_every_second_frame_doubles_them(gappy, emulator):
    expected = iter(PASSED)
    options = {"backend": emulator, "progress": False, "every": 2, "sample": 4}
    ladder = gv.optimize(no_history, gappy, check=lambda frame: {"passed": next(expected)}, **options)
    assert ladder.check is None and all(ladder[stage].same for stage in ("baseline", "fuse", "persist"))
    held = np.repeat([1, PASSED[1] + PASSED[2]], 2)
    assert ladder["every"].errors["passed"].largest == abs(held - PASSED[:4]).max()


def test_spatter_keeps_its_speed_across_a_gap():
    ids = np.array([0, 1, 2, 4, 5, 9, 40])
    frames = np.zeros((len(ids), 30, 100), np.uint8)
    frames[:, 20:28, 20:28] = 200
    for frame, x in zip(frames, 2 * ids, strict=True):
        frame[3:5, x : x + 2] = 50
    with meltpool.monitor.compile((30, 100), "uint8", backend="reference").stream() as live:
        live.push(frames, frame_id=ids)
    np.testing.assert_array_equal(live.poll()["spatter_speed"], [np.nan, 2, 2, 2, 2, 2, np.nan])

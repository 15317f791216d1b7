"""What is decided from a ladder's measurements, and what is said of them. Every measurement is made up."""

import json
from dataclasses import replace

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import lab
from gpuvision.apps import meltpool
from gpuvision.lab.batches import Batches
from gpuvision.ladder import climbing, table
from gpuvision.ladder.goal import Goal, Trial
from gpuvision.measure import timing
from gpuvision.measure.recorded import recorded_runs
from gpuvision.run import replay as replaying
from gpuvision.run.report import BUSY, Report
from gpuvision.run.stream import Stream
from tests.conftest import ROOT
from tests.test_lab_charts import legible
from tests.test_ladder import FRAMES, bright
from tests.test_streams import gate  # noqa: F401

STORED = ROOT / "tests" / "stored"


def trial(fps, live_fps, latency_us, **report):
    replay = Report(1000, 0, 0, *[latency_us] * 4, None, "a made-up machine", ((latency_us, 1000),))
    return Trial(fps, live_fps, replace(replay, **report))


TRIALS = {
    "baseline": trial(2e4, 1.2e4, 90),
    "fuse": trial(2.87e5, 9e4, 12),
    "batch": trial(2e6, 1e6, 45_000),
    "persist": trial(8e5, 7e5, 2.4),
}


@pytest.fixture
def climb(monkeypatch):
    def climb(trials=TRIALS, pipeline=bright, **options):
        def time(self, ladder, rung, every=1):
            made_up = trials.get(rung.name, trial(9e3, 9e3, 900))
            is_late = made_up.replay.p99_us > (self.goal.deadline_us or np.inf)
            rung.fps, rung.live_fps, rung.speedup = made_up.fps, made_up.live_fps, 1
            rung.replay = replace(made_up.replay, late=1000 * is_late)

        monkeypatch.setattr(climbing._Climb, "_time", time)
        options = {"stage": "persist", "backend": "cpu", "threads": 1, "progress": False} | options
        return gv.optimize(pipeline, FRAMES, **options)

    return climb


def outcomes(ladder):
    return {rung.name: table.cells(ladder, rung)[-1] for rung in ladder}


@pytest.mark.parametrize(
    ("measured", "lag"),
    [
        (trial(3e4, 2e4, 50), ""),
        (trial(3e4, 1.36e4, 50), "falls behind"),  # the ring held all of a short replay
        (trial(3e4, 2e4, 50, fell_behind=True), "falls behind"),
        (trial(3e4, 1.55e4, 50), "lacks headroom"),
        (trial(3e4, 2e4, 50, dropped=1), "drops frames"),
    ],
)
def test_speed_on_a_recording_is_not_enough_to_keep_up(measured, lag):
    assert Goal(fps=15_000).lag(measured) == lag


@pytest.mark.parametrize(
    ("backlogs", "in_batches", "has_grown"),
    [
        ([0, 0, 0, 0, 0], 2, False),
        ([0, 75, 150, 225, 300], 2, True),  # a camera that is 10% too fast
        ([0, 60, 70, 62, 66], 2, False),  # a steady queue
        ([0, 0, 0, 0, 700], 2, False),  # a pause near the end
        ([0, 900, 500, 100, 0], 2, False),  # catching up after one
        ([0, 750, 1500, 2250, 3000], 8192, False),  # one large batch is filling
        ([0], 2, False),
    ],
)
def test_a_backlog_has_grown_only_if_it_never_came_down_again(backlogs, in_batches, has_grown):
    assert replaying.has_grown(backlogs, 3750, in_batches) == has_grown


@pytest.mark.parametrize(
    ("paused_us", "threads", "was_busy"), [(900, 1, False), (90_000, 1, True), (90_000, 2, False)]
)
def test_a_replay_tells_a_busy_machine_by_its_pauses(monkeypatch, paused_us, threads, was_busy):
    monkeypatch.setattr(replaying, "usable_cores", lambda: 2)
    monkeypatch.setattr(Stream, "play", lambda *_, **__: [0, 75, 150, 225, 300])
    monkeypatch.setattr(Stream, "report", lambda _: trial(1, 1, 50, paused_us=paused_us).replay)
    program = bright.compile(FRAMES.shape[1:], "uint8", backend="cpu", batch=4, threads=threads)
    report = gv.replay(program, FRAMES, fps=15_000, seconds=0.25)
    assert (report.was_busy, BUSY in str(report)) == (was_busy, was_busy)
    assert report.fell_behind and "FALLING BEHIND" in str(report)


def test_a_worker_that_takes_nothing_falls_behind_before_anything_drops(gate, monkeypatch):  # noqa: F811
    close = Stream.close
    monkeypatch.setattr(Stream, "close", lambda live: gate.set() or close(live))
    program = bright.compile(FRAMES.shape[1:], "uint8", backend="cpu")
    report = gv.replay(program, FRAMES, fps=10_000, seconds=0.25)
    assert (report.frames, report.dropped, report.fell_behind) == (2500, 0, True)


def test_the_live_rate_counts_the_time_to_empty_the_ring(monkeypatch):
    flooded = trial(1, 1, 400_000, frames=5000, dropped=15_000).replay
    monkeypatch.setattr(replaying, "replay", lambda *_, **__: flooded)
    program = bright.compile(FRAMES.shape[1:], "uint8", backend="cpu", stage="fuse")
    assert replaying.live_rate(program, FRAMES, 100_000) == pytest.approx(5000 / (0.1 + 0.4))


def test_recordings_and_a_camera_each_get_their_own_stage(climb):
    ladder = climb(fps=1e5)
    assert ladder.keeps_up and ladder.best is ladder["batch"].program
    assert ladder.live is ladder["persist"].program
    assert ladder.verdict == (
        "For recordings, batch is fastest, at 2,000,000 frames a second: use ladder.best. For a live camera, "
        "persist keeps up with 100,000 frames a second, and could take 7.00× that. It answers soonest, in a "
        "median of 2.4 µs: use ladder.live."
    )
    said = outcomes(ladder)
    assert (said["batch"], said["persist"]) == ("kept (best)", "not kept: slower (live)")
    assert (ladder.to_dict()["best"], ladder.to_dict()["live"]) == ("batch", "persist")


def test_the_soonest_stage_is_not_live_if_it_falls_behind(climb):
    ladder = climb(fps=7.5e5)
    assert ladder.live is ladder["batch"].program
    assert outcomes(ladder)["persist"] == "not kept: falls behind"


def test_with_a_deadline_recordings_still_get_the_fastest(climb):
    ladder = climb(fps=1e5, deadline_us=200)
    assert ladder.best is ladder.live is ladder["persist"].program
    assert (
        'use ladder["batch"].program. It does worse behind the camera, so ladder.best is persist'
        in ladder.verdict
    )
    assert "It meets the 200 µs deadline" in ladder.verdict


def test_when_nothing_keeps_up_nothing_is_called_best_for_the_goal(climb):
    ladder = climb(fps=1e5, stage="fuse")
    assert (ladder.keeps_up, ladder.live, ladder.to_dict()["live"]) == (False, None, None)
    assert "NO stage keeps up with 100,000 frames a second. The nearest is fuse" in ladder.verdict
    chart = lab.compare(ladder)
    for measure in ("Throughput", "Median latency"):
        chart.measure.value = measure
        words = legible(chart)
        assert "No stage meets the goal" in words and "falls behind" in words and "best" not in words


def test_a_chart_of_latency_names_the_live_stage(climb):
    chart = lab.compare(climb(fps=1e5))
    chart.measure.value = "Median latency"
    assert "The live program for the goal is persist, with 2.4 µs" in legible(chart)


def test_the_table_shows_drops_and_what_they_cost(climb):
    ladder = climb(TRIALS | {"batch": trial(2e6, 1e6, 900, dropped=4211)}, fps=1e4)
    row = dict(zip(table.COLUMNS, table.cells(ladder, ladder["batch"]), strict=True))
    assert (row["dropped"], row["live/s"], row["outcome"]) == ("4,211", "1,000,000", "not kept: drops frames")
    assert "but it drops frames" in lab.explore(ladder, "batch").idea.value


@pytest.mark.parametrize("was_busy", [False, True])
def test_a_busy_machine_is_named_in_the_verdict_and_on_each_chart(climb, was_busy):
    disturbed = trial(2.87e5, 9e4, 12, was_busy=was_busy)
    ladder = climb(TRIALS | {"fuse": disturbed}, fps=1e4, stage="fuse")
    saved, sizes = json.loads(json.dumps(ladder.to_dict())), {1: disturbed, 8: TRIALS["batch"]}
    charts = lab.compare(saved), lab.latencies({"fuse": disturbed.replay}), Batches(sizes, 1e4, None)
    assert [BUSY in words for words in (ladder.verdict, *map(legible, charts))] == [was_busy] * 4
    assert ("a BUSY machine" in legible(lab.explore(ladder))) == was_busy


def test_a_batch_that_fills_after_the_deadline_fails_whatever_its_replay_saw():
    chart = Batches(dict.fromkeys((1024, 2048), trial(1e6, 1e6, 90_000)), 5000, 250_000)
    assert (chart.failure(1024), chart.failure(2048)) == ("", "takes 409 ms to fill")


def test_a_ladder_that_ends_early_prints(climb):
    with_a_call = gv.pipeline(lambda frame: {"sum": gv.call(np.flipud, frame).sum()})
    assert "flipud" in str(climb(pipeline=with_a_call, stage="prune"))


class Model:
    """Like a library's background model: with `learns`, each answer depends on all the frames so far."""

    def __init__(self, learns):
        self.learns, self.seen = learns, 0

    def apply(self, frame):
        self.seen += int(frame.any())
        return frame // 2 + np.uint8(self.seen % 97 * self.learns)


def with_a_model(learns):
    model = Model(learns)
    return model, gv.pipeline(lambda frame, level=50: {"count": (gv.call(model.apply, frame) > level).sum()})


@pytest.mark.parametrize("learns", [False, True])
def test_a_step_with_state_is_checked_or_said_not_to_be(climb, learns):
    own = Model(learns)
    ladder = climb(
        pipeline=with_a_model(learns)[1],
        stage="tune",
        every=2,
        check=lambda frame: {"count": (own.apply(frame) > 50).sum()},
    )
    assert (ladder.check, ladder.check_fields, ladder.winner.name) == (None, ("count",), "batch")
    assert (ladder["fuse"].same, ladder["every"].errors is None) == (None if learns else True, learns)
    assert ("CANNOT be checked" in ladder.verdict, "unchecked" in str(ladder)) == (learns, learns)
    assert "reset that state" in ladder.verdict and "may keep state" in ladder["tune"].reason


def test_the_viewer_never_runs_a_step_with_state():
    model, pipeline = with_a_model(learns=True)
    result, seen = pipeline.run(FRAMES, backend="cpu"), model.seen
    viewer = lab.view(FRAMES, result, pipeline=pipeline)
    viewer.frame.value = 5
    assert f"count = {result['count'][5]}" in viewer.readout.value and "pure=True" in viewer.readout.value
    with pytest.raises(ValueError, match="pure=True"):
        lab.adjust(pipeline, FRAMES)
    assert model.seen == seen


def test_specialization_does_not_blame_itself_for_a_step_s_state(monkeypatch):
    monkeypatch.setattr(timing, "frames_per_second", lambda *_: 1000)
    assert "not compared" in str(gv.specialization(with_a_model(learns=True)[1], FRAMES, backend="cpu"))


def test_ladders_and_timings_as_they_were_released_open_whole():
    saved = json.loads((STORED / "ladder-v1.json").read_bytes())
    (run,) = recorded_runs(STORED / "timings-v1")
    assert run.figures == {"replay_p50_us": run.ladders["features"]["stages"][-1]["replay"]["p50_us"]}
    chart = lab.compare({"kept up": saved, "did not": run.ladders["features"]})
    assert [len(series.timed) for series in chart.series] == [10, 7]
    words = legible(chart)
    assert "overlap again leads with 2,139,790" in words and "No stage meets the goal (did not" in words
    chart.measure.value = "Median latency"
    assert "persist leads with 1.4" in legible(chart)
    (recorded,) = lab.compare(meltpool.features, recorded=STORED / "timings-v1").series
    assert recorded.ladder == run.ladders["features"]
    with pytest.raises(ValueError, match="newer gpuvision"):
        lab.compare(saved | {"version": 2})

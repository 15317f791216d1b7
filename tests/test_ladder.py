"""The stages and the ladder."""

import json
import time
from dataclasses import fields, replace

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import workflow
from gpuvision.backends import runners
from gpuvision.ladder import Goal, climbing
from gpuvision.measure import timing
from gpuvision.measure.costs import count_costs
from tests.support import assert_same, random_frames, sparks

FRAMES = random_frames(0, 9, (12, 20))


@gv.pipeline
def bright(frame, level=100):
    """Quick to compile, and every stage has something to do."""
    mask = gv.box(frame, 3) > level
    return {"count": mask[2:-2].sum(), "mean": frame.mean()}


def old_function(frame):
    from scipy import ndimage

    return {
        "count": (ndimage.uniform_filter(frame / 1, 3, mode="mirror").round() > 100)[2:-2].sum(),
        "mean": frame.mean(),
    }


def plan_of(pipeline, target, stage, shape=(100, 100)):
    graph = pipeline.compile(shape, "uint8", backend="reference").plan.graph
    return workflow.make_plan(
        graph, target, workflow.up_to(stage), workflow.Knobs(threads=2), pipeline.arguments.defaults
    )


@pytest.fixture(scope="module")
def ladder():
    return gv.optimize(bright, FRAMES, fps=1000, check=old_function, backend="cpu", progress=False)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_each_stage_really_changes_the_program(target):
    def program(plan):
        return runners.source_of(plan), plan.lanes, plan.launch, plan.batch

    plans = {stage: plan_of(sparks, target, stage) for stage in workflow.up_to("persist")}
    applied = [plan for stage, plan in plans.items() if stage not in plan.skipped]
    assert len({program(plan) for plan in applied}) == len(applied) == len(plans) - (target == "cpu")


def test_counted_costs():
    costs = {stage: count_costs(plan_of(sparks, "cuda", stage)) for stage in workflow.up_to("persist")}
    assert (
        costs["baseline"].launches
        == costs["baseline"].kernels
        > costs["vectorize"].launches
        > costs["fuse"].launches
        == 1
    )
    assert costs["baseline"].bytes - costs["prune"].bytes == 4 * 100 * 100  # the label image
    assert 10_000 < costs["fuse"].bytes < 10_100
    assert (costs["batch"].launches, costs["persist"].launches) == (
        1 / plan_of(sparks, "cuda", "batch").batch,
        0,
    )


def test_prune_computes_only_the_pixels_that_are_read():
    window = gv.pipeline(lambda frame: {"part": gv.gaussian(frame, 5)[10:20, :30]})
    assert [node.size for node in plan_of(window, "cpu", "prune").graph.nodes] == [10 * 32, 10 * 30, 10 * 30]


def test_specialize_narrows_sums():
    weighted = gv.pipeline(lambda frame, gain=2: {"sum": gv.box(frame * gain, 3).max()})
    widest = [
        max(b.dtype.itemsize for n in plan_of(weighted, "cpu", s).graph.frame_nodes[:-1] for b in n.outputs)
        for s in ("prune", "specialize")
    ]
    assert widest == [4, 2]


def test_the_ladder_has_every_stage_checked_and_timed(ladder):
    assert [rung.name for rung in ladder if "again" not in rung.name] == list(workflow.STAGES)
    for rung in ladder:
        assert (rung.fps is None) == (rung.same is None) == (rung.reason is not None)
        assert rung.reason or (rung.same and rung.replay.p50_us > 0)
    assert "no launches" in ladder["cuda_graph"].reason
    assert "__global__" in ladder["fuse"].cuda_source and "_kernel(" in ladder["fuse"].source
    assert ladder.check is None and ladder.check_fields == ("count", "mean")
    assert_same(ladder.best.run(FRAMES), bright.run(FRAMES, backend="reference"))


def test_it_prints_and_saves(ladder, tmp_path):
    assert all(rung.name in str(ladder) for rung in ladder) and ladder.hardware in str(ladder)
    assert json.loads(json.dumps(ladder.to_dict(), allow_nan=False))["best"] == ladder.winner.name
    ladder.best.save(tmp_path / "best.json")
    assert bright.load(tmp_path / "best.json").source == ladder.best.source


def test_a_user_s_text_stays_text_in_html(ladder):
    shown = replace(ladder, check=gv.measure.agreement.Difference(0, "<script>", ""))._repr_html_()
    assert "&lt;script&gt;" in shown and "<script>" not in shown


def test_a_reported_rate_agrees_with_a_clock_around_the_call(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def run(frames):
        clock[0] += len(frames) / 5000

    assert timing.frames_per_second(run, [np.zeros((1000, 1, 1))]) == pytest.approx(5000)


def test_speed_ups_are_over_the_baseline_and_a_stage_that_changes_nothing_says_so(monkeypatch, ladder):
    def frames_per_second(run, *_):
        return {"baseline": 2000, "overlap": 9000, "fuse": 5000}.get(run.__self__.plan.stages[-1], 1000)

    monkeypatch.setattr(timing, "frames_per_second", frames_per_second)
    monkeypatch.setattr(climbing, "replay", lambda *_, **__: ladder["baseline"].replay)
    monkeypatch.setattr(climbing, "live_rate", lambda program, frames, fps: fps)
    monkeypatch.setattr(workflow.overlap, "overlap", lambda plan: plan)
    found = gv.optimize(bright, FRAMES, backend="cpu", progress=False)
    assert [found[stage].speedup for stage in ("baseline", "fuse", "batch")] == [1, 2.5, 0.5]
    assert [stage["name"] for stage in found.to_dict()["stages"] if stage["unchanged"]] == ["overlap"]
    assert (found["overlap"].outcome, found.winner.name) == ("no change", "fuse")
    assert "overlap: it left the code and the knobs as they were." in str(found)


def timed_as(monkeypatch, ladder, figures):
    """Give each stage a made-up (frames a second, latency), to test what is decided from them."""

    def fake(self, climbed, rung, every=1):
        rung.fps, latency = figures(rung)
        rung.speedup, rung.live_fps = rung.fps / climbed["baseline"].fps, rung.fps
        late = 100 * (latency > (self.goal.deadline_us or np.inf))
        rung.replay = replace(
            ladder["baseline"].replay, frames=100, dropped=0, late=late, p50_us=latency, p99_us=latency
        )
        rung.replay = replace(rung.replay, fell_behind=False)

    monkeypatch.setattr(climbing._Climb, "_time", fake)


@pytest.mark.parametrize(
    ("goal", "best", "verdict"),
    [
        ({"fps": 1e5}, "batch", "persist keeps up"),
        ({"fps": 1e5, "deadline_us": 100}, "persist", "meets the 100 µs"),
        ({"fps": 1e5, "deadline_us": 2}, "persist", "MISSES the 2 µs"),
        ({"fps": 1e7}, "batch", "NO stage keeps up"),
    ],
)
def test_best_follows_the_goal(monkeypatch, ladder, goal, best, verdict):
    figures = {"baseline": (1e4, 90), "fuse": (5e4, 30), "batch": (1e6, 500), "persist": (4e5, 5)}
    timed_as(monkeypatch, ladder, lambda rung: figures.get(rung.name, (9e3, 900)))
    found = gv.optimize(bright, FRAMES, backend="cpu", progress=False, **goal)
    assert (found.winner.name, found["overlap"].kept, found.keeps_up) == (
        best,
        False,
        verdict[0].islower(),
    )
    assert verdict in found.verdict
    assert "vectorize" not in found.best.plan.stages


def test_a_stage_that_lost_is_tried_again_after_batch(monkeypatch, ladder):
    timed_as(
        monkeypatch, ladder, lambda r: (1e6 * r.plan.lanes if r.plan.batch > 1 else 1e4 / r.plan.lanes, 9)
    )
    found = gv.optimize(bright, FRAMES, backend="cpu", threads=2, progress=False)
    assert (found["overlap"].kept, found.winner.name, found.best.plan.lanes) == (False, "overlap again", 2)


def test_a_replay_that_drops_frames_does_not_keep_up(ladder):
    rungs = {
        name: replace(rung, replay=rung.replay and replace(rung.replay, dropped=7))
        for name, rung in ladder.rungs.items()
    }
    assert replace(ladder, rungs=rungs).keeps_up is False
    assert "dropped 7 of" in replace(ladder, rungs=rungs).verdict


def test_on_a_gpu_it_says_when_the_cpu_wins(ladder):
    slow = {name: replace(rung, fps=rung.fps and 1.0, live_fps=1.0) for name, rung in ladder.rungs.items()}
    on_gpu = replace(ladder, rungs=slow, cpu=ladder, goal=Goal())
    assert on_gpu.verdict.startswith("The CPU wins") and on_gpu.best is ladder.best
    assert replace(ladder, cpu=replace(ladder, rungs=slow)).verdict.startswith("The GPU wins")


def test_a_wrong_stage_is_named_and_never_kept(monkeypatch, emulator):
    def wrong(plan):
        return workflow.specialize.specialize.real(replace(plan, parameters={"level": 0}))

    wrong.real = workflow.specialize.specialize
    monkeypatch.setattr(workflow.specialize, "specialize", wrong)
    found = gv.optimize(gv.pipeline(bright.function), FRAMES, backend=emulator, progress=False)
    assert (found["specialize"].same, found["specialize"].kept, found["fuse"].same) == (False, False, True)
    assert "specialize DIFFERS at frame 0, field 'count'" in str(found)
    assert all(rung.fps is None and rung.replay is None for rung in found)


@pytest.mark.parametrize("as_tuple", [False, True])
def test_check_names_the_first_frame_and_field_that_differ(monkeypatch, ladder, as_tuple):
    def almost(frame):
        row = old_function(frame)
        row["count"] += np.array_equal(frame, FRAMES[7]) or np.array_equal(frame, FRAMES[8])
        return tuple(row.values()) if as_tuple else row

    timed_as(monkeypatch, ladder, lambda rung: (1e4, 9))
    found = gv.optimize(bright, FRAMES, check=almost, sample=3, backend="cpu", progress=False)
    assert (found.check.frame, found.check.field) == (7, "count")
    assert "Your function DIFFERS, first at frame 7, field 'count'" in found.verdict
    assert "a second check" in found.verdict


def test_lossy_shortcuts_show_their_error_and_are_never_best(monkeypatch, ladder, capsys):
    timed_as(monkeypatch, ladder, lambda rung: (1e9 if rung.name in ("crop", "every") else 1e4, 9))
    box = {"left": 0, "top": 0, "right": 10, "bottom": 12}
    found = gv.optimize(bright, FRAMES, crop=box, every=3, backend="cpu")
    gaps = abs(FRAMES[:, :, :10].mean((1, 2)) - FRAMES.mean((1, 2)))
    error = found["crop"].errors["mean"]
    assert [getattr(error, field.name) for field in fields(error)] == pytest.approx(
        [np.mean(gaps > 0), gaps.max()], 1e-4
    )
    assert (found["every"].errors["mean"].changed, found.winner.name) == (6 / 9, "baseline")
    assert "crop changed count in" in str(found)
    assert "fuse on cpu: timing" in capsys.readouterr().err


def test_a_ladder_ends_at_the_stage_asked_for(monkeypatch, ladder):
    timed_as(monkeypatch, ladder, lambda rung: (1e4 if rung.name == "baseline" else 2e4, 9))
    box = {"left": 0, "top": 0, "right": 10, "bottom": 12}
    found = gv.optimize(bright, FRAMES, stage="prune", crop=box, backend="cpu", progress=False)
    assert list(found.rungs) == ["baseline", "prune", "crop"]
    assert found["crop"].cuda_plan.stages == ("baseline", "prune")
    with pytest.raises(ValueError, match="no stage 'fusion'"):
        gv.optimize(bright, FRAMES, stage="fusion")


def test_a_mistake_in_check_shows_before_any_stage_is_compiled(monkeypatch):
    monkeypatch.delattr("gpuvision.ladder.climbing._Climb.ladder")
    with pytest.raises(ValueError, match=r"It returned \['aera'\]"):
        gv.optimize(sparks, np.zeros((2, 9, 9), np.uint8), check=lambda frame: {"aera": 1}, progress=False)

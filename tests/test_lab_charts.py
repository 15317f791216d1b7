"""The charts say what is so, in words that can be read. Every time here is made up."""

import html
import inspect
import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Annotation, Text

import gpuvision as gv
from gpuvision import lab
from gpuvision.apps import pyramids, surf
from gpuvision.lab import batches, landscape, switchboard
from gpuvision.ladder import climbing, table
from gpuvision.measure.tuner import Tuning
from gpuvision.run.report import Report
from tests.conftest import skip_without
from tests.test_course import NOTEBOOKS, cells_of
from tests.test_lab import words_in
from tests.test_lab_methods import FRAMES, optional, profile_of

LONG = "a name that somebody has made much longer than it has any need to be"
MACHINE = "Intel(R) Xeon(R) Platinum 8480C CPU @ 2.00GHz, 112 cores, NVIDIA H100 80GB HBM3"
REPORT = Report(25_000, 0, 0, 12.0, 80.0, 90.0, 95.0, 200, MACHINE, ((12.0, 24_000), (95.0, 1000)))
DROPPING = replace(REPORT, frames=22_924, dropped=17_076)
SPEEDS = {"baseline": 1e3, "prune": 2e3, "fuse": 9e4, "batch": 1.83e6, "crop": 3e6, "every": 7e6}


@gv.pipeline
def bright(frame, level=100):
    a_long_name_for_the_blobs = gv.regions(frame > level)
    return {"area": a_long_name_for_the_blobs.largest().area}


@pytest.fixture(scope="module")
def ladder():
    def timed(self, climbed, rung, every=1):
        rung.fps, rung.replay = SPEEDS.get(rung.name, 900), REPORT
        rung.speedup, rung.live_fps = rung.fps / SPEEDS["baseline"], rung.fps

    no_gain = "in 80 trials, no setting beat the default by more than the noise"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(climbing._Climb, "_time", timed)
        patch.setattr(climbing._Climb, "_search", lambda self, climbed, program: (program, no_gain))
        patch.setattr(climbing, "hardware", lambda backend: MACHINE)
        crop = {"left": 0, "top": 0, "right": 4, "bottom": 8}
        return gv.optimize(bright, FRAMES, fps=1e6, crop=crop, every=2, backend="cpu", progress=False)


@pytest.fixture(autouse=True)
def no_png(monkeypatch):
    """Only words are read here, and `legible` lays those out."""
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)


def legible(chart):
    """All of a chart's words, once it is known that none is cut off or lies on another."""
    figure = getattr(chart, "figure", None) or chart.still().figure
    drawn, draw = {}, Text.draw

    def noting(text, renderer):
        if text.get_visible() and text.get_text().strip():
            drawn[text] = Text.get_window_extent(text, renderer).padded(-1)
        draw(text, renderer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", noting)
        figure.draw_without_rendering()
    for text, box in drawn.items():
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), f"{text} is cut off"
    for (one, box), (other, other_box) in combinations(drawn.items(), 2):
        assert not box.overlaps(other_box), f"{one} lies on {other}"
    return " ".join(" ".join(text.get_text() for text in drawn).split())


def test_explore_agrees_with_the_ladder_at_every_stage(ladder):
    explorer, printed, top = lab.explore(ladder), " ".join(str(ladder).split()), None
    assert {rung.outcome for rung in ladder} >= {"kept", "not kept", "does not apply", "no gain", "lossy"}
    for rung in ladder:
        explorer.stage.value = rung.name
        picture = explorer.still()
        words = legible(picture) if rung.name in ("fuse", "crop") else " ".join(words_in(picture))
        idea = html.unescape(explorer.idea.value)
        assert f"{rung.outcome.capitalize()} here." in idea
        assert table.remark(rung)[3:] in idea and table.remark(rung) in printed
        assert not any(sign in idea for sign in ("doi:", "This file", "`"))
        assert not rung.reason or rung.outcome in words
        assert ("No CUDA costs" in words) == (rung.costs is None)
        if rung.costs:
            assert f"{table.cells(ladder, rung)[table.COLUMNS.index('bytes')]} global-memory bytes" in words
        assert ("wait_for_frame" in explorer.step.rung.cuda_source) == (rung.name == "persist")
        assert lab.stages.built_on(ladder, rung, "CPU") is top
        if rung.name in ("tune", "crop", "every"):
            assert explorer.step.before is top is ladder["batch"]
            assert "→" not in explorer.step.source_lines(whole=False)[0]
        top = rung if rung.kept else top


def test_the_verdict_gives_the_real_reason(ladder):
    rungs = {name: replace(rung, replay=DROPPING) for name, rung in ladder.rungs.items()}
    said = "batch, which took 1.83× that for a moment. Its replay dropped 17,076 of 40,000 frames."
    assert said in replace(ladder, rungs=rungs).verdict
    slow = replace(ladder, goal=replace(ladder.goal, fps=3.66e6))
    assert "The nearest is batch, which can take 0.50× that" in slow.verdict


def test_compare_tells_ladders_apart(ladder):
    saved = json.loads(json.dumps(ladder.to_dict()))
    saved |= {"goal": {"fps": 20_000, "deadline_us": 200}, "replay_fps": 20_000, "shape": [480, 640]}
    for stage in saved["stages"]:
        stage["fps"] = stage["fps"] and stage["fps"] / 2
    untimed = saved | {"stages": [stage | {"fps": None} for stage in saved["stages"]]}
    comparison = lab.compare({"desk": ladder, LONG: saved, "emulated": untimed})
    words = legible(comparison)
    for said in (
        *("batch leads with 1,830,000 frames a second: desk:", "Their conditions differ", "of 640×480"),
        *("1,830,000, best", "915,000, best", "900, not kept", "3,000,000, lossy", "7,000,000, lossy"),
        *("its camera: 1,000,000", "its camera: 20,000", "tune (no gain)", "has no times: emulated"),
    ):
        assert said in words
    comparison.measure.value = "99% latency"
    assert legible(comparison).count("its deadline") == 1
    assert [one.label[:3] for one in lab.compare(saved, saved | {"frames": 1}).series] == ["(1)", "(2)"]


def test_a_batch_that_drops_frames_fails():
    trials = {size: batches.Trial(3e5, 3e5, DROPPING if size < 8 else REPORT) for size in (1, 2, 4, 8, 128)}
    chart = batches.Batches(trials, 200_000, 1000)
    assert chart.readout.value.startswith("FAILS: a batch of 1 dropped 17,076 of 40,000 frames.")
    assert legible(chart).count("FAILS: it dropped") == 3
    assert "DROPPED 17,076" in legible(lab.latencies({LONG * 2: DROPPING, 64: REPORT}))
    chart.batch.value = 8
    assert "FAILS" not in chart.readout.value


def test_a_slow_camera_s_batch_is_not_said_to_fill():
    chart = lab.compare_batches(bright, FRAMES, fps=50, batches=np.array([16]), backend="cpu")
    assert "never fills" in chart.readout.value and chart.trials[16].replay.frames == 10


def test_the_latest_moves_are_the_latest():
    knobs = {"batch": [64, 128, 256, 512, 1024, 2048], "threads": [1, 2], "tile": [2500, 160_000]}
    tuning = Tuning(knobs, {"batch": 512, "threads": 2, "tile": 2500}, "random_search")
    while not tuning.is_done:
        setting = tuning.propose(16)
        tuning.record(setting, 16, 1 + 9 / setting["batch"] + 0.1 / setting["threads"])
    chart = landscape.Search([tuning] * 2, dict.fromkeys(tuning.space.points, 1.0), MACHINE, 80)
    assert "24 of 24 settings" in legible(chart)
    for trial in (55, 78):
        chart.trial.value = trial
        arrows = chart.still().figure.axes[0].findobj(Annotation)
        assert arrows[-1].xy == chart._place(tuning.trials[trial - 1].knobs)


def test_the_timeline_adds_up_what_is_in_view(monkeypatch):
    monkeypatch.setattr(gv.Profile, "hardware", MACHINE)
    many = [("kernel", "cells", LONG, time, time + 9) for time in range(0, 100, 10)]
    stalled = [("kernel", LONG, "main", 100, 160), ("wait", LONG, "main", 90, 200)]
    chart = lab.timeline(profile_of(*many, *stalled))
    assert "taking 150 µs in all. Of that: cells 90 µs (60%), calls: 10" in legible(chart)
    chart.zoom.value = 8
    assert chart.totals.to_dict("index") == {"cells": {"calls": 3, "total_us": 23}}


def test_waves_name_each_kernel_and_its_level():
    skip_without("nvrtc")
    words = legible(lab.waves(pyramids.denoise, size=512, levels=2))
    assert "level 1: coarsest" in words and "level 0: up, details, filtered, image" in words


def test_kernels_are_named_for_what_they_make():
    plans = [
        pyramids.denoise.plan((512, 512), "uint8", target="cuda", stage="baseline", levels=3),
        surf.features.plan((300, 300), "uint8", target="cpu", octaves=1),
    ]
    names = {name for plan in plans for name in plan.kernel_names}
    assert names >= {"details", "filtered", "total", "coarsest", "candidates", "gradients", "results"}
    assert names.isdisjoint({"value", "base", "z", "dx"})


def test_switches_say_compiling_and_nothing_changed(monkeypatch):
    idle = gv.pipeline(
        lambda frame, use_dark=False, dark=0: {"top": gv.where(use_dark, frame - dark, frame).max()}
    )
    board, seen = lab.switches(idle, (8, 8), "uint8"), []
    counts = switchboard._counts

    def counting(plan):
        seen.extend([board.readout.value, board.chart.layout.visibility, board.code.value])
        return counts(plan)

    monkeypatch.setattr(switchboard, "_counts", counting)
    board.controls["use_dark"].value = True
    assert seen == ["Compiling, to count registers…", "hidden", ""]
    assert board.readout.value.startswith("Nothing changed") and not board.code.value
    assert board.chart.layout.visibility is None and "spilled" not in legible(board)


def test_small_charts_stay_legible():
    wide, floats = np.full((2, 32), 65535, np.uint16), [[-1.2345e-7, np.nan, np.inf, 65535.0]]
    words = legible(lab.pixels({"wide": wide, LONG: wide[:, :3], LONG * 2: floats, "mask": wide[:, :2] > 0}))
    assert words.count("65535") == 64 + 6 + 1
    series = {f"{LONG} {number}": [100, 100.5, 101] for number in range(5)}
    assert "100.4" in legible(lab.plot([0, 1e6, 2e6], series, x_label=LONG * 2, y_label=LONG, title=LONG * 2))
    assert "late" in legible(lab.plot(["early", "late"], {"_": [1, 2]}, x_label="x", y_label="y"))
    legible(lab.images({f"{LONG} {number}": FRAMES[0] for number in range(7)}))
    legible(lab.stream_model(streams=4, copy_us=0.5, kernel_us=30))
    legible(lab.diagram(bright.plan((512, 512), "uint8", target="cuda")))


def test_a_loaded_plan_shows_its_parameters(tmp_path):
    bright.compile((8, 8), "uint8", backend="reference", level=60).save(tmp_path / "plan.json")
    assert "level=60, in place of the pipeline's default, 100" in repr(bright.load(tmp_path / "plan.json"))
    assert repr(bright.compile((8, 8), "uint8", backend="reference")).endswith("level=100>")


@pytest.mark.parametrize("lesson, module", [("10-pyramids", pyramids), ("11-profiling-surf", surf.keypoints)])
def test_the_pipeline_that_a_lesson_quotes_is_the_real_one(lesson, module):
    prose = "".join(cell.source for cell in cells_of(NOTEBOOKS / f"{lesson}.ipynb", "markdown"))
    quoted, source = prose.split("```python")[1].split("```")[0], "".join(inspect.getsource(module).split())
    assert all("".join(line.split()) in source for line in quoted.splitlines())


LABELS = {"x_label": "x", "y_label": "y"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: lab.latencies(REPORT), "in a dict, under its name"),
        (
            lambda ladder: lab.latencies({r.name: r.replay for r in ladder}),
            "'cuda_graph' has to be the report",
        ),
        (lambda ladder: lab.compare_batches(ladder.best, FRAMES, fps=1), "takes the pipeline"),
        (lambda _: lab.compare_batches(bright, FRAMES, fps=1, batches=10), "list of sizes"),
        (lambda _: lab.compare_batches(bright, FRAMES, fps=1, batches=[0.5]), "whole number"),
        (lambda _: lab.compare_batches(bright, FRAMES, fps=None), "positive number"),
        (lambda ladder: lab.compare({"best": ladder.best}), "takes ladders"),
        (lambda ladder: lab.compare([ladder]), "takes ladders"),
        (lambda ladder: lab.explore(ladder, ladder["fuse"]), "This ladder has baseline"),
        (lambda ladder: lab.diagram(ladder.best), r"program\.plan"),
        (lambda _: lab.pixels(FRAMES[0]), "in a dict"),
        (lambda _: lab.pixels({"rows": [[1], [1, 2]]}), "numbers in an array"),
        (lambda _: lab.plot([1], [1], **LABELS), "in a dict"),
        (lambda _: lab.plot([1], {"y": [1, 2]}, **LABELS), "a number for each x"),
        (lambda _: lab.plot([1], {"y": None}, **LABELS), "numbers in an array"),
        (lambda _: lab.images(FRAMES[0]), "in a dict"),
        (lambda _: lab.images({"a": FRAMES[0]}, contrast=255), "black and white"),
        (lambda _: lab.keypoints(FRAMES[0], {}), r"surf\.detect"),
        (lambda _: lab.matches(FRAMES[0], FRAMES[0], None), r"surf\.match"),
        (lambda _: lab.stream_model(call_us="5"), "positive number"),
        (lambda _: lab.timeline(profile_of(), zoom="in"), "numbers"),
        (lambda _: lab.waves(pyramids.denoise, size=(512, 512)), "size is a whole number"),
        (lambda _: lab.switches(optional, (8, 8), "uint8", choices={"power": [1, 2]}), "names each value"),
        (lambda ladder: lab.search(ladder, FRAMES), "tune=True"),
    ],
)
def test_a_natural_mistake_gets_a_sentence(ladder, call, message):
    with pytest.raises((TypeError, ValueError, KeyError), match=message):
        call(ladder)

"""The widgets' callbacks, which nbval never fires."""

import copy
import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import gpuvision as gv
from gpuvision import lab
from gpuvision.graph.knobs import Knobs
from gpuvision.lab import differences, traces
from gpuvision.measure.costs import kernel_hash
from gpuvision.measure.recorded import RecordedRun
from gpuvision.run.program import Program
from gpuvision.run.saved_plans import PlanSpec

AWKWARD = r"<b>$\nonsense$ & co</b>"
SHAPE = (20, 38)


@gv.pipeline
def spots(frame, level=100):
    mask = frame > level
    blobs = gv.regions(mask)
    spot = blobs.largest()
    return {"area": spot.area, "x": spot.x, "y": spot.y}


@pytest.fixture(scope="module")
def frames():
    """A 4×4 spot that moves one pixel a frame, with a brighter core. The last frame is empty."""
    frames = np.zeros((12, *SHAPE), np.uint8)
    for number, frame in enumerate(frames[:-1]):
        frame[8:12, number : number + 4] = 150
        frame[9:11, number + 1 : number + 3] = 250
    return frames


@pytest.fixture(scope="module")
def ladder(frames):
    crop = {"left": 0, "top": 0, "right": 8, "bottom": 20}
    return gv.optimize(spots, frames, fps=1000, crop=crop, backend="cpu", progress=False)


def on_screen(viewer, x, y):
    return np.array(Image.open(io.BytesIO(viewer.screen.scene["image"])).convert("RGB").getpixel((x, y)))


def words_in(picture):
    return [text.get_text() for text in picture.figure.findobj(lambda artist: hasattr(artist, "get_text"))]


def test_explore_shows_every_stage_in_both_languages(ladder):
    explorer, charts = lab.explore(ladder), set()
    explorer.whole.value = True
    for language in ("CUDA", "CPU"):
        explorer.language.value = language
        for rung in ladder:
            explorer.stage.value = rung.name
            assert explorer.error.value == ""
            assert f"<b>{rung.name}</b>" in explorer.idea.value
            assert ("__global__" in explorer.source.value) == (language == "CUDA")
            assert ("def</span>" in explorer.source.value) == (language == "CPU")
            charts.add(bytes(explorer.chart.value))
    assert len(charts) == 2 * len(ladder)


def test_explore_says_what_a_stage_changed(ladder):
    explorer = lab.explore(ladder, "fuse")
    assert "as it differs from vectorize" in explorer.source.value
    assert f"{ladder['vectorize'].costs.kernels} → 1" in words_in(explorer.still())
    explorer.stage.value = "cuda_graph"
    assert "Does not apply here" in explorer.idea.value
    assert "unchanged from overlap" in explorer.source.value
    assert "direct → graph" in explorer.source.value
    explorer.stage.value = "crop"
    assert "Changed area in" in explorer.idea.value


@pytest.mark.parametrize("whole", [False, True])
def test_the_fused_kernel_is_in_one_piece(ladder, whole):
    _, lines = lab.explore(ladder, "fuse").step.source_lines(whole=whole)
    source = ladder["fuse"].cuda_source
    shown = "\n".join(line.text for line in lines)
    assert source[source.index('extern "C"') :].strip() in shown
    assert (shown.strip() == source.strip()) if whole else shown.startswith('extern "C"')
    assert any(line.sign == "-" for line in lines) != whole


@pytest.mark.parametrize("times", [(900, 800), (10**6, 500), (10**6, 10**6), (2, 1)])
def test_the_camera_s_line_stays_clear_of_the_axis(ladder, times):
    timed = copy.copy(ladder)
    timed.rungs = {rung.name: copy.copy(rung) for rung in ladder}
    for rung in timed:
        rung.fps = 1e6 / times[rung.name != "prune"]
    (axes,) = [a for a in lab.explore(timed).still().figure.axes if "camera allows" in a.get_xlabel()]
    (line,) = axes.lines
    assert (
        0.05 < (axes.transData.transform((line.get_xdata()[0], 0))[0] - axes.bbox.x0) / axes.bbox.width < 0.9
    )


def test_a_ladder_says_which_program_to_take(ladder):
    for call, advice in (
        (ladder.save, "best.save"),
        (ladder.run, "best.run"),
        (ladder.stream, "live.stream"),
    ):
        with pytest.raises(TypeError, match=f"Write ladder.{advice}"):
            call()


def test_a_stage_is_compared_with_the_one_it_was_built_on(ladder):
    explorer = lab.explore(ladder, "batch")
    explorer.language.value = "CPU"
    earlier = list(ladder)[: list(ladder.rungs).index("batch")]
    assert explorer.step.before is [rung for rung in earlier if rung.kept][-1]


def test_explore_shows_no_time_that_was_not_measured(ladder):
    untimed = copy.copy(ladder)
    untimed.rungs = {rung.name: copy.copy(rung) for rung in ladder}
    for rung in untimed:
        rung.fps = rung.replay = None
    assert not any("µs" in word for word in words_in(lab.explore(untimed).still()))
    assert lab.compare(untimed).series == []


def test_a_difference_folds_what_is_unchanged():
    before = [f"line {number}" for number in range(20)]
    after = [*before[:10], "<new>", *before[11:]]
    lines = differences.difference("\n".join(before), "\n".join(after))
    assert "".join(line.sign for line in lines) == "…   -+   …"
    assert "<new>" not in differences.as_html(lines, "cuda")
    assert len(differences.difference("\n".join(before), "\n".join(after), whole=True)) == 20


def test_view_follows_the_slider(frames):
    viewer = lab.view(frames, spots.run(frames, backend="reference"), show=[])
    cursor = viewer.plots.scene["strokes"][-1]
    assert on_screen(viewer, 1, 9).min() > 240
    viewer.frame.value = 10
    assert on_screen(viewer, 1, 9).max() < 10
    assert on_screen(viewer, 11, 9).min() > 240
    assert "x = 11.5" in viewer.readout.value
    assert viewer.plots.scene["strokes"][-1] != cursor


def test_view_draws_a_pipelines_variables(frames):
    viewer = lab.view(frames, pipeline=spots, show=[])
    assert set(viewer.shown) >= {"mask", "blobs", "blobs.labels"}
    assert np.ptp(on_screen(viewer, 0, 8)) < 5
    viewer.shown["mask"].value = True
    assert np.ptp(on_screen(viewer, 0, 8)) > 30
    assert np.ptp(on_screen(viewer, 20, 8)) < 5
    viewer.shown["blobs"].value = viewer.shown["blobs.labels"].value = True
    viewer.image.value, viewer.frame.value = "blobs.labels", 11
    assert viewer.error.value == ""


def test_a_variable_that_looks_back_gets_its_earlier_frames(frames):
    @gv.pipeline
    def motion(frame):
        arrived = (frame > 0) & (gv.delay(frame, 2) == 0)
        return {"count": arrived.sum()}

    viewer = lab.view(frames, pipeline=motion, frame=5, show=["arrived"])
    assert [np.ptp(on_screen(viewer, x, 8)) > 30 for x in range(5, 10)] == [False, False, True, True, False]


@pytest.mark.parametrize(("dtype", "scale"), [("uint16", 16), ("uint16", 256), ("float32", 0.001)])
def test_contrast_suits_the_data(frames, dtype, scale):
    viewer = lab.view((frames * float(scale)).astype(dtype))
    assert on_screen(viewer, 1, 9).min() > 240
    assert 150 < on_screen(viewer, 0, 8).min() < 220


def test_nan_and_blank_frames_can_be_viewed():
    for pixel in (0, np.nan):
        assert on_screen(lab.view(np.full((2, *SHAPE), pixel, np.float32)), 3, 3).max() < 5


class Million:
    """A lazy recording that counts its reads, and cannot read frame 13."""

    shape, dtype, reads = (1_000_000, *SHAPE), np.dtype("uint16"), 0

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, key):
        numbers = range(len(self))[key]
        if 13 in numbers:
            raise OSError(AWKWARD)
        self.reads += len(numbers)
        return np.ones((len(numbers), *SHAPE), self.dtype)


def test_view_reads_only_what_it_shows():
    recording = Million()
    viewer = lab.view(recording, {"area": np.arange(len(recording))})
    assert recording.reads < 20
    recording.reads, plots = 0, viewer._plots
    viewer.frame.value = 987_654
    assert recording.reads == 1
    assert viewer._plots is plots
    assert "area = 987,654" in viewer.readout.value


def test_one_odd_frame_in_a_million_is_plotted():
    values = np.zeros(1_000_000)
    values[654_321], values[654_322] = 7, np.nan
    numbers, envelope = traces.envelope(values)
    assert envelope.max() == 7
    assert len(numbers) <= traces.MOST_POINTS


def test_an_error_in_a_callback_shows_until_it_is_mended():
    viewer = lab.view(Million())
    viewer.frame.value = 13
    assert "OSError: &lt;b&gt;" in viewer.error.value
    assert viewer.error.layout.display is None
    viewer.frame.value = 14
    assert viewer.error.value == ""


def test_names_stay_text(frames, ladder):
    viewer = lab.view(frames, {AWKWARD: np.arange(12), f"{AWKWARD} mask": frames > 0})
    assert "<b>" not in viewer.readout.value
    assert AWKWARD in words_in(viewer.still())
    assert any(
        AWKWARD in word for word in words_in(lab.compare(ladder.to_dict() | {"pipeline": AWKWARD}).still())
    )
    assert AWKWARD in words_in(lab.pixels({AWKWARD: [[1, 2]]}))


def test_a_widget_leaves_a_still_picture(frames):
    data, _ = lab.view(frames)._repr_mimebundle_()
    assert set(data) == {"application/vnd.jupyter.widget-view+json", "image/png", "text/plain"}
    assert Image.open(io.BytesIO(data["image/png"])).format == "PNG"


def test_adjust_reruns_with_no_recompile(frames, monkeypatch):
    knobs = lab.adjust(spots, frames, level=120)
    plots = knobs.plots.scene
    assert knobs.result["area"][0] == 16
    monkeypatch.setattr("gpuvision.backends.runners.build", None)
    knobs.controls["level"].value = 200
    assert knobs.error.value == ""
    assert knobs.result["area"][0] == 4
    assert knobs.values == {"level": 200}
    assert knobs.plots.scene != plots


def test_adjust_has_a_control_for_each_kind_of_parameter(frames):
    @gv.pipeline
    def mixed(frame, gain=1.5, invert=False, size: gv.Const = 3, *, dark):
        return {"peak": gv.where(invert, -1, 1) * gain * (gv.gaussian(frame, size) - dark).max()}

    knobs = lab.adjust(mixed, frames, ranges={"gain": (1, 2)}, dark=np.zeros(SHAPE, np.uint8))
    peak = knobs.result["peak"][0]
    knobs.controls["gain"].value, knobs.controls["invert"].value = 2, True
    assert knobs.result["peak"][0] == pytest.approx(-peak * 2 / 1.5)
    assert list(knobs.controls) == ["gain", "invert", "size"]
    assert np.array_equal(mixed.run(frames, **knobs.values)["peak"], knobs.result["peak"])
    knobs.controls["size"].value = 4
    assert "odd whole number" in knobs.error.value


def test_compare_labels_recorded_runs_and_stale_kernels(ladder, tmp_path):
    data = ladder.to_dict() | {"hardware": "Made-up GPU", "backend": "cuda"}
    slots = ladder["baseline"].program.spec.frames
    data["stages"] = [stage for stage in data["stages"] if stage["costs"] and stage["name"] != "crop"]
    for stage in data["stages"]:
        plan = Program(
            spots, PlanSpec(slots, "emulator", stage["stages"], Knobs(batch=stage["batch"])), {}
        ).plan
        stage["costs"]["kernel_hash"] = "older" if stage["name"] == "fuse" else kernel_hash(plan)
    ladders = {"spots": data, "larger": data | {"shape": (64, 64)}, "other": data | {"pipeline": "other"}}
    RecordedRun("Made-up GPU", "2001-02-03", ladders, {}).save(tmp_path / "run.json")

    comparison = lab.compare(ladder, recorded=tmp_path)
    here, recorded = comparison.series
    assert here.label.endswith("measured here")
    assert recorded.label == "spots on Made-up GPU (cuda), RECORDED on 2001-02-03"
    assert recorded.stale == {"fuse"}
    assert sum("stale" in word for word in words_in(comparison.still())) == 1
    assert len(lab.compare(spots, recorded=tmp_path).series) == 2

    for measure in comparison.measure.options[1:]:
        chart = comparison.chart.value
        comparison.measure.value = measure
        assert comparison.chart.value != chart


def test_compare_says_when_nothing_is_recorded(tmp_path):
    assert "no times to show" in words_in(lab.compare(spots, recorded=tmp_path).still())[0]


def test_compare_batches_measures_each_size(frames):
    batches = lab.compare_batches(spots, frames, fps=1000, deadline_us=500, batches=(8, 1), backend="cpu")
    assert {size: trial.replay.frames for size, trial in batches.trials.items()} == {1: 200, 8: 200}
    batches.batch.value = 8
    assert "waits 7 ms for its last" in batches.readout.value
    assert "batch 8" in words_in(lab.latencies({"batch 8": batches.trials[8].replay}))


@pytest.mark.parametrize(
    ("streams", "graph", "period"), [(1, False, 19), (3, False, 15), (1, True, 17), (3, True, 6)]
)
def test_the_stream_model_is_paced_by_its_busiest_worker(streams, graph, period):
    model = lab.stream_model()
    model.controls["streams"].value, model.controls["graph"].value = streams, graph
    assert model.period_us == period
    assert any("MODEL" in word for word in words_in(model.still()))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda frames: lab.view(frames[:0]), "no frame 0"),
        (lambda frames: lab.view(frames[0]), r"image\[None\]"),
        (lambda frames: lab.view(frames, spots), "pipeline="),
        (lambda frames: lab.view(frames, {"area": np.zeros(3)}), "that the result came from"),
        (lambda frames: lab.view(frames, {"area": np.zeros(12)}, plot=["aera"]), "Choose from"),
        (lambda frames: lab.adjust(spots, frames, ranges={"levle": (0, 1)}), "Did you mean level"),
        (lambda frames: lab.adjust(spots, frames, ranges={"level": (1, 0)}), "low, high"),
        (lambda frames: lab.explore(spots), "gv.optimize"),
        (lambda frames: lab.compare(frames), "takes ladders"),
        (lambda frames: lab.pixels({"frame": frames[0]}), "use view"),
    ],
)
def test_a_mistake_gets_advice(frames, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(frames)


def test_a_missing_extra_names_the_command():
    code = "import sys; sys.modules['ipywidgets'] = None; import gpuvision; gpuvision.lab"
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install "gpuvision[lab]"' in finished.stderr.splitlines()[-1]

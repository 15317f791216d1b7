"""What a widget shows is what was run."""

import html
from types import SimpleNamespace

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import lab
from gpuvision.apps import piv
from gpuvision.lab import adjuster, layers, traces, watcher
from tests.test_lab import on_screen
from tests.test_lab_instrument import drawn, noise, send

BOX = {"left": 10, "top": 4, "right": 30, "bottom": 18}


@gv.pipeline
def spots(frame, level=100, name="a"):
    lifted = frame + 1
    mask = frame > level
    blobs = gv.regions(mask)  # noqa: F841
    return {"area": mask.sum(), "brightest": lifted.max()}


@pytest.fixture
def frames():
    frames = np.zeros((4, 20, 38), np.uint8)
    frames[:, 8:12, 14:18], frames[:, 9:11, 15:17], frames[:, 1, 1] = 150, 250, 250
    return frames


def test_variables_are_drawn_with_the_result_s_values(frames):
    result = spots.run(frames, level=200, backend="reference")
    for pipeline, given in ((spots, {}), (spots.using(level=3), {}), (spots, {"level": 200.0})):
        viewer = lab.view(frames, result, pipeline=pipeline, **given)
        assert viewer.recent["mask"][-1].sum() == 5
        assert "With level=200" in viewer.caption and "NOT" not in viewer.caption
    with pytest.raises(ValueError, match="made with level=200, not 100"):
        lab.view(frames, result, pipeline=spots, level=100)
    assert "gives another area than the result" in lab.view(frames, dict(result), pipeline=spots).caption


def test_a_step_of_a_drag_is_shown_but_not_exported(frames):
    knobs = lab.adjust(spots, frames)
    level = knobs.controls["level"]
    for stop in (120, 200):
        send(level, stop=stop, is_step=True)
    assert "area = 5" in knobs.caption and (knobs.values["level"], level.heard) == (100, 0.5)
    send(level, stop=153)
    assert knobs.values["level"] == 153


def test_a_slider_shrinks_back_and_a_line_keeps_the_values(frames):
    ranges = {"level": (0, 255)}
    knobs = lab.adjust(spots, frames, ranges=ranges, level=100.0)
    level = knobs.controls["level"]
    assert knobs.children[1].value == ""
    for typed, ends in (("1e30", [0, 10**15]), ("90", [0, 255]), ("300", [0, 300])):
        send(level, typed=typed)
        assert level.ends == ends
    send(knobs.controls["name"], typed="<b>'")
    line = knobs.children[1].value.split("<code>")[1].split("</code>")[0]
    assert "<b>" not in line
    kept = eval(f"dict({html.unescape(line)})")
    assert lab.adjust(spots, frames, ranges=ranges, **kept).values == knobs.values == kept


@pytest.mark.parametrize(("dtype", "ground"), [("uint16", 200), ("uint16", 33_000), ("float32", 33_000)])
def test_the_data_fills_the_contrast_slider(dtype, ground):
    frames = noise(2, 50, 50, mean=ground).astype(dtype)
    frames[:, 20:30, 20:30] += 900
    slider = lab.view(frames).contrast
    assert np.ptp(slider.value) > 0.3 * (slider.max - slider.min)


def test_sampled_plots_have_gaps_and_a_click_finds_the_peak(monkeypatch):
    monkeypatch.setattr(adjuster, "MOST_FRAMES", 3000)
    frames = np.zeros((100_000, 4, 8), np.uint8)
    knobs = lab.adjust(spots, frames, plot=["area"])
    peak = int(knobs.sampled[1529])  # the last of a stretch
    frames[peak] = 200
    knobs = lab.adjust(spots, frames, plot=["area"])
    line = np.frombuffer(knobs.plots.scene["strokes"][2][2], np.complex64)
    (width, height), top = knobs.plots.scene["room"], line[np.nanargmin(line.imag)]
    assert np.isnan(line).sum() == 99 and np.nanmax(np.diff(line.real)) < 30 / 100_000 * width
    send(knobs.plots, clicked=[(top.real - traces.LEFT + 2) / width, top.imag / height])
    assert knobs.frame.value == peak and "area = 32" in knobs.caption
    knobs.plots.viewport = [1000, 0.005, 0.5]  # there is nothing in view
    send(knobs.plots, clicked=[0.005, 0.5])
    assert (knobs.frame.value, knobs.error.value) == (29, "")


def test_a_cropped_pipeline_is_drawn_in_the_frame_s_coordinates(frames):
    viewer = lab.view(frames, pipeline=spots.cropped(**BOX), show=["blobs.outlines", "mask"])
    assert [np.ptp(on_screen(viewer, x, y)) > 30 for x, y in ((14, 8), (13, 8), (1, 1))] == [1, 0, 0]
    outlines, (edge,) = np.concatenate(drawn(viewer)), drawn(viewer, -1)
    assert np.allclose([outlines.min(), outlines.max()], [13.5 + 7.5j, 17.5 + 11.5j], atol=1e-3)
    assert np.allclose(edge[[0, 2]], [9.5 + 3.5j, 29.5 + 17.5j], atol=1e-3)
    viewer.image.value, viewer.screen.pointer = "lifted", [15.5 / 38, 9.5 / 20]
    assert viewer.probe.value == "x = 15, y = 9: <b>251</b>"
    viewer.screen.pointer = [1.5 / 38, 1.5 / 20]
    assert "outside the crop" in viewer.probe.value
    send(viewer.screen, box=[14.1 / 38, 8.1 / 20, 17.9 / 38, 11.9 / 20])
    assert (
        viewer.crop == {"left": 14, "top": 8, "right": 18, "bottom": 12} and "left=14" in viewer.readout.value
    )


def test_a_crop_s_mask_is_drawn_from_a_result_or_a_stream(frames):
    masked = gv.pipeline(lambda frame: {"mask": frame > 100}).cropped(**BOX)
    with masked.compile((20, 38), "uint8", backend="reference").stream() as live:
        watching = lab.watch(live)
        live.push(frames)
    watching.thread.join()
    for viewer in (lab.view(frames, masked.run(frames, backend="reference")), watching):
        assert np.ptp(on_screen(viewer, 14, 8)) > 30 > np.ptp(on_screen(viewer, 1, 1))


class EveryEighth(SimpleNamespace):
    frame_step = 8

    def __len__(self):
        return len(self.pixels)

    def __getitem__(self, key):
        return self.pixels[key]

    def frame_numbers(self, start, stop):
        return 8 * np.arange(start, stop)


def test_arrows_are_the_move_between_the_frames_shown_and_outliers_are_marked():
    pattern = np.random.default_rng(0).integers(0, 255, (64, 80), np.uint8)
    pixels = np.stack([pattern[:, 8:72], pattern[:, 5:69]])
    pixels[1, 16:32, 16:32] = pattern[12:28, 24:40]
    frames = EveryEighth(pixels=pixels, shape=pixels.shape, dtype=pixels.dtype)
    result = piv.flow.run(frames, window=16, step=16, backend="reference")
    viewer = lab.view(frames, result, frame=1)
    viewer.screen.size = [384, 384]
    good, (outlier, *cross) = drawn(viewer, 0), drawn(viewer, 1)
    assert np.allclose([arrow[1] - arrow[0] for arrow in good], [3] * 15, atol=0.2)
    assert np.allclose(outlier[:2], [23.5 + 23.5j, 23.5 + 27.5j], atol=0.2) and len(cross) == 2
    assert viewer.screen.scene["strokes"][1][0] == layers.OUTLIER
    assert "the move in 8 frames" in viewer.readout.value and "1 of 16" in viewer.readout.value


@pytest.mark.parametrize("is_by_camera", [False, True])
@pytest.mark.parametrize("given", ["result", "pipeline"])
def test_your_own_flow_is_drawn_as_long_as_the_move(is_by_camera, given):
    @gv.pipeline
    def flow(frame):
        y, x = frame.argmax()
        dx = (x - gv.delay(x)) / (gv.frames_passed() if is_by_camera else 1)
        return {"x": x, "y": y, "dx": dx, "dy": 0 * dx}

    pixels = np.zeros((2, 64, 64), np.uint8)
    pixels[0, 9, 20] = pixels[1, 9, 24] = 255
    frames = EveryEighth(pixels=pixels, shape=pixels.shape, dtype=pixels.dtype)
    source = {"result": flow.run(frames, backend="reference")} if given == "result" else {"pipeline": flow}
    viewer = lab.view(frames, frame=1, show=["arrows"], **source)
    viewer.screen.size = [384, 384]
    ((tail, tip, *_),) = drawn(viewer, 0)
    assert tip - tail == pytest.approx(4, abs=0.01)


def test_tracks_that_are_returned_are_drawn_once(frames):
    @gv.pipeline
    def tracked(frame):
        found = gv.link(gv.regions(frame > 100))
        return {"x": found.x, "y": found.y, "track": found.track}

    assert [name for name, box in lab.adjust(tracked, frames).shown.items() if box.value] == ["x, y", "tails"]


def test_a_watch_cell_that_is_run_again_stops_its_earlier_watchers(monkeypatch):
    def run(cell, number):
        request = {"metadata": {"cellId": cell}, "header": {"msg_id": number}}
        monkeypatch.setattr(watcher, "get_ipython", lambda: SimpleNamespace(parent_header=request))
        return lab.watch(live)

    with spots.compile((20, 38), "uint8", backend="reference").stream() as live:
        earlier, others = [run("a", 1), run("a", 1)], [run("b", 2)]
        assert all(each.comm for each in earlier)
        others.append(run("a", 3))
        for each in earlier:
            each.thread.join()
        assert live.is_open and all(each.comm and each.thread.is_alive() for each in others)

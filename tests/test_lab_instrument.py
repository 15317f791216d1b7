"""`view`, `adjust` and `watch` as an instrument. These set what the browser would, and read the scene."""

import gc
import io

import cv2
import numpy as np
import pytest
from PIL import Image

import gpuvision as gv
from gpuvision import lab
from gpuvision.lab import adjuster, shading
from gpuvision.lab.controls import Number

SIDE = 1024


@gv.pipeline
def bright(frame, level=2900.0, smallest=3):
    return {"area": (frame > level).sum() + 0 * smallest, "change": frame[0, 0] - gv.delay(frame, 2)[0, 0]}


def noise(*shape, mean=100):
    return np.random.default_rng(0).normal(mean, 8, shape).astype(np.uint16)


def send(widget, **message):
    widget._handle_custom_msg(message | {"asked": 0.5}, [])


def grey(viewer):
    return np.array(Image.open(io.BytesIO(viewer.screen.scene["image"])).convert("L"))


def drawn(viewer, place=0):
    """The lines of one layer, in the frame's coordinates."""
    scene = viewer.screen.scene
    scale = scene["extent"][0] * scene["viewport"][0] / viewer.shape[1]
    points = (np.frombuffer(scene["strokes"][place][2], np.complex64) - complex(*scene["corners"][0])) / scale
    pieces = np.split(points - 0.5 - 0.5j, np.flatnonzero(np.isnan(points)))
    return [line for piece in pieces if len(line := piece[~np.isnan(piece)])]


@pytest.mark.parametrize("size", [(380, 380), (520, 520), (90, 90)])
@pytest.mark.parametrize("side", [1, 2])
def test_shrinking_hides_no_small_thing(size, side):
    """Bright ones on the dark half and dark ones on the bright half, at every offset, and in a corner."""
    frame = noise(SIDE, SIDE - 1)
    frame[:, SIDE // 2 :] += 3000
    places = [(101 * k + 50, 50 * k + 20) for k in range(9)]
    specks = [(y, x, 4000) for y, x in places] + [(y, x + 540, 0) for y, x in places]
    specks.append((SIDE - side, SIDE - 1 - side, 0))
    for y, x, value in specks:
        frame[y : y + side, x : x + side] = value
    viewer = lab.view(frame[None])
    viewer.screen.size = list(size)
    shown, factor = grey(viewer), -(-SIDE // size[0])
    assert max(shown.shape) <= size[0]
    for y, x, value in specks:
        assert (shown[y // factor, x // factor] > 128) == (value > 0)
    assert (shown[:, : SIDE // 2 // factor] > 128).sum() <= 9 * side**2


def test_reducing_agrees_with_numpy():
    image = noise(50, 47)
    padded = np.pad(image, ((0, 1), (0, 1)), "edge")
    assert np.array_equal(shading.reduced(image, 3, np.fmax), padded.reshape(17, 3, 16, 3).max((1, 3)))


@pytest.mark.parametrize(("side", "frame"), [(8, 0), (8, 21), (1, 0)])
def test_noise_stays_dark_beside_one_object(side, frame):
    """Frame 21 is not among those that the contrast is first taken from."""
    frames = noise(50, 512, 512)
    frames[frame, 40 : 40 + side, 40 : 40 + side] = 4000
    viewer = lab.view(frames)
    viewer.frame.value = frame
    assert np.median(grey(viewer)) < 50 and grey(viewer).max() > 240
    assert (viewer.contrast.min, viewer.contrast.max) == (0, 4095)  # the 12 bits that are in use


def test_a_hot_pixel_does_not_darken_the_picture():
    frames = noise(2, 100, 100)
    frames[:, 20:40, 20:40], frames[:, 5, 5] = 2000, 65535
    assert grey(lab.view(frames))[30, 30] > 240


def test_a_contrast_that_was_chosen_stays():
    frames = noise(50, 20, 20)
    frames[21, :5, :5] = 4000
    viewer = lab.view(frames)
    viewer.frame.value = 21
    viewer.frame.value = 22
    assert viewer.auto.value and viewer.contrast.value[1] < 200
    viewer.contrast.value = (0, 500)
    viewer.frame.value = 21
    assert viewer.contrast.value == (0, 500) and not viewer.auto.value


def test_zoom_shows_the_pixels_themselves_and_reads_them():
    frames = noise(2, SIDE, SIDE).astype(np.float32)
    frames[0, 300, 700], frames[1, 300, 700] = 4000.25, np.nan
    viewer = lab.view(frames)
    viewer.screen.size, viewer.screen.viewport = [512, 512], [32, 700 / SIDE, 300 / SIDE]
    assert grey(viewer).shape == (32, 32) and grey(viewer)[16, 16] == 255
    viewer.screen.pointer = [700.9 / SIDE, 300.1 / SIDE]
    assert viewer.probe.value == "x = 700, y = 300: <b>4000.25</b>"
    viewer.frame.value = 1
    assert "nan" in viewer.probe.value
    viewer.screen.pointer = [-0.0001, 0.5]
    assert "Wheel" in viewer.probe.value


def test_a_dragged_box_is_a_crop():
    frames = noise(2, 40, 640)
    viewer = lab.view(frames)
    assert viewer.crop == {}
    viewer.screen.box = [0.5, 1.7, 10.5 / 640, 0.25]  # upwards and leftwards, from outside the frame
    assert viewer.crop == {"left": 10, "top": 10, "right": 320, "bottom": 40}
    area = bright.cropped(**viewer.crop).run(frames, level=100, backend="reference")["area"]
    assert area[0] == (frames[0, 10:, 10:320] > 100).sum()
    viewer.screen.box = [0.1, 1.2, 0.2, 1.3]
    assert viewer.crop == {}


def test_a_long_plot_zooms_and_a_click_goes_to_its_frame():
    count = 100_001
    viewer = lab.view(np.broadcast_to(np.uint8(0), (count, 8, 8)), {"n": np.arange(count)})
    viewer.plots.viewport = [10_000, 0.75, 0.5]
    assert "75,000" in [label[0] for label in viewer.plots.scene["labels"]]
    assert len(np.frombuffer(viewer.plots.scene["strokes"][2][2], np.complex64)) == 11
    send(viewer.plots, clicked=[0.75003, 0.5])
    assert viewer.frame.value == 75_003


def test_an_ellipse_turns_from_x_towards_y():
    values = {"x": 19.0, "y": 19.0, "length": 28.28, "width": 4.0, "angle": np.pi / 4}
    viewer = lab.view(np.zeros((1, 38, 38), np.uint8), {name: np.array([v]) for name, v in values.items()})
    (ellipse,) = drawn(viewer)
    assert abs(ellipse - (29 + 29j)).min() < 0.01
    assert abs(ellipse - (29 + 9j)).min() > 10


def test_contours_tails_arrows_and_outlines():
    @gv.pipeline
    def found(frame):
        blobs = gv.regions(frame > 0)
        spots, edge = gv.link(blobs, 4), blobs.contours
        tracks = {name: spots[name] for name in ("x", "y", "track", "dx", "dy")}
        return tracks | {f"edge_{n}": edge[n] for n in ("region", "x", "y")} | {"labels": blobs.labels}

    frames = np.zeros((7, 30, 40), np.uint8)
    for n, frame in enumerate(frames[:-1]):  # the two swap rows of the table
        frame[2 + 3 * n : 5 + 3 * n, 3:6] = frame[19 - 3 * n : 23 - 3 * n, 20 + n : 24 + n] = 1
    result = found.run(frames, backend="reference")
    viewer = lab.view(frames, result, frame=5, show=["tails", "arrows", "edge", "outlines"])
    tail, other_tail, arrows, contours, outlines = (drawn(viewer, place) for place in range(5))
    tails = tail + other_tail
    steps = np.arange(6)
    assert np.allclose(tails, [4 + (3 + 3 * steps) * 1j, 21.5 + steps + (20.5 - 3 * steps) * 1j], atol=1e-3)
    assert np.allclose([arrow[1] - arrow[0] for arrow in arrows], [1 - 3j, 3j], atol=1e-3)
    truth = cv2.findContours(frames[5], cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0][::-1]
    for contour, points in zip(contours, truth, strict=True):
        assert np.allclose(contour, np.resize(points[:, 0] @ [1, 1j], len(points) + 1), atol=1e-3)
    assert len(outlines) == 4 * 3 + 4 * 4
    for frame in (0, 6):  # with no moves yet, and with no rows
        viewer.frame.value = frame
        assert viewer.error.value == ""


def test_a_grid_of_arrows_says_how_it_is_scaled():
    y, x = np.mgrid[8:SIDE:16, 8:SIDE:16][:, None].astype(np.float32)
    viewer = lab.view(noise(1, SIDE, SIDE), {"x": x, "y": y, "dx": 0 * x + 1, "dy": 0 * x})
    viewer.screen.size = [512, 512]
    assert "Arrows are 16× as long" in viewer.readout.value
    assert np.allclose([arrow[1] - arrow[0] for arrow in drawn(viewer)], [16] * 32**2, atol=1e-2)


def test_a_library_s_labels_have_a_background_of_zero():
    labels = np.zeros((1, 8, 8), np.int32)
    labels[0, 2, 2] = 1
    picture = Image.open(io.BytesIO(lab.view(labels > 5, {"labels": labels}).screen.scene["image"]))
    assert np.argwhere(np.array(picture).any(axis=2)).tolist() == [[2, 2]]


@pytest.mark.parametrize(
    ("start", "typed", "value"),
    [(3, "50", 50), (3, "2,165", 2165), (3, "2.5", 2.5), (3, "-4", -4), (3.0, "1e-7", 1e-7), (3.0, "7", 7.0)],
)
def test_a_typed_number_is_taken_as_it_is(start, typed, value):
    control = Number("n", start, (0, 10))
    send(control, typed=typed)
    assert (control.value, type(control.value)) == (value, type(value))
    assert control.stop == round(value * 10**control.digits)


@pytest.mark.parametrize("typed", ["2,5", "0,125", "ten", ""])
def test_what_is_no_number_changes_nothing(typed):
    control = Number("n", 3.0, (0, 10))
    send(control, typed=typed)
    assert (control.value, control.text) == (3.0, "3.0") and "Write a number" in control.note


def test_the_frame_box_reads_its_own_format():
    viewer = lab.view(np.zeros((3000, 8, 8), np.uint8))
    send(viewer.frame, typed="2,165")
    assert "Frame 2,165" in viewer.readout.value
    send(viewer.frame, typed="9999")
    assert (viewer.frame.value, viewer.frame.text) == (2999, "2,999")


@pytest.fixture
def ramp():
    """Frame n has n pixels at 2,895 and one at 3,000, and its first pixel is n."""
    frames = np.zeros((1000, 32, 32), np.uint16)
    for n, frame in enumerate(frames):
        frame.flat[: n + 2] = [n, 3000] + [2895] * n
    return frames


def test_adjust_samples_all_through_and_shows_any_frame(ramp, monkeypatch):
    monkeypatch.setattr(adjuster, "MOST_FRAMES", 32)
    knobs = lab.adjust(bright, ramp, frame=501, level=2000.0)
    assert (knobs.sampled[0], knobs.sampled[-1]) == (0, 999) and 501 not in knobs.sampled
    whole = bright.run(ramp, level=2000.0, backend="reference")
    assert all(np.array_equal(knobs.result[name], whole[name][knobs.sampled]) for name in whole)
    assert "Frame 501: area = 502,  change = 2" in knobs.readout.value
    assert f"{len(knobs.sampled)} frames from all through the 1,000" in knobs.readout.value


def test_adjust_keeps_what_nobody_touched_and_undoes_what_is_refused(ramp):
    knobs = lab.adjust(bright, ramp, frame=9, level=2900.123)
    send(knobs.controls["smallest"], typed="50")
    assert knobs.values == {"level": 2900.123, "smallest": 50}
    send(knobs.controls["level"], stop=knobs.controls["level"].stop - 1)
    assert knobs.values["level"] == 2890.0 and "area = 10," in knobs.readout.value
    knobs.controls["smallest"].value = 10**30
    assert "refused" in knobs.error.value and knobs.controls["smallest"].text == "50"
    knobs.frame.value = 10
    assert "smallest=50" in knobs.readout.value and knobs.values["smallest"] == 50


def test_view_takes_the_parameters_that_it_asks_for(ramp):
    needy = gv.pipeline(lambda frame, *, level: {"mask": frame > level})
    with pytest.raises(TypeError, match="Pass level="):
        lab.view(ramp, pipeline=needy)
    assert lab.view(ramp, pipeline=needy, level=2000, frame=7).recent["mask"][-1].sum() == 8
    with pytest.raises(TypeError, match="also pass pipeline="):
        lab.view(ramp, level=2000)


def test_a_pipeline_that_returns_a_table_has_variables_too(ramp):
    blobs = gv.pipeline(lambda frame: gv.regions(frame > 2000)).with_variables()
    assert blobs.run(ramp[5:6], backend="reference")["area"][0].tolist() == [6]


def stream_of(**options):
    return bright.compile((32, 32), "uint16", backend="reference").stream(**options)


def test_watch_takes_no_rows_and_ends_with_the_stream(ramp):
    with stream_of() as live:
        watcher = lab.watch(live)
        assert "No frame" in watcher.readout.value and watcher.still()
        live.push(ramp[:5])
        send(watcher.controls["level"], typed="2000")
        live.push(ramp[5:20], frame_id=8)
        live.set(smallest=7)
    watcher.thread.join()
    assert live.poll()["area"].tolist() == [1] * 5 + list(range(6, 21))
    for words in ("Frame 22: area = 20,", "20 frames, 3 dropped", "Latency: median", "has closed"):
        assert words in watcher.readout.value
    assert np.array_equal(watcher.pixels, ramp[19]) and watcher.error.value == ""
    assert watcher.controls["smallest"].value == 7


def test_watch_undoes_what_the_stream_refuses_and_can_be_closed():
    with stream_of() as live:
        watcher = lab.watch(live)
        send(watcher.controls["smallest"], typed="2.5")
        with watcher.lock:
            watcher.refresh()
        assert "other compiled code" in watcher.error.value
        assert watcher.controls["smallest"].value == live.parameters["smallest"] == 3
        watcher.close()
        watcher.thread.join()
        assert live.is_open


def test_watch_does_not_keep_a_forgotten_stream_alive():
    live = stream_of()
    watcher, worker = lab.watch(live), live.worker.thread
    del live
    gc.collect()
    worker.join()
    watcher.thread.join()
    assert not watcher.is_running


def test_watch_shows_why_a_stream_died(ramp):
    def broken(image):
        if image[0, 0] == 3:
            raise OSError("the library gave up")
        return image

    program = gv.pipeline(lambda frame: {"sum": gv.call(broken, frame).sum()})
    live = program.compile((32, 32), "uint16", backend="reference").stream()
    watcher = lab.watch(live)
    live.push(ramp[3])
    watcher.thread.join()
    assert "the library gave up" in watcher.error.value
    with pytest.raises(TypeError, match=r"program\.stream"):
        lab.watch(ramp)

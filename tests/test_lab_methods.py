"""The widgets of lessons 10 to 14: their callbacks, which nbval never fires."""

import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import gpuvision as gv
from gpuvision import lab
from gpuvision.apps import surf
from gpuvision.backends.common import events
from gpuvision.backends.common.events import Event
from gpuvision.lab import timelines
from gpuvision.measure.tuner import Tuning
from tests.conftest import skip_without
from tests.test_lab import AWKWARD, words_in

FRAMES = np.random.default_rng(0).integers(0, 256, (16, 8, 8), np.uint8)


@gv.pipeline
def sharpen(frame, levels: gv.Const = 3):
    *details, base = gv.laplacian_pyramid(frame, levels)
    return {"image": gv.collapse([*(gv.gaussian(detail) for detail in details), base])}


@gv.pipeline
def optional(frame, smooth=False, power=1):
    return {"total": (gv.where(smooth, gv.gaussian(frame), frame) * power).sum()}


def profile_of(*made_up, max_events=10_000):
    """Each event is a kind, a name, a lane, and its start and end in µs."""
    with gv.profile(max_events) as profile:
        for kind, name, lane, start, end in made_up:
            start, end = (profile.began_ns + 1000 * time for time in (start, end))
            events.log(Event(kind, name, lane, start, start, end))
    return profile


def says(picture, text):
    return any(text in word for word in words_in(picture))


def test_waves_follow_size_levels_and_gpu():
    skip_without("nvrtc")
    widget = lab.waves(sharpen, size=512, levels=3, gpu="H100")
    assert widget.model.gain > 1
    assert says(widget.still(), "MODEL")
    assert says(widget.still(), f"One stream: {len(widget.model.one_stream)} waves")

    for control, value in ((widget.levels, 2), (widget.gpu, "T4"), (widget.size, 1024)):
        before = widget.chart.value
        control.value = value
        assert widget.chart.value != before
    expected = gv.wave_model(sharpen.plan((1024, 1024), "uint8", target="cuda", levels=2), "T4")
    assert widget.model == expected


def test_waves_show_an_error_and_recover():
    skip_without("nvrtc")
    widget = lab.waves(sharpen, size=32, levels=2)
    assert "fused into one kernel" in widget.readout.value
    widget.levels.value = 7
    assert "1 to 6 levels" in widget.error.value
    assert widget.chart.layout.visibility == "hidden"
    assert says(widget.still(), "32×32, 2 levels")  # the picture keeps the name of what it shows
    widget.levels.value = 2
    assert not widget.error.value


def test_the_timeline_has_a_lane_for_each_stream_and_thread_and_zooms(monkeypatch):
    monkeypatch.setattr(gv.Profile, "hardware", "a made-up GPU")
    widget = lab.timeline(
        profile_of(
            ("kernel", "late", "stream 1", 90, 100),
            ("copy", "in", "stream 0", 0, 10),
            ("kernel", "early", "stream 0", 10, 40),
            ("wait", "results", "main", 5, 100),
            ("span", "inside", "main", 1, 20),
            ("span", "all", "main", 0, 100),
        )
    )
    assert widget.rows == ["main: spans", "main: inner spans", "main", "stream 0", "stream 1"]
    assert says(widget.still(), "early 30 µs (75%), calls: 1")

    before = widget.chart.value
    widget.zoom.value, widget.at.value = 4, 100
    assert widget.window == (75, 100)
    assert set(widget.in_view["name"]) == {"all", "results", "late"}
    assert widget.chart.value != before
    assert says(widget.still(), "late") and not says(widget.still(), "early")


def test_the_timeline_keeps_names_as_text():
    widget = lab.timeline(profile_of(("kernel", AWKWARD, AWKWARD, 0, 10)))
    assert "<b>" not in widget.readout.value and list(widget.totals.index) == [AWKWARD]
    assert words_in(widget.still()).count(AWKWARD) >= 2


def test_a_long_timeline_says_what_it_leaves_out(monkeypatch):
    monkeypatch.setattr(timelines, "MOST_BARS", 5)
    kernels = [("kernel", "step", "main", time, time + 1) for time in range(12)]
    picture = lab.timeline(profile_of(*kernels, max_events=10)).still()
    assert says(picture, "only the 5 longest") and says(picture, "the last 2 were past max_events")


def test_an_emulated_timeline_shows_order_and_no_time(emulator):
    with gv.profile() as profile, gv.span("timed by the host"):
        optional.run(FRAMES[:1], backend=emulator)
    widget = lab.timeline(profile)
    kinds = list(widget.in_view["kind"])
    assert kinds[0] == kinds[-1] == "copy" and "kernel" in kinds
    assert says(widget.still(), "ORDER ONLY")
    assert not says(widget.still(), "µs") and "µs" not in widget.readout.value


def test_switches_shrink_the_kernel():
    board = lab.switches(optional, (8, 8), "uint8", choices={"power": {"one": 1, AWKWARD: 7}}, smooth=True)
    smoothing = board.specialized["lines of CUDA"]
    assert "gaussian" in board.code.value

    board.controls["smooth"].value = False
    assert board.specialized["lines of CUDA"] < smoothing <= board.general["lines of CUDA"]
    assert says(board.still(), "Switched on: power (one)")
    board.controls["power"].label = AWKWARD
    assert "gaussian" not in board.code.value
    assert board.values == {"smooth": False, "power": 7}
    assert says(board.still(), AWKWARD)


def test_search_steps_through_the_trials_and_adds_none():
    program = optional.compile((8, 8), "uint8", backend="cpu", batch=2, threads=1)
    program.tuning = tuning = Tuning({"batch": [1, 2, 4]}, {"batch": 2}, "hill_climb")
    while not tuning.is_done:
        knobs = tuning.propose(16)
        tuning.record(knobs, 16, 1e-3 / knobs["batch"])
    trials = list(tuning.trials)

    widget = lab.search(program, FRAMES)
    assert set(widget.landscape) == {(1,), (2,), (4,)}
    assert tuning.trials == trials
    assert says(widget.still(), "3 of 3 settings after 80 trials")
    widget.trial.value = 2
    assert widget.readout.value == "hill_climb: with batch 4, 16 frames took 250 µs."
    assert says(widget.still(), "2 of 3 settings after 2 trials")
    with pytest.raises(ValueError, match="1 to 80, not 81"):
        lab.search(program, FRAMES, trial=81)


@pytest.mark.parametrize("count", [0, 3, 500])
def test_any_number_of_keypoints_and_matches_is_drawn(count):
    photo, along = lab.photograph(), np.linspace(0, 100, count)
    points = surf.Keypoints(along, along, along, along, np.ones(count), np.zeros((count, 64)))
    places = np.column_stack([along, along])
    assert says(lab.keypoints(photo, points), f"{count} keypoints")
    picture = lab.matches(photo[:90], photo, surf.Matches(places, places, places, along))
    assert len(picture.figure.axes[0].lines) == min(count, 40)


def test_images_share_one_contrast():
    picture = lab.images({AWKWARD: FRAMES[0] // 4, "bright": FRAMES[1]})
    dim, bright = (axes.images[0].get_clim() for axes in picture.figure.axes)
    assert dim == bright
    assert says(picture, AWKWARD)


def test_a_shrunken_image_keeps_every_spark():
    image = np.random.default_rng(0).normal(100, 8, (2048, 2048))
    for k in range(9):
        image[200 * k + 101 : 200 * k + 103, 201 * k + 100 : 201 * k + 102] = 4000
    picture = lab.images({"sparks": image})
    drawn = np.array(Image.open(io.BytesIO(picture.png)).convert("L"))
    assert ndimage.label(drawn[75:-20, 20:-20] > 200)[1] == 9  # within the title and the margins


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lab.waves(optional), "`levels` parameter"),
        (lambda: lab.waves(sharpen, gpu="B52"), "Choose from T4"),
        (lambda: lab.timeline(3), "takes the p of"),
        (lambda: lab.timeline(profile_of()), "no events"),
        (lambda: lab.timeline(profile_of(), zoom=0), "zoom is 1 or more"),
        (lambda: lab.switches(sharpen, (8, 8), "uint8"), "choices="),
        (lambda: lab.switches(optional, (8, 8), "uint8", choices={"power": {"two": 2}}), "starts as 1"),
        (lambda: lab.search(optional, FRAMES), "tune=True"),
        (lambda: lab.search([], FRAMES), "tune=True"),
        (lambda: lab.view(FRAMES, pipeline=optional.compile((8, 8), "uint8")), "given Program"),
        (lambda: lab.images({}), "at least one"),
        (lambda: lab.images({"all": FRAMES}), "use view"),
    ],
)
def test_a_mistake_says_the_way_out(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()

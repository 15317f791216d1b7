"""What the viewer measures, and the clips that it saves. Each clip is decoded and read back."""

import re

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import lab
from gpuvision.lab import clips, layers, scales
from tests.cameras import write_mraw

av = pytest.importorskip("av", reason="needs PyAV")


@gv.pipeline
def tracked(frame, level=2000):
    mask = frame > level
    spots = gv.link(gv.regions(mask), 4)
    return {"area": mask.sum(), "x": spots.x, "y": spots.y, "track": spots.track}


@pytest.fixture(scope="module")
def frames():
    """Two 3×3 spots. One goes right and one goes down, a pixel a frame."""
    frames = np.full((40, 48, 60), 100, np.uint16)
    for number, frame in enumerate(frames):
        frame[4:7, 10 + number : 13 + number] = frame[3 + number : 6 + number, 2:5] = 4000
    return frames


def decoded(path):
    with av.open(str(path)) as clip:
        video = clip.streams.video[0]
        assert (video.codec_context.name, video.format.name) == ("h264", "yuv420p")
        return np.stack(
            [frame.to_ndarray(format="rgb24") for frame in clip.decode(video)]
        ), video.average_rate


def labels_of(viewer):
    return [label[0] for label in viewer.screen.scene["labels"]]


def test_a_clip_has_the_chosen_frames_at_the_chosen_rate(frames, tmp_path):
    lab.view(frames).save(tmp_path / "a:b ü.mp4", frames=slice(10, 40, 3), fps=12.5)
    pictures, rate = decoded(tmp_path / "a:b ü.mp4")
    assert (pictures.shape, rate) == ((10, 8 * 48 + scales.FOOTER, 8 * 60, 3), 12.5)
    assert np.array_equal(pictures[:, 4 : 8 * 48 : 8, 4::8, 1] > 128, frames[10:40:3] > 2000)


@pytest.mark.parametrize("step", [1, 7])
def test_a_clip_has_the_screen_s_overlays_with_a_colour_for_each_track(frames, tmp_path, step):
    viewer = lab.view(frames, pipeline=tracked, show=["tails"], frame=3)
    viewer.save(tmp_path / "a.mp4", slice(21, 36, step))
    last = decoded(tmp_path / "a.mp4")[0][-1].astype(int)
    assert (viewer.frame.value, last[8 * 5 + 4, 8 * 14].max() < 40) == (3, True)  # a tail is 30 frames long
    across, down = last[8 * 5 + 4, 8 * 20], last[8 * 15, 8 * 3 + 4]
    assert min(across.max(), down.max()) > 100 and across.argmax() != down.argmax()
    viewer.frame.value = 35
    assert {stroke[0] for stroke in viewer.screen.scene["strokes"]} == set(layers.TRACK_COLOURS[:2])


def test_a_clip_follows_the_zoom_and_its_scale_bar_is_true(frames, tmp_path):
    viewer = lab.view(frames, um_per_pixel=7)
    viewer.screen.viewport = [2, 0.25, 0.25]
    viewer.save(tmp_path / "a.mp4", slice(1))
    (picture,) = decoded(tmp_path / "a.mp4")[0][..., 1] > 128
    assert np.array_equal(picture[8 : 8 * 48 : 16, 8::16], frames[0, :24, :30] > 2000)
    middle = picture[8 * 48 + scales.FOOTER // 2][::-1]
    bar = np.diff(np.flatnonzero(np.diff(middle))[:2])[0]
    assert bar == pytest.approx(50 / 7 * 16, abs=3) and "50 µm" in labels_of(viewer)


def test_the_clock_and_the_frame_s_number_are_the_camera_s(frames, tmp_path, monkeypatch):
    viewer = lab.view(gv.open(write_mraw(tmp_path / "a.mraw", frames)), frame=3)
    number, time = viewer.recording.data.frame_numbers(3, 4)[0], viewer.recording.data.times(3, 4)[0]
    assert time == number / 20_000 < 0
    assert f"Frame 3 (the camera's {number})" in viewer.caption
    assert labels_of(viewer)[0] == f"{time * 1e3:.2f} ms"
    scenes = []
    monkeypatch.setattr(clips, "write_clip", lambda path, given, fps: scenes.extend(given))
    viewer.save("a.mp4", slice(3, 4))
    assert scenes[0].labels[0][0] == f"{time * 1e3:.2f} ms   frame {number}"


@pytest.mark.parametrize(
    ("seconds", "longest", "step", "words"),
    [(5e-5, 0.05, 5e-5, "0.050 ms"), (-1e-12, 5e-4, 1e-6, "0.0 µs"), (61.25, 90, 0.04, "61.250 s")],
)
def test_a_clock_tells_neighbours_apart(seconds, longest, step, words):
    assert scales.time_in_words(seconds, longest, step) == words


@pytest.mark.parametrize("shape", [(1, 1), (41, 641), (333, 7), (2050, 33)])
def test_any_shape_makes_a_clip(shape, tmp_path):
    lab.view(list(np.ones((2, *shape), np.float32))).save(tmp_path / "a.mp4")
    assert len(decoded(tmp_path / "a.mp4")[0]) == 2


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.gif", {}, "end its name in .mp4"),
        ("nowhere/a.mp4", {}, "no folder"),
        ("a.mp4", {"frames": slice(50, 60)}, "the 40 frames"),
        ("a.mp4", {"frames": 7}, "takes a slice"),
        ("a.mp4", {"fps": 0}, "fps"),
    ],
)
def test_a_clip_that_cannot_be_made_says_why(frames, tmp_path, name, options, message):
    with pytest.raises((TypeError, ValueError, OSError), match=message):
        lab.view(frames).save(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_an_interrupted_clip_leaves_the_earlier_one(frames, tmp_path):
    def scenes():
        yield lab.view(frames)._scene((60, 48))[0]
        raise KeyboardInterrupt

    (tmp_path / "a.mp4").write_bytes(b"earlier")
    with pytest.raises(KeyboardInterrupt):
        clips.write_clip(tmp_path / "a.mp4", scenes(), 30)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_the_ruler_reads_pixels_and_lengths(frames):
    viewer = lab.view(frames, um_per_pixel=25)
    viewer.measuring.value, viewer.screen.line = True, [10 / 60, 4 / 48, 40 / 60, 44 / 48]
    assert viewer.screen.is_measuring and viewer.ruler == pytest.approx(50)
    assert "Ruler: 1.25 mm, 50 pixels" in viewer.readout.value
    viewer.measuring.value = False
    assert viewer.ruler is None and "Ruler" not in viewer.readout.value
    with pytest.raises(ValueError, match="um_per_pixel"):
        lab.view(frames, um_per_pixel=-1)


def test_the_histograms_line_up_with_their_sliders(frames):
    knobs = lab.adjust(tracked, frames, ranges={"level": (0, 8192)})
    for picture, a_bin in ((knobs.histogram.value, 32), (knobs.controls["level"].histogram, 64)):
        heights = [99 - int(top) for top in re.findall(r"V(\d+)h1", picture)]
        found = {place: height for place, height in enumerate(heights) if height}
        assert found == {100 // a_bin: 99, 4000 // a_bin: round(99 * np.log(19) / np.log(48 * 60 - 17))}


def test_a_fast_speed_skips_frames(frames):
    viewer = lab.view(frames)
    for speed in viewer.speed.options.values():
        viewer.speed.value = speed
        assert 1000 * viewer.player.step / viewer.player.interval == pytest.approx(speed, rel=0.01)
        assert viewer.player.interval > 60

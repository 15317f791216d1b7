"""One clock: in every format, a frame's number over `fps` is its time, or times are refused."""

import pickle
from fractions import Fraction

import av
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

import gpuvision as gv
from gpuvision.io import Window, clock
from tests.cameras import write_cine, write_mraw, write_ndtiff
from tests.test_open_folders import places, saved

KEPT = [0, 1, 2, 5, 6, 7]


def frames_of(numbers):
    return np.array(numbers, np.uint16).repeat(16 * 16).reshape(-1, 16, 16)


def assert_clock(recording, numbers, fps, step=1):
    assert (recording.fps, recording.frame_step) == (pytest.approx(fps, rel=1e-6), step)
    assert recording.has_times and recording.has_frame_numbers
    counted, times = recording.frame_numbers(), recording.times()
    assert_array_equal(counted - counted[0], np.subtract(numbers, numbers[0]), strict=True)
    assert_allclose((times - times[0]) * fps, counted - counted[0], atol=0.01, rtol=1e-3)
    part = Window(Window(recording, 1, len(numbers)), 1, 4)
    assert (part.start, part.fps, part.frame_step, part.has_times) == (2, recording.fps, step, True)
    assert_array_equal(part.frame_numbers(1), counted[3:5])
    assert_array_equal(part.times(), times[2:5])


def assert_unsettled(recording, cause):
    assert len(recording[:]) == len(recording) and repr(recording)
    assert not recording.has_frame_numbers and not Window(recording, 0, 2).has_frame_numbers
    with pytest.raises(gv.RecordingError, match=rf"{cause}.*gv\.open\(path, spacing="):
        recording.frame_numbers()


def video(path, codec, rate, numbers):
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, rate=rate, width=16, height=16)
        stream.pix_fmt = "yuv420p" if codec == "libx264" else "gray"
        for number, pixels in zip(numbers, frames_of(numbers).astype(np.uint8), strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "gray").reformat(format=stream.pix_fmt)
            frame.pts, frame.time_base = number, Fraction(1, rate)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def ome(path, milliseconds, channels=1):
    planes = {"DeltaT": np.repeat(milliseconds, channels).tolist()}
    planes["DeltaTUnit"] = ["ms"] * len(planes["DeltaT"])
    metadata = {"axes": "TCYX", "Plane": planes, "TimeIncrement": 1.0, "TimeIncrementUnit": "ms"}
    stack = np.stack([frames_of(range(len(milliseconds)))] * channels, axis=1)
    tifffile.imwrite(path, stack, metadata=metadata, photometric="minisblack")
    return path


@pytest.mark.parametrize("kind", ["avi rawvideo", "mp4 libx264", "mkv ffv1", "mov png", "ts libx264"])
@pytest.mark.parametrize(
    ("rate", "numbers"), [(1000, KEPT), (600, [0, 1, 2, 3, 5, 6, 7, 8, 11]), (30, [0, 2, 5, 7, 10])]
)
def test_a_videos_dropped_frames_are_counted(tmp_path, kind, rate, numbers):
    ending, codec = kind.split()
    path = video(tmp_path / f"a.{ending}", codec, rate, numbers)
    assert_clock(gv.open(path), numbers, rate)
    assert_clock(gv.open(path, fps=20_000), numbers, 20_000)  # as for a video saved at a playback rate
    assert_array_equal(gv.open(path, spacing="even").frame_numbers(), range(len(numbers)))


def test_an_avi_with_b_frames_cannot_say_which_were_dropped(tmp_path):
    assert_unsettled(gv.open(video(tmp_path / "a.avi", "libx264", 1000, KEPT)), "B-frames")


@pytest.mark.parametrize("step", [1, 10, 100])
def test_a_cines_step_and_gaps_come_from_its_times(tmp_path, monkeypatch, step):
    monkeypatch.setattr(clock, "SAMPLE", 50)
    monkeypatch.setattr(clock, "AT_ONCE", 64)
    numbers = step * np.delete(np.arange(6000), [3, 65, 66, 130, *range(1000, 5000), 5998])
    periods = numbers * 0.9996  # a real camera's rate is a little off the one that it was set to
    path = write_cine(tmp_path / "a.cine", frames_of([1]), count=len(numbers), periods=periods)
    assert_clock(gv.open(path), numbers, 20_000, step)
    assert gv.open(path).frame_numbers(0, 1) == -20 * step


def test_a_rate_beside_a_save_step_must_say_what_it_counts(tmp_path):
    path = write_mraw(tmp_path / "a.mraw", frames_of(range(5)))
    assert_clock(gv.open(path), range(0, 10, 2), 20_000, step=2)
    assert_clock(gv.open(path, fps=20_000), range(0, 10, 2), 20_000, step=2)
    assert_clock(gv.open(path, spacing="even"), range(5), 10_000)
    for source in (path, saved(tmp_path, ["f0", "f2", "f4", "f6", "f8"])):
        assert_unsettled(gv.open(source, fps=500), "one frame in 2")
        assert_clock(gv.open(source, fps=500, spacing="even"), range(5), 500)
        counted = gv.open(source, fps=500, spacing="counted")
        assert_clock(pickle.loads(pickle.dumps(counted)), range(0, 10, 2), 500, step=2)
    assert gv.open(tmp_path).frame_numbers().tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(ValueError, match="spacing is even or counted"):
        gv.open(path, spacing="names")


@pytest.mark.parametrize("channels", [1, 2])
def test_omes_recorded_times_come_before_its_interval(tmp_path, channels):
    sequence = {"channel": 1} if channels > 1 else None
    path = ome(tmp_path / "a.ome.tif", 7 + 10.0 * np.array(KEPT), channels)
    assert_clock(gv.open(path, sequence=sequence), KEPT, 100)
    assert_allclose(gv.open(path, sequence=sequence).timestamps, np.array(KEPT) / 100)


def test_jitter_is_no_gap(tmp_path):
    rng = np.random.default_rng(0)
    numbers = np.delete(np.arange(300), rng.choice(300, 30))
    milliseconds = 33 * (numbers + rng.uniform(-0.08, 0.08, len(numbers)))
    recording = gv.open(ome(tmp_path / "a.ome.tif", milliseconds))
    assert_array_equal(recording.frame_numbers(), numbers - numbers[0])
    assert recording.fps == pytest.approx(1000 / 33, rel=1e-3)


@pytest.mark.parametrize(
    "milliseconds", [[0, 10, 24, 34, 51], [0, 10, 20, 30, 45, 50, 60, 70], [0, 10, 10, 30]], ids=str
)
def test_irregular_times_are_given_but_not_counted(tmp_path, milliseconds):
    path = ome(tmp_path / "a.ome.tif", np.array(milliseconds, float))
    assert_unsettled(gv.open(path), "recorded times")
    assert gv.open(path).fps is None
    assert_allclose(gv.open(path).times() * 1000, milliseconds)
    assert_clock(gv.open(path, fps=50), range(len(milliseconds)), 50)
    assert gv.open(path, spacing="even").fps == pytest.approx(1000 / np.diff(milliseconds).mean())


def test_a_change_of_pace_after_the_sample_is_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(clock, "SAMPLE", 4)
    path = write_cine(tmp_path / "a.cine", frames_of(range(7)), periods=[0, 1, 2, 3, 4, 4.5, 5])
    assert_unsettled(gv.open(path), "change pace")


def test_files_of_one_acquisition_share_its_clock(tmp_path):
    for part, milliseconds in enumerate([[0.0, 10, 20], [50.0, 60, 70]]):
        ome(tmp_path / f"a{part}.ome.tif", milliseconds)
        ome(tmp_path / f"b{part}.ome.tif", [0.0, 10, 20])
    for part, number in enumerate(KEPT):
        ome(tmp_path / f"c{part}.ome.tif", [10.0 * number])
    assert_clock(gv.open(tmp_path / "a#.ome.tif"), KEPT, 100)
    assert_clock(gv.open(tmp_path / "c#.ome.tif"), KEPT, 100)
    assert_unsettled(gv.open(tmp_path / "b#.ome.tif"), "a clock of its own")


@pytest.mark.parametrize("shown_by", ["index", "times", "both"])
def test_an_ndtiffs_dropped_frames_are_counted(tmp_path, shown_by):
    order = [0, 2, 1, 3, 5, 4]
    index = [{"time": KEPT[n] if shown_by != "times" else n} for n in order]
    elapsed = None if shown_by == "index" else [100 + 2.0 * KEPT[n] for n in order]
    path = write_ndtiff(tmp_path / "a_NDTiffStack.tif", frames_of(KEPT)[order], index, elapsed)
    for source in (path, tmp_path):
        recording = gv.open(source, fps=None if elapsed else 500)
        assert recording[:, 0, 0].tolist() == KEPT
        assert_clock(recording, KEPT, 500)


@pytest.mark.parametrize(
    ("unit", "fps"), [("seconds", 0.5), ("Sec", 0.5), ("msec", 500), ("microseconds", 5e5), ("frame", None)]
)
def test_imagejs_interval_never_gives_way_to_its_playback_rate(tmp_path, unit, fps):
    metadata = {"axes": "TYX", "finterval": 2, "tunit": unit, "fps": 7}
    tifffile.imwrite(tmp_path / "a.tif", frames_of(KEPT), imagej=True, metadata=metadata)
    recording = gv.open(tmp_path / "a.tif")
    assert (recording.fps, recording.has_times) == (pytest.approx(fps), fps is not None)
    if fps is None:
        with pytest.raises(gv.RecordingError, match=r"'frame'.*fps="):
            recording.times()


def test_an_ambiguous_rate_leaves_the_pixels_readable(tmp_path):
    header = write_mraw(tmp_path / "a.mraw", frames_of(KEPT))
    header.write_bytes(header.read_bytes().replace(b"20000", b"20,000"))
    assert places(header) == KEPT
    with pytest.raises(gv.RecordingError, match=r"'20,000'. Write it in plain digits.*fps="):
        gv.open(header).times()


@pytest.mark.parametrize(
    ("names", "counts"),
    [
        ("f0 f1 f3 f4 f7 f9", [0, 1, 3, 4, 7, 9]),
        ("at_125958 at_125959 at_130000 at_130001 at_130002", [0, 1, 42 + 4000, 4043, 4044]),
        ("d20260130 d20260131 d20260201 d20260202 d20260203", [0, 1, 71, 72, 73]),
        ("at_12_59_58 at_12_59_59 at_13_00_05 at_13_00_06 at_13_00_07", None),
        ("t0.05 t0.1 t0.2 t0.25 t0.3", None),
    ],
)
def test_uneven_names_leave_the_times_to_the_user(tmp_path, names, counts):
    pattern = saved(tmp_path, names.split()) / "*"
    assert places(pattern) == list(range(len(names.split())))
    recording = gv.open(pattern, fps=2)
    assert_unsettled(recording, "files")
    assert not recording.has_times
    with pytest.raises(gv.RecordingError, match="spacing="):
        recording.times()
    assert_clock(gv.open(pattern, fps=2, spacing="even"), range(len(recording)), 2)
    if counts:
        assert_clock(gv.open(pattern, fps=2, spacing="counted"), counts, 2)
    else:
        assert_unsettled(gv.open(pattern, fps=2, spacing="counted"), "files")


def test_a_count_is_found_beside_a_time_and_after_a_name_with_no_number(tmp_path):
    saved(tmp_path, [f"a_{125957 + n + 4040 * (n > 2)}_{n:03}" for n in KEPT])
    saved(tmp_path, ["b", *(f"b_{n}" for n in KEPT[1:])])
    for pattern in ("a*", "b*"):
        assert_clock(gv.open(tmp_path / pattern, fps=2), KEPT, 2)


def test_a_missing_part_is_a_gap_of_unknown_length(tmp_path):
    for number in (1, 2, 5):
        np.save(tmp_path / f"part{number}.npy", frames_of([1, 2]))
    assert_unsettled(gv.open(tmp_path, spacing="counted"), "from 2 to 5")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_streams_clip_opens_with_its_ids_and_times(tmp_path, save):
    ids = np.array(KEPT) + 120
    program = gv.pipeline(lambda frame: {"top": frame.max()}).compile((16, 16), "uint16", backend="reference")
    with program.stream(keep=100) as live:
        live.push(frames_of(ids), frame_id=ids, time_s=ids / 20_000)
    save(tmp_path / "event.npz", **live.clip(120, 160))
    recording = gv.open(tmp_path / "event.npz")
    assert_array_equal(recording[:], frames_of(ids), strict=True)
    assert_array_equal(recording.frame_numbers(), ids)
    assert_array_equal(recording.timestamps, ids / 20_000)
    assert_clock(recording, ids, 20_000)

    pair = (frames_of(ids), frames_of(2 * ids))
    save(tmp_path / "two.npz", frames=pair, frame_id=ids, time_s=np.full(6, np.nan))
    with pytest.raises(gv.RecordingError, match=r"sequence=\{'camera': 0\}"):
        gv.open(tmp_path / "two.npz")
    second = gv.open(tmp_path / "two.npz", sequence={"camera": 1})
    assert_array_equal(second[:], pair[1])
    assert (second.frame_numbers().tolist(), second.has_times) == (ids.tolist(), False)


@pytest.mark.parametrize(
    ("name", "first", "step", "fps"),
    [
        ("cine/cine_781.cine", -54170, 10, 90_000),
        ("cine/phantom_v1610.cine", -85, 1, 100),
        ("mraw/data_showcase.cih", 0, 100, 15_000),
        ("other/sample_norpix6.seq", 0, 1, 29.596),  # its header says 10
        ("other/bulk-water.mov", 0, 1, 23.976),
    ],
)
def test_real_files_count_as_their_own_times_say(recordings, name, first, step, fps):
    recording = gv.open(recordings / name)
    assert (recording.frame_step, recording.fps) == (step, pytest.approx(fps, rel=1e-4))
    assert_array_equal(recording.frame_numbers(), first + step * np.arange(len(recording)))
    assert np.diff(recording.timestamps).mean() * recording.fps == pytest.approx(step, rel=1e-3)


def test_the_rate_outlives_the_file(tmp_path):
    with gv.open(write_cine(tmp_path / "a.cine", frames_of(KEPT))) as recording:
        pass
    assert recording.fps == 20_000 and "20,000 fps" in repr(recording)

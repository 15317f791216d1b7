"""What a stream keeps: frames round an event, the camera's clock and ids, and the newest frame."""

import threading
from contextlib import suppress

import numpy as np
import pytest

import gpuvision as gv
from gpuvision.backends.common.results import without_first
from gpuvision.run import kept
from tests.support import assert_same, sparks
from tests.test_streams import EXPECTED, FRAMES, SHAPE, gate, program  # noqa: F401

CROWDED = np.concatenate([FRAMES, [255 * (np.indices(SHAPE) % 2).all(0)], FRAMES]).astype(np.uint8)
PLANS = pytest.mark.parametrize("plan", [{}, {"stage": "batch", "batch": 4}], ids=["persistent", "batched"])


@gv.pipeline
def ends(first, second):
    return {"sum": first[0, 0] + second[1, 1], "mask": first > 4, "time_s": gv.frames_passed() / 10}


@PLANS
def test_kept_frames_times_and_the_newest_frame_on_every_back_end(backend, plan):
    expected, times = sparks.run(CROWDED, backend="reference"), np.arange(19) / 8
    with program(backend, **plan).stream(slots=2, keep=6) as live:
        assert live.latest(12) is None
        live.push(CROWDED, frame_id=100, time_s=times)
    np.testing.assert_array_equal(live.frames(113, 119), CROWDED[13:])
    with pytest.raises(ValueError, match=r"1 of frames 112 to 114 are gone.* Frames 113 to 118 remain"):
        live.frames(112, 115)
    (frame,), row, recent = live.latest(12)
    np.testing.assert_array_equal(frame, CROWDED[-1])
    assert (row["frame_id"], row["time_s"]) == (118, times[-1])
    np.testing.assert_array_equal(row["each_area"], expected["each_area"][-1])
    assert_same(recent, without_first(expected, 7))
    rows = live.poll()
    assert_same(rows, expected)
    np.testing.assert_array_equal(rows["time_s"], times)
    assert not live.is_open


def test_a_dropped_frame_is_never_stood_in_for(gate):  # noqa: F811
    with program().stream(slots=4, keep=20, drop=True) as live:
        live.push(FRAMES[:6], time_s=np.arange(6.0))  # the last two find the ring full
        gate.set()
        live.flush()
        live.push(FRAMES[6:], frame_id=[6, 8, 9])
    np.testing.assert_array_equal(live.frames(8, 10), FRAMES[7:])
    assert live.frames(2, 2).shape == (0, *SHAPE)
    for first, stop in [(3, 7), (6, 9), (-1, 2), (9, 11), (0, 10**15)]:
        with pytest.raises(ValueError, match=r"Frames 0 to 9 remain, less 3 dropped, from 4 on.*live\.clip"):
            live.frames(first, stop)
    clip = live.clip(3, 9)
    np.testing.assert_array_equal(clip["frames"], FRAMES[[3, 6, 7]])
    np.testing.assert_array_equal([clip["frame_id"], clip["time_s"]], [[3, 6, 8], [3, np.nan, np.nan]])


def test_an_empty_clip_is_never_saved(tmp_path):
    with program().stream(keep=3) as live:
        with pytest.raises(ValueError, match="No frames remain"):
            live.clip()
        live.push(FRAMES)
    for first, stop in [(0, 6), (9, 20), (8, 7)]:  # gone, not come, and back to front
        with pytest.raises(ValueError, match=r"Frames 6 to 8 remain \(keep=3\).*larger keep="):
            np.savez(tmp_path / "event.npz", **live.clip(first, stop))
    assert not list(tmp_path.iterdir())


def test_frames_that_the_camera_reaches_during_the_copy_count_as_gone(monkeypatch):
    def finish(frames):
        live.push(frames)
        live.flush()
        live.poll()

    class Overtaken(list):
        def __getitem__(self, key):
            monkeypatch.undo()
            finish(FRAMES[:2])
            return super().__getitem__(key)

    with program().stream(slots=4, keep=4) as live:
        for copy in (live.clip, live.frames):
            finish(FRAMES)
            first = live.set() - 4
            monkeypatch.setattr(live.worker.ring, "frames", Overtaken(live.worker.ring.frames))
            if copy == live.frames:
                with pytest.raises(ValueError, match="are gone"):
                    copy(first, first + 4)
            else:
                clip = copy(first, first + 4)
                assert len(clip["frames"]) == 2
                np.testing.assert_array_equal(clip["frames"], FRAMES[clip["frame_id"]])


@pytest.mark.parametrize("options", [{}, {"keep": 3}, {"keeps_rows": False}], ids=str)
def test_a_display_gets_whole_frames_with_their_own_rows_from_a_full_ring(options):
    frames = np.tile(FRAMES, (200, 1, 1))

    def camera():
        for chunk in np.array_split(frames, 100):
            live.push(chunk)
            polled.extend(live.poll()["frame_id"])

    with program().stream(slots=4, **options) as live:
        polled, thread, row = [], threading.Thread(target=camera), {"frame_id": -1}
        live.latest(50)
        thread.start()
        while row["frame_id"] < len(frames) - 1:
            if latest := live.latest(50):
                (frame,), row, recent = latest
                np.testing.assert_array_equal(frame, frames[row["frame_id"]])
                ids = np.arange(row["frame_id"] + 1)[-50:]
                np.testing.assert_array_equal(
                    [recent["frame_id"], recent["x"]], [ids, EXPECTED["x"][ids % 9]]
                )
            if "keep" in options:
                with suppress(ValueError):  # none has come yet, or the camera overtook all three
                    clip = live.clip()
                    np.testing.assert_array_equal(clip["frames"], frames[clip["frame_id"]])
        thread.join()
    assert [*polled, *live.poll()["frame_id"]] == list(range(len(frames) * options.get("keeps_rows", 1)))


def test_a_first_look_gives_a_polled_frame_unless_it_is_overwritten(monkeypatch):
    for more, is_there in [(1, True), (2, False)]:
        with program("reference").stream(slots=2) as live:
            live.push(FRAMES[0])
            live.flush()
            live.poll()
            monkeypatch.setattr(live.worker, "take_rows", lambda: None)  # as if the worker were slow
            live.push(FRAMES[1 : 1 + more])
            latest = live.latest()
        assert np.array_equal(latest.frames[0], FRAMES[0]) if is_there else latest is None


def test_rows_for_a_display_that_stopped_looking_do_not_pile_up():
    recent, part = kept.RecentRows(), without_first(EXPECTED, 7)
    recent.want(5, 0)
    for stop in (2, 4, 4, 6, 8, 10, 10):  # after Ctrl-C, rows are taken twice
        recent.add(stop, part)
    assert list(recent.parts) == [6, 8, 10]


def test_a_played_camera_can_be_watched_and_changed():
    with program().stream(keep=9, slots=64) as live:
        assert live.latest(18) is None  # rows are remembered from the first look on
        live.play((FRAMES,), 5000, 9)
        assert live.set(level=255) == 9
        live.play((FRAMES,), 5000, 9)
    assert live.latest(18).recent["area"].tolist() == EXPECTED["area"].tolist() + [0] * 9
    np.testing.assert_array_equal(live.frames(9, 18), FRAMES)


def test_two_cameras_and_a_result_named_time_s():
    with ends.compile(SHAPE, "uint8", backend="reference").stream(keep=5) as live:
        live.push((FRAMES, FRAMES[::-1]))
        with pytest.raises(ValueError, match="another name"):
            live.push((FRAMES[0], FRAMES[0]), time_s=1.0)
    np.testing.assert_array_equal(live.frames(7, 9), [FRAMES[7:], FRAMES[1::-1]])
    frames, row, recent = live.latest()
    np.testing.assert_array_equal([*frames, row["mask"]], [FRAMES[-1], FRAMES[0], FRAMES[-1] > 4])
    assert "mask" not in recent and row["time_s"] == pytest.approx(0.1)


@pytest.mark.parametrize("period, lowest", [(2**16, 0), (65535, 1), (16, 0), (2**64, 0)])
def test_ids_that_wrap_go_on_rising(period, lowest):
    rng = np.random.default_rng(period % 99)
    ids = min(period, 2**16) - 20 + 10 * (period < 99) + np.cumsum(rng.choice([1, 1, 1, 2, 7], 90))
    given = np.array([(int(each) - lowest) % period + lowest for each in ids], np.min_scalar_type(period - 1))
    with program().stream(id_period=period, keep=1) as live:
        for part in np.split(given, [1, 2, 2, 9, 10, 17, 19, *range(20, 90, 9)]):
            live.push(FRAMES[: len(part)], part[0] if len(part) == 1 else part)
        with pytest.raises(ValueError, match="repeats the last"):
            live.push(FRAMES[0], given[-1])
    assert live.poll()["frame_id"].tolist() == ids.tolist()
    assert live.report().dropped == ids[-1] - ids[0] + 1 - len(ids)
    assert len(live.frames(ids[-1], ids[-1] + 1)) == 1


def test_mistakes_get_a_sentence_and_lose_nothing():
    for options in ({"keep": -1}, {"keep": 0.5}, {"keep": True}, {"id_period": 1}):
        with pytest.raises(ValueError, match="is a whole number of at least"):
            program().stream(**options)
    with pytest.raises(MemoryError, match="Lower keep="):
        program().stream(keep=10**15)
    with program().stream() as live:
        live.push(FRAMES[0], 65535)
        for mistake, sentence in [
            (lambda: live.push(FRAMES[0], 0), r"id_period=2\*\*16"),
            (lambda: live.push(FRAMES, time_s=0.5), "each of the 9 frames"),
            (lambda: live.push(FRAMES[0], time_s="noon"), "number of seconds"),
            (lambda: live.frames(0, 1), r"stream\(keep="),
            (lambda: live.frames(5, 1), "at least 5"),
        ]:
            with pytest.raises(ValueError, match=sentence):
                mistake()
    assert (live.report().frames, live.report().dropped) == (1, 0)

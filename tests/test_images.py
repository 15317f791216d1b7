"""`pipeline.images`: a pipeline's image result as a lazy recording."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gpuvision as gv
from gpuvision.backends.cpu.runner import CpuRunner
from gpuvision.io import Window
from gpuvision.jobs import run_to_file
from tests.cameras import write_cine
from tests.support import random_frames

FRAMES = random_frames(0, 60, (7, 10))


@gv.pipeline
def filters(frame, level=60):
    return {
        "mask": frame > level,
        "moved": frame - gv.delay(frame, 3),
        "rate": frame / gv.frames_passed(),
        "background": gv.running_mean(frame, 0.25),
        "count": (frame > level).sum(),
    }


total = gv.pipeline(lambda frame: {"total": frame.sum(), "top": gv.delay(frame.max(), 2)})
EXPECTED = filters.run(FRAMES, backend="reference", level=90)
IMAGES = ["mask", "moved", "rate", "background"]


@pytest.fixture
def recording(tmp_path):
    return gv.open(write_cine(tmp_path / "a.cine", FRAMES, 8))


@pytest.fixture
def frames_run(monkeypatch):
    counts, run_range = [], CpuRunner.run_range
    monkeypatch.setattr(
        CpuRunner, "run_range", lambda *given: counts.append(len(given[5])) or run_range(*given)
    )
    return counts


@pytest.mark.parametrize("name", IMAGES)
def test_any_reads_in_any_order_give_what_a_run_gives(name, recording, monkeypatch):
    monkeypatch.setattr("gpuvision.io.recording.PIECE_BYTES", 1000)
    monkeypatch.setattr("gpuvision.run.images.PIECE_BYTES", 1000)
    images, random = filters.images(recording, name, level=90), np.random.default_rng(0)
    keys = [np.s_[:], 17, np.s_[::-7], np.s_[20:30, 2:4], 30, -1, 0, np.s_[5:5], [3, 3, 40, 2, 4]]
    for key in [*keys, *(random.integers(60, size=9) for _ in range(5))]:
        assert_array_equal(images[key], EXPECTED[name][key], strict=True)
    assert (images.fps, images.times().tolist()) == (recording.fps, recording.times().tolist())
    assert_array_equal(pickle.loads(pickle.dumps(images))[40], EXPECTED[name][40])


def test_only_the_frames_that_are_needed_are_run(frames_run):
    moved = gv.pipeline(lambda frame: {"moved": frame - gv.delay(frame, 3)})
    images = moved.images(list(FRAMES), "moved", backend="cpu")
    assert not frames_run
    images[40], images[41:45], images[47]
    assert sum(frames_run) == 47 + 1 - 37


@pytest.mark.parametrize("name", IMAGES)
def test_another_pipeline_takes_them_and_they_are_computed_once(name, recording, frames_run):
    images = filters.images(recording, name, level=90, backend="cpu", threads=1)
    pixels = EXPECTED[name] if name == "mask" else EXPECTED[name].astype("float32")
    program = total.compile(pixels.shape[1:], pixels.dtype, backend="cpu", threads=3, batch=2)
    found = program.run(images)
    assert sum(frames_run) < 3 * len(FRAMES)
    for field, expected in total.run(pixels, backend="reference").items():
        assert_array_equal(found[field], expected)
    assert_array_equal(found.to_pandas().time_s, recording.times())


def test_they_have_a_recording_s_statistics(recording):
    images = filters.images(recording, "moved")
    assert_array_equal(images.mean(axis=0), EXPECTED["moved"].mean(axis=0), strict=True)
    assert_array_equal(np.median(images, axis=0), np.median(EXPECTED["moved"], axis=0), strict=True)


def test_they_can_be_run_to_a_file(tmp_path):
    images = filters.images(FRAMES, "mask", level=90)
    run_to_file(total.compile((7, 10), bool), images, output=tmp_path / "a.csv")
    assert_array_equal(pd.read_csv(tmp_path / "a.csv").total, EXPECTED["count"])


def test_the_advice_for_a_type_that_pipelines_lack_works():
    images = gv.pipeline(lambda frame: {"fine": gv.float64(frame) / 4}).images(FRAMES, "fine")
    with pytest.raises(TypeError, match=r"frames.astype\('float32'\)"):
        total.run(images)
    assert_array_equal(total.run(images.astype("float32"))["total"], FRAMES.sum((1, 2)) / 4)


def test_a_function_that_keeps_state_sees_each_frame_once():
    class Sum:
        so_far = 0

        def __call__(self, frame):
            self.so_far = self.so_far + frame.astype("float32")
            return self.so_far

    add = Sum()
    images = gv.pipeline(lambda f: {"sum": gv.call(add, f, shape=f.shape, dtype="float32")}).images(
        FRAMES, "sum"
    )
    for number in (4, 5, 30):
        assert_array_equal(images[number], FRAMES[: number + 1].sum(0))
    for again in (images, images.astype("float64")):
        with pytest.raises(ValueError, match=r"only once, in order.*pure=True"):
            again[29]


def test_a_background_model_s_masks_go_to_a_file_though_a_table_overflows(tmp_path):
    cv2 = pytest.importorskip("cv2", reason="needs OpenCV")
    frames = np.zeros((40, 30, 40), np.uint8)
    frames[25, ::2, ::2] = 255

    @gv.pipeline
    def moving(frame):
        return {"mask": gv.call(cv2.createBackgroundSubtractorMOG2().apply, frame)}

    blobs = gv.pipeline(lambda frame: {"area": gv.regions(frame > 200).area})
    run_to_file(
        blobs.compile((30, 40), "uint8", batch=4), moving.images(frames, "mask"), output=tmp_path / "a.csv"
    )
    expected = blobs.run(moving.run(frames)["mask"])["area"]
    assert expected.counts[25] == 300
    assert_array_equal(pd.read_csv(tmp_path / "a.area.csv").frame, expected.frame)


def test_a_file_of_other_images_is_not_taken_for_these(tmp_path):
    frames = np.zeros_like(FRAMES)
    frames[1] = 100  # between the frames that would be sampled
    np.save(tmp_path / "a.npy", frames)

    def run(level):
        images = filters.images(Window(gv.open(tmp_path / "a.npy"), 0, 50), "mask", level=level)
        return run_to_file(total.compile((7, 10), bool), images, output=tmp_path / "a.csv")

    assert run(50) == run(50)
    with pytest.raises(FileExistsError, match="another recording"):
        run(150)


def test_they_keep_a_window_s_frame_numbers_and_are_not_sent_on_changed(recording):
    settings = {"level": 50}
    masks = gv.pipeline(lambda frame: {"mask": frame > settings["level"]}).images(
        Window(recording, 20, 23), "mask"
    )
    assert total.run(masks).to_pandas().index.tolist() == [20, 21, 22]
    settings["level"] = 150
    with pytest.raises(ValueError, match="has changed"):
        pickle.loads(pickle.dumps(masks))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([FRAMES], "Name the result"),
        ([FRAMES, "msk"], "returns 'mask', 'moved'"),
        ([FRAMES, "count"], "not an image"),
    ],
)
def test_mistakes_get_a_sentence(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        filters.images(*arguments)

"""A pipeline that reads part of each frame gets only those rows from the file."""

import numpy as np
import pytest
import tifffile

import gpuvision as gv
from gpuvision.io import Window, recycling
from tests.cameras import write_cine
from tests.support import assert_same

FRAMES = np.random.default_rng(0).integers(4096, size=(5, 120, 130), dtype="uint16")


def write_pages(path):
    for frame in FRAMES:
        tifffile.imwrite(path.with_suffix(".tif"), frame, append=True)
    return path.with_suffix(".tif")


WRITERS = {
    "npy": lambda path: np.save(path.with_suffix(".npy"), FRAMES) or path.with_suffix(".npy"),
    "cine": lambda path: write_cine(path.with_suffix(".cine"), FRAMES, 16),
    "appended TIFF": write_pages,
}
PIPELINES = {
    "a band": lambda frame: {"r": frame[70:80].sum(axis=0)},
    "a filter's halo": lambda frame: {"r": gv.gaussian(frame, 7)[100:104]},
    "mirrored at the top": lambda frame: {"r": gv.map(lambda y: frame[y - 9, 3], 12)},
    "history": lambda frame: {"r": frame[-5:] - gv.delay(frame[3:8])},
    "regions": lambda frame: gv.regions(gv.crop(frame, top=90, bottom=99) > 4000, intensity=frame[90:99]),
    "a found row": lambda frame: {"r": frame[frame[0].argmax(), 5]},
}


@pytest.fixture(params=WRITERS)
def recording(request, tmp_path, monkeypatch):
    monkeypatch.setattr(recycling, "empty", lambda shape, dtype: np.full(shape, -1).astype(dtype))
    return gv.open(WRITERS[request.param](tmp_path / "a"))


@pytest.mark.parametrize("name", PIPELINES)
def test_the_answer_is_that_of_whole_frames(recording, name):
    pipeline = gv.pipeline(PIPELINES[name])
    expected = pipeline.run(FRAMES[1:], backend="reference")
    assert_same(pipeline.run(Window(recording, 1, 5), backend="cpu"), expected)


def test_other_rows_are_left_alone(recording):
    lent = next(recording.lend(1, 4, 3, slice(70, 80)))
    np.testing.assert_array_equal(lent[:, 70:80], FRAMES[1:4, 70:80])
    assert (lent[:, :70] == 65535).all() and (lent[:, 80:] == 65535).all()

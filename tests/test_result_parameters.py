"""A result says what it was run with, and where its images lie."""

import pickle

import numpy as np
import pytest

import gpuvision as gv
from gpuvision.run import engines

FRAMES = np.arange(3 * 12 * 16, dtype=np.uint16).reshape(3, 12, 16)
BOX = {"left": 5, "top": 2, "right": 14, "bottom": 9}


@gv.pipeline
def above(frame, level=100, *, dark):
    return {"area": (frame - dark > level).sum()}


@pytest.mark.parametrize("way", ["given", "default", "program"])
def test_a_result_keeps_the_values_of_its_own_run(way, monkeypatch):
    dark = np.zeros(FRAMES.shape[1:], np.uint8)
    program = above.compile(dark.shape, "uint16", backend="reference", dark=dark)
    using = above.using(dark=dark)
    run = {
        "given": lambda: above.run(FRAMES, backend="reference", level=7, dark=dark),
        "default": lambda: using.run(FRAMES, backend="reference", level=7),
        "program": lambda: program.run(FRAMES, level=7, dark=dark),
    }[way]
    first = run()
    with monkeypatch.context() as patch:  # a warm call copies nothing
        patch.setattr(engines, "opener_for", None)
        assert run().parameters["dark"] is first.parameters["dark"]
    dark += 50
    first.parameters["level"] = 0
    second = run()
    assert (first.parameters["level"], first.parameters["dark"].max(), first["area"][0]) == (7, 0, 184)
    assert (second.parameters["level"], second.parameters["dark"].min(), second["area"][0]) == (7, 50, 134)
    with pytest.raises(ValueError, match="read-only"):
        second.parameters["dark"][0] = 1


def test_a_change_to_a_program_s_own_parameters_is_refused():
    program = above.compile(FRAMES.shape[1:], "uint16", backend="reference", dark=np.zeros(16))
    with program.stream() as live:
        for values in (program.parameters, pickle.loads(pickle.dumps(program)).parameters, live.parameters):
            with pytest.raises(TypeError, match=r"program.run\(frames, level=90\)"):
                values["level"] = 7
            with pytest.raises(TypeError, match=r"live.set"):
                values.update(level=7)
            with pytest.raises(ValueError, match="read-only"):
                values["dark"][0] = 1
    assert program.run(FRAMES, **program.parameters | {"level": 7})["area"][0] == 184


def test_a_function_among_the_values_stays_itself_and_the_rows_still_pickle():
    @gv.pipeline
    def chosen(frame, step: gv.Const = lambda image: image.max(), level=3):
        return {"value": step(frame) + level}

    result = chosen.run(FRAMES, backend="reference")
    assert result.parameters == chosen.arguments.defaults == chosen.run(FRAMES[:0]).parameters
    again = pickle.loads(pickle.dumps(result))
    assert (again.parameters, again["value"].tolist()) == ({"level": 3}, [194, 386, 578])


def test_images_say_where_they_lie():
    @gv.pipeline
    def images(frame):
        mask = gv.gaussian(frame, 3) > 100
        placed = {"mask": mask, "labels": gv.regions(mask).labels, "called": gv.call(np.copy, frame)}
        placed |= {
            "opened": gv.opening(mask, 3),
            "earlier": gv.delay(frame),
            "mean": gv.running_mean(frame, 0.5),
        }
        return placed | {"half": gv.pyr_down(frame), "slice": frame[2:], "inner": gv.crop(frame, top=3)}

    boxes = images.cropped(**BOX).run(FRAMES, backend="reference").boxes
    whole = [None, "mask", "labels", "called", "opened", "earlier", "mean"]
    assert boxes == dict.fromkeys(whole, (5, 2, 14, 9)) | {"inner": (5, 5, 14, 9)}


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda rows: rows.area, r'Write result\["area"\]'),
        (lambda rows: rows.head(), "to_pandas"),
        (lambda rows: rows[rows["area"] > 0], r'result\["area"\]\[chosen\]'),
        (lambda rows: rows[1:], r'result\["area"\]\[chosen\]'),
        (lambda rows: above.cropped(), "drag a box"),
    ],
)
def test_a_natural_mistake_is_told_what_to_write(mistake, advice):
    with pytest.raises((AttributeError, TypeError), match=advice):
        mistake(above.run(FRAMES, backend="reference", dark=0))

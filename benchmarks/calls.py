"""What `gv.call` adds to a pipeline when its function does nothing."""

import cv2
import numba
import numpy as np

import gpuvision as gv
from benchmarks.harness import ONE_THREAD, melt_pools, race, report


def nothing(value):
    return value


def first_pixel(frame):
    return frame[0, 0]


def pipelines(step):
    """The same work, with a step that takes a number, that takes the frame, and that gives it back."""
    return {
        "a number in and out": lambda frame: {"max": step(nothing, frame.max())},
        "the frame in": lambda frame: {"max": frame.max() + step(first_pixel, frame, shape=())},
        "the frame in and out": lambda frame: {"max": step(nothing, frame).max()},
    }


def library_step():
    """A run of one frame, beside its parts. Tracing again would take milliseconds."""
    frames = melt_pools(1)
    whole = gv.pipeline(lambda frame: {"edges": gv.regions(gv.call(cv2.Canny, frame, 50, 100) > 0).count()})
    rest = gv.pipeline(lambda edges: {"edges": gv.regions(edges > 0).count()})
    rivals = {
        "whole": lambda: whole.run(frames, **ONE_THREAD),
        "parts": lambda: rest.run(cv2.Canny(frames[0], 50, 100)[None], **ONE_THREAD),
    }
    np.testing.assert_array_equal(*(rival()["edges"] for rival in rivals.values()))
    micros = {name: seconds * 1e6 for name, seconds in race(rivals, 200).items()}
    figures, added = (
        f"{micros['whole']:.0f} against {micros['parts']:.0f} µs",
        micros["whole"] - micros["parts"],
    )
    report(
        "A run of one frame with `cv2.Canny`, over its parts", figures, added, 500, at_most=True, unit=" µs"
    )


def run():
    library_step()
    frames, compiled = melt_pools(), {each: numba.njit(each) for each in (nothing, first_pixel)}
    steps = {
        "none": lambda function, value, **_: function(value),
        "Python": gv.call,
        "Numba": lambda function, value, **options: gv.call(compiled[function], value, **options),
    }
    for work in pipelines(None):
        made = {form: gv.pipeline(pipelines(step)[work]) for form, step in steps.items()}
        rivals = {form: lambda p=pipeline: p.run(frames, **ONE_THREAD) for form, pipeline in made.items()}
        for rival in rivals.values():
            np.testing.assert_array_equal(rival()["max"], rivals["none"]()["max"])
        micros = {form: seconds / len(frames) * 1e6 for form, seconds in race(rivals, 15).items()}
        for form, target in (("Python", 5), ("Numba", 0.2)):
            figures = f"{micros[form]:.2f} against {micros['none']:.2f} µs"
            added = micros[form] - micros["none"]
            report(f"A {form} step, {work}", figures, added, target, at_most=True, unit=" µs")

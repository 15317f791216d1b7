"""Each mistake gets a short error that says what to write instead."""

import math

import cv2
import numpy as np
import pytest

import gpuvision as gv
from gpuvision.apps import meltpool
from gpuvision.backends import runners
from tests.support import one, sparks

FRAMES = np.zeros((2, 20, 20), np.uint8)

CALLS = {
    r"frames\[\.\.\., 0\]": lambda: sparks.run(np.zeros((2, 20, 20, 3), np.uint8)),
    "one colour image": lambda: sparks.run(np.zeros((48, 64, 3), np.uint8)),
    r"image\[None\]": lambda: sparks.run(FRAMES[0]),
    r"not \(2, 0, 20\)": lambda: sparks.run(FRAMES[:, :0]),
    r"astype\('float32'\)": lambda: sparks.run(FRAMES / 2),
    r"gv.open\('run.tif'\)": lambda: sparks.run("run.tif"),
    "not a generator": lambda: sparks.run(frame for frame in FRAMES),
    "Run each size and type": lambda: sparks.run([FRAMES[0], FRAMES[0, 1:]], backend="reference"),
    "Did you mean level": lambda: sparks.run(FRAMES, levl=3),
    "passed by name": lambda: sparks.run(FRAMES, 80),
    "Parameter level": lambda: sparks.run(FRAMES, level={}),
    "Choose from 'auto'": lambda: sparks.run(FRAMES, backend="gpu"),
    "threads is a whole number": lambda: sparks.run(FRAMES, threads=0),
    r"sparks.run\(frames\)": lambda: sparks(FRAMES[0]),
    r"frames.shape\[1:\]": lambda: sparks.compile(FRAMES.shape, "uint8"),
    "no stage 'fused'": lambda: sparks.compile((20, 20), "uint8", stage="fused"),
    "Use pipeline.run": lambda: sparks.compile((9, 9), "uint8", backend="reference").run(FRAMES),
    "Pass level=... and spatter_level=.*uint16": lambda: meltpool.features.run(FRAMES.astype("uint16")),
    "Pass spatter_level=": lambda: meltpool.features.run(FRAMES.astype("float32"), level=3),
    "inside a function marked @gv.pipeline": lambda: gv.gaussian(FRAMES[0]),
    "a dict of named results": lambda: gv.pipeline(lambda frame: frame).run(FRAMES),
    "another name": lambda: gv.pipeline(lambda frame, backend=1: {}),
    "size: gv.Const": lambda: gv.pipeline(lambda frame, size=3: {"a": gv.box(frame, size)}).run(FRAMES),
    r"compile\(shape, dtype\).stream": sparks.stream,
    "all be one size": lambda: sparks.run(FRAMES, level=[FRAMES[0], FRAMES[0, 1:]]),
    "one length": lambda: gv.pipeline(lambda a, b: {"a": a - b}).run(FRAMES, FRAMES[:1]),
    "at least one frame": lambda: gv.optimize(sparks, FRAMES[:0]),
    "fps is a positive number": lambda: gv.optimize(sparks, FRAMES, fps=-1),
    "Put @gv.pipeline": lambda: gv.optimize(sparks.function, FRAMES),
}

BODIES = [
    ("gv.where", lambda f: 1 if f.max() > 3 else 0),
    ("gv.maximum", lambda f: max(f, 3)),
    ("np.sort cannot take", np.sort),
    ("holds no pixels", np.asarray),
    ("gv.float32", lambda f: math.sqrt(f.sum())),
    ("gv.constant", lambda f: np.arange(9)[f[0, 0]]),
    ("image.copy", lambda f: f[3:].__setitem__(0, 1)),
    ("does not fit", lambda f: f[f[1:] > 3]),
    ("gv.round", lambda f: f[0.5, 1]),
    ("index % 20", lambda f: f[np.arange(-2, 3), 0]),
    ("do not match", lambda f: f + f[1:]),
    ("keeps nothing", lambda f: f[30:]),
    ("leaves the 20×20 image", lambda f: gv.crop(f, left=0, top=0, right=21, bottom=5)),
    ("image > level", gv.regions),
    ("4 or 8", lambda f: gv.regions(f > 0, connectivity=2)),
    ("intensity=frame", lambda f: gv.regions(f > 0).intensity_mean),
    ("table.count", lambda f: len(gv.regions(f > 0))),
    ("Return its fields", lambda f: gv.regions(f > 0)),
    ("same table", lambda f: gv.regions(f > 0).area + gv.regions(f > 1).area),
    ("odd whole number", lambda f: gv.gaussian(f, 4)),
    ("gv.float64", lambda f: f**9),
    (r"image.sum\(\)", gv.sum),
    ("gv.gaussian", lambda f: f.gaussian(3)),
    ("is square", lambda f: gv.box(f, np.ones((3, 3)))),
    ("window that moves", lambda f: gv.map(lambda y: f[y : y + 3].sum(), 3)),
    ("table.index < 5", lambda f: gv.regions(f > 0)[:3]),
    ("255 - image", lambda f: ~(f + 1)),
    ("a & b", lambda f: f[(f > 1) * (f < 9)]),
    ("do not match", lambda f: f[f[0, 0] :, 0] * np.ones(20)),
    ("np.fft.rfft cannot", lambda f: np.fft.rfft(f)),
    ("before the gv.map", lambda f: gv.map(lambda i: gv.regions(f > i).count(), 3)),
    ("table.count", lambda f: gv.history(gv.regions(f > 0).area, 3)),
    ("whole number from 0", lambda f: gv.delay(f, -1)),
]


def assert_refused(message, call):
    with pytest.raises((TypeError, ValueError, AttributeError), match=message) as caught:
        call()
    assert len(str(caught.value)) < 400


@pytest.mark.parametrize("message", CALLS)
def test_calls(message):
    assert_refused(message, CALLS[message])


@pytest.mark.parametrize(("message", "body"), BODIES)
def test_pipeline_bodies(message, body):
    assert_refused(message, lambda: one(body, FRAMES[0]))


def test_opencv_on_a_traced_value():
    assert_refused("gv.call", lambda: one(lambda f: cv2.GaussianBlur(f, (3, 3), 0), FRAMES[0]))


def test_cuda_without_a_gpu():
    if runners.has_gpu():
        pytest.skip("there is a GPU")
    with pytest.raises(gv.BackendUnavailable, match='backend="cpu"'):
        sparks.run(FRAMES, backend="cuda")


def test_thin_frames_that_look_like_colour_run_through_compile():
    frames = np.full((48, 64, 3), 255, np.uint8)
    assert sparks.compile((64, 3), "uint8", backend="reference").run(frames)["area"].tolist() == [192] * 48

"""A pipeline follows every change in what it reads, and long work keeps its first trace."""

import importlib
import os
import pickle
import pkgutil
import subprocess
import sys
from collections import deque
from dataclasses import dataclass
from types import ModuleType

import cv2
import numpy as np
import pytest
from skimage import morphology

import gpuvision as gv
from gpuvision import apps
from gpuvision.apps import meltpool
from gpuvision.backends import runners
from gpuvision.graph.reads import Reads, fingerprint
from gpuvision.jobs import run_to_file
from gpuvision.run import executables
from gpuvision.run.reads import Watch
from tests.conftest import ROOT
from tests.support import random_frames

FRAMES = random_frames(0, 40, (12, 20))
SOURCE = """
import cv2, numpy as np, os, pathlib, functools, gpuvision as gv, outside
LEVEL, KEY = 0, "level"
class Base:
    @staticmethod
    def static(): return LEVEL
    def method(self): return LEVEL
class Child(Base):
    def __init__(self): self.level = LEVEL
    def method(self): return super().method()
    def __getitem__(self, key): return LEVEL
def imported():
    from outside import level
    return level
def tagged(): return tagged.level
@functools.wraps(gv.sum)
def disguised(): return LEVEL
child, config, array = Child(), {}, np.zeros(1, int)
step = gv.pipeline(lambda frame: {"level": frame[0, 0] * 0 + LEVEL})
vectorized = np.frompyfunc(lambda x: LEVEL, 1, 1)
def from_file(one): return int(np.load(FILE))
def change(level):
    global LEVEL
    LEVEL = outside.level = child.level = config["level"] = array[0] = tagged.level = level
    np.save(FILE, level)
    cv2.imwrite(FILE + ".png", np.uint8([[level]]))
def from_image(one): return cv2.imread(FILE + ".png", 0).item()
"""
READS = [
    *("Base.static()", "child.method()", "Child().level", "child[KEY]", "config[KEY]", "getattr(child, KEY)"),
    *("imported()", "outside.level", "getattr(outside, KEY)", "globals()['LEVEL']", "eval('LEVEL')"),
    *("int(np.load(FILE))", "int(array[0])", "tagged()", "disguised()", "step(frame)['level']"),
    *("(lambda: LEVEL)()", "vectorized(0)", "gv.call(from_file, one)"),
    *("from_image(1)", "gv.call(from_image, one)"),
]


def count_above(level, frames=FRAMES):
    return (frames > level).sum((1, 2)).tolist()


@pytest.fixture
def traces(monkeypatch):
    made, trace = [], executables.trace
    monkeypatch.setattr(executables, "trace", lambda *arguments: made.append(1) or trace(*arguments))
    return made


@pytest.mark.parametrize("read", READS)
def test_a_changed_level_is_the_new_one(read, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "outside", ModuleType("outside"))
    names = {"FILE": str(tmp_path / "level.npy")}
    exec(SOURCE, names)
    names["change"](60)
    pipeline = gv.pipeline(eval(f"lambda frame, one=1: {{'count': (frame > {read}).sum()}}", names))
    program = pipeline.compile((12, 20), "uint8", backend="reference")
    for level in (60, 200, 60):
        names["change"](level)
        assert pipeline.run(FRAMES, backend="reference")["count"].tolist() == count_above(level)
        assert program.run(FRAMES)["count"].tolist() == count_above(level)


def test_an_attribute_that_appears_is_noticed():
    def helper():
        return getattr(helper, "level", 60)

    reads = Watch(helper)
    helper.level = 200
    assert reads.have_changed()


def test_a_call_s_function_is_known_by_its_slots_and_queues():
    @dataclass(slots=True)
    class Settings:
        level: int

    assert fingerprint(Settings(1)) == fingerprint(Settings(1)) != fingerprint(Settings(2))
    assert not Reads(Settings(1), with_state=True).unreadable
    assert fingerprint(deque([1])) != fingerprint(deque([2]))


def test_a_global_named_like_a_field_costs_no_trace(traces):
    names = {"gv": gv, "area": 0}
    pipeline = gv.pipeline(eval("lambda frame: {'area': gv.regions(frame > 80).largest().area}", names))
    program = pipeline.compile((12, 20), "uint8", backend="reference")
    for frame in FRAMES[:3]:
        names["area"] = program.run(frame[None])["area"][0]
    assert len(traces) == 1


@pytest.mark.parametrize(
    "step",
    [
        lambda f: gv.call(cv2.Canny, f, 50, 100),
        lambda f: gv.call(lambda image: morphology.skeletonize(image > 9), f, dtype=bool),
        lambda f: gv.call(cv2.dilate, f, cv2.getStructuringElement(cv2.MORPH_RECT, (3, 3))),
        lambda f: gv.convolve(f, np.outer(np.r_[1, 2, 1], morphology.disk(1)[0])),
    ],
)
def test_an_installed_function_costs_no_trace(step, traces):
    pipeline = gv.pipeline(lambda frame: {"sum": step(frame).sum()})
    for count in (1, 2, 3):
        pipeline.run(FRAMES[:count], backend="reference")
    assert len(traces) == 1


def test_the_bundled_pipelines_skip_tracing():
    modules = [
        importlib.import_module(m.name) for m in pkgutil.walk_packages(apps.__path__, "gpuvision.apps.")
    ]
    found = [value for module in modules for value in vars(module).values() if isinstance(value, gv.Pipeline)]
    found += [meltpool.predictor(ROOT / "tests" / "stored" / "model-v1.npz")]
    found += [meltpool.features.cropped(left=0, top=0, right=9, bottom=9)]
    assert len(found) > 8 and [pipeline for pipeline in found if Watch(pipeline).have_changed()] == []


class Camera:
    level = 60

    def __init__(self):
        self.dark = np.zeros((12, 20), np.uint8)

    def count(self, frame):
        above = frame - self.dark > self.level
        return {"count": gv.sum(lambda y, x: above[y, x], above.shape)}


def test_tracing_again_compiles_only_a_new_graph(monkeypatch, traces):
    built, build, camera = [], runners.build, Camera()
    monkeypatch.setattr(runners, "build", lambda *arguments: built.append(1) or build(*arguments))
    pipeline = gv.pipeline(camera.count)
    for dark in (0, 0, 9, 0, 9):
        camera.dark[:] = dark
        assert pipeline.run(FRAMES, backend="reference")["count"].tolist() == count_above(60 + dark)
    assert (len(traces), len(built)) == (5, 2)


def test_a_graph_s_hash_ignores_names_and_the_process_but_not_arithmetic():
    def hash_of(function):
        return gv.pipeline(function).compile((12, 12), "uint8", backend="reference").trace.hash

    def named(frame):
        rows = gv.map(lambda y: gv.sum(lambda x: frame[y, x], 12), 12)
        return {"most": rows.max()}

    assert hash_of(named) == hash_of(
        lambda f: {"most": gv.map(lambda y: gv.sum(lambda x: f[y, x], 12), 12).max()}
    )
    assert hash_of(named) != hash_of(
        lambda f: {"most": gv.map(lambda y: gv.sum(lambda x: f[x, y], 12), 12).max()}
    )
    script = (
        "from gpuvision.apps.meltpool import monitor\n"
        "print(monitor.compile((9, 9), 'uint8', backend='reference').trace.hash)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "7"}
    )
    assert (
        printed.decode().strip() == meltpool.monitor.compile((9, 9), "uint8", backend="reference").trace.hash
    )


def test_a_job_keeps_its_first_trace(tmp_path):
    camera = Camera()
    program = gv.pipeline(camera.count).compile((12, 20), "uint8", backend="reference")
    np.save(tmp_path / "in.npy", FRAMES)
    run_to_file(
        program,
        gv.open(tmp_path / "in.npy"),
        output=tmp_path / "a.csv",
        progress=lambda *_: setattr(camera, "level", camera.level + 50),
    )
    assert np.genfromtxt(tmp_path / "a.csv", delimiter=",", skip_header=1)[:, 2].tolist() == count_above(60)
    assert program.run(FRAMES)["count"].tolist() == count_above(camera.level)


def test_a_stream_keeps_its_first_trace():
    camera = Camera()
    with gv.pipeline(camera.count).compile((12, 20), "uint8", backend="reference").stream() as live:
        camera.level = 200
        live.set()
        live.push(FRAMES)
    assert live.poll()["count"].tolist() == count_above(60)


def test_a_ladder_keeps_its_first_trace_and_its_best_program_then_follows(emulator):
    camera, frames = Camera(), FRAMES[:2]

    def check(frame):
        camera.level = 200
        return {"count": (frame > 60).sum()}

    ladder = gv.optimize(gv.pipeline(camera.count), frames, check=check, backend=emulator, progress=False)
    assert ladder.check is None and all(rung.same for rung in ladder if not rung.reason)
    assert ladder.best.run(frames)["count"].tolist() == count_above(200, frames)


def test_pickling_leaves_the_function_as_it_was():
    cropped = meltpool.features.cropped(left=0, top=0, right=9, bottom=9)
    assert pickle.loads(pickle.dumps(cropped)).name == cropped.name
    pickle.dumps(meltpool.features)
    assert meltpool.features.function.__qualname__ == "features"

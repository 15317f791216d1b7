"""`run`, programs, parameters, results and saved plans."""

import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import ipywidgets
import numpy as np
import pandas as pd
import pytest

import gpuvision as gv
from gpuvision.backends import runners
from gpuvision.backends.common.frames import Frames
from gpuvision.backends.cuda.emulator import Emulator
from gpuvision.backends.cuda.emulator.stream import EmulatedStream
from tests.conftest import ROOT
from tests.support import assert_same, random_frames, sparks

FRAMES = random_frames(0, 9, (12, 20))
EXPECTED = sparks.run(FRAMES, backend="reference")
GAIN = 1


class OnlyDlpack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def read_only(frames):
    frames = frames.copy()
    frames.flags.writeable = False
    return frames


LAYOUTS = {
    "Fortran order": np.asfortranarray,
    "strided": lambda frames: np.repeat(frames, 2, axis=2)[:, :, ::2],
    "reversed": lambda frames: frames[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": read_only,
    "a list": list,
    "DLPack": OnlyDlpack,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_memory_layout(backend, layout):
    assert_same(sparks.run(LAYOUTS[layout](FRAMES), backend=backend), EXPECTED)


def test_big_endian_and_misaligned_pixels():
    deep = FRAMES.astype(np.uint16)
    misaligned = np.frombuffer(b"\0" + deep.tobytes(), np.uint16, offset=1).reshape(deep.shape)
    for frames in (deep.astype(">u2"), misaligned):
        assert_same(sparks.run(frames, backend="cpu"), EXPECTED)


def test_frames_on_the_device_are_not_uploaded(emulator, monkeypatch):
    on_host, uploads, copy, allocate_host = [], [], EmulatedStream.copy, Emulator.allocate_host

    def noted(stream, target, source, width, rows=1, pitches=(0, 0)):
        if any(0 <= source - host.address < host.array.nbytes for host in on_host):
            uploads.append(width * rows)
        copy(stream, target, source, width, rows, pitches)

    monkeypatch.setattr(EmulatedStream, "copy", noted)
    monkeypatch.setattr(
        Emulator, "allocate_host", lambda *arguments: on_host.append(allocate_host(*arguments)) or on_host[-1]
    )
    on_device = Frames(np.asfortranarray(FRAMES))
    on_device.is_on_gpu = True
    assert_same(gv.pipeline(sparks.function).run(on_device, backend=emulator), EXPECTED)
    assert max(uploads) < FRAMES[0].nbytes


def test_cupy_arrays(request):
    if not runners.has_gpu():
        pytest.skip("no GPU")
    import cupy

    assert_same(sparks.run(cupy.asarray(FRAMES[::-1])[::-1]), EXPECTED)


@pytest.mark.parametrize(("batch", "threads"), [(1, 3), (2, 1), (4, 2)])
def test_batches_and_threads_change_nothing(compiled_backend, batch, threads):
    frames = np.concatenate(
        [FRAMES, random_frames(1, 1, (12, 20)) * 0 + 255 * (np.indices((12, 20)) % 2).all(0), FRAMES]
    )
    frames = frames.astype(np.uint8)
    program = sparks.compile((12, 20), "uint8", backend=compiled_backend, batch=batch, threads=threads)
    assert_same(program.run(frames), sparks.run(frames, backend="reference"))


def test_one_program_serves_several_threads(compiled_backend):
    levels = [10, 60, 110, 160] * 3
    with ThreadPoolExecutor(4) as pool:
        results = list(
            pool.map(lambda level: sparks.run(FRAMES, level=level, backend=compiled_backend), levels)
        )
    for level, result in zip(levels, results, strict=True):
        assert_same(result, sparks.run(FRAMES, level=level, backend="reference"))


def test_the_result_names_its_back_end():
    assert sparks.run(FRAMES).backend == "cpu"


def test_parameters_change_without_a_recompile(monkeypatch):
    pipeline = gv.pipeline(sparks.function)
    pipeline.run(FRAMES, backend="cpu")
    monkeypatch.setattr(runners, "build", None)
    result = pipeline.run(FRAMES, level=np.uint8(150), backend="cpu")
    monkeypatch.undo()
    assert_same(result, sparks.run(FRAMES, level=150, backend="reference"))


def test_compiling_again_with_another_value_builds_nothing(monkeypatch):
    sparks.compile((12, 20), "uint8", backend="cpu")
    monkeypatch.setattr(runners, "build", None)
    assert sparks.compile((12, 20), "uint8", backend="cpu", level=150).parameters == {"level": 150}


def test_an_array_parameter_changed_in_place_is_noticed():
    dark = np.zeros((12, 20), np.uint8)
    total = gv.pipeline(lambda frame, dark=dark: {"sum": (frame - dark).sum()})
    before = total.run(FRAMES, backend="reference")["sum"]
    dark += 1
    np.testing.assert_array_equal(total.run(FRAMES, backend="reference")["sum"], before - dark.size)


def test_a_changed_global_is_noticed(monkeypatch):
    def helper(frame):
        return frame.sum() * GAIN

    scaled = gv.pipeline(lambda frame: {"sum": helper(frame)})
    before = scaled.run(FRAMES, backend="reference")["sum"]
    monkeypatch.setitem(globals(), "GAIN", 3)
    np.testing.assert_array_equal(scaled.run(FRAMES, backend="reference")["sum"], 3 * before)


def test_changing_a_frozen_parameter_falls_back(compiled_backend):
    program = sparks.compile((12, 20), "uint8", backend=compiled_backend, stage="specialize")
    assert program.plan.frozen == {"level": 60}
    assert_same(program.run(FRAMES, level=120), sparks.run(FRAMES, level=120, backend="reference"))
    assert_same(program.run(FRAMES), EXPECTED)


def test_two_recordings_and_a_pipeline_inside_another(backend):
    pair = gv.pipeline(lambda left, right: {"more": sparks(left)["count"] - sparks(right, 200)["count"]})
    expected = EXPECTED["count"] - sparks.run(FRAMES[::-1], level=200, backend="reference")["count"]
    np.testing.assert_array_equal(pair.run(FRAMES, FRAMES[::-1], backend=backend)["more"], expected)


def test_names_never_become_code(backend):
    names = [
        "x = 1; import os",
        "*/ int",
        "for",
        "__syncthreads",
        "",
        "größe 面积",
        "1st",
        "a\nb",
        '"""',
        "INFINITE",
        "x" * 999,
    ]

    def pipeline(int, float=1, count=2, ñ=3):
        doubled = gv.map(lambda y, x: int[y, x] * count, int.shape, name="*/ #error\n")
        return {name: doubled.sum() + place * float + ñ for place, name in enumerate(names)}

    result = gv.pipeline(pipeline).run(FRAMES, backend=backend)
    assert [result[name][0] for name in names] == [
        2 * FRAMES[0].sum() + place + 3 for place in range(len(names))
    ]


def test_results_as_pandas():
    table, rows = EXPECTED.to_pandas(), EXPECTED.to_pandas(rows_of="each_area")
    assert list(table) == ["count", "area", "x", "each_area"]
    assert (
        table["each_area"][2].tolist()
        == rows.loc[rows.frame == 2, "each_area"].tolist()
        == EXPECTED["each_area"][2].tolist()
    )
    assert [areas.tolist() for areas in EXPECTED["each_area"][::-4]] == [
        EXPECTED["each_area"][i].tolist() for i in (8, 4, 0)
    ]


def test_memory_does_not_grow_with_the_frames_and_2_to_the_31_pixels_work():
    program = gv.pipeline(lambda frame: {"corner": frame[999, 999]}).compile(
        (1000, 1000), "uint8", backend="cpu", threads=1
    )
    frames = np.zeros((2200, 1000, 1000), np.uint8)  # its pages are never touched
    frames[-1, -1, -1] = 7
    tracemalloc.start()
    result = program.run(frames)
    program.run(frames[:300, ::-1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result["corner"].sum(), result["corner"][-1]) == (7, 7)
    assert peak < 20e6


def test_a_second_process_compiles_nothing(tmp_path):
    script = (
        "import llvmlite.binding, sys, numpy as np, gpuvision as gv\n"
        "if sys.argv[1] == 'second': llvmlite.binding.TargetMachine.emit_object = None\n"
        "count = gv.pipeline(lambda frame: {'n': gv.regions(frame > 0).count()})\n"
        "print(count.run(np.eye(3, dtype='uint8')[None], backend='cpu')['n'])"
    )
    for which in ("first", "second"):
        environment = os.environ | {"GPUVISION_CACHE": str(tmp_path), "PYTHONHASHSEED": str(len(which))}
        done = subprocess.run(
            [sys.executable, "-c", script, which], env=environment, cwd=ROOT, capture_output=True
        )
        assert done.stdout.strip() == b"[1]", done.stderr


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_run_at_the_next_batch(threads):
    class Endless:
        shape, dtype, reads = (10**7, 12, 20), np.uint8, 0
        __len__ = lambda self: self.shape[0]  # noqa: E731

        def __getitem__(self, key):
            self.reads += 1
            if self.reads == 3:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            return np.zeros((key.stop - key.start, 12, 20), np.uint8)

    frames = Endless()
    with pytest.raises(KeyboardInterrupt):
        sparks.run(frames, backend="cpu", threads=threads)
    assert frames.reads < 100
    assert_same(sparks.run(FRAMES, backend="cpu", threads=threads), EXPECTED)


class TestSavedPlans:
    def test_round_trip(self, tmp_path):
        @gv.pipeline
        def corrected(frame, level=np.nan, dark=None, box: gv.Const = (1, 9)):
            return {"count": ((frame - dark)[slice(*box)] > level).sum()}

        parameters = {"level": -np.inf, "dark": FRAMES[2] / np.float32(3), "box": (2, 5)}
        program = corrected.compile((12, 20), "uint8", backend="cpu", stage="fuse", batch=3, **parameters)
        program.save(tmp_path / "plan.json")
        json.loads((tmp_path / "plan.json").read_text(), parse_constant=pytest.fail)
        loaded = corrected.load(tmp_path / "plan.json")
        assert (loaded.spec, loaded.source, loaded.plan.batch) == (program.spec, program.source, 3)
        np.testing.assert_equal(loaded.parameters, parameters)

    def test_a_version_1_file_opens(self):
        program = sparks.load(ROOT / "tests" / "stored" / "plan-v1.json")
        assert (program.plan.batch, program.plan.frozen, program.spec.deadline_us) == (
            4,
            {"level": 90},
            200,
        )
        assert_same(program.run(FRAMES), sparks.run(FRAMES, level=90, backend="reference"))

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ({"version": 99}, "Upgrade gpuvision"),
            ({"format": "other"}, "not a saved plan"),
            ({"pipeline": "other"}, "a plan for 'other'"),
            ({"stages": ["baseline", "magic"]}, "no stage 'magic'"),
            ({"batch": -1}, "batch is a whole number"),
            ({"frames": [{"shape": [3]}]}, "not a saved plan"),
            ({"version": "1"}, "'version' is \"1\", not a whole number"),
            ({"parameters": {"level": None}}, '"level": null'),
            ({"parameters": {"level": "90"}}, '"level": "90"'),
            ({"parameters": {"level": {"dtype": "x", "array": [1]}}}, "'level'"),
            ({"parameters": {"level": {"a": 1}}}, "level"),
            ({"parameters": {"levle": 1}}, "levle"),
            ({"deadline_us": -1}, "deadline_us"),
        ],
    )
    def test_bad_files(self, tmp_path, change, message):
        document = json.loads((ROOT / "tests" / "stored" / "plan-v1.json").read_text())
        (tmp_path / "plan.json").write_text(json.dumps(document | change))
        with pytest.raises(ValueError, match=message):
            sparks.load(tmp_path / "plan.json")

    def test_a_value_of_the_wrong_type_is_named(self, tmp_path):
        document = json.loads((ROOT / "tests" / "stored" / "plan-v1.json").read_text())
        for key, right in document.items():
            for wrong in (True, "4", 1.5, [[]], {"a": None}):
                if type(wrong) is not type(right):
                    (tmp_path / "plan.json").write_text(json.dumps(document | {key: wrong}))
                    with pytest.raises(ValueError, match=f"its '{key}' is"):
                        sparks.load(tmp_path / "plan.json")


@dataclass
class Camera:
    level: int
    dark: np.ndarray

    def count(self, frame):
        return {"count": (frame - self.dark > self.twice_the_level / 2).sum()}

    @property
    def twice_the_level(self):
        return 2 * self.level


def scaled(frame):
    return {"count": frame.sum() * GAIN}


def ways_to_read_from_outside():
    """Each is a pipeline, its parameters, and a change that it must notice."""
    camera, config, steps = Camera(60, np.zeros((40, 40), np.uint8)), ModuleType("config"), [scaled]
    plain, config.LEVEL = SimpleNamespace(inner=SimpleNamespace(level=60)), 60

    def more_gain():
        globals()["GAIN"] += 1

    def with_object(frame, given: gv.Const = None):
        return given(frame) if callable(given) else given.count(frame)

    yield lambda frame: {"count": (frame > config.LEVEL).sum()}, {}, lambda: setattr(config, "LEVEL", 200)
    yield (
        lambda frame: {"count": (frame > plain.inner.level).sum()},
        {},
        lambda: setattr(plain.inner, "level", 200),
    )
    yield camera.count, {}, lambda: setattr(camera, "level", 100)
    yield lambda frame: steps[0](frame), {}, more_gain
    yield with_object, {"given": scaled}, more_gain
    yield with_object, {"given": camera}, lambda: camera.dark[10:30, 10:30].fill(200)


def test_every_way_of_reading_from_outside_is_noticed(monkeypatch):
    monkeypatch.setitem(globals(), "GAIN", 1)
    frames = random_frames(0, 1, (40, 40))
    for function, parameters, change in ways_to_read_from_outside():
        pipeline = gv.pipeline(function).using(**parameters)
        before = pipeline.run(frames, backend="reference")["count"]
        change()
        fresh = gv.pipeline(function).run(frames, backend="reference", **parameters)["count"]
        assert before != pipeline.run(frames, backend="reference")["count"] == fresh


def test_a_program_gives_one_answer_after_a_global_changes(monkeypatch):
    program = gv.pipeline(lambda frame, k=0: scaled(frame + k)).compile(
        (12, 20), "uint8", backend="reference"
    )
    monkeypatch.setitem(globals(), "GAIN", 5)
    assert program.run(FRAMES[:1])["count"] == program.run(FRAMES[:1], k=0)["count"] == 5 * FRAMES[0].sum()


def test_a_tuple_parameter_indexes_one_pixel():
    probe = gv.pipeline(lambda frame, at=(2, 9): {"pixel": frame[at], "y": at[0]})
    np.testing.assert_array_equal(probe.run(FRAMES, at=(3, 7), backend="reference")["pixel"], FRAMES[:, 3, 7])


def test_a_name_never_means_both_an_option_and_a_parameter():
    clashing = gv.pipeline(lambda frame, drop=3, tune=1: {"sum": frame.sum() * drop * tune})
    with pytest.raises(TypeError, match=r"using\(tune=\.\.\.\)"):
        clashing.compile((12, 20), "uint8", tune=0)
    with pytest.raises(TypeError, match="both an option of stream"):
        clashing.compile((12, 20), "uint8", backend="reference").stream(drop=0)
    with clashing.using(drop=2).compile((12, 20), "uint8", backend="reference").stream(drop=True) as live:
        live.push(FRAMES[0])
    assert live.poll()["sum"] == 2 * FRAMES[0].sum()


def test_pipelines_and_programs_can_be_pickled():
    for sent in (sparks.using(level=90), sparks.compile((12, 20), "uint8", backend="cpu", level=90)):
        assert_same(
            pickle.loads(pickle.dumps(sent)).run(FRAMES), sparks.run(FRAMES, level=90, backend="reference")
        )


def test_widgets_tables_and_defaults_that_a_pipeline_reads_are_watched():
    slider, table, options = ipywidgets.IntSlider(1), pd.DataFrame({"level": [1]}), {"level": 1}

    def helper(options=options):
        return options["level"]

    @gv.pipeline
    def total(frame):
        return {"total": frame[0, 0] + slider.value + int(table.iloc[0]["level"]) + helper()}

    def now():
        return total.run(np.zeros((1, 2, 2), np.uint8), backend="reference")["total"][0]

    assert now() == 3
    slider.value = 10
    assert now() == 12
    table.loc[0, "level"] = 100
    assert now() == 111
    options["level"] = 1000
    assert now() == 1110

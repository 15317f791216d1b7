"""The shape of the package, its commands, and `make gpu`."""

import ast
import inspect
import json
import re
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter

import pytest
from typer.testing import CliRunner

import gpuvision as gv
from benchmarks.gpu import __main__ as make_gpu
from gpuvision.cli import app
from gpuvision.measure import recorded
from tests.conftest import ROOT

# Lowest first. A module may import from its own layer and from those before it.
LAYERS = [
    *("errors", "graph", "language", "translator", "kernels", "passes", "lower", "workflow"),
    *("backends", "measure", "io", "run", "ladder"),
    *("__init__", "apps", "jobs", "lab", "cli", "__main__"),
]
SOURCES = sorted((ROOT / "gpuvision").rglob("*.py"))


def imports_of(path):
    """All of them: those for types and those inside functions too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, path
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def file_of(name):
    """The source that a dotted name comes from."""
    place = ROOT.joinpath(*name.split("."))
    candidates = place.with_suffix(".py"), place / "__init__.py"
    return next((path for path in candidates if path in SOURCES), None) or file_of(name.rpartition(".")[0])


def folder_at(depth):
    """A file's folder, cut off at this depth. Each of the package's own few files counts as a folder."""
    return lambda parts: parts[:-1][:depth] or parts


@pytest.mark.parametrize("unit", [tuple, *map(folder_at, (1, 2, 3))], ids=["files", "1", "2", "3"])
def test_there_is_no_circle_of_imports(unit):
    needs = defaultdict(set)
    for path in SOURCES:
        for name in (name for name in imports_of(path) if name.split(".")[0] == "gpuvision"):
            one, other = (unit(p.relative_to(ROOT / "gpuvision").parts) for p in (path, file_of(name)))
            if one != other and not one[0] == other[0] == "language":
                needs[one].add(other)
    assert len(list(TopologicalSorter(needs).static_order())) >= len(LAYERS)  # a CycleError names the circle


def layer_of(path):
    return path.relative_to(ROOT / "gpuvision").parts[0].removesuffix(".py")


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: str(path.relative_to(ROOT)))
def test_imports_run_one_way(path):
    layer = layer_of(path)
    for name in imports_of(path):
        package, part, *_ = [*name.split("."), "__init__"]
        if package == "gpuvision":
            part = part if part in LAYERS else "__init__"
            assert LAYERS.index(part) <= LAYERS.index(layer), name
            assert layer != "apps" or part in ("__init__", "apps"), name
        assert package != "cupy" or path.name == "device.py"
        assert package not in ("matplotlib", "ipywidgets") or layer == "lab"
        assert package not in ("cv2", "skimage", "mahotas", "pims", "halide")


def test_back_ends_know_no_stage():
    for path in (path for path in SOURCES if layer_of(path) == "backends"):
        assert not re.search(r"\.stages\b|\.skipped\b", path.read_text(encoding="utf-8")), path


def test_importing_loads_nothing_heavy():
    script = (
        "import sys, gpuvision; print(*{'numba', 'scipy', 'pandas', 'cupy', 'matplotlib'} & set(sys.modules))"
    )
    assert (
        subprocess.run(
            [sys.executable, "-c", script], cwd=ROOT, capture_output=True, check=True
        ).stdout.strip()
        == b""
    )


def test_info():
    result = CliRunner().invoke(app, ["info"])
    assert re.search(r"cpu +yes", result.output) and re.search(r"cuda +(yes|no .*backend=)", result.output)


def test_demo(emulator):
    output = CliRunner().invoke(app, ["demo", "--backend", emulator]).stdout
    assert "simulated" in output and "DIFFERS" not in output and re.search(r"fuse .* same", output)


class TestMakeGpu:
    def test_a_rehearsal_passes_and_records_no_time(self, emulator, tmp_path, capfd):
        assert make_gpu.main(["--backend", emulator, "--out", str(tmp_path)]) == 0
        assert capfd.readouterr().out.count("passed") == len(make_gpu.STEPS) - 1
        assert not list(tmp_path.iterdir())

    def test_a_failing_step_does_not_stop_the_rest(self, monkeypatch, capfd):
        steps = {
            "crashes": ("import os; os.abort()", 30),
            "hangs": ("while True: pass", 1),
            "works": ("", 30),
        }
        commands = [(name, [sys.executable, "-c", script], limit) for name, (script, limit) in steps.items()]
        monkeypatch.setattr(make_gpu, "commands", lambda *_: commands)
        assert make_gpu.main(["--backend", "emulator"]) == 1
        assert capfd.readouterr().out.endswith("FAILED  crashes\nFAILED  hangs\npassed  works\n")

    def test_timings_carry_the_device_and_go_stale(self, tmp_path):
        ladder = {"stages": [{"name": "fuse", "costs": {"kernel_hash": "abc"}}]}
        (tmp_path / "step.json").write_text(json.dumps({"ladders": {"features": ladder}, "figures": {}}))
        make_gpu.record(tmp_path, "Some GPU/80GB", tmp_path / "out")
        (run,) = recorded.recorded_runs(tmp_path / "out")
        assert [path.name for path in (tmp_path / "out").iterdir()] == ["some-gpu-80gb.json"]
        assert run.device == "Some GPU/80GB"
        assert [run.is_stale("features", "fuse", kernel_hash) for kernel_hash in ("abc", "def")] == [
            False,
            True,
        ]


def test_every_operation_has_a_row_in_the_benchmark():
    pytest.importorskip("cv2", reason="needs OpenCV")
    from benchmarks.operations import GROUPS

    timed = {name for group in GROUPS for row in group("uint8", 100) for name in row.ops.split()}
    functions = {
        name for name, f in vars(gv).items() if inspect.isfunction(f) and ".language." in f.__module__
    }
    methods = {f".{name}" for kind in (gv.Value, gv.Table) for name in vars(kind) if not name.startswith("_")}
    no_work = {".of", ".dtype", ".ndim", ".size", ".origin", ".shape", ".column_names", ".of_regions"}
    no_work |= {".is_weak", ".position", ".copy", ".varies_in_loop", ".settled", ".stored", ".read"}
    operators = {*"+ - * / // % ** << >> & | ^ ~ > >= < <= == != []".split()}  # noqa: SIM905
    assert (functions | methods | operators) - no_work - timed == set()

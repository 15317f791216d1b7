"""With no NVRTC, as on a Mac, the course shows register counts that were recorded, and says so."""

import ast
import json
import sys
from dataclasses import astuple
from itertools import islice

import pytest

import gpuvision as gv
from gpuvision import lab
from gpuvision.apps import meltpool, particles, pyramids
from gpuvision.backends import runners
from gpuvision.backends.cuda import nvrtc
from gpuvision.ladder import table
from gpuvision.lower.lowering import lower
from gpuvision.measure import registers
from gpuvision.measure.costs import count_costs
from scripts import record_registers
from tests.conftest import ROOT

AGAIN = "Run python scripts/record_registers.py, and commit data/registers.json."
OURS = {"smoothing": particles.GAUSSIAN, "measure_shape": True, "dark": 4, "flat": 0.9}


@pytest.fixture
def no_nvrtc(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    monkeypatch.setattr(runners, "has_gpu", lambda: False)
    nvrtc.version.cache_clear()


@pytest.fixture
def outdated(no_nvrtc, monkeypatch):
    earlier = {setting: entry | {"code": "older"} for setting, entry in registers.recorded().items()}
    monkeypatch.setattr(registers, "recorded", lambda: earlier)


def fused(pipeline):
    return count_costs(pipeline.plan((100, 100), "uint8", target="cuda", stage="fuse"))


def test_no_recorded_count_is_stale(no_nvrtc):
    settings = set()
    for plan, architectures in record_registers.wanted():
        settings.add(setting := registers.setting_of(plan))
        assert setting in registers.recorded(), AGAIN
        lowered = lower(plan)
        assert registers.count_registers(lowered, architectures[0])[1] == "recorded", AGAIN
        assert all(f"sm_{each}" in registers.recorded()[setting] for each in architectures), AGAIN
    assert settings == set(registers.recorded()), AGAIN


def test_recorded_counts_are_the_compilers(compiler):
    (plan,) = islice(record_registers.denoisers(), 19, 20)
    compiled, origin = registers.count_registers(lower(plan), 75)
    entry = registers.recorded()[registers.setting_of(plan)]
    assert origin == "compiled" and len(compiled) > 5
    # Another version of NVRTC may choose other registers, but the source fixes the shared memory.
    compared = slice(None) if entry["nvrtc"] == compiler.version() else slice(2, None)
    assert [each[compared] for each in entry["sm_75"]] == [
        list(astuple(each))[compared] for each in compiled.values()
    ]


@pytest.mark.parametrize("number", [0, 2, 3, 4, 5, 7])
def test_the_lessons_own_pipeline_is_recorded(no_nvrtc, number):
    (path,) = ROOT.glob(f"notebooks/{number:02}-*.ipynb")
    cells = ["".join(cell["source"]) for cell in json.loads(path.read_bytes())["cells"]]
    (cell, *_) = (cell for cell in cells if "def find_pool" in cell)
    functions = [node for node in ast.parse(cell).body if isinstance(node, ast.FunctionDef)]
    exec(compile(ast.Module(functions, []), path.name, "exec"), names := {"gv": gv, "bright": 80})
    assert fused(names["find_pool"]).origin == "recorded", "Copy it to scripts/record_registers.py."


def test_an_edited_pipeline_has_stale_counts(no_nvrtc):
    @gv.pipeline
    def edited(frame, level=80):
        blobs = gv.regions(gv.gaussian(frame, 5) > level)
        pool = blobs.largest()
        return {"area": pool.area, "x": pool.x, "y": pool.y, "count": blobs.count()}

    recorded = fused(record_registers.find_pool)
    assert recorded.registers_shown == f"{recorded.registers} (recorded)"
    assert fused(edited).registers_shown == f"{recorded.registers} (stale)"


def test_a_comment_changes_no_hash_and_a_number_does():
    hashes = [registers.code_of(source) for source in ("a = 1;", "a  =  1;  // why\n", "a = 2;")]
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize(("state", "label"), [("no_nvrtc", "recorded on another"), ("outdated", "are stale")])
def test_wherever_a_count_is_shown_it_is_labelled(request, monkeypatch, state, label):
    request.getfixturevalue(state)
    headings = []
    for module in ("occupancy", "switchboard"):
        monkeypatch.setattr(f"gpuvision.lab.{module}.add_heading", lambda _, text: headings.append(text))
    waves = lab.waves(pyramids.denoise.using(sigma_color=20.0))
    lab.switches(particles.survey, (100, 100), "uint8", **OURS)
    frames = meltpool.simulate(4)
    report = gv.specialization(particles.survey, frames, backend="cpu", **OURS)
    ladder = gv.optimize(record_registers.find_pool, frames, backend="cpu", stage="baseline")
    shown = [*headings, repr(waves.model), repr(report), " ".join(table.notes(ladder))]
    assert len(shown) == 5 and all(label in text for text in shown)


def test_a_mac_is_not_told_to_install_what_it_cannot(no_nvrtc, monkeypatch):
    plan = pyramids.denoise.plan((300, 500), "uint8", target="cuda")
    monkeypatch.setattr(sys, "platform", "darwin")
    assert count_costs(plan).registers is None
    with pytest.raises(gv.BackendUnavailable, match=r"none for macOS.*only for the course") as refusal:
        gv.wave_model(plan, "T4")
    assert "pip" not in str(refusal.value)


def test_a_setting_does_not_follow_the_value_that_its_plan_was_first_made_for():
    def setting(stage, level):
        find_pool = gv.pipeline(record_registers.find_pool.function)
        return registers.setting_of(find_pool.plan((9, 9), "uint8", target="cuda", stage=stage, level=level))

    assert setting("prune", 80) == setting("prune", 90)
    assert setting("fuse", 80) != setting("fuse", 90)

"""Runs to a file, as release 0.1.0 wrote them: one finished, and one stopped after its first 16 frames."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import gpuvision as gv
from gpuvision.jobs import run_to_file
from tests.conftest import ROOT

STORED = ROOT / "tests" / "stored" / "run-v1"
FRAMES = np.load(STORED / "frames.npy")


@gv.pipeline
def sparks(frame, level=200):
    return {"lit": (frame > level).sum(), "each_area": gv.regions(frame > level).area, "mask": frame > level}


def run(folder, name):
    return run_to_file(
        sparks.compile((4, 6), "uint8"), gv.open(STORED / "frames.npy", fps=1000), output=folder / name
    )


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_today_s_files_have_the_same_form(tmp_path):
    *tables, description = run(tmp_path, "whole.csv")
    for path in tables:
        assert path.read_bytes() == (STORED / path.name).read_bytes()
    now, before = (json.loads(path.read_bytes()) for path in (description, STORED / description.name))
    assert list(now) == list(before)
    assert {key for key in now if now[key] != before[key]} <= {"gpuvision", "code", "recordings"}
    assert list(now["recordings"][0]) == list(before["recordings"][0])


@pytest.mark.parametrize("name", ["whole.csv", "cut.parquet"])
def test_another_release_s_run_is_refused_with_advice_that_can_work_and_stays_whole(name, tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "copy")
    before = contents(folder)
    with pytest.raises(FileExistsError, match=r"gpuvision 0\.1\.0, not .*hoose another output") as refusal:
        run(folder, name)
    assert "Repeat" not in str(refusal.value) and contents(folder) == before
    rows = pd.read_parquet(folder / "cut.parquet.unfinished" / "cut.parts")
    assert rows.lit.tolist() == (FRAMES[:16] > 200).sum((1, 2)).tolist()

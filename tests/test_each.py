"""Many recordings to one table."""

import json
import os
import threading

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gpuvision as gv
from gpuvision.backends import runners
from gpuvision.cli import app
from gpuvision.jobs import each, run_each
from tests.cameras import write_cine
from tests.support import random_frames

SHAPES = {"shot1": (6, 9), "shot2": (8, 7), "shot10": (6, 9)}
FRAMES = {name: random_frames(len(name) + shape[0], 9, shape) for name, shape in SHAPES.items()}
SOURCE = """
import gpuvision as gv

@gv.pipeline
def sparks(frame, level=60):
    mask = frame > level
    return {"lit": mask.sum(), "profile": mask.sum(axis=0), "area": gv.regions(mask).area, "mask": mask}

class Tally:
    seen = 0
    def __call__(self, frame):
        self.seen += 1
        return self.seen

tally = Tally()
counted = gv.pipeline(lambda frame: {"seen": gv.call(tally, frame, shape=(), dtype="int64")})
"""
lit = gv.pipeline(lambda frame, level=60: {"lit": (frame > level).sum()})


@pytest.fixture(autouse=True)
def shots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shots").mkdir()
    (tmp_path / "mine.py").write_text(SOURCE)
    for name, frames in FRAMES.items():
        write_cine(tmp_path / "shots" / f"{name}.cine", frames, 8)


@pytest.fixture
def runs(monkeypatch):
    """The recordings whose frames were run."""
    names, run_to_file = [], each.run_to_file

    def noting(program, recording, **options):
        def progress(done, total):
            names.extend([recording.path.stem] * (done == 0))

        return run_to_file(program, recording, progress=progress, **options)

    monkeypatch.setattr(each, "run_to_file", noting)
    return names


def command(*arguments, pipeline="sparks", output="all.csv"):
    return CliRunner().invoke(app, ["run", f"mine.py:{pipeline}", "--each", *arguments, "-o", output, "-q"])


def read(name):
    return pd.read_csv(name) if name.endswith(".csv") else pd.read_parquet(name)


def assert_holds(table, names, level=60):
    assert table.recording.tolist() == [f"shots/{name}.cine" for name in names for _ in range(9)]
    assert table.frame.tolist() == [*range(9)] * len(names)
    assert table.lit.tolist() == [int((frame > level).sum()) for name in names for frame in FRAMES[name]]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_one_table_in_natural_order_with_one_compile_for_each_size(suffix, monkeypatch, tmp_path):
    built, build = [], runners.build
    monkeypatch.setattr(runners, "build", lambda plan, *rest: built.append(plan) or build(plan, *rest))
    done = command("shots/*.cine", "-p", "level=90", output=f"all.{suffix}")
    assert done.stdout.split() == [f"all.{suffix}", f"all.area.{suffix}", f"all.{suffix}.json"]
    assert len(built) == 2
    table, regions = read(f"all.{suffix}"), read(f"all.area.{suffix}")
    assert_holds(table, SHAPES, level=90)
    assert list(table)[:4] == ["recording", "frame", "time_s", "lit"]
    assert table["profile[8]"].isna().tolist() == [False] * 9 + [True] * 9 + [False] * 9
    assert regions.groupby("recording").area.sum().equals(table.groupby("recording").lit.sum().rename("area"))
    (mask,) = tmp_path.glob(f"all.{suffix}.each/shot2_*.mask.npy")
    np.testing.assert_array_equal(np.load(mask), FRAMES["shot2"] > 90)


def test_a_bad_file_is_named_the_others_finish_and_a_repeat_does_what_is_left(tmp_path, runs):
    bad = tmp_path / "shots" / "shot2.cine"
    whole = bad.read_bytes()
    bad.write_bytes(whole[:-100])
    done = command("shots/*.cine")
    assert done.exit_code == 1 and "1 of 3 recordings failed" in done.stderr
    assert "shots/shot2.cine: " in done.stderr
    assert_holds(read("all.csv"), ["shot1", "shot10"])

    bad.write_bytes(whole)
    assert command(*(f"shots/{name}.cine" for name in SHAPES)).exit_code == 0  # as a shell expands it
    assert_holds(read("all.csv"), SHAPES)
    written = os.stat("all.csv").st_ino
    assert command("shots/*.cine").exit_code == 0
    assert runs == ["shot1", "shot10", "shot2"] and os.stat("all.csv").st_ino == written


def test_a_recording_that_has_changed_is_run_again(tmp_path, runs):
    run_each(lit, "shots/*.cine", output="all.csv")
    path = write_cine(tmp_path / "shots" / "shot1.cine", 0 * FRAMES["shot1"], 8)
    os.utime(path, (0, 0))
    run_each(lit, "shots/*.cine", output="all.csv")
    assert runs == [*SHAPES, "shot1"] and read("all.csv").lit[:9].tolist() == [0] * 9


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"pipeline": lit.using(level=90)}, "level=60, not 90"),
        ({"pattern": "shots/shot1.cine"}, "has rows of shots/shot2.cine"),
        ({"edit": "a note\n"}, "has been edited"),
    ],
)
def test_no_table_mixes_settings_or_loses_rows(change, cause, tmp_path):
    run_each(lit, "shots/*.cine", output="all.csv")
    with open("all.csv", "a") as table:
        table.write(change.get("edit", ""))
    before = (tmp_path / "all.csv").read_bytes()
    with pytest.raises(FileExistsError, match=cause):
        run_each(change.get("pipeline", lit), change.get("pattern", "shots/*.cine"), output="all.csv")
    assert (tmp_path / "all.csv").read_bytes() == before


def test_an_interruption_as_the_table_is_replaced_loses_nothing(monkeypatch):
    run_each(lit, "shots/shot1.cine", output="all.csv")
    replace = os.replace
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            "pathlib.Path.replace", lambda old, new: 1 / 0 if str(new) == "all.csv" else replace(old, new)
        )
        run_each(lit, "shots/*.cine", output="all.csv")
    run_each(lit, "shots/*.cine", output="all.csv")
    assert_holds(read("all.csv"), SHAPES)


def test_names_stay_text_and_its_own_files_are_no_recordings(tmp_path):
    (folder := tmp_path / "odd").mkdir()
    os.chdir(folder)
    for name in ('=1+1,"x".npy', "größe [1].npy"):
        np.save(name, FRAMES["shot1"])
    for _ in range(2):
        run_each(lit, "*", output="all.csv")
    assert read("all.csv").recording.unique().tolist() == ['\'=1+1,"x".npy', "größe [1].npy"]
    assert list(json.loads((folder / "all.csv.json").read_text())["recordings"])[1] == "größe [1].npy"


def test_its_own_images_and_tables_are_never_recordings():
    np.save("a.npy", FRAMES["shot1"])
    masks = gv.pipeline(lambda frame: {"mask": frame > 60})
    for given in ("**/*.npy", "**/*.npy", ["a.npy", "all.csv", "all.csv.each", "all.csv.json"]):
        run_each(masks, given, output="all.csv")
        assert read("all.csv").recording.tolist() == ["a.npy"] * 9


def test_a_mistyped_parameter_leaves_nothing_in_the_right_one_s_way():
    run_each(lit, "shots/shot2.cine", output="all.csv")
    with pytest.raises(FileExistsError, match="level=60, not 6"):
        run_each(lit.using(level=6), "shots/*.cine", output="all.csv")
    run_each(lit, "shots/*.cine", output="all.csv")
    assert_holds(read("all.csv"), SHAPES)


def test_a_step_that_may_have_changed_unseen_is_run_again(runs):
    lock = threading.Lock()
    hidden = gv.pipeline(
        lambda f: {"lit": gv.call(lambda x: lock and (x > 60).sum(), f, shape=(), dtype="int32")}
    )
    for _ in range(2):
        run_each(hidden, "shots/*.cine", output="all.csv")
    assert runs == [*SHAPES] * 2
    assert_holds(read("all.csv"), SHAPES)


def test_each_recording_may_be_computed_from_its_file():
    masks = gv.pipeline(lambda frame: {"mask": frame > 60})
    run_each(
        lit.using(level=0),
        "shots/*.cine",
        output="all.csv",
        open=lambda n: masks.images(gv.open(n)[:], "mask"),
    )
    assert_holds(read("all.csv"), SHAPES)


def test_a_function_s_state_starts_afresh_for_each_recording():
    assert command("shots/*.cine", pipeline="counted").exit_code == 0
    assert read("all.csv").seen.tolist() == [*range(1, 10)] * 3


def test_with_nothing_to_run_nothing_is_left_behind(tmp_path):
    assert "Nothing matches shots/*.mraw" in command("shots/*.mraw").stderr
    assert "No table was written" in command("mine.py", "missing.cine").stderr
    assert sorted(os.listdir()) == ["mine.py", "shots"]

"""`gpuvision run` and `gpuvision optimize`, as a user types them."""

import json
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

from gpuvision.apps import meltpool
from gpuvision.cli import app
from tests.cameras import write_cine

FRAMES = meltpool.simulate(40).frames
PIPELINES = """
import gpuvision as gv
from neighbour import LEVEL

print("loading")

@gv.pipeline
def bright(frame, level=LEVEL):
    return {"count": (frame > level).sum()}

@gv.pipeline
def between(first, second, *, dark, sides: gv.Const = "both"):
    return {sides: (first - second - dark).sum()}

@gv.pipeline
def moving(frame):
    return {"change": (frame - gv.delay(frame, 3)).sum(), "row": frame[0]}

@gv.pipeline
def broken(frame):
    return {"count": fram.sum()}

def from_model(path):
    return bright.using(level=int(path.read_text()))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my pipelines.py").write_text(PIPELINES)
    Path("neighbour.py").write_text("LEVEL = 60")
    write_cine("a.cine", FRAMES, 8)


def gpuvision(command):
    return CliRunner().invoke(
        app, shlex.split(command.replace("MINE", "'my pipelines.py'")), catch_exceptions=False
    )


def test_a_built_in_runs_with_parameters_and_a_range():
    outcome = gpuvision(
        "run meltpool.features a.cine -o r.parquet -p level=90 --frames 5:30 --backend reference"
    )
    assert (outcome.exit_code, outcome.stdout.split()) == (0, ["r.parquet", "r.parquet.json"])
    assert "25 of 25 frames" in outcome.stderr
    expected = meltpool.features.run(FRAMES[5:30], level=90, backend="reference")
    table = pd.read_parquet("r.parquet")
    assert_array_equal(table["frame"], range(5, 30))
    assert_array_equal(table["length"], expected["length"])


def test_several_recordings_array_parameters_and_bare_pixels():
    FRAMES.tofile("a.bin")
    FRAMES[::-1].tofile("b.bin")
    np.save("dark.npy", FRAMES[0])
    reading = f"--shape {FRAMES.shape[1]}x{FRAMES.shape[2]} --dtype uint8 --fps 10"
    outcome = gpuvision(f"run MINE:between a.bin b.bin -o r.csv -p dark=@dark.npy -p sides=1 -q {reading}")
    assert (outcome.exit_code, outcome.stderr) == (0, "loading\n")
    table = pd.read_csv("r.csv")
    assert_array_equal(table["1"], (FRAMES.astype(int) - FRAMES[::-1] - FRAMES[0]).sum(axis=(1, 2)))
    assert_array_equal(table["time_s"], np.arange(40) / 10)


def test_a_pipeline_may_be_made_from_a_model():
    Path("model.txt").write_text("99")
    assert gpuvision("run MINE:from_model a.cine --model model.txt -o r.csv").exit_code == 0
    assert_array_equal(pd.read_csv("r.csv")["count"], (FRAMES > 99).sum(axis=(1, 2)))


def test_optimize_prints_json_and_saves_a_plan_that_run_takes():
    outcome = gpuvision("optimize MINE:bright a.cine -p level=70 --backend cpu --json --save plan.json")
    ladder = json.loads(outcome.stdout)
    assert (ladder["format"], ladder["pipeline"], ladder["replay_fps"]) == (
        "gpuvision ladder",
        "bright",
        20_000,
    )
    for level, option in [(70, ""), (50, "-p level=50")]:
        assert gpuvision(f"run MINE:bright a.cine --plan plan.json -o {level}.csv {option}").exit_code == 0
        assert_array_equal(pd.read_csv(f"{level}.csv")["count"], (level < FRAMES).sum(axis=(1, 2)))
    np.save("small.npy", FRAMES[:, :9])
    assert (
        "plan.json is for uint8 frames"
        in gpuvision("run MINE:bright small.npy --plan plan.json -o r.csv").stderr
    )


def test_optimize_prints_the_ladder(emulator):
    outcome = gpuvision("optimize MINE:bright a.cine --frames :2 --backend emulator -q")
    assert outcome.exit_code == 0
    assert "baseline" in outcome.stdout and "fuse" in outcome.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("meltpool.feature a.cine", "Choose from meltpool.features, "),
        ("sparks a.cine", "meltpool.monitor"),
        ("meltpool.predictor a.cine", "Give its file with --model"),
        ("meltpool.features a.cine --model a.cine", "takes no model"),
        ("meltpool.features deep.npy", "Pass -p level=... and -p spatter_level=..."),
        ("absent.py:f a.cine", "absent.py does not exist"),
        ("MINE a.cine", "Choose from my pipelines.py:bright"),
        ("MINE:from_model a.cine", "Put @gv.pipeline above"),
        ("MINE:broken a.cine", "my pipelines.py, line 21: NameError: name 'fram'"),
        ("MINE:bright a.cine -p levl=1", "Did you mean level?"),
        ("MINE:bright a.cine -p level", "name=value"),
        ("MINE:bright a.cine -p level=80,5", "level=80,5 is not a number"),
        ("MINE:bright a.cine -p level=[1,print(2)]", "is not a list of numbers"),
        ("MINE:bright a.cine -p level=@absent.npy", "absent.npy: No such file"),
        ("MINE:bright a.cine a.cine", "in quotes"),
        ("MINE:bright b.cine", "b.cine does not exist"),
        (
            "MINE:bright cut.cine",
            "whole frames: 39. Copy or export it again, or read just those with --partial.",
        ),
        ("MINE:bright neighbour.py", "describe them with --shape and --dtype"),
        ("MINE:bright a.cine --frames 10-20", "start:stop"),
        ("MINE:bright a.cine --frames 10:41", "There are 40 frames"),
        ("MINE:bright a.cine --frames 9:9", "at least one"),
        ("MINE:bright a.cine --backend gpu", "There is no back end"),
        ("MINE:bright a.cine --plan neighbour.py", "is not a saved plan"),
        ("MINE:bright a.cine --plan neighbour.py", "gpuvision optimize --save"),
        ("MINE:bright a.cine --threads 0", "--threads is a whole number from 1 up, not 0"),
        ("MINE:bright a.cine --shape 4x4", "With --shape, give the pixels' --dtype"),
        ("MINE:bright signed.npy", "Save the recording as float32"),
        ("tracking.track a.cine", "Pass -p template=... (for an array, @file.npy"),
        ("MINE:bright a.cine -o r.xlsx", "ends in .parquet or .csv"),
        ("MINE:bright a.cine -o absent/r.csv", "There is no folder absent"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(arguments, message):
    Path("cut.cine").write_bytes(Path("a.cine").read_bytes()[:-1])
    np.save("deep.npy", FRAMES.astype(np.uint16))
    np.save("signed.npy", FRAMES.astype(np.int16))
    outcome = gpuvision(f"run -o r.csv {arguments}")
    (line,) = outcome.stderr.removeprefix("loading\n").splitlines()
    assert (outcome.exit_code, outcome.stdout) == (1, "")
    assert line.startswith("Error: ") and message in line
    assert not list(Path().glob("r.*"))


def test_parquet_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    assert 'pip install "gpuvision[io]"' in gpuvision("run MINE:bright a.cine -o r.parquet").stderr


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_ctrl_c_a_kill_and_a_full_disk_in_turn_end_in_the_same_table():
    frames = np.random.default_rng(0).integers(0, 256, (60_000, 1, 4), dtype=np.uint8)
    np.save("long.npy", frames)
    # A limit on the size of files fails a write halfway, as a full disk does.
    script = """
import resource, sys
from gpuvision.cli import app
from gpuvision.jobs import pieces
pieces.RESULT_BYTES = 8000
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv.pop()), -1))
app()
"""
    arguments = ["run", "my pipelines.py:moving", "long.npy", "-o", "r.csv"]

    def start(largest_file=-1):
        command = [sys.executable, "-c", script, *arguments, "--backend", "reference", str(largest_file)]
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)

    def done():
        record = Path("r.csv.unfinished/.progress")
        return json.loads(record.read_bytes())["done"] if record.exists() else 0

    for stop, code in [(signal.SIGINT, 130), (signal.SIGKILL, -9)]:
        before = done()
        process = start()
        while done() < before + 300 and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(stop)
        _, said = process.communicate()
        assert process.returncode == code
        assert ("Stopped. Finished rows are kept" if stop == signal.SIGINT else "already done") in said
    process = start(Path("r.csv.unfinished/r.csv").stat().st_size + 20_000)
    assert "File too large. Finished rows are kept" in process.communicate()[1]

    assert gpuvision(shlex.join(arguments)).exit_code == 0
    table = pd.read_csv("r.csv")
    sums = frames.sum(axis=(1, 2), dtype=int)
    assert_array_equal(table["frame"], range(len(frames)))
    assert_array_equal(table["change"], sums - sums[np.maximum(table["frame"] - 3, 0)])

"""Lessons with a student's own recording, and own values. Their cells run in this process."""

import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import nbformat
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import gpuvision as gv
from gpuvision import lab
from gpuvision.backends.cuda import nvrtc
from gpuvision.lab.exercises import CORRECT
from tests.conftest import ROOT, skip_without


@pytest.fixture(autouse=True)
def in_a_course_folder(tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "notebooks")


def cells_of(number):
    """The code, with each worked answer in its exercise's place. Dask's cell takes too long to start."""
    (path,) = (ROOT / "notebooks").glob(f"{number}-*.ipynb")
    cells = []
    for cell in nbformat.read(path, as_version=4).cells:
        if cell.source.startswith("<details>"):
            (cells[-2],) = re.findall(r"```python\n(.*?)```", cell.source, re.DOTALL)
        elif cell.cell_type == "code" and "LocalCluster" not in cell.source:
            cells.append(cell.source)
    return cells


def run_all(cells, name=None):
    names = {}
    for cell in cells:
        cell = cell.replace("names = None", f"names = {name and [str(name)]!r}")
        exec(cell.replace("name = None", f"name = {name and str(name)!r}"), names)
    return names


def run_again(cells, names, words):
    (cell,) = (cell for cell in cells if words in cell)
    exec(cell, names)


def assert_git_ignores_what_was_saved():
    saved = [f"notebooks/{path}" for path in Path().rglob("*") if path.is_file()]
    ignored = subprocess.run(["git", "check-ignore", *saved], cwd=ROOT, capture_output=True, text=True)
    if ignored.returncode == 128:
        pytest.skip("not a git checkout")
    assert ignored.stdout.splitlines() == saved != []


def test_lesson_0_runs_on_a_short_12_bit_recording(recordings, capsys):
    names = run_all(cells_of("00"), recordings / "cine/cine_781.cine")  # 15 frames of 256×256
    printed = capsys.readouterr().out
    assert "agrees with the reference: True" in printed
    assert printed.count(CORRECT) == 2
    assert 0 < names["result"]["area"].max() < 256 * 256  # so its level suits the pixels


def test_lesson_14_runs_on_16_bit_images_with_no_rate(recordings, capsys):
    run_all(cells_of("14"), recordings / "meltpool-cmu/*.png")  # 8 frames of 512×512
    printed = capsys.readouterr().out
    assert "unbroken run's: True" in printed
    assert printed.count(CORRECT) == 2
    table = pd.read_csv("results-1/table.csv")
    assert table["frame"].tolist() == list(range(8))
    assert set(table["area_um2"].nsmallest(2).index) == {1, 2}  # the two whose names start with "none"


def test_lesson_14_measures_a_dark_ball_on_a_bright_ground(recordings):
    path = recordings / "mraw/ball_12bit.cihx"
    run_all(cells_of("14"), path)
    table = pd.read_csv("results-1/table.csv")
    balls = [ndimage.binary_fill_holes(frame[:300] < 2400) for frame in gv.open(path)]  # above the floor
    assert table["area_um2"].tolist() == pytest.approx([ball.sum() * 8**2 for ball in balls], rel=0.01)
    assert (table["y_um"] / 8).tolist() == pytest.approx(
        [ball.nonzero()[0].mean() for ball in balls], abs=0.2
    )
    assert np.diff(table["time_s"]) == pytest.approx(1 / 30_000)


def test_lesson_14_saves_with_the_slider_s_value_and_runs_again(capsys):
    cells = cells_of("14")
    names = run_all(cells)
    first = Path("results-1/table.csv").read_bytes()
    names["knobs"].controls["level"].value = 2500.0
    capsys.readouterr()
    for words in ("pd.concat", "folder.mkdir", "knobs.save", "press_ctrl_c"):
        run_again(cells, names, words)

    printed = capsys.readouterr().out
    assert "results-2 has ['clip.mp4', 'figure.pdf', 'table.csv'], made with level=2500.0" in printed
    assert "unbroken run's: True" in printed
    expected = names["find"].run(names["recording"], **names["knobs"].values)["area"] * 8**2
    areas = pd.read_csv("results-2/table.csv").groupby("recording")["area_um2"].agg(list)
    assert len(areas) == 3 and areas["simulated/shot1.tif"] == expected.tolist()
    assert Path("results-1/table.csv").read_bytes() == first != Path("results-2/table.csv").read_bytes()
    assert_git_ignores_what_was_saved()


def test_lesson_9_saves_the_sliders_values(capsys):
    pytest.importorskip("cv2", reason="needs OpenCV")
    cells = cells_of("09")
    names = run_all(cell for cell in cells if "ladder" not in cell and "checks" not in cell)
    droplets, frames = names["droplets"], names["frames"]
    names["ladder"] = SimpleNamespace(best=droplets.compile(frames.shape[1:], frames.dtype))
    names["knobs"].controls["smallest"].value = 150
    run_again(cells, names, ".save(")

    assert re.search(r"droplets.json.*'smallest': 150", capsys.readouterr().out)
    assert json.loads(Path("droplets.json").read_text())["parameters"] == {"level": 120, "smallest": 150}
    counts = droplets.load("droplets.json").run(frames)["count"]
    assert counts.tolist() == [names["old_droplets"](frame, smallest=150)["count"] for frame in frames]
    assert_git_ignores_what_was_saved()


def test_lesson_1_launches_its_kernel_with_cupy(emulator, monkeypatch, capsys):
    """Each call is bound to the installed CuPy's signature, and the emulator does the work."""
    real = pytest.importorskip("cupy", reason="needs CuPy")
    skip_without("nvrtc")
    from tests.cupy_stand_in import like

    class RawKernel(real.RawKernel):  # which compiles nothing until it is called
        def __call__(self, grid, block, args):
            assert self.name in nvrtc.compile_cubin(self.code, 75).resources  # not mangled
            assert all(isinstance(argument, OnGpu | np.generic) for argument in args)
            lab.run_cuda(self.code, *args, threads=block, blocks=grid, emulator=True)

    class OnGpu(np.ndarray):
        pass

    cupy = SimpleNamespace(
        RawKernel=RawKernel,
        asarray=like("asarray")(lambda a: a.copy().view(OnGpu)),
        empty=like("empty")(lambda shape, dtype: np.full(shape, -1, dtype).view(OnGpu)),
        asnumpy=like("asnumpy")(lambda a: np.array(a)),
        cuda=SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=lambda: 1)),
    )
    cells, names = cells_of("01"), {"np": np, "lab": lab}
    run_again(cells, names, "lab.run_cuda")
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    run_again(cells, names, "RawKernel")
    assert capsys.readouterr().out == 2 * "[  0   2  42 100 115  55   5   0]\n"

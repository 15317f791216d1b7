"""What each system is given and told. The scripts in .ci/ run the systems themselves."""

import platform
import subprocess
import sys

import numpy as np
import pytest
from imageio.v3 import imwrite
from packaging.requirements import Requirement

import gpuvision as gv
from gpuvision import lab
from gpuvision.backends.cuda import device, nvrtc
from tests.conftest import ROOT

tomllib = pytest.importorskip("tomllib")
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
SYSTEMS = {
    "Linux": {"sys_platform": "linux", "platform_release": "6.8.0-51-generic"},
    "Windows": {"sys_platform": "win32", "platform_release": "11"},
    "macOS": {"sys_platform": "darwin", "platform_release": "24.1.0"},
    "Jetson": {"sys_platform": "linux", "platform_release": "5.15.148-tegra"},
}


def packages(system, *extras):
    for requirement in (Requirement(line) for extra in extras for line in EXTRAS[extra]):
        if requirement.marker is None or requirement.marker.evaluate(SYSTEMS[system]):
            is_ours = requirement.name == "gpuvision"
            yield from packages(system, *requirement.extras) if is_ours else [requirement.name]


@pytest.mark.parametrize(
    ("system", "extras", "from_nvidia"),
    [
        ("Linux", ["course"], {"cuda-bindings"}),
        ("Windows", ["course"], {"cuda-bindings"}),
        ("macOS", ["course", "nvrtc", "dev"], set()),
        ("Jetson", ["course", "nvrtc"], set()),
        ("Jetson", ["course", "cuda12"], {"cuda-bindings", "cupy-cuda12x"}),
    ],
)
def test_each_system_gets_the_cuda_packages_that_suit_it(system, extras, from_nvidia):
    assert {name for name in packages(system, *extras) if "cuda" in name} == from_nvidia


def test_a_jetson_is_sent_to_jetpack(monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr(platform, "release", lambda: SYSTEMS["Jetson"]["platform_release"])
    monkeypatch.setattr(device, "driver_major", lambda: 12)
    assert "nvidia-jetpack" in nvrtc.how_to_install() and "[nvrtc]" not in nvrtc.how_to_install()
    assert "nvidia-jetpack" in device.how_to_install() and "[cuda12]" in device.how_to_install()


def test_a_check_that_cannot_run_does_not_blame_the_answer(capsys):
    def answer():
        raise gv.BackendUnavailable("There is no emulator.")

    lab.check(answer, 1)
    said = capsys.readouterr().out
    assert "cannot run on this machine" in said and "There is no emulator." in said and "Not yet" not in said


def test_a_quoted_pattern_reaches_the_command_whole(tmp_path):
    """On Windows, Typer would expand it into one argument for each file."""
    for number in range(3):
        imwrite(tmp_path / f"shot{number}.png", np.full((8, 8), 200, np.uint8))
    command = ["run", "meltpool.features", str(tmp_path / "shot*.png"), "-o", str(tmp_path / "rows.csv")]
    subprocess.run(
        [sys.executable, "-m", "gpuvision", *command, "--backend", "reference"], cwd=ROOT, check=True
    )
    assert len((tmp_path / "rows.csv").read_bytes().splitlines()) == 1 + 3

"""`gpuvision demo` and `gpuvision info`."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import typer

import gpuvision as gv
from gpuvision.apps import meltpool
from gpuvision.backends.common import cache
from gpuvision.backends.cuda.device import open_gpu
from gpuvision.backends.cuda.emulator import open_emulator
from gpuvision.backends.cuda.nvrtc import architectures
from gpuvision.measure.hardware import processor


def demo(backend: str = "auto", fps: float = 20_000, deadline_us: float | None = None) -> None:
    """Take the melt-pool monitor through every stage on simulated frames, and stream them through it."""
    frames = meltpool.simulate(1000)
    try:
        ladder = gv.optimize(meltpool.features, frames, fps=fps, deadline_us=deadline_us, backend=backend)
    except (ValueError, gv.BackendUnavailable) as error:
        raise typer.BadParameter(str(error)) from None
    typer.echo(f"The frames are simulated.\n{ladder}")
    if ladder.live:
        report = gv.replay(ladder.live, frames, fps=fps, deadline_us=deadline_us)
        typer.echo(f"\nladder.live, behind that camera for a second:\n{report}")


def info() -> None:
    """Say which back ends work here, and how to get the others."""
    emulates = "runs the CUDA kernels on the CPU, with race and bounds checks"
    descriptions: dict[str, Callable[[], Any]] = {
        "reference": lambda: f"NumPy {version('numpy')} and SciPy {version('scipy')}",
        "cpu": lambda: f"llvmlite {version('llvmlite')} on {processor()}",
        "cuda": lambda: open_gpu().name,
        "emulator": lambda: open_emulator() and emulates,
        "registers": lambda: f"NVRTC compiles for sm_{min(architectures())} to sm_{max(architectures())}",
    }
    typer.echo(f"gpuvision {gv.__version__}\n")
    for name, describe in descriptions.items():
        try:
            typer.echo(f"{name:<11}yes  {describe()}")
        except gv.BackendUnavailable as cause:
            typer.echo(f"{name:<11}no   {cause}")
    typer.echo(f"\nCompiled code is kept in {cache.root()}. GPUVISION_CACHE moves it.")

"""`gpuvision lab`: a student's own copy of the course, open in JupyterLab."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

_PACKAGE = Path(__file__).parents[1]
COURSE = _PACKAGE / "notebooks" if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent / "notebooks"
FIRST_LESSON = "00-start-here.ipynb"
NEEDED = ("jupyterlab", "ipywidgets", "matplotlib")


def copy_course(folder: Path) -> tuple[list[str], list[str]]:
    """Copy the lessons that are missing. Gives their names, and those of the files that differ and stay."""
    folder.mkdir(parents=True, exist_ok=True)
    copied, kept = [], []
    for original in sorted([*COURSE.glob("*.ipynb"), *COURSE.glob("README.md")]):
        copy, contents = folder / original.name, original.read_bytes()
        if not os.path.lexists(copy):
            with copy.open("xb") as file:  # and not the original's permissions, which may be read-only
                file.write(contents)
            copied.append(original.name)
        elif not copy.is_file() or copy.read_bytes() != contents:
            kept.append(original.name)
    return copied, kept


def lab(
    folder: Annotated[Path, typer.Argument(help="Where your copy goes.")] = Path("gpuvision-course"),
    start: Annotated[bool, typer.Option(help="Start JupyterLab after copying.")] = True,
) -> None:
    """Copy the course to a folder and open JupyterLab there. Your edits are never overwritten."""
    missing = [name for name in NEEDED if importlib.util.find_spec(name) is None]
    if start and missing:
        typer.echo(f'The course needs {", ".join(missing)}. Run pip install "gpuvision[lab]".', err=True)
        raise typer.Exit(1)
    try:
        copied, kept = copy_course(folder)
    except OSError as error:
        raise typer.BadParameter(f"Cannot copy the course to {folder}: {error.strerror}.") from None
    typer.echo(f"The course is in {folder.resolve()}. Files added: {len(copied)}.")
    if kept:
        typer.echo(f"Kept your own {', '.join(kept)}. For a fresh copy of one, rename it and run this again.")
    if start:
        raise typer.Exit(_run_jupyterlab(folder))


def _run_jupyterlab(folder: Path) -> int:
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", FIRST_LESSON], cwd=folder) as server:
        while True:
            try:
                return server.wait()
            except KeyboardInterrupt:
                continue  # JupyterLab gets the Ctrl-C too, and asks whether to shut down

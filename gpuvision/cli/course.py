"""`gpuvision lab`: a student's own copy of the course, open in JupyterLab."""

import importlib.util
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

_PACKAGE = Path(__file__).parents[1]
# A wheel has notebooks/, docs/ and examples/ inside the package, and a checkout has them beside it.
HOME = _PACKAGE if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent
LESSONS = sorted(HOME.glob("notebooks/[0-9][0-9]-*.ipynb"))
FIRST_LESSON = "00-start-here.ipynb"
NEEDED = ("jupyterlab", "anywidget", "ipywidgets", "matplotlib")


def course_files() -> Iterator[tuple[str, bytes]]:
    """Names and contents. The lessons move up a level, to lie beside docs/, so links between them change."""
    for path in [*LESSONS, HOME / "notebooks/README.md", *sorted(HOME.glob("notebooks/checks/*.py"))]:
        yield path.relative_to(HOME / "notebooks").as_posix(), path.read_bytes().replace(b"](../", b"](")
    for pattern in ("docs/*.md", "docs/images/*.png", "examples/*.py"):
        for path in sorted(HOME.glob(pattern)):
            yield path.relative_to(HOME).as_posix(), path.read_bytes().replace(b"](../notebooks/", b"](../")


def copy_course(folder: Path) -> tuple[list[str], list[str]]:
    """Copy the files that are missing. Gives their names, and those of the files that differ and stay."""
    copied, kept = [], []
    for name, contents in course_files():
        copy = folder / name
        if not os.path.lexists(copy):
            copy.parent.mkdir(parents=True, exist_ok=True)
            with copy.open("xb") as file:
                file.write(contents)
            copied.append(name)
        elif not copy.is_file() or _text_of(copy.read_bytes()) != _text_of(contents):
            kept.append(name)
    return copied, kept


def _text_of(contents: bytes) -> object:
    """A notebook's cells without their outputs, since running a lesson is no edit. Any other file, whole."""
    try:
        return [text for cell in json.loads(contents)["cells"] if (text := "".join(cell["source"]))]
    except (ValueError, KeyError, TypeError):
        return contents


def _is_course(folder: Path) -> bool:
    """Most lessons are enough, since a student may rename some. One stray lesson is not."""
    return sum(os.path.exists(folder / lesson.name) for lesson in LESSONS) > len(LESSONS) / 2


def lab(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FOLDER] [JUPYTERLAB'S OPTIONS]",
            help="Where your copy goes (./gpuvision-course), and then options such as --port=8890.",
        ),
    ] = None,
    start: Annotated[bool, typer.Option(help="Start JupyterLab after copying.")] = True,
) -> None:
    """Copy the course to a folder and open JupyterLab there. Your edits are never overwritten."""
    options = list(arguments or [])
    wanted = Path(options.pop(0) if options and not options[0].startswith("-") else "gpuvision-course")
    if options and not (start and options[0].startswith("-")):
        raise typer.BadParameter(f"{options[0]} has no use. Give one folder, or leave out --no-start.")
    missing = [name for name in NEEDED if importlib.util.find_spec(name) is None]
    if start and missing:
        typer.echo(f'The course needs {", ".join(missing)}. Run pip install "gpuvision[lab]".', err=True)
        raise typer.Exit(1)

    wanted = wanted.resolve()
    folder = next(filter(_is_course, [wanted, *wanted.parents]), wanted)
    try:
        copied, kept = ([], []) if folder == HOME / "notebooks" else copy_course(folder)
    except OSError as error:
        raise typer.BadParameter(f"Cannot copy the course to {folder}: {error.strerror}.") from None
    typer.echo(
        f"The course is {'already ' if folder != wanted else ''}in {folder}. Files added: {len(copied)}."
    )
    if kept:
        typer.echo("These differ from the installed ones, by your edits or by an upgrade, and are kept:")
        typer.echo(
            "".join(f"  {name}\n" for name in kept) + "For a fresh copy, rename one and run this again."
        )
    if start:
        from jupyterlab.labapp import LabApp

        os.chdir(folder)
        LabApp.launch_instance(
            [FIRST_LESSON, *options]
        )  # in this process, so that neither outlives the other

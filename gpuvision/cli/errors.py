"""What went wrong, in one line, with the library's advice put in terms of the command line."""

import ast
import re
import shlex
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import typer

import gpuvision as gv
from gpuvision.cli import arguments

INTERRUPTED = 130  # as a shell reports Ctrl-C
EXPECTED = (ValueError, TypeError, OSError, ImportError, gv.BackendUnavailable, gv.KernelFault, gv.CallError)


def _as_options(call: re.Match[str]) -> str:
    return " and ".join(f"--{name}" for name in re.findall(r"(\w+)=", call[1]))


def _as_sequence(call: re.Match[str]) -> str:
    pairs = [f"{axis}={value}" for axis, value in ast.literal_eval(call[1]).items()]
    return f"--sequence {shlex.quote(','.join(pairs))}"


ADVICE: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"gv\.open\(path, sequence=(\{.*\})\)", _as_sequence),
    (r'(?:gv\.open\(path, )?spacing="(\w+)"\)?', r"--spacing \1"),
    (r"gv\.open\(path, (.*?)\)", _as_options),
    (r"(?m)\bPass (\w+=\.\.\.)\.$", r"Pass -p \1 (for an array, @file.npy or @image.png)."),
    (r"(\bPass |(?<=\.\.\.) and )(\w+=\.\.\.)", r"\1-p \2"),
    (r'backend="(\w+)"', r"--backend \1"),
    (r"Write frames\.astype\('(\w+)'\)", r"Save the recording as \1"),
    (r"program\.save\(path\)", "gpuvision optimize --save"),
    (r"^(threads is .*), or None for the default", r"--\1"),
    (r"^With shape, give the pixels' dtype", "With --shape, give the pixels' --dtype"),
]


@contextmanager
def plain_errors(output: Path | None = None) -> Iterator[None]:
    """Say what went wrong with no traceback. What the user's own file prints stays out of our output."""
    try:
        with warnings.catch_warnings(), redirect_stdout(sys.stderr):
            warnings.showwarning = lambda message, *_, **__: typer.echo(f"Warning: {message}", err=True)
            yield
    except KeyboardInterrupt:
        typer.echo(f"Stopped.{_what_is_kept(output)}", err=True)
        raise typer.Exit(INTERRUPTED) from None
    except Exception as error:
        is_mid_run = isinstance(error, MemoryError | gv.RecordingError | gv.CallError) or getattr(
            error, "errno", None
        )
        typer.echo(f"Error: {_in_words(error)}{_what_is_kept(output) if is_mid_run else ''}", err=True)
        raise typer.Exit(1) from None


def _what_is_kept(output: Path | None) -> str:
    for folder in (f"{output}.unfinished", f"{output}.each") if output else ():
        if Path(folder).is_dir():
            return f" Finished rows are kept in {folder}. The same command carries on from them."
    return ""


def _in_words(error: Exception) -> str:
    text = str(error) if isinstance(error, EXPECTED) else f"{type(error).__name__}: {error}"
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    for in_python, as_options in ADVICE:
        text = re.sub(in_python, as_options, text)
    users_file = getattr(sys.modules.get(arguments.USERS_MODULE), "__file__", None)
    lines = [step.lineno for step in traceback.extract_tb(error.__traceback__) if step.filename == users_file]
    return f"{users_file}, line {lines[-1]}: {text}" if lines else text

"""`run_each`: many recordings, one table.

Each recording is an ordinary run to a file, in a folder beside the table. So each is resumed, skipped or
refused as any other run would be, and the table is only ever a copy of their rows, end to end.
"""

import glob
import os
import re
import uuid
from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from gpuvision import io
from gpuvision.backends import runners
from gpuvision.backends.common.cache import digest
from gpuvision.errors import CallError
from gpuvision.jobs.joining import Joined
from gpuvision.jobs.running import check_output, run_to_file
from gpuvision.run.pipeline import Pipeline
from gpuvision.run.program import Program
from gpuvision.run.saved_plans import PlanSpec

Name = str | PathLike[str]
# What one file can cause. Anything else, such as a full disk or other settings, would stop them all.
OF_ONE_FILE = (ValueError, TypeError, CallError, FileNotFoundError, PermissionError)


def run_each(
    pipeline: Pipeline | Callable[[io.Recording], Program],
    recordings: Name | Iterable[Name],
    /,
    *,
    output: Name,
    frames: slice = slice(None),
    open: Callable[[str], io.Recording] = io.open,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> list[Path]:
    """Write one `.parquet` or `.csv` table for many recordings, with a column `recording`.

    `recordings` is a pattern, or several names or patterns. In place of a pipeline, a function can make each
    recording's program. A bad recording is left out, and named in an error once the table is written. The
    same call again runs only what is left. `progress` is told how many recordings are done, of how many.

    Example: `run_each(sparks.using(level=80), "shots/*.cine", output="all.csv")`
    """
    path = check_output(output)
    names = _matching([recordings] if isinstance(recordings, str | PathLike) else recordings, path)
    with Joined(path, names) as table:
        failures, seen = [], set[Path]()
        # Those in the table come first, so that other settings are refused before they have run anything.
        for done, name in enumerate(sorted(names, key=lambda name: not table.has(name))):
            progress(done, len(names))
            try:
                with open(name) as recording:
                    # A pattern may match a header and its pixels too, and they are one recording.
                    sources = [file.resolve() for file in recording.sources()]
                    if not (sources and seen.issuperset(sources)):
                        seen.update(sources)
                        program = _program_for(pipeline, recording)
                        part = _part_name(name, sources, program)
                        own = table.folder / f"{part}{path.suffix}"
                        table.add(name, part, run_to_file(program, recording, output=own, frames=frames))
            except OF_ONE_FILE as error:
                failures.append(f"{name}: {error}")
        progress(len(names), len(names))
        paths = table.write()
    if failures:
        others = f"The others are in {path}." if paths else "No table was written."
        heading = f"{len(failures)} of {len(names)} recordings failed. {others} Mend these and repeat:"
        raise ValueError("\n".join([heading, *failures]))
    return paths


def _matching(patterns: Iterable[Name], output: Path) -> list[str]:
    """In natural order: shot2 before shot10. A name that exists is never taken for a pattern."""
    names = set[str]()
    for pattern in (os.path.expanduser(pattern) for pattern in patterns):
        found = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
        if not found and re.search(r"[*?[]", pattern):
            raise FileNotFoundError(f"Nothing matches {pattern}. Check it; it was sought from {Path.cwd()}.")
        names.update(
            Path(name).as_posix() for name in found or [pattern] if not _is_written_for(output, name)
        )
    if not names:
        raise FileNotFoundError("There are no recordings to run. Give a pattern, such as 'shots/*.cine'.")
    return sorted(names, key=_with_numbers)


def _is_written_for(output: Path, name: str) -> bool:
    path, folder = Path(name).resolve(), output.parent.resolve()
    beside = path.relative_to(folder).parts[0] if folder in path.parents else ""
    is_table = beside.startswith(f"{output.stem}.") and beside.endswith(output.suffix)
    return is_table or beside.startswith(f"{output.name}.")


def _with_numbers(name: str) -> list[Any]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))] + [name]


def _program_for(pipeline: Pipeline | Callable[[io.Recording], Program], recording: io.Recording) -> Program:
    if not isinstance(pipeline, Pipeline):
        return pipeline(recording)
    spec = PlanSpec.default(pipeline.check_recordings([recording]), runners.narrowed("auto"))
    return Program(pipeline, spec, {}, pipeline.executables)


def _part_name(name: str, sources: list[Path], program: Program) -> str:
    """It is new if the file has changed, or a step may have changed unseen. So that is run again."""
    versions = [f"{found.st_size} {found.st_mtime_ns // 10**6}" for found in map(os.stat, sources)]
    versions += [uuid.uuid4().hex] if program.trace.state().unreadable else []
    readable = re.sub(r"[^\w-]+", "_", Path(name).name)[-40:]
    return f"{readable}-{digest(ascii(name), *versions)[:10]}"

"""`run_to_file`: run a piece, write it, record that it is written, and so on to the end."""

import json
from collections.abc import Callable, Sequence
from contextlib import closing
from os import PathLike
from pathlib import Path

import numpy as np

from gpuvision.io.columns import plan_outputs
from gpuvision.io.extras import require
from gpuvision.io.recording import Recording, times_or_nan
from gpuvision.io.window import Window
from gpuvision.io.writers import open_writer
from gpuvision.jobs.description import describe
from gpuvision.jobs.journal import Journal
from gpuvision.jobs.pieces import pieces
from gpuvision.run.program import Program


def run_to_file(
    program: Program,
    /,
    *recordings: Recording,
    output: str | PathLike[str],
    frames: slice = slice(None),
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> list[Path]:
    """Write a program's results to a `.parquet` or `.csv` file, in memory that does not grow with the length.

    Tables and images go to files beside it, and all their paths are returned. If the run is interrupted, the
    same call carries on from the last rows written. `progress` is told how many frames are done, of how many.

    Example::

        recording = gv.open("run7.cine")
        program = sparks.compile(recording.shape[1:], recording.dtype, level=80)
        run_to_file(program, recording, output="results.parquet")
    """
    path, program = check_output(output), program.held()
    numbers = frame_range(recordings, frames)
    no_rows = program.run(*(Window(recording, 0, 0) for recording in recordings))
    outputs = plan_outputs(path, no_rows)
    description = describe(program, recordings, numbers, outputs)
    journal = Journal(path, description)
    paths = [path.with_name(name) for name in reversed(journal.names)]
    if journal.is_finished():
        progress(len(numbers), len(numbers))
        return paths

    with journal:
        progress(journal.done, len(numbers))
        if not journal.is_whole:
            metadata = {"gpuvision": json.dumps(description)}
            writers = {
                file.name: open_writer(journal.folder / file.name, journal.marks.get(file.name, 0), metadata)
                for file in outputs
            }
            with closing(pieces(program, recordings, numbers, journal.done)) as results:
                for result in results:
                    start = numbers.start + journal.done
                    stop = start + result.frames
                    labels = np.arange(start, stop), times_or_nan(recordings[0], start, stop)
                    marks = {o.name: writers[o.name].append(o.columns(result, *labels)) for o in outputs}
                    journal.record(journal.done + result.frames, marks)
                    progress(journal.done, len(numbers))
            for writer in writers.values():
                writer.finish()
        journal.publish()
    return paths


def check_output(output: str | PathLike[str]) -> Path:
    """Refuse at once an output that could only fail later."""
    path = Path(output).expanduser()
    if path.suffix.lower() not in (".parquet", ".csv"):
        raise ValueError(f"The output's name ends in .parquet or .csv, and {path} does not.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent}. Make it, or choose another output.")
    if path.suffix.lower() == ".parquet":
        require("pyarrow.parquet", "Writing Parquet, unlike CSV,")
    return path


def frame_range(recordings: Sequence[Recording], frames: slice) -> range:
    """The frames' numbers. Unlike a slice's, an end beyond the recording is an error."""
    if not recordings or not all(isinstance(recording, Recording) for recording in recordings):
        raise TypeError("Pass recordings from gv.open(path). For arrays, use pipeline.run(frames).")
    count = min(map(len, recordings))
    if (frames.stop is None or frames.stop < 0) and count != max(map(len, recordings)):
        raise ValueError(
            f"The recordings have {list(map(len, recordings))} frames. Give a range that all have."
        )
    if not count:
        raise ValueError("The recording has no frames. Export it again.")
    numbers = range(count)[frames]
    if numbers.step != 1:
        raise ValueError("A range of frames has no step. Give its start and stop.")
    if not numbers or any(end is not None and abs(end) > count for end in (frames.start, frames.stop)):
        raise ValueError(f"There are {count} frames. Give a range within 0:{count} that has at least one.")
    return numbers

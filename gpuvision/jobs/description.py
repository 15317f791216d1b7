"""What a run is, as plain data. Two runs with the same description write the same rows."""

import hashlib
import json
import math
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import gpuvision
from gpuvision.graph.reads import name_of
from gpuvision.io.columns import Output
from gpuvision.io.recording import Recording, times_or_nan
from gpuvision.io.window import Window
from gpuvision.run.images import Images
from gpuvision.run.program import Program

FORMAT, VERSION = "gpuvision run", 1
FRAMES_HASHED = 16  # hashing a whole recording would take as long as the run
LONGEST_LISTED = 64  # a larger array parameter is recorded by its hash alone


def describe(
    program: Program, recordings: Sequence[Recording], frames: range, outputs: Sequence[Output]
) -> dict[str, Any]:
    """The back end and the plan are left out, since they never change an answer."""
    state = program.trace.state()
    unreadable = sorted({*map(name_of, state.unreadable)})
    return {
        "format": FORMAT,
        "version": VERSION,
        "gpuvision": gpuvision.__version__,
        "pipeline": program.pipeline.name,
        "parameters": _as_json(program.parameters),
        "frames": [frames.start, frames.stop],
        "recordings": [_describe_recording(recording, frames) for recording in recordings],
        "code": state.digest,
        "files": [{"name": o.name, "rows_of": o.rows_of, "results": o.results} for o in outputs],
        **({"not_compared": unreadable} if unreadable else {}),
    }


def difference(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """The first thing that differs, in words."""
    for key, value in now.items():
        before = earlier.get(key)
        if before == value:
            continue
        if key == "parameters" and isinstance(before, dict):
            name = next(name for name in (*value, *before) if before.get(name, ...) != value.get(name, ...))
            return f"{name}={before.get(name)!r:.60}, not {value.get(name)!r:.60}"
        if key == "recordings":
            return "another recording, or one that has been modified or opened with other options"
        if key in ("code", "files"):
            return "another version of the pipeline's code or model, or of gpuvision"
        return f"{key} {before}, not {value}"
    if names := now.get("not_compared"):
        return f"a gv.call that reaches {' and '.join(names)}, where gpuvision cannot see what has changed"
    return None


def _describe_recording(recording: Recording, frames: range) -> dict[str, Any]:
    return {
        "name": recording.path.absolute().name,
        "shape": list(recording.shape),
        "dtype": recording.dtype.name,
        "fps": recording.fps,
        "sample": _hash(_sample(recording, frames)),
        "modified": max((f.stat().st_mtime_ns for f in recording.sources()), default=0) // 10**6 / 1000,
    }


def _sample(source: Any, frames: range) -> Iterator[np.ndarray]:
    """A few frames and their times. Computed ones may all be blank, so they count by what makes them."""
    if isinstance(source, Window):
        yield from _sample(source.whole, source.indices[frames.start : frames.stop])
    elif isinstance(source, Images):
        program = source.computing.program
        state = program.trace.state()
        # What cannot be compared is never taken for the same.
        yield np.array(
            [uuid.uuid4().hex if state.unreadable else state.digest, str(_as_json(program.parameters))]
        )
        for each in source.computing.inputs:
            yield from _sample(each, range(frames.stop))
    else:
        # An array has no file whose time would show a change.
        step = 1 if isinstance(source, np.ndarray) else math.ceil(len(frames) / FRAMES_HASHED)
        for number in frames[::step]:
            yield np.asarray(source[number])
            yield times_or_nan(Window(source, number, number + 1), 0, 1)


def _hash(arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()[:20]


def _as_json(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """As JSON will give them back. NaN becomes text, so that it equals itself."""
    text = json.dumps(parameters, default=_in_short, skipkeys=True)
    return json.loads(text, parse_constant=lambda word: repr(float(word)))


def _in_short(value: Any) -> Any:
    """An object is named by its type: the code's hash covers its effect."""
    if isinstance(value, np.ndarray) and value.size > LONGEST_LISTED:
        return {"dtype": value.dtype.name, "shape": list(value.shape), "hash": _hash([value])}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else type(value).__name__

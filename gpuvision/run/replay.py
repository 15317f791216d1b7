"""Proof that a program keeps up: play it a camera that waits for nobody."""

from typing import Any

from gpuvision.backends.runners import as_frames
from gpuvision.run.parameters import positive
from gpuvision.run.program import Program
from gpuvision.run.report import Report

LOOP_BYTES = 2**28  # a longer recording is looped after this much, since it has to be in memory


def replay(
    program: Program,
    frames: Any,
    *,
    fps: float,
    seconds: float = 1.0,
    deadline_us: float | None = None,
    **options: Any,
) -> Report:
    """Loop `frames` into a stream at a fixed rate, from compiled code, and report how it did.

    Latency counts from the moment that a frame was due. A frame that finds the ring full is dropped.
    Other options and parameters go to `program.stream`.

    Example: `gv.replay(program, frames, fps=20_000, seconds=2, deadline_us=200).p99_us`
    """
    positive("fps", fps, is_optional=False)
    positive("seconds", seconds, is_optional=False)
    if not isinstance(program, Program):
        raise TypeError("replay takes a program. Write pipeline.compile(frames.shape[1:], frames.dtype).")
    if program.backend == "emulator":
        raise ValueError("A replay measures time, and the emulator has none. Use program.stream() with it.")
    recordings = [as_frames(each) for each in (frames if isinstance(frames, tuple) else (frames,))]
    if not all(recording.count for recording in recordings):
        raise ValueError("There are no frames to play.")
    length = min(min(r.count, max(LOOP_BYTES // r.read(0, 1).nbytes, 1)) for r in recordings)
    clips = tuple(recording.read(0, length) for recording in recordings)

    with program.stream(deadline_us=deadline_us, idle_s=1 + 2 / fps, **options) as live:
        live.play(clips, fps, max(round(fps * seconds), 1), takes_rows=False)
    return live.report()

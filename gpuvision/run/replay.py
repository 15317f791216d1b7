"""Proof that a program keeps up: play it a camera that waits for nobody."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpuvision.backends.runners import as_frames
from gpuvision.graph.knobs import usable_cores
from gpuvision.run.parameters import positive
from gpuvision.run.program import Program
from gpuvision.run.report import Report

LOOP_BYTES = 2**28  # a longer recording is looped after this much, since it has to be in memory
MOST_GROWTH = 0.01  # of a replay's frames; a backlog that is steady wavers by less
MOST_PAUSED = 0.1  # of a replay; a quiet machine's own chores take a hundredth or two
FLOOD_S, FLOOD_BATCHES = 0.1, 8  # a flood lasts for whichever is longer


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

    count = max(round(fps * seconds), 1)
    with program.stream(deadline_us=deadline_us, idle_s=1 + 2 / fps, **options) as live:
        backlogs = live.play(clips, fps, count, takes_rows=False)
    report, plan = live.report(), live.plan
    pauses_itself = plan.lanes >= max(usable_cores(), 2)  # its own threads leave the camera no core
    return replace(
        report,
        fell_behind=has_grown(backlogs, count, plan.batch * (plan.lanes + 1)),
        was_busy=report.paused_us > MOST_PAUSED * seconds * 1e6 and not pauses_itself,
    )


def has_grown(backlogs: Sequence[int], frames: int, in_batches: int) -> bool:
    """From the least backlog in each stretch of a replay. Up to `in_batches` frames wait by design.

    The first fifth is left for the backlog to settle. A pause raises it only for a while, so the least in
    each half of the rest is compared.
    """
    settled = backlogs[len(backlogs) // 5 :]
    half = len(settled) // 2
    return half > 0 and min(settled[half:]) - max(min(settled[:half]), in_batches) > MOST_GROWTH * frames


def live_rate(program: Program, frames: Any, fps: float) -> float:
    """The most frames a second that a stream takes, of a program that does `fps` on a recording.

    A camera at twice that rate floods it, so that the worker never waits. A replay reads no rows, which a
    run has to, so the answer is held to `fps`.
    """
    seconds = max(FLOOD_S, FLOOD_BATCHES * program.plan.batch * program.plan.lanes / (2 * fps))
    report = replay(program, frames, fps=2 * fps, seconds=seconds)
    return min(report.frames / (seconds + report.max_us / 1e6), fps)  # the last frame waits longest

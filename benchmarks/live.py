"""Streams: latency under a replayed camera, pushing from Python, and a soak of the ring."""

import time

import numpy as np

import gpuvision as gv
from benchmarks.harness import ONE_THREAD, melt_pools, report
from gpuvision.apps import meltpool
from gpuvision.ladder.climbing import REPLAY_S

SOAK_FRAMES = 10_000_000


def highest_rate_held(program, frames):
    """The greatest rate, to within 5%, that drops nothing and keeps the median under 50 µs for a second."""
    held, lost = 25_000, 2_000_000
    while lost > held * 1.05:
        rate = (held * lost) ** 0.5
        found = gv.replay(program, frames, fps=rate, seconds=1)
        held, lost = (rate, lost) if not found.dropped and found.p50_us < 50 else (held, rate)
    return held


def replays():
    frames = meltpool.simulate(2000).frames
    model = meltpool.train(*meltpool.labelled_windows(meltpool.simulate(6000, seed=1)))
    for name, pipeline in {"monitor": meltpool.monitor, "predictor": meltpool.predictor(model)}.items():
        program = pipeline.compile((100, 100), "uint8", backend="cpu")
        found = gv.replay(program, frames, fps=50_000, seconds=5)
        figures = f"99% within {found.p99_us:,.1f} µs, worst {found.max_us:,.0f} µs"
        report(f"`meltpool.{name}`: median latency", figures, found.p50_us, 50, at_most=True, unit=" µs")
        report(
            f"`meltpool.{name}`: frames dropped",
            f"of {found.frames:,}",
            found.dropped,
            0,
            at_most=True,
            unit="",
        )
        report(f"`meltpool.{name}`: highest rate", "", highest_rate_held(program, frames), unit=" fps")


def verdict():
    """Each stage that is said to keep up has to, for twenty times as long as the ladder tried it.

    The hard cases are near a stream's limit, so the camera's rate is put either side of the fused stage's.
    """
    frames, options = (
        meltpool.simulate(1000).frames,
        {"stage": "persist", "backend": "cpu", "progress": False},
    )
    limit = gv.optimize(meltpool.features, frames, **options)["fuse"].live_fps
    for share in (0.85, 1.1):
        ladder = gv.optimize(meltpool.features, frames, fps=share * limit, **options)
        passed = [rung for rung in ladder.contenders if not ladder.goal.lag(rung.trial)]
        replays = {
            r.name: gv.replay(r.program, frames, fps=share * limit, seconds=20 * REPLAY_S) for r in passed
        }
        is_busy = ladder.was_busy or any(found.was_busy for found in replays.values())
        report(
            f"Drops in {20 * REPLAY_S:g} s, of stages said to keep up with {share:.0%} of fuse's live rate",
            f"{', '.join(replays) or 'none'} at {share * limit:,.0f} fps{', on a BUSY machine' * is_busy}",
            sum(found.dropped for found in replays.values()),
            0,
            at_most=True,
            unit="",
        )


def unbatched():
    frames = meltpool.simulate(1000).frames
    fused = gv.optimize(meltpool.features, frames, stage="fuse", progress=False, **ONE_THREAD)["fuse"]
    figures = f"{fused.live_fps:,.0f} against {fused.fps:,.0f} fps"
    report(
        "An unbatched stream's highest rate, over that on a recording",
        figures,
        fused.live_fps / fused.fps,
        0.5,
    )


def pushes():
    frames = melt_pools()
    with meltpool.features.compile((100, 100), "uint8", backend="cpu").stream() as live:
        start, rows = time.perf_counter(), 0
        for _ in range(10):
            for number, frame in enumerate(frames, 1):
                live.push(frame)
                if number % 100 == 0:
                    rows += live.poll().frames
    rows += live.poll().frames
    report(
        "One frame a `push` from Python, polling after each hundred",
        "",
        rows / (time.perf_counter() - start),
        100_000,
        unit=" fps",
    )


@gv.pipeline
def serial_number(frame):
    """Each frame carries its number in its first and its last four bytes, so a torn copy shows too."""
    places = {"head": (0, 0), "tail": (99, 96)}
    return {name: sum(frame[y, x + byte] << 8 * byte for byte in range(4)) for name, (y, x) in places.items()}


def soak():
    chunk, seen, faults = melt_pools(500), 0, 0

    def check(rows):
        nonlocal seen, faults
        expected = np.arange(seen, seen + rows.frames)
        faults += sum(np.count_nonzero(rows[name] != expected) for name in ("head", "tail", "frame_id"))
        seen += rows.frames

    with serial_number.compile((100, 100), "uint8", backend="cpu").stream() as live:
        for first in range(0, SOAK_FRAMES, len(chunk)):
            numbers = np.arange(first, first + len(chunk), dtype="<u4")
            chunk[:, 0, :4] = chunk[:, 99, 96:] = numbers.view(np.uint8).reshape(-1, 4)
            live.push(chunk)
            check(live.poll())
    check(live.poll())
    faults += abs(SOAK_FRAMES - seen)
    report(
        "Frames lost, repeated or out of order through the ring",
        f"of {SOAK_FRAMES:,} frames",
        faults,
        0,
        at_most=True,
        unit="",
    )


def run():
    replays()
    verdict()
    unbatched()
    pushes()
    soak()

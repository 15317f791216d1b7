"""Timing rivals fairly, and printing how they did."""

import os
import time
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

import gpuvision as gv
from benchmarks.page import bold_if, duration, number, ratio, row
from gpuvision.apps import meltpool

cv2.setNumThreads(1)

RECORDINGS = Path(os.environ.get("GPUVISION_RECORDINGS", Path(__file__).parents[2] / "shared" / "recordings"))
NIST = RECORDINGS / "meltpool-nist" / "frames.tif"
ONE_THREAD = {"backend": "cpu", "threads": 1}


def melt_pools(count=20_000):
    """The NIST frames repeated, or simulated ones where those are absent."""
    frames = gv.open(NIST)[:] if NIST.exists() else meltpool.simulate(240).frames
    return np.resize(frames, (count, *frames.shape[1:]))


def race(rivals, rounds=5, repeats=1):
    """Each rival's best time in seconds, after a run to warm up."""
    for rival in rivals.values():
        rival()
    return best_times(rivals, rounds, repeats)


def best_times(rivals, rounds=5, repeats=1, clock=time.perf_counter):
    """The rivals take turns, so a busy spell of the machine hits all alike.

    With `repeats`, each runs several times in a turn, so that none has to start from another's cache.
    """
    best = dict.fromkeys(rivals, float("inf"))
    for _ in range(rounds):
        for name, rival in [each for each in rivals.items() for _ in range(repeats)]:
            start = clock()
            rival()
            best[name] = min(best[name], clock() - start)
    return best


@contextmanager
def on_one_core():
    """So that no library gains by threads of its own. Only Linux can see to that."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    if cores:
        os.sched_setaffinity(0, {max(cores)})
    yield
    if cores:
        os.sched_setaffinity(0, cores)


def clock_for(options):
    return time.process_time if options.cpu_time else time.perf_counter


def report(work, figures, value, target=None, *, at_most=False, unit="×"):
    is_missed = target is not None and not (value <= target if at_most else value >= target)
    goal = "" if target is None else f"{'at most ' * at_most}{target:,g}{unit}"
    row(
        ("Work", "Measured", "Detail", "Target"),
        work,
        bold_if(number(value) + unit, is_missed),
        figures,
        goal,
    )


def compare(work, times, frames, peer, target=None, ours="gpuvision"):
    row(
        ("Work", "Ours", "Peer", "Theirs", "Ratio", "Target"),
        work,
        duration(times[ours] / frames),
        peer,
        duration(times[peer] / frames),
        ratio(times[peer] / times[ours], target),
        f"{target:g}×" if target else "",
    )

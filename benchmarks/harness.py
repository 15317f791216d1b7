"""Timing rivals fairly, and printing how they did."""

import os
import time
from pathlib import Path

import cv2
import numpy as np

import gpuvision as gv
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
    """Each rival's best time in seconds. They take turns, so a busy spell of the machine hits all alike.

    With `repeats`, each runs several times in a turn, so that none has to start from another's cache.
    """
    for rival in rivals.values():
        rival()
    best = dict.fromkeys(rivals, float("inf"))
    for _ in range(rounds):
        for name, rival in [each for each in rivals.items() for _ in range(repeats)]:
            start = time.perf_counter()
            rival()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def report(work, figures, value, target=None, *, at_most=False, unit="×"):
    is_met = target is not None and (value <= target if at_most else value >= target)
    goal = f"{'at most ' * at_most}{target:,g}{unit}" if target is not None else ""
    verdict = "" if target is None else f"  target {goal}: {'met' if is_met else 'MISSED'}"
    print(f"{work:<58}{figures:<34}{value:>10,.2f}{unit}{verdict}", flush=True)


def compare(work, times, frames, peer, target=None, ours="gpuvision"):
    figures = f"{times[ours] / frames * 1e6:,.2f} against {times[peer] / frames * 1e6:,.2f} µs"
    report(f"{work}, beside {peer}", figures, times[peer] / times[ours], target)

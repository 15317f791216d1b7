"""Honest timing: a clock around the whole call, from frames in host memory to results in host memory."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

CALL_S = 0.04  # long enough that the clock and the start of a call do not count
CALLS = 5
WORKING_BYTES = 2**26  # more than most caches hold, as a real recording is


def repeated(recordings: Sequence[np.ndarray], at_least: int = 1) -> list[np.ndarray]:
    """The frames over and over, until there are enough to time."""
    count = max(len(recordings[0]), WORKING_BYTES // sum(r[0].nbytes for r in recordings), at_least)
    count = min(count, max(2**16, at_least))  # tiny frames would otherwise make results of any size
    return [r if len(r) == count else np.resize(r, (count, *r.shape[1:])) for r in recordings]


def throughput(program: Any, recordings: Sequence[np.ndarray]) -> float:
    """A program's frames a second, on enough frames to fill all its batches in flight twice."""
    in_flight = 2 * program.plan.batch * program.plan.lanes
    return frames_per_second(program.run, repeated(recordings, in_flight), in_flight)


def frames_per_second(run: Callable[..., Any], recordings: Sequence[np.ndarray], at_least: int = 1) -> float:
    """The median of several warm calls. A slow program gets fewer frames, but never under `at_least`."""

    def seconds(count: int) -> float:
        some = [recording[:count] for recording in recordings]
        start = time.perf_counter()
        run(*some)
        return time.perf_counter() - start

    count = min(at_least, len(recordings[0]))
    seconds(count)
    while count < len(recordings[0]) and seconds(count) < CALL_S / 2:
        count = min(2 * count, len(recordings[0]))
    return count / statistics.median(seconds(count) for _ in range(CALLS))

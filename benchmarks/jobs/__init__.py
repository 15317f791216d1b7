"""Whole jobs, from a file to a pandas table, each beside the best script that we can write for it."""

import os
import statistics
import sys
import tempfile
import warnings
from collections import deque
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np

import gpuvision as gv
from benchmarks import page, widths
from benchmarks.harness import RECORDINGS, best_times, clock_for, on_one_core
from benchmarks.jobs import flows, pools, shadows

JOBS = (*pools.JOBS, *shadows.JOBS, *flows.JOBS)
LEAST, MEDIAN, COMPUTING = 1, 2.5, 10
SHORT_S = 0.02  # a job that is over sooner runs several times in each round
COLUMNS = ("Job", "File", "Ours", "Peer", "Theirs", "Only reading", "Ratio", "Target", "Compiling")


def only_read(frames):
    """A mapped file is read only as its pixels are touched, which is quickest in the order of storing."""
    if not isinstance(frames, np.ndarray):
        return deque(frames, 0)
    return frames[:, :: np.sign(frames.strides[1])].reshape(len(frames), -1).max()


def check(job, path):
    ours = job.ours(path)
    job.check(ours if "frame" in ours else ours.reset_index(), job.theirs(job.source.read(path)))


def measure(job, path, options):
    """Seconds for each side, for only reading, and for our first run, which compiles."""
    clock, read = clock_for(options), job.source.read
    rivals = {
        "ours": lambda: job.ours(path),
        "theirs": lambda: job.theirs(read(path)),
        "reading": lambda: only_read(read(path)),
    }
    first = best_times({"first": rivals["ours"]}, 1, 1, clock)
    check(job, path)
    is_short = max(best_times(rivals, 1, 1, clock).values()) < SHORT_S
    return first | best_times(rivals, 5, 5 if is_short else 1, clock)


def times_here(options):
    warnings.filterwarnings("ignore", module="pyMRAW")
    found = []
    for job in JOBS:
        if options.only and not any(word.lower() in job.work.lower() for word in options.only):
            continue
        with tempfile.TemporaryDirectory(prefix="gpuvision-benchmark-") as folder:
            path = job.source.made_in(Path(folder))
            if options.check:
                check(job, path)
                continue
            count, height, width = gv.open(path).shape
            file = f"{job.source.kind}, {job.source.count or count:,}×{height}×{width}"
            with nullcontext() if options.cpu_time else on_one_core():
                found.append(
                    (job.work, file + "†" * bool(job.source.write), job.peer, measure(job, path, options))
                )
    return found


def print_tables(found):
    ratios, short = {}, []
    for work, file, peer, times in found:
        ratios[work] = times["theirs"] / times["ours"]
        # Nothing can be ten times as fast as a peer that reads for more than a tenth of its time.
        target = COMPUTING if times["reading"] < times["theirs"] / COMPUTING else LEAST
        ours, theirs, reading = (page.duration(times[name]) for name in ("ours", "theirs", "reading"))
        ratio, compiling = page.ratio(ratios[work], target), f"{times['first'] - times['ours']:.1f} s"
        page.row(COLUMNS, work, file, ours, peer, theirs, reading, ratio, f"{target}×", compiling)
        short.append(ratios[work] < target)
    every = ratios.values()
    columns = ("Jobs", f"Median (target {MEDIAN}×)", "Least", "Greatest", "Under their targets")
    spread = (
        page.ratio(statistics.median(every), MEDIAN),
        page.ratio(min(every), LEAST),
        page.ratio(max(every)),
    )
    page.row(columns, len(every), *spread, page.bold_if(sum(short), any(short)))


def run(options):
    if not RECORDINGS.is_dir():
        return print("The whole jobs need the real recordings. Name their folder in GPUVISION_RECORDINGS.")
    if unknown := [
        word for word in options.only if not any(word.lower() in job.work.lower() for job in JOBS)
    ]:
        sys.exit(f"No job has {unknown[0]!r} in its name. They are: {'; '.join(job.work for job in JOBS)}.")
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, GPUVISION_CACHE=empty):
        found = widths.call(options.width or widths.available()[-1], times_here, options)
    if found:
        print_tables(found)

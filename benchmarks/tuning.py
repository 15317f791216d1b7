"""Specialising beside the general program, and tuning beside the default and an exhaustive search."""

import os
import tempfile
import time
from unittest import mock

import numpy as np

import gpuvision as gv
from benchmarks.harness import ONE_THREAD, melt_pools, race, report
from gpuvision.apps import particles, tracking
from gpuvision.measure.tuner.tuning import BUDGET

CALLS = 1000


def specialising():
    dark = np.full((100, 100), 5, np.uint8)
    usual = {"use_dark": True, "dark": dark, "smoothing": particles.GAUSSIAN, "measure_shape": True}
    found = gv.specialization(particles.survey, melt_pools(500), **ONE_THREAD, **usual)
    report(
        "`particles.survey` specialised, beside the general program",
        f"repaid after {found.payback_frames:,.0f} frames",
        found.speedup,
        1.5,
    )


def tuning():
    frames = np.random.default_rng(0).integers(0, 256, (400, 64, 64), np.uint8)
    options = {"backend": "cpu", "template": frames[0, 20:32, 20:32].copy()}
    default, tuned = (
        tracking.track.compile((64, 64), "uint8", tune=tune, **options) for tune in (False, True)
    )
    space = tuned.tuning.space
    candidates = {point: tuned.candidate(space.named(point)) for point in space.points}  # compiles aside

    totals = {default: 0.0, tuned: 0.0}
    for _ in range(CALLS):
        for program in totals:
            start = time.perf_counter()
            program.run(frames)
            totals[program] += time.perf_counter() - start
    report(
        f"Time of {CALLS:,} calls with tuning on, over the default's, compiles aside",
        "",
        totals[tuned] / totals[default],
        1.05,
        at_most=True,
    )

    times = race(
        {point: lambda program=program: program.run(frames) for point, program in candidates.items()}, 40
    )
    chosen = times[tuple(tuned.tuning.best.values())]
    figures = f"{BUDGET} trials, {len(times)} settings"
    report(
        "Time of the tuned plan, over the best of all settings",
        figures,
        chosen / min(times.values()),
        1.05,
        at_most=True,
    )


def run():
    specialising()
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, GPUVISION_CACHE=cache):
        tuning()

"""The pore model on simulated seeds that it never saw, beside the same network given only the area."""

import numpy as np
from sklearn.metrics import r2_score

from benchmarks.harness import report
from gpuvision.apps import meltpool

INPUTS = {
    "all the monitor's statistics": meltpool.pores.STATISTICS,
    "the area's mean and variance": ("area_mean", "area_variance"),
    "the area's mean": ("area_mean",),
}


def windows(seeds):
    return meltpool.labelled_windows(*(meltpool.simulate(20_000, seed=seed) for seed in seeds))


def run():
    training, (clips, truth) = windows(range(4)), windows(range(100, 103))
    for name, inputs in INPUTS.items():
        predictor = meltpool.predictor(meltpool.train(*training, inputs=inputs))
        scores = np.array([predictor.run(clip)["pore_score"][-1] for clip in clips])
        report(
            f"R² from {name}",
            f"{len(clips)} held-out windows",
            r2_score(truth, scores),
            unit="",
        )

import numpy as np

from gpuvision import lab


def smallest_batch(yours):
    hints = {
        18: "The launch should be a tenth of the whole time.",
        200: "That is a whole batch's time, in µs.",
    }
    lab.check(yours, 180, hints=hints)


def count_bright(source):
    def counts(frames, level):
        return (frames > level).sum((1, 2), np.int32)

    noise = np.random.default_rng(0).integers(0, 256, (8, 100, 100), np.uint8)
    flat = np.arange(197, 205, dtype=np.uint8).repeat(100 * 100).reshape(noise.shape)
    cases = {"eight frames of noise": (noise, 80), "flat frames around the level": (flat, 200)}
    lab.check_kernel(source, counts, cases, zeroed=True, threads=128, blocks=8)


MISTAKES = {
    "smallest_batch": [("180", "200", "whole batch's time"), ("180", "179", "too low")],
    "count_bright": [
        ("counts[blockIdx.x]", "counts[0]", "at [0]"),
        ("counts[blockIdx.x]", "counts[blockIdx]", "Name the axis"),
        ("blockIdx.x * 100 * 100", "blockIdx.x * 100", "at [1]"),
    ],
}

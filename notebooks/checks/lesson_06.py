import numpy as np

from gpuvision import lab

from .work import counted, excess


def smallest_batch(yours):
    hints = {
        18: "The launch should be a tenth of the whole time.",
        200: "That is a whole batch's time, in µs.",
    }
    lab.check(yours, 180, hints=hints)


def count_bright(source):
    def counts(frames, level):
        return (frames > level).sum((1, 2), np.int32)

    def judge():
        return excess(
            counted(source, noise, 80, np.zeros(8, np.int32), threads=128, blocks=8),
            atomics=(8 * 128, "Threads queue for an atomic, so let each add to `counts` only once."),
            busiest_block=(12_000, "Each block should read its own frame, and no other."),
            longest_path=(1000, "All 128 of a block's threads should share out its frame."),
        )

    noise = np.random.default_rng(0).integers(0, 256, (8, 100, 100), np.uint8)
    flat = np.arange(197, 205, dtype=np.uint8).repeat(100 * 100).reshape(noise.shape)
    cases = {"eight frames of noise": (noise, 80), "flat frames around the level": (flat, 200)}
    lab.check_kernel(source, counts, cases, zeroed=True, judge=judge, threads=128, blocks=8)


EVERY_FRAME = """frames;
  if (blockIdx.x > 0) return;
  for (int n = 1; n < 8; n++) {
    int bright = 0;
    for (int i = threadIdx.x; i < 10000; i += 128) bright += frames[10000 * n + i] > level;
    atomicAdd(&counts[n], bright);
  }
  int mine = 0;"""
MISTAKES = {
    "smallest_batch": [("180", "200", "whole batch's time"), ("180", "179", "too low")],
    "count_bright": [
        ("counts[blockIdx.x]", "counts[0]", "at [0]"),
        ("counts[blockIdx.x]", "counts[blockIdx]", "Name the axis"),
        ("blockIdx.x * 100 * 100", "blockIdx.x * 100", "at [1]"),
        ("int mine = 0;", "int mine;", "is uninitialized"),
        # Cheats
        ("frames + blockIdx.x * 100 * 100;\n  int mine = 0;", EVERY_FRAME, "its own frame"),
        (
            "threadIdx.x; pixel < 100 * 100; pixel += blockDim.x",
            "0; threadIdx.x == 0 && pixel < 100 * 100; pixel++",
            "All 128",
        ),
        (
            "pixel < 100 * 100; pixel += blockDim.x",
            "threadIdx.x < 32 && pixel < 10000; pixel += 32",
            "All 128",
        ),
        (
            "mine += frame[pixel] > level;",
            "if (frame[pixel] > level) atomicAdd(&counts[blockIdx.x], 1);",
            "only once",
        ),
    ],
}

import numpy as np

import gpuvision as gv
from gpuvision import lab

NOISE = np.random.default_rng(0).uniform(0, 255, (32, 32)).astype(np.float32)


def sectors(yours):
    hints = {
        4: "That would be so if the lanes read neighbouring pixels. How far apart are theirs?",
        32: "A float has 4 bytes, and a sector 32. Do some lanes share one?",
    }
    lab.check(yours, 16, hints=hints)


def passes(yours):
    hints = {1: "The lanes differ in x, which is the first index here.", 31: "Count the first pass too."}
    lab.check(yours, 32, hints=hints)


def busy_warps(yours):
    lab.check(yours, 32, hints={4: "That would be so if the 128 were side by side. Which threads are they?"})


def subtract(source):
    _check(source, lambda patch: patch - 10, {"random pixels": NOISE}, threads=256)


def transpose(source):
    _check(source, np.transpose, {"random pixels": NOISE}, threads=(32, 32))


def brightest(source):
    cases = {"pixels that are all below zero": NOISE - 300}
    for at in (0, 1, 341, 512, 682, 1023):
        cases[f"the brightest pixel at {at}"] = patch = NOISE.copy()
        patch.flat[at] = 300
    _check(source, lambda patch: patch.max()[None], cases, threads=1024)


def _check(source, reference, patches, threads):
    def judge():
        with gv.meter() as meter:
            lab.run_cuda(source, NOISE, reference(NOISE).copy(), threads=threads)
        (counts,) = meter.kernels
        print(
            f"The answer is right. Sectors: {counts.sectors:,} (ideal {counts.ideal_sectors:,}). "
            f"Bank conflicts: {counts.bank_conflicts:,}. Busy lanes: {counts.active_lanes:.1f} of 32."
        )
        if counts.sectors > counts.ideal_sectors:
            return "sectors are wasted. In one request, neighbouring lanes should have neighbouring pixels."
        if counts.bank_conflicts:
            return "there are bank conflicts. Which banks do a warp's 32 words fall in?"
        if counts.active_lanes < 24:
            return "too many lanes are idle. The goal is 24 busy ones, on average."
        return None

    cases = {name: (patch,) for name, patch in patches.items()}
    lab.check_kernel(source, reference, cases, judge=judge, threads=threads, emulator=True)


MISTAKES = {
    "sectors": [("16", "4", "How far apart"), ("16", "32", "share one")],
    "subtract": [
        ("256 * i + threadIdx.x", "4 * threadIdx.x + i", "sectors are wasted"),
        ("256 * i", "32 * i", "race"),
        ("i < 4", "i < 1", "never sets 768"),
    ],
    "passes": [("32", "31", "first pass"), ("32", "1", "first index")],
    "transpose": [
        ("[33]", "[34]", "there are bank conflicts"),
        ("= tile[x][y]", "= tile[y][x]", "at [0, 1]"),
        ("= tile[x][y]", "= patch[32 * x + y]", "sectors are wasted"),
    ],
    "busy_warps": [("32", "4", "side by side")],
    "brightest": [
        ("gap > 0", "gap > 1", "yours has"),
        ("gap = 512", "gap = 256", "yours has"),
        ("t < gap", "t <= gap", "out of bounds"),
        (
            "= 512; gap > 0; gap /= 2) {\n    if (t < gap)",
            "= 1; gap < 1024; gap *= 2) {\n    if (t % (2 * gap) == 0)",
            "lanes are idle",
        ),
    ],
}

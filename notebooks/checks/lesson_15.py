import numpy as np

from gpuvision import lab

from .work import counted, excess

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
    advice = "Keep all 256 threads, with four pixels each, and read each pixel once."
    limits = {"requests": (64, advice), "longest_path": (30, advice)}
    _check(source, lambda patch: patch - 10, {"random pixels": NOISE}, 256, limits)


def transpose(source):
    advice = "Keep one pixel for each thread, which goes into the tile once, and out of it once."
    limits = {"requests": (64, advice), "shared_requests": (64, advice), "longest_path": (30, advice)}
    _check(source, np.transpose, {"random pixels": NOISE}, (32, 32), limits)


def brightest(source):
    cases = {"pixels that are all below zero": NOISE - 300}
    for at in (0, 1, 341, 512, 682, 1023):
        cases[f"the brightest pixel at {at}"] = patch = NOISE.copy()
        patch.flat[at] = 300
    advice = (
        "Keep the knockout: each round has half the comparisons of the last, and a thread makes one at most."
    )
    most = {"requests": 40, "shared_requests": 200, "atomics": 0, "longest_path": 200, "instructions": 6000}
    limits = {name: (count, advice) for name, count in most.items()}
    _check(source, lambda patch: patch.max()[None], cases, 1024, limits)


def _check(source, reference, patches, threads, limits):
    def judge():
        counts = counted(source, NOISE, reference(NOISE).copy(), threads=threads)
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
        return excess(counts, **limits)  # busy lanes are no gain if their work is not needed

    cases = {name: (patch,) for name, patch in patches.items()}
    hints = {"race in global": "No two threads should store to the same element."}
    lab.check_kernel(source, reference, cases, judge=judge, hints=hints, threads=threads, emulator=True)


KNOCKOUT = "= 512; gap > 0; gap /= 2) {\n    if (t < gap)"
UNMENDED = "= 1; gap < 1024; gap *= 2) {\n    if (t % (2 * gap) == 0)"
MISTAKES = {
    "sectors": [("16", "4", "How far apart"), ("16", "32", "share one")],
    "subtract": [
        ("256 * i + threadIdx.x", "4 * threadIdx.x + i", "sectors are wasted"),
        ("256 * i", "32 * i", "No two threads"),
        ("i < 4", "i < 1", "never sets 768"),
        # Cheats
        (
            "i < 4; i++) {\n    int at = 256",
            "threadIdx.x < 32 && i < 32; i++) {\n    int at = 32",
            "all 256 threads",
        ),
        ("patch[at] - 10", "patch[at] + 0 * patch[threadIdx.x] - 10", "each pixel once"),
    ],
    "passes": [("32", "31", "first pass"), ("32", "1", "first index")],
    "transpose": [
        ("[33]", "[34]", "there are bank conflicts"),
        ("= tile[x][y]", "= tile[y][x]", "at [0, 1]"),
        ("= tile[x][y]", "= patch[32 * x + y]", "sectors are wasted"),
        # Cheats
        (
            "out[32 * y + x] = tile[x][y];",
            "if (y == 0) for (int i = 0; i < 32; i++) out[32 * i + x] = tile[x][i];",
            "one after another",
        ),
        (
            "out[32 * y + x] = tile[x][y];",
            "for (int i = 0; i < 32; i++) { float seen = tile[i][y]; if (i == x) out[32 * y + x] = seen; }",
            "lanes are idle",
        ),
    ],
    "busy_warps": [("32", "4", "side by side")],
    "brightest": [
        ("gap > 0", "gap > 1", "yours has"),
        ("gap = 512", "gap = 256", "yours has"),
        ("t < gap", "t <= gap", "out of bounds"),
        (KNOCKOUT, UNMENDED, "lanes are idle"),
        # Cheats: each keeps the lanes busy, with work that is not needed.
        (
            "if (t == 0) {\n    out[0] = best[0];",
            "float most = best[0];\n  for (int i = 0; i < 1024; i++) most = max(most, best[i]);\n"
            "  if (t == 0) {\n    out[0] = most;",
            "requests to shared memory",
        ),
        (
            KNOCKOUT,
            UNMENDED.replace("if (", "for (int i = 0; i < 8; i++) { float unused = patch[t]; }\n    if ("),
            "requests to global memory",
        ),
        (
            "if (t < gap) {\n      best[t] = max(best[t], best[t + gap]);",
            "{\n      float most = max(best[t], best[t ^ gap]);\n"
            "      __syncthreads();\n      best[t] = most;",
            "requests to shared memory",
        ),
        (
            "if (t < gap) {\n      best[t] = max(best[t], best[t + gap]);",
            "if (gap == 1 && t == 0) {\n"
            "      for (int i = 1; i < 1024; i++) best[0] = max(best[0], best[i]);",
            "lanes are idle",
        ),
    ],
}

import numpy as np

from gpuvision import lab

from .work import counted, excess

RAMP = np.arange(30, 130, dtype=np.uint8)
NOISE = np.random.default_rng(0).integers(0, 256, 100, np.uint8)
NO_LOOP = "The threads are the loop. All 100 run your lines at once, so let thread x set only element x."


def highest_fps(yours):
    hints = {
        200_000: "That is for one kernel. Each frame needs eight launches.",
        40: "That is the time a frame, in µs. How many of those fit in a second?",
        0.025: "That is frames a microsecond.",
    }
    lab.check(yours, 25_000, tolerance=0.001, hints=hints)


def threshold(source):
    cases = {
        "level 80 and the pixels 30, 31, 32 and so on": (RAMP, 80),
        "level 200 and random pixels": (NOISE, 200),
        "level 255 and a white row": (np.full(100, 255, np.uint8), 255),
    }
    _check(source, np.greater, cases)


def differences(source):
    def rise(row):
        return np.diff(row.astype(np.int32), prepend=row[0])

    cases = {"the pixels 30, 31, 32 and so on": (RAMP,), "pixels that rise and fall": (NOISE,)}
    _check(source, rise, cases)


def _check(source, reference, cases):
    def judge():
        inputs = next(iter(cases.values()))
        counts = counted(source, *inputs, reference(*inputs), threads=100)
        return excess(counts, longest_path=(22, NO_LOOP))

    hints = {"race": NO_LOOP}
    lab.check_kernel(source, reference, cases, judge=judge, hints=hints, threads=100, emulator=True)


MISTAKES = {
    "highest_fps": [
        ("8 * 5", "5", "eight launches"),
        ("1e6 / ", "", "time a frame"),
        ("1e6 / (8 * 5)", "25,000", "no commas"),
    ],
    "threshold": [
        ("> level", ">= level", "at [50] yours has True"),
        ("> level", "> 85", "at [51] yours has False"),
        ("> level", "> 80", "level 200"),
        ("mask[x] = row[x] > level;", "if (row[x] > level) mask[x] = true;", "never sets 51"),
        ("mask[x] = row[x] > level;", "mask = row > level", "no NumPy"),
        ("threadIdx.x", "threadidx.x", "Did you mean `threadIdx`"),
        (
            "mask[x] = row[x] > level;",
            "for x in range(100):\n    mask[x] = row[x] > level",
            "threads are the loop",
        ),
        ("int x = threadIdx.x;", "for (int x = 0; x < 100; x++)", "threads are the loop"),
        # Cheats
        ("int x = threadIdx.x;", "if (threadIdx.x == 0) for (int x = 0; x < 100; x++)", "one after another"),
        (
            "int x = threadIdx.x;",
            "if (threadIdx.x < 32) for (int x = threadIdx.x; x < 100; x += 32)",
            "one after another",
        ),
        ("int x = threadIdx.x;", "for (int x = 0; x < 100; x++) if (x == threadIdx.x)", "one after another"),
    ],
    "differences": [
        ("x > 0", "x >= 0", "out of bounds"),
        ("rise[x] = 0;", "", "never sets 1 of"),
        ("row[x] - row[x - 1]", "abs(row[x] - row[x - 1])", "rise and fall"),
        ("row[x - 1]", "row[threadIdx.x - 2]", "row[-1]"),
        # Cheats
        ("int x = threadIdx.x;", "if (threadIdx.x == 0) for (int x = 0; x < 100; x++)", "one after another"),
    ],
}

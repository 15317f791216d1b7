import numpy as np

from gpuvision import lab

RAMP = np.arange(30, 130, dtype=np.uint8)
NOISE = np.random.default_rng(0).integers(0, 256, 100, np.uint8)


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
    lab.check_kernel(source, np.greater, cases, threads=100)


def differences(source):
    def rise(row):
        return np.diff(row.astype(np.int32), prepend=row[0])

    cases = {"the pixels 30, 31, 32 and so on": (RAMP,), "pixels that rise and fall": (NOISE,)}
    lab.check_kernel(source, rise, cases, threads=100, emulator=True)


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
    ],
    "differences": [
        ("x > 0", "x >= 0", "out of bounds"),
        ("rise[x] = 0;", "", "never sets 1 of"),
        ("row[x] - row[x - 1]", "abs(row[x] - row[x - 1])", "rise and fall"),
    ],
}

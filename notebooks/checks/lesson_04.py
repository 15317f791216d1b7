import numpy as np

from gpuvision import lab

from .work import counted, excess


def blur(source):
    def sums(row):
        corrected = np.pad(row.astype(np.int32) - 10, 1, "edge")
        return corrected[:-2] + corrected[1:-1] + corrected[2:]

    def judge():
        return excess(
            counted(source, noise, sums(noise), threads=100),
            longest_path=(30, "Keep one pixel for each thread. They only have to wait for each other once."),
            requests=(
                8,
                "That avoids the race by doing the first step again. Share `corrected`, and wait for it.",
            ),
        )

    noise = np.random.default_rng(0).integers(0, 256, 100, np.uint8)
    cases = {"a row of noise": (noise,), "a black row": (np.zeros(100, np.uint8),)}
    hints = {"race": "Between the two, every thread has to wait at the same __syncthreads()."}
    lab.check_kernel(source, sums, cases, judge=judge, hints=hints, threads=100, emulator=True)


def largest_side(yours):
    hints = {16384: "That is the number of pixels. How long is a side?", 221: "Each pixel needs 3 bytes."}
    lab.check(yours, 128, hints=hints)


MISTAKES = {
    "blur": [
        ("__syncthreads();", "__syncwarp();", "race"),
        ("__syncthreads();", "if (x > 0) __syncthreads();", "same __syncthreads()"),
        ("__syncthreads();", "__syncthreads()", "ends with `;`"),
        ("__syncthreads();", "syncthreads();", "Did you mean `__syncthreads`"),
        # Cheats
        (
            "corrected[left] + corrected[x] + corrected[right]",
            "row[left] + row[x] + row[right] - 30",
            "first step again",
        ),
        (
            "corrected[x] = row[x] - 10;",
            "if (x == 0) for (int i = 0; i < 100; i++) corrected[i] = row[i] - 10;",
            "one after another",
        ),
        (
            "corrected[x] = row[x] - 10;",
            "for (int i = 0; i < 100; i++) { if (i == x) corrected[x] = row[x] - 10; __syncthreads(); }",
            "one after another",
        ),
    ],
    "largest_side": [("** 0.5", "", "number of pixels"), (" / 3", "", "needs 3 bytes")],
}

import numpy as np

from gpuvision import lab


def blur(source):
    def sums(row):
        corrected = np.pad(row.astype(np.int32) - 10, 1, "edge")
        return corrected[:-2] + corrected[1:-1] + corrected[2:]

    noise = np.random.default_rng(0).integers(0, 256, 100, np.uint8)
    cases = {"a row of noise": (noise,), "a black row": (np.zeros(100, np.uint8),)}
    lab.check_kernel(source, sums, cases, threads=100, emulator=True)


def largest_side(yours):
    hints = {16384: "That is the number of pixels. How long is a side?", 221: "Each pixel needs 3 bytes."}
    lab.check(yours, 128, hints=hints)


MISTAKES = {
    "blur": [
        ("__syncthreads();", "__syncwarp();", "race"),
        ("__syncthreads();", "if (x > 0) __syncthreads();", "__syncthreads()"),
        ("__syncthreads();", "__syncthreads()", "ends with `;`"),
    ],
    "largest_side": [("** 0.5", "", "number of pixels"), (" / 3", "", "needs 3 bytes")],
}

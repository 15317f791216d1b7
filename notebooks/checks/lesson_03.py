import re

import numpy as np

from gpuvision import lab


class Word(int):
    """Shown as the lesson shows one."""

    def __repr__(self):
        return f"{self:032b}"[::-1].replace("0", ".")


def lasts(yours):
    words = (0x00FFFFF0, 0x0F031C50, 0xC0000003, 0xFFFFFFFF, 0)
    lab.check_function(yours, lambda word: word & ~(word >> 1), [(Word(w),) for w in words], bits=True)


def pack(source):
    def words(pixels, level):
        return np.packbits(pixels > level, bitorder="little").view(np.uint32)

    cases = {
        "level 80 and the pixels 30, 31, 32 and so on": (np.arange(30, 126, dtype=np.uint8), 80),
        "level 200 and random pixels": (np.random.default_rng(0).integers(0, 256, 96, np.uint8), 200),
    }
    lab.check_kernel(source, words, cases, threads=96, bits=True)
    if re.search(r"\bif *\([^;]*% *32[^;]*__ballot_sync", source):
        print("Only the threads that enter your `if` vote. Vote before it, and keep the word in a variable.")


MISTAKES = {
    "lasts": [
        (">> 1", "<< 1", "wrong   ....1..................1........"),
        ("word & ~(word >> 1)", "1 << word.bit_length() - 1", "given ....1.1...111...11......1111...."),
    ],
    "pack": [
        ("> level", ">= level", "wrong   ..................1............."),
        ("x % 32 == 0", "x % 32 == 0 && word != 0", "never sets 1 of"),
        ("x % 32 == 0", "x == 32", "never sets 2 of"),
        (
            "unsigned word = __ballot_sync(0xffffffff, pixels[x] > level);\n  if (x % 32 == 0) {",
            "if (x % 32 == 0) {\n    unsigned word = __ballot_sync(0xffffffff, pixels[x] > level);",
            "Vote before it",
        ),
        ("x / 32", "x // 32", "begins a comment"),
        ("words[x / 32]", "words[x]", "out of bounds"),
    ],
}

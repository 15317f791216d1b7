import re

import numpy as np

from gpuvision import lab

from .work import counted, excess


class Word(int):
    """Shown as the lesson shows one. It knows how many operations on words it took to make."""

    def __new__(cls, value, operations=0):
        word = super().__new__(cls, value)
        word.operations = operations
        return word

    def __repr__(self):
        return f"{self:032b}"[::-1].replace("0", ".")


def _counted(name):
    def operation(*words):
        value = getattr(int, name)(*words)
        earlier = sum(getattr(word, "operations", 0) for word in words)
        return value if value is NotImplemented else Word(value, earlier + 1)

    return operation


for _name in ("and", "or", "xor", "lshift", "rshift", "add", "sub", "mul", "floordiv", "mod"):
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(Word, _method, _counted(_method))
Word.__invert__, Word.__neg__ = _counted("__invert__"), _counted("__neg__")


def lasts(yours):
    def judge():
        made = yours(Word(0x0F031C50))
        if isinstance(made, Word) and made.operations <= 8:
            return None
        return (
            "the answer is right, but it goes through the bits one by one. "
            "Three operations on the whole word are enough, as for `starts`."
        )

    words = (0x00FFFFF0, 0x0F031C50, 0xC0000003, 0xFFFFFFFF, 0, *range(1, 2**32, 98_765_431))
    cases = [(Word(word),) for word in words]
    lab.check_function(yours, lambda word: word & ~(word >> 1), cases, bits=True, judge=judge)


def pack(source):
    def words(pixels, level):
        return np.packbits(pixels > level, bitorder="little").view(np.uint32)

    cases = {
        "level 80 and the pixels 30, 31, 32 and so on": (np.arange(30, 126, dtype=np.uint8), 80),
        "level 200 and random pixels": (np.random.default_rng(0).integers(0, 256, 96, np.uint8), 200),
    }

    def judge():
        if "__ballot_sync" not in re.sub(r"//.*|(?s:/\*.*?\*/)", "", source):
            return "the answer is right, but no warp votes. One __ballot_sync packs all 32 bits."
        pixels = np.arange(30, 126, dtype=np.uint8)
        counts = counted(source, pixels, 80, words(pixels, 80), threads=96)
        advice = "Each thread reads its own pixel, and the vote makes the whole word."
        return excess(counts, atomics=(0, advice), shared_requests=(0, advice), longest_path=(18, advice))

    hints = {"race": "Each word should be stored by one thread, in the warp that voted on it."}
    lab.check_kernel(source, words, cases, judge=judge, hints=hints, threads=96, bits=True, emulator=True)
    if re.search(r"\bif *\([^;]*% *32[^;]*__ballot_sync", source):
        print("Only the threads that enter your `if` vote. Vote before it, and keep the word in a variable.")


VOTE = "__ballot_sync(0xffffffff, pixels[x] > level);"
BY_LOOP = "if (x % 32 == 0) for (int i = 0; i < 32; i++) word |= (unsigned)(pixels[x + i] > level) << i;"
MISTAKES = {
    "lasts": [
        (">> 1", "<< 1", "wrong   ....1..................1........"),
        ("word & ~(word >> 1)", "1 << word.bit_length() - 1", "given ....1.1...111...11......1111...."),
        ("return ", "", "without a `return`"),
        # Cheats
        ("word & ~(word >> 1)", "sum(1 << x for x in range(32) if word >> x & 3 == 1)", "one by one"),
        ("word & ~(word >> 1)", "sum(word & ~(word >> 1) & 1 << x for x in range(32))", "one by one"),
        (
            "word & ~(word >> 1)",
            'int(f"0{word:b}".replace("01", "0x").translate({49: 48, 120: 49}), 2)',
            "one by one",
        ),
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
        ("x % 32 == 0", "true", "stored by one thread"),
        # Cheats
        (VOTE, f"0;  // {VOTE}\n  {BY_LOOP}", "no warp votes"),
        (VOTE, f"0 * {VOTE}\n  {BY_LOOP}", "one after another"),
        (
            "if (x % 32 == 0) {\n    words[x / 32] = word;",
            "if (x < 3) words[x] = 0;\n  __syncthreads();\n"
            "  {\n    atomicOr(&words[x / 32], word & 1u << x % 32);",
            "atomic updates",
        ),
    ],
}

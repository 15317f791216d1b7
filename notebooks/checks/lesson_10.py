import math
from itertools import product

from gpuvision import lab


def count_waves(yours):
    def waves(blocks, resident, multiprocessors):
        return math.ceil(blocks / (resident * multiprocessors))

    cases = [(161, 4, 40), (160, 4, 40), (1, 4, 40), (1024, 4, 40), (1024, 2, 132), (25, 3, 8)]
    cases += product(range(1, 2000, 97), (1, 2, 5), (8, 108))
    hints = {161 / 160: "A wave that is nearly empty takes as long as a full one. Round up."}
    lab.check_function(yours, waves, cases, hints=hints)


def fewest_waves(yours):
    hints = {
        1364 / 160: "A wave that is partly full still counts as one.",
        8: "That many waves hold 1,280 blocks. How many are there?",
        7: "That is the largest filter alone. Do the other four fit in the gap that it leaves?",
        12: "That is one stream. On several, a kernel can start in the gap that another leaves.",
    }
    lab.check(yours, 9, hints=hints)


MISTAKES = {
    "count_waves": [
        ("math.ceil", "", "Round up"),
        ("math.ceil", "round", "too low"),
        ("math.ceil", "1 + int", "given 160, 4, 40"),
        ("(resident * multiprocessors)", "160", "given 1024, 2, 132"),
        # Cheats
        (
            "blocks / (resident * multiprocessors)",
            "{161: 2, 1024: 4 if resident == 2 else 7, 25: 2}.get(blocks, 1)",
            "given 98",
        ),
    ],
    "fewest_waves": [("math.ceil", "", "partly full"), (" + 256 + 64 + 16 + 4", "", "largest filter alone")],
}

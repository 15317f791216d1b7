import numpy as np

from gpuvision import lab


def millimetres(yours):
    hints = {0.04: "That is one frame's travel.", 0.005: "That is the window in seconds."}
    lab.check(yours, 4, tolerance=0.001, hints=hints)


def caught(yours):
    def share(scores, densities, limit):
        return ((scores > limit) & (densities > limit)).sum() / (densities > limit).sum()

    scores, densities = np.array([[3, 4, 2, 0, 3, 2, 0, 1], [3, 4, 3, 2, 0, 1, 0, 0]]) / 100
    cases = [(scores, densities, 0.015), (scores, densities, 0.025), (scores[::-1], densities, 0.035)]
    hints = {
        3: "That is how many. Divide by the number of porous clips.",
        3 / 8: "That is a share of all the clips. Only the porous ones count.",
        3 / 5: "That is the share of the alarms that are right. How many of the porous clips get one?",
        5 / 4: "That counts the false alarms too.",
        75: "That is in per cent.",
    }
    lab.check_function(yours, share, cases, tolerance=0.005, hints=hints)


MISTAKES = {
    "millimetres": [("100 /", "1 /", "one frame's"), (" * 800", "", "in seconds")],
    "caught": [
        (".mean()", ".sum()", "how many"),
        ("[is_porous].mean()", "[is_porous].sum() / len(is_porous)", "all the clips"),
        ("(scores > limit)[is_porous]", "is_porous[scores > limit]", "alarms that are right"),
        ("[is_porous].mean()", ".sum() / is_porous.sum()", "false alarms"),
        # Cheats
        ("(scores > limit)[is_porous].mean()", "0.75", "0.025, 0.75 is too high"),
        ("scores > limit", "scores > 0.015", "too high"),
    ],
}

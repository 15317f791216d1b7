from gpuvision import lab


def millimetres(yours):
    hints = {0.04: "That is one frame's travel.", 0.005: "That is the window in seconds."}
    lab.check(yours, 4, tolerance=0.001, hints=hints)


def caught(yours, scores, densities):
    is_alarm, is_porous = scores > 0.015, densities > 0.015
    both = (is_alarm & is_porous).sum()
    share = both / is_porous.sum()
    hints = {
        both: "That is how many. Divide by the number of porous clips.",
        both / len(scores): "That is a share of all the clips. Only the porous ones count.",
        100 * share: "That is in per cent.",
    }
    lab.check(yours, share, tolerance=0.005, hints=hints)


MISTAKES = {
    "millimetres": [("100 /", "1 /", "one frame's"), (" * 800", "", "in seconds")],
    "caught": [
        (".mean()", ".sum()", "how many"),
        ("[is_porous].mean()", "[is_porous].sum() / len(is_porous)", "all the clips"),
    ],
}

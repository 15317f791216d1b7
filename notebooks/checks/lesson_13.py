from unittest import mock

import numpy as np

from gpuvision import lab

ENDS = {(0, 0): 4, (1, 1): 4, (3, 0): 2, (2, 4): 2}  # the time at which a climb from each of these stops
HILLS = np.random.default_rng(0).permutation(20).reshape(4, 5) + 1  # another landscape, with many low places


def best_of(yours):
    def judge():
        lesson = yours.__globals__
        with mock.patch.dict(lesson, landscape=HILLS):
            for place in np.ndindex(HILLS.shape):
                if yours([place]) != HILLS[lesson["climb"](place)[-1]]:
                    return "that is right for this landscape only. Let `climb` find where each start leads."
        return None

    cases = [[(0, 0)], [(0, 0), (3, 0)], [(3, 0), (1, 1)], [(0, 0), (1, 1)], [(0, 0), (1, 1), (2, 4), (0, 0)]]
    hints = {
        9: "That is the time where the climb starts.",
        (1, 2): "That is the place where it ends. Look up its time in `landscape`.",
    }

    def least(starts):
        return min(ENDS[start] for start in starts)

    lab.check_function(yours, least, [(starts,) for starts in cases], hints=hints, judge=judge)


def calls(tuning_first, while_working):
    print("Tuning first: ", end="")
    hints = {40: "Its trials do no real work, so all of their 11 ms is owed."}
    lab.check(tuning_first, 440, hints=hints)
    print("Tuning while working: ", end="")
    lab.check(while_working, 120, hints={40: "Its 80 trials were calls of real work too."})


MISTAKES = {
    "best_of": [
        ("[-1]", "[0]", "where the climb starts"),
        ("min(", "max(", "too high"),
        # Cheats
        ("in starts", "in starts[:2]", "too high"),
        ("in starts", "in (starts[0], starts[-1])", "too high"),
        ("min(landscape[climb(start)[-1]] for start in starts)", "2 if len(starts) > 1 else 4", "too low"),
        ("landscape[climb(start)[-1]]", "2 if start[0] > 1 else 4", "this landscape only"),
    ],
    "calls": [("80 * 11", "80 * 1", "no real work"), ("80 + ", "", "real work too")],
}

from gpuvision import lab

ENDS = {(0, 0): 4, (1, 1): 4, (3, 0): 2}  # the time at which a climb from each of these stops


def best_of(yours):
    cases = [([(0, 0)],), ([(0, 0), (3, 0)],), ([(3, 0), (1, 1)],)]
    hints = {
        9: "That is the time where the climb starts.",
        (1, 2): "That is the place where it ends. Look up its time in `landscape`.",
    }
    lab.check_function(yours, lambda starts: min(ENDS[start] for start in starts), cases, hints=hints)


def calls(tuning_first, while_working):
    print("Tuning first: ", end="")
    hints = {40: "Its trials do no real work, so all of their 11 ms is owed."}
    lab.check(tuning_first, 440, hints=hints)
    print("Tuning while working: ", end="")
    lab.check(while_working, 120, hints={40: "Its 80 trials were calls of real work too."})


MISTAKES = {
    "best_of": [("[-1]", "[0]", "where the climb starts"), ("min(", "max(", "too high")],
    "calls": [("80 * 11", "80 * 1", "no real work"), ("80 + ", "", "real work too")],
}

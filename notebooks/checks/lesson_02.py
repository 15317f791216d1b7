from gpuvision import lab


def side(yours):
    hints = {30: "That is the crop above, which changed the area.", 23: "Give the whole side, not half."}
    lab.check(yours, 46, hints=hints)


def can_go(yours):
    hints = {frozenset({"labels", "sum_xx", "sum_xy", "sum_yy"}): "Walk on from `angle`: what does it read?"}
    lab.check(yours, {"labels"}, hints=hints)


MISTAKES = {
    "side": [("46", "44", "too low"), ("46", "48", "too high"), ("46", "23", "not half")],
    "can_go": [
        ('{"labels"}', '["labels", "sum_xx", "sum_xy", "sum_yy"]', "Walk on from `angle`"),
        ('{"labels"}', '{"runs"}', "lacks 'labels', and yours should not have 'runs'"),
    ],
}

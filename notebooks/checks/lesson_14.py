import pandas as pd

from gpuvision import lab


def largest(yours):
    def of_table(areas):
        rows = [
            {
                "recording": name,
                "frame": frame,
                "time_s": frame / 1000,
                "area_um2": area,
                "x_um": 0,
                "y_um": 0,
            }
            for name, each in areas.items()
            for frame, area in enumerate(each)
        ]
        return yours(pd.DataFrame(rows))

    def by_hand(areas):
        return max(areas, key=lambda name: sum(areas[name]) / len(areas[name]))

    cases = [
        ({"spike": [0, 0, 90], "steady": [40, 60], "long": [30, 30, 30, 30]},),
        ({"a": [10, 10, 100], "b": [20, 20, 20], "c": [5]},),
    ]
    hints = {
        50: "That is the largest mean. Which recording has it? Try idxmax.",
        "spike": "That one has the largest area in a single frame.",
        "long": "That one has the largest sum, but it has more frames too.",
    }
    lab.check_function(of_table, by_hand, cases, hints=hints)


def first_frame(yours):
    hints = {4900: "Frame 5,000 is itself one of the 100.", 5000: "Its first mean needs earlier frames too."}
    lab.check(yours, 4901, hints=hints)


MISTAKES = {
    "largest": [
        ("idxmax", "max", "largest mean"),
        (".mean()", ".max()", "single frame"),
        (".mean()", ".sum()", "more frames"),
        (".mean()", ".median()", "it is not 'b'"),
        # Cheats
        (".mean().idxmax()", ".mean().index[-1]", "it is not 'c'"),
    ],
    "first_frame": [("99", "100", "itself one of"), (" - 99", "", "earlier frames")],
}

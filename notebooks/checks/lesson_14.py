from gpuvision import lab


def largest(yours, table):
    means = table.groupby("recording")["area_um2"].mean()
    hints = {means.max(): "That is the largest mean. Which recording has it? Try idxmax."}
    lab.check(yours, means.idxmax(), hints=hints)


def first_frame(yours):
    hints = {4900: "Frame 5,000 is itself one of the 100.", 5000: "Its first mean needs earlier frames too."}
    lab.check(yours, 4901, hints=hints)


MISTAKES = {
    "largest": [("idxmax", "max", "largest mean")],
    "first_frame": [("99", "100", "itself one of"), (" - 99", "", "earlier frames")],
}

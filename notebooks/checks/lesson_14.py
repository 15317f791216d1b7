from gpuvision import lab


def largest_frame(yours, table):
    hints = {table["area"].max(): "That is the largest area. Which frame has it? Try idxmax."}
    lab.check(yours, table["area"].to_numpy().argmax(), hints=hints)


def first_frame(yours):
    hints = {4900: "Frame 5,000 is itself one of the 100.", 5000: "Its first mean needs earlier frames too."}
    lab.check(yours, 4901, hints=hints)


MISTAKES = {
    "largest_frame": [("idxmax", "max", "largest area")],
    "first_frame": [("99", "100", "itself one of"), (" - 99", "", "earlier frames")],
}

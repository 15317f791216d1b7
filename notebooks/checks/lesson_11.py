from gpuvision import lab


def kernels_us(yours, profile):
    table = profile.summary()
    kernels = table.query("kind == 'kernel'")
    hints = {
        table["total_us"].sum(): "That adds the spans and runs too, and the kernels lie inside those.",
        kernels["mean_us"].sum(): "That counts one call of each kernel.",
    }
    lab.check(yours, kernels["total_us"].sum(), tolerance=1, hints=hints)


def speedup(yours):
    hints = {
        0.64: "That is the new time, as a share of the old. How many times as fast is that?",
        4.6: "Add up times, and not speeds: what does each part take now?",
        1 / 0.46: "The kernels are the 40%.",
        1 / 0.6: "The kernels still take a little time.",
    }
    lab.check(yours, 1 / 0.64, tolerance=0.05, hints=hints)


MISTAKES = {
    "kernels_us": [
        (""".query("kind == 'kernel'")""", "", "spans and runs"),
        ("total_us", "mean_us", "one call of each"),
    ],
    "speedup": [
        ("1 / ", "", "the new time"),
        ("1 / (0.6 + 0.4 / 10)", "0.6 + 0.4 * 10", "not speeds"),
        (" + 0.4 / 10", "", "a little time"),
    ],
}

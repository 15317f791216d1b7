from gpuvision import lab


def payback_frames(yours):
    hints = {
        15_000: "By then the general program has used 0.3 seconds. But the other has its frames to do too.",
        45_000: "Subtract the times of a frame, and not the rates.",
        60_000: "That is how many the specialised program does in 0.3 seconds. What does it save on each?",
    }
    lab.check(yours, 20_000, tolerance=1, hints=hints)


def blocks_that_fit(yours):
    cases = [(registers,) for registers in (96, *range(8, 256, 8), 255)]
    hints = {65_536 / (256 * 96): "Only whole blocks fit.", 65_536 // 96: "That is the number of threads."}
    lab.check_function(yours, lambda registers: 65_536 // (256 * registers), cases, hints=hints)


MISTAKES = {
    "payback_frames": [
        (" - 1 / 200_000", "", "frames to do too"),
        ("/ (1 / 50_000 - 1 / 200_000)", "* (200_000 - 50_000)", "not the rates"),
    ],
    "blocks_that_fit": [
        ("//", "/", "whole blocks"),
        ("256 * ", "", "number of threads"),
        # Cheats
        ("65_536 // (256 * registers)", "4 if registers <= 64 else 2 if registers <= 128 else 1", "given 8,"),
    ],
}

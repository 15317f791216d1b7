"""Time and length on a picture: the clock and the scale bar under it, and what a ruler reads."""

import math

import numpy as np

from gpuvision.lab.canvas import lines
from gpuvision.lab.layers import Sketch
from gpuvision.lab.pictures import SKY, number

FOOTER, MARGIN = 24, 8  # pixels on screen
LONGEST_BAR = 0.25  # of the picture's width


def time_in_words(seconds: float, longest: float, step: float) -> str:
    """One unit suits times up to `longest`, so that a clock does not jump. Times a `step` apart differ."""
    size, unit = (1, "s") if longest >= 1 else (1e-3, "ms") if longest >= 1e-3 else (1e-6, "µs")
    decimals = max(1 - math.floor(math.log10(step / size) + 0.01), 0) if step > 0 else 3
    return f"{round(seconds / size, decimals) + 0:,.{decimals}f} {unit}"


def length_in_words(pixels: float, um_per_pixel: float | None) -> str:
    if um_per_pixel is None:
        return f"{number(pixels)} pixel{'' if pixels == 1 else 's'}"
    um = round(pixels * um_per_pixel, 9)
    return f"{number(um)} µm" if um < 1000 else f"{number(um / 1e3)} mm"


def ruler_in_words(pixels: float, um_per_pixel: float | None) -> str:
    return "Ruler: " + ", ".join(
        dict.fromkeys(length_in_words(pixels, unit) for unit in (um_per_pixel, None))
    )


def add_ruler(sketch: Sketch, ends: np.ndarray, um_per_pixel: float | None) -> None:
    """`ends` are in the frame's pixels, from its corner."""
    (start, stop), span = sketch.origin + ends * sketch.scale, ends[1] - ends[0]
    across = 5j * np.exp(1j * np.angle(span))
    ruler = lines(start - across, start + across, start, stop, stop - across, stop + across)
    sketch.scene.strokes += [("black", 3.5, ruler), (SKY, 1.5, ruler)]  # to show on any ground
    sketch.notes.append(ruler_in_words(abs(span), um_per_pixel))


def add_footer(sketch: Sketch, clock: str, um_per_pixel: float | None) -> None:
    """Below the picture, so that it hides nothing."""
    scene, scale, (width, height) = sketch.scene, sketch.scale, sketch.size
    scene.size, middle = (width, height + FOOTER), height + FOOTER / 2
    scene.strokes.append((scene.background, FOOTER, lines(1j * middle, width + 1j * middle)))
    most = LONGEST_BAR * width / scale * (um_per_pixel or 1)
    steps = np.array([1, 2, 5]) * 10.0 ** math.floor(math.log10(most))
    pixels = steps[steps <= most * 1.001][-1] / (um_per_pixel or 1)
    left, right = width - MARGIN - pixels * scale + 1j * middle, width - MARGIN + 1j * middle
    scene.strokes.append((scene.ink, 2, lines(left - 4j, left + 4j, left, right, right - 4j, right + 4j)))
    scene.labels.append((clock, MARGIN, middle, "left", "normal"))
    scene.labels.append((length_in_words(pixels, um_per_pixel), left.real - 6, middle, "right", "normal"))

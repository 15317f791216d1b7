import numpy as np
from scipy import ndimage

from gpuvision import lab


def speed(yours):
    def metres_a_second(dx, dy, pixel_um, fps):
        return np.sqrt(dx**2 + dy**2) * pixel_um * fps / 1e6

    cases = [
        (3.0, 4.0, 8, 20_000),
        (-1.5, 0.0, 20, 100_000),
        (np.array([0.6, -2]), np.array([-0.8, 1]), 8, 5000),
    ]
    hints = {800_000: "That is in micrometres a second.", 1.12: "The two steps are a triangle's short sides."}
    lab.check_function(yours, metres_a_second, cases, tolerance=1e-6, hints=hints)


def turn(yours):
    def degrees_apart(direction, heading):
        return np.degrees(np.arccos(np.cos(direction - heading)))

    cases = [(1.0, 0.5), (0.5, 1.5), (3.0, -3.0), (np.array([-3.0, 0.0, 2.0]), np.array([2.5, 3.0, -2.0]))]
    hints = {
        0.5: "That is in radians.",
        -np.degrees(1): "A turn to either side counts as positive.",
        np.degrees(6): "No turn is more than 180°. Go round the shorter way.",
    }
    lab.check_function(yours, degrees_apart, cases, tolerance=1e-6, hints=hints)


def hole_area(yours):
    def holes(mask):
        return int((ndimage.binary_fill_holes(mask) & ~mask).sum())

    ring = np.zeros((7, 8), bool)
    ring[1:6, 1:6] = True
    ring[2:4, 2:5] = False
    hints = {25: "That counts the region too.", 37: "That counts the background too."}
    masks = [
        ring,
        np.zeros((7, 8), bool),
        np.tile(ring, 3),
        *(np.random.default_rng(0).random((6, 7, 8)) < 0.6),
    ]
    lab.check_function(yours, holes, [(mask,) for mask in masks], hints=hints)


MISTAKES = {
    "speed": [
        (" * 1e-6", "", "micrometres"),
        ("np.hypot(dx, dy)", "(dx + dy)", "triangle"),
        # Cheats
        ("pixel_um * 1e-6 * fps", "0.16", "too low"),
    ],
    "turn": [
        ("np.degrees(shorter)", "shorter", "radians"),
        ("np.degrees(shorter)", "np.degrees(apart)", "shorter way"),
        ("np.abs(direction - heading)", "direction - heading", "either side"),
    ],
    "hole_area": [
        ("(filled & ~mask)", "filled", "region too"),
        ("filled & ~mask", "~mask", "background"),
        # Cheats
        ("(filled & ~mask).sum()", "6 * ndimage.label(mask)[1]", "is too"),
        ("(filled & ~mask).sum()", "(ndimage.label(~mask)[0] > 1).sum()", "is too"),
    ],
}

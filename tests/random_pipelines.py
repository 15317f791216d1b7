"""Seeded random pipelines, which mix every kind of node in ways that nobody would think to write.

Back ends that agree can all be wrong, so each step in `random_steps.py` also says what plain NumPy makes of
its operands. It is held to that on the very operands that it had, so that a last bit cannot flip a later
threshold.
"""

import random
import warnings
from typing import Any, NamedTuple

import numpy as np

import gpuvision as gv
from tests import plain_numpy as plain
from tests.random_steps import STEPS
from tests.support import FIELDS, random_frames

REGION_FIELDS = [*FIELDS, "perimeter", "feret_min"]

SHAPES = [(1, 1), (1, 37), (29, 1), (2, 2), (7, 9), (16, 32), (13, 65), (33, 47), (5, 130)]
EXTREMES = [np.nan, np.inf, -0.0, 1e-42, -np.inf, -3.5, 1e9, 50_000, -(2.0**31), 2.0**24 + 2]
SIGNALLING_NAN = 0x7F800001
EVERY_STEP = [step for steps in STEPS.values() for step in steps]
HANDS = 16  # pipelines that every step is dealt out among


class Check(NamedTuple):
    """The options are explained at `Builder.check`."""

    title: str
    results: tuple
    operands: tuple
    expected: Any
    error: float
    margin: float
    is_over_time: bool


def hand(seed):
    """Each `HANDS` seeds in a row hold every step once."""
    return random.Random(seed // HANDS).sample(EVERY_STEP, len(EVERY_STEP))[seed % HANDS :: HANDS]


def random_case(seed, shapes=SHAPES, count=6, checks=None, steps=None):
    """A pipeline, its frames, and values for its parameters.

    It is made of `steps`, if they are given. With `checks`, a list to fill, it returns the values of each.
    """
    rng = random.Random(seed)
    dtype, shape = rng.choice(["uint8", "uint8", "uint16", "float32", "float32"]), rng.choice(shapes)
    frames = random_frames(seed, count, shape, dtype)
    if dtype == "float32" and rng.random() < 0.6:
        frames.reshape(-1)[::41] = np.resize(EXTREMES, frames.reshape(-1)[::41].size)
        frames.reshape(-1).view("uint32")[50::307] = SIGNALLING_NAN
    scale = 257 if dtype == "uint16" else 1
    level = rng.choice([80 * scale, 80 * scale, 60.5 * scale, 0, -1, -80 * scale, 255 * scale, 70_000])
    weights = np.array([rng.randint(-3, 3) for _ in range(9)], rng.choice(["int64", "float32"])).reshape(3, 3)

    def pipeline(frame, level=0, weights=weights):
        builder = Builder(random.Random(seed), frame, level, weights)
        results = builder.results() if steps is None else builder.take_in_full(steps)
        if checks is None:
            return results
        checks[:] = builder.checks
        return {
            f"{number} {k}": value
            for number, check in enumerate(checks)
            for k, value in enumerate((*check.results, *check.operands))
        }

    return gv.pipeline(pipeline), frames, {"level": level}


def assert_steps_match_numpy(seed, backend="reference", knobs=None, **options):
    checks = []
    pipeline, frames, parameters = random_case(seed, checks=checks, **options)
    program = pipeline.compile(frames.shape[1:], frames.dtype, backend=backend, **knobs or {}, **parameters)
    found = program.run(frames)
    for number, check in enumerate(checks):
        values = [found[f"{number} {k}"] for k in range(len(check.results) + len(check.operands))]
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            _compare(check, values[: len(check.results)], values[len(check.results) :], f"seed {seed}")


def _compare(check, results, operands, case):
    operands = [[plain.wide(each) for each in operand] for operand in operands]
    wanted = check.expected(*operands) if check.is_over_time else map(check.expected, *operands)
    sizes = [plain.largest(each) for each in operands[-1]]
    for frame, (found, expected) in enumerate(zip(zip(*results, strict=True), wanted, strict=True)):
        margin = check.margin + check.error * (max(sizes) if check.is_over_time else sizes[frame])
        for k, (ours, theirs) in enumerate(zip(found, _several(expected), strict=True)):
            where, theirs = f"{case}, {check.title}, result {k}, frame {frame}", np.asarray(theirs)
            assert ours.shape == theirs.shape, where
            if ours.dtype.kind == "f":
                theirs = theirs.astype(float).astype(ours.dtype)
                np.testing.assert_allclose(ours, theirs, 1e-6, 1e-37 + margin, err_msg=where)
            elif theirs.dtype.kind == "f":  # ours was rounded
                np.testing.assert_allclose(ours, theirs, 0, 0.5 + margin, err_msg=where)
            else:
                np.testing.assert_array_equal(ours, theirs, where)


def _several(given):
    return tuple(given) if isinstance(given, tuple | list) else (given,)


class Builder:
    """What a step is given: random operands, which other steps make, and `check`."""

    def __init__(self, rng, frame, level, weights):
        self.rng, self.frame, self.level, self.weights = rng, frame, level, weights
        self.checks, self.taking, self.depth = [], [], 0
        self.is_in_full = False
        if rng.random() < 0.4 and min(frame.shape) > 4:
            self.frame = frame[1:-2, 2:].copy()
        self.shape = tuple(map(int, self.frame.shape))

    def check(self, traced, expected, *operands, read=None, error=0, margin=0, is_over_time=False):
        """`traced(*operands)`, which must give `expected(*operands)` in each frame.

        With no `expected`, the same formula serves for NumPy. Either may give a tuple, and `read` makes one
        of a table. Floats may be off by `margin`, and where terms cancel by `error` times the last operand's
        largest element. If it `is_over_time`, `expected` takes and gives all frames at once.
        """
        result = traced(*operands)
        results = _several(read(result) if read else result)
        title = " in ".join(step.__name__ for step in reversed(self.taking))
        self.checks.append(Check(title, results, operands, expected or traced, error, margin, is_over_time))
        return result

    def pick(self, *choices):
        return self.rng.choice(choices)

    def each(self, *choices):
        """All of them where the step was asked for, and one where it only makes an operand."""
        if self.is_in_full and len(self.taking) == 1:
            return self.rng.sample(choices, len(choices))
        return [self.pick(*choices)]

    def take(self, step, depth):
        """A step that gives several results of its kind passes one on."""
        outer, self.depth = self.depth, depth
        self.taking.append(step)
        result = self.pick(*_several(step(self)))
        self.taking.pop()
        self.depth = outer
        return result

    def take_in_full(self, steps):
        self.is_in_full = True
        return {step.__name__: self.take(step, self.pick(0, 0, 1)) for step in steps}

    def _any(self, kind):
        """A step's first operand is the deepest, so that a pipeline does not grow as a power of its depth."""
        depth, self.depth = max(self.depth - 1, 0), self.depth // 2
        return self.take(self.pick(*STEPS[kind]), depth)

    def image(self):
        """Of any sign. It has few enough bits to be multiplied and summed."""
        if self.depth == 0:
            frame, top = self.frame, 65535 if self.frame.dtype == "uint16" else 255
            return self.pick(frame, frame, frame, -frame, frame - top, frame - (top + 1) // 2)
        image = self._any("image")
        return gv.int16(image) if image.dtype.kind == "i" and image.dtype.itemsize > 2 else image

    def whole(self):
        image = self.image()
        return gv.int16(image) if image.dtype.kind == "f" else image

    def finite(self):
        image = self.image()
        return gv.clip(gv.where(gv.isnan(image), 0, image), -1e5, 1e5) if image.dtype.kind == "f" else image

    def mask(self):
        return self._any("mask") if self.depth else abs(self.image()) > abs(self.level) % 30_000

    def table(self):
        """Of regions, with their intensities."""
        return self._any("regions")

    def number(self):
        number = self._any("number")
        return gv.int16(number) if number.dtype.kind in "iub" else number

    def place(self, axis):
        """A whole number that changes from frame to frame, in the image or a little outside it."""
        pixel = gv.int32(self.frame[tuple(map(self.rng.randrange, self.shape))])
        return (pixel + self.rng.randrange(99)) % (self.shape[axis] + 6) - 3

    def border(self):
        return self.pick("mirror", "mirror", "nearest", 0, 7, -5, 300)

    def results(self):
        """A few results at the end of long chains, which the stages are free to rearrange."""
        height, width = self.shape
        every = {
            "image": self.image,
            "part": lambda: self.image()[height // 3 :, : width // 2 + 1],
            "mask": self.mask,
            "number": self.number,
            "column": lambda: self.table()[self.pick(*REGION_FIELDS)],
            "array": lambda: self._any("array"),
            "another array": lambda: self._any("array"),
        }
        found = {}
        for name in self.rng.sample(sorted(every), 3):
            self.depth = self.rng.randint(2, 3)
            found[name] = every[name]()
        return found

"""Seeded random pipelines, which mix every kind of node in ways that nobody would think to write.

Back ends that agree can all be wrong, so most steps also say what plain NumPy makes of their operands.
Each is held to that on the very operands that it had, so that a last bit cannot flip a later threshold.
"""

import random
import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

import gpuvision as gv
from tests import plain_numpy as plain
from tests.support import FIELDS, random_frames

REGION_FIELDS = [*FIELDS, "perimeter", "feret_min"]

SHAPES = [(1, 1), (1, 37), (29, 1), (2, 2), (7, 9), (16, 32), (13, 65), (33, 47), (5, 130)]
EXTREMES = [np.nan, np.inf, -0.0, 1e-42, -np.inf, -3.5, 1e9, 50_000, -(2.0**31), 2.0**24 + 2]
BINOMIALS = {1: [1], 3: [1, 2, 1], 5: [1, 4, 6, 4, 1]}


class Step(NamedTuple):
    result: Any
    operands: tuple
    expected: Any  # a function of one frame's operands
    may_cancel: bool  # so its error is measured against the operands, and not against the result
    is_over_time: bool  # then `expected` takes and gives all frames at once


def random_case(seed, shapes=SHAPES, count=6, steps=None):
    """A pipeline, its frames, and values for its parameters. With `steps`, it returns each step's values."""
    rng = random.Random(seed)
    dtype, shape = rng.choice(["uint8", "uint8", "uint16", "float32", "float32"]), rng.choice(shapes)
    frames = random_frames(seed, count, shape, dtype)
    if dtype == "float32" and rng.random() < 0.6:
        frames.reshape(-1)[::41] = np.resize(EXTREMES, frames.reshape(-1)[::41].size)
    scale = 257 if dtype == "uint16" else 1
    level = rng.choice([80 * scale, 80 * scale, 60.5 * scale, 0, -1, 255 * scale, 70_000])
    weights = np.array([rng.randint(-3, 3) for _ in range(9)], rng.choice(["int64", "float32"])).reshape(3, 3)

    def pipeline(frame, level=0, weights=weights):
        builder = Builder(random.Random(seed), frame, level, weights)
        results = builder.results()
        if steps is None:
            return results
        steps[:] = builder.steps
        return {
            f"{n} {k}": value for n, s in enumerate(steps) for k, value in enumerate((s.result, *s.operands))
        }

    return gv.pipeline(pipeline), frames, {"level": level}


def assert_steps_match_numpy(seed, backend="reference", **options):
    steps = []
    pipeline, frames, parameters = random_case(seed, steps=steps, **options)
    found = pipeline.run(frames, backend=backend, **parameters)
    for number, step in enumerate(steps):
        results, *stacks = (found[f"{number} {k}"] for k in range(1 + len(step.operands)))
        stacks = [plain.wide(stack) for stack in stacks]
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            wanted = step.expected(*stacks) if step.is_over_time else map(step.expected, *stacks)
            largest = abs(np.nan_to_num(stacks[-1] * 1.0, posinf=0, neginf=0)).max() if step.may_cancel else 0
            for result, expected in zip(results, wanted, strict=True):
                if result.dtype.kind != "f":
                    np.testing.assert_array_equal(result, expected, f"step {number}")
                else:
                    expected = np.asarray(expected, float).astype(result.dtype)
                    np.testing.assert_allclose(
                        result, expected, 1e-6, 1e-37 + 2e-5 * largest, err_msg=str(number)
                    )


class Builder:
    def __init__(self, rng, frame, level, weights):
        self.rng, self.frame, self.level, self.weights, self.steps = rng, frame, level, weights, []
        if rng.random() < 0.4 and min(frame.shape) > 4:
            self.frame = gv.crop(frame, top=1, bottom=len(frame) - 2, left=2)

    def choose(self, *makers):
        return self.rng.choice(makers)()

    def step(self, traced, expected, *operands, may_cancel=False, is_over_time=False):
        """With no `expected`, the same formula serves for NumPy."""
        self.steps.append(Step(traced(*operands), operands, expected or traced, may_cancel, is_over_time))
        return self.steps[-1].result

    def image(self, depth):
        if depth == 0:
            return self.frame
        a = self.image(depth - 1)
        a = gv.int16(a) if a.dtype.kind == "i" and a.dtype.itemsize > 2 else a
        return self.rng.choice([self.arithmetic, self.arithmetic, self.filtered, self.filtered, self.other])(
            a, depth
        )

    def arithmetic(self, a, depth):
        rng, step = self.rng, self.step
        factor, divisor = rng.choice([-3, 2, 0.5]), rng.choice([-3, 4, 7, 0.375, -2.5, np.inf])
        name, cast = (
            rng.choice(["exp", "log", "sin", "sqrt", "round"]),
            rng.choice(["uint8", "uint16", "int32"]),
        )

        def whole_products(a):
            whole = step(lambda a: gv.int32(gv.round(a)), lambda a: plain.cast(np.round(a), "int32"), a * 200)
            return step(
                lambda i: gv.map(lambda y, x: i[y, x] * i[y, x + 1], i.shape),
                lambda i: i * plain.shifted(i, 0, 1),
                whole,
            )

        return self.choose(
            lambda: step(lambda a, b: a - b, None, a, self.image(rng.randrange(depth)), may_cancel=True),
            lambda: step(lambda a: a * factor + 9, None, a, may_cancel=True),
            lambda: step(lambda a: a // divisor, None, a),
            lambda: step(lambda a: a % divisor, None, a),
            lambda: step(lambda a, b: a // (b % 5 - 2), None, gv.int16(a), gv.int16(self.frame)),
            lambda: step(
                lambda m, a: gv.where(m, a, -abs(a)),
                lambda m, a: np.where(m, a, -abs(a)),
                self.mask(depth - 1),
                a,
            ),
            lambda: step(
                lambda a, high: gv.clip(a, 10, high), lambda a, high: a.clip(10, high), a, self.level
            ),
            lambda: step(getattr(gv, cast), lambda a: plain.cast(a, cast), a),
            lambda: rng.choice([gv.float32, gv.float64])(a),
            lambda: step(
                getattr(gv, name), getattr(np, name), gv.clip(a / 50, -80, 80), may_cancel=name == "sin"
            ),
            lambda: whole_products(a),
            lambda: a - self.number(depth - 1),
        )

    def filtered(self, a, depth):
        rng, size, axis = self.rng, self.rng.choice([1, 3, 3, 5]), self.rng.randrange(2)
        dy, dx, border = (
            rng.randint(-3, 3),
            rng.randint(-40, 3),
            rng.choice(["mirror", "mirror", "nearest", 0, 7]),
        )

        def step(traced, expected, *operands):
            return self.step(traced, expected, *operands, a, may_cancel=True)

        def each(formula):
            return gv.map(formula, a.shape)

        return self.choose(
            lambda: step(
                lambda a: gv.gaussian(a, size, border=border),
                lambda a: plain.blur(a, BINOMIALS[size], border),
            ),
            lambda: step(
                lambda a: gv.box(a, size, border=border), lambda a: plain.blur(a, [1] * size, border)
            ),
            lambda: step(
                lambda a: gv.erode(a, size, border=border), lambda a: plain.window(a, size, border).min(0)
            ),
            lambda: gv.closing(a, size, border=border),
            lambda: step(
                lambda a: gv.median(a, min(size, 3), border=border),
                lambda a: np.sort(plain.window(a, min(size, 3), border), 0)[min(size, 3) ** 2 // 2],
            ),
            lambda: step(
                lambda a: gv.dilate(a, gv.disk(size), border=border),
                lambda a: plain.window(a, 2 * size + 1, border)[gv.disk(size).ravel()].max(0),
            ),
            lambda: step(
                lambda w, a: gv.convolve(a, w, border=border),
                lambda w, a: sum(
                    plain.shifted(a, 1 - j, 1 - i, border) * w[j, i] for j, i in np.ndindex(3, 3)
                ),
                self.weights,
            ),
            lambda: step(
                # Adding a map over `a` gives the warped image the crop's origin again.
                lambda a: gv.warp(a, [[1, 0, -dx], [0, 1, -dy]], border=border) + each(lambda y, x: 0),
                lambda a: plain.shifted(a, dy, dx, border),
            ),
            lambda: step(lambda a: gv.sobel(a, border=border)[axis], lambda a: plain.sobel(a, axis, border)),
            lambda: step(
                lambda a: each(lambda y, x: a.at(y + dy, x + dx, border=border)),
                lambda a: plain.shifted(a, dy, dx, border),
            ),
            lambda: step(
                lambda a: each(lambda y, x: a[gv.int16(a[y, x]) // 9, 2 * x]),
                lambda a: plain.at(a, plain.cast(a, "int16") // 9, 2 * np.arange(a.shape[1])),
            ),
            lambda: step(
                lambda w, a: each(lambda y, x: gv.sum(lambda j, i: a[y + j, x - i] * w[j, i], (3, 3))),
                lambda w, a: sum(plain.shifted(a, j, -i) * w[j, i] for j, i in np.ndindex(3, 3)),
                self.weights,
            ),
            lambda: step(
                lambda a: each(lambda y, x: gv.argmin(lambda i: a[y, x + i], 4)),
                lambda a: plain.first_best(np.array([plain.shifted(a, 0, i) for i in range(4)]), np.fmin),
            ),
            lambda: step(
                lambda a: each(lambda y, x: gv.max(lambda j: a[y + j, x], 3)),
                lambda a: np.fmax.reduce([plain.shifted(a, j, 0) for j in range(3)]),
            ),
            lambda: step(
                lambda a: each(lambda y, x: gv.sum(lambda j, i: a[y + j - 9, x + i - 2] * (i - j), (19, 7))),
                lambda a: sum(plain.shifted(a, j - 9, i - 2) * (i - j) for j, i in np.ndindex(19, 7)),
            ),
        )

    def other(self, a, depth):
        k, axis = self.rng.randint(1, 3), self.rng.randrange(2)
        return self.choose(
            lambda: (
                a
                - self.step(lambda a: gv.delay(a, k), lambda a: plain.past(a, k + 1)[k], a, is_over_time=True)
            ),
            lambda: self.step(
                lambda a: gv.rolling_mean(a, 3),
                lambda a: np.nanmean(plain.past(a, 3), 0),
                a,
                is_over_time=True,
            ),
            lambda: self.step(
                lambda a: gv.rolling_median(a, k + 1),
                lambda a: np.nanmedian(plain.past(a, k + 1), 0),
                a,
                is_over_time=True,
            ),
            lambda: gv.rolling_variance(a, 3),
            lambda: gv.running_mean(a, 0.25),
            lambda: self.step(lambda a: gv.cumsum(a, axis), lambda a: a.cumsum(axis), gv.int16(a)),
            lambda: gv.pyr_up(gv.pyr_down(a), a.shape),
            lambda: gv.bilateral(a, 3, self.level),
            lambda: self.table(depth - 1, can_paint=True).labels + 0,
        )

    def mask(self, depth):
        a, step, level = self.image(depth), self.step, self.level
        return self.choose(
            lambda: step(lambda a, level: a > level, None, a, level),
            lambda: step(lambda a, level: a >= level, None, a, level),
            lambda: step(lambda a, level: level > a, None, a, level),
            lambda: step(lambda a: ~(a <= 70), None, a),
            lambda: (a > 40) ^ (self.frame < level),
            lambda: a > a.mean(),
            lambda: a > gv.otsu(gv.int32(a) if a.dtype == "int64" else a),
            lambda: step(gv.fill_holes, ndimage.binary_fill_holes, a > level),
            lambda: self.rng.choice([gv.clear_border, gv.opening, gv.dilate])(a > level),
        )

    def table(self, depth, can_paint=False):
        intensity = self.choose(lambda: self.frame, lambda: gv.int16(self.image(depth)))
        mask, connectivity = self.mask(depth), self.rng.choice([4, 8])
        table = gv.regions(mask, intensity=intensity, connectivity=connectivity)
        self.step(lambda _: table.labels, lambda mask: plain.labels(mask, connectivity), mask)
        self.step(
            lambda *_: table.intensity_sum, lambda m, i: plain.by_region(m, connectivity, i), mask, intensity
        )
        if self.rng.random() < 0.4:
            table = table[(table.area > 1) | (table.index % 3 == 0)]
        return gv.delay(table, 2) if not can_paint and self.rng.random() < 0.2 else table

    def number(self, depth):
        field = self.rng.choice(REGION_FIELDS)
        number = self.choose(
            lambda: self.reduced(self.image(depth)),
            lambda: self.reduced(self.image(depth)),
            lambda: self.pixel_near_the_brightest(self.image(depth)),
            lambda: sum(self.image(depth).argmax()),
            lambda: getattr(self.table(depth).largest(), field),
            lambda: getattr(self.table(depth)[self.rng.randint(-1, 3)], field),
            lambda: getattr(self.table(depth), field).min(),
            lambda: self.table(depth, can_paint=True).labels[0, self.frame.argmax()[1]],
            lambda: gv.select(self.mask(depth)).x.sum(),
            lambda: gv.concat([gv.peaks(self.image(depth), self.level), gv.peaks(self.frame)]).value.max(),
            lambda: gv.history(self.image(depth)[0, 0], 4).argmin(),
        )
        return gv.int16(number) if number.dtype.kind in "iub" else number

    def reduced(self, a):
        a = gv.int32(a) if a.dtype == "int64" else a
        return self.choose(
            lambda: self.step(lambda a: a.sum(), plain.total, a),
            lambda: self.step(lambda a: gv.sum(lambda y, x: a[y, x], a.shape), plain.total, a),
            lambda: self.step(lambda a: a.mean(), None, a),
            lambda: self.step(lambda a: a.min(), lambda a: np.fmin.reduce(a, None), a),
            lambda: self.step(lambda a: a.max(), lambda a: np.fmax.reduce(a, None), a),
        )

    def pixel_near_the_brightest(self, a):
        """In a crop, our positions are in the full frame and NumPy's are not. The pixel is the same."""
        a = gv.where(gv.isnan(a), 0, a)
        formula = self.rng.choice([lambda y, x: (y + 1, x), lambda y, x: (2 * y - (y + 2), (x + x - 3) // 2)])
        return self.step(
            lambda a, frame: frame[formula(*a.argmax())],
            lambda a, frame: plain.at(frame, *formula(*plain.argmax(a))),
            a,
            self.frame,
        )

    def results(self):
        table, image, picked = self.table(1), self.image(self.rng.randint(2, 4)), gv.select(self.mask(1))
        height, width = image.shape
        every = {
            "image": lambda: image,
            "part": lambda: image[height // 3 :, : width // 2 + 1],
            "mask": lambda: self.mask(2),
            "number": lambda: self.number(2),
            "column": lambda: getattr(table, self.rng.choice(REGION_FIELDS)),
            "nearest": lambda: gv.map(
                lambda i: gv.argmin(lambda j: abs(table.x[i] - picked.x[j]), picked), table
            ),
            "wide": lambda: gv.map(
                lambda i, k: self.frame[table.first_y[i] + k, table.first_x[i]], (table, 3)
            ),
            "histogram": lambda: gv.histogram(gv.int16(image), 9),
            "stack": lambda: gv.stack([table.count(), self.level, self.number(0)]),
        }
        return {name: every[name]() for name in self.rng.sample(sorted(every), 3)}

"""Seeded random pipelines, which mix every kind of node in ways that nobody would think to write."""

import random

import numpy as np

import gpuvision as gv
from tests.support import FIELDS, random_frames

SHAPES = [(1, 1), (1, 37), (29, 1), (2, 2), (7, 9), (16, 32), (13, 65), (33, 47), (5, 130)]


def random_case(seed, shapes=SHAPES):
    """A pipeline, its frames, and values for its parameters."""
    rng = random.Random(seed)
    dtype, shape = rng.choice(["uint8", "uint8", "uint16", "float32"]), rng.choice(shapes)
    frames = random_frames(seed, 6, shape, dtype)
    if dtype == "float32":
        frames.reshape(-1)[::41] = np.resize([np.nan, np.inf, -0.0, 1e-42, -np.inf, -3.5], frames.size)[::41]
    scale = 257 if dtype == "uint16" else 1
    level = rng.choice([80 * scale, 80 * scale, 60.5 * scale, 0, -1, 255 * scale, 70_000])
    weights = np.array([rng.randint(-3, 3) for _ in range(9)], rng.choice(["int64", "float32"])).reshape(3, 3)

    def pipeline(frame, level=0, weights=weights):
        return Builder(random.Random(seed), frame, level, weights).results()

    return gv.pipeline(pipeline), frames, {"level": level}


class Builder:
    def __init__(self, rng, frame, level, weights):
        self.rng, self.frame, self.level, self.weights = rng, frame, level, weights
        if rng.random() < 0.3 and min(frame.shape) > 4:
            self.frame = frame[1:-2, 2:]

    def choose(self, *makers):
        return self.rng.choice(makers)()

    def size(self):
        return self.rng.choice([1, 3, 3, 5])

    def border(self):
        return self.rng.choice(["mirror", "mirror", "nearest", 0, 7])

    def image(self, depth):
        if depth == 0:
            return self.frame
        a, rng = self.image(depth - 1), self.rng
        a = gv.int16(a) if a.dtype.kind == "i" and a.dtype.itemsize > 2 else a
        dy, dx, border = rng.randint(-3, 3), rng.randint(-40, 3), self.border()
        return self.choose(
            lambda: a - self.image(rng.randrange(depth)),
            lambda: a * rng.choice([-3, 2, 0.5]) + rng.randint(-9, 9),
            lambda: a // rng.choice([-3, 4, 7]) + a % rng.choice([-5, 8]),
            lambda: gv.int16(a) // (gv.int16(self.frame) % 5 - 2),
            lambda: gv.where(self.mask(depth - 1), a, -abs(a)),
            lambda: gv.clip(a, 10, self.level),
            lambda: rng.choice([gv.uint8, gv.uint16, gv.float32, gv.float64, gv.sqrt, gv.round])(a),
            lambda: rng.choice([gv.exp, gv.log, gv.sin])(a / 50),
            lambda: rng.choice([gv.gaussian, gv.box, gv.erode, gv.closing])(a, self.size(), border=border),
            lambda: gv.sobel(a, border=border)[rng.randrange(2)],
            lambda: gv.map(lambda y, x: a.at(y + dy, x + dx, border=border), a.shape),
            lambda: gv.map(lambda y, x: a[gv.int16(a[y, x]) // 9, 2 * x], a.shape),
            lambda: gv.map(
                lambda y, x: gv.sum(lambda j, i: a[y + j, x - i] * self.weights[j, i], (3, 3)), a.shape
            ),
            lambda: gv.map(
                lambda y, x: gv.argmin(lambda i: a[y, x + i], 4) - gv.max(lambda j: a[y + j, x], 3), a.shape
            ),
            lambda: a - self.number(depth - 1),
            lambda: a - gv.delay(a, rng.randint(1, 3)),
            lambda: rng.choice([gv.rolling_mean, gv.rolling_variance])(a, 3),
            lambda: gv.running_mean(a, 0.25),
            lambda: gv.cumsum(gv.int16(a), rng.randrange(2)),
            lambda: gv.pyr_up(gv.pyr_down(a), a.shape),
            lambda: gv.bilateral(a, 3, self.level),
            lambda: gv.map(
                lambda y, x: gv.sum(lambda j, i: a[y + j - 9, x + i - 2] * (i - j), (19, 7)), a.shape
            ),
            lambda: self.table(depth - 1, can_paint=True).labels + 0,
        )

    def mask(self, depth):
        a = self.image(depth)
        return self.choose(
            lambda: a > self.level,
            lambda: a >= self.level,
            lambda: self.level > a,
            lambda: ~(a <= 70),
            lambda: (a > 40) ^ (self.frame < self.level),
            lambda: a > a.mean(),
            lambda: self.rng.choice([gv.fill_holes, gv.clear_border, gv.opening, gv.dilate])(a > self.level),
        )

    def table(self, depth, can_paint=False):
        intensity = self.choose(lambda: self.frame, lambda: gv.int16(self.image(depth)))
        table = gv.regions(self.mask(depth), intensity=intensity, connectivity=self.rng.choice([4, 8]))
        if self.rng.random() < 0.4:
            table = table[(table.area > 1) | (table.index % 3 == 0)]
        return gv.delay(table, 2) if not can_paint and self.rng.random() < 0.2 else table

    def number(self, depth):
        field = self.rng.choice(FIELDS)
        number = self.choose(
            lambda: getattr(self.image(depth), self.rng.choice(["sum", "min", "max", "mean"]))(),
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

    def results(self):
        table, image, picked = self.table(1), self.image(self.rng.randint(2, 4)), gv.select(self.mask(1))
        height, width = image.shape
        every = {
            "image": lambda: image,
            "part": lambda: image[height // 3 :, : width // 2 + 1],
            "mask": lambda: self.mask(2),
            "number": lambda: self.number(2),
            "column": lambda: getattr(table, self.rng.choice(FIELDS)),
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

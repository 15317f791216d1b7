"""The steps that random pipelines are made of: every public op, method and option, beside plain NumPy.

To add one, write a function under `@gives(kind)`. It takes operands from `b`, a `random_pipelines.Builder`,
and hands `b.check` our formula and NumPy's. Only the names that our formula calls there count as reached.
"""

import operator
from collections import defaultdict
from functools import partial

import cv2
import numpy as np
from scipy import ndimage
from skimage import morphology

import gpuvision as gv
from tests import plain_numpy as plain
from tests.test_shapes import OUTLINE, opencv

CANCELS = 2e-5  # of the largest term: what float32 may lose in a sum
BINOMIALS = {1: [1], 3: [1, 2, 1], 5: [1, 4, 6, 4, 1]}
RAGGED = np.random.default_rng(0).random((6, 7)) < 0.7
RAGGED[3, 3] = True
WINDOWS = [np.ones((2, 2), bool), np.eye(3, dtype=bool), np.bool_([[0, 1, 1, 1]]), RAGGED]

STEPS = defaultdict(list)


def gives(kind):
    """An "image" or "mask" of the frame's shape, a "number", "regions", any "array", or something "else"."""

    def register(step):
        STEPS[kind].append(step)
        return step

    return register


# Element by element


@gives("image")
def sums_and_differences(b):
    def formulas(other, number, a):
        return a - other, a + other, 9 - a, 9 + a, a - number, -a, +a, abs(a)

    return b.check(formulas, None, b.image(), b.number(), b.image(), error=CANCELS)


@gives("image")
def products_and_ratios(b):
    factor, power = b.pick(-3, 2, 0.5), b.pick(0, 1, 2, 3)
    b.check(lambda a: (a**-2, 1.5**a), lambda a: ((a * 1.0) ** -2, 1.5**a), b.whole() % 9 - 4)
    return b.check(
        lambda a, c: (a * factor, factor * a, a / factor, 7 / c, a / c, a**power), None, b.finite(), b.whole()
    )


@gives("image")
def whole_products(b):
    whole = b.check(
        lambda a: gv.int32(gv.round(a)), lambda a: plain.cast(np.round(a), "int32"), b.image() * 200
    )
    return b.check(
        lambda i: gv.map(lambda y, x: i[y, x] * i[y, x + 1], i.shape),
        lambda i: i * plain.shifted(i, 0, 1),
        whole,
    )


@gives("image")
def floor_divisions(b):
    divisor = b.pick(-3, -1, 4, 7, 0.375, -2.5, np.inf)
    b.check(lambda a, c: (a.min() // c.max(), a.min() % c.max()), None, b.whole(), -1 - b.whole() % 5)
    by_image = b.check(lambda a, c: (a // c, a % c, -128 // c, 100 % c), None, b.whole(), b.whole() % 5 - 2)
    return *by_image, *b.check(lambda a: (a // divisor, a % divisor, *divmod(a, 7)), None, b.image())


def _in_place(a):
    a = a + 0
    a += 3
    a -= 1
    a %= 50
    a *= 3
    a //= 2
    a **= 2
    a <<= 2
    a >>= 1
    a &= 1021
    a |= 2
    a ^= 9
    square = a[:1, :1] + 0
    square @= square.copy()
    ratio = a * 1.0
    ratio /= 4
    return a, a + square, ratio, *divmod(999, a + 1)


@gives("image")
def bits(b):
    k, number = b.pick(1, 3, 9, 20), b.pick(5, -6, 300)
    b.check(_in_place, None, b.whole())

    def formulas(a, c):
        return a & c, a | c, a ^ c, number & a, number | a, number ^ a, a << k, a >> k

    return b.check(formulas, None, b.whole(), b.whole())


@gives("image")
def choices(b):
    def formulas(lib, mask, a, other, high):
        limited = lib.clip(a, -10, high), lib.clip(a, None, high)
        return lib.where(mask, a, -lib.abs(a)), lib.minimum(a, other), lib.maximum(a, other), *limited

    return b.check(partial(formulas, gv), partial(formulas, np), b.mask(), b.image(), b.image(), b.level)


@gives("image")
def casts(b):
    types, other = (
        ["uint8", "uint16", "int16", "int32", "int64", "float32", "float64"],
        b.pick("int8", "int16"),
    )
    return b.check(
        lambda a: [
            *(getattr(gv, name)(a) for name in types),
            a.astype(other, copy=False),
            round(a),
            round(a, 0),
        ],
        lambda a: [
            *(plain.cast(a, name) for name in (*types, other)),
            plain.cast(a.round(), "int64"),
            a.round(),
        ],
        b.image() * b.pick(1, 1.7, -300),
    )


@gives("image")
def functions(b):
    def of(*names):
        return [lambda a, lib=lib: [getattr(lib, name)(a) for name in names] for lib in (gv, np)]

    a = gv.clip(b.image() / 50, -80, 80)
    angle = b.check(lambda y, x: gv.atan2(y, x), np.arctan2, *(b.finite() + 0.0 for _ in "yx"))
    return (
        angle,
        *b.check(*of("exp", "log", "sqrt", "floor", "round"), a),
        *b.check(*of("sin", "cos"), a, margin=1e-6),
    )


@gives("mask")
def comparisons(b):
    def formulas(lib, a, level):
        return a > level, a >= level, level > a, a < 9, ~(a <= 70), a == level, a != level, lib.isnan(a)

    return b.check(partial(formulas, gv), partial(formulas, np), b.image(), b.level)


@gives("mask")
def logic(b):
    return b.check(lambda m, n: (m & n, m | n, m ^ n, True ^ m), None, b.mask(), b.mask())


@gives("image")
def numpys_own_functions(b):
    """A few of them. tests/test_numpy_habits.py goes through them all."""

    def formulas(c, a):
        turned = np.roll(np.flip(a, 0), 3, 1), np.pad(a, 1, "edge")[2:, :-2]
        return np.hypot(a, c), np.where(a > c, np.abs(a), np.sign(c)), a.clip(-9, 99), *turned

    return b.check(formulas, None, b.whole(), b.finite())


# Indexing


@gives("image")
def assignments(b):
    def formulas(mask, a):
        painted, patched = a.copy(), a.copy()
        painted[mask] = 0
        patched[::2, : b.shape[1] // 2 + 1] = a[0, 0]
        return painted, patched

    return b.check(formulas, None, b.mask(), b.image())


@gives("array")
def picked_and_multiplied(b):
    down, along = (np.arange(side) % 5 - 2 for side in b.shape)
    return b.check(
        lambda m, a: (a[m], a @ along, down @ a, [*down] @ a, a[0][:, None]),
        None,
        b.mask(),
        b.finite(),
        error=CANCELS,
    )


@gives("image")
def neighbours(b):
    dy, dx, border = b.rng.randint(-3, 3), b.rng.randint(-40, 3), b.border()
    return b.check(
        lambda a: gv.map(lambda y, x: a.at(y + dy, x + dx, border=border), a.shape, name="moved"),
        lambda a: plain.shifted(a, dy, dx, border),
        b.image(),
    )


@gives("image")
def look_ups(b):
    table = np.array([b.rng.randint(-300, 300) for _ in range(40)])
    return b.check(
        lambda at, a: (
            gv.map(lambda y, x: a[at[y, x] // 9, 2 * x], a.shape, dtype="int16"),
            gv.constant(table)[at],
        ),
        lambda at, a: (
            plain.cast(plain.at(a, at // 9, 2 * np.arange(a.shape[1])), "int16"),
            table[plain.mirrored(at, len(table))],
        ),
        b.whole(),
        b.image(),
    )


@gives("array")
def rearranged(b):
    height, width = b.shape

    def formulas(lib, a):
        *_, last = a[: len(a) // 9 + 1]
        parts = a[::-1, ::2], a[height // 2 :, : width // 3 + 1], a[..., width // 2], last
        shapes = a.reshape(-1), a.reshape(width, height), a.T, a.T.reshape(1, -1, width)
        return *parts, *shapes, lib.stack([a, -a]), lib.stack([a[0, 0], a.size, a.ndim], dtype="float64")

    a = b.pick(b.image, lambda: b.table().labels)()
    b.check(lambda a: a.reshape(width, height)[width // 2, height - 1], None, a)
    return b.check(partial(formulas, gv), partial(formulas, np), a)


@gives("number")
def positions_in_a_crop(b):
    (bottom, right), (top, left) = b.shape, map(b.rng.randrange, b.shape)

    def ours(a):
        box = gv.crop(a, left=left, top=top, right=right, bottom=bottom)
        y, x = box.argmax()
        return y, x, box[y, x], a[y, x]

    def theirs(a):
        y, x = np.add(plain.locate("max", a[top:, left:]), (top, left))
        return y, x, a[y, x], a[y, x]

    return b.check(ours, theirs, b.finite())


@gives("number")
def pixel_near_the_brightest(b):
    formula = b.pick(lambda y, x: (y + 1, x), lambda y, x: (2 * y - (y + 2), (x + x - 3) // 2))
    return b.check(
        lambda a, frame: frame[formula(*a.argmax())],
        lambda a, frame: plain.at(frame, *formula(*plain.locate("max", a))),
        b.finite(),
        b.frame,
    )


# Sums and searches


@gives("number")
def reductions(b):
    def ours(a):
        return a.sum(), a.mean(), a.min(), a.max(), *a.argmin(), *a.argmax(), a.any(), a.all()

    def theirs(a):
        extremes = plain.gather("min", a), plain.gather("max", a)
        return (
            a.sum(),
            a.mean(),
            *extremes,
            *plain.locate("min", a),
            *plain.locate("max", a),
            a.any(),
            a.all(),
        )

    spreads = b.check(lambda a: (a.var(), a.std()), None, b.finite(), margin=1e-9)
    return *spreads, *b.check(ours, theirs, b.image(), error=1e-12)


@gives("array")
def reductions_along_an_axis(b):
    axis, keepdims = b.pick(0, 1, -1), b.pick(False, True)

    def ours(a):
        return [getattr(a, name)(axis, keepdims=keepdims) for name in ("min", "max", "argmin", "argmax")]

    def theirs(a):
        found = [f(kind, a, axis) for f in (plain.gather, plain.first_best) for kind in ("min", "max")]
        return [np.expand_dims(each, axis) if keepdims else each for each in found]

    def totals(a):
        sums = a.sum(axis, "float64", keepdims=keepdims), a.mean(axis, "float64", keepdims=keepdims)
        return (
            *sums,
            a.sum(axis),
            a.mean(axis),
            a.any(axis, keepdims=keepdims),
            a.all(axis, keepdims=keepdims),
        )

    def spreads(a):
        return a.var(axis, "float64", ddof=1, keepdims=keepdims), a.std(axis, None, ddof=0, keepdims=keepdims)

    a = b.image()
    return (
        *b.check(ours, theirs, a),
        *b.check(totals, None, a, error=CANCELS),
        *b.check(spreads, None, b.finite(), margin=1e-9),
    )


def span(b, axis):
    """A loop's ends, each fixed or following the frame. It may be empty, or leave the image."""
    length = b.shape[axis]
    start, stop = b.rng.randint(-3, length // 2), b.rng.randint(length // 2, length + 3)
    return b.pick(start, b.place(axis)), b.pick(stop, b.place(axis))


@gives("number")
def loops_between(b):
    def ours(top, bottom, left, right, a):
        box, line = (gv.Between(top, bottom), gv.Between(left, right)), gv.Between(left, right)
        in_box = [getattr(gv, kind)(lambda y, x: a[y, x], box) for kind in kinds]
        return *in_box, gv.sum(lambda x: a[0, x], line), gv.sum(lambda y, x: a[y, x], (len(a), line))

    def theirs(top, bottom, left, right, a):
        box, band = (plain.patch(a, rows, range(left, right)) for rows in (range(top, bottom), range(len(a))))
        return *(plain.gather(kind, box) for kind in kinds), band[0].sum(), band.sum()

    kinds, ends = ("sum", "min", "max"), (*span(b, 0), *span(b, 1))
    images = b.each(b.whole, lambda: gv.float32(b.image()))
    return [number for image in images for number in b.check(ours, theirs, *ends, image(), error=1e-12)]


@gives("number")
def loops_over_ranges(b):
    rows, columns = (
        b.pick(range(n), range(-4, n + 4), range(n + 70, -9, -2), range(-5, -1), range(3, 3)) for n in b.shape
    )
    kinds = "sum", "min", "max"
    return b.check(
        lambda a: [getattr(gv, kind)(lambda y, x: a[y, x], (rows, columns)) for kind in kinds],
        lambda a: [plain.gather(kind, plain.patch(a, rows, columns)) for kind in kinds],
        b.image(),
        error=1e-12,
    )


@gives("array")
def loops_of_each_row(b):
    kind, (start, stop) = b.pick("sum", "min", "max"), span(b, 1)

    def ours(start, stop, a):
        return gv.map(lambda y: getattr(gv, kind)(lambda x: a[y, x], gv.Between(start + y % 5, stop)), len(a))

    def theirs(start, stop, a):
        lines = [plain.patch(a, [y], range(start + y % 5, stop)) for y in range(len(a))]
        return np.array([plain.gather(kind, line) for line in lines])

    return b.check(ours, theirs, start, stop, b.image(), error=CANCELS)


@gives("image")
def windows_of_ones_own(b):
    kind, border = b.pick("sum", "min", "max"), b.border()
    rows, columns = b.pick((range(3), [0]), (range(-9, 3), range(-2, 0)), (range(2, -3, -2), range(-12, 1)))
    over = rows, range(columns[0], columns[-1] + 1)

    def ours(a):
        def at(y, x):
            return getattr(gv, kind)(lambda j, i: a.at(y + j, x + i, border=border), over)

        return gv.map(at, a.shape)

    def theirs(a):
        return plain.gather(
            kind, np.array([plain.shifted(a, j, i, border) for j in rows for i in columns]), 0
        )

    return b.check(ours, theirs, b.image(), error=CANCELS)


@gives("image")
def weighted_windows(b):
    def ours(w, a):
        def at(y, x):
            small = gv.sum(lambda j, i: a[y + j - 1, x + i - 1] * w[j, i], (3, 3))
            return small, gv.sum(lambda j, i: a[y + j - 9, x + i - 3] * (i - j), (19, 7))

        return gv.map(at, a.shape)

    def theirs(w, a):
        return plain.correlate(a, w), plain.correlate(a, np.arange(7) - np.arange(19)[:, None])

    return b.check(ours, theirs, b.weights, b.image(), error=10 * CANCELS)


@gives("image")
def searches(b):
    def ours(a):
        def at(y, x):
            return gv.argmin(lambda i: a[y, x + i], 4), gv.argmax(lambda j: a[y - j, x], 3)

        return gv.map(at, a.shape)

    def theirs(a):
        along, up = [plain.shifted(a, 0, i) for i in range(4)], [plain.shifted(a, -j, 0) for j in range(3)]
        return plain.first_best("min", np.array(along)), plain.first_best("max", np.array(up))

    return b.check(ours, theirs, b.image())


@gives("image")
def running_sums(b):
    axis, a = b.pick(0, 1, -1), b.whole()
    b.check(lambda a: gv.integral(a), lambda a: np.pad(a.cumsum(0).cumsum(1), (1, 0)), a)
    return b.check(lambda a: gv.cumsum(a, axis), lambda a: a.cumsum(axis), a)


@gives("array")
def histograms(b):
    b.check(
        lambda bins, a: gv.histogram(bins, 5, weights=a),
        lambda bins, a: plain.by_region(np.append(bins, 4), np.append(a, 0)),
        b.whole() % 6 - 1,
        b.image(),
        error=1e-12,
    )
    return b.check(
        lambda a, small: (gv.histogram(a, 9), gv.histogram(small)),
        lambda a, small: (
            np.bincount(a[(a >= 0) & (a < 9)], minlength=9),
            np.bincount(small.ravel(), None, 256),
        ),
        b.whole() // 16 + 4,
        gv.uint8(b.image()),
    )


@gives("number")
def otsu(b):
    images = b.each(b.whole, lambda: gv.float64(gv.float32(b.finite())))
    return [b.check(lambda a: gv.otsu(a, 50), lambda a: plain.otsu(a, 50), image()) for image in images]


@gives("number")
def percentiles(b):
    q, axis = b.pick(0, 12.5, 50, 99, 100), b.pick(0, 1)
    lines = (lambda a, lib=lib: lib.percentile(a, q, axis, keepdims=True) for lib in (gv, np))
    b.check(*lines, b.whole() % 8 - 5, error=1e-12)
    return b.check(lambda a: gv.percentile(a, q), lambda a: np.percentile(a, q), b.finite(), error=1e-12)


# Filters


@gives("image")
def blurs(b):
    size, side, border = b.pick(1, 3, 3, 5), b.pick(1, 2, 3, 5, 11, 14, 15), b.border()
    return b.check(
        lambda a: (gv.gaussian(a, size, border=border), gv.box(a, side, border=border)),
        lambda a: (plain.blur(a, BINOMIALS[size], border), plain.blur(a, [1] * side, border)),
        b.image(),
        error=CANCELS,
    )


@gives("image")
def gaussian_of_any_width(b):
    sigma, border = b.pick(0.5, 1.25), b.border()
    return b.check(
        lambda a: gv.gaussian(a, sigma=sigma, border=border),
        lambda a: ndimage.gaussian_filter(a, sigma, **plain.edges(border)),
        gv.float32(b.finite()),
        error=CANCELS,
    )


@gives("image")
def sobel(b):
    border = b.border()
    return b.check(
        lambda a: gv.sobel(a, border=border), lambda a: plain.sobel(a, border), b.image(), error=CANCELS
    )


@gives("image")
def convolve(b):
    border = b.border()
    return b.check(
        lambda w, a: gv.convolve(a, w, border=border),
        lambda w, a: plain.correlate(a, np.flip(w), border),
        b.weights,
        b.image(),
        error=CANCELS,
    )


@gives("image")
def median(b):
    def of(size):
        border, window = b.border(), np.ones((size, size), bool)
        return b.check(
            lambda a: gv.median(a, size, border=border),
            lambda a: plain.ranked(a, window, size**2 // 2, border),
            b.image() if size < 9 else b.whole() % 8 - 7,  # it takes a pass for each bit
        )

    return [of(size) for size in b.each(1, 3, 3, 5, 9)]


def morphed(b, name, image):
    def by(window):
        border, array = b.border(), np.ones((window, window), bool) if isinstance(window, int) else window
        return b.check(
            lambda a: getattr(gv, name)(a, window, border=border),
            lambda a: getattr(plain, name)(a, array, border),
            image(),
        )

    return [by(window) for window in b.each(b.pick(1, 3, 5, 11), b.pick(*WINDOWS))]


@gives("image")
def erode_and_dilate(b):
    radius = b.pick(1, 2, 4)
    round_one = b.check(
        lambda a: gv.dilate(a, gv.disk(radius), border=0),
        lambda a: plain.dilate(a, morphology.disk(radius), 0),
        b.image(),
    )
    return round_one, *(image for name in b.each("erode", "dilate") for image in morphed(b, name, b.image))


@gives("image")
def opening_and_closing(b):
    return [image for name in b.each("opening", "closing") for image in morphed(b, name, b.image)]


@gives("mask")
def morphology_of_masks(b):
    return morphed(b, b.pick("erode", "dilate", "opening", "closing"), b.mask)


@gives("mask")
def canny(b):
    low, high = b.pick((30, 90), (200, 60.5))
    return b.check(
        lambda a: gv.canny(a, low, high),
        lambda a: cv2.Canny(np.uint8(a), low, high) > 0,
        gv.uint8(b.finite()),
    )


@gives("mask")
def holes_and_borders(b):
    connectivity = b.pick(4, 8)
    return b.check(
        lambda m: (gv.fill_holes(m), gv.clear_border(m, connectivity=connectivity)),
        lambda m: (ndimage.binary_fill_holes(m), plain.clear_border(m, connectivity)),
        b.mask(),
    )


@gives("image")
def bilateral(b):
    size, sigma_space = b.pick(3, 5), b.pick(1, 2.5)
    return b.check(
        lambda sigma, a: gv.bilateral(a, size, sigma, sigma_space),
        lambda sigma, a: plain.bilateral(a, size // 2, sigma, sigma_space),
        abs(b.level) + 1,
        gv.float32(b.finite()),
        error=CANCELS,
    )


@gives("image")
def pyramids(b):
    levels = 2 if min(b.shape) > 1 else 1

    def ours(a):
        *details, _ = pyramid = gv.laplacian_pyramid(a, levels)
        blurred = gv.pyr_up(gv.pyr_down(a), a.shape)
        return blurred, gv.collapse(pyramid), *details, gv.gaussian_pyramid(a, levels)[-1]

    def theirs(a):
        blurred = plain.pyr_up(plain.pyr_down(a), a.shape)
        return blurred, a, *([a - blurred, plain.pyr_down(a)] if levels > 1 else [a])

    return b.check(ours, theirs, b.finite(), error=CANCELS)[:-1]


@gives("array")
def match_template(b):
    shape, is_float = [min(side, 4) for side in b.shape], b.pick(False, True)
    template = np.array([b.rng.randint(-9, 20) for _ in range(16)]).reshape(4, 4)[: shape[0], : shape[1]]
    a = b.whole() % 512 - b.pick(0, 300)  # few enough digits for float32 to find a window's deviations
    methods = b.each(*(kind + end for kind in ("sqdiff", "ccorr", "ccoeff") for end in ("", "_normed")))
    return [
        b.check(
            lambda a, method=method: gv.match_template(a, template, method),
            lambda a, method=method: plain.match(a, template, method),
            gv.float32(a) if is_float else a,
            margin=1e-3 if "normed" in method else 1e-2,
        )
        for method in methods
    ]


# Geometry


@gives("array")
def resize(b):
    shape = [max(round(side * b.pick(0.3, 0.5, 1, 1.5)), 1) for side in b.shape]

    def theirs(method, a):
        if method != "nearest":
            return plain.resize(a, shape, method)
        return cv2.resize(a * 1.0, shape[::-1], interpolation=cv2.INTER_NEAREST)

    return [
        b.check(
            lambda a, m=method: gv.resize(a, shape, m), partial(theirs, method), b.finite(), error=CANCELS
        )
        for method in b.each("nearest", "linear", "area")
    ]


@gives("image")
def warp(b):
    def by(method):
        border, inverse, tilt = b.border(), b.pick(False, True), b.pick(0, 2**-12) * (method == "linear")
        back = np.array(
            [[0.75, -0.25, 2.125], [0.5, 1, -3.375], [tilt, 0, 1]]
        )  # never half way between pixels
        matrix = (back if inverse else np.linalg.inv(back))[: 3 if tilt else 2]
        return b.check(
            lambda a: gv.warp(a, matrix, b.shape, method, border=border, inverse=inverse),
            lambda a: plain.warp(a, back, b.shape, method, border),
            b.finite(),
            error=1e-6 * max(20, *b.shape),
            margin=1e-6 * 300 * max(b.shape),
        )

    return [by(method) for method in b.each("nearest", "linear")]


@gives("image")
def remap(b):
    def by(method):
        border, (y, x) = b.border(), (b.whole() % (4 * side + 16) / 4 - 1.875 for side in b.shape)
        return b.check(
            lambda x, y, a: gv.remap(a, x, y, method, border=border),
            lambda x, y, a: plain.sample(a, y, x, method, border),
            *(x, y, b.finite()),
            error=CANCELS,
        )

    return [by(method) for method in b.each("nearest", "linear")]


# Earlier frames


@gives("image")
def delay(b):
    k = b.pick(0, 1, 2, 3)
    return b.check(
        lambda a: gv.delay(a, k) / gv.frames_passed(),
        lambda a: plain.past(a, k + 1)[k] * 1.0,
        b.image(),
        is_over_time=True,
    )


@gives("array")
def history(b):
    n, value = b.pick(1, 2, 4, 9), b.pick(b.image, b.number)()
    return b.check(
        lambda a: gv.history(a, n), lambda a: plain.past(a, n).swapaxes(0, 1), value, is_over_time=True
    )


def rolling(b, value, finite):
    def of(name, theirs, n, a, error):
        return b.check(
            lambda a: getattr(gv, name)(a, n),
            lambda a: theirs(plain.past(a, n), 0),
            a,
            error=error,
            is_over_time=True,
        )

    n = b.pick(1, 2, 3, 4, 5, 12, 300 if not value.shape else 27)
    return (
        of("rolling_mean", np.nanmean, n, value, 1e-12),
        of("rolling_variance", np.nanvar, n, finite, 1e-12),
        of("rolling_median", np.nanmedian, min(n, 5), value, 0),
    )


@gives("image")
def rolling_images(b):
    return rolling(b, b.image(), b.finite())


@gives("number")
def rolling_numbers(b):
    return rolling(b, b.number(), b.pick(b.whole().sum(), b.finite().max()))


@gives("image")
def running_mean(b):
    return b.check(
        lambda a: gv.running_mean(a, 0.25),
        lambda a: plain.running_mean(a, 0.25),
        b.image(),
        error=1e-12,
        is_over_time=True,
    )


# Tables


@gives("regions")
def regions(b):
    connectivity = b.pick(4, 8)
    return b.check(
        lambda m, a: gv.regions(m, intensity=a, connectivity=connectivity),
        lambda m, a: (rows := plain.labels(m, connectivity), rows.max() + 1, plain.by_region(rows, a)),
        b.mask(),
        b.pick(b.whole, lambda: b.frame)(),
        read=lambda table: (table.labels, table.count(), table.intensity_sum),
        error=1e-12,
    )


@gives("regions")
def regions_of_labels(b):
    def theirs(labels, a):
        present = np.unique(labels[labels > 0])
        rows = np.where(labels > 0, np.searchsorted(present, labels), -1)
        return rows, present, plain.by_region(rows, a)

    return b.check(
        lambda labels, a: gv.regions(labels=labels).measure(a),
        theirs,
        b.whole() // 8 % 23 - 5,
        b.whole(),
        read=lambda table: (table.labels, table.label, table.intensity_sum),
    )


@gives("regions")
def filtered_regions(b):
    table = gv.regions(b.mask(), intensity=b.whole())

    def theirs(labels, area):
        is_kept = (area > 1) | (np.arange(len(area)) % 3 == 0)
        return np.append(np.where(is_kept, is_kept.cumsum() - 1, -1), -1)[labels], 2 * area[is_kept]

    return b.check(
        lambda _, area: table.with_columns(twice=2 * area)[(area > 1) | (table.index % 3 == 0)],
        theirs,
        table.labels,
        table.area,
        read=lambda kept: (kept.labels, kept.twice),
    )


@gives("else")
def region_fields(b):
    table = gv.regions(b.mask(), intensity=(image := b.finite()))
    names = [name for name in table.column_names if name not in OUTLINE]

    def theirs(labels, a):
        rows = [plain.fields(labels == number, a) for number in range(labels.max() + 1)]
        return [np.array([row[name] for row in rows]) for name in names]

    b.check(lambda *_: [table[name] for name in names], theirs, table.labels, image, margin=1e-6)


@gives("else")
def outlines(b):
    table = gv.regions(b.mask(), connectivity=b.pick(4, 8))

    def ours(_):
        points, largest = table.contours, table.largest().contours
        return *(table[name] for name in OUTLINE), points.region, points.x, points.y, largest.x

    def theirs(labels):
        found = [opencv(labels == number, labels) for number in range(labels.max() + 1)]
        points = [(number, x, y) for number, (_, boundary) in enumerate(found) for x, y in boundary]
        region, x, y = np.array(points, int).reshape(-1, 3).T
        largest = np.bincount(labels[labels >= 0], minlength=1).argmax()
        return (
            *(np.array([fields[name] for fields, _ in found]) for name in OUTLINE),
            region,
            x,
            y,
            x[region == largest],
        )

    b.check(ours, theirs, table.labels, margin=1e-3)  # OpenCV pads its circle


@gives("number")
def rows(b):
    table, number, name, image = b.table(), b.rng.randint(-1, 3), b.pick("x", "left", "width"), b.whole()

    def ours(column, _, labels, a):
        largest, pixel = table.largest(), labels[0, a.argmax()[1]]
        of_largest = getattr(largest, name), largest.measure(a).intensity_sum
        return getattr(table[number], name), *of_largest, column.min(), column.sum(), pixel

    def theirs(column, area, labels, a):
        largest, pixel = plain.first_best("max", area), labels[0, plain.locate("max", a)[1]]
        of_largest = plain.row(column, largest), plain.row(plain.by_region(labels, a), largest)
        return plain.row(column, number), *of_largest, plain.gather("min", column), column.sum(), pixel

    return b.check(ours, theirs, table[name], table.area, table.labels, image)


@gives("array")
def loops_over_tables(b):
    table, picked = b.table(), gv.select(b.mask())

    def ours(y, x, others, a):
        return (
            gv.map(lambda i: gv.argmin(lambda j: abs(x[i] - others[j]), picked), table),
            gv.map(lambda i, k: a[y[i] + k, x[i]], (table, 3)),
            gv.sum(lambda i, k: a[y[i] + k, x[i]], (table, range(-1, 2))),
        )

    def theirs(y, x, others, a):
        closest = plain.first_best("min", abs(x[:, None] - others), 1) + np.zeros(len(x), int)
        return (
            closest,
            plain.at(a, y[:, None] + [0, 1, 2], x[:, None]),
            plain.at(a, y[:, None] + [-1, 0, 1], x[:, None]).sum(),
        )

    return b.check(ours, theirs, table.first_y, table.first_x, picked.x, b.image(), error=1e-12)


@gives("array")
def selections(b):
    def ours(m, n):
        both = gv.concat([gv.select(m), gv.select(n)])
        return both.y, both.x

    return b.check(ours, lambda m, n: tuple(np.hstack([np.nonzero(m), np.nonzero(n)])), b.mask(), b.mask())


@gives("array")
def peaks(b):
    def of(size):
        def ours(level, a):
            found = gv.peaks(a, level, size)
            return found.y, found.x, found.value

        def theirs(level, a):
            places = plain.peaks(a, level, size)
            return *places, a[places]

        return b.check(ours, theirs, -abs(b.level), b.pick(b.image, lambda: b.whole() % 3 - 2)())

    return [column for size in b.each(b.pick(1, 3, 3), b.pick(5, 13)) for column in of(size)]


@gives("array")
def earlier_tables(b):
    table, k = b.table(), b.pick(1, 2)

    def ours(area):
        return gv.delay(table, k).area, gv.delay(area, k), gv.delay(table.largest(), k).area

    def theirs(areas):
        return [(area, area, area.max(initial=0)) for area in [areas[0][:0]] * k + areas][: len(areas)]

    return b.check(ours, theirs, table.area, is_over_time=True)


@gives("array")
def tracks(b):
    reach, memory, predict = b.pick(1.7, 4.1), b.pick(0, 1, 2), b.pick(False, True)
    points = gv.select(b.mask())
    points = points[points.index < 25]
    phase = gv.float64(points.index) + b.whole().sum() % 97  # so that no two distances are equal
    points = points.with_columns(x=points.x + gv.sin(1.7 * phase) - 9, y=points.y + gv.cos(2.3 * phase))

    def ours(*_):
        linked = gv.link(points, reach, memory, predict)
        return linked.track, linked.age, linked.dx, linked.dy, gv.nearest(points, gv.delay(points), reach)

    def theirs(xs, ys):
        frames = [np.c_[x, y] for x, y in zip(xs, ys, strict=True)]
        closest = map(partial(plain.nearest, reach=reach), frames, [frames[0][:0], *frames])
        return map(operator.add, plain.link(frames, reach, memory, predict), zip(closest))

    return b.check(ours, theirs, points.x, points.y, margin=1e-12, is_over_time=True)


# Steps of the user's own

ROW_SUMS = """
__global__ void row_sums(const short* image, long long* sums, int height, int width) {
  for (int y = blockIdx.x * blockDim.x + threadIdx.x; y < height; y += gridDim.x * blockDim.x)
    for (int x = 0; x < width; x++) sums[y] += image[y * width + x];
}"""


def row_sums(image):
    return image.sum(-1, dtype="int64")


def bright_places(image):
    return np.argwhere(image > 50)


@gives("else")
def calls(b):
    def ours(a):
        call = partial(gv.call, row_sums, a, shape=b.shape[:1], dtype="int64")
        found = gv.call(bright_places, a, shape=(None, 2), columns=("y", "x"), most_rows=a.size)
        return (
            found.y,
            found.x,
            call(batched=True),
            call(cuda=ROW_SUMS, threads=32, blocks=2, tolerance=0, pure=True),
        )

    b.check(ours, lambda a: (*np.nonzero(a > 50), a.sum(1), a.sum(1)), gv.int16(b.image()))

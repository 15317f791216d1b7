"""What the random pipelines' steps should give, in NumPy float64 and Python integers, with no gpuvision."""

from fractions import Fraction

import numpy as np
from scipy import ndimage, optimize
from scipy.spatial.distance import cdist

MODES = {"mirror": {"mode": "mirror"}, "nearest": {"mode": "nearest"}}


def wide(array):
    """Floats as float64, and whole numbers as int64, which holds every product that the steps make."""
    return np.asarray(array, float if array.dtype.kind == "f" else bool if array.dtype == bool else np.int64)


def largest(array):
    return abs(array[np.isfinite(array)] * 1.0).max(initial=0)


def edges(border):
    return MODES.get(border) or {"mode": "constant", "cval": border}


def cast(array, dtype):
    if np.dtype(dtype).kind in "fb":
        return array.astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.where(array >= high, high, np.nan_to_num(np.clip(array, low, high)).astype(np.int64))


def gather(kind, terms, axis=None):
    """A sum; or a min or max, which skips NaN, and of nothing is NaN or a whole 0."""
    if kind == "sum":
        return terms.sum(axis)
    if terms.size == 0:
        return np.full(np.shape(terms.sum(axis)), np.nan if terms.dtype.kind == "f" else 0)
    return getattr(np, f"nan{kind}")(
        np.where(terms == terms, terms, np.nan) if terms.dtype == float else terms, axis
    )


def first_best(kind, values, axis=0):
    """The index along an axis of the "min" or "max", or -1 where all are NaN."""
    is_best = values == np.expand_dims(gather(kind, values, axis), axis)
    return np.where(is_best.any(axis), is_best.argmax(axis), -1) if values.size else -1


def locate(kind, image):
    found = int(first_best(kind, image.ravel()))
    return np.unravel_index(found, image.shape) if found >= 0 else (-1,) * image.ndim


def row(column, number):
    return column[number] if 0 <= number < len(column) else np.nan if column.dtype.kind == "f" else 0


# Reading images


def mirrored(index, length):
    period = max(2 * length - 2, 1)
    return np.minimum(index % period, -index % period)


def at(image, y, x, border="mirror"):
    height, width = image.shape
    if border == "mirror":
        return image[mirrored(y, height), mirrored(x, width)]
    nearest = image[np.clip(y, 0, height - 1), np.clip(x, 0, width - 1)]
    return (
        nearest
        if border == "nearest"
        else np.where((y >= 0) & (y < height) & (x >= 0) & (x < width), nearest, border)
    )


def patch(image, rows, columns, border="mirror"):
    return at(image, np.array(rows, int)[:, None], np.array(columns, int), border)


def shifted(image, dy, dx, border="mirror"):
    return patch(image, range(dy, dy + image.shape[0]), range(dx, dx + image.shape[1]), border)


def sample(image, y, x, method, border):
    if method == "nearest":
        return at(image, np.rint(y).astype(int), np.rint(x).astype(int), border)
    mode = border if border in MODES else "grid-constant"
    return ndimage.map_coordinates(
        image * 1.0, [y, x], order=1, mode=mode, cval=border not in MODES and border
    )


def warp(image, back, shape, method, border):
    y, x = np.indices(shape)
    u, v, w = np.tensordot(back, [x, y, np.ones(shape)], 1)
    return sample(image, v / w, u / w, method, border)


def resize(image, shape, method):
    def line(pixels, new):
        old = len(pixels)
        if method == "linear":
            return np.interp((np.arange(new) + 0.5) * old / new - 0.5, range(old), pixels)
        sums = np.interp(np.arange(new + 1) * old / new, range(old + 1), [0, *pixels.cumsum()])
        return np.diff(sums) * new / old

    return np.apply_along_axis(line, 1, np.apply_along_axis(line, 0, image, shape[0]), shape[1])


# Windows, whose centre is at shape // 2


def padded(image, window, border):
    rows, columns = (range(-(n // 2), m + (n - 1) // 2) for m, n in zip(image.shape, window, strict=True))
    return patch(image, rows, columns, border)


def window(image, size, border):
    steps = range(-(size // 2), size // 2 + 1)
    return np.array([shifted(image, dy, dx, border) for dy in steps for dx in steps])


def correlate(image, weights, border="mirror"):
    pixels, (height, width) = padded(image, weights.shape, border), image.shape
    return sum(pixels[j : j + height, i : i + width] * weight for (j, i), weight in np.ndenumerate(weights))


def blur(image, taps, border="mirror"):
    weights = np.outer(taps, taps)
    sums = correlate(image, weights, border)
    return sums / weights.sum() if sums.dtype.kind == "f" else (sums + weights.sum() // 2) // weights.sum()


def sobel(image, border):
    def slope(step):
        return sum(weight * (step(k, 1) - step(k, -1)) for k, weight in ((-1, 1), (0, 2), (1, 1)))

    return slope(lambda k, d: shifted(image, k, d, border)), slope(lambda k, d: shifted(image, d, k, border))


def ranked(image, window, rank, border):
    """Each window's element of that rank, with NaN as the greatest."""
    pixels = padded(image, window.shape, border)
    levels, ranks = np.unique(pixels, return_inverse=True)
    found = ndimage.rank_filter(ranks.reshape(pixels.shape), rank, footprint=window)
    return levels[found[window.shape[0] // 2 :, window.shape[1] // 2 :][: len(image), : image.shape[1]]]


def dilate(image, window, border):
    return ranked(image, window, -1, bool(border) if image.dtype == bool and border not in MODES else border)


def erode(image, window, border):
    return _negative(dilate(_negative(image), window, _negative_border(image, border)))


def closing(image, window, border):
    """The least maximum of the windows that cover a pixel, and have their centre in the image."""
    highest, found = dilate(image, window, border), image.copy()
    is_first = np.ones(image.shape, bool)
    for dy, dx in np.argwhere(window) - np.array(window.shape) // 2:
        covers, each = shifted(np.ones(image.shape), -dy, -dx, 0) > 0, shifted(highest, -dy, -dx)
        found = np.where(covers, np.where(is_first, each, np.minimum(found, each)), found)
        is_first &= ~covers
    return found


def opening(image, window, border):
    return _negative(closing(_negative(image), window, _negative_border(image, border)))


def _negative(image):
    return ~image if image.dtype == bool else -image


def _negative_border(image, border):
    return border if border in MODES else not border if image.dtype == bool else -border


def bilateral(image, radius, sigma_color, sigma_space):
    steps = [
        step for step in np.argwhere(np.ones((2 * radius + 1,) * 2)) - radius if step @ step <= radius**2
    ]
    total = weights = 0
    for step in steps:
        other = shifted(image, *step)
        weight = np.exp(-((other - image) ** 2) / 2 / sigma_color**2 - step @ step / 2 / sigma_space**2)
        total, weights = total + weight * other, weights + weight
    return total / weights


def pyr_down(image):
    return blur(image * 1.0, [1, 4, 6, 4, 1])[::2, ::2]


def pyr_up(image, shape):
    spread = np.zeros(np.multiply(image.shape, 2))
    spread[::2, ::2] = 4 * image
    return blur(spread, [1, 4, 6, 4, 1])[: shape[0], : shape[1]]


def match(image, template, method):
    windows, (kind, _, is_normed) = (
        np.lib.stride_tricks.sliding_window_view(image, template.shape),
        method.partition("_"),
    )
    if kind == "ccoeff":
        windows, template = windows - windows.mean((2, 3), keepdims=True), template - template.mean()
    score = ((windows - template) ** 2 if kind == "sqdiff" else windows * template).sum((2, 3))
    size = np.sqrt((windows**2.0).sum((2, 3)) * (template**2.0).sum())
    return np.where(size < 1e-6, kind == "sqdiff", (score / size).clip(-1, 1)) if is_normed else score


def otsu(image, bins):
    if image.min() == image.max():
        return image.min()
    if image.dtype.kind == "f":
        counts, ends = np.histogram(image, bins)
        levels, numbers = (ends[1:] + ends[:-1]) / 2, np.arange(bins)
    else:
        levels, counts = numbers, _ = np.unique(image, return_counts=True)
    below, mass = counts.cumsum().tolist(), (numbers * counts).cumsum().tolist()
    scores = [
        Fraction((m * below[-1] - mass[-1] * n) ** 2, n * (below[-1] - n))
        for n, m in zip(below[:-1], mass[:-1], strict=True)
    ]
    return levels[scores.index(max(scores))]


# Earlier frames


def past(stack, length):
    """(age, frame, ...), where the first frame stands in for those before it."""
    return np.array([np.array(stack)[np.maximum(np.arange(len(stack)) - age, 0)] for age in range(length)])


def running_mean(stack, alpha):
    mean = stack[0] * np.nan
    for value in stack:
        mean = np.where(np.isnan(mean), value, np.where(np.isnan(value), mean, mean + alpha * (value - mean)))
        yield mean


def nearest(here, there, reach):
    distances = cdist(here, there)
    return first_best("min", np.where(distances <= reach, distances, np.nan), 1) + np.zeros(len(here), int)


def link(frames, reach, memory, predict):
    """Each frame's track, age, dx and dy. Its points are (x, y), and no two ways to link them may tie."""
    tracks = []
    for now, points in enumerate(frames):
        alive = [track for track in tracks if now - track["seen"] <= memory + 1]
        sought = [t["at"] + predict * np.nan_to_num(t["speed"]) * (now - t["seen"]) for t in alive]
        gains = np.minimum(cdist(points, np.reshape(sought, (-1, 2)), "sqeuclidean") - reach**2, 0)
        pairs = zip(*optimize.linear_sum_assignment(gains), strict=True)
        linked, rows = {number: alive[k] for number, k in pairs if gains[number, k] < 0}, []
        for number, point in enumerate(points):
            if track := linked.get(number):
                track.update(speed=(point - track["at"]) / (now - track["seen"]), at=point, seen=now)
            else:
                track = {"number": len(tracks), "born": now, "speed": [np.nan] * 2, "at": point, "seen": now}
                tracks.append(track)
            rows.append([track["number"], now - track["born"], *track["speed"]])
        yield tuple(np.reshape(rows, (-1, 4)).T)


# Regions and points


def labels(mask, connectivity=8):
    return (
        ndimage.label(mask, ndimage.generate_binary_structure(mask.ndim, 3 if connectivity == 8 else 1))[0]
        - 1
    )


def by_region(rows, image):
    sums = np.zeros(rows.max() + 1, image.dtype)
    np.add.at(sums, rows[rows >= 0], image[rows >= 0])
    return sums


def clear_border(mask, connectivity):
    rows = labels(mask, connectivity)
    return mask & ~np.isin(rows, [*rows[0], *rows[-1], *rows[:, 0], *rows[:, -1]])


def fields(inside, image):
    """Of one region, but for its outline."""
    (y, x), pixels, area = np.nonzero(inside), image[inside], inside.sum()
    xx, xy, yy = ((area * (a * b).sum() - a.sum() * b.sum()) / area**2 for a, b in ((x, x), (x, y), (y, y)))
    width, length = 4 * np.sqrt(np.linalg.eigvalsh([[xx, xy], [xy, yy]]).clip(0))
    return {
        **{"area": area, "x": x.mean(), "y": y.mean(), "first_x": x[0], "first_y": y[0]},
        **{"length": length, "width": width, "angle": np.arctan2(2 * xy, xx - yy) / 2},
        **{"left": x.min(), "top": y.min(), "right": x.max() + 1, "bottom": y.max() + 1},
        "touches_border": inside[[0, -1]].any() | inside[:, [0, -1]].any(),
        **{f"intensity_{name}": getattr(pixels, name)() for name in ("sum", "mean", "min", "max", "std")},
        **{"weighted_x": (x * pixels).sum() / pixels.sum(), "weighted_y": (y * pixels).sum() / pixels.sum()},
    }


def peaks(array, threshold, size):
    """Each one's place along each axis, in raster order."""
    is_nan = ndimage.maximum_filter(np.isnan(array), size, mode="nearest")
    highest = ndimage.maximum_filter(np.where(np.isnan(array), -np.inf, array), size, mode="nearest")
    is_top = (array == highest) & ~is_nan & (array > threshold)
    if size == 1:
        return np.nonzero(is_top)
    tops, found = labels(is_top), []
    for number, box in enumerate(ndimage.find_objects(tops + 1)):
        near = tuple(slice(max(side.start - size // 2, 0), side.stop + size // 2) for side in box)
        inside = tops[near] == number
        beside, within = (ndimage.maximum_filter(inside, n, mode="constant") for n in (3, size))
        goes_on = (beside & ~inside & (array[near] == array[near][inside][0])).any()
        if not goes_on and not (within & is_top[near] & (tops[near] < number)).any():
            own = np.argwhere(inside) + [side.start for side in near]
            found.append(tuple(own[((own * len(own) - own.sum(0)) ** 2.0).sum(1).argmin()]))
    return tuple(np.array(sorted(found), int).reshape(-1, array.ndim).T)

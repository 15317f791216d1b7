"""Particle image velocimetry: how far the pattern in each window of a grid has moved since the frame before.

The median test is Westerweel and Scarano's (doi:10.1007/s00348-005-0016-6).
"""

import math
from typing import Any

import numpy as np

import gpuvision as gv
from gpuvision.apps import dead_pixels, subpixel

PEAK_RADIUS = 2  # scores this near to the best belong to its peak, and the rest are noise
SMALLEST_CELL = 8  # adding up smaller ones costs more than sharing them saves
NOISE = 0.1  # pixels by which good vectors differ even in a steady flow


@gv.pipeline
def flow(
    frame: gv.Value, window: gv.Const = 32, step: gv.Const = None, reach: gv.Const = None, tolerance: Any = 2
) -> dict[str, gv.Value]:
    """For each window: its centre `x`, `y`; `dx`, `dy` in pixels a frame; `signal_to_noise`; `is_outlier`.

    Windows are `step` apart, by default half a window, and may move `reach` pixels, by default a third of
    one. In the first frame, and where a window has no peak within reach, the vector is NaN and an outlier.

    Example: `piv.flow.run(frames, window=32)["dx"][1]`
    """
    step, reach = window // 2 if step is None else step, window // 3 if reach is None else reach
    are_counts = all(isinstance(number, int | np.integer) and number > 0 for number in (window, step, reach))
    if not are_counts or not 4 <= window <= min(frame.shape):
        raise ValueError(
            f"window is a whole number from 4 to {min(frame.shape)}, and step and reach are from 1 up, "
            f"not {window}, {step} and {reach}."
        )
    frame = dead_pixels.as_whole_numbers(frame)
    rows, columns = ((length - window) // step + 1 for length in frame.shape)
    margin = reach + 1  # a peak needs a score on each side

    def padded(image: gv.Value, by: int) -> gv.Value:
        top, left = (corner - by for corner in image.origin)
        return gv.map(lambda y, x: image[top + y, left + x], [n + 2 * by for n in image.shape])

    # Before the first frame an image repeats, which would look like rest, but a table is empty.
    has_past = gv.delay(gv.select(np.ones(1, bool))).count() > 0
    before = gv.where(has_past, padded(gv.delay(frame), 0), 0)  # blank windows have no peak, and cost little
    score = _scores(before, padded(frame, margin), window, step)
    dx, dy, signal_to_noise = (each.reshape(rows, columns) for each in _peaks(score, margin))
    y, x = np.indices((rows, columns)) * step + (window - 1) / 2
    off_in_x, off_in_y = _residuals(gv.stack([dx, dy]))
    return {
        "x": gv.float32(x) + frame.origin[1],
        "y": gv.float32(y) + frame.origin[0],
        "dx": dx / gv.frames_passed(),
        "dy": dy / gv.frames_passed(),
        "signal_to_noise": signal_to_noise,
        "is_outlier": gv.isnan(dx) | (off_in_x**2 + off_in_y**2 > tolerance**2),
    }


def _scores(before: gv.Value, now: gv.Value, window: int, step: int) -> gv.Value:
    """Each window's `ccoeff_normed` at each shift. Windows that overlap share the products of their cells."""
    cell = step if window % step == 0 and step >= SMALLEST_CELL else window
    across, shifts = window // cell, len(now) - len(before) + 1
    rows, columns = ((length - window) // step + 1 for length in before.shape)
    pitch = columns + across - 1

    def cells_of(image: gv.Value, side: int) -> gv.Value:
        shape = ((rows + across - 1) * pitch, side, side)
        return gv.map(lambda k, j, i: image[k // pitch * step + j, k % pitch * step + i], shape)

    templates = cells_of(before, cell)
    products = gv.match_template(cells_of(now, cell + shifts - 1), templates, "ccorr")
    total, spread = _total_and_spread(now, window, 1)
    old_total, old_spread = _total_and_spread(before, window, step)

    def score(k: gv.Value, j: gv.Value, i: gv.Value) -> gv.Value:
        row, column = k // columns, k % columns
        y, x = row * step, column * step
        product = gv.sum(lambda a, b: products[(row + a) * pitch + column + b, j, i], (across, across))
        centred = window**2 * gv.float64(product) - total[y + j, x + i] * old_total[row, column]
        size = spread[y + j, x + i] * old_spread[row, column]
        return gv.where(size == 0, 0, gv.clip(gv.float32(centred) / size, -1, 1))

    return gv.map(score, (rows * columns, shifts, shifts))


def _total_and_spread(image: gv.Value, window: int, step: int) -> tuple[gv.Value, gv.Value]:
    """Of windows that are `step` apart: each one's sum, and its deviation times its area."""
    rows, columns = ((length - window) // step + 1 for length in image.shape)

    def sums(terms: gv.Value) -> gv.Value:
        down = gv.map(lambda y, x: gv.sum(lambda j: terms[y * step + j, x], window), (rows, image.shape[1]))
        return gv.float64(
            gv.map(lambda y, x: gv.sum(lambda i: down[y, x * step + i], window), (rows, columns))
        )

    total = sums(image)
    return total, gv.sqrt(gv.float32(window**2 * sums(image**2) - total**2))


def _peaks(score: gv.Value, margin: int) -> tuple[gv.Value, ...]:
    """Each window's shift (dx, dy), and its best score over the best that is not part of that peak."""
    (count, side, _), (ys, xs, in_row) = score.shape, subpixel.best_places(score)

    def beside_peak(k: gv.Value, step: gv.Value) -> gv.Value:
        j = gv.clip(ys[k] + step - PEAK_RADIUS, 0, side - 1)
        return gv.max(lambda i: gv.where(abs(i - xs[k]) > PEAK_RADIUS, score[k, j, i], 0), side)

    beside = gv.map(beside_peak, (count, 2 * PEAK_RADIUS + 1))

    def peak(k: gv.Value) -> tuple[gv.Value, ...]:
        y, x = ys[k], xs[k]
        best = score[k, y, x]
        is_found = (best > 0) & (gv.maximum(abs(y - margin), abs(x - margin)) < margin)
        dx = x - margin + _top(score[k, y, x - 1], best, score[k, y, x + 1])
        dy = y - margin + _top(score[k, y - 1, x], best, score[k, y + 1, x])
        above_or_below = gv.max(lambda j: gv.where(abs(j - y) > PEAK_RADIUS, in_row[k, j], 0), side)
        ratio = best / gv.maximum(above_or_below, gv.max(lambda step: beside[k, step], 2 * PEAK_RADIUS + 1))
        return tuple(gv.where(is_found, each, math.nan) for each in (dx, dy, ratio))

    return gv.map(peak, count)


def _top(*scores: gv.Value) -> gv.Value:
    """Where a Gaussian through three scores has its top, or a parabola if one of them has no logarithm."""
    are_positive = gv.minimum(scores[0], scores[2]) > 0
    before, best, after = (gv.where(are_positive, gv.log(score), score) for score in scores)
    return gv.where(before == after, 0, (before - after) / (2 * (before - 2 * best + after)))


def _residuals(shifts: gv.Value) -> gv.Value:
    """How far each is from the median of its eight neighbours, in units of their own median distance."""
    layers, rows, columns = map(int, shifts.shape)

    def neighbour(n: gv.Value, j: gv.Value, x: gv.Value) -> gv.Value:
        found = shifts.at(j // rows, j % rows + n // 3 - 1, x + n % 3 - 1, border=math.nan)
        return gv.where(n == 4, math.nan, found)

    around = gv.map(neighbour, (9, layers * rows, columns))  # the layers lie one below another
    middle = _median(around)
    spread = _median(abs(around - middle))
    return (shifts - middle.reshape(shifts.shape)) / (spread.reshape(shifts.shape) + NOISE)


def _median(stack: gv.Value) -> gv.Value:
    """Along the first axis, without NaNs."""
    count = (~gv.isnan(stack)).sum(axis=0)
    rank = gv.map(lambda n, y, x: gv.sum(lambda m: stack[m, y, x] <= stack[n, y, x], len(stack)), stack.shape)
    lower, upper = (gv.where(2 * rank >= least, stack, math.nan).min(axis=0) for least in (count, count + 1))
    return (lower + upper) / 2

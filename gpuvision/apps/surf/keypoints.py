"""SURF as one pipeline: find blobs at many scales, give each a direction, and describe what is around it.

Every filter is a few boxes, and any box costs four reads of the integral image.
"""

import math
from typing import Any

import numpy as np

import gpuvision as gv
from gpuvision.apps import dead_pixels

LAYERS = 4  # filter sizes in an octave: 9 15 21 27, then 15 27 39 51, and so on
WEDGES = 36  # directions tried, each gathering the gradients within 30° of it
VOTES = 28  # added at a time. A sum of more than 32 floats is in float64, which is slow on most GPUs
CELLS, SAMPLES = 4, 5  # the descriptor has 4×4 cells of 5×5 samples, one scale apart

_DISC = np.array([(i, j) for i in range(-5, 6) for j in range(-5, 6) if i * i + j * j < 36])
_DISC_WEIGHTS = np.exp(-(_DISC**2).sum(axis=1) / (2 * 2.5**2)).astype(np.float32)
_WEDGE_ANGLES = np.linspace(0, 2 * np.pi, WEDGES, endpoint=False)
_WEDGE_DIRECTIONS = np.array([np.cos(_WEDGE_ANGLES), np.sin(_WEDGE_ANGLES)], np.float32)
_STEPS = np.arange(CELLS * SAMPLES, dtype=np.float32) - np.float32((CELLS * SAMPLES - 1) / 2)
_STEP_WEIGHTS = np.exp(-(_STEPS**2) / np.float32(2 * 6.0**2))


@gv.pipeline
def features(frame: gv.Value, threshold: float = 0.008, octaves: gv.Const = 4, stride: gv.Const = 2) -> Any:
    """Each keypoint's `x`, `y`, `scale`, `angle`, `sign` and 64-value `descriptor`.

    `threshold` is on the Hessian's determinant over the frame's variance, so it holds in dim light and at
    any bit depth; lower finds more. `sign` is 1 for a dark blob and -1 for a bright one. The finest octave
    is searched every `stride` pixels.

    Example: `surf.features.run(frames)["descriptor"][0]`
    """
    if octaves < 1 or stride < 1:
        raise ValueError(f"octaves and stride are whole numbers from 1 up, not {octaves} and {stride}.")
    image, (top, left) = dead_pixels.as_whole_numbers(frame), frame.origin
    if top or left:  # read by positions, it has plain axes, and everything below is a plain number
        image = gv.map(lambda y, x, crop=image: crop[top + y, left + x], tuple(map(int, image.shape)))
    mean = gv.float64(image.sum()) / image.size
    variance = gv.float64((image**2).sum()) / image.size - mean**2
    sums = gv.integral(image)
    points = gv.concat(
        [_blobs(sums, octave, stride << octave, threshold * variance) for octave in range(octaves)]
    )
    cosine, sine = _directions(sums, points)
    descriptor = _descriptors(sums, points, cosine, sine)
    found = {
        "x": points.x + left,
        "y": points.y + top,
        "scale": points.scale,
        "angle": gv.atan2(sine, cosine),
    }
    return found | {"sign": points.sign, "descriptor": descriptor}


def _box(sums: gv.Value, top: Any, left: Any, height: Any, width: Any) -> gv.Value:
    """What lies outside the image counts as 0."""

    def corner(y: Any, x: Any) -> gv.Value:
        return sums.at(y, x, border="nearest")

    bottom, right = top + height, left + width
    return corner(bottom, right) - corner(top, right) - corner(bottom, left) + corner(top, left)


def _second_derivatives(sums: gv.Value, y: Any, x: Any, lobe: Any) -> tuple[gv.Value, ...]:
    size, reach, broad = 3 * lobe, 3 * lobe // 2, 2 * lobe - 1
    xx = _box(sums, y - lobe + 1, x - reach, broad, size) - 3 * _box(
        sums, y - lobe + 1, x - lobe // 2, broad, lobe
    )
    yy = _box(sums, y - reach, x - lobe + 1, size, broad) - 3 * _box(
        sums, y - lobe // 2, x - lobe + 1, lobe, broad
    )
    corners = [_box(sums, top, left, lobe, lobe) for top in (y - lobe, y + 1) for left in (x - lobe, x + 1)]
    return xx, yy, corners[0] - corners[1] - corners[2] + corners[3]


def _blobs(sums: gv.Value, octave: int, stride: int, threshold: gv.Value) -> gv.Table:
    """The peaks of one octave, over the part of the image in which all of its filters fit."""
    first_lobe, lobe_step = 2 ** (octave + 1) + 1, 2 ** (octave + 1)
    margin = 3 * (first_lobe + (LAYERS - 1) * lobe_step) // 2
    rows, columns = (max((length - 2 - 2 * margin) // stride + 1, 1) for length in sums.shape)

    def determinant(layer: gv.Value, row: gv.Value, column: gv.Value) -> gv.Value:
        lobe = first_lobe + layer * lobe_step
        xx, yy, xy = map(
            gv.float32, _second_derivatives(sums, margin + row * stride, margin + column * stride, lobe)
        )
        return (xx * yy - 0.81 * xy * xy) * (1 / gv.float32(3 * lobe) ** 4)

    hessian = gv.map(determinant, (LAYERS, rows, columns), name=f"hessian{octave}")
    peaks = _inner_peaks(hessian, gv.float32(threshold))

    def refined(i: gv.Value) -> tuple[gv.Value, ...]:
        layer, row, column = peaks.z[i], peaks.y[i], peaks.x[i]

        def to_vertex(dz: int, dy: int, dx: int) -> gv.Value:
            before, after = (hessian[layer + k * dz, row + k * dy, column + k * dx] for k in (-1, 1))
            return (before - after) / (2 * ((before - peaks.value[i]) + (after - peaks.value[i])))

        x, y, lobe = margin + column * stride, margin + row * stride, first_lobe + layer * lobe_step
        xx, yy, _ = _second_derivatives(sums, y, x, lobe)
        scale = 0.4 * (lobe + to_vertex(1, 0, 0) * lobe_step)  # a filter of size 9 stands for a scale of 1.2
        return (
            x + to_vertex(0, 0, 1) * stride,
            y + to_vertex(0, 1, 0) * stride,
            scale,
            gv.where(xx + yy > 0, 1, -1),
        )

    positions = gv.map(refined, peaks)
    x, y, scale, sign = positions
    return peaks.with_columns(x=x, y=y, scale=scale, sign=sign)


def _inner_peaks(hessian: gv.Value, threshold: gv.Value) -> gv.Table:
    """A cube of 2×2×2 can hold only one peak, so only its greatest element meets all 26 neighbours."""
    _, rows, columns = hessian.shape

    def greatest(j: gv.Value, i: gv.Value) -> gv.Value:
        return gv.max(lambda z, y, x: hessian[1 + z, 1 + 2 * j + y, 1 + 2 * i + x], (2, 2, 2))

    strong = gv.select(gv.map(greatest, ((rows + 1) // 2, (columns + 1) // 2), name="cubes") > threshold)

    def candidate(n: gv.Value) -> tuple[gv.Value, ...]:
        top, left = 1 + 2 * strong.y[n], 1 + 2 * strong.x[n]
        z, y, x = gv.argmax(lambda z, y, x: hessian[1 + z, top + y, left + x], (2, 2, 2))
        z, y, x = 1 + z, top + y, left + x
        around = gv.argmax(lambda k, j, i: hessian[z + k - 1, y + j - 1, x + i - 1], (3, 3, 3))
        is_peak = (around[0] == 1) & (around[1] == 1) & (around[2] == 1) & (y < rows - 1) & (x < columns - 1)
        return z, y, x, hessian[z, y, x], is_peak

    candidates = gv.map(candidate, strong)
    z, y, x, value, is_peak = candidates
    return strong.with_columns(z=z, y=y, x=x, value=value)[is_peak]


def _gradient(sums: gv.Value, x: gv.Value, y: gv.Value, half: gv.Value) -> tuple[gv.Value, gv.Value]:
    """Haar wavelets `2 * half` wide. One that would leave the image gives 0."""
    (height, width), row, column = sums.shape, gv.int32(y + 1), gv.int32(x + 1)
    fits = (row >= half) & (column >= half) & (row + half < height) & (column + half < width)
    dx = _box(sums, row - half, column, 2 * half, half) - _box(
        sums, row - half, column - half, 2 * half, half
    )
    dy = _box(sums, row, column - half, half, 2 * half) - _box(
        sums, row - half, column - half, half, 2 * half
    )
    return gv.where(fits, gv.float32(dx), 0), gv.where(fits, gv.float32(dy), 0)


def _directions(sums: gv.Value, points: gv.Table) -> tuple[gv.Value, gv.Value]:
    """The cosine and sine of the direction in which the gradients around each point add up to most."""
    disc, weights, wedges = gv.constant(_DISC), gv.constant(_DISC_WEIGHTS), gv.constant(_WEDGE_DIRECTIONS)

    def sample(i: gv.Value, k: gv.Value) -> tuple[gv.Value, ...]:
        point = points[i]
        x, y = point.x + disc[k, 0] * point.scale, point.y + disc[k, 1] * point.scale
        dx, dy = (part * weights[k] for part in _gradient(sums, x, y, gv.int16(2 * point.scale + 0.5)))
        return dx, dy, gv.sqrt(dx**2 + dy**2) * math.cos(math.pi / 6)

    def gathered(i: gv.Value, wedge: gv.Value) -> Any:
        def within(k: gv.Value) -> tuple[gv.Value, gv.Value]:
            is_within = dx[i, k] * wedges[0, wedge] + dy[i, k] * wedges[1, wedge] >= least[i, k]
            return gv.where(is_within, dx[i, k], 0), gv.where(is_within, dy[i, k], 0)

        pieces = [gv.sum(within, range(len(disc))[k : k + VOTES]) for k in range(0, len(disc), VOTES)]
        return [sum(parts) for parts in zip(*pieces, strict=True)]

    def strongest(i: gv.Value) -> tuple[gv.Value, gv.Value]:
        best = gv.argmax(lambda wedge: sum_x[i, wedge] ** 2 + sum_y[i, wedge] ** 2, WEDGES)
        length = gv.sqrt(sum_x[i, best] ** 2 + sum_y[i, best] ** 2)
        return gv.where(length > 0, sum_x[i, best] / length, 1), gv.where(
            length > 0, sum_y[i, best] / length, 0
        )

    gradients = gv.map(sample, (points, len(disc)))
    dx, dy, least = gradients
    votes = gv.map(gathered, (points, WEDGES))
    sum_x, sum_y = votes
    return gv.map(strongest, points, name="direction")


def _descriptors(sums: gv.Value, points: gv.Table, cosine: gv.Value, sine: gv.Value) -> gv.Value:
    """For each cell, the sums of the gradient along and across the point's direction, and of their sizes."""
    steps, weights = gv.constant(_STEPS), gv.constant(_STEP_WEIGHTS)

    def cell(i: gv.Value, number: gv.Value) -> Any:
        point = points[i]

        def sample(j: gv.Value, k: gv.Value) -> tuple[gv.Value, ...]:
            row, column = number // CELLS * SAMPLES + j, number % CELLS * SAMPLES + k
            u, v = steps[column] * point.scale, steps[row] * point.scale
            x, y = point.x + u * cosine[i] - v * sine[i], point.y + u * sine[i] + v * cosine[i]
            dx, dy = (
                d * (weights[row] * weights[column])
                for d in _gradient(sums, x, y, gv.int16(point.scale + 0.5))
            )
            along, across = dx * cosine[i] + dy * sine[i], dy * cosine[i] - dx * sine[i]
            return along, across, abs(along), abs(across)

        return gv.sum(sample, (SAMPLES, SAMPLES))

    def value(i: gv.Value, k: gv.Value) -> gv.Value:
        parts = [part[i, k // 4] for part in cells]
        picked = gv.where(k % 4 < 2, gv.where(k % 2, parts[1], parts[0]), gv.where(k % 2, parts[3], parts[2]))
        return gv.where(length[i] > 0, picked / length[i], 0)

    cells = gv.map(cell, (points, CELLS**2), name="cells")
    length = gv.map(
        lambda i: gv.sqrt(gv.sum(lambda k: sum(part[i, k] ** 2 for part in cells), CELLS**2)), points
    )
    return gv.map(value, (points, 4 * CELLS**2), name="descriptor")

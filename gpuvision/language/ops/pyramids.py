"""Image pyramids and the bilateral filter, in floats, agreeing with OpenCV's."""

import math
import operator
from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any

from gpuvision.errors import PipelineError
from gpuvision.graph.buffers import capacity
from gpuvision.language.axes import resized
from gpuvision.language.ops import basics
from gpuvision.language.ops.elementary import rough_exp2
from gpuvision.language.ops.filters import odd_size
from gpuvision.language.values import Value, as_value, where

LARGEST_BILATERAL = 15  # each of its taps is written out, and holds an exponential
FAINTEST_WEIGHT = -60  # as a power of two; much smaller weights are subnormal, which is slow


def pyr_down(image: Any) -> Value:
    """Blur, and keep every second row and column. Odd sizes round up. Example: `gv.pyr_down(frame)`"""
    image = _floats(image, "pyr_down")
    height, width = map(capacity, image.shape)

    def blurred(pixels: Sequence[Value]) -> Value:
        return pixels[2] * 6 + (pixels[1] + pixels[3]) * 4 + (pixels[0] + pixels[4])

    def down(y: Value, x: Value) -> Value:
        return blurred([image[2 * y + k, x] for k in range(-2, 3)])

    def along(y: Value, x: Value) -> Value:
        return blurred([rows[y, 2 * x + k] for k in range(-2, 3)]) * (1 / 256)

    rows = basics.map(down, ((height + 1) // 2, width), name="down_rows")
    return basics.map(along, ((height + 1) // 2, (width + 1) // 2), name="down")


def pyr_up(image: Any, shape: Sequence[Any] | None = None) -> Value:
    """Double the size, to `shape` if that is given, and blur. Example: `gv.pyr_up(coarse, fine.shape)`"""
    image = _floats(image, "pyr_up")
    height, width = map(capacity, image.shape)
    shape = (2 * height, 2 * width) if shape is None else tuple(shape)
    if len(shape) != 2 or any(
        (operator.index(new) + 1) // 2 != old for new, old in zip(shape, (height, width), strict=True)
    ):
        raise PipelineError(
            f"An image of shape {(height, width)} goes up to {(2 * height, 2 * width)}, or one less along "
            f"either axis, not to {shape}."
        )

    def spread(at: Value, length: int, pixel: Any) -> Value:
        before, here, after = (
            pixel(at // 2 - 1),
            pixel(at // 2),
            pixel(basics.minimum(at // 2 + 1, length - 1)),
        )
        return where(at % 2 == 0, here * 6 + (before + after), (here + after) * 4)

    def down(y: Value, x: Value) -> Value:
        return spread(y, height, lambda j: image[j, x]) * (1 / 64)  # scaled here, where there are fewer

    rows = basics.map(down, (shape[0], width), name="up_rows")
    return basics.map(lambda y, x: spread(x, width, lambda i: rows[y, i]), shape, name="up")


def gaussian_pyramid(image: Any, levels: int) -> list[Value]:
    """The image and its halvings: `levels` images, finest first.

    Example: `gv.gaussian_pyramid(frame, 5)[-1]`
    """
    pyramid = [_floats(image, "gaussian_pyramid")]
    most = (min(map(capacity, pyramid[0].shape)) - 1).bit_length() + 1
    if not hasattr(levels, "__index__") or not 1 <= operator.index(levels) <= most:
        raise PipelineError(
            f"Shape {pyramid[0].shape} has 1 to {most} levels, down to one pixel across, not {levels}."
        )
    while len(pyramid) < levels:
        pyramid.append(pyr_down(pyramid[-1]))
    return pyramid


def laplacian_pyramid(image: Any, levels: int) -> list[Value]:
    """What each level adds to the next coarser, then the coarsest itself. `collapse` undoes it.

    Example: `*details, base = gv.laplacian_pyramid(frame, 5)`
    """
    pyramid = gaussian_pyramid(image, levels)
    return [*(fine - pyr_up(coarse, fine.shape) for fine, coarse in pairwise(pyramid)), pyramid[-1]]


def collapse(pyramid: Sequence[Any]) -> Value:
    """The image of a Laplacian pyramid.

    Example: `gv.collapse([2 * level for level in gv.laplacian_pyramid(frame, 4)])`
    """
    if not pyramid:
        raise PipelineError("A pyramid has at least one level.")
    image = as_value(pyramid[-1])
    for detail in reversed(pyramid[:-1]):
        image = pyr_up(image, as_value(detail).shape) + detail
    return image


def bilateral(image: Any, size: int, sigma_color: Any, sigma_space: Any = None) -> Value:
    """Smooth within a disc `size` across, but not over edges much higher than `sigma_color`.

    `sigma_space` is in pixels, and is by default the disc's radius. Both may be parameters.

    Example: `gv.bilateral(frame, 5, 10.0)`
    """
    image, radius = basics.float32(_floats(image, "bilateral")), max(odd_size(size) // 2, 1)  # as OpenCV
    if size > LARGEST_BILATERAL:
        raise PipelineError(
            f"gv.bilateral goes up to size {LARGEST_BILATERAL}, not {size}. Filter a coarser level."
        )
    by_color, by_space = (
        _exponent(sigma) for sigma in (sigma_color, radius if sigma_space is None else sigma_space)
    )
    # Two pixels weigh each other alike, so only half the disc is computed, on an image with a margin.
    disc = product(range(radius + 1), range(-radius, radius + 1))
    steps = [(dy, dx) for dy, dx in disc if (dy, dx) > (0, 0) and math.hypot(dy, dx) <= radius]

    def weigh(y: Value, x: Value) -> tuple[Value, ...]:
        y, x = y - radius, x - radius
        powers = [
            (image[y + dy, x + dx] - image[y, x]) ** 2 * by_color + (dy**2 + dx**2) * by_space
            for dy, dx in steps
        ]
        return tuple(rough_exp2(where(power > FAINTEST_WEIGHT, power, FAINTEST_WEIGHT)) for power in powers)

    def average(y: Value, x: Value) -> Value:
        total, total_weight = image[y, x], 1
        for (dy, dx), weight in zip(steps, weights, strict=True):
            ahead, behind = weight[y + radius, x + radius], weight[y + radius - dy, x + radius - dx]
            total += ahead * image[y + dy, x + dx] + behind * image[y - dy, x - dx]
            total_weight += ahead + behind
        return total / total_weight

    down, along = image.shape
    weights = basics.map(
        weigh, (resized(down, down + radius), resized(along, along + 2 * radius)), name="weight"
    )
    return basics.map(average, image.shape, name="bilateral")


def _exponent(sigma: Any) -> Value:
    """The k in exp(-d² / 2 sigma²) = 2 ** (k d²). It stays finite for sigma = 0."""
    return basics.float32(-math.log2(math.e) / 2 / basics.maximum(basics.float64(sigma) ** 2, 1e-30))


def _floats(given: Any, op: str) -> Value:
    image = basics.as_image(given, op)
    return image if image.expr.is_float else basics.float32(image)

"""The fields that are sums over a region's runs.

They are in closed form and in integers, so they are exact whatever order threads add them in.
"""

from collections.abc import Callable

from gpuvision.graph.buffers import Rows, capacity
from gpuvision.language import loops
from gpuvision.language.loops import Terms
from gpuvision.language.ops import basics
from gpuvision.language.ops.elementary import atan2
from gpuvision.language.tables import Table
from gpuvision.language.values import Value


def shape_terms(runs: Table, height: int, width: int) -> Terms:
    y, left, right = runs.y, runs.left, runs.right
    length, pixels = right - left, height * width
    sum_x = (left + right - 1) * length // 2

    def six_times_squares_below(n: Value) -> Value:
        return (n - 1) * n * (2 * n - 1)

    six_xx = six_times_squares_below(right) - six_times_squares_below(left)
    return {
        "area": ("sum", length, 0, pixels),
        "sum_x": ("sum", sum_x, 0, pixels * width // 2),
        "sum_y": ("sum", y * length, 0, pixels * height // 2),
        "six_xx": ("sum", six_xx, 0, 2 * pixels * width**2),
        "sum_xy": ("sum", y * sum_x, 0, pixels**2 // 4),
        "sum_yy": ("sum", y * y * length, 0, pixels * height**2 // 3),
        "left": ("min", left, 0, width),
        "right": ("max", right, 0, width),
        "first": ("min", runs.start, 0, height * (width + 1) - 1),
        "bottom": ("max", y + 1, 0, height),
    }


def intensity_terms(runs: Table, image: Value) -> Terms:
    height, width = map(capacity, image.shape)
    is_float = image.expr.is_float

    def along_run(run: Value) -> tuple[Value, ...]:
        y, span = runs.y[run], loops.Between(runs.left[run], runs.right[run])

        def pixel(x: Value) -> Value:
            return basics.float64(image[y, x]) if is_float else image[y, x]

        total, weighted = basics.sum(lambda x: (pixel(x), x * pixel(x)), span)
        return total, weighted, basics.max(lambda x: image[y, x], span)

    total, weighted, brightest = basics.map(along_run, runs, name="run_intensity")
    low, high = (bound * height * width for bound in (min(image.expr.low, 0), max(image.expr.high, 0)))
    return {
        "intensity_sum": ("sum", total, low, high),
        "intensity_x": ("sum", weighted, low * width, high * width),
        "intensity_y": ("sum", runs.y * total, low * height, high * height),
        "intensity_max": (
            "max",
            basics.float64(brightest) if is_float else brightest,
            image.expr.low,
            image.expr.high,
        ),
    }


def shape_columns(sums: dict[str, Value], height: int, width: int) -> dict[str, Value]:
    area, sum_x, sum_y = sums["area"], sums["sum_x"], sums["sum_y"]
    xx = _covariance(area, sums["six_xx"] // 6, (sum_x, width), (sum_x, width))
    yy = _covariance(area, sums["sum_yy"], (sum_y, height), (sum_y, height))
    xy = _covariance(area, sums["sum_xy"], (sum_x, width), (sum_y, height))
    spread = basics.sqrt((xx - yy) ** 2 + 4 * xy**2)  # the difference between the two eigenvalues
    left, right, top, bottom = sums["left"], sums["right"], sums["first"] // (width + 1), sums["bottom"]
    return {
        "area": area,
        "x": basics.float64(sum_x) / area,
        "y": basics.float64(sum_y) / area,
        "length": 4 * basics.sqrt((xx + yy + spread) / 2),
        "width": 4 * basics.sqrt(basics.maximum((xx + yy - spread) / 2, 0)),
        "angle": atan2(2 * xy, xx - yy) / 2,
        "left": left,
        "top": top,
        "right": right,
        "bottom": bottom,
        "touches_border": (left == 0) | (top == 0) | (right == width) | (bottom == height),
        "first_x": sums["first"] % (width + 1),
        "first_y": top,
    }


def _covariance(area: Value, sum_ab: Value, a: tuple[Value, int], b: tuple[Value, int]) -> Value:
    """Moves the origin to the region's centre in integers first, or floats would lose the difference."""
    (sum_a, centre_a), (sum_b, centre_b) = (
        (total, basics.minimum(total // area, size)) for total, size in (a, b)
    )
    centred = sum_ab - centre_a * sum_b - centre_b * (sum_a % area)
    rests = basics.float64(sum_a % area) * (sum_b % area)
    return (basics.float64(centred) * area - rests) / basics.float64(area) ** 2


def intensity_columns(sums: dict[str, Value]) -> dict[str, Value]:
    total = basics.float64(sums["intensity_sum"])
    return {
        "intensity_sum": sums["intensity_sum"],
        "intensity_mean": total / sums["area"],
        "intensity_max": sums["intensity_max"],
        "weighted_x": sums["intensity_x"] / total,
        "weighted_y": sums["intensity_y"] / total,
    }


def intensity_min(runs: Table, rows: Rows, image: Value) -> Value:
    """The greatest of the negatives, so that NaN is skipped as it is in `intensity_max`."""
    negative = _along_runs(runs, image, basics.max, lambda pixel, run: -pixel)
    term = "max", negative, negative.expr.low, negative.expr.high
    return 0 - loops.reduce_by(runs.region, rows, {"intensity_min": term})["intensity_min"]


def intensity_std(runs: Table, image: Value, mean: Value, area: Value) -> Value:
    """A second pass, in float64. The sum of squares less the squared sum would cancel to noise."""
    centre = mean[runs.region]
    squares = _along_runs(runs, image, basics.sum, lambda pixel, run: (pixel - centre[run]) ** 2)
    total = loops.reduce_by(runs.region, area.shape[0], {"squares": ("sum", squares, 0, 0)})["squares"]
    return basics.sqrt(total / area)


def _along_runs(runs: Table, image: Value, fold: Callable, term: Callable[[Value, Value], Value]) -> Value:
    def along(run: Value) -> Value:
        span = loops.Between(runs.left[run], runs.right[run])
        return fold(lambda x: term(image[runs.y[run], x], run), span)

    found = basics.map(along, runs, name="run_intensity")
    return basics.float64(found) if found.expr.is_float else found

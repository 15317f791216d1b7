"""Five-level pyramids of 1024×1024 float32 images, beside OpenCV and a hand-scheduled Halide."""

import cv2
import halide as hl
import numpy as np
from matplotlib import cbook

import gpuvision as gv
from benchmarks.harness import ONE_THREAD, compare, race, report
from gpuvision.apps import pyramids

SIDE, LEVELS, SIGMA_COLOR, SIGMA_SPACE = 1024, 5, 10.0, 2.0


@gv.pipeline
def round_trip(frame):
    return {"image": gv.collapse(gv.laplacian_pyramid(frame, LEVELS))}


class OpenCv:
    """Every buffer is allocated once."""

    def __init__(self, filters):
        self.filters = filters
        self.levels, self.ups, self.details = (
            [np.empty((SIDE >> k,) * 2, "f4") for k in range(LEVELS)] for _ in "123"
        )

    def __call__(self, frames):
        images = np.empty_like(frames)
        for frame, image in zip(frames, images, strict=True):
            levels = [frame, *self.levels[1:]]
            for k in range(1, LEVELS):
                cv2.pyrDown(levels[k - 1], levels[k])
            coarse = levels[-1]
            for k in reversed(range(LEVELS - 1)):
                up, detail = self.ups[k], self.details[k]
                cv2.subtract(levels[k], cv2.pyrUp(levels[k + 1], up), up if self.filters else detail)
                if self.filters:
                    cv2.bilateralFilter(up, 5, SIGMA_COLOR, SIGMA_SPACE, detail)
                coarse = cv2.add(cv2.pyrUp(coarse, up), detail, detail if k else image)
        return images


def halide_pipeline():
    """Each level in strips, with its helpers computed per strip, vectorised, and `fast_exp`."""
    x, y, strip, row = (hl.Var(name) for name in ("x", "y", "strip", "row"))
    source, lanes = hl.ImageParam(hl.Float(32), 2), hl.get_host_target().natural_vector_size(hl.Float(32))

    def define(value):
        function = hl.Func()
        function[x, y] = value
        return function

    def in_strips(function, *helpers):
        function.compute_root().split(y, strip, row, 32).vectorize(x, 2 * lanes)
        for helper in helpers:
            helper.store_at(function, strip).compute_at(function, row).vectorize(x, 2 * lanes)
        return function

    def mirrored(function, side):
        return hl.BoundaryConditions.mirror_interior(function, [(0, side), (0, side)])

    def down(fine, side):
        fine, taps = mirrored(fine, side), list(zip(range(-2, 3), (1, 4, 6, 4, 1), strict=True))
        rows = define(sum(weight * fine[x, 2 * y + k] for k, weight in taps))
        return in_strips(define(sum(weight * rows[2 * x + k, y] for k, weight in taps) / 256), rows)

    def up(coarse, side):
        def spread(at, pixel):
            here, after = pixel(at // 2), pixel(at // 2 + 1)
            return hl.select(at % 2 == 0, 6 * here + pixel(at // 2 - 1) + after, 4 * (here + after))

        coarse = mirrored(coarse, side)
        rows = define(spread(y, lambda j: coarse[x, j]))
        whole = define(spread(x, lambda i: rows[i, y]) / 64)
        return whole, rows

    levels = [source]
    for k in range(LEVELS - 1):
        levels.append(down(levels[-1], SIDE >> k))
    image = levels[-1]
    for k in reversed(range(LEVELS - 1)):
        (blurred, blurred_rows), (base, base_rows) = (
            up(levels[k + 1], SIDE >> k + 1),
            up(image, SIDE >> k + 1),
        )
        detail = define(mirrored(levels[k], SIDE >> k)[x, y] - blurred[x, y])
        total, weights = detail[x, y], 1.0
        for dy, dx in np.ndindex(5, 5):
            if 0 < (distance := (dy - 2) ** 2 + (dx - 2) ** 2) <= 4:
                other = detail[x + dx - 2, y + dy - 2]
                gap = other - detail[x, y]
                power = gap * gap * hl.f32(-0.5 / SIGMA_COLOR**2) + hl.f32(-0.5 * distance / SIGMA_SPACE**2)
                weight = hl.fast_exp(hl.max(power, -40))
                total, weights = total + weight * other, weights + weight
        image = in_strips(define(base[x, y] + total / weights), detail, blurred_rows, base_rows)
        for function in (blurred, base):
            function.compute_at(image, row).align_bounds(x, 2).split(x, x, pair := hl.Var(), 2).unroll(
                pair
            ).vectorize(x, lanes)
    image.bound(x, 0, SIDE).bound(y, 0, SIDE)
    compiled = image.compile_to_callable([source])

    def run(frames):
        images = np.empty_like(frames)
        for frame, output in zip(frames, images, strict=True):
            compiled(frame, output)
        return images

    return run


def run():
    photograph = cv2.imread(
        str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)), cv2.IMREAD_GRAYSCALE
    )
    frames = np.stack([cv2.resize(photograph, (SIDE, SIDE))] * 16) + np.random.default_rng(0).normal(
        0, 5, (16, SIDE, SIDE)
    )
    frames = frames.astype(np.float32)
    plain, filtering, halide = OpenCv(filters=False), OpenCv(filters=True), halide_pipeline()
    denoise = pyramids.denoise.using(sigma_color=SIGMA_COLOR, sigma_space=SIGMA_SPACE)

    np.testing.assert_allclose(round_trip.run(frames[:1])["image"], plain(frames[:1]), atol=1e-3)
    times = race({"gpuvision": lambda: round_trip.run(frames, **ONE_THREAD), "OpenCV": lambda: plain(frames)})
    compare("Build and collapse a 5-level pyramid, 1024×1024 float32", times, len(frames), "OpenCV", 1.7)

    ours = denoise.run(frames[:1])["image"]
    np.testing.assert_allclose(ours, filtering(frames[:1]), atol=0.05)
    np.testing.assert_allclose(ours[:, 64:-128, 64:-128], halide(frames[:1])[:, 64:-128, 64:-128], atol=0.05)
    rivals = {"gpuvision": lambda: denoise.run(frames, **ONE_THREAD), "OpenCV": lambda: filtering(frames)}
    rivals |= {
        "Halide": lambda: halide(frames),
        "two threads": lambda: denoise.run(frames, backend="cpu", threads=2),
    }
    times = race(rivals)
    compare("The same with a 5×5 bilateral filter on each level", times, len(frames), "OpenCV", 1.1)
    compare("The same with a 5×5 bilateral filter on each level", times, len(frames), "Halide", 1)
    report("The same, two threads over one", "", times["gpuvision"] / times["two threads"], 1.6)

    times = race(
        {
            n: lambda n=n: [denoise.run(frame[None], backend="cpu", threads=n) for frame in frames]
            for n in (1, 2)
        }
    )
    report("The same, one image a call", "", times[1] / times[2])

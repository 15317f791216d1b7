"""Filters, morphology, geometry, pyramids and matching. Each has a small and a large window."""

from functools import partial
from itertools import pairwise

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import gpuvision as gv
from benchmarks.operations.rows import GREY, MASK, Row, as_bytes, frames_of, scale

ROUNDED = {"tolerance": 0.005, "levels": 1}  # OpenCV rounds its weights


def floats(frame):
    return frame.astype("float32", copy=False)


def sorted_median(frame, out, size):
    """OpenCV has no large median of deep pixels. NumPy sorts in vectors, and so beats SciPy's."""
    out = np.empty_like(frame) if out is None else out
    windows = sliding_window_view(np.pad(floats(frame), size // 2, "edge"), (size, size))
    for line, around in zip(out, windows, strict=True):
        values = around.reshape(len(line), -1)  # a copy, since the windows overlap
        values.sort()
        line[:] = values[:, size**2 // 2]
    return out


def filters(dtype, side):
    for size in (5, 31):
        taps = cv2.getGaussianKernel(size, 0, cv2.CV_32F)  # quicker, when wide, than its fixed-point blur
        yield Row(
            "gaussian",
            f"{size}",
            partial(gv.gaussian, size=size),
            (
                lambda f, out, size=size: cv2.GaussianBlur(f, (size, size), 0, out),
                lambda f, out, taps=taps: cv2.sepFilter2D(f, -1, taps, taps, out),
            ),
            **ROUNDED,
        )
    for size in (3, 51):
        blur = lambda f, out, size=size: cv2.blur(f, (size, size), out)  # noqa: E731
        yield Row("box", f"{size}", partial(gv.box, size=size), blur, **ROUNDED)
    depth = cv2.CV_16S if dtype == "uint8" else cv2.CV_32F

    def sobel(f, out):
        out = np.empty((2, *f.shape), "int16" if dtype == "uint8" else "float32") if out is None else out
        if dtype == "uint8":
            cv2.spatialGradient(f, *out)
        else:
            cv2.Sobel(f, depth, 1, 0, out[0]), cv2.Sobel(f, depth, 0, 1, out[1])
        return out

    yield Row("sobel", "", gv.sobel, sobel)
    yield Row(
        "canny",
        "",
        partial(gv.canny, low=50, high=150),
        lambda f, out: cv2.Canny(f, 50, 150, out),
        types=("uint8",),
        check=lambda ours, theirs, _: np.testing.assert_array_equal(ours[0], theirs > 0),
    )
    for size in (3, 15):
        kernel = np.random.default_rng(size).uniform(-1, 1, (size, size)).astype("float32")
        flipped = kernel[::-1, ::-1].copy()
        yield Row(
            "convolve",
            f"{size}",
            partial(gv.convolve, kernel=kernel),
            lambda f, out, flipped=flipped: cv2.filter2D(f, cv2.CV_32F, flipped, out),
        )
    for size in (3, 5, 9):
        ours = partial(gv.median, size=size, border="nearest")
        if size <= 5 or dtype == "uint8":
            yield Row("median", f"{size}", ours, lambda f, out, size=size: cv2.medianBlur(f, size, out))
        else:
            yield Row("median", f"{size}", ours, numpy=partial(sorted_median, size=size))
    for size in (5, 9):
        sigma = 20 * scale(dtype)
        yield Row(
            "bilateral",
            f"{size}",
            partial(gv.bilateral, size=size, sigma_color=sigma, sigma_space=3),
            lambda f, out, size=size, sigma=sigma: cv2.bilateralFilter(floats(f), size, sigma, 3, out),
            tolerance=0.001,
        )
    for size in (3, 41):
        steps = range(-(size // 2), size // 2 + 1)
        yield Row(
            "sum map",
            f"a window of {size}",
            lambda f, steps=steps: gv.map(
                lambda y, x: gv.sum(lambda j, i: f[y + j, x + i], (steps, steps)), f.shape
            ),
            lambda f, out, size=size: cv2.boxFilter(f, cv2.CV_32S, (size, size), out, normalize=False),
            types=("uint8", "uint16"),
        )
        yield Row(
            "max map",
            f"a window of {size}",
            lambda f, steps=steps: gv.map(
                lambda y, x: gv.max(lambda j, i: f[y + j, x + i], (steps, steps)), f.shape
            ),
            lambda f, out, size=size: cv2.dilate(f, np.ones((size, size), "uint8"), out),
            types=("uint8", "uint16"),
        )


def morphology(dtype, side):
    for name, how in (
        ("erode", cv2.MORPH_ERODE),
        ("dilate", cv2.MORPH_DILATE),
        ("opening", cv2.MORPH_OPEN),
        ("closing", cv2.MORPH_CLOSE),
    ):
        windows = {"3": 3, "21": 21} | (
            {"disk 2": gv.disk(2), "disk 7": gv.disk(7)} if name == "opening" else {}
        )
        for case, window in windows.items():
            kernel = np.ones((window, window), "uint8") if isinstance(window, int) else np.uint8(window)
            yield Row(
                f"{name} disk" if "disk" in case else name,
                case,
                partial(getattr(gv, name), size=window),
                lambda f, out, how=how, kernel=kernel: cv2.morphologyEx(as_bytes(f), how, kernel, out),
                types=GREY + MASK,
            )

    def flooded(mask, outside, connectivity):
        """2 wherever a flood from outside the image gets to."""
        framed = cv2.copyMakeBorder(as_bytes(mask), 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=outside)
        cv2.floodFill(framed, None, (0, 0), 2, flags=connectivity)
        return framed[1:-1, 1:-1]

    yield Row(
        "fill_holes",
        "",
        gv.fill_holes,
        lambda f, out: np.not_equal(flooded(f, 0, 4), 2, out),
        types=MASK,
    )
    yield Row(
        "clear_border", "", gv.clear_border, lambda f, out: np.equal(flooded(f, 1, 8), 1, out), types=MASK
    )


def geometry(dtype, side):
    for method, how in (
        ("nearest", cv2.INTER_NEAREST),
        ("linear", cv2.INTER_LINEAR),
        ("area", cv2.INTER_AREA),
    ):
        for factor in (0.5, 0.3) if method == "area" else (0.5, 1.5):
            shape = (round(side * factor),) * 2
            yield Row(
                "resize",
                f"{method}, by {factor}",
                partial(gv.resize, shape=shape, method=method),
                lambda f, out, shape=shape, how=how: cv2.resize(f, shape, out, interpolation=how),
                (lambda f, _: f[::2, ::2].copy()) if (method, factor) == ("nearest", 0.5) else None,
                **ROUNDED,
            )
    turn = cv2.getRotationMatrix2D((side / 2, side / 2), 20, 1.1)
    tilt = np.vstack([turn, [0.1 / side, 0.05 / side, 1]])
    for case, matrix, theirs in (
        ("affine", turn, cv2.warpAffine),
        ("perspective", tilt, cv2.warpPerspective),
    ):
        yield Row(
            "warp",
            case,
            partial(gv.warp, matrix=matrix),
            lambda f, out, matrix=matrix, theirs=theirs: theirs(f, matrix, (side, side), out),
            **ROUNDED,
        )
    y, x = np.mgrid[:side, :side].astype("float32") - side / 2
    x, y = (at * (1 + 0.2 * (x**2 + y**2) / side**2) + side / 2 for at in (x, y))
    lens = lambda f, out: cv2.remap(f, x, y, cv2.INTER_LINEAR, out)  # noqa: E731
    yield Row("remap", "a lens", lambda f: gv.remap(f, x, y), lens, **ROUNDED)


def pyramids(dtype, side):
    def gaussian(f, levels=4):
        return [f] if levels == 1 else [f, *gaussian(cv2.pyrDown(f), levels - 1)]

    def laplacian(f):
        levels = gaussian(floats(f))
        finer = pairwise(levels)
        return [cv2.subtract(fine, cv2.pyrUp(coarse, dstsize=fine.shape)) for fine, coarse in finer] + levels[
            -1:
        ]

    def collapsed(f, out):
        *details, image = laplacian(f)
        for detail in reversed(details):
            image = cv2.add(
                cv2.pyrUp(image, dstsize=detail.shape), detail, out if detail is details[0] else None
            )
        return image

    yield Row("pyr_down", "", gv.pyr_down, lambda f, out: cv2.pyrDown(floats(f), out))
    yield Row("pyr_up", "", gv.pyr_up, lambda f, out: cv2.pyrUp(floats(f), out))
    yield Row(
        "gaussian_pyramid", "", lambda f: gv.gaussian_pyramid(f, 4)[1:], lambda f, _: gaussian(floats(f))[1:]
    )
    yield Row("laplacian_pyramid", "", lambda f: gv.laplacian_pyramid(f, 4), lambda f, _: laplacian(f))
    yield Row("collapse", "and its pyramid", lambda f: gv.collapse(gv.laplacian_pyramid(f, 4)), collapsed)


def matching(dtype, side):
    for size in (8, 64):
        template = frames_of(dtype, side, 1)[0, 50 - size // 2 :, 40 - size // 2 :][:size, :size].copy()
        taps = template if dtype == "uint8" else floats(template)  # OpenCV takes no uint16
        yield Row(
            "match_template",
            f"{size}",
            partial(gv.match_template, template=template, method="sqdiff"),
            lambda f, out, taps=taps: cv2.matchTemplate(
                f.astype(taps.dtype, copy=False), taps, cv2.TM_SQDIFF, out
            ),
        )


GROUPS = (filters, morphology, geometry, pyramids, matching)

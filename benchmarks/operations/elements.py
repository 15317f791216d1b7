"""Element by element, views, and reductions."""

import operator
from functools import partial
from itertools import pairwise

import cv2
import numpy as np

import gpuvision as gv
from benchmarks.operations.rows import GREY, MASK, POOL_LEVEL, WHOLE, Row, as_bytes, scale

FLOAT = ("float32",)


def in_numpy(ops, case, ours, function, opencv=None, **options):
    """`function` works on one frame or on all of them, and the quicker way counts."""
    return Row(ops, case, ours, opencv, function, lambda frames: function(frames, None), **options)


def arithmetic(dtype, side):
    other = (np.random.default_rng(1).uniform(1, 100, (side, side)) * scale(dtype)).astype(dtype)
    level = np.array(POOL_LEVEL * scale(dtype)).astype(dtype).item()
    signed, wide = {"uint8": ("int16", "uint16"), "uint16": ("int32", "int32")}.get(dtype, (dtype, dtype))
    depth = {"int16": cv2.CV_16S, "uint16": cv2.CV_16U, "int32": cv2.CV_32S, "float32": cv2.CV_32F}
    for symbol, ours, ufunc, theirs, result in (
        ("+", operator.add, np.add, cv2.add, wide),
        ("-", operator.sub, np.subtract, cv2.subtract, signed),
        ("*", operator.mul, np.multiply, cv2.multiply, wide),
        ("/", operator.truediv, np.divide, cv2.divide, "float32"),
    ):
        yield in_numpy(
            symbol,
            "an image",
            lambda f, ours=ours: ours(f, other),
            lambda f, out, ufunc=ufunc, result=result: ufunc(f, other, out, dtype=result),
            lambda f, out, theirs=theirs, result=result: theirs(f, other, out, dtype=depth[result]),
        )
    for symbol, ours, ufunc, number, types in (
        ("//", operator.floordiv, np.floor_divide, 7, GREY),
        ("%", operator.mod, np.remainder, 7, FLOAT),
        (">>", operator.rshift, np.right_shift, 2, WHOLE),
        ("&", operator.and_, np.bitwise_and, 60, WHOLE),
        ("|", operator.or_, np.bitwise_or, 60, WHOLE),
        ("^", operator.xor, np.bitwise_xor, 60, WHOLE),
        ("> >= < <= == !=", operator.gt, np.greater, level, GREY),
    ):
        yield in_numpy(
            symbol,
            "a number",
            lambda f, ours=ours, number=number: ours(f, number),
            lambda f, out, ufunc=ufunc, number=number: ufunc(f, number, out),
            types=types,
        )

    def remainder(f, out):
        """NumPy divides whole numbers in vectors, but takes their remainders one by one."""
        out = np.floor_divide(f, 7, out)
        return np.subtract(f, np.multiply(out, 7, out), out)

    yield in_numpy("%", "a number", lambda f: f % 7, remainder, types=WHOLE)
    yield in_numpy(
        "<<", "", lambda f: f << 2, lambda f, out: np.left_shift(f, 2, out, dtype=wide), types=WHOLE
    )
    squares = "int64" if dtype == "uint16" else wide
    yield in_numpy("**", "2", lambda f: f**2, lambda f, out: np.square(f, out, dtype=squares))
    yield in_numpy("~", "", lambda f: ~f, np.logical_not, types=MASK)
    yield Row(
        "abs", "of a difference", lambda f: gv.abs(f - other), lambda f, out: cv2.absdiff(f, other, out)
    )
    for name, ufunc, theirs in (("minimum", np.minimum, cv2.min), ("maximum", np.maximum, cv2.max)):
        yield in_numpy(
            name,
            "an image",
            lambda f, name=name: getattr(gv, name)(f, other),
            lambda f, out, ufunc=ufunc: ufunc(f, other, out=out),
            lambda f, out, theirs=theirs: theirs(f, other, out),
        )
    low = level / 2 if dtype == "float32" else level // 2
    yield in_numpy("clip", "", lambda f: gv.clip(f, low, level), lambda f, out: np.clip(f, low, level, out))
    yield in_numpy(
        "where",
        "",
        lambda f: gv.where(f > level, f, 0),
        lambda f, _: np.where(f > level, f, 0),
        lambda f, out: cv2.threshold(f, level, 0, cv2.THRESH_TOZERO, out)[1],
    )
    table = np.sqrt(np.arange(256 if dtype == "uint8" else 65536) * 255).astype(dtype)
    yield in_numpy(
        "constant",
        "a look-up table",
        lambda f: gv.constant(table)[f],
        lambda f, out: table.take(f, out=out, mode="clip"),
        lambda f, out: cv2.LUT(f, table, out),
        types=WHOLE,
    )


def functions(dtype, side):
    for name, theirs in (
        ("sqrt", cv2.sqrt),
        ("exp", cv2.exp),
        ("log", cv2.log),
        ("sin", None),
        ("cos", None),
    ):
        yield in_numpy(
            name,
            "",
            getattr(gv, name),
            lambda f, out, name=name: getattr(np, name)(f, out, dtype="float32"),
            theirs if dtype == "float32" and name != "log" else None,  # its log of 0 is not -inf
        )
    other = np.random.default_rng(1).uniform(-1, 1, (side, side)).astype("float32")
    yield in_numpy("atan2", "", lambda f: gv.atan2(f, other), lambda f, out: np.arctan2(f, other, out))
    for name, ufunc in (("floor", np.floor), ("round", np.rint), ("isnan", np.isnan)):
        yield in_numpy(name, "", getattr(gv, name), ufunc, types=FLOAT)
    for name in ("uint8", "uint16", "int16", "int32", "int64", "float32", "float64"):
        is_safe = np.can_cast(dtype, name) or name.startswith("float")

        def cast(f, out, name=name, is_safe=is_safe):
            out = np.empty(f.shape, name) if out is None else out
            if is_safe:
                np.copyto(out, f)
                return out
            limits = np.iinfo(name)
            high = min(limits.max, 65535 if dtype == "uint16" else 2**31 - 128)
            return np.clip(f, 0 if dtype == "uint16" else limits.min, high, out, casting="unsafe")

        yield in_numpy(f"{name} .astype", "", getattr(gv, name), cast)


def views(dtype, side):
    def copied(view):
        def copy(f, out):
            if out is None:
                return view(f).copy()
            np.copyto(out, view(f))
            return out

        return copy

    box, every = {"left": side // 8, "top": side // 8, "right": side - 9, "bottom": side - 9}, GREY + MASK
    inner = np.s_[..., side // 8 : side - 9, side // 8 : side - 9]
    yield in_numpy("crop", "", lambda f: gv.crop(f, **box), copied(lambda f: f[inner]), types=every)
    yield in_numpy("[]", "every second pixel", lambda f: f[::2, ::2], copied(lambda f: f[..., ::2, ::2]))
    flip = lambda f, out: cv2.flip(f, 1, out)  # noqa: E731
    yield in_numpy("[]", "flipped", lambda f: f[:, ::-1], copied(lambda f: f[..., ::-1]), flip)
    yield in_numpy(".T", "", lambda f: f.T, copied(lambda f: f.swapaxes(-1, -2)), cv2.transpose)
    halved = copied(lambda f: f.reshape(*f.shape[:-2], side // 2, -1))
    yield in_numpy(".reshape", "", lambda f: f.reshape(side // 2, -1), halved)
    yield in_numpy("stack", "", lambda f: gv.stack([f, f]), lambda f, out: np.stack([f, f], -3, out))
    yield Row(
        "map .at",
        "a border of 8",
        lambda f: gv.map(lambda y, x: f.at(y - 8, x - 8), (side + 16, side + 16)),
        lambda f, out: cv2.copyMakeBorder(f, 8, 8, 8, 8, cv2.BORDER_REFLECT_101, out),
    )


def reductions(dtype, side):
    deviation = lambda f, _: cv2.meanStdDev(f)[1]  # noqa: E731
    for name, theirs, types in (
        ("sum", lambda f, _: cv2.sumElems(as_bytes(f))[0], GREY + MASK),
        ("mean", lambda f, _: cv2.mean(f)[0], GREY),
        ("var", lambda f, _: deviation(f, _) ** 2, GREY),
        ("std", deviation, GREY),
        ("min", lambda f, _: cv2.minMaxLoc(f)[0], GREY),
        ("max", lambda f, _: cv2.minMaxLoc(f)[1], GREY),
        ("any", None, MASK),
        ("all", None, MASK),
    ):
        method = operator.methodcaller(name, axis=(-2, -1))
        yield in_numpy(
            f".{name}", "", operator.methodcaller(name), lambda f, _, m=method: m(f), theirs, types=types
        )
    for name, how in (
        ("sum", cv2.REDUCE_SUM),
        ("mean", cv2.REDUCE_AVG),
        ("min", cv2.REDUCE_MIN),
        ("max", cv2.REDUCE_MAX),
    ):
        depth = (
            -1 if name in ("min", "max") else cv2.CV_32S if (dtype, name) == ("uint8", "sum") else cv2.CV_32F
        )
        for axis in (0, 1):
            yield in_numpy(
                f".{name}",
                f"axis {axis}",
                operator.methodcaller(name, axis),
                lambda f, _, name=name, axis=axis: getattr(f, name)(axis - 2),
                lambda f, out, how=how, axis=axis, depth=depth: cv2.reduce(f, axis, how, out, depth),
            )
    for name, place in (("argmin", 2), ("argmax", 3)):
        yield Row(
            f".{name} {name}",
            "",
            operator.methodcaller(name),
            lambda f, _, place=place: cv2.minMaxLoc(f)[place][::-1],
            batched=lambda fs, name=name: np.stack(
                divmod(getattr(fs.reshape(len(fs), -1), name)(1), side), 1
            ),
        )
    other = (np.random.default_rng(1).uniform(0, 100, (side, side)) * scale(dtype)).astype(dtype)
    yield Row(
        "sum",
        "of squared differences",
        lambda f: gv.sum(lambda y, x: (f[y, x] - gv.constant(other)[y, x]) ** 2, f.shape),
        lambda f, _: cv2.norm(f, other, cv2.NORM_L2SQR),
    )
    yield Row(
        "max min",
        "of differences",
        lambda f: gv.max(lambda y, x: abs(f[y, x] - gv.constant(other)[y, x]), f.shape),
        lambda f, _: cv2.norm(f, other, cv2.NORM_INF),
    )


def counting(dtype, side):
    bins = 256 if dtype == "uint8" else 4096
    yield Row(
        "histogram",
        "",
        lambda f: gv.histogram(f, bins),
        lambda f, _: cv2.calcHist([f], [0], None, [bins], [0, bins]),
        numpy=lambda f, _: np.bincount(f.ravel(), minlength=bins),
        types=WHOLE,
    )

    def numpy_otsu(f, _):
        counts, edges = np.histogram(f, 256)
        centres = (edges[1:] + edges[:-1]) / 2
        below, mass = counts.cumsum(), (counts * centres).cumsum()
        split = (mass * f.size - mass[-1] * below)[:-1] ** 2 / (below * (f.size - below))[:-1]
        return np.count_nonzero(f > centres[split.argmax()])

    yield Row(
        "otsu",
        "and a count",
        lambda f: (f > gv.otsu(f)).sum(),
        (lambda f, _: cv2.countNonZero(cv2.threshold(f, 0, 1, cv2.THRESH_OTSU)[1]))
        if dtype in WHOLE
        else None,
        numpy=None if dtype in WHOLE else numpy_otsu,
        tolerance=0.01,
    )

    lower, share = int(0.99 * (side**2 - 1)), 0.99 * (side**2 - 1) % 1

    def counted_percentile(f, _):
        below = cv2.calcHist([f], [0], None, [bins], [0, bins]).cumsum()
        low, high = below.searchsorted([lower, lower + 1], "right")
        return low + share * (high - low)

    def selected_percentile(f, _):
        """NumPy selects in vectors if it is asked for one place, of 32 bits."""
        parted = f.astype("float32").ravel()
        parted.partition(lower)
        return parted[lower] + share * (parted[lower + 1 :].min() - parted[lower])

    yield Row(
        "percentile",
        "",
        lambda f: gv.percentile(f, 99),
        counted_percentile if dtype in WHOLE else None,
        numpy=selected_percentile,
    )
    depth = cv2.CV_32S if dtype == "uint8" else cv2.CV_64F

    def from_integral(f, out, axis):
        sums, out = cv2.integral(f, None, depth), np.empty(f.shape, "int32") if out is None else out
        return np.subtract(sums[1:, 1:], sums[:-1, 1:] if axis else sums[1:, :-1], out, casting="unsafe")

    def row_by_row(frames):
        out = frames.astype("int32")
        for above, here in pairwise(out.swapaxes(0, 1)):
            here += above
        return out

    for axis in (0, 1):
        yield Row(
            "cumsum",
            f"axis {axis}",
            partial(gv.cumsum, axis=axis),
            partial(from_integral, axis=axis),
            numpy=lambda f, out, axis=axis: f.cumsum(axis, "int32", out),
            batched=None if axis else row_by_row,
            types=WHOLE,
        )
    yield Row("integral", "", gv.integral, lambda f, out: cv2.integral(f, out, depth), types=WHOLE)


GROUPS = (arithmetic, functions, views, reductions, counting)

"""The CPU's quicker ways through filters give the answers of the plain ones, to the bit."""

from functools import partial

import cv2
import numpy as np
import pytest

import gpuvision as gv
from tests.support import assert_same, one, random_frames


def on_the_cpu(function, frames, **options):
    """Its source, once its results have matched the reference's."""
    pipeline = gv.pipeline(function)
    program = pipeline.compile(frames.shape[1:], frames.dtype, backend="cpu", **options)
    assert_same(program.run(frames), pipeline.run(frames, backend="reference"))
    return program.source


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((5, 40), "uint8"), ((8, 33), "uint16"), ((23, 70), "float32"), ((301, 290), "uint8")],
)
def test_bands_of_rows_and_the_rows_left_over(shape, dtype):
    def filters(frame):
        return {"it": gv.erode(gv.gaussian(frame, 7), gv.disk(2))}

    assert "_below" in on_the_cpu(filters, random_frames(0, 2, shape, dtype), threads=2)


def box_of(formula, size, frame):
    return gv.box(formula(gv.float32(frame)), size)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("size", [3, 7, 16, 17])
def test_a_box_of_whole_floats_is_the_box_of_those_floats(size, dtype):
    frame = random_frames(size, 1, (30, 41), dtype)[0]
    for formula in (lambda f: f, lambda f: f**2, lambda f: (f - f[::-1]) ** 2, lambda f: f[:, ::-1] - f):
        whole = partial(box_of, formula, size)
        found = one(whole, frame)
        assert found.tobytes() == one(whole, np.float32(frame)).tobytes()
        expected = cv2.blur(np.float64(formula(np.float32(frame))), (size, size))
        np.testing.assert_allclose(found, expected, 1e-6, 1e-6)


def test_a_sum_of_filters_stores_only_its_term():
    def sums(frame):
        light, (dx, dy) = gv.float32(frame), gv.sobel(frame)
        mean = gv.box(light, 7)
        return {
            "contrast": (gv.sqrt(gv.maximum(gv.box(light**2, 7) - mean**2, 0)) / (mean + 1)).mean(),
            "edges": (abs(dx) + abs(dy) > 90).sum(),
            "steepest": abs(gv.gaussian(light, 3) - light).argmax()[1],
            "rows": (gv.box(frame, 3) > 100).sum(axis=1),
            "part": (gv.gaussian(frame, 5)[3:-9, 7:] > 100).sum(),
        }

    assert "_term" in on_the_cpu(sums, random_frames(1, 2, (270, 280)))


@pytest.mark.parametrize(
    ("width", "dtype"), [(1, "uint8"), (3, "uint16"), (21, "float32"), (48, "bool"), (270, "uint8")]
)
def test_a_warp_of_any_width(width, dtype):
    def warps(frame):
        turn = [[0.9, -0.3, 2.5], [0.3, 0.9, -4]]
        return {
            "linear": gv.warp(frame, turn, (9, width)),
            "nearest": gv.warp(frame, turn, (9, width), "nearest", border="mirror"),
            "doubles": gv.warp(gv.float64(frame), turn, (9, width), border=7),
            "signed": gv.warp(frame - 100 * frame[::-1], turn, (9, width)),
        }

    frames = random_frames(width, 2, (30, 300), "uint8" if dtype == "bool" else dtype)
    assert ("look_up(" in on_the_cpu(warps, frames > 80 if dtype == "bool" else frames)) == (width > 1)


def test_a_blank_template_among_others():
    def products(frame):
        patches = gv.map(lambda k, j, i: frame[j, 12 * k + i], (3, 20, 20))
        templates = gv.map(lambda k, j, i: frame[20 + j, 15 * k + i], (3, 15, 15))
        return {"it": gv.match_template(patches, templates, "ccorr")}

    frames = np.random.default_rng(0).integers(1, 256, (2, 35, 45), "uint8")
    frames[1, 20:, 15:] = 0
    frames[1, 34, 44] = 1  # the last template's last tap
    assert "correlate_each" in on_the_cpu(products, frames)

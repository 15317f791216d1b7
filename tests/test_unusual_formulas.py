"""Formulas that look like a window, a correlation or a plain row to the compiler, and are not quite one."""

import numpy as np
import pytest

import gpuvision as gv
from tests.conftest import skip_without
from tests.support import assert_same, random_frames

SHAPE = 40, 150
RANDOM = np.random.default_rng(0)
ROWS, COLUMNS = (RANDOM.integers(0, length, SHAPE) for length in SHAPE)
WEIGHTS = RANDOM.integers(0, 900, (20, 20))


def assert_as_reference(function, frames, backend="cpu", **knobs):
    pipeline = gv.pipeline(function)
    program = pipeline.compile(frames.shape[1:], frames.dtype, backend=skip_without(backend), **knobs)
    assert_same(program.run(frames), pipeline.run(frames, backend="reference"))
    return program


def test_places_from_fixed_tables():
    def looked_up(frame):
        rows, columns, halves = map(gv.constant, (ROWS, COLUMNS, np.arange(150) // 75))
        return {
            "remapped": gv.map(lambda y, x: frame[rows[y, x], columns[y, x]], SHAPE),
            "gains": frame[:20, :20] * gv.constant(WEIGHTS[0])[gv.constant(WEIGHTS % 20)],
            "one pixel in all lanes": gv.map(lambda y, x: frame[y, halves[x]], (39, 150)),
        }

    assert_as_reference(looked_up, random_frames(0, 1, SHAPE))


@pytest.mark.parametrize("backend", ["cpu", "emulator"])
def test_inner_loops_that_only_resemble_a_window(backend):
    def loops(frame):
        def weighted(y, x):
            return gv.sum(lambda j, i: frame[y + j, x + i] * weights[j, i], (gv.Between(2, 20), 20))

        weights = gv.constant(WEIGHTS)
        formulas = {
            "shorter at the edge": lambda y, x: gv.sum(
                lambda k: frame[y, k], gv.Between(0, gv.minimum(x, 5))
            ),
            "a search at the edge": lambda y, x: gv.where(x < 9, gv.argmax(lambda k: frame[y + k, x], 5), 0),
            "one tap for both axes": lambda y, x: gv.sum(lambda j, i: frame[i, y + x + j], (12, 3)),
            "empty": lambda y, x: gv.sum(lambda j, i: frame[y + j, x + i], (gv.Between(0, 0), 15)),
        }
        found = {name: gv.map(formula, SHAPE) for name, formula in formulas.items()}
        return found | {"part of the weights": gv.map(weighted, (21, 131))}

    assert_as_reference(loops, random_frames(0, 1, SHAPE), backend)


def test_a_weighted_window_over_a_mask_whose_true_is_255():
    def weighted(mask):
        def at(y, x):
            return gv.sum(lambda j, i: mask[y + j, x + i] * gv.constant(WEIGHTS)[j, i], WEIGHTS.shape)

        return {"sums": gv.map(at, (21, 131))}

    assert_as_reference(weighted, np.where(ROWS > 20, 255, 0).astype("uint8").view(bool)[None])


@pytest.mark.parametrize("is_read_later", [False, True])
def test_no_thread_can_see_another_s_half_done_maximum(is_read_later):
    def chain(frame):
        def top(y, x):
            return gv.max(lambda j: gv.max(lambda i: frame[y + j, x + i] - i, 3), 21)

        def rise(image):
            return gv.map(lambda y, x: image[y + 1, x] - image[y - 1, x], frame.shape)

        tops = gv.map(top, frame.shape)
        return {"total": abs(rise(rise(tops))).sum() + (tops.sum() if is_read_later else 0)}

    frames = random_frames(0, 1, (300, 260))
    source = assert_as_reference(chain, frames, threads=2, batch=1, tile=4096).source
    assert ("parts" in source) != is_read_later


def test_sums_of_two_shapes_that_are_cropped_alike():
    def corners(frame):
        def layer_sums(shape, gain):
            return gv.map(lambda y, x: gv.sum(lambda k: frame[y, x * k] * gain, 200), shape)[:5, :6]

        return {"narrow": layer_sums((9, 9), 1), "wide": layer_sums((9, 14), 2)}

    assert_as_reference(corners, random_frames(0, 1, (300, 260)))

"""Inputs that other libraries get wrong, each with its right value, on every back end and stage."""

import math

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import workflow
from gpuvision.backends.cuda.emulator.stream import EmulatedStream
from tests.conftest import skip_without
from tests.support import assert_same, every_field, hard_masks, one, sparks

SHAPE = (63, 64)
STAGES = [("reference", "baseline")] + [
    (b, stage) for b in ("cpu", "emulator", "cuda") for stage in workflow.STAGES
]


def placed(pattern):
    frame = np.zeros(SHAPE, np.uint8)
    frame[: len(pattern), : len(pattern[0])] = pattern
    return frame


@pytest.fixture(scope="module", params=STAGES, ids="-".join)
def program(request):
    backend, stage = request.param
    return every_field.compile(SHAPE, "uint8", backend=skip_without(backend), stage=stage)


def measure(program, pattern):
    return {name: field[0] for name, field in program.run(placed(pattern)[None]).items()}


def test_statistics_are_of_the_mask(program):
    mask = np.zeros((8, 20))
    mask[4:8, 10:20] = 1
    found = measure(program, mask)
    expected = {"area": 40, "x": 14.5, "y": 5.5, "length": 11.489, "width": 4.472, "angle": 0}
    assert {name: found[name][0] for name in expected} == pytest.approx(expected, abs=5e-4)


def test_the_first_pixel_is_not_background(program):
    assert measure(program, [[1]])["area"].tolist() == [1]


def test_a_snake_is_one_region(program):
    assert measure(program, hard_masks(SHAPE)[5])["count"] == 1


def test_the_angle_has_the_right_sign_on_each_diagonal(program):
    assert measure(program, np.eye(9))["angle"] == [math.pi / 4]
    assert measure(program, np.eye(9)[::-1])["angle"] == [-math.pi / 4]
    assert measure(program, np.ones((5, 1)))["angle"] == [math.pi / 2]


def test_a_thin_line_has_no_width(program):
    found = measure(program, np.ones((1, 5)))
    assert (found["length"][0], found["width"][0]) == (pytest.approx(5.657, abs=5e-4), 0)


def test_hard_masks_give_the_reference_s_answer(program):
    frames = hard_masks(SHAPE) * np.random.default_rng(1).integers(1, 256, SHAPE, np.uint8)
    assert_same(program.run(frames), every_field.run(frames, backend="reference"))


def test_no_frames_give_an_empty_result(program):
    result = program.run(np.empty((0, *SHAPE), np.uint8))
    assert (result["count"].shape, result["labels"].shape, len(result["area"])) == ((0,), (0, *SHAPE), 0)


def test_connectivity(backend):
    frames = np.eye(2, dtype=np.uint8)[None]
    assert [every_field.run(frames, connectivity=c, backend=backend)["count"][0] for c in (4, 8)] == [2, 1]


def test_more_regions_than_16_bits_count(backend):
    frames = np.zeros((1, 512, 512), np.uint8)
    frames[0, ::2, ::2] = 255
    result = sparks.run(frames, backend=backend)
    assert result["count"] == [65_536]
    assert result["each_area"][0].tolist() == [1] * 65_536


def test_sums_do_not_overflow(backend):
    result = every_field.run(np.full((1, 256, 256), 65535, np.uint16), backend=backend)
    assert (result["weighted_x"][0], result["intensity_sum"][0]) == ([127.5], [4_294_901_760])


def test_unsigned_pixels_do_not_wrap(backend):
    assert one(lambda frame: frame - 4, np.uint8([[2]]), backend=backend) == [[-2]]


def test_an_empty_frame_keeps_its_row(backend):
    frames = np.zeros((3, 4, 4), np.uint8)
    frames[[0, 2], 1, 2] = 255
    result = sparks.run(frames, backend=backend)
    assert result["count"].tolist() == result["area"].tolist() == [1, 0, 1]
    np.testing.assert_array_equal(result["x"], [2, np.nan, 2])


@pytest.mark.parametrize("stage", ["baseline", "fuse"])
def test_launches_and_waits_do_not_grow_with_the_data(emulator, monkeypatch, stage):
    calls = []
    for name in ("launch", "wait"):
        real = getattr(EmulatedStream, name)
        monkeypatch.setattr(
            EmulatedStream, name, lambda *a, name=name, real=real: calls.append(name) or real(*a)
        )
    program = gv.pipeline(lambda frame: {"area": gv.regions(frame > 0).largest().area})
    program = program.compile((32, 32), "uint8", backend=emulator, stage=stage)
    frames = np.zeros((2, 1, 32, 32), np.uint8)
    frames[0, 0, 0, 0] = frames[1, 0, ::2, ::2] = 1
    program.run(frames[0])

    def calls_for(frame):
        calls.clear()
        program.run(frame)
        return list(calls)

    assert calls_for(frames[0]) == calls_for(frames[1])
    assert calls.count("launch") == len(program.plan.kernels)

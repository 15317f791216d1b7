"""A GPU's threads take groups of neighbours: the right answers at every alignment, in fewer accesses."""

import numpy as np
import pytest

import gpuvision as gv
from tests.support import assert_same, random_frames

TABLE = np.random.default_rng(0).permutation(256).astype(np.uint8)


@gv.pipeline
def of_every_stride(frame, level=90):
    small = gv.uint8(frame)
    results = {
        "plain": frame > level,
        "wide": gv.float64(frame) / 3,
        "looked up": gv.constant(TABLE)[small],
        "moved": abs(frame - gv.delay(frame, 2)),
        "flipped": frame[:, ::-1],
        "halved": frame[::2, 1::2],
        "cropped": frame[3:-2, 5:-3] * 2,
        "rows": frame[1:] + frame[:-1],
        "turned": frame.T,
        "stacked": gv.stack([small, 255 - small]),
        "down": gv.pyr_down(frame),
        "up": gv.pyr_up(frame[: len(frame) // 2].copy()),
        "opened": gv.opening(frame > level, 5, border=0),
        "blurred": gv.gaussian(frame[2:, 9:], 7),
    }
    return results


def same_as_the_reference(pipeline, frames, **options):
    program = pipeline.compile(frames.shape[1:], frames.dtype, backend="emulator", **options)
    assert_same(program.run(frames), pipeline.run(frames, backend="reference"))


@pytest.mark.parametrize(
    ("shape", "dtype", "stage"),
    [
        ((100, 96), "uint8", "vectorize"),
        ((67, 102), "uint16", "batch"),
        ((100, 100), "float32", "batch"),
        ((243, 272), "uint8", "batch"),
        ((255, 259), "uint16", "batch"),
    ],
)
def test_every_stride_and_alignment(emulator, shape, dtype, stage):
    same_as_the_reference(of_every_stride, random_frames(0, 3 - (shape[0] > 100), shape, dtype), stage=stage)


def counted(formula, shape=(256, 512), dtype="uint8"):
    with gv.meter() as meter:
        pipeline = gv.pipeline(lambda frame: {"image": formula(frame)})
        pipeline.run(random_frames(0, 1, shape, dtype), backend="emulator")
    return meter.kernels


def test_a_threshold_moves_sixteen_bytes_at_once(emulator):
    (kernel,) = counted(lambda frame: frame > 9, (512, 500))
    assert kernel.accesses == 2 * 512 * 500 // 16 and not kernel.shared_requests


def test_a_mask_s_true_may_be_any_byte(emulator):
    frames = random_frames(0, 1, (96, 96), "uint8").view(bool)
    found = gv.pipeline(lambda frame: {"sum": frame + 1}).run(frames, backend="emulator")
    np.testing.assert_array_equal(found["sum"], (frames.view("uint8") > 0) + 1)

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


@pytest.mark.parametrize(
    ("images", "templates"),
    [((5, 38, 38), (5, 16, 16)), ((3, 31, 44), (3, 17, 17)), ((70, 83), (2, 9, 6)), ((61, 70), (33, 30))],
)
def test_stacks_and_small_outputs_are_matched_four_bytes_at_once(emulator, images, templates):
    templates = np.random.default_rng(1).integers(0, 256, templates, np.uint8)

    @gv.pipeline
    def matched(frame):
        windows = gv.map(lambda *at: frame[at[-2] + 3 * at[0], at[-1] + 1], images) if images[2:] else frame
        return {"sums": gv.match_template(windows[..., 1:, 3:], templates, "ccorr")}

    frames = random_frames(0, 2, (70, 83) if images[2:] else images, "uint8")
    assert "correlate(" in matched.compile(frames.shape[1:], "uint8", backend="emulator").source
    same_as_the_reference(matched, frames)


def test_whole_numbers_in_float64_are_integers_again_where_that_is_exact(emulator):
    def formula(frame):
        whole = gv.float64(frame)
        return gv.float32(1024 * whole * whole - whole), (whole - 9) * whole, whole**5

    frames = random_frames(0, 1, (9, 9), "uint16")
    frames[0, 0, 0] = 0
    pipeline = gv.pipeline(lambda frame: dict(zip("abc", formula(frame), strict=True)))
    ours, theirs = (pipeline.run(frames, backend=backend) for backend in ("emulator", "reference"))
    assert [ours[name].tobytes() for name in "abc"] == [theirs[name].tobytes() for name in "abc"]
    assert counted(lambda frame: formula(frame)[0], (9, 9), "uint16")[0].float64_instructions == 0


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_transpose_reads_and_writes_along_rows(emulator, dtype):
    (kernel,) = counted(lambda frame: frame.T, (256, 512), dtype)
    assert kernel.sectors == kernel.ideal_sectors and not kernel.bank_conflicts


def test_a_small_array_that_is_read_as_a_window_may_start_anywhere(emulator):
    @gv.pipeline
    def weighted(frame, level=1.0, weights=np.arange(8, dtype=np.float32).reshape(2, 4)):  # noqa: B008
        def pixel(y, x):
            return level * frame[y, x] * weights.at(y, x, border="nearest")

        return {"image": gv.map(pixel, frame.shape)}

    same_as_the_reference(weighted, random_frames(0, 1, (48, 48), "uint8"))

"""Tables on many threads: sorting, outlines, packing and long scans, held to the reference and to NumPy."""

import numpy as np
import pytest
from scipy import ndimage

import gpuvision as gv
from benchmarks.operations.rows import frames_of
from benchmarks.shapes import shapes
from gpuvision.backends.cuda import memory
from gpuvision.backends.cuda.source import cuda_source, whole_source
from gpuvision.lower.lowering import lower
from tests.support import assert_same, hard_masks
from tests.test_kernels import assert_no_spills
from tests.test_large_frames import SHAPE, check, gpu  # noqa: F401


@gv.pipeline
def outlines(frame, labelled: gv.Const = False):
    blobs = gv.regions(labels=frame * 2**33) if labelled else gv.regions(frame > 0)
    return {"perimeter": blobs.perimeter, "hull": blobs.hull_area, "x": blobs.contours.x, "of": blobs.labels}


@pytest.mark.parametrize("labelled", [False, True])
def test_outlines_of_runs_that_take_several_passes_to_sort(gpu, labelled):  # noqa: F811
    frames = np.zeros((3, *SHAPE), np.uint8)
    frames[0] = hard_masks(SHAPE)[6]
    noise = np.random.default_rng(0).integers(0, 256, (70, SHAPE[1]))
    frames[1, -70:] = noise * (noise % 5 < 2)  # past 16³ runs, in regions that interleave
    check(outlines, frames, gpu, labelled=labelled)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((4001, 17), "uint8"), ((3, 22_001), "uint16"), ((1025, 64), "float32")]
)
def test_rows_of_any_width_and_frames_at_any_alignment(gpu, shape, dtype):  # noqa: F811
    @gv.pipeline
    def lone_passes(frame, other):
        found = {"labels": gv.regions(frame > 6).labels, "x": gv.select(frame <= 0).x}
        return found | {"gap": abs(frame - other).max(), "at": frame.argmax().flat}

    frames, others = np.random.default_rng(1).integers(0, 8, (2, 2, *shape)).astype(dtype)
    frames[:, 1] = 7
    result = lone_passes.run(frames, others, backend=gpu)
    assert_same(result, lone_passes.run(frames, others, backend="reference"))
    assert result["at"].tolist() == frames.reshape(2, -1).argmax(1).tolist()
    np.testing.assert_array_equal(result["x"].values, np.nonzero(frames == 0)[2])


@pytest.mark.parametrize("shape", [(1100, 61), (29, 2300), (1, 70_001)])
def test_scans_in_pieces_equal_numpy(gpu, shape):  # noqa: F811
    @gv.pipeline
    def scans(frame):
        return {
            "down": gv.cumsum(frame, 0),
            "along": gv.cumsum(frame * -(2**38), 1),
            "line": gv.cumsum(frame[0]),
        }

    frames = np.random.default_rng(2).integers(0, 256, (1, *shape), np.uint8)
    result = scans.run(frames, backend=gpu)
    np.testing.assert_array_equal(result["down"], frames.cumsum(1))
    np.testing.assert_array_equal(result["along"], frames.cumsum(2, int) * -(2**38))
    np.testing.assert_array_equal(result["line"], frames[:, 0].cumsum(1))


def test_no_step_of_the_outlines_goes_through_all_the_runs(emulator):
    def longest(frames):
        with gv.meter() as meter:
            shapes.run(frames, backend=emulator)
        return max(kernel.longest_path for kernel in meter.kernels)

    few = frames_of("uint8", 300, 1)
    many = np.tile(few, (1, 3, 3))
    assert longest(many) < 2 * longest(few)


def test_large_frames_with_tables_share_a_batch(compiler):
    plan = shapes.plan((2048, 2048), "uint8", target="cuda")
    assert plan.batch == 4
    assert_no_spills(compiler, whole_source(lower(plan)), 75)


def test_float32_becomes_int32_with_no_float64(backend):
    to_whole = gv.pipeline(lambda frame: {"whole": gv.int32(frame)})
    frames = np.float32([[[2**31 - 128, 2**31, -(2**31), -3e9, np.inf, np.nan, -1.5, 2**24 + 2]]])
    expected = [2**31 - 128, 2**31 - 1, -(2**31), -(2**31), 2**31 - 1, 0, -1, 2**24 + 2]
    assert to_whole.run(frames, backend=backend)["whole"].ravel().tolist() == expected
    assert "double" not in cuda_source(lower(to_whole.plan((1, 8), "float32", target="cuda")))


def test_a_float_extreme_of_one_s_own_is_shared_out_and_keeps_the_first_zero(gpu):  # noqa: F811
    @gv.pipeline
    def extremes(frame, start=-3):
        rows = gv.Between(-3, 250)
        most = gv.max(lambda y, x: frame.at(y, x, border=np.nan), (rows, SHAPE[1]))
        return {"most": most, "none": gv.min(lambda y: frame[y, 0], gv.Between(5, start))}

    frames = np.full((3, *SHAPE), -1, np.float32)
    frames[0, 3, 7], frames[0, 150], frames[1, 199, 300], frames[2] = -0.0, 0, 5, np.nan
    for backend in (gpu, "cpu"):
        result = extremes.run(frames, backend=backend)
        np.testing.assert_array_equal([result["most"], result["none"]], [[0, 5, np.nan], [np.nan] * 3])
        assert np.signbit(result["most"][0])
    launches = lower(extremes.plan(SHAPE, "float32", target="cuda")).launches
    assert max(launch.blocks for launch in launches) > 1


@pytest.mark.parametrize("shape", [(30, 41), SHAPE])
def test_formulas_of_labels_are_painted(gpu, shape):  # noqa: F811
    @gv.pipeline
    def painted(frame):
        blobs = gv.regions(frame > 0)
        return {"filled": gv.fill_holes(frame > 0), "x": blobs.x[blobs.labels] + frame}

    masks = hard_masks(shape)[[0, 1, 5, 6]].astype(np.uint8)
    result = painted.run(masks, backend=gpu)
    assert_same(result, painted.run(masks, backend="reference"))
    np.testing.assert_array_equal(result["filled"], [ndimage.binary_fill_holes(mask) for mask in masks])


def test_a_crowded_batch_uses_its_tables_in_shifts(gpu, monkeypatch):  # noqa: F811
    @gv.pipeline
    def changes(frame):
        blobs = gv.regions(frame > gv.delay(frame, 2))
        return {"area": blobs.area, "mean": gv.running_mean(blobs.count(), 0.5)}

    frames = np.zeros((13, 366, 366), np.uint8)
    frames[1:, :16] = np.random.default_rng(0).integers(0, 256, (12, 16, 366))
    program = changes.compile((366, 366), "uint8", backend=gpu, batch=5)
    limit = 7 * lower(program.plan).stride("tables")  # enough for a batch until they grow
    monkeypatch.setattr(memory, "SCRATCH_BYTES", limit)
    assert_same(program.run(frames), changes.run(frames, backend="reference"))
    arenas = program.executable.runner.batches[-1].arenas
    assert 1 < arenas.frames_a_shift < 5
    assert arenas.frames_a_shift * arenas.growth * lower(program.plan).stride("tables") <= limit

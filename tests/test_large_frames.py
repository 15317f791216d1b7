"""CUDA across the grid: the reference's answers exactly, and the meter's counts within their targets."""

import numpy as np
import pytest

import gpuvision as gv
from benchmarks import meter as counts
from gpuvision.apps import pyramids
from gpuvision.backends.cuda.source import whole_source
from gpuvision.graph.expressions import walk
from gpuvision.lower.lowering import lower
from tests.conftest import skip_without
from tests.support import assert_same, every_field, hard_masks, random_frames
from tests.test_kernels import ARCHITECTURES, assert_no_spills

SHAPE = (261, 301)  # just large enough for the grid, with ragged tiles and rows at every alignment
TEMPLATE = np.random.default_rng(0).integers(0, 256, (13, 18), np.uint8)


@pytest.fixture(params=["emulator", "cuda"])
def gpu(request):
    return skip_without(request.param)


@gv.pipeline
def reductions(frame, level=200):
    hot, (y, x) = gv.select(frame > level), frame.argmax()
    return {
        "numbers": gv.stack(
            [frame.sum(), frame.min(), frame[3:, 5:].max(), y, x, hot.y.argmax(), hot.x.sum()]
        ),
        "by row": frame.sum(axis=1),
        "by column": frame.max(axis=0),
        "histogram": gv.histogram(gv.uint8(frame)),
        "otsu": gv.otsu(frame),
        "integral": gv.integral(gv.uint8(frame)),
        "running": gv.cumsum(hot.x),
        "right half": hot[hot.x > 150].y,
        "peaks": gv.peaks(gv.stack([frame, frame[::-1]]), level).x,
    }


@gv.pipeline
def filters(frame, level=90):
    smooth = gv.gaussian(frame, 5)
    dx, dy = gv.sobel(smooth, border="nearest")
    return {
        "smooth": smooth,
        "edges": gv.closing(abs(dx) + abs(dy) > level, border=0)[3:-9, 5:],
        "count": gv.regions(gv.box(frame[1:, 2:], 7) > level).count(),
        "moved": (frame - gv.delay(frame))[1:-1] > 9,
        "match": gv.match_template(gv.uint8(frame[1:, 3:]), TEMPLATE, "ccorr"),
    }


def check(pipeline, frames, backend, **options):
    program = pipeline.compile(frames.shape[1:], frames.dtype, backend=backend, **options)
    assert max(launch.blocks for launch in lower(program.plan).launches) > 1
    parameters = {name: value for name, value in options.items() if name in pipeline.arguments.defaults}
    assert_same(program.run(frames), pipeline.run(frames, backend="reference", **parameters))


@pytest.mark.parametrize(("connectivity", "stage"), [(8, "batch"), (4, "prune")])
def test_snakes_and_spirals_that_cross_every_tile(gpu, connectivity, stage):
    masks = hard_masks(SHAPE)[[0, 1, 5, 6, 9] if connectivity == 8 else [2, 6, 7]].astype(np.uint8)
    check(every_field, masks, gpu, connectivity=connectivity, stage=stage)


@pytest.mark.parametrize(("dtype", "stage"), [("uint8", "batch"), ("float32", "baseline")])
def test_reductions_scans_and_selections(gpu, dtype, stage):
    frames = random_frames(0, 2, SHAPE, dtype)
    frames[1] = np.nan if dtype == "float32" else 0
    check(reductions, frames, gpu, stage=stage)
    found = reductions.run(frames[:1], backend="reference")
    np.testing.assert_allclose(found["by row"], frames[:1].sum(2, dtype=float), 1e-7)
    np.testing.assert_array_equal(found["by column"], frames[:1].max(1))


@pytest.mark.parametrize(("dtype", "block"), [("uint8", 256), ("uint16", 64), ("float32", 1024)])
def test_filters_in_tiles(gpu, dtype, block):
    check(filters, random_frames(0, 2, SHAPE, dtype), gpu, block=block)


def test_a_table_grows_in_mid_run_and_history_survives_it(gpu):
    @gv.pipeline
    def counted(frame):
        blobs = gv.regions(frame > 0)
        return {
            "before": gv.delay(blobs.count()),
            "mean": gv.running_mean(blobs.area.sum(), 0.5),
            "x": blobs.x,
        }

    masks = hard_masks((400, 401))[[0, 6, 3, 0, 6]].astype(np.uint8)
    check(counted, masks, gpu, batch=2)


@pytest.mark.parametrize("architecture", ARCHITECTURES[::2])
@pytest.mark.parametrize("pipeline", [reductions, filters], ids=lambda pipeline: pipeline.name)
def test_the_kernels_compile_with_no_spills(compiler, architecture, pipeline):
    plan = pipeline.plan((1024, 1024), "uint8", target="cuda")
    assert_no_spills(compiler, whole_source(lower(plan)), architecture)


def test_blur_threshold_and_packing_are_one_kernel_with_wide_loads(compiler):
    lowered = lower(counts.smooth_regions.plan((2048, 2048), "uint8", target="cuda"))
    assert [node.name for node in lowered.launches[0].nodes] == [
        "frame_tile",
        "gaussian_columns_tile",
        "gaussian_tile",
        "bits",
    ]
    assert "ld.global.v4" in compiler.compile_cubin(whole_source(lowered), 90).ptx.replace(".nc", "")


def test_matching_multiplies_four_bytes_at_once(compiler):
    match = gv.pipeline(lambda frame: {"best": gv.match_template(frame, TEMPLATE, "ccorr").max()})
    assert (
        "dp4a"
        in compiler.compile_cubin(whole_source(lower(match.plan((512, 512), "uint8", target="cuda"))), 90).ptx
    )


def test_work_on_parameters_alone_is_left_to_the_host():
    def wide_divisions(stage):
        plan = pyramids.denoise.plan((512, 512), "uint8", target="cuda", stage=stage)
        exprs = walk(value for node in plan.graph.frame_nodes for value in node.values)
        return sum(expr.op == "div" and expr.dtype == "float64" for expr in exprs)

    assert wide_divisions("prune") > wide_divisions(None) == 0


class TestByTheMeter:
    @pytest.mark.parametrize("side", [1024, 2048])
    @pytest.mark.parametrize("name", counts.PIPELINES)
    def test_the_serial_share(self, emulator, name, side):
        assert (
            100 * counts.metered(counts.PIPELINES[name], side).serial_share
            <= counts.SERIAL_SHARE_TARGETS[side]
        )

    @pytest.mark.parametrize(
        "pipeline", [*counts.PIPELINES.values(), counts.smooth_regions], ids=lambda p: p.name
    )
    def test_sectors_and_bank_conflicts(self, emulator, pipeline):
        assert counts.sectors_over_ideal(pipeline, 2048) <= 1.25
        assert counts.conflicts_a_request(pipeline, 2048) < 0.1

    def test_the_blur_fetches_each_pixel_about_once(self, emulator):
        assert counts.blur_traffic(2048) <= 1.6

    def test_device_memory_follows_the_rows_that_there_are(self, emulator):
        assert counts.device_bytes(counts.sparks, 4096) < 10 * 4096**2

"""The real kernel text, through the real compiler, and with bugs planted for the emulator to find."""

import re

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import workflow
from gpuvision.apps import meltpool
from gpuvision.backends.cuda import source
from gpuvision.backends.cuda.source import whole_source
from gpuvision.lower.lowering import lower
from gpuvision.run.saved_plans import PlanSpec, frame_slot
from tests.random_pipelines import random_case
from tests.support import every_field, hard_masks

ARCHITECTURES = [75, 87, 90]


def text_of(pipeline, stage, shape=(100, 100), dtype="uint8", **parameters):
    spec = PlanSpec(
        (frame_slot(shape, dtype),) * len(pipeline.arguments.frames), "emulator", workflow.up_to(stage)
    )
    return whole_source(lower(gv.Program(pipeline, spec, parameters).plan))


def assert_no_spills(compiler, text, architecture):
    resources = compiler.compile_cubin(text, architecture).resources
    assert set(resources) == set(re.findall(r"__launch_bounds__\(.*?\) (\w+)", text))
    assert {name: found.spill_bytes for name, found in resources.items() if found.spill_bytes} == {}


@pytest.mark.parametrize("architecture", ARCHITECTURES)
class TestEveryKernelCompilesWithNoSpills:
    @pytest.mark.parametrize("stage", ["baseline", "prune", "specialize", "vectorize", "fuse", "persist"])
    def test_each_stage(self, compiler, architecture, stage):
        assert_no_spills(compiler, text_of(meltpool.features, stage), architecture)

    @pytest.mark.parametrize("stage", ["batch", "persist"])
    def test_history(self, compiler, architecture, stage):
        assert_no_spills(compiler, text_of(meltpool.monitor, stage), architecture)

    @pytest.mark.parametrize("dtype", ["uint16", "float32"])
    def test_large_deep_frames(self, compiler, architecture, dtype):
        assert_no_spills(compiler, text_of(every_field, "batch", (512, 512), dtype), architecture)

    @pytest.mark.parametrize("seed", range(3))
    def test_random_pipelines(self, compiler, architecture, seed):
        pipeline, frames, parameters = random_case(seed + architecture)
        assert_no_spills(
            compiler, text_of(pipeline, "batch", frames.shape[1:], frames.dtype, **parameters), architecture
        )


def test_vectorize_loads_16_bytes_and_floats_are_not_contracted(compiler):
    before, after = (
        compiler.compile_cubin(text_of(meltpool.features, s), 90).ptx for s in ("prune", "vectorize")
    )
    assert "ld.global.v4" in after.replace(".nc", "") and "ld.global.v4" not in before.replace(".nc", "")
    assert "fma." not in after and ".ftz" not in after


def test_the_ring_s_flags_are_ordered_and_its_frames_never_cached(compiler):
    """The emulator cannot see weak memory ordering, so this reads the instructions."""
    ptx = compiler.compile_cubin(text_of(meltpool.features, "persist"), 75).ptx
    assert "ld.acquire.sys" in ptx and "st.release.sys" in ptx
    assert not re.search(r"ld\.global\S*\.nc|st\.volatile\.global", ptx)


PLANTED = {
    "no barrier before joining": (
        "  __syncthreads();  // wait until every run is its own region\n",
        "",
        "race|uninit",
    ),
    "no barrier in the scan": ("  __syncthreads();  // wait for every warp's sum\n", "", "race|uninit"),
    "no barrier before naming": (
        "  __syncthreads();  // wait for the roots' numbers\n",
        "",
        "race",
    ),
    "a sum that is not atomic": ("{ atomicAdd(total, term); }", "{ *total += term; }", "race"),
    "a spill to the wrong place": ("near[i] : far[i]", "near[i] : far[i + 100000]", "out.of.bounds"),
}


@pytest.mark.parametrize("bug", PLANTED)
def test_the_emulator_catches_a_bug_planted_in_the_library(emulator, monkeypatch, bug):
    right, wrong, message = PLANTED[bug]
    assert right in source.LIBRARY
    monkeypatch.setattr(source, "LIBRARY", source.LIBRARY.replace(right, wrong))
    with pytest.raises(gv.KernelFault, match=message):
        gv.pipeline(every_field.function).run(hard_masks((30, 40)).astype(np.uint8), backend=emulator)


def test_the_ring_s_fallback_for_old_gpus_compiles_to_fences(compiler):
    ptx = compiler.compile_cubin(text_of(meltpool.features, "persist").replace(">= 700", ">= 9900"), 75).ptx
    assert "ld.acquire" not in ptx and re.search(r"membar\.sys|fence\S*\.sys", ptx)

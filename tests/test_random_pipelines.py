"""Every back end and stage gives exactly the reference's answer. GPUVISION_SEEDS=500 looks harder."""

import os

import pytest

from gpuvision import workflow
from tests.conftest import skip_without
from tests.random_pipelines import random_case
from tests.support import assert_same

SEEDS = range(int(os.environ.get("GPUVISION_SEEDS", 16)))
STAGES = list(workflow.STAGES)


def check(seed, backend, **plan):
    pipeline, frames, parameters = random_case(seed)
    program = pipeline.compile(
        frames.shape[1:], frames.dtype, backend=skip_without(backend), **plan, **parameters
    )
    assert_same(program.run(frames), pipeline.run(frames, backend="reference", **parameters))


@pytest.mark.parametrize("seed", SEEDS)
class TestCpu:
    def test_one_stage(self, seed):
        check(seed, "cpu", stage=STAGES[seed % len(STAGES)])


@pytest.mark.parametrize("backend", ["emulator", "cuda"])
@pytest.mark.parametrize("seed", SEEDS)
class TestCuda:
    def test_one_stage(self, seed, backend):
        check(seed, backend, stage=STAGES[seed % len(STAGES)])

    def test_the_default_plan_with_a_last_short_batch(self, seed, backend):
        check(1000 + seed, backend, batch=4)

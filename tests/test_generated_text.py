"""Generated CUDA is shown in lessons, so it explains itself."""

import re

import pytest

import gpuvision as gv
from gpuvision.backends.cuda.source import cuda_source
from gpuvision.lower.lowering import lower


@gv.pipeline
def of_every_kind(frame, level=80):
    blobs = gv.regions(gv.gaussian(frame) > level)
    found = {"hull": blobs.hull_area, "labels": blobs.labels, "peak": frame.argmax()[0]}
    return found | {"lit": gv.select(frame > 200).count(), "sums": gv.cumsum(frame, axis=0)}


@pytest.mark.parametrize(("side", "stage"), [(100, "baseline"), (100, "persist"), (1000, "fuse")])
def test_each_step_and_barrier_has_a_comment_and_each_argument_a_name(side, stage):
    source = cuda_source(lower(of_every_kind.plan((side, side), "uint8", target="cuda", stage=stage)))
    kernels = source[source.index('extern "C"') :]
    steps = [part for part in kernels.split("\n\n") if re.search(r"(?m)^    (?!if)[a-z_0-9]+\(", part)]
    assert len(steps) > 10 and all(step.startswith("    // ") for step in steps)
    assert set(re.findall(r"__syncthreads\(\);(.{9})", kernels, re.DOTALL)) == {"  // wait"}
    assert f"/*width=*/{side}, /*diagonal=*/1" in re.sub(r",\s+", ", ", kernels)
    assert not re.search(r"(?m)^    [a-z_0-9]+\([^;(]*, (\d+|true|false)[,)]", kernels)

"""The PTX that NVRTC gives a GPU has the reference's answers too, when the emulator runs it."""

import importlib
import pkgutil

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import apps, lab, workflow
from gpuvision.apps import meltpool, particles, piv, pyramids, surf, tracking
from gpuvision.backends.cuda.emulator import optimised
from gpuvision.backends.cuda.emulator.counts import Latencies
from gpuvision.measure.meter import Meter
from tests.conftest import ROOT, skip_without
from tests.random_pipelines import HANDS, assert_steps_match_numpy, hand, random_case
from tests.support import assert_same, every_field, hard_masks, random_frames
from tests.test_ordinary_cuda import EXPRESSIONS

ARCHITECTURES = [75, 90]
STAGES = list(workflow.STAGES)
POOLS = meltpool.simulate(120).frames[100:104]
BLOBS = random_frames(0, 2, (48, 56))
APPLICATIONS = {
    meltpool.features: ([POOLS], {}),
    meltpool.monitor: ([POOLS], {}),
    meltpool.spatter: ([POOLS], {}),
    particles.locate: ([BLOBS], {"diameter": 5}),
    particles.survey: ([BLOBS], {}),
    piv.flow: ([np.stack([BLOBS[0], np.roll(BLOBS[0], 2, axis=1)])], {"window": 16}),
    pyramids.encode: ([BLOBS], {"levels": 2}),
    pyramids.denoise: ([BLOBS], {"levels": 2}),
    pyramids.mosaic: ([BLOBS, BLOBS[::-1].copy()], {"levels": 2}),
    pyramids.adaptive: ([BLOBS], {"levels": 2}),
    surf.features: ([random_frames(0, 1, (64, 64))], {"octaves": 1, "threshold": 0.001}),
    tracking.track: ([BLOBS], {"template": BLOBS[0, 10:19, 20:29]}),
}


@pytest.fixture(params=ARCHITECTURES, ids="sm_{}".format)
def architecture(request):
    skip_without("nvrtc")
    with optimised(request.param):
        yield request.param


def assert_like_the_reference(pipeline, *frames, **parameters):
    found = gv.pipeline(pipeline.function).run(*frames, backend="emulator", **parameters)
    assert_same(found, pipeline.run(*frames, backend="reference", **parameters))


def test_no_application_is_left_out():
    names = (module.name for module in pkgutil.walk_packages(apps.__path__, "gpuvision.apps."))
    values = (value for name in names for value in vars(importlib.import_module(name)).values())
    assert {value for value in values if isinstance(value, gv.Pipeline)} == set(APPLICATIONS)


@pytest.mark.parametrize("pipeline", APPLICATIONS, ids=lambda pipeline: pipeline.function.__name__)
def test_an_application(architecture, pipeline):
    frames, parameters = APPLICATIONS[pipeline]
    assert_like_the_reference(pipeline, *frames, **parameters)


def test_the_pore_predictor_in_a_resident_kernel(architecture):
    predictor = meltpool.predictor(ROOT / "tests" / "stored" / "model-v1.npz")
    with predictor.compile((100, 100), "uint8", backend="emulator", stage="persist").stream() as live:
        live.push(POOLS)
    assert_same(live.poll(), predictor.run(POOLS, backend="reference"))


def test_regions_across_many_blocks(architecture):
    assert_like_the_reference(every_field, hard_masks((300, 301))[4:6].astype(np.uint8))


@pytest.mark.parametrize("seed", range(HANDS))
def test_random_pipelines(compiler, seed):
    """The hands have every step between them. Architectures take turns, since NVRTC is slow."""
    with optimised(ARCHITECTURES[seed % 2]):
        assert_steps_match_numpy(seed, "emulator", {"batch": 4}, steps=hand(seed))
    (pipeline, frames, parameters), stage = random_case(seed), STAGES[seed % len(STAGES)]
    with optimised(ARCHITECTURES[1 - seed % 2]):
        program = pipeline.compile(
            frames.shape[1:], frames.dtype, backend="emulator", stage=stage, **parameters
        )
        assert_same(program.run(frames), pipeline.run(frames, backend="reference", **parameters))


def test_nvidia_s_own_library_gives_the_answers_of_our_built_in_functions(architecture):
    rows = "".join(f"  out[{32 * row} + t] = {text};\n" for row, text in enumerate(EXPRESSIONS))
    head = "int t = threadIdx.x; float x = (t + 1) / 40.0f;"
    out = np.zeros((len(EXPRESSIONS), 32))
    lab.run_cuda(f"__global__ void all(double* out) {{\n{head}\n{rows}}}", out, threads=32, emulator=True)
    for found, (text, expected) in zip(out, EXPRESSIONS.items(), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, err_msg=text)


def test_calls_switches_printf_and_faults(architecture, capsys):
    cases = "".join(f"case {n}: out[t] = out[t] * {n + 2} + twice(t).y; break;" for n in range(0, 24, 2))
    source = f"""__device__ __noinline__ int2 twice(int n) {{ return {{n, 2 * n}}; }}
    __global__ void k(int* out) {{
      const int t = threadIdx.x;
      switch (t) {{ {cases} }}
      if (t == 3) printf("%d of %s\\n", out[t], "many");
    }}"""
    lab.run_cuda(source, out := np.ones(32, np.int32), threads=32, emulator=True)
    assert out.tolist() == [3 * t + 2 if t < 24 and t % 2 == 0 else 1 for t in range(32)]
    assert capsys.readouterr().out == "1 of many\n"
    with pytest.raises(gv.KernelFault, match=r"(?s)out of bounds in global memory.*line 4"):
        lab.run_cuda(source, out[:8], threads=32, emulator=True)


PATHS = """__global__ void k(double* data, int turns) {
  double x = data[threadIdx.x];
  #pragma unroll 1
  for (int turn = 0; turn < turns; turn++) x = x * x + 1;
  data[threadIdx.x] = x;
}"""


def counted(turns, threads=32, latencies=None):
    with Meter(latencies) as meter:
        lab.run_cuda(PATHS, np.zeros(threads), turns, threads=threads)
    (kernel,) = meter.combined()
    return np.array([kernel.instructions, kernel.float64_instructions, kernel.longest_path])


def test_instructions_add_up_over_warps_and_the_path_does_not(architecture):
    # A turn is a product, a sum, and the loop's add, comparison and branch, which make the longer chain.
    assert (counted(110) - counted(10)).tolist() == [500, 200, 300]
    assert counted(10, threads=128).tolist() == (counted(10) * [4, 4, 1]).tolist()
    slower = counted(1, latencies=Latencies(global_memory=1000)) - counted(
        1, latencies=Latencies(global_memory=400)
    )
    assert slower.tolist() == [0, 0, 600]


def test_a_barrier_joins_the_paths_of_warps(architecture):
    source = """__global__ void k(float* data, int turns, int warps) {
      #pragma unroll 1
      for (int warp = 0; warp < warps; warp++) {
        #pragma unroll 1
        for (int turn = 0; turn < turns && threadIdx.x == 32 * warp; turn++) data[blockIdx.x] += 1;
        __syncthreads();
      }
    }"""
    with gv.meter() as meter:
        for warps, blocks in [(1, 1), (4, 1), (4, 3)]:
            lab.run_cuda(source, np.zeros(3, np.float32), 100, warps, threads=128, blocks=blocks)
    one, four, on_three_blocks = (kernel.longest_path for kernel in meter.kernels)
    assert one > 300 and 3.8 < four / one <= 4 and on_three_blocks == four

"""The meter's counts: NVIDIA's known answers, a plain model of its rules, and how they are shown."""

from dataclasses import replace

import numpy as np
import pytest

import gpuvision as gv
from benchmarks.gpu import nsight
from gpuvision import lab
from gpuvision.apps import meltpool
from gpuvision.backends.cuda.emulator import clang, open_emulator
from gpuvision.lab import stages
from tests.conftest import skip_without
from tests.support import sparks

TYPES = {"uchar4": 4, "char": 1, "short": 2, "float": 4, "double": 8, "uint2": 8, "uint4": 16, "float4": 16}
GATHER = """__global__ void gather_{0}(const int* index, const {0}* data) {{
  __shared__ {0} tile[1100];
  const int i = index[threadIdx.x];
  if (threadIdx.x == 0) for (int k = 0; k < 1100; k++) tile[k] = data[k];
  __syncthreads();
  if (i < 0) return;
  {0} far = data[i];  // global {0}
  {0} near = tile[i];  // shared {0}
}}
"""
BODIES = {
    "tiles": """__shared__ float tile[32][32], padded[32][33];
        tile[t][0] = t;  // column
        padded[t][0] = t;  // padded
        __syncthreads();  // barrier
        data[t] =
          tile[5][0];  // broadcast""",
    "vectors": """float4* wide = (float4*)data;
        wide[t] = make_float4(t, 1, 2, 3);  // made
        wide[t] = {1.0f * t, 1, 2, 3};  // braced
        wide[t] = float4{};  // zeroed
        wide[t] = twice(t);  // returned
        float x = first(wide[t]);  // passed
        float4 v = __ldg(wide + t);  // cached
        v.y += x;
        wide[t] = v;  // changed
        ((uchar4*)data)[512 + t] = make_uchar4(t, 0, 0, 0);  // bytes
        float3 three = ((float3*)data)[256 + t];  // three""",
    "ragged": """float sum = 0;
        for (int k = 0; k <= t; k++) sum += data[32 * k + t];  // triangle
        for (int k = 0; k < 2; k++) {
          if (t % 2 == k) sum += data[t];  // apart
          __syncwarp();
        }
        for (int k = 0; k < 2; k++)
          if (t % 2 == k) sum += data[t];  // turns
        for (int k = 0; k < 5000; k++) sum += data[t];  // long""",
    "calls": """float sum = t < 16 ? fetch(data, t) : 2 * fetch(data, t);
        __shared__ float near[32];
        near[t] = 0;
        sum += *(t < 8 ? near + t : data + t);  // either
        atomicAdd(data + 64, sum + weights[t % 2] + offsets[t % 2]);  // atomic
        atomicAdd(&total, 1);  // variable""",
    "uneven": """for (int k = 0; k <= blockIdx.x; k++)
        data[(4 * blockIdx.x + k) * 64 + 32 * threadIdx.y + t] = 0;""",
}
SOURCE = """__constant__ float weights[2] = {1, 2};
__device__ int total = 1;
__constant__ float offsets[2] = {3, 4};
__device__ float4 twice(float x) { return {x, x, 2 * x, 2 * x}; }
__device__ float first(float4 v) { return v.x; }
#line 1 "library.cuh"
__device__ float fetch(const float* data, int i) {
  return data[i];  // innermost
}
"""
SOURCE += "".join(map(GATHER.format, TYPES))
SOURCE += "".join(
    f"__global__ void {name}(float* data) {{\n  int t = threadIdx.x;\n  {body}\n}}\n"
    for name, body in BODIES.items()
)


@pytest.fixture(scope="module")
def launch():
    skip_without("emulator")
    kernels = open_emulator().load(SOURCE, dict.fromkeys([*BODIES, *(f"gather_{t}" for t in TYPES)], 0))

    def metered(name, index=None, blocks=1, threads=32, seed=0):
        device = open_emulator(seed)
        stream, memories = device.stream(), [device.allocate_host(2**15)]
        if index is not None:
            memories.insert(0, device.allocate_host(128))
            memories[0].array.view(np.int32)[:] = index
        with gv.meter() as meter:
            stream.launch(kernels[name], blocks, threads, [np.uint64(m.address) for m in memories])
            stream.wait()
        return meter

    return metered


def marked(meter):
    """The counts of lines, by the comment that each ends with."""
    return {line.text.partition("// ")[2]: line for line in meter.kernels[0].lines.values()}


LANES = np.arange(32)


@pytest.mark.parametrize(
    ("kind", "index", "sectors", "ideal", "conflicts"),
    [
        ("float", LANES, 4, 4, 0),
        ("float", 2 * LANES, 8, 4, 1),
        ("float", 8 * LANES, 32, 4, 7),
        ("float", 3 * LANES, 12, 4, 0),
        ("float", LANES + 1, 5, 4, 0),
        ("float", LANES[::-1], 4, 4, 0),
        ("float", 0 * LANES, 1, 1, 0),
        ("char", LANES, 1, 1, 0),
        ("double", LANES, 8, 8, 0),
        ("double", 2 * LANES, 16, 8, 2),
        ("float4", LANES, 16, 16, 0),
        ("float4", 2 * LANES, 32, 16, 4),
        ("float4", LANES % 8 + LANES // 8 * 64, 16, 16, 0),
    ],
)
def test_known_answers(launch, kind, index, sectors, ideal, conflicts):
    lines = marked(launch(f"gather_{kind}", index))
    far, near = lines[f"global {kind}"], lines[f"shared {kind}"]
    assert (far.accesses, far.requests, far.sectors, far.ideal_sectors) == (32, 1, sectors, ideal)
    assert (near.accesses, near.requests, near.shared_requests, near.bank_conflicts) == (32, 0, 1, conflicts)


def test_a_column_conflicts_unless_its_rows_are_padded(launch):
    lines = marked(launch("tiles"))
    assert [lines[name].bank_conflicts for name in ("column", "padded", "broadcast")] == [31, 0, 0]
    assert lines["barrier"].barriers == 1


@pytest.mark.parametrize("kind", TYPES)
def test_random_requests_agree_with_a_count_of_bytes(launch, kind):
    random, size = np.random.default_rng(0), TYPES[kind]
    for reach in (4, 40, 200, 1100) * 3:
        index = np.where((random.random(32) < 0.8) | (LANES == 0), random.integers(0, reach, 32), -1)
        used = {lane: range(i * size, (i + 1) * size) for lane, i in enumerate(index) if i >= 0}
        every = set().union(*used.values())
        conflicts = 0
        for group in np.split(LANES, max(size // 4, 1)):
            words = {byte // 4 for lane in group for byte in used.get(lane, ())}
            conflicts += np.bincount([word % 32 for word in words]).max() - 1 if words else 0

        lines = marked(launch(f"gather_{kind}", index))
        far, near = lines[f"global {kind}"], lines[f"shared {kind}"]
        assert (far.sectors, far.ideal_sectors) == (len({byte // 32 for byte in every}), -(-len(every) // 32))
        assert (near.bank_conflicts, near.active_lanes) == (conflicts, len(used))


def test_a_vector_is_one_access_however_it_is_written(launch):
    counts = {name: (n.accesses, n.requests, n.sectors) for name, n in marked(launch("vectors")).items()}
    wide = dict.fromkeys(["made", "braced", "zeroed", "returned", "passed", "cached", "changed"], (32, 1, 16))
    assert counts == wide | {"bytes": (32, 1, 4), "three": (96, 3, 36)}


def test_a_request_is_the_threads_that_pass_an_access_together(launch):
    lines = marked(launch("ragged"))
    assert (lines["triangle"].requests, lines["triangle"].active_lanes) == (32, 16.5)
    assert (lines["apart"].requests, lines["turns"].requests) == (2, 2)
    assert (lines["long"].requests, lines["long"].sectors) == (5000, 20_000)


def test_functions_pointers_atomics_and_constants(launch):
    lines = marked(launch("calls"))
    assert (lines["innermost"].requests, lines["innermost"].active_lanes) == (2, 16)
    assert (lines["either"].shared_requests, lines["either"].requests, lines["either"].sectors) == (1, 1, 3)
    for name in ("atomic", "variable"):
        assert (lines[name].accesses, lines[name].atomics, lines[name].requests) == (32, 32, 0)


def test_the_serial_share_follows_the_busiest_block(launch):
    meter = launch("uneven", blocks=4, threads=(16, 2))
    (kernel,) = meter.kernels
    assert (kernel.name, kernel.blocks, kernel.threads) == ("uneven", 4, 32)
    assert (kernel.accesses, kernel.busiest_block, kernel.requests) == (320, 128, 10)
    assert meter.serial_share == 0.4


@pytest.mark.parametrize("name", ["ragged", "calls", "tiles"])
def test_counts_do_not_depend_on_the_seed(launch, name):
    first, second = (launch(name, seed=seed).kernels[0] for seed in (1, 2))
    assert first == second and first.lines == second.lines


@pytest.mark.parametrize("stage", ["baseline", "cuda_graph", "persist"])
def test_a_pipeline_counts_the_same_on_every_run(emulator, stage):
    frames = np.random.default_rng(0).integers(0, 110, (1, 30, 30), np.uint8)
    program, runs = sparks.compile((30, 30), "uint8", backend=emulator, stage=stage), []
    program.run(frames)  # its tables grow to fit
    for _ in range(2):
        with gv.meter() as meter:
            program.run(frames)
        runs.append({kernel.name: kernel for kernel in meter.combined()})
    assert runs[0] == runs[1]
    for kernel in runs[0].values():
        assert sum(line.accesses for line in kernel.lines.values()) == kernel.accesses > 0


@pytest.mark.parametrize(
    ("name", "index", "line", "advice"),
    [
        ("tiles", None, "// column", "different banks"),
        ("gather_uint4", 33 * LANES, "// global uint4", "neighbouring threads"),
        ("gather_float", LANES + 1, "// global float", "multiple of 32 bytes"),
    ],
)
def test_the_table_ends_with_the_worst_line_and_what_to_try(launch, name, index, line, advice):
    table, _, verdict = str(launch(name, index)).partition("Worst line")
    assert "not times" in table and name in table
    assert line in verdict and advice in " ".join(verdict.split())


def test_an_empty_meter_names_the_back_end():
    with gv.meter() as meter:
        sparks.run(np.zeros((1, 8, 8), np.uint8), backend="reference")
    assert 'backend="emulator"' in str(meter)
    for use in (lambda: meter.serial_share, lambda: lab.memory(meter)):
        with pytest.raises(ValueError, match='backend="emulator"'):
            use()


def test_meters_nest_and_stop(launch):
    with gv.meter() as outer:
        inner = launch("tiles")
        launch("tiles")
    launch("tiles")
    assert (len(inner.kernels), len(outer.kernels)) == (1, 2)
    assert [kernel.bank_conflicts for kernel in outer.combined()] == [62]


def test_memory_draws_each_line(launch):
    with gv.meter() as meter:
        launch("calls"), launch("tiles"), launch("gather_float4", LANES)
    view = lab.memory(meter)
    assert "column" in view.line.label and "31" in view.line.label and "different banks" in view.advice.value
    assert "passes 32, conflicts 31" in view.still().figure.axes[1].get_title("left")
    pictures = set()
    for kernel, mark in [(0, "either"), (0, "atomic"), (2, "global"), (2, "shared")]:
        view.kernel.value = kernel
        view.line.value = next(n for n, line in view.counted.lines.items() if f"// {mark}" in line.text)
        assert view.error.value == ""
        pictures.add(bytes(view.picture.value))
    assert len(pictures) == 4
    with pytest.raises(ValueError, match="It has calls, tiles"):
        lab.memory(meter, "other")


def test_explore_meters_a_stage_on_request(emulator):
    ladder = gv.optimize(sparks, meltpool.simulate(2).frames[:, :20, :20], backend=emulator, progress=False)
    explorer = lab.explore(ladder, "fuse")
    assert explorer.counts.value == ""
    explorer.metered.value = True
    assert explorer.error.value == "" and "Serial share" in explorer.counts.value
    for rung in ladder:
        assert rung.cuda_source == stages.emulated(rung).source
        timed_on_the_cpu = replace(rung, program=rung.program.variant(backend="cpu"))
        assert rung.cuda_source == stages.emulated(timed_on_the_cpu).source


def test_nsight_s_counts_are_set_beside_the_meter_s_with_no_clang(compiler, monkeypatch):
    monkeypatch.setattr(clang, "require", None)
    metered = nsight.by_meter(75)
    assert [metered[name]["sectors"] for name in ("neighbours", "every_second", "every_eighth")] == [
        8,
        12,
        36,
    ]
    assert [metered[name]["bank_conflicts"] for name in ("column", "padded_column")] == [62, 0]
    rows = [f'"0","column","{metric}","","1,00{n}"' for n, metric in enumerate(nsight.METRICS)]
    text = "\n".join(
        ["==PROF== Connected", '"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"', *rows]
    )
    figures = {}
    nsight.compare({"column": metered["column"]}, nsight.read_report(text), figures.__setitem__)
    assert figures["column, bank_conflicts, Nsight Compute"] == 2009
    assert figures["column, bank_conflicts, the meter less Nsight Compute"] == 62 - 2009

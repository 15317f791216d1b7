"""Plants a bug of every kind that the emulator promises to catch, beside its mended twin."""

import gc
import importlib.metadata
import os
import re
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from gpuvision.backends.cuda import nvrtc
from gpuvision.backends.cuda.emulator import clang, open_emulator
from gpuvision.errors import BackendUnavailable, KernelFault
from tests.conftest import ROOT, skip_without

THREADS = 64
INTS = 2 * THREADS

# Each body runs as two blocks of 64 threads, with `bug` true and then false. `data` holds 128 zeros,
# `mine` is this block's half of it, `fresh` is unwritten and `host` is 128 integers of host memory.
# The report must quote every line that ends in "// here".
PLANTED = {
    "read_after_write": (
        "race in shared memory: .*__syncthreads\\(\\) is missing",
        """tile[t] = 0;
        __syncthreads();
        tile[t] = t;  // here
        if (!bug) __syncthreads();
        mine[t] = tile[63 - t];  // here""",
    ),
    "write_after_read": (
        "race in shared memory",
        """tile[t] = t;
        __syncthreads();
        int other = tile[63 - t];  // here
        if (!bug) __syncthreads();
        tile[t] = other;  // here""",
    ),
    "shuffle_is_no_barrier": (
        "race in dynamic shared memory",
        """dynamic[t] = 0;
        __syncthreads();
        dynamic[t] = t;  // here
        __shfl_sync(~0u, t, 0);
        if (!bug) __syncthreads();
        mine[t] = dynamic[t ^ 1];  // here""",
    ),
    "lost_update": (
        "race in global memory: .*use an atomic",
        """if (bug) mine[0] += 1;  // here
        else atomicAdd(mine, 1);""",
    ),
    "atomic_meets_plain": (
        "race in global memory",
        """if (t == 0) mine[0] = 0;  // here
        if (!bug) __syncthreads();
        atomicAdd(mine, 1);  // here""",
    ),
    "volatile_mends": (
        "race in global memory",
        """if (bug) mine[0] = t;  // here
        else *(volatile int*)mine = t;""",
    ),
    "blocks_write": (
        "race in global memory: .*Blocks cannot wait",
        "(bug ? data : mine)[t] = t;  // here",
    ),
    "blocks_read_and_write": (
        "race in global memory: .*Blocks cannot wait",
        """int seen = (bug ? data : mine)[t];  // here
        __syncthreads();
        if (blockIdx.x == 0) data[t] = seen;  // here""",
    ),
    "index_past_array": (r"out of bounds: index 64 is outside tile\[64\]", "tile[t + bug] = t;  // here"),
    "pointer_past_shared": (
        r"out of bounds in shared memory: a 4-byte write at tile\[64\], outside tile\[0\] to tile\[63\]",
        "store(tile, t + bug);  // here",
    ),
    "pointer_before_shared": (r"shared memory: .* tile\[-1\]", "store(tile, t - bug);  // here"),
    "past_dynamic": (r"dynamic shared memory: .* at on_chip\[256\]", "dynamic[t + bug] = t;  // here"),
    "past_global": (r"global memory: .* at data\[128\]", "store(data, 64 * blockIdx.x + t + bug);  // here"),
    "before_global": (r"global memory: .* read at data\[-1\]", "tile[t] = mine[t - bug];  // here"),
    "unsigned_index": (r"at data\[-2\], outside", "if (bug && !t) data[threadIdx.x - 2] = 0;  // here"),
    "unsigned_array_index": ("index -2 is outside tile", "if (bug) tile[threadIdx.x - 2] = 0;  // here"),
    "past_host": (r"host memory: .* at host\[128\]", "mine[t] = host[64 + t + bug];  // here"),
    "null_pointer": ("in no allocation", "mine[t] = *(bug ? nullptr : host);  // here"),
    "unwritten_shared": (
        r"uninitialised read in shared memory: nothing has written tile\[5\]",
        """if (!bug || t != 5 || blockIdx.x == 0) tile[t] = t;
        __syncthreads();
        mine[t] = tile[63 - t];  // here""",
    ),
    "never_written_shared": (
        "uninitialised read",
        """__shared__ int total;
        if (bug) mine[t] = total;  // here""",
    ),
    "unwritten_global": (
        r"uninitialised read in global memory: .*fresh\[\d+\]",
        """if (!bug) fresh[64 * blockIdx.x + t] = 0;
        atomicAdd(fresh + 64 * blockIdx.x + t, 1);  // here""",
    ),
    "misaligned_vector": (
        "misaligned access: .* 16",
        """uint4 four = *(uint4*)(host + (bug ? 2 : 4));  // here
        mine[t] = four.x;""",
    ),
    "misaligned_atomic": ("misaligned access: .* 4", "atomicAdd((int*)((char*)mine + bug), 1);  // here"),
    "two_barriers": (
        "divergent barrier",
        """if (bug && t < 9) __syncthreads();  // here
        else __syncthreads();  // here""",
    ),
    "early_return": (
        "deadlock: .*thread 9, which has returned",
        """if (bug && t == 9) return;
        __syncthreads();  // here""",
    ),
    "part_of_a_warp": (
        "deadlock: .*which waits elsewhere",
        """if (!bug || t % 2) mine[t] = __shfl_xor_sync(~0u, t, 1);  // here
        __syncthreads();  // here""",
    ),
    "partial_mask": (
        "bad mask: 0xff leaves out lane",
        "mine[t] = __ballot_sync(bug ? 0xff : ~0u, 1);  // here",
    ),
    "sum_overflows": ("signed overflow", "mine[t] = 2147483647 - 63 + t + bug;  // here"),
    "product_overflows": ("signed overflow", "mine[t] = (t << (bug ? 12 : 8)) * 65536;  // here"),
    "wide_shift": ("bad shift", "mine[t] = 1u << (t / 2 + bug);  // here"),
    "division_by_zero": ("division by zero", "mine[t] = 100 / (t + !bug);  // here"),
    "wide_overflow": ("signed overflow", "mine[t] = (t + 1LL << 56) * (bug ? 2 : 1) >> 60;  // here"),
    "lowest_negated": ("signed overflow", "mine[t] = -(-2147483647 - bug);  // here"),
    "past_a_local_array": (
        r"index 4 is outside own\[4\]",
        """int own[4] = {t, 1, 2, 3};
        for (int i = 0; i < 4 + bug; i++) mine[t] += own[i];  // here""",
    ),
    "constant_index": ("a constant index is outside", "if (bug) tile[64] = 1;  // here"),
    "unused_read": (r"nothing has written tile\[\d+\]", "if (bug) int unused = tile[t];  // here"),
    "store_that_is_read_back": (
        "race in shared memory",
        """tile[bug ? 0 : t] = t;  // here
        mine[t] = tile[bug ? 0 : t];""",
    ),
    "barrier_in_a_function": (
        "divergent barrier",
        """if (bug && t < 9) pause();  // here
        else pause();  // here""",
    ),
    "missing_return": ("missing return", "mine[t] = half(2 * t + bug);  // here"),
    "endless_count": (
        "endless loop",
        """unsigned sum = 0;
        if (bug) for (unsigned i = 9; i >= 0; i--) sum += i;  // here
        mine[t] = sum;""",
    ),
    "endless_and_empty": ("endless loop", "if (bug) while (true) {}  // here"),
    "endless_with_barriers": ("endless loop", "while (bug) __syncthreads();  // here"),
}

HELPERS = """
__device__ __noinline__ void store(int* array, int index) { array[index] = 1; }
__device__ void pause() { __syncthreads(); }
__device__ int half(int n) { if (n % 2 == 0) return n / 2; }
"""
TEMPLATE = """
extern "C" __global__ void {name}(int* data, int* fresh, int* host, int bug) {{
  extern __shared__ __align__(16) unsigned char on_chip[];
  __shared__ int tile[64];
  int* dynamic = (int*)on_chip;
  int* mine = data + 64 * blockIdx.x;
  int t = threadIdx.x;
  {body}
}}
"""
PLANTED_SOURCE = HELPERS + "".join(
    TEMPLATE.format(name=name, body=body) for name, (_, body) in PLANTED.items()
)

SOURCE = """
template <class T, int N>
__device__ __forceinline__ T mirrored(T value) {
  __shared__ T tile[N];
  tile[threadIdx.x] = value;
  __syncthreads();
  return tile[N - 1 - threadIdx.x];
}

extern "C" __global__ void __launch_bounds__(64) intrinsics(double* __restrict__ out) {
  int t = threadIdx.x;
  int row = 0;
  auto put = [&](double value) { out[64 * row++ + t] = value; };
  put(__shfl_sync(~0u, t, 35));
  put(__shfl_up_sync(~0u, (long long)t << 40, 2));
  put(__shfl_down_sync(~0u, t * 0.5f, 3));
  put(__shfl_xor_sync(~0u, t * 0.1, 5));
  put(__ballot_sync(~0u, t % 3 == 0));
  put(__syncthreads_count(t & 6));
  put(__syncthreads_or(t == 63) + 2 * __syncthreads_or(0));
  put(__popc(t) + 100 * __ffs(t) + 10000 * __clz(t));
  put(min(t, 9) + max((long long)t, 20ll) + abs(t - 5) + llabs(7ll - t));
  put(sqrtf(t) + floorf(-0.25f * t) + rintf(0.5f * t) + fabsf(-1.0f));
  put(sqrt(1.0 * t) + floor(-0.25 * t) + rint(0.5 * t) + fabs(-1.0));
  put(__int_as_float(__float_as_int(t) | 1u << 31) + __longlong_as_double(__double_as_longlong(0.5)));
  put(mirrored<int, 64>(t) + mirrored<double, 64>(0.5 * t));
  put(char(t + 100));
}

struct Totals {
  unsigned long long sum;
  long long least, most;
  unsigned bits, winners, swapped;
  int owner, last;
  float halves;
};

extern "C" __global__ void atomics(Totals* totals) {
  int t = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(&totals->sum, 1ull << 40);
  atomicMin(&totals->least, (long long)-t);
  atomicMax(&totals->most, (long long)t << 33);
  atomicOr(&totals->bits, 1u << t % 20);
  if (atomicCAS(&totals->owner, 0, t + 1) == 0) atomicAdd(&totals->winners, 1u);
  atomicAdd(&totals->swapped, (unsigned)atomicExch(&totals->last, 1));
  atomicAdd(&totals->halves, 0.5f);
}

extern "C" __global__ void arrivals(int* order) { order[1 + atomicAdd(order, 1)] = threadIdx.x; }

extern "C" __global__ void copy(int* target, const int* source) { target[threadIdx.x] = source[threadIdx.x]; }

extern "C" __global__ void resident(volatile unsigned* flags) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  for (unsigned stop = threadIdx.x; !stop; flags[1] = (now - start) / 1000) {
    asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(stop) : "l"(flags) : "memory");
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  }
  __syncthreads();
}
"""


@pytest.fixture(scope="module")
def device():
    skip_without("emulator")
    return open_emulator(patience_s=0.1)


@pytest.fixture(scope="module")
def planted(device):
    return device.load(PLANTED_SOURCE, dict.fromkeys(PLANTED, 4 * THREADS))


@pytest.fixture(scope="module")
def kernels(device):
    return device.load(SOURCE, dict.fromkeys(["intrinsics", "atomics", "arrivals", "copy", "resident"], 0))


def pointers(*memories):
    return [np.uint64(memory.address) for memory in memories]


def run_on_host_memory(device, kernel, nbytes, blocks=1):
    stream, host = device.stream(), device.allocate_host(nbytes)
    stream.launch(kernel, (blocks, 1), THREADS, pointers(host))
    stream.wait()
    return host.array


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_bug_is_caught_on_its_line_and_the_mended_kernel_passes(planted, name):
    def run(seed, bug):
        device = open_emulator(seed, patience_s=0.1)
        stream = device.stream()
        data, fresh, host = (
            device.allocate(4 * INTS),
            device.allocate(4 * INTS),
            device.allocate_host(4 * INTS),
        )
        stream.zero(data.address, 4 * INTS)
        stream.launch(planted[name], (2, 1), THREADS, [*pointers(data, fresh, host), np.int32(bug)])
        stream.wait()

    message, body = PLANTED[name]
    marked = {line.strip() for line in body.splitlines() if line.endswith("// here")}
    for seed in range(3):
        with pytest.raises(KernelFault, match=f"Kernel {name}: .*{message}") as caught:
            run(seed, bug=True)
        report = str(caught.value)
        quoted = re.findall(r"line (\d+): (.*)", report)
        assert re.search(r"thread \d+ of block \([01], 0\)", report)
        assert marked <= {text for _, text in quoted}, report
        assert all(text in HELPERS + body for _, text in quoted), report
        assert all(PLANTED_SOURCE.split("\n")[int(number) - 1].strip() == text for number, text in quoted)
        run(seed, bug=False)


def test_intrinsics_give_cudas_answers(device, kernels):
    t = np.arange(THREADS)
    lane, single = t % 32, t.astype(np.float32)
    expected = [
        t - lane + 3,
        np.where(lane >= 2, t - 2, t) << 40,
        np.where(lane < 29, t + 3, t) * 0.5,
        (t ^ 5) * 0.1,
        np.repeat(((t % 3 == 0) << lane).reshape(2, 32).sum(axis=1), 32),
        np.full(THREADS, 48),
        np.full(THREADS, 1),
        [n.bit_count() + 100 * (n & -n).bit_length() + 10000 * (32 - n.bit_length()) for n in range(THREADS)],
        np.minimum(t, 9) + np.maximum(t, 20) + abs(t - 5) + abs(7 - t),
        np.sqrt(single) + np.floor(-0.25 * single) + np.rint(0.5 * single) + 1,
        np.sqrt(t) + np.floor(-0.25 * t) + np.rint(0.5 * t) + 1,
        0.5 - t,
        1.5 * t[::-1],
        (t + 100).astype(np.int8),
    ]
    out = run_on_host_memory(device, kernels["intrinsics"], 8 * THREADS * len(expected))
    np.testing.assert_array_equal(out.view(np.float64).reshape(-1, THREADS), expected)


def test_atomics_lose_nothing(device, kernels):
    out = run_on_host_memory(device, kernels["atomics"], 48, blocks=2)
    *totals, owner, last, halves = out.view("u8,i8,i8,u4,u4,u4,i4,i4,f4")[0].tolist()
    assert totals == [128 << 40, -127, 127 << 33, 2**20 - 1, 1, 127]
    assert 1 <= owner <= 128
    assert (last, halves) == (1, 64)


def test_the_same_text_compiles_for_a_gpu(device):
    try:
        assert "intrinsics" in nvrtc.compile_cubin(SOURCE, 75).resources
    except BackendUnavailable:
        pytest.skip("needs NVRTC")


def test_the_seed_sets_the_order_of_threads(kernels):
    first, again, other = (
        run_on_host_memory(open_emulator(seed), kernels["arrivals"], 4 + 4 * THREADS)
        .view(np.int32)[1:]
        .tolist()
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert sorted(first) == list(range(THREADS)) != first


@pytest.mark.parametrize(
    ("name", "grid", "block", "arguments", "message"),
    [
        ("copy", (1, 1), 1, [np.uint64(0)], "takes 2 arguments, not 1"),
        ("copy", (1, 1), 1, [np.uint64(0), np.int32(0)], "argument 2 must be .*8 bytes.*not int32"),
        ("copy", (1, 1), 1, [np.float64(0), np.uint64(0)], "argument 1 must be .*integer.*not float64"),
        ("copy", (1, 1), 1, [0, 0], "argument 1 must be .*not int"),
        ("copy", (1, 0), 1, [], "empty grid"),
        ("copy", (1, 65536), 1, [], "a grid is at most"),
        ("copy", (1, 1), 1025, [], "1 to 1024 threads, not 1025"),
        ("copy", 1, (32, 33), [], "1 to 1024 threads, not 1056"),
        ("copy", 1, (1, 1, 65), [], "blockDim.z is at most 64"),
        ("intrinsics", (1, 1), 65, [], "1 to 64 threads, not 65"),
    ],
)
def test_a_bad_launch_is_refused(device, kernels, name, grid, block, arguments, message):
    with pytest.raises(KernelFault, match=message):
        device.stream().launch(kernels[name], grid, block, arguments)


@pytest.mark.parametrize(
    ("source", "shared_bytes", "message"),
    [
        ('extern "C" __global__ void k() {}', 65537, "too much shared memory"),
        ("__global__ void k() { __shared__ int a[13000]; a[threadIdx.x] = 1; }", 0, "too much shared memory"),
        ("__global__ void k() { int a[200000]; a[threadIdx.x] = 1; }", 0, "512 KiB for its local arrays"),
        (
            "__device__ int f(int n) { return n ? f(n - 1) : 0; }\n__global__ void k(int* p) { *p = f(*p); }",
            0,
            "Line 1 uses recursion.*Write it as a loop",
        ),
        ("__device__ void f();\n__global__ void k() { f(); }", 0, "Line 2 calls a function that has no body"),
        (
            '__global__ void k() {\n  asm("brkpt;");\n}',
            0,
            "does not know the PTX instruction brkpt on line 2",
        ),
        (
            '__global__ void k(int* p) { asm("mov.u32 %0, %%smid;" : "=r"(*p)); }',
            0,
            "does not know the PTX operand %smid",
        ),
        ('__global__ void k() { asm("bar.sync 1, 64;"); }', 0, "does not know the PTX kind of barrier"),
        (
            "__global__ void k(int* p) { int total; for (int i = 0; i < 9; i++) total += p[i]; *p = total; }",
            0,
            "(?s)'total' is uninitialized.*`int total = 0;`",
        ),
        ("__global__ void other() {}", 0, "no kernels named k"),
        ("#include <stdio.h>\n__global__ void k() {}", 0, "stdio.h"),
        ('extern "C" __global__ void k() {\n  missing();\n}', 0, r"kernel.cu:2:.*missing"),
    ],
)
def test_a_bad_kernel_does_not_load(device, source, shared_bytes, message):
    with pytest.raises(KernelFault, match=message):
        device.load(source, {"k": shared_bytes})


def test_freed_memory_is_caught_and_the_stream_recovers(device, kernels):
    stream, memory, host = device.stream(), device.allocate(256), device.allocate_host(256)
    stream.launch(kernels["copy"], (1, 1), THREADS, pointers(memory, host))
    del memory
    with pytest.raises(KernelFault, match=r"(?s)use after free.*target\[threadIdx.x\]"):
        while not stream.done():
            pass
    assert stream.done()


@pytest.mark.parametrize(("offset", "nbytes", "host_bytes"), [(0, 101, 200), (-1, 1, 200), (0, 100, 99)])
def test_a_copy_past_its_memory_is_caught(device, offset, nbytes, host_bytes):
    stream, memory, host = device.stream(), device.allocate(100), device.allocate_host(host_bytes)
    for copy in (
        lambda: stream.copy(memory.address + offset, host.address, nbytes),
        lambda: stream.copy(host.address, memory.address + offset, nbytes),
        lambda: stream.zero(memory.address + 1, 100),
    ):
        copy()
        with pytest.raises(KernelFault, match="out of bounds"):
            stream.wait()


def test_unwritten_memory_downloads_as_garbage(device):
    stream, memory, host = device.stream(), device.allocate(1000), device.allocate_host(1000)
    stream.zero(memory.address + 3, 700)
    stream.copy(host.address, memory.address, 1000)
    stream.wait()
    assert np.flatnonzero(host.array == 0).tolist() == list(range(3, 703))


def test_a_view_keeps_host_memory_alive(device):
    view = device.allocate_host(8).array[4:]
    view[:] = 7
    for _ in range(100):
        device.allocate(8)
    assert view.tolist() == [7] * 4


def test_nothing_runs_until_the_host_waits(device):
    stream, memory = device.stream(), device.allocate(1)
    source, target = device.allocate_host(1), device.allocate_host(1)
    source.array[0] = 1
    stream.copy(memory.address, source.address, 1)
    stream.copy(target.address, memory.address, 1)
    time.sleep(0.02)
    source.array[0] = 2
    assert target.array[0] == 0
    stream.wait()
    assert target.array[0] == 2


def test_waiting_while_recording_is_refused(device):
    stream = device.stream()
    with pytest.raises(KernelFault, match="while it records"):
        stream.record(stream.wait)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_large_allocation_costs_only_what_is_touched(device, kernels):
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    before = resident_bytes()
    stream, memory, host = device.stream(), device.allocate(2**30), device.allocate_host(256)
    stream.launch(kernels["copy"], (1, 1), THREADS, [np.uint64(memory.address + 2**29), *pointers(host)])
    stream.wait()
    assert resident_bytes() - before < 2**25


def test_a_resident_kernel_outlasts_the_patience_while_another_stream_works(device, kernels):
    stream, flags = device.stream(), device.allocate_host(8)
    other, host = device.stream(), device.allocate_host(4 + 4 * THREADS)
    gc.collect()  # allocating or freeing later would wait for the kernel
    stream.launch(kernels["resident"], (1, 1), THREADS, pointers(flags))
    while flags.array.view(np.uint32)[1] < 400_000:
        assert not stream.done()
        host.array[:] = 0
        other.launch(kernels["arrivals"], (1, 1), THREADS, pointers(host))
        other.wait()
        assert host.array[0] == THREADS
        time.sleep(0.01)
    flags.array[0] = 1
    stream.wait()


def test_ctrl_c_stops_a_kernel_at_once(device, kernels):
    gc.collect()
    stream, flags = device.stream(), device.allocate_host(8)
    stream.launch(kernels["resident"], (1, 1), THREADS, pointers(flags))
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        stream.wait()
    assert stream.done()
    stream.launch(kernels["copy"], (1, 1), 1, [np.uint64(flags.address + 4), *pointers(flags)])
    stream.wait()
    assert not flags.array.any()


@pytest.mark.parametrize("version", [None, "0.1"])
def test_a_missing_compiler_is_named_with_the_way_out(monkeypatch, version):
    if version:
        monkeypatch.setattr(importlib.metadata, "version", lambda _: version)
    else:
        monkeypatch.setitem(sys.modules, "ziglang", None)
    clang.require.cache_clear()
    with pytest.raises(BackendUnavailable, match=r'needs ziglang .*"gpuvision\[emulator\]".*backend="cpu"'):
        open_emulator()


def test_the_extra_pins_the_compiler_that_is_asked_for():
    assert f'"ziglang=={clang.VERSION}"' in (ROOT / "pyproject.toml").read_text("utf-8")

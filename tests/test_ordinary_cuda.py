"""Kernels of the kinds that courses print run unchanged, and their usual mistakes are explained."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse import coo_array, csgraph

from gpuvision import lab
from gpuvision.backends.cuda import nvrtc
from gpuvision.backends.cuda.emulator import open_emulator
from gpuvision.errors import BackendUnavailable, KernelFault
from tests.conftest import skip_without

RANDOM = np.random.default_rng(0)


@pytest.fixture(params=["emulator", "cuda"])
def run(request):
    skip_without(request.param)
    return lambda *arguments, **launch: lab.run_cuda(
        *arguments, **launch, emulator=request.param == "emulator"
    )


def test_tiled_matrix_product(run):
    source = """template <int TILE>
    __global__ void product(const float* a, const float* b, float* c, int n) {
      __shared__ float left[TILE][TILE], right[TILE][TILE];
      int tx = threadIdx.x, ty = threadIdx.y, row = blockIdx.y * TILE + ty, col = blockIdx.x * TILE + tx;
      float sum = 0;
      for (int k0 = 0; k0 < n; k0 += TILE) {
        left[ty][tx] = row < n && k0 + tx < n ? a[row * n + k0 + tx] : 0;
        right[ty][tx] = col < n && k0 + ty < n ? b[(k0 + ty) * n + col] : 0;
        __syncthreads();
        #pragma unroll
        for (int k = 0; k < TILE; k++) sum = fmaf(left[ty][k], right[k][tx], sum);
        __syncthreads();
      }
      if (row < n && col < n) c[row * n + col] = sum;
    }"""
    a, b, c = RANDOM.integers(-9, 9, (3, 37, 37)).astype(np.float32)
    run(source, a, b, c, 37, threads=(16, 16), blocks=(3, 3), kernel="product<16>")
    np.testing.assert_array_equal(c, a @ b)
    with pytest.raises(ValueError, match=r'kernel="product<\.\.\.>"'):
        run(source, threads=1)


def test_transposing_a_stack_in_three_dimensions(run):
    source = """__global__ void __launch_bounds__(256) transpose(const int* in, int* out, int n) {
      __shared__ int tile[2][16][17];
      const dim3 size = blockDim;
      const size_t base = (blockIdx.z * size.z + threadIdx.z) * n * n;
      for (int y = threadIdx.y; y < 16; y += size.y)
        tile[threadIdx.z][y][threadIdx.x] =
          in[base + (blockIdx.y * 16 + y) * n + blockIdx.x * 16 + threadIdx.x];
      __syncthreads();
      for (int y = threadIdx.y; y < 16; y += size.y)
        out[base + (blockIdx.x * 16 + y) * n + blockIdx.y * 16 + threadIdx.x] =
          tile[threadIdx.z][threadIdx.x][y];
    }"""
    stack, out = RANDOM.integers(0, 999, (2, 6, 32, 32), np.int32)
    run(source, stack, out, 32, threads=(16, 4, 2), blocks=(2, 2, 3))
    np.testing.assert_array_equal(out, stack.swapaxes(1, 2))


def test_convolution_with_a_halo_and_constant_weights(run):
    source = """__constant__ float weights[3][3];
    __constant__ float bias = 0.5f;
    __global__ void convolve(const float* in, float* out, int height, int width) {
      extern __shared__ float halo[];
      int pitch = blockDim.x + 2, left = blockIdx.x * blockDim.x, top = blockIdx.y * blockDim.y;
      for (int i = threadIdx.y * blockDim.x + threadIdx.x; i < pitch * (blockDim.y + 2); i += 64) {
        int y = top + i / pitch - 1, x = left + i % pitch - 1;
        halo[i] = in[min(max(y, 0), height - 1) * width + min(max(x, 0), width - 1)];
      }
      __syncthreads();
      float sum = bias;
      for (int dy = 0; dy < 3; dy++)
        for (int dx = 0; dx < 3; dx++)
          sum += weights[dy][dx] * halo[(threadIdx.y + dy) * pitch + threadIdx.x + dx];
      if (top + threadIdx.y < height && left + threadIdx.x < width)
        out[(top + threadIdx.y) * width + left + threadIdx.x] = sum;
    }"""
    image, out = RANDOM.integers(0, 99, (2, 13, 21)).astype(np.float32)
    for weights in RANDOM.integers(-4, 4, (2, 3, 3)).astype(np.float32):
        launch = {"threads": (8, 8), "blocks": (3, 2), "constants": {"weights": weights.T}}
        run(source, image, out, 13, 21, shared_bytes=400, **launch)
        np.testing.assert_array_equal(out, ndimage.correlate(image, weights.T, mode="nearest") + 0.5)
    with pytest.raises(KernelFault, match=r"halo\[\d+\], which was given 0 bytes: pass shared_bytes"):
        lab.run_cuda(source, image, out, 13, 21, emulator=True, **launch)
    with pytest.raises(KernelFault, match="holds 36 bytes, not 72 of float64"):
        lab.run_cuda(source, threads=1, constants={"weights": np.ones(9)}, emulator=True)


SUMS = """// One __global__ void kernel() of each kind.
__global__ void tree(const float* in, float* total, int n) {
  extern __shared__ float partial[];
  int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  partial[t] = i < n ? in[i] : 0;
  __syncthreads();
  for (int reach = blockDim.x / 2; reach > 32; reach /= 2) {
    if (t < reach) partial[t] += partial[t + reach];
    __syncthreads();
  }
  if (t >= 32) return;
  for (int reach = 32; reach; reach /= 2) {
    if (t < reach) partial[t] += partial[t + reach];
    __syncwarp();
  }
  if (t == 0) atomicAdd(total, partial[0]);
}

__global__ void shuffled(const float* in, float* total, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, lane = threadIdx.x % warpSize;
  unsigned mask = __ballot_sync(0xffffffff, i < n);
  if (i >= n) return;
  double sum = in[i];
  for (int reach = 16; reach; reach /= 2) {
    double other = __shfl_down_sync(mask, sum, reach);
    if (lane + reach < __popc(mask)) sum += other;
  }
  if (lane == 0) atomicAdd(total, (float)sum);
}

__global__ void scan(int* values) {
  __shared__ int sums[128];
  int t = threadIdx.x;
  sums[t] = values[t];
  for (int reach = 1; reach < 128; reach *= 2) {
    __syncthreads();
    int earlier = t >= reach ? sums[t - reach] : 0;
    __syncthreads();
    sums[t] += earlier;
  }
  values[t] = sums[t];
}

__global__ void histogram(const uchar4* pixels, unsigned* counts) {
  __shared__ unsigned bins[256];
  bins[threadIdx.x] = 0;
  __syncthreads();
  uchar4 four = pixels[blockIdx.x * 256 + threadIdx.x];
  unsigned same = __match_any_sync(~0u, four.x);
  if (threadIdx.x % 32 == __ffs(same) - 1) atomicAdd(&bins[four.x], __popc(same));
  atomicAdd(&bins[four.y], 1), atomicAdd(&bins[four.z], 1), atomicInc(&bins[four.w], ~0u);
  __syncthreads();
  atomicAdd(&counts[threadIdx.x], bins[threadIdx.x]);
}"""


@pytest.mark.parametrize("kernel", ["tree", "shuffled"])
def test_reductions(run, kernel):
    values, total = RANDOM.integers(0, 99, 300).astype(np.float32), np.zeros(1, np.float32)
    run(SUMS, values, total, 300, threads=128, blocks=3, shared_bytes=512, kernel=kernel)
    assert total[0] == values.sum()


def test_scan_and_histogram(run):
    values = RANDOM.integers(0, 99, 128, np.int32)
    run(SUMS, sums := values.copy(), threads=128, kernel="scan")
    np.testing.assert_array_equal(sums, values.cumsum())
    pixels, counts = RANDOM.integers(0, 256, 3072, np.uint8), np.zeros(256, np.uint32)
    run(SUMS, pixels, counts, threads=256, blocks=3, kernel="histogram")
    np.testing.assert_array_equal(counts, np.bincount(pixels))
    with pytest.raises(ValueError, match=r"kernels tree, shuffled, scan, histogram\. Choose"):
        run(SUMS, threads=1)


def test_union_find_across_blocks_with_many_shared_arrays(run):
    arrays = "".join(f"__shared__ __align__(16) int own{n}[256]; own{n}[t] = {n};" for n in range(47))
    source = f"""__device__ int root(int* parent, int i) {{
      for (int above; (above = *(volatile int*)&parent[i]) != i;) i = above;
      return i;
    }}
    __global__ void join(int* parent, const uint2* edges) {{
      const int t = threadIdx.x;
      {arrays}
      const uint2 edge = edges[blockIdx.x * 256 + t + own46[t] - 46];
      for (int a = edge.x, b = edge.y; (a = root(parent, a)) != (b = root(parent, b));)
        atomicCAS(&parent[max(a, b)], max(a, b), min(a, b));
    }}"""
    parent, edges = np.arange(4000, dtype=np.int32), RANDOM.integers(0, 4000, (2048, 2), np.uint32)
    run(source, parent, edges, threads=256, blocks=8)
    for _ in range(12):
        parent = parent[parent]
    _, labels = csgraph.connected_components(coo_array((np.ones(2048), edges.T), (4000, 4000)))
    np.testing.assert_array_equal(np.unique(parent, return_inverse=True)[1], labels)


T = np.arange(32)
X = (T + 1) / 40
EXPRESSIONS = {
    **{
        f"{name}f(x)": getattr(np, name)(X)
        for name in ("exp", "log", "log2", "sin", "cos", "tan", "tanh", "cbrt")
    },
    "atan2f(x, 2) + acos(x) + powf(x, 2.5f) + pow(x, 2)": np.arctan2(X, 2) + np.arccos(X) + X**2.5 + X**2,
    "rsqrtf(x) + __expf(x) + __saturatef(2 * x)": X**-0.5 + np.exp(X) + np.minimum(2 * X, 1),
    "roundf(t + 0.5f) + ceilf(x) + fmodf(t, 5) + fminf(t, 9)": T + 2 + T % 5 + np.minimum(T, 9),
    "__float2int_rn(t + 0.5f) + isnan(sqrtf(t - 9))": np.rint(T + 0.5) + (T < 9),
    "__dp4a(0x01FF0200 + t, 0x04030201, 10)": 10 + T + 4 - 3 + 4,
    "__dp4a(0x01FF0200u + t, 0x04030201u, 10u)": 10 + T + 4 + 765 + 4,
    "__dp4a(make_char4(t, -1, 0, 0), make_char4(-2, 3, 0, 0), 0)": -2 * T - 3,
    "__byte_perm(0x33221100, 0x77665544, 0x0070 + t % 8)": 0x7700 + 0x11 * (T % 8),
    "__funnelshift_r(0x100, 1, t + 32) == unsigned(0x100000100ull >> t)": T >= 0,
    "__funnelshift_l(0x80000000, 0, t)": (1 << T) >> 1,
    "__brev(1u << t) == 1u << (31 - t)": T >= 0,
    "__shfl_sync(~0u, t, 9, 8)": T // 8 * 8 + 1,
    "__shfl_up_sync(~0u, t, 3, 8)": np.where(T % 8 >= 3, T - 3, T),
    "__shfl_down_sync(~0u, t, 3, 16)": np.where(T % 16 < 13, T + 3, T),
    "__shfl_xor_sync(~0u, t, 8, 8)": T % 8 + T // 16 * 16,
    "__shfl_xor_sync(t < 16 ? 0xffff : 0xffff0000, t, 3)": T ^ 3,
    "t % 2 ? __ballot_sync(0xaaaaaaaa, t < 8) : 0": T % 2 * 0xAA,
    "__any_sync(~0u, t == 3) + 2 * __all_sync(~0u, t < 31) + 4 * __syncthreads_and(t < 32)": 0 * T + 5,
    "__match_any_sync(~0u, (long long)(t / 4) << 40) >> t / 4 * 4": 0 * T + 15,
    "t < 5 ? __activemask() >> t & 1 : 1": 0 * T + 1,
    "sizeof(float3) + 100 * alignof(uchar4) + 10000 * alignof(double2)": 0 * T + 160412,
}


def test_built_in_functions(run):
    rows = "".join(f"  out[{32 * row} + t] = {text};\n" for row, text in enumerate(EXPRESSIONS))
    head = "int t = threadIdx.y * 8 + threadIdx.x; float x = (t + 1) / 40.0f;"
    out = np.zeros((len(EXPRESSIONS), 32))
    run(f"__global__ void all(double* out) {{\n{head}\n{rows}}}", out, threads=(8, 4))
    for found, (text, expected) in zip(out, EXPRESSIONS.items(), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, err_msg=text)


def test_printf_is_in_order_and_variables_start_afresh(emulator, capsys):
    source = r"""__device__ int calls = 7;
    __global__ void hello() {
      printf("%s %d.%d %.1f\n", "é", blockIdx.x, threadIdx.x, 0.5f * calls);
      __syncthreads();
      if (gridDim.x == 1 && threadIdx.x == 0) calls++;
    }"""
    for blocks in (1, 2):
        lab.run_cuda(source, threads=2, blocks=blocks, emulator=True)
    assert capsys.readouterr().out.splitlines() == [f"é {who} 3.5" for who in (0.0, 0.1, 0.0, 0.1, 1.0, 1.1)]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("__global__ void k() { __shared__ int a[100] = {0}; }", "initializer not allowed for __shared__"),
        ("__constant__ int c; __global__ void k() { c = 1; }", "error"),
        (
            '__global__ void k() { __shared__ int a[13000]; a[threadIdx.x] = 1; printf("%d", a[9]); }',
            "too much",
        ),
    ],
)
def test_what_nvrtc_rejects_is_rejected_in_its_words(emulator, compiler, source, words):
    with pytest.raises(KernelFault, match=f"(?s)sm_75.*{words}"):
        lab.run_cuda(source, threads=1, emulator=True)


@pytest.mark.parametrize("declaration", ["int a[100] = {0}", "int a{1}", "float a[2]{}", "int a, b = 0"])
def test_shared_memory_takes_no_initial_value_without_nvrtc_either(emulator, monkeypatch, declaration):
    def absent(*_):
        raise BackendUnavailable("NVRTC is not installed.")

    monkeypatch.setattr(nvrtc, "compile_cubin", absent)
    with pytest.raises(KernelFault, match=r"(?s)kernel.cu:2:.*__shared__ variables.*Let threads write it"):
        lab.run_cuda(f"__global__ void k() {{\n  __shared__ {declaration};\n}}", threads=1, emulator=True)


def test_a_gpu_finds_kernels_by_their_plain_names(compiler):
    source = "template <int N> __global__ void a(int* p) { *p = N; } __device__ auto used = a<2>;"
    compiled = compiler.compile_cubin(
        source + '__global__ void ab(float) {} extern "C" __global__ void b() {}', 75
    )
    assert [compiled.symbol(name) for name in ("a<2>", "ab", "b")] == ["_Z1aILi2EEvPi", "_Z2abf", "b"]


# Each is the message, the mistake, and the fix that the message offers.
MISTAKES = {
    "one_word": (
        r"race in global memory: one thread writes out\[39\].* Let one thread store it(?!.*atomic)",
        "out[39] = 1;",
        "if (threadIdx.x == 0) out[39] = 1;",
    ),
    "lost_update": (
        r"race .* updates out\[2\].* use an atomic(?!.*syncthreads)",
        "out[2] += t;",
        "atomicAdd(&out[2], t);",
    ),
    "read_before_the_write": (
        r"race in shared memory: .* grid\[\d\]\[\d\].* __syncthreads\(\) is missing",
        "grid[t / 8][t % 8] = t;\n out[t] = grid[t % 8][t / 8];",
        "grid[t / 8][t % 8] = t; __syncthreads(); out[t] = grid[t % 8][t / 8];",
    ),
    "one_writes_and_all_read": (
        r"race in shared memory: one thread \w+ flag, ",
        "if (t == 5) flag = 1;\n out[t] = flag;",
        "if (t == 5) flag = 1; __syncthreads(); out[t] = flag;",
    ),
    "scan_in_place": (
        r"race .* out\[\d+\].* Read into a local variable(?!.*atomic)",
        "if (t) out[t] += out[t - 1];",
        "int v = t ? out[t - 1] : 0; __syncthreads(); out[t] += v;",
    ),
    "warp_in_step": (
        r"race in shared memory: .* use __syncwarp\(\)",
        "volatile int* v = grid[0]; if (t < 32) { v[t] = t;\n out[t] = v[t ^ 1]; }",
        "volatile int* v = grid[0]; if (t < 32) { v[t] = t; __syncwarp(); out[t] = v[t ^ 1]; }",
    ),
    "syncwarp_across_warps": (
        r"race in shared memory: .* __syncthreads\(\) is missing between the two\.\n",
        "int* v = grid[0]; v[t] = t; __syncwarp();\n out[t] = v[63 - t];",
        "int* v = grid[0]; v[t] = t; __syncthreads(); out[t] = v[63 - t];",
    ),
    "syncwarp_of_half": (
        "race in shared memory",
        "int* v = grid[0]; v[t] = t; __syncwarp(t % 32 < 16 ? 0xffff : 0xffff0000);\n out[t] = v[t ^ 16];",
        "int* v = grid[0]; v[t] = t; __syncwarp(t % 32 < 16 ? 0xffff : 0xffff0000); out[t] = v[t ^ 8];",
    ),
    "never_written": (
        r"uninitialised read in shared memory: nothing has written grid\[4\]\[7\]",
        "if (t != 39) grid[t / 8][t % 8] = t; __syncthreads(); out[t] = grid[t / 8][t % 8];",
        "grid[t / 8][t % 8] = t; __syncthreads(); out[t] = grid[t / 8][t % 8];",
    ),
    "past_a_row": (
        r"index 8 is outside grid\[8\]\[8\]",
        "if (t < 9) grid[0][t] = 0;",
        "if (t < 8) grid[0][t] = 0;",
    ),
    "past_the_end": (r"out\[64\], outside out\[0\] to out\[63\]", "out[t + 1] = 0;", "out[t] = 0;"),
    "device_variable": (
        "race in global memory: .* updates counter, ",
        "counter++;",
        "atomicAdd(&counter, 1);",
    ),
    "assertion": ("failed assertion: t < 63", "assert(t < 63);", "assert(t < 64);"),
}
MISTAKES_SOURCE = "__device__ int counter;\n" + "".join(
    f"""__global__ void {name}(int* out, int is_mended) {{
      __shared__ int grid[8][8], flag;
      const int t = threadIdx.x;
      if (is_mended) {{ {mended} return; }}
      {mistake}
    }}\n"""
    for name, (_, mistake, mended) in MISTAKES.items()
)


@pytest.mark.parametrize("name", MISTAKES)
def test_a_fault_names_the_element_and_a_fix_that_works(emulator, name):
    for seed in range(3):
        device = open_emulator(seed)
        kernel = device.load(MISTAKES_SOURCE, dict.fromkeys(MISTAKES, 0))[name]
        stream, out = device.stream(), device.allocate(256)
        stream.zero(out.address, 256)
        stream.launch(kernel, 1, 64, [np.uint64(out.address), np.int32(True)])
        stream.wait()
        stream.launch(kernel, 1, 64, [np.uint64(out.address), np.int32(False)])
        with pytest.raises(KernelFault, match=MISTAKES[name][0]):
            stream.wait()


def test_numpy_s_default_types_are_not_read_as_narrower_ones(run):
    source = """__global__ void k(const unsigned long long* n, float* out) {
      out[0] = norm3df(1, 2, 2) + sinpif(0.5f) + cospif(1) + __mul24(-2, n[0]);
      out[0] += __umul24(5, umin(2, umax(3, 4)));
      out[1] = __fdiv_rn(__fsub_rn(__int2float_rn(7), 1), __frcp_rn(2));
    }"""
    with pytest.raises(KernelFault, match=r"`float\* out` is float64"):
        run(source, np.array([3]), np.zeros(2), threads=1)
    run(source, np.array([3]), out := np.zeros(2, np.float32), threads=1)
    assert out == pytest.approx([7, 12])


def run_body(body, **launch):
    head = "__global__ void k(int* out) {\n__shared__ int flag; const int t = threadIdx.x;\n"
    lab.run_cuda(f"{head}{body}\n}}", out := np.zeros(64, np.int32), threads=64, emulator=True, **launch)
    return out


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("atomicAdd(&flag, 1); __syncthreads(); out[t] = flag;", "nothing has written flag"),
        ("if (t == 0) flag = 0; __syncthreads(); flag += t; out[t] = flag;", "updates flag"),
        ("flag = 0; if (out[t]) flag = 1; __syncthreads(); out[t] = flag;", "race in shared"),
        ("__shared__ int a[32]; a[t] = t; out[t] = 2 * a[t];", r"outside a\[32\]"),
        ("if (t < 32) { int v = out[63]; if (t == 0) out[63] = v + 1; out[t] = v; }", "race in global"),
        ("out[t] = 7 / out[t];", "division by zero"),
        ("if (t == 5) out[0] = 1; else while (!out[0]);", "race in global"),
        ("extern __shared__ float4 room[]; room[t].y = 0;", r"room\[\d+\], which was given 0 bytes"),
        ('printf("%d %s", t);', "printf has fewer values"),
    ],
)
def test_what_an_optimiser_would_hide_is_caught(emulator, body, message):
    with pytest.raises(KernelFault, match=message):
        run_body(body)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("while (atomicCAS(out, 0, 1)); atomicAdd(out + 1, 1); atomicExch(out, 0);", [0, 64]),
        ("if (t == 31) atomicExch(out, 1); else while (!*(volatile int*)out);", [1, 0]),
        ("if (t % 32 < 2) out[t] = __ballot_sync(~0u, 1);", [3, 3]),
        ("out[t] = t; if (t % 2) { __syncwarp(); out[t] = out[t - 1] + 5; } else __syncwarp();", [0, 5]),
        ("int4 own[2] = {{1, 2, 3, 4}, {5, 6, 7, 8}}; int4 one = own[t % 2]; out[t] = one.w;", [4, 8]),
        ("static const short table[] = {7, -9}; out[t] = table[t % 2];", [7, -9]),
        ("int big[99] = {}; big[t] = 4; out[t] = big[1];", [0, 4]),
        ("switch (t) { case 0: out[t] = 3; break; case 1: goto end; } out[t]++; end:;", [4, 0]),
        ("int n = t; if (t) goto in; while (n < 6) { n *= 2; in: n++; } out[t] = n;", [7, 11]),
        ("struct __attribute__((packed)) P { char c; int i; } p{1, t + 8}; out[t] = p.i;", [8, 9]),
        ("bool b[2] = {true, t > 0}; dim3 d = threadIdx; out[t] = b[1] + d.x + lroundf(t - 0.5f);", [-1, 3]),
    ],
)
def test_threads_wait_for_each_other_and_unusual_code_runs(emulator, body, expected):
    assert run_body(body)[:2].tolist() == expected


def test_printf_has_c_s_conversions(emulator, capsys):
    values = '-1, -1, 255, 1LL << 40, 7, 65, 2.5f, 1e-7, 6, 3, "ab"'
    run_body(f'if (!t) printf("%d %u %#x %lld %03d %c %+.2f %g %*d%% %-3s|", {values});')
    assert capsys.readouterr().out == "-1 4294967295 0xff 1099511627776 007 A +2.50 1e-07      3% ab |"

"""Checks refuse cheats, as `MISTAKES` shows. They must still pass other good answers than the worked one."""

import pytest

from gpuvision.lab.exercises import CORRECT
from notebooks.checks import lesson_01, lesson_03, lesson_06, lesson_15, lesson_16

GRID_STRIDE = """__global__ void differences(const unsigned char* row, int* rise) {
  for (int x = blockIdx.x * blockDim.x + threadIdx.x; x < 100; x += blockDim.x * gridDim.x) {
    rise[x] = 0;
    if (x > 0) rise[x] = row[x] - row[x - 1];
  }
}"""
LAST_LANE_STORES = """__global__ void pack(const unsigned char* pixels, int level, unsigned* words) {
  bool is_bright = false;
  if (pixels[threadIdx.x] > level) is_bright = true;
  unsigned word = __ballot_sync(0xffffffff, is_bright);
  if ((threadIdx.x & 31) == 31) words[threadIdx.x >> 5] = word;
}"""
ONE_ATOMIC_A_WARP = """__global__ void count_bright(const unsigned char* frames, int level, int* counts) {
  int mine = 0;
  for (int i = threadIdx.x; i < 10000; i += blockDim.x) if (frames[10000 * blockIdx.x + i] > level) mine++;
  for (int gap = 16; gap > 0; gap /= 2) mine += __shfl_down_sync(0xffffffff, mine, gap);
  if (threadIdx.x % 32 == 0) atomicAdd(counts + blockIdx.x, mine);
}"""
WIDE_LOADS = """__global__ void subtract(const float* patch, float* out) {
  float4 four = ((const float4*)patch)[threadIdx.x];
  ((float4*)out)[threadIdx.x] = make_float4(four.x - 10, four.y - 10, four.z - 10, four.w - 10);
}"""
SKEWED_TILE = """__global__ void transpose(const float* patch, float* out) {
  __shared__ float tile[32][32];
  int x = threadIdx.x, y = threadIdx.y;
  tile[y][(x + y) % 32] = patch[32 * y + x];
  __syncthreads();
  out[32 * y + x] = tile[x][(x + y) % 32];
}"""
SWAP_IF_BRIGHTER = """__global__ void brightest(const float* patch, float* out) {
  __shared__ float best[1024];
  int t = threadIdx.x;
  best[t] = patch[t];
  for (int left = 1024; left > 1; left /= 2) {
    __syncthreads();
    if (t < left / 2 && best[left - 1 - t] > best[t]) best[t] = best[left - 1 - t];
  }
  if (t == 0) out[0] = best[0];
}"""
DOWN_THEN_ACROSS = """
__global__ void blur(const unsigned char* frame, unsigned char* out, int height, int width) {
  __shared__ unsigned char tile[36][36];
  __shared__ int down[32][36];
  int top = 32 * blockIdx.y, left = 32 * blockIdx.x, y = threadIdx.y, x = threadIdx.x, total = 0;
  for (int i = y; i < 36; i += 32)
    for (int j = x; j < 36; j += 32)
      tile[i][j] = frame[width * min(max(top + i - 2, 0), height - 1) + min(max(left + j - 2, 0), width - 1)];
  __syncthreads();
  for (int j = x; j < 36; j += 32) {
    down[y][j] = 0;
    for (int dy = 0; dy < 5; dy++) down[y][j] += tile[y + dy][j];
  }
  __syncthreads();
  for (int dx = 0; dx < 5; dx++) total += down[y][x + dx];
  if (top + y < height && left + x < width) out[width * (top + y) + left + x] = (total + 12) / 25;
}"""
KERNELS = {
    lesson_01.differences: GRID_STRIDE,
    lesson_03.pack: LAST_LANE_STORES,
    lesson_06.count_bright: ONE_ATOMIC_A_WARP,
    lesson_15.subtract: WIDE_LOADS,
    lesson_15.transpose: SKEWED_TILE,
    lesson_15.brightest: SWAP_IF_BRIGHTER,
    lesson_16.tiled: DOWN_THEN_ACROSS,
}


@pytest.mark.parametrize("check", KERNELS, ids=lambda check: check.__name__)
def test_another_good_kernel_passes(emulator, capsys, check):
    check(KERNELS[check])
    assert capsys.readouterr().out.endswith(f"{CORRECT}\n")


@pytest.mark.parametrize(
    "lasts", [lambda word: (word ^ word >> 1) & word & 0xFFFFFFFF, lambda word: word - (word & word // 2)]
)
def test_other_operations_on_a_whole_word_pass(capsys, lasts):
    lesson_03.lasts(lasts)
    assert capsys.readouterr().out == f"{CORRECT}\n"

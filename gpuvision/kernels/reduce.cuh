// Combining one value from each thread of a block: totals, and the best of them.
//
// Each works in two steps. A warp combines its 32 values in registers, by shuffles. Then the warps' results
// meet in shared memory. Every thread must call, and there must be a barrier before the next call.

constexpr unsigned WHOLE_WARP = 0xffffffffu;

// A candidate of argmin or argmax. `at` is -1 if the thread saw none.
template <class T>
struct Found {
  T value;
  int at;
};

template <class T>
__device__ __forceinline__ T from_lane_xor(T mine, int distance) {
  return __shfl_xor_sync(WHOLE_WARP, mine, distance);
}

template <class T>
__device__ __forceinline__ Found<T> from_lane_xor(Found<T> mine, int distance) {
  return {from_lane_xor(mine.value, distance), from_lane_xor(mine.at, distance)};
}

// Where the warps' results meet: room for 32 of any type here.
__device__ __forceinline__ void* meeting_place() {
  __shared__ i64 words[64];
  return words;
}

// Every lane gets the result. `combine` must not care about order, which rules out adding floats.
template <class T, class Combine>
__device__ __forceinline__ T warp_reduce(T mine, Combine combine) {
  for (int distance = 16; distance > 0; distance /= 2) mine = combine(mine, from_lane_xor(mine, distance));
  return mine;
}

// Thread 0 gets the result.
template <class T, class Combine>
__device__ T block_reduce(T mine, Combine combine) {
  T* of_warp = (T*)meeting_place();
  mine = warp_reduce(mine, combine);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = mine;
  __syncthreads();  // wait for every warp's result
  if (threadIdx.x == 0)
    for (int warp = 1; warp < blockDim.x / 32; warp++) mine = combine(mine, of_warp[warp]);
  return mine;
}

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const { return a + b; }
};

struct Min {
  template <class T>
  __device__ T operator()(T a, T b) const { return min(a, b); }
};

struct Max {
  template <class T>
  __device__ T operator()(T a, T b) const { return max(a, b); }
};

// The greatest or the least value, and where it is. Ties go to the first position.
struct Better {
  bool is_greater;
  template <class T>
  __device__ Found<T> operator()(Found<T> a, Found<T> b) const {
    if (a.at < 0 || b.at < 0) return a.at < 0 ? b : a;
    if (a.value == b.value) return a.at < b.at ? a : b;
    return (a.value > b.value) == is_greater ? a : b;
  }
};

// The second launch of a search across the grid.
template <class T, class Position>
__device__ void best_of_blocks(const T* values, const int* positions, int blocks, bool is_greater, Position* found) {
  const Better better{is_greater};
  Found<decltype(+values[0])> mine{0, -1};
  for (int block = threadIdx.x; block < blocks; block += blockDim.x) mine = better(mine, {values[block], positions[block]});
  mine = block_reduce(mine, better);
  if (threadIdx.x == 0) *found = mine.at;
}

// Shares images out among all threads, 16 bytes of each at a time, and calls visit(n, each image's pixel n).
// A thread meets its pixels in order. Frames of an odd size are not all aligned, and those go one by one.
template <class Visit, class... T>
__device__ __forceinline__ void each_pixel(int count, Visit visit, const T*... images) {
  constexpr int PER_LOAD = 16 / (sizeof(T) | ...);  // they are all as wide
  const int groups = ((u64)images | ...) % 16 == 0 ? count / PER_LOAD : 0;
  for (int group = first_element(); group < groups; group += element_stride()) {
    auto visit_all = [&](auto... loaded) {
#pragma unroll
      for (int k = 0; k < PER_LOAD; k++) visit(group * PER_LOAD + k, loaded[k]...);
    };
    visit_all(load_group<PER_LOAD>(images + group * PER_LOAD)...);
  }
  for (int n = groups * PER_LOAD + first_element(); n < count; n += element_stride()) visit(n, images[n]...);
}

// For ReduceBy, where all threads whose elements fall in one bin compete.
__device__ __forceinline__ void atomic_sum(int* total, int term) { atomicAdd(total, term); }
__device__ __forceinline__ void atomic_sum(i64* total, i64 term) { atomicAdd((u64*)total, (u64)term); }
template <class T>
__device__ __forceinline__ void atomic_min(T* least, T term) { atomicMin(least, term); }
template <class T>
__device__ __forceinline__ void atomic_max(T* greatest, T term) { atomicMax(greatest, term); }

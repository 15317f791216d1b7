// Running sums of whole numbers, by a warp and by a block. They also give a table's rows their numbers.
//
//   items     1 0 | 2 1 | 0 0 | 3 1      each thread adds up its own share,
//   totals     1     3     0     4       the block scans those totals,
//   before     0     1     4     4       and each thread goes through its share again, from there
//
// As in reduce.cuh, every thread must call, and there must be a barrier before the next call.

// The sum of `mine` over the lanes up to this one, by Hillis and Steele's doubling.
template <class T>
__device__ __forceinline__ T sum_up_to_lane(T mine) {
  for (int distance = 1; distance < 32; distance *= 2) {
    const T earlier = __shfl_up_sync(WHOLE_WARP, mine, distance);
    if (threadIdx.x % 32 >= distance) mine += earlier;
  }
  return mine;
}

// One warp, whose threads read neighbours, calls store(i, before + term(first) + ... + term(i)).
template <class T, class Term, class Store>
__device__ void warp_scan(int first, int end, T before, Term term, Store store) {
  for (; first < end; first += 32) {
    const int i = first + threadIdx.x % 32;
    const T sum = sum_up_to_lane<T>(i < end ? term(i) : 0);
    if (i < end) store(i, before + sum);
    before += __shfl_sync(WHOLE_WARP, sum, 31);
  }
}

// The sum of `mine` over the threads before this one. `total` gets the sum over all of them.
template <class T>
__device__ T block_scan(T mine, T& total) {
  T* of_warp = (T*)meeting_place();
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const T sum = sum_up_to_lane(mine);
  if (lane == 31) of_warp[warp] = sum;
  __syncthreads();  // wait for every warp's sum
  const T warps = sum_up_to_lane<T>(lane < blockDim.x / 32 ? of_warp[lane] : 0);
  total = __shfl_sync(WHOLE_WARP, warps, 31);
  return __shfl_sync(WHOLE_WARP, warps, warp) - of_warp[warp] + (sum - mine);
}

// A thread's share of [0, count), in one piece. Shares are in thread order, so a scan keeps raster order.
struct Share {
  int first, end;
  __device__ explicit Share(int count) {
    const int each = (count + element_stride() - 1) / element_stride();
    first = min(each * first_element(), count);
    end = min(first + each, count);
  }
  template <class T, class Term>
  __device__ T sum(Term term) const {
    T total = 0;
    for (int i = first; i < end; i++) total += term(i);
    return total;
  }
};

// For the block's items, calls visit(i, before + the earlier terms), which returns that plus term(i).
// Returns the sum of the block's terms.
template <class T, class Term, class Visit>
__device__ T scan_shares(int count, T before, Term term, Visit visit) {
  const Share share(count);
  T total;
  before += block_scan(share.sum<T>(term), total);
  for (int i = share.first; i < share.end; i++) before = visit(i, before);
  return total;
}

// One block calls store(i, term(0) + ... + term(i)).
template <class T, class Term, class Store>
__device__ void scan_one_line(int count, Term term, Store store) {
  scan_shares<T>(count, 0, term, [&](int i, T sum) {
    store(i, sum += term(i));
    return sum;
  });
}

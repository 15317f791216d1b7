// Select: from a mask to its true positions, in raster order.
//
//   pack      one bit a pixel      1 0 1 1 | 0 0 0 0 | 0 1 1 0
//   count     a total a share         3         0         2
//   list      from its first row      0         3         3         the totals of the shares before it
//
// One block does all three. Across the grid each is a launch, since blocks cannot wait for each other.

// A warp votes 32 elements into a word.
template <class IsTrue>
__device__ void pack_elements(IsTrue is_true, int count, unsigned* bits) {
  for (int first = first_element() / 32 * 32; first < count; first += element_stride()) {
    const int n = first + threadIdx.x % 32;
    const unsigned word = __ballot_sync(WHOLE_WARP, n < count && is_true(n));
    if (n == first) bits[first / 32] = word;
  }
}

// Tiles must not share a word, so each row of their mask starts a new one.
// A tile is up to 1024 pixels wide. Lane k keeps a row's word k, so that one store writes them all.
template <class IsTrue>
__device__ void pack_tile(IsTrue is_true, int width, int top, int bottom, int left, int right, unsigned* bits) {
  const int lane = threadIdx.x % 32;
  for (int y = top + threadIdx.x / 32; y < bottom; y += blockDim.x / 32) {
    unsigned mine = 0;
    for (int x = left; x < right; x += 32) {
      const unsigned word = __ballot_sync(WHOLE_WARP, x + lane < right && is_true(y, x + lane));
      if (x == left + 32 * lane) mine = word;
    }
    if (left + 32 * lane < right) bits[y * ((width + 31) / 32) + left / 32 + lane] = mine;
  }
}

// Item i stands for rows_of(i) rows of a table. This writes how many each block's shares have.
template <class RowsOf>
__device__ void count_rows(int items, RowsOf rows_of, int* totals) {
  const int rows = block_reduce(Share(items).sum<int>(rows_of), Sum());
  if (threadIdx.x == 0) totals[blockIdx.y] = rows;
}

// scan_shares across the grid, unless the table has more rows than there is room for.
// Then later launches skip the frame, and the host learns from `count` how much room to make.
template <class RowsOf, class Visit>
__device__ void number_rows(int items, RowsOf rows_of, const int* totals, int room, int* count, Visit visit) {
  int earlier = 0, all = 0;
  for (int block = threadIdx.x % 32; block < gridDim.y; block += 32) {  // each warp for itself, with no barrier
    const int rows = totals[block];
    earlier += block < blockIdx.y ? rows : 0;
    all += rows;
  }
  all = warp_reduce(all, Sum());
  if (first_element() == 0) *count = all;
  if (all <= room) scan_shares(items, warp_reduce(earlier, Sum()), rows_of, visit);
}

// Lists the set bits of word `w`, and returns the next free row. `pitch` is the bits in a row of the mask.
template <class Positions>
__device__ __forceinline__ int list_word(const unsigned* bits, int w, int width, int pitch, int row, Positions positions) {
  const int first = 32 * w - 32 * w / pitch * (pitch - width);
  for (unsigned set = bits[w]; set; set &= set - 1) positions[row++] = first + __ffs(set) - 1;
  return row;
}

// Counts and lists the true elements, in order, in one block.
template <class Positions>
__device__ void select_true(const unsigned* bits, int words, int* count, Positions positions) {
  auto list = [&](int w, int row) { return list_word(bits, w, 32, 32, row, positions); };
  const int total = scan_shares(words, 0, [&](int w) { return __popc(bits[w]); }, list);
  if (threadIdx.x == 0) *count = total;
}

// Counts the true elements in each block's share of the mask.
__device__ void count_true(const unsigned* bits, int words, int* totals) {
  count_rows(words, [&](int w) { return __popc(bits[w]); }, totals);
}

// Lists the positions of the true elements, in order.
__device__ void list_true(const unsigned* bits, int words, int width, int pitch, const int* totals, int room,
                          int* count, int* positions) {
  auto list = [&](int w, int row) { return list_word(bits, w, width, pitch, row, positions); };
  number_rows(words, [&](int w) { return __popc(bits[w]); }, totals, room, count, list);
}

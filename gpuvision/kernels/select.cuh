// Select across the grid: from a mask to its true positions, in raster order, in three launches.
//
//   pack      one bit a pixel      1 0 1 1 | 0 0 0 0 | 0 1 1 0      each row starts a new word
//   count     a total a block         3         0         2
//   list      from its first row      0         3         3         the totals of the blocks before it
//
// Blocks cannot wait for each other, so the end of a launch is what makes every total ready.

// A warp votes 32 pixels into a word. `is_true` takes a pixel's number.
template <class IsTrue>
__device__ void pack_rows(IsTrue is_true, int rows, int width, unsigned* bits) {
  const int across = (width + 31) / 32;
  for (int w = first_element() / 32; w < rows * across; w += element_stride() / 32) {
    const int x = w % across * 32 + threadIdx.x % 32;
    const unsigned word = __ballot_sync(WHOLE_WARP, x < width && is_true(w / across * width + x));
    if (threadIdx.x % 32 == 0) bits[w] = word;
  }
}

// The same for a tile up to 1024 pixels wide. Lane k keeps a row's word k, so that one store writes them all.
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

// A block's share of some items, in one piece. Shares are in block order, which keeps raster order.
struct BlockShare {
  int first, end;
  __device__ explicit BlockShare(int items) {
    const int each = ((items + gridDim.y - 1) / gridDim.y + 31) / 32 * 32;
    first = min(each * (int)blockIdx.y, items);
    end = min(first + each, items);
  }
};

// Item i stands for rows_of(i) rows of a table. This writes how many each block's share has.
template <class RowsOf>
__device__ void count_rows(int items, RowsOf rows_of, int* totals) {
  const BlockShare share(items);
  int mine = 0;
  for (int i = share.first + threadIdx.x; i < share.end; i += blockDim.x) mine += rows_of(i);
  mine = block_reduce(mine, Sum());
  if (threadIdx.x == 0) totals[blockIdx.y] = mine;
}

// Calls visit(i, its first row) for each item, unless the table has more rows than there is room for.
// Then later launches skip the frame, and the host learns from `count` how much room to make.
template <class RowsOf, class Visit>
__device__ void number_rows(int items, RowsOf rows_of, const int* totals, int room, int* count, Visit visit) {
  int earlier = 0, all = 0;
  for (int block = threadIdx.x; block < gridDim.y; block += blockDim.x) {
    const int rows = totals[block];
    earlier += block < blockIdx.y ? rows : 0;
    all += rows;
  }
  int row, total;
  block_scan(earlier, row);
  __syncthreads();  // wait until the scan's shared memory is free
  block_scan(all, total);
  if (blockIdx.y == 0 && threadIdx.x == 0) *count = total;
  if (total > room) return;

  const BlockShare share(items);
  for (int first = share.first; first < share.end; first += blockDim.x, row += total) {
    __syncthreads();  // wait until the scan's shared memory is free
    const int i = first + threadIdx.x;
    const int before = block_scan(i < share.end ? rows_of(i) : 0, total);
    if (i < share.end) visit(i, row + before);
  }
}

// Counts the true elements in each block's share of the mask.
__device__ void count_true(const unsigned* bits, int rows, int width, int* totals) {
  count_rows(rows * ((width + 31) / 32), [&](int w) { return __popc(bits[w]); }, totals);
}

// Lists the positions of the true elements, in order.
__device__ void list_true(const unsigned* bits, int rows, int width, const int* totals, int room, int* count,
                          int* positions) {
  const int across = (width + 31) / 32;
  auto rows_of = [&](int w) { return __popc(bits[w]); };
  number_rows(rows * across, rows_of, totals, room, count, [&](int w, int row) {
    for (unsigned set = bits[w]; set; set &= set - 1)
      positions[row++] = w / across * width + w % across * 32 + __ffs(set) - 1;
  });
}

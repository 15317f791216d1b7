// From runs to regions, by union-find with every run joining at once.
//
//   . # # . . # .      runs 0 and 1         parent: 0 0 0
//   . . # # # # .      run 2 touches both   region: 0 0 0
//
// A root is always its region's first run, so the answer does not depend on which thread wins a race,
// and regions come out in raster order. `region` holds the parents meanwhile, so there is no scratch.

template <class Parents>
__device__ int find_root(Parents parent, int run) {
  while (true) {
    const int above = *(volatile int*)&parent[run];  // other threads are relinking as we read
    const int further = *(volatile int*)&parent[above];
    if (above == further) return above;
    atomicMin(&parent[run], further);  // shorten the path; any thread passing through may do the same
    run = further;
  }
}

template <class Parents>
__device__ void join(Parents parent, int a, int b) {
  while (true) {
    a = find_root(parent, a);
    b = find_root(parent, b);
    if (a == b) return;
    const int later = max(a, b);
    if (atomicCAS(&parent[later], later, min(a, b)) == later) return;  // or another thread linked it first
  }
}

// Joins a run to those that it touches, `rows` rows above. `diagonal` is 1 if meeting at a corner counts.
template <class Start, class Stop, class Parents>
__device__ void join_upwards(Start start, Stop stop, int run, int rows, int width, int diagonal, Parents parent) {
  const int from = start[run] - rows * (width + 1) - diagonal;
  const int to = stop[run] - rows * (width + 1) + diagonal;
  int other = max((i64)run - (rows + 1LL) * (width / 2 + 1), 0LL);  // no row has more runs than that
  for (int end = run; other < end;) {  // bisect for the first run that reaches `from`
    const int middle = (other + end) / 2;
    if (stop[middle] > from) end = middle;
    else other = middle + 1;
  }
  for (; start[other] < to; other++) join(parent, run, other);
}

// A mask with several layers has `layer_rows` rows in each. Otherwise that is 0.
template <class Start, class Stop, class Parents>
__device__ void join_neighbours(Start start, Stop stop, int run, int width, int diagonal, int layer_rows,
                                Parents parent) {
  join_upwards(start, stop, run, 1, width, diagonal, parent);
  if (layer_rows)
    for (int rows = layer_rows - 1; rows <= layer_rows + 1; rows++)
      join_upwards(start, stop, run, rows, width, diagonal, parent);
}

// Joins the runs that touch, and numbers the regions, in one block that has a frame to itself.
template <class Start, class Stop, class Region>
__device__ void label_runs(Start start, Stop stop, int runs, int width, int diagonal, int layer_rows,
                           bool skips_empty, Region region, int* count) {
  if (skips_empty && runs == 0) {
    if (threadIdx.x == 0) *count = 0;
    return;
  }
  Region parent = region;
  for (int run = threadIdx.x; run < runs; run += blockDim.x) parent[run] = run;
  __syncthreads();  // wait until every run is its own region

  for (int run = threadIdx.x; run < runs; run += blockDim.x)
    join_neighbours(start, stop, run, width, diagonal, layer_rows, parent);
  __syncthreads();  // wait for all joins

  const Share share(runs);
  int roots = 0;
  for (int run = share.first; run < share.end; run++) {
    const int root = find_root(parent, run);
    atomicMin(&parent[run], root);  // threads that are still searching may shorten this path too
    roots += root == run;
  }
  int total;
  int number = block_scan(roots, total);  // its barrier also waits until every parent is a root
  if (threadIdx.x == 0) *count = total;

  for (int run = share.first; run < share.end; run++)
    if (parent[run] == run) parent[run] = ~number++;  // negative, to tell a number from a parent
  __syncthreads();  // wait for the roots' numbers
  for (int run = share.first; run < share.end; run++)
    if (parent[run] >= 0) region[run] = ~parent[parent[run]];
  __syncthreads();  // wait until nobody reads the roots
  for (int run = share.first; run < share.end; run++)
    if (parent[run] < 0) region[run] = ~parent[run];
}

// A run's ends are y * pitch + x. Most runs are short, so a warp takes four at once.
// Gives the pixels of each run its colour, eight neighbours at a time.
template <class Start, class Stop, class Colours, class T>
__device__ void paint_runs(Start start, Stop stop, Colours colours, int runs, int width, int pitch, T* image) {
  for (int run = first_row() / 8; run < runs; run += element_stride() / 8) {
    const int gaps = start[run] / pitch * (pitch - width), end = stop[run] - gaps;
    const T colour = colours[run];
    for (int pixel = start[run] - gaps + threadIdx.x % 8; pixel < end; pixel += 8) image[pixel] = colour;
  }
}

// Regions across the grid. The mask is in bits (runs.cuh), and each function here is one launch.
//
//   count_runs, list_runs         the runs, numbered in raster order as in select.cuh
//   join_all_runs                 union-find over the whole frame, one thread a run (label.cuh)
//   count_roots, number_roots     a region's first run is its root, so roots come in raster order too
//   name_runs, paint_pixels       each run takes its root's number, and if it is wanted, so does each pixel
//
// Joining runs and not pixels follows Hennequin and Lacassagne's HA4. Since runs are numbered before they are
// joined, a tile's edge is nothing special, and a snake through every tile takes no further pass.

// Counts the runs that start in each block's share of the mask.
__device__ void count_runs(const unsigned* bits, int height, int width, int pitch, int* totals) {
  const BitMask mask{bits, height, width, pitch};
  count_rows(mask.words(), [&](int w) { return __popc(mask.firsts(w)); }, totals);
}

// `runs_before` gets, for each word that has a pixel, how many runs begin in earlier words.
// Lists where each run starts and stops.
__device__ void list_runs(const unsigned* bits, int height, int width, int pitch, const int* totals, int room,
                          int* run_count, int* start, int* stop, int* parent, int* runs_before) {
  const BitMask mask{bits, height, width, pitch};
  auto rows_of = [&](int w) { return __popc(mask.firsts(w)); };
  number_rows(mask.words(), rows_of, totals, room, run_count, [&](int w, int run) {
    if (!bits[w]) return run;
    runs_before[w] = run;
    for (const int end = mask.list(w, run, start, stop); run < end; run++) parent[run] = run;
    return run;
  });
}

// Joins each run to those that it touches, by union-find.
__device__ void join_all_runs(const int* start, const int* stop, int runs, int width, int diagonal, int layer_rows,
                              int* parent) {
  for (int run = first_row(); run < runs; run += element_stride())
    join_neighbours(start, stop, run, width, diagonal, layer_rows, parent);
}

// Counts each block's roots: the runs that begin a region.
__device__ void count_roots(const int* parent, int runs, int* totals) {
  count_rows(runs, [&](int run) { return parent[run] == run; }, totals);
}

// Numbers the roots in raster order, which numbers the regions.
__device__ void number_roots(const int* parent, int runs, const int* totals, int room, int* count,
                             int* region) {
  auto is_root = [&](int run) { return parent[run] == run; };
  number_rows(runs, is_root, totals, room, count, [&](int run, int number) {
    if (is_root(run)) region[run] = number++;
    return number;
  });
}

// Gives each run the region of its root.
__device__ void name_runs(int* parent, int runs, int* region) {
  for (int run = first_row(); run < runs; run += element_stride()) {
    const int root = find_root(parent, run);
    if (root != run) region[run] = region[root];
  }
}

// Each lane looks at a word, and then the warp paints those words in turn, so that its stores lie together.
// Writes each pixel's region, or -1.
__device__ void paint_pixels(const unsigned* bits, int height, int width, int pitch, const int* runs_before,
                             const int* region, int* labels) {
  const BitMask mask{bits, height, width, pitch};
  const int lane = threadIdx.x % 32;
  for (int first = first_element() - lane; first < mask.words(); first += element_stride()) {
    const int w = first + lane;
    const unsigned word = w < mask.words() ? bits[w] : 0, begun = word ? mask.firsts(w) : 0;
    const int last_before = word ? runs_before[w] - 1 : 0;
#pragma unroll 8
    for (int k = 0; k < 32; k++) {
      const bool is_set = __shfl_sync(WHOLE_WARP, word, k) >> lane & 1;
      const int run = __shfl_sync(WHOLE_WARP, last_before, k) + __popc(__shfl_sync(WHOLE_WARP, begun, k) << (31 - lane));
      const unsigned bit = 32 * (first + k) + lane, y = bit / pitch, x = bit % pitch;
      if (y < height && x < width) labels[y * width + x] = is_set ? region[run] : -1;
    }
  }
}

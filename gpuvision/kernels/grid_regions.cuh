// Regions across the grid. The mask is in bits (runs.cuh), and each function here is one launch.
//
//   count_runs, list_runs         the runs, numbered in raster order as in select.cuh
//   join_all_runs                 union-find over the whole frame, one thread a run (label.cuh)
//   count_roots, number_roots     a region's first run is its root, so roots come in raster order too
//   name_runs                     each run takes its root's number
//
// Joining runs and not pixels follows Hennequin and Lacassagne's HA4. Since runs are numbered before they are
// joined, a tile's edge is nothing special, and a snake through every tile takes no further pass.

// Counts the runs that start in each block's share of the mask.
__device__ void count_runs(const unsigned* bits, int height, int width, int pitch, int* totals) {
  const BitMask mask{bits, height, width, pitch};
  count_rows(mask.words(), [&](int w) { return __popc(mask.firsts(w)); }, totals);
}

// Lists where each run starts and stops.
__device__ void list_runs(const unsigned* bits, int height, int width, int pitch, const int* totals, int room,
                          int* run_count, int* start, int* stop, int* parent) {
  const BitMask mask{bits, height, width, pitch};
  auto rows_of = [&](int w) { return __popc(mask.firsts(w)); };
  number_rows(mask.words(), rows_of, totals, room, run_count, [&](int w, int run) {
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

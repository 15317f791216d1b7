// Regions across the grid. Tiles have packed the mask into bits, and each function here is one launch.
//
//   count_runs, list_runs         the runs, numbered in raster order as in select.cuh
//   join_all_runs                 union-find over the whole frame, one thread a run (label.cuh)
//   count_roots, number_roots     a region's first run is its root, so roots come in raster order too
//   name_runs, paint_pixels       each run takes its root's number, and if it is wanted, so does each pixel
//
// Joining runs and not pixels follows Hennequin and Lacassagne's HA4. Since runs are numbered before they are
// joined, a tile's edge is nothing special, and a snake through every tile takes no further pass.

struct BitRows {
  const unsigned* bits;
  int across;  // words in a row
  __device__ BitRows(const unsigned* bits, int width) : bits(bits), across((width + 31) / 32) {}

  // The pixels of word w that begin a run, and those that end one.
  __device__ unsigned firsts(int w) const {
    const unsigned word = bits[w];
    return word & ~(word << 1 | (word & 1 && w % across > 0 ? bits[w - 1] >> 31 : 0));
  }
  __device__ unsigned lasts(int w) const {
    const unsigned word = bits[w];
    return word & ~(word >> 1 | (word >> 31 && w % across < across - 1 ? bits[w + 1] << 31 : 0));
  }
};

// Counts the runs that start in each block's share of the mask.
__device__ void count_runs(const unsigned* bits, int height, int width, int* totals) {
  const BitRows mask(bits, width);
  count_rows(height * mask.across, [&](int w) { return __popc(mask.firsts(w)); }, totals);
}

// `runs_before` gets, for each word that has a pixel, how many runs begin in earlier words.
// Lists where each run starts and stops.
__device__ void list_runs(const unsigned* bits, int height, int width, const int* totals, int room,
                          int* run_count, int* start, int* stop, int* parent, int* runs_before) {
  const BitRows mask(bits, width);
  auto rows_of = [&](int w) { return __popc(mask.firsts(w)); };
  number_rows(height * mask.across, rows_of, totals, room, run_count, [&](int w, int run) {
    if (!bits[w]) return;
    runs_before[w] = run;
    const unsigned firsts = mask.firsts(w);
    const int position = w / mask.across * (width + 1) + w % mask.across * 32;
    int ending = run - (bits[w] & ~firsts & 1);  // a run may reach in from the word before
    for (unsigned set = mask.lasts(w); set; set &= set - 1) stop[ending++] = position + __ffs(set);
    for (unsigned set = firsts; set; set &= set - 1, run++) {
      start[run] = position + __ffs(set) - 1;
      parent[run] = run;
    }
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
    if (is_root(run)) region[run] = number;
  });
}

// Gives each run the region of its root.
__device__ void name_runs(int* parent, int runs, int* region) {
  for (int run = first_row(); run < runs; run += element_stride()) {
    const int root = find_root(parent, run);
    if (root != run) region[run] = region[root];
  }
}

// Writes each pixel's region, or -1, a pixel a thread.
__device__ void paint_pixels(const unsigned* bits, int height, int width, const int* runs_before,
                             const int* region, int* labels) {
  const BitRows mask(bits, width);
  for (int pixel = first_element(); pixel < height * width; pixel += element_stride()) {
    const int w = pixel / width * mask.across + pixel % width / 32, bit = pixel % width % 32;
    const bool is_set = bits[w] >> bit & 1;
    labels[pixel] = is_set ? region[runs_before[w] + __popc(mask.firsts(w) << (31 - bit)) - 1] : -1;
  }
}

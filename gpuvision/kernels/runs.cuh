// From an image to its runs: the stretches of a row in which (pixel > level) != invert.
//
//   pixels   . # # . . # | # # . . . .      two rows of six
//   bits     0 1 1 0 0 1   1 1 0 0 0 0      one bit a pixel, rows end to end, 32 to a word
//   runs     [1, 3) [5, 6) [7, 9)           a position is y * (width + 1) + x
//
// `bits` is scratch of (pixels + 31) / 32 words. One block does one frame.

// Thresholds to bits, one pixel a thread. A warp votes its 32 pixels into one word.
template <class T, class Level>
__device__ void pack_by_vote(const T* image, Level level, bool invert, int pixels, unsigned* bits) {
  for (int first = threadIdx.x / 32 * 32; first < pixels; first += blockDim.x) {
    const int pixel = first + threadIdx.x % 32;
    const unsigned word = __ballot_sync(WHOLE_WARP, pixel < pixels && (image[pixel] > level) != invert);
    if (pixel == first) bits[first / 32] = word;
  }
}

template <class T>
union SixteenBytes {
  uint4 raw;
  T pixels[16 / sizeof(T)];
};

// Frames of an odd size are not all aligned, and those go by vote.
// Thresholds to bits, one word a thread, from 16-byte loads.
template <class T, class Level>
__device__ void pack_by_wide_loads(const T* image, Level level, bool invert, int pixels, unsigned* bits) {
  constexpr int PER_LOAD = 16 / sizeof(T);
  const int whole_words = (u64)image % 16 == 0 ? pixels / 32 : 0;
  for (int w = threadIdx.x; w < whole_words; w += blockDim.x) {
    unsigned word = 0;
#pragma unroll
    for (int part = 0; part < 32; part += PER_LOAD) {
      SixteenBytes<T> loaded;
      loaded.raw = *(const uint4*)(image + 32 * w + part);
#pragma unroll
      for (int k = 0; k < PER_LOAD; k++) word |= unsigned(loaded.pixels[k] > level) << (part + k);
    }
    bits[w] = invert ? ~word : word;
  }
  pack_by_vote(image + 32 * whole_words, level, invert, pixels - 32 * whole_words, bits + whole_words);
}

// The bits of word `w` that are in column `x` of some row.
__device__ __forceinline__ unsigned in_column(int w, int x, int width) {
  unsigned found = 0;
  for (int bit = (x + width - 32 * w % width) % width; bit < 32; bit += width) found |= 1u << bit;
  return found;
}

// Each thread takes a share of the words. It counts the runs that start there, and a scan numbers them.
// Lists where each run of set bits starts and stops.
template <class Start, class Stop>
__device__ void find_runs(const unsigned* bits, int height, int width, int* run_count, Start start, Stop stop) {
  const int words = (height * width + 31) / 32;
  auto first_pixels = [&](int w) {
    const unsigned set_on_left = bits[w] << 1 | (w > 0 ? bits[w - 1] >> 31 : 0);
    return bits[w] & (~set_on_left | in_column(w, 0, width));
  };
  auto last_pixels = [&](int w) {
    const unsigned set_on_right = bits[w] >> 1 | (w + 1 < words ? bits[w + 1] << 31 : 0);
    return bits[w] & (~set_on_right | in_column(w, width - 1, width));
  };
  auto position = [&](int w, unsigned set) {
    const int pixel = 32 * w + __ffs(set) - 1;
    return pixel + pixel / width;
  };

  const Share share(words);
  int mine = 0;
  for (int w = share.first; w < share.end; w++)
    if (bits[w]) mine += __popc(first_pixels(w));
  int total;
  int started = block_scan(mine, total);
  if (threadIdx.x == 0) *run_count = total;

  for (int w = share.first; w < share.end; w++) {
    if (!bits[w]) continue;
    const unsigned firsts = first_pixels(w);
    int stopped = started - (bits[w] & ~firsts & 1);  // a run may reach in from the word before
    for (unsigned set = firsts; set; set &= set - 1) start[started++] = position(w, set);
    for (unsigned set = last_pixels(w); set; set &= set - 1) stop[stopped++] = position(w, set) + 1;
  }
}

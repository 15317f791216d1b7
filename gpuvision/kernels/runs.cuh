// From an image to its runs: the stretches of a row in which (pixel > level) != invert.
//
//   pixels   . # # . . # | # # . . . .      two rows of six
//   bits     0 1 1 0 0 1   1 1 0 0 0 0      one bit a pixel, rows end to end, 32 to a word
//   runs     [1, 3) [5, 6) [7, 9)           a position is y * (width + 1) + x
//
// `bits` is scratch of (pixels + 31) / 32 words. One block may pack a frame, or many.

// Thresholds to bits, one pixel a thread. A warp votes its 32 pixels into one word.
template <class T, class Level>
__device__ void pack_by_vote(const T* image, Level level, bool invert, int pixels, unsigned* bits) {
  pack_elements([&](int pixel) { return (image[pixel] > level) != invert; }, pixels, bits);
}

// Frames of an odd size are not all aligned, and those go by vote.
// Thresholds to bits, 16 bytes of pixels a thread. Neighbouring threads' bits make up a word.
template <class T, class Level>
__device__ void pack_by_wide_loads(const T* image, Level level, bool invert, int pixels, unsigned* bits) {
  constexpr int PER_LOAD = 16 / sizeof(T), PER_WORD = 32 / PER_LOAD;
  const int groups = (u64)image % 16 == 0 ? pixels / PER_LOAD / 32 * 32 : 0;  // for whole warps
  for (int group = first_element(); group < groups; group += element_stride()) {
    const auto loaded = load_group<PER_LOAD>(image + group * PER_LOAD);
    unsigned word = 0;
#pragma unroll
    for (int k = 0; k < PER_LOAD; k++) word |= loaded[k] > level ? 1u << k : 0;
    for (int lanes = 1; lanes < PER_WORD; lanes *= 2) word |= __shfl_down_sync(WHOLE_WARP, word, lanes) << (lanes * PER_LOAD);
    if (group % PER_WORD == 0) bits[group / PER_WORD] = invert ? ~word : word;
  }
  pack_by_vote(image + groups * PER_LOAD, level, invert, pixels - groups * PER_LOAD, bits + groups / PER_WORD);
}

// A packed mask. A row has `pitch` bits: its `width`, or from tiles whole words, whose spare bits are 0.
struct BitMask {
  const unsigned* bits;
  int height, width, pitch;
  __device__ int words() const { return (height * pitch + 31) / 32; }

  // The bits of word w that are in column x of some row.
  __device__ unsigned in_column(int w, int x) const {
    unsigned found = 0;
    for (int bit = (x + pitch - 32 * w % pitch) % pitch; bit < 32; bit += pitch) found |= 1u << bit;
    return found;
  }

  // The pixels of word w that begin a run, and those that end one.
  __device__ unsigned firsts(int w) const {
    const unsigned word = bits[w];
    return word ? word & (~(word << 1 | (w > 0 ? bits[w - 1] >> 31 : 0)) | in_column(w, 0)) : 0;
  }
  __device__ unsigned lasts(int w) const {
    const unsigned word = bits[w];
    return word & (~(word >> 1 | (w + 1 < words() ? bits[w + 1] << 31 : 0)) | in_column(w, pitch - 1));
  }

  // Lists the ends that lie in word w, before which `run` runs have begun. Returns how many then have.
  template <class Start, class Stop>
  __device__ int list(int w, int run, Start start, Stop stop) const {
    if (!bits[w]) return run;
    auto position = [&](unsigned set) {
      const int bit = 32 * w + __ffs(set) - 1;
      return bit + bit / pitch * (width + 1 - pitch);
    };
    const unsigned begun = firsts(w);
    int ending = run - (bits[w] & ~begun & 1);  // a run may reach in from the word before
    for (unsigned set = lasts(w); set; set &= set - 1) stop[ending++] = position(set) + 1;
    for (unsigned set = begun; set; set &= set - 1) start[run++] = position(set);
    return run;
  }
};

// Each thread takes a share of the words. It counts the runs that start there, and a scan numbers them.
// Lists where each run of set bits starts and stops.
template <class Start, class Stop>
__device__ void find_runs(const unsigned* bits, int height, int width, int* run_count, Start start, Stop stop) {
  const BitMask mask{bits, height, width, width};
  auto list = [&](int w, int run) { return mask.list(w, run, start, stop); };
  const int total = scan_shares(mask.words(), 0, [&](int w) { return __popc(mask.firsts(w)); }, list);
  if (threadIdx.x == 0) *run_count = total;
}

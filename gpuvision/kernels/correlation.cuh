// Sliding a small array of bytes over a tile: sums[y, x] = the total of image[y + j, x + i] * taps[j, i].
//
// One instruction multiplies four pixels by four taps. A thread owns a patch of 3 × 4 outputs, which all use each
// row of pixels that it loads, so 3 loads feed 48 multiplications. `correlation.py` is its twin.
//
// `taps` is cut into upright strips, one word wide and `height` + 2 words long. Zeros fill them out.

__device__ __forceinline__ unsigned dot_of_four(unsigned pixels, unsigned taps, unsigned total) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 610
  for (int bit = 0; bit < 32; bit += 8) total += (pixels >> bit & 255) * (taps >> bit & 255);
  return total;
#else
  return __dp4a(pixels, taps, total);
#endif
}

// `correlate` reads a little past the halo. That meets only taps of zero, but should not be left unwritten.
// Fills a tile's memory with zeros.
__device__ __forceinline__ void clear_tile(u8* storage, int bytes) {
  for (int n = threadIdx.x; n < bytes / 16; n += blockDim.x) ((uint4*)storage)[n] = {0, 0, 0, 0};
}

// Slides the taps over the tile, and sums the products at each place.
template <class Sums>
__device__ __forceinline__ void correlate(Tile<u8> image, int pitch, int corner, const u8* taps, int height,
                                          int strips, Sums sums, int sums_pitch, int top, int bottom, int left,
                                          int right, unsigned groups) {
  constexpr int ROWS = 3;
  for (unsigned n = threadIdx.x; n < max(bottom - top + ROWS - 1, 0) / ROWS * groups; n += blockDim.x) {
    const int y = top + n / groups * ROWS, x = (left / 4 + n % groups) * 4;
    if (x >= right) continue;
    unsigned totals[ROWS][4] = {};
#pragma unroll 1
    for (int strip = 0; strip < strips; strip++) {
      const unsigned* strip_taps = (const unsigned*)taps + strip * (height + ROWS - 1);
      const unsigned* words = (const unsigned*)&image[corner + y * pitch + x] + strip;
      unsigned above[ROWS] = {};  // the taps that each row of outputs sets against the pixels in hand
#pragma unroll 24
      for (int j = 0; j < height + ROWS - 1; j++) {
        for (int row = ROWS - 1; row > 0; row--) above[row] = above[row - 1];
        above[0] = strip_taps[j];
        // Shared memory serves only aligned words, so each column's four pixels are cut out of two.
        const unsigned first = words[j * (pitch / 4)], second = words[j * (pitch / 4) + 1];
        for (int column = 0; column < 4; column++) {
          const unsigned pixels = column ? __funnelshift_r(first, second, 8 * column) : first;
          for (int row = 0; row < ROWS; row++)
            totals[row][column] = dot_of_four(pixels, above[row], totals[row][column]);
        }
      }
    }
    for (int row = 0; row < ROWS; row++) {
      const unsigned* found = totals[row];
      if (y + row < bottom) store_group(&sums[(y + row) * sums_pitch + x], found[0], found[1], found[2], found[3]);
    }
  }
}

// Sliding a small array of bytes over a tile: sums[y, x] = the total of image[y + j, x + i] * taps[j, i].
//
// One instruction multiplies four pixels by four taps. A thread owns four outputs, one below another, and each
// word of pixels that it loads serves them all, so 3 loads feed 16 multiplications.
// `correlation.py` is its twin. Each row of `taps` is padded with zeros to `words` whole words.

__device__ __forceinline__ unsigned dot_of_four(unsigned pixels, unsigned taps, unsigned total) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 610
  for (int bit = 0; bit < 32; bit += 8) total += (pixels >> bit & 255) * (taps >> bit & 255);
  return total;
#else
  return __dp4a(pixels, taps, total);
#endif
}

// Shared memory serves only aligned words, so four pixels from anywhere are cut out of two.
__device__ __forceinline__ unsigned four_pixels(Tile<u8> image, int first) {
  const unsigned* words = (const unsigned*)image.storage + (first + image.shift) / 4;
  return __funnelshift_r(words[0], words[1], (first + image.shift) % 4 * 8);
}

// Slides the taps over the tile, and sums the products at each place.
template <class Sums>
__device__ void correlate(Tile<u8> image, int pitch, int corner, const u8* taps, int height, int words, Sums sums,
                          int sums_pitch, int top, int bottom, int left, int right) {
  constexpr int ROWS = 4;
  const int across = (right - left + 31) / 32, down = (bottom - top + ROWS - 1) / ROWS;
  for (int n = threadIdx.x / 32; n < max(across, 0) * down; n += blockDim.x / 32) {
    const int y = top + n / across * ROWS, x = left + n % across * 32 + threadIdx.x % 32;
    if (x >= right) continue;
    unsigned totals[ROWS] = {};
    for (int word = 0; word < words; word++) {
      unsigned above[ROWS] = {};  // the taps that each output sets against the row in hand
#pragma unroll 4
      for (int j = 0; j < height + min(ROWS, bottom - y) - 1; j++) {
        for (int row = ROWS - 1; row > 0; row--) above[row] = above[row - 1];
        above[0] = j < height ? ((const unsigned*)taps)[j * words + word] : 0;
        const unsigned pixels = four_pixels(image, corner + (y + j) * pitch + x + 4 * word);
        for (int row = 0; row < ROWS; row++) totals[row] = dot_of_four(pixels, above[row], totals[row]);
      }
    }
    for (int row = 0; row < ROWS; row++)
      if (y + row < bottom) sums[(y + row) * sums_pitch + x] = totals[row];
  }
}

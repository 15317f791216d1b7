// Tiles: a block copies a patch of an image to shared memory, with a halo round it, and works there.
//
//   . . . . . . . .
//   . h h h h h h .      # is the block's own pixels. h is the halo, which its filters also read,
//   . h # # # # h .      so each pixel is fetched about once, however many taps need it
//   . h h h h h h .
//
// A warp takes a row of the tile, and its threads neighbouring pixels, so no two need the same bank.

// Indexed as if it were the whole image: tile[y * pitch + x].
template <class T>
struct Tile {
  T* storage;
  int shift;
  __device__ __forceinline__ T& operator[](int i) const { return storage[i + shift]; }
};

// How far an element is past a multiple of 16 bytes, in elements.
template <class T>
__device__ __forceinline__ int misalignment(const T* image, int i) {
  return ((u64)image / sizeof(T) + i) % (16 / sizeof(T));
}

// A tile that is exactly as misaligned as its image, so that 16-byte copies work at any width.
// For that to hold on every row, its pitch differs from the image's width by a multiple of 16 bytes.
template <class T>
__device__ __forceinline__ Tile<T> tile_like(const T* image, T* storage, int shift) {
  return {storage, shift + misalignment(image, -shift)};
}

// Cuts each row of a box into aligned pieces of 16 bytes, one for each thread of a warp.
// `move(i, t, is_wide)` is between image[i] and tile[t]. A ragged end goes one element at a time,
// unless a wide move may overshoot it and stay within the first `may_overshoot` elements.
template <class T, class Move>
__device__ __forceinline__ void each_piece(const T* image, int width, int pitch, int top, int bottom, int left,
                                           int right, int may_overshoot, Move move) {
  constexpr int WIDE = 16 / sizeof(T);
  if (left >= right) return;
  for (int y = top + threadIdx.x / 32; y < bottom; y += blockDim.x / 32) {
    const int begin = y * width + left, end = y * width + right, to_tile = y * (pitch - width);
    for (int first = begin - misalignment(image, begin) + threadIdx.x % 32 * WIDE; first < end; first += 32 * WIDE) {
      const int from = max(first, begin), to = min(first + WIDE, end);
      if (to - from == WIDE || (first >= 0 && first + WIDE <= may_overshoot)) move(first, first + to_tile, true);
      else for (int i = from; i < to; i++) move(i, i + to_tile, false);
    }
  }
}

// Copies a patch of an image into shared memory.
template <class T>
__device__ void load_tile(const T* image, int width, Tile<T> tile, int pitch, int top, int bottom, int left,
                          int right, int may_overshoot) {
  each_piece(image, width, pitch, top, bottom, left, right, may_overshoot, [&](int i, int t, bool is_wide) {
    if (is_wide) *(uint4*)&tile[t] = *(const uint4*)&image[i];
    else tile[t] = image[i];
  });
}

// Copies a finished patch from shared memory to its image.
template <class T>
__device__ void store_tile(T* image, int width, Tile<T> tile, int pitch, int top, int bottom, int left, int right) {
  each_piece(image, width, pitch, top, bottom, left, right, 0, [&](int i, int t, bool is_wide) {
    if (is_wide) *(uint4*)&image[i] = *(const uint4*)&tile[t];
    else image[i] = tile[t];
  });
}

// Tiles: a block copies a patch of an image to shared memory, with a halo round it, and works there.
//
//   . . . . . . . .
//   . h h h h h h .      # is the block's own pixels. h is the halo, which its filters also read,
//   . h # # # # h .      so each pixel is fetched about once, however many taps need it
//   . h h h h h h .
//
// A tile's rows start on multiples of 16 bytes, whatever the image's do, so threads can take them in groups.

// Indexed as if it were the whole image: tile[y * pitch + x].
template <class T>
struct Tile {
  T* storage;
  int shift;
  __device__ __forceinline__ T& operator[](int i) const { return storage[i + shift]; }
};

// A row is cut into `pieces` of `piece` pixels. A warp takes whole rows, so that no two fetch the same sector.
// Copies a patch between an image and a tile.
template <class To, class From>
__device__ __forceinline__ void copy_patch(To to, int to_pitch, From from, int from_pitch, int top, int bottom,
                                           int left, int right, int pieces, int piece) {
  const int sharing = pieces > 16 ? 32 : pieces > 8 ? 16 : pieces > 4 ? 8 : 4;  // the threads of a row
  const int bytes = piece * sizeof(to[0]), x = left + threadIdx.x % sharing * piece;
#pragma unroll 1
  for (int y = top + threadIdx.x / sharing; y < bottom; y += blockDim.x / sharing) {
#pragma unroll
    for (int step = 0; step < pieces * piece; step += sharing * piece) {
      if (x + step >= right) continue;
      void* target = &to[y * to_pitch + x] + step;
      const void* source = &from[y * from_pitch + x] + step;
      if (bytes == 16) *(uint4*)target = *(const uint4*)source;
      if (bytes == 8) *(uint2*)target = *(const uint2*)source;
      if (bytes == 4) *(unsigned*)target = *(const unsigned*)source;
      if (bytes == 2) *(u16*)target = *(const u16*)source;
      if (bytes == 1) *(u8*)target = *(const u8*)source;
    }
  }
}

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

// A row is cut into `pieces`, one for each thread, of `piece` pixels.
// Copies a patch between an image and a tile.
template <class To, class From>
__device__ __forceinline__ void copy_patch(To to, int to_pitch, From from, int from_pitch, int top, int bottom,
                                           int left, int right, unsigned pieces, unsigned piece) {
  const unsigned bytes = piece * sizeof(to[0]);
  for (unsigned n = threadIdx.x; n < max(bottom - top, 0) * pieces; n += blockDim.x) {
    const int y = top + n / pieces, x = left + n % pieces * piece;
    if (x >= right) continue;
    void* target = &to[y * to_pitch + x];
    const void* source = &from[y * from_pitch + x];
    if (bytes == 16) *(uint4*)target = *(const uint4*)source;
    if (bytes == 8) *(uint2*)target = *(const uint2*)source;
    if (bytes == 4) *(unsigned*)target = *(const unsigned*)source;
    if (bytes == 2) *(u16*)target = *(const u16*)source;
    if (bytes == 1) *(u8*)target = *(const u8*)source;
  }
}

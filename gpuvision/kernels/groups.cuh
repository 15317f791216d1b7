// Groups: a thread takes several neighbouring elements, and moves them by one load or store of up to 16 bytes.
// That saves instructions, and keeps more bytes on their way from memory at once.

template <int BYTES> struct Raw;
template <> struct Raw<2> { u16 bits; };
template <> struct Raw<4> { unsigned bits; };
template <> struct Raw<8> { uint2 bits; };
template <> struct Raw<16> { uint4 bits; };

template <class T, int LANES>
union Group {
  T lanes[LANES];
  unsigned words[(LANES * sizeof(T) + 3) / 4];
  Raw<LANES * sizeof(T)> raw;

  __device__ __forceinline__ auto operator[](int lane) const {
    // One instruction picks a byte from a word. The compiler would shift and then mask.
    if constexpr (sizeof(T) == 1 && LANES >= 4 && T(255) > 1) return int(__byte_perm(words[lane / 4], 0, 0x4440 + lane % 4));
    else return lanes[lane];
  }
};

// The address is a multiple of the group's size.
template <int LANES, class T>
__device__ __forceinline__ Group<T, LANES> load_group(const T* first) {
  Group<T, LANES> group;
  group.raw = *(const decltype(group.raw)*)first;
  return group;
}

template <class T, class... Lanes>
__device__ __forceinline__ void store_group(T* first, Lanes... lanes) {
  const Group<T, sizeof...(lanes)> group{{T(lanes)...}};
  *(decltype(group.raw)*)first = group.raw;
}

struct Box {
  int top, bottom, left, right;
};

// Shares out the pixels of `all` that are not in `middle`: first the whole rows, then the ends of the others.
template <class Visit>
__device__ __forceinline__ void each_at_the_edge(Box all, Box middle, int first, int stride, Visit visit) {
  const int height = all.bottom - all.top, width = all.right - all.left;
  const int rows = max(min(all.bottom, middle.bottom) - max(all.top, middle.top), 0);
  const int columns = max(min(all.right, middle.right) - max(all.left, middle.left), 0);
  if (height <= 0 || width <= 0) return;
  const int in_whole_rows = (height - rows) * width;
#pragma unroll 1  // a thread seldom has two
  for (int n = first; n < height * width - rows * columns; n += stride) {
    const bool is_beside = n >= in_whole_rows;
    const unsigned place = is_beside ? n - in_whole_rows : n, across = is_beside ? width - columns : width;
    int y = all.top + place / across, x = all.left + place % across;
    y += is_beside ? max(middle.top - all.top, 0) : y >= middle.top ? rows : 0;
    x += is_beside && x >= middle.left ? columns : 0;
    visit(y, x);
  }
}

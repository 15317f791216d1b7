// What every generated kernel uses: short type names, and the loop over a node's elements.

typedef unsigned char u8;
typedef signed char i8;
typedef unsigned short u16;
typedef short i16;
typedef long long i64;
typedef unsigned long long u64;

#define NOT_A_NUMBER __int_as_float(0x7fc00000)
#define INFINITE __int_as_float(0x7f800000)

// blockIdx.x picks the frame. Where several blocks share a frame, blockIdx.y tells them apart.
// Neighbouring threads take neighbouring elements, so a warp's loads merge into few transactions.
__device__ __forceinline__ int first_element() { return blockIdx.y * blockDim.x + threadIdx.x; }
__device__ __forceinline__ int element_stride() { return gridDim.y * blockDim.x; }

// For a table, whose rows may be few. Neighbouring warps' rows go to different blocks, so that all get some.
__device__ __forceinline__ int first_row() { return (threadIdx.x / 32 * gridDim.y + blockIdx.y) * 32 + threadIdx.x % 32; }

// Reflects an index into an axis without repeating the edge: 2 1 | 0 1 2 3 | 2 1
template <class T>
__device__ __forceinline__ T mirror(T index, T length) {
  if (index < 0) index = -index;
  return index < length ? index : (length - 1) - (index - (length - 1));
}

// For procedures: Python's numbers are wide, and its min, max and abs treat NaN and -0.0 otherwise than C's.
template <class T> __device__ __forceinline__ i64 widened(T whole) { return whole; }
__device__ __forceinline__ double widened(double number) { return number; }
template <class A, class B> __device__ __forceinline__ auto lesser(A a, B b) { return b < a ? b : a; }
template <class A, class B> __device__ __forceinline__ auto greater(A a, B b) { return b > a ? b : a; }
template <class T> __device__ __forceinline__ T magnitude(T a) { return a > 0 ? a : 0 - a; }
__device__ __forceinline__ double square_root(double a) { return sqrt(a); }

// CUDA's keywords and built-in functions, which clang would otherwise take from NVIDIA's toolkit.
// It is included before the kernel's own text and, like NVRTC, brings in no standard header.

// Every call is inlined, as on a GPU. Each call then has loads and stores of its own to count.
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define NULL 0
#define assert(claim) ((claim) ? void() : __assertfail(#claim))
#define BUILT_IN __device__ inline __attribute__((nodebug))  // what it does counts on its caller's line

using size_t = decltype(sizeof 0);
extern "C" __device__ int printf(const char* format, ...);
extern "C" __device__ void __assertfail(const char* claim);

// Vectors, such as float4. One that is aligned to its size moves in one access.
#define VECTORS(name, T)                                                      \
  struct __align__(2 * sizeof(T)) name##2 { T x, y; };                        \
  struct name##3 { T x, y, z; };                                              \
  struct __align__(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  BUILT_IN name##2 make_##name##2(T x, T y) { return {x, y}; }                \
  BUILT_IN name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }        \
  BUILT_IN name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(char, signed char) VECTORS(uchar, unsigned char) VECTORS(short, short) VECTORS(ushort, unsigned short)
VECTORS(int, int) VECTORS(uint, unsigned) VECTORS(longlong, long long) VECTORS(ulonglong, unsigned long long)
VECTORS(float, float) VECTORS(double, double)

struct dim3 : uint3 {
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : uint3{x, y, z} {}
  constexpr dim3(uint3 size) : uint3(size) {}
};

// Where a thread is. Each `.x` reads one of PTX's special registers.
#define AXIS(special, axis)                                                             \
  __declspec(property(get = read_##axis)) unsigned axis;                                \
  static BUILT_IN unsigned read_##axis() { return __nvvm_read_ptx_sreg_##special##_##axis(); }
#define POSITION(name, special)                                   \
  extern const __device__ struct name##_type {                    \
    AXIS(special, x) AXIS(special, y) AXIS(special, z)            \
    BUILT_IN operator uint3() const { return {x, y, z}; }         \
    BUILT_IN operator dim3() const { return {x, y, z}; }          \
  } name __attribute__((weak));
POSITION(threadIdx, tid) POSITION(blockDim, ntid) POSITION(blockIdx, ctaid) POSITION(gridDim, nctaid)
constexpr int warpSize = 32;

template <class T> BUILT_IN T __ldg(const T* address) { return *address; }
BUILT_IN void* memcpy(void* target, const void* source, size_t count) {
  for (size_t i = 0; i < count; i++) ((char*)target)[i] = ((const char*)source)[i];
  return target;
}
BUILT_IN void* memset(void* target, int byte, size_t count) {
  for (size_t i = 0; i < count; i++) ((char*)target)[i] = byte;
  return target;
}

// Maths that a GPU has instructions for.
#define IN_COMMON_TYPE(name)                                                     \
  template <class A, class B, class Common = decltype(A() + B())>                \
  BUILT_IN Common name(A a, B b) { return __builtin_elementwise_##name(Common(a), Common(b)); }
IN_COMMON_TYPE(min) IN_COMMON_TYPE(max)
BUILT_IN unsigned umin(unsigned a, unsigned b) { return min(a, b); }
BUILT_IN unsigned umax(unsigned a, unsigned b) { return max(a, b); }
template <class T> BUILT_IN auto abs(T x) { return __builtin_elementwise_abs(+x); }
BUILT_IN long long llabs(long long x) { return abs(x); }

#define UNARY(name, for_float, for_double)                     \
  BUILT_IN float name##f(float x) { for_float; return x; }     \
  BUILT_IN float name(float x) { return name##f(x); }          \
  template <class T> BUILT_IN double name(T given) { double x = given; for_double; return x; }
#define BINARY(name, for_float, for_double)                            \
  BUILT_IN float name##f(float x, float y) { for_float; return x; }    \
  BUILT_IN float name(float x, float y) { return name##f(x, y); }      \
  template <class A, class B> BUILT_IN double name(A a, B b) { double x = a, y = b; for_double; return x; }
#define NATIVE(name) UNARY(name, x = __builtin_##name##f(x), x = __builtin_##name(x))
#define NATIVE_2(name) BINARY(name, x = __builtin_##name##f(x, y), x = __builtin_##name(x, y))
NATIVE(fabs) NATIVE(floor) NATIVE(ceil) NATIVE(trunc) NATIVE(round) NATIVE(rint) NATIVE(nearbyint) NATIVE(sqrt)
NATIVE_2(fmin) NATIVE_2(fmax) NATIVE_2(copysign)

// The rest is in NVIDIA's library. Here each is an instruction of our own, which maths.py carries out.
#define LIBRARY(name) UNARY(name, asm(#name ".library.f32 %0, %0;" : "+f"(x)), asm(#name ".library.f64 %0, %0;" : "+d"(x)))
#define LIBRARY_2(name)                                             \
  BINARY(name, asm(#name ".library.f32 %0, %0, %1;" : "+f"(x) : "f"(y)), \
         asm(#name ".library.f64 %0, %0, %1;" : "+d"(x) : "d"(y)))
LIBRARY(exp) LIBRARY(exp2) LIBRARY(exp10) LIBRARY(expm1) LIBRARY(log) LIBRARY(log2) LIBRARY(log10) LIBRARY(log1p)
LIBRARY(sin) LIBRARY(cos) LIBRARY(tan) LIBRARY(asin) LIBRARY(acos) LIBRARY(atan)
LIBRARY(sinh) LIBRARY(cosh) LIBRARY(tanh) LIBRARY(asinh) LIBRARY(acosh) LIBRARY(atanh)
LIBRARY(cbrt) LIBRARY(rsqrt) LIBRARY(erf) LIBRARY(erfc) LIBRARY(tgamma) LIBRARY(lgamma)
LIBRARY_2(pow) LIBRARY_2(atan2) LIBRARY_2(hypot) LIBRARY_2(fmod) LIBRARY_2(remainder) LIBRARY_2(fdim) LIBRARY_2(ldexp)

BUILT_IN float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
BUILT_IN float fma(float x, float y, float z) { return fmaf(x, y, z); }
BUILT_IN double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
BUILT_IN long lrintf(float x) { return rintf(x); }
BUILT_IN long lroundf(float x) { return roundf(x); }
BUILT_IN void sincosf(float x, float* sine, float* cosine) { *sine = sinf(x), *cosine = cosf(x); }
BUILT_IN void sincos(double x, double* sine, double* cosine) { *sine = sin(x), *cosine = cos(x); }
BUILT_IN float sinpif(float x) { return sin(x * 3.141592653589793); }
BUILT_IN float cospif(float x) { return cos(x * 3.141592653589793); }
BUILT_IN float norm3df(float x, float y, float z) { return hypotf(hypotf(x, y), z); }
BUILT_IN bool isnan(double x) { return x != x; }
BUILT_IN bool isinf(double x) { return __builtin_isinf(x); }
BUILT_IN bool isfinite(double x) { return __builtin_isfinite(x); }

// A GPU's quick approximations are the precise functions here.
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __sincosf sincosf
#define __fmaf_rn fmaf
#define __fsqrt_rn sqrtf
BUILT_IN float __fdividef(float x, float y) { return x / y; }
BUILT_IN float __fadd_rn(float x, float y) { return x + y; }
BUILT_IN float __fmul_rn(float x, float y) { return x * y; }
BUILT_IN float __fsub_rn(float x, float y) { return x - y; }
BUILT_IN float __fdiv_rn(float x, float y) { return x / y; }
BUILT_IN float __frcp_rn(float x) { return 1 / x; }
BUILT_IN float __int2float_rn(int x) { return x; }
BUILT_IN float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
BUILT_IN int __float2int_rn(float x) { return __nvvm_f2i_rn(x); }
BUILT_IN int __float2int_rd(float x) { return __nvvm_f2i_rm(x); }
BUILT_IN int __float2int_rz(float x) { return __nvvm_f2i_rz(x); }

// Bits and bytes.
#define SAME_BITS(name, To, From) BUILT_IN To name(From x) { return __builtin_bit_cast(To, x); }
SAME_BITS(__int_as_float, float, int) SAME_BITS(__float_as_int, int, float)
SAME_BITS(__uint_as_float, float, unsigned) SAME_BITS(__float_as_uint, unsigned, float)
SAME_BITS(__longlong_as_double, double, long long) SAME_BITS(__double_as_longlong, long long, double)
BUILT_IN int __popc(unsigned bits) { return __builtin_popcount(bits); }
BUILT_IN int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
BUILT_IN int __ffs(int bits) { return __builtin_ffs(bits); }
BUILT_IN int __ffsll(long long bits) { return __builtin_ffsll(bits); }
BUILT_IN int __clz(int bits) { return __builtin_clzg(unsigned(bits), 32); }
BUILT_IN int __clzll(long long bits) { return __builtin_clzg((unsigned long long)bits, 64); }
BUILT_IN unsigned __brev(unsigned bits) { return __builtin_bitreverse32(bits); }
BUILT_IN int __mul24(int a, int b) { return (long long)(int(a * 256u) >> 8) * (int(b * 256u) >> 8); }
BUILT_IN unsigned __umul24(unsigned a, unsigned b) { return (a & 0xFFFFFF) * (b & 0xFFFFFF); }
BUILT_IN int __mulhi(int a, int b) { return (long long)a * b >> 32; }
BUILT_IN unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
#define OF_THREE(name, T, instruction)                                            \
  BUILT_IN T name(T a, T b, T c) {                                                \
    asm(instruction " %0, %1, %2, %3;" : "=r"(a) : "r"(a), "r"(b), "r"(c));       \
    return a;                                                                     \
  }
OF_THREE(__funnelshift_l, unsigned, "shf.l.wrap.b32") OF_THREE(__funnelshift_r, unsigned, "shf.r.wrap.b32")
OF_THREE(__dp4a, int, "dp4a.s32.s32") OF_THREE(__dp4a, unsigned, "dp4a.u32.u32")
BUILT_IN int __dp4a(char4 a, char4 b, int sum) { return __dp4a(*(int*)&a, *(int*)&b, sum); }
BUILT_IN unsigned __dp4a(uchar4 a, uchar4 b, unsigned sum) { return __dp4a(*(unsigned*)&a, *(unsigned*)&b, sum); }
BUILT_IN unsigned __byte_perm(unsigned a, unsigned b, unsigned picks) { return __nvvm_prmt(a, b, picks & 0x7777); }

// Barriers and warp functions. clang has __syncthreads() itself.
BUILT_IN int __syncthreads_count(int vote) { return __nvvm_bar0_popc(vote); }
BUILT_IN int __syncthreads_or(int vote) { return __nvvm_bar0_or(vote); }
BUILT_IN int __syncthreads_and(int vote) { return __nvvm_bar0_and(vote); }
BUILT_IN void __syncwarp(unsigned mask = ~0u) { __nvvm_bar_warp_sync(mask); }
BUILT_IN unsigned __activemask() { return __nvvm_activemask(); }
BUILT_IN unsigned __ballot_sync(unsigned mask, int vote) { return __nvvm_vote_ballot_sync(mask, vote); }
BUILT_IN int __any_sync(unsigned mask, int vote) { return __nvvm_vote_any_sync(mask, vote); }
BUILT_IN int __all_sync(unsigned mask, int vote) { return __nvvm_vote_all_sync(mask, vote); }
template <class T>
BUILT_IN unsigned __match_any_sync(unsigned mask, T value) {
  if constexpr (sizeof value == 8) return __nvvm_match_any_sync_i64(mask, __builtin_bit_cast(long long, value));
  else return __nvvm_match_any_sync_i32(mask, __builtin_bit_cast(int, +value));
}

// A shuffle moves 32 bits at a time. Its last operand has the width of a group, and the lane where one ends.
#define SHUFFLE(name, mode, end)                                                                       \
  template <class T>                                                                                   \
  BUILT_IN auto name(unsigned mask, T value, int n, int width = warpSize) {                            \
    auto move = [=](int word) __attribute__((nodebug)) {                                               \
      return unsigned(__nvvm_shfl_sync_##mode##_i32(mask, word, n, (32u - width) << 8 | end));         \
    };                                                                                                 \
    if constexpr (sizeof value == 8) {                                                                 \
      const auto bits = __builtin_bit_cast(unsigned long long, value);                                 \
      return __builtin_bit_cast(T, move(bits) | (unsigned long long)move(bits >> 32) << 32);           \
    } else return __builtin_bit_cast(decltype(+value), move(__builtin_bit_cast(int, +value)));         \
  }
SHUFFLE(__shfl_sync, idx, 31) SHUFFLE(__shfl_up_sync, up, 0)
SHUFFLE(__shfl_down_sync, down, 31) SHUFFLE(__shfl_xor_sync, bfly, 31)

// Atomics, for the types that CUDA has them for. `in` names the kind of register that holds one.
#define ATOMIC(name, T, in, operation)                                                                    \
  BUILT_IN T name(T* address, T value) {                                                                  \
    asm volatile("atom." operation " %0, [%1], %0;" : "+" in(value) : "l"(address) : "memory");           \
    return value;                                                                                         \
  }
#define INTEGER_ATOMICS(T, in, sign, bits)                                                                \
  ATOMIC(atomicAdd, T, in, "add." sign bits) ATOMIC(atomicExch, T, in, "exch.b" bits)                     \
  ATOMIC(atomicMin, T, in, "min." sign bits) ATOMIC(atomicMax, T, in, "max." sign bits)                   \
  ATOMIC(atomicAnd, T, in, "and.b" bits) ATOMIC(atomicOr, T, in, "or.b" bits)                             \
  ATOMIC(atomicXor, T, in, "xor.b" bits)                                                                  \
  BUILT_IN T atomicCAS(T* address, T old, T value) {                                                      \
    asm volatile("atom.cas.b" bits " %0, [%1], %0, %2;" : "+" in(old) : "l"(address), in(value) : "memory"); \
    return old;                                                                                           \
  }
INTEGER_ATOMICS(int, "r", "s", "32") INTEGER_ATOMICS(unsigned, "r", "u", "32")
INTEGER_ATOMICS(unsigned long long, "l", "u", "64")
ATOMIC(atomicMin, long long, "l", "min.s64") ATOMIC(atomicMax, long long, "l", "max.s64")
ATOMIC(atomicInc, unsigned, "r", "inc.u32") ATOMIC(atomicDec, unsigned, "r", "dec.u32")
ATOMIC(atomicAdd, float, "f", "add.f32") ATOMIC(atomicAdd, double, "d", "add.f64")
ATOMIC(atomicExch, float, "f", "exch.b32")
BUILT_IN int atomicSub(int* address, int value) { return atomicAdd(address, int(0u - value)); }
BUILT_IN unsigned atomicSub(unsigned* address, unsigned value) { return atomicAdd(address, 0u - value); }

BUILT_IN void __threadfence_block() { __nvvm_membar_cta(); }
BUILT_IN void __threadfence() { __nvvm_membar_gl(); }
BUILT_IN void __threadfence_system() { __nvvm_membar_sys(); }
BUILT_IN void __nanosleep(unsigned ns) { asm volatile("nanosleep.u32 %0;" ::"r"(ns)); }

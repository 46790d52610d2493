#include "codegen/gpu/dialect.h"

namespace symfuse::codegen::gpu {
namespace {

constexpr std::string_view kOpenCl = R"(#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define HAS_DOUBLE
#endif
#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define FUNCTION static inline
#define GLOBAL __global
#define SHARED __local
#define ALIGNED
#define RESTRICT restrict
#define UNROLL
#define THREAD ((int)get_local_id(0))
#define BLOCK ((long)get_group_id(0))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define CLAIM(flag, value) (atomic_cmpxchg((volatile __global int*)(flag), 0, value) == 0)
#define COUNT(shared) atomic_inc(shared)
#define LOG2(x) (31 - clz(x))
#define LOAD4(to, from) vstore4(vload4(0, from), 0, to)
#define STORE4(to, from) vstore4(vload4(0, from), 0, to)
typedef char schar;
FUNCTION float near_reciprocal(float x) { return 1 / x; }
FUNCTION float decode_half(ushort bits) { return vload_half(0, (const half*)&bits); }
FUNCTION ushort encode_half(float x) { ushort bits; vstore_half_rte(x, 0, (half*)&bits); return bits; }
)";

constexpr std::string_view kCuda = R"(#define HAS_DOUBLE
#define HAS_WARPS
#define KERNEL(threads) extern "C" __global__ __launch_bounds__(threads) void
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define SHARED __shared__
#define ALIGNED __align__(16)
#define RESTRICT __restrict__
#define UNROLL _Pragma("unroll")
#define THREAD ((int)threadIdx.x)
#define BLOCK ((long)blockIdx.x)
#define BARRIER __syncthreads()
#define CLAIM(flag, value) (atomicCAS((int*)(flag), 0, value) == 0)
#define COUNT(shared) atomicAdd(shared, 1u)
#define SHUFFLE(value, distance) __shfl_xor_sync(0xffffffffu, value, distance)
#define LOG2(x) (31 - __clz(x))
#if __CUDA_ARCH__ >= 900
#define CLUSTER_STARTED asm volatile("barrier.cluster.arrive.relaxed.aligned;")
#define CLUSTER_WROTE asm volatile("barrier.cluster.arrive.aligned;" ::: "memory")
#define CLUSTER_WAIT asm volatile("barrier.cluster.wait.aligned;" ::: "memory")
template <typename T> FUNCTION T* in_block(T* shared, int rank) {
  T* there;
  asm("mapa.u64 %0, %1, %2;" : "=l"(there) : "l"(shared), "r"(rank));
  return there;
}
#endif
typedef signed char schar;
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
template <typename T> struct alignas(sizeof(T) < 8 ? 4 * sizeof(T) : 16) Four { T at[4]; };
template <typename T> FUNCTION void LOAD4(T* to, const T* from) {
  const Four<T> four = *(const Four<T>*)from;
  UNROLL for (int k = 0; k < 4; ++k) to[k] = four.at[k];
}
template <typename T> FUNCTION void STORE4(T* to, const T* from) {
  *(Four<T>*)to = Four<T>{{from[0], from[1], from[2], from[3]}};
}
FUNCTION float near_reciprocal(float x) { asm("rcp.approx.f32 %0, %0;" : "+f"(x)); return x; }
FUNCTION float as_float(uint bits) { return __uint_as_float(bits); }
FUNCTION uint as_uint(float x) { return __float_as_uint(x); }
FUNCTION double as_double(ulong bits) { return __longlong_as_double((long long)bits); }
FUNCTION ulong as_ulong(double x) { return (ulong)__double_as_longlong(x); }
FUNCTION float decode_half(ushort bits) { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
FUNCTION ushort encode_half(float x) { ushort bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits; }
)";

constexpr std::string_view kCommon = R"(
#define LOWEST_LONG (-0x7fffffffffffffffL - 1)
#if __CUDA_ARCH__ >= 800
FUNCTION float min_or_nan(float a, float b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
FUNCTION float max_or_nan(float a, float b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#else
FUNCTION float min_or_nan(float a, float b) { return a < b || a != a ? a : b; }
FUNCTION float max_or_nan(float a, float b) { return a > b || a != a ? a : b; }
#endif
FUNCTION long smaller(long a, long b) { return a < b ? a : b; }
FUNCTION long larger(long a, long b) { return a > b ? a : b; }
// Of numbers that are not negative. Most fit in 32 bits, which divide much faster.
FUNCTION long quotient(long a, long b) {
  if (b == 0) return 0;
  return (a | b) >> 32 == 0 ? (long)((uint)a / (uint)b) : (long)((ulong)a / (ulong)b);
}
FUNCTION long floored_quotient(long a, long b) {
  if (b == 0 || b == -1) return (long)((ulong)a * (ulong)b);
  const long q = a / b;
  return q * b != a && (a < 0) != (b < 0) ? q - 1 : q;
}
FUNCTION ulong integer_power(ulong base, ulong exponent) {
  ulong result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) result *= (exponent & 1) != 0 ? base : 1;
  return result;
}
FUNCTION void report(GLOBAL long* fault, long check, long index, long bound) {
  if (CLAIM(fault, (int)check + 1)) { fault[1] = index; fault[2] = bound; }
}
FUNCTION float power_of_two(int exponent) { return as_float((uint)(exponent + 127) << 23); }
FUNCTION uint encode_bfloat(float x) {
  const uint bits = as_uint(x);
  return x != x ? (bits >> 16 & 0x8000u) | 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
}
FUNCTION float decode_exponent(uint bits) {
  return as_float(bits == 255 ? 0x7fc00000u : bits == 0 ? 0x400000u : bits << 23);
}
FUNCTION uint encode_exponent(float x) {
  const uint bits = as_uint(x) & 0x7fffffffu;
  return bits >= 0x7f800000u ? 255 : bits < 0x600000u ? 0 : (bits + 0x400000u) >> 23;
}
// A format of up to 8 bits. The last three are the codes of its largest value, and of what NaN and infinity become.
FUNCTION float decode_small(uint code, uint sign, int mantissa, int bias, uint largest, uint nan, uint infinity) {
  const uint magnitude = code & (sign - 1);
  const int exponent = (int)(magnitude >> mantissa);
  const uint steps = (magnitude & ((1u << mantissa) - 1)) | (exponent > 0 ? 1u << mantissa : 0);
  float x = (float)steps * power_of_two((exponent > 1 ? exponent : 1) - bias - mantissa);
  if (magnitude > largest) x = as_float(magnitude == infinity && infinity != nan ? 0x7f800000u : 0x7fc00000u);
  if (infinity == sign && code == sign) return as_float(0x7fc00000u);
  return as_float(as_uint(x) | ((code & sign) != 0 ? 0x80000000u : 0));
}
FUNCTION uint encode_small(float x, uint sign, int mantissa, int bias, uint largest, uint nan, uint infinity) {
  const uint bits = as_uint(x) & 0x7fffffffu;
  const uint negative = as_uint(x) != bits ? sign : 0;
  if (bits >= 0x7f800000u) return negative | (bits == 0x7f800000u ? infinity : nan);
  const int exponent = (int)larger((int)(bits >> 23) - 127, 1 - bias);
  const uint steps = (uint)rint(as_float(bits) * power_of_two(mantissa - exponent));
  const uint magnitude = ((uint)(exponent + bias - 1) << mantissa) + steps;
  if (magnitude > largest) return negative | infinity;
  return magnitude == 0 && infinity == sign ? 0 : negative | magnitude;
}
#ifdef HAS_DOUBLE
// Rounds to odd, so that rounding once more gives what rounding only once would.
FUNCTION float narrow_double(double x) {
  const float near = (float)x;
  if ((double)near == x || x != x) return near;
  return as_float((as_uint(near) - (fabs((double)near) > fabs(x) ? 1u : 0u)) | 1u);
}
#endif

)";

}  // namespace

std::string in_dialect(Placement dialect, std::string_view kernels) {
  return std::string(dialect == Placement::Cuda ? kCuda : kOpenCl).append(kCommon).append(kernels);
}

}  // namespace symfuse::codegen::gpu

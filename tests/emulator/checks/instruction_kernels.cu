#include "checks/instruction_kernels.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <cstdio>
#include <cstring>

namespace takt::emulator {
namespace {

template <class To, class From>
__host__ __device__ To bits_as(From from) {
  To to{};
  memcpy(static_cast<void*>(&to), &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

struct Results {
  uint64_t* next;

  template <class T>
  __host__ __device__ void add(T value) {
    *next++ = bits_as<uint64_t>(value);
  }
  // Processors differ in which NaN they make.
  template <class T>
  __host__ __device__ void add_number(T value) {
    *next++ = std::isnan(static_cast<double>(value)) ? 1 : bits_as<uint64_t>(value);
  }
};

template <class Signed, class Unsigned>
__host__ __device__ void add_integer_results(Unsigned a, Unsigned b, Results& out) {
  constexpr int kBits = sizeof(Unsigned) * 8;
  const auto x = static_cast<Signed>(a);
  const auto y = static_cast<Signed>(b);
  const int count = static_cast<int>(b % kBits);
  out.add<Unsigned>((uint64_t{a} * b) - a);
  out.add<Unsigned>((a / (b | 1)) + (a % (b | 2)) + (a / 7));
  out.add<Signed>(y == 0 || y == -1 ? 0 : (x / y) ^ (x % y) ^ (x / 5));
  out.add<Signed>(x >> count);
  out.add<Unsigned>(a << count | a >> ((kBits - count) % kBits));
  out.add<Signed>(x < y ? x : y);
  out.add<Unsigned>(a > b ? a : ~b);
  out.add<int64_t>(int64_t{static_cast<int8_t>(a >> 3)} * static_cast<int32_t>(y));
  out.add_number(static_cast<float>(x));
  out.add_number(static_cast<double>(a));
}

template <class T>
__host__ __device__ void add_float_results(T x, T y, Results& out) {
  out.add_number(x / y);
  out.add_number(x - y);
  out.add_number(std::fma(x, y, x));
  out.add_number(std::sqrt(x));
  out.add_number(std::floor(x) + std::rint(y));
  out.add_number(std::copysign(x, T{1} - std::fabs(y)));
  out.add((x < y ? 1 : 0) | (x >= y ? 2 : 0) | (x != y ? 4 : 0) | (!(x > y) ? 8 : 0));
  out.add(std::fabs(x) < T{2e9} ? static_cast<int32_t>(x) : 0);
}

__host__ __device__ void add_half_results(uint64_t a, uint64_t b, Results& out) {
  const auto x = bits_as<float>(a);
  out.add_number(static_cast<float>(bits_as<double>(a)));
  out.add_number(__float2half_rn(x));
  out.add_number(__float2half_rz(x));
  out.add_number(__float2half_rd(x));
  out.add_number(__float2half_ru(x));
  out.add_number(__float2bfloat16_rn(x));
  out.add_number(__float2bfloat16_rz(x));
  out.add_number(__floats2bfloat162_rn(x, bits_as<float>(b)).y);
  out.add_number(__floats2half2_rn(x, bits_as<float>(b)).x);
  out.add_number(__half2float(bits_as<__half>(a)));
  out.add_number(__ll2half_rn(static_cast<int64_t>(a) >> 48));
  out.add(__half2int_rz(bits_as<__half>(a)));
  out.add_number(__hmul(bits_as<__half>(a), bits_as<__half>(b)));
  out.add_number(__hadd2(bits_as<__half2>(a), bits_as<__half2>(b)).y);
  out.add_number(__hsub(bits_as<__nv_bfloat16>(a), bits_as<__nv_bfloat16>(b)));
  out.add(__hlt2_mask(bits_as<__half2>(a), bits_as<__half2>(b)));
}

// The intrinsics have no host version, so the compiler's built-ins stand against them.
__host__ __device__ void add_bit_results(uint64_t a, uint64_t b, Results& out) {
  const auto word = static_cast<uint32_t>(a);
  const unsigned __int128 wide = static_cast<unsigned __int128>(a) * b;
  out.add(static_cast<uint64_t>(wide >> 64));
  out.add(static_cast<uint64_t>((wide + a - (static_cast<unsigned __int128>(b) << 40)) >> 50));
#ifdef __CUDA_ARCH__
  out.add(__popcll(a) + (__clz(static_cast<int>(word)) << 8) +
          (__ffs(static_cast<int>(word)) << 16));
  out.add(__byte_perm(word, 0, 0x0123));
#else
  out.add(__builtin_popcountll(a) + ((word == 0 ? 32 : __builtin_clz(word)) << 8) +
          (__builtin_ffs(static_cast<int>(word)) << 16));
  out.add(__builtin_bswap32(word));
#endif
}

__host__ __device__ void all_exact_results(uint64_t a, uint64_t b, uint64_t* results) {
  Results out{results};
  add_integer_results<int16_t, uint16_t>(a, b, out);
  add_integer_results<int32_t, uint32_t>(a, b, out);
  add_integer_results<int64_t, uint64_t>(a, b, out);
  add_float_results(bits_as<float>(a), bits_as<float>(b), out);
  add_float_results(bits_as<double>(a), bits_as<double>(b), out);
  add_half_results(a, b, out);
  add_bit_results(a, b, out);
}

template <class T>
__device__ __noinline__ T apply(MathFunction function, T x) {
  switch (function) {
    case MathFunction::kExp:
      return std::exp(x);
    case MathFunction::kLog:
      return std::log(x);
    case MathFunction::kLog1p:
      return std::log1p(x);
    case MathFunction::kSin:
      return std::sin(x);
    case MathFunction::kCos:
      return std::cos(x);
    case MathFunction::kTanh:
      return std::tanh(x);
    case MathFunction::kErf:
      return std::erf(x);
    case MathFunction::kCbrt:
      return std::cbrt(x);
  }
  return x;
}

__device__ size_t thread_index() { return (size_t{blockIdx.x} * blockDim.x) + threadIdx.x; }

constexpr uint32_t kAllLanes = UINT32_MAX;

}  // namespace

void exact_results_on_host(uint64_t a, uint64_t b, uint64_t* out) { all_exact_results(a, b, out); }

__global__ void exact_results(const uint64_t* a, const uint64_t* b, uint64_t* out) {
  const size_t i = thread_index();
  all_exact_results(a[i], b[i], out + (i * kExactResults));
}

__global__ void apply_single(MathFunction function, const float* in, float* out) {
  out[thread_index()] = apply(function, in[thread_index()]);
}

__global__ void apply_double(MathFunction function, const double* in, double* out) {
  out[thread_index()] = apply(function, in[thread_index()]);
}

__global__ void exchange_in_warp(int* out) {
  const auto lane = static_cast<int>(threadIdx.x);
  const int value = (lane * lane) - 100;
  out += thread_index() * kWarpResults;
  out[0] = __shfl_sync(kAllLanes, value, 11, 8);
  out[1] = __shfl_up_sync(kAllLanes, value, 3, 16);
  out[2] = __shfl_down_sync(kAllLanes, value, 3, 16);
  out[3] = __shfl_xor_sync(kAllLanes, value, 5);
  out[4] = static_cast<int>(__ballot_sync(kAllLanes, value < 0));
  out[5] = __all_sync(kAllLanes, value < 0) + (2 * __any_sync(kAllLanes, value < 0));
  out[6] = static_cast<int>(__match_any_sync(kAllLanes, lane / 4));
  out[7] = __reduce_min_sync(kAllLanes, value);
  out[8] = __reduce_add_sync(lane < 16 ? 0xFFFF : 0xFFFF0000, lane);
  if (lane >= 20) return;
  out[9] = static_cast<int>(__ballot_sync(kAllLanes, 1));
}

__global__ void diverge_and_sum(int* steps, int* sums) {
  int count = 0;
  for (size_t n = thread_index() + 1; n != 1; ++count) {
    if (n % 2 == 0) {
      n /= 2;
    } else {
      __nanosleep(1);  // keeps the branch, and lets other warps in
      n = (3 * n) + 1;
    }
  }
  steps[thread_index()] = count;
  for (int offset = 16; offset > 0; offset /= 2) count += __shfl_xor_sync(kAllLanes, count, offset);
  sums[thread_index()] = count;
}

__global__ void count_under_lock(int* lock, int* total, int* odd_threads) {
  while (atomicCAS(lock, 0, 1) != 0) {
  }
  *static_cast<volatile int*>(total) = *static_cast<volatile int*>(total) + 1;
  __threadfence();
  atomicExch(lock, 0);
  const int odd = __syncthreads_count(static_cast<int>(threadIdx.x % 2));
  if (threadIdx.x == 0) atomicAdd(odd_threads, odd);
}

__global__ void add_one(int* value) { ++*value; }

__global__ void print_values(int integer, double real) {
  printf("%d%% %s %.2f\n", integer, "of", real);
}

}  // namespace takt::emulator

#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace takt::emulator {

// The same source compiled twice, by the host compiler and to PTX, must give the same bits.
// NVIDIA's headers supply both a software and a PTX version of each 16-bit operation.
constexpr int kExactResults = 66;
void exact_results_on_host(uint64_t a, uint64_t b, uint64_t* out);
__global__ void exact_results(const uint64_t* a, const uint64_t* b, uint64_t* out);

// NVIDIA's maths library leans on directed rounding, bit fields, calls, tables and local memory.
enum class MathFunction : uint8_t { kExp, kLog, kLog1p, kSin, kCos, kTanh, kErf, kCbrt };
__global__ void apply_single(MathFunction function, const float* in, float* out);
__global__ void apply_double(MathFunction function, const double* in, double* out);

// One warp. Lane l holds l * l - 100 and writes out[l * kWarpResults + i].
constexpr int kWarpResults = 10;
__global__ void exchange_in_warp(int* out);

// Each thread counts the steps of its own Collatz sequence, and each warp then sums them.
__global__ void diverge_and_sum(int* steps, int* sums);
// Each thread adds 1 to `total` under a spin lock, and each block the count of its odd threads.
__global__ void count_under_lock(int* lock, int* total, int* odd_threads);
__global__ void add_one(int* value);
__global__ void print_values(int integer, double real);

}  // namespace takt::emulator

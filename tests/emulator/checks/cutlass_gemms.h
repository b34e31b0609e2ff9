#pragma once

#include <cstdint>

// CUTLASS kernels that are known to be right on real cards, behind plain functions so that their
// one translation unit, which is slow to compile, rarely changes.
namespace takt::emulator {

// out[m, n] = a x b + addend[m, n], on the device. out and addend are row-major. All are bf16,
// unless the function says otherwise.
struct GemmArguments {
  int m = 0;
  int n = 0;
  int k = 0;
  const void* a = nullptr;
  const void* b = nullptr;
  const uint16_t* addend = nullptr;
  uint16_t* out = nullptr;
};

// Each returns whether CUTLASS accepted and launched the problem.

// a is [m, k] and b is [n, k]. Two consumer warpgroups; clusters of two with multicast.
bool cutlass_sm90_k_major(const GemmArguments& arguments);
// a is [k, m] and b is [k, n]. wgmma transposes both; the consumers take turns.
bool cutlass_sm90_mn_major(const GemmArguments& arguments);
// a is [m, k] and b is [n, k], in e4m3. Sums move to fp32 every 128 of k; a is multicast.
bool cutlass_sm90_fp8(const GemmArguments& arguments);
// a is [m, k] and b is [k, n]. cp.async, ldmatrix (plain and transposed) and mma.sync.
bool cutlass_sm80(const GemmArguments& arguments);

}  // namespace takt::emulator

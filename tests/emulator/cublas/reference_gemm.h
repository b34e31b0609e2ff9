#pragma once

#include <cstddef>
#include <cstdint>

namespace takt::emulator {

// C = alpha op(A) op(B) + beta C in cuBLAS's terms: column-major, bf16 inputs, fp32 sums.
struct ReferenceGemm {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  bool transposes_a = false;
  bool transposes_b = false;
  int64_t a_pitch = 0;
  int64_t b_pitch = 0;
  int64_t c_pitch = 0;
  bool c_is_f32 = false;
  float alpha = 1;
  float beta = 0;  // at 0, C is not read

  void run(const std::byte* a, const std::byte* b, std::byte* c) const;
};

}  // namespace takt::emulator

#pragma once

#include <cstdint>

#include "kernels/cuda/ptx/scalar.cuh"

// Conversions to and from e4m3. The code for sm_80 lacks them, and is never given FP8.

namespace takt::cuda {

#if __CUDA_ARCH__ >= 900
inline constexpr bool kHasFp8 = true;
#else
inline constexpr bool kHasFp8 = false;
#endif

// Rounds to nearest. Whatever is beyond 448 becomes 448, and NaN stays NaN.
__device__ inline uint32_t pack_e4m3(float first, float second, float third, float fourth) {
  uint32_t four = 0;
  asm("{\n"
      ".reg .b16 low, high;\n"
      "cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;\n"
      "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;\n"
      "mov.b32 %0, {low, high};\n"
      "}"
      : "=r"(four)
      : "f"(first), "f"(second), "f"(third), "f"(fourth));
  return four;
}

// The lowest two bytes as two bf16 values, exactly. The hardware converts only to f16.
__device__ inline uint32_t widen_e4m3(uint32_t bytes) {
  float low = 0;
  float high = 0;
  asm("{\n"
      ".reg .b32 pair;\n"
      ".reg .b16 low, high;\n"
      "cvt.rn.f16x2.e4m3x2 pair, %2;\n"
      "mov.b32 {low, high}, pair;\n"
      "cvt.f32.f16 %0, low;\n"
      "cvt.f32.f16 %1, high;\n"
      "}"
      : "=f"(low), "=f"(high)
      : "h"(static_cast<uint16_t>(bytes)));
  return pack_bf16(low, high);
}

__device__ inline uint4 load_shared_chunk(uint32_t address) {
  uint4 chunk{};
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w)
               : "r"(address)
               : "memory");
  return chunk;
}

// Stores eight e4m3 values as a chunk of bf16.
__device__ inline void store_shared_widened(uint32_t address, uint32_t first, uint32_t second) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(widen_e4m3(first)),
               "r"(widen_e4m3(first >> 16)), "r"(widen_e4m3(second)), "r"(widen_e4m3(second >> 16))
               : "memory");
}

}  // namespace takt::cuda

#pragma once

#include <cstdint>

namespace takt::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr uint32_t kAllLanes = 0xffffffff;

__device__ inline int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ inline int thread_count() { return static_cast<int>(blockDim.x); }
__device__ inline int block_index() { return static_cast<int>(blockIdx.x); }
__device__ inline int block_count() { return static_cast<int>(gridDim.x); }
__device__ inline int lane_index() { return thread_index() % kWarpSize; }

// The shuffle tells the compiler that a branch on the result does not divide the warp.
__device__ inline int warp_index() { return __shfl_sync(kAllLanes, thread_index() / kWarpSize, 0); }

// Rounds to nearest. PTX names the upper half first.
__device__ inline uint32_t pack_bf16(float low, float high) {
  uint32_t pair = 0;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ inline float low_bf16(uint32_t pair) { return __uint_as_float(pair << 16); }
__device__ inline float high_bf16(uint32_t pair) { return __uint_as_float(pair & 0xffff0000); }

__device__ inline float exp2_approx(float x) {
  float y = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

__device__ inline float reciprocal_approx(float x) {
  float y = 0;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

inline constexpr float kLog2E = 0x1.715476p0F;

// SiLU(gate) * up. Both approximations err by a few float32 ulps, far below bf16's rounding.
__device__ inline float swiglu(float gate, float up) {
  return gate * reciprocal_approx(1 + exp2_approx(-kLog2E * gate)) * up;
}

}  // namespace takt::cuda

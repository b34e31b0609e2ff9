#pragma once

#include <array>

#include "kernels/cuda/ptx/scalar.cuh"

// Called by all the threads of a block of whole warps. The order of operations is fixed.

namespace takt::cuda {

template <typename T, typename Combine>
__device__ T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// Gives lane i of every warp what the last lane of warp i passed, or 0 if there is no such warp.
template <typename T>
__device__ T exchange_between_warps(T value) {
  __shared__ std::array<T, kWarpSize> values;
  __syncthreads();  // an earlier call may still be reading
  if (lane_index() == kWarpSize - 1) values[thread_index() / kWarpSize] = value;
  __syncthreads();
  return lane_index() < thread_count() / kWarpSize ? values[lane_index()] : 0;
}

template <typename T>
__device__ T warp_sum(T value) {
  return warp_reduce(value, [](T a, T b) { return a + b; });
}

__device__ inline float block_sum(float value) {
  return warp_sum(exchange_between_warps(warp_sum(value)));
}

__device__ inline uint64_t block_max(uint64_t value) {
  const auto larger = [](uint64_t a, uint64_t b) { return a > b ? a : b; };
  return warp_reduce(exchange_between_warps(warp_reduce(value, larger)), larger);
}

struct PrefixSum {
  uint64_t before;  // of the threads with a lower index
  uint64_t total;
};

__device__ inline PrefixSum block_prefix_sum(uint64_t value) {
  uint64_t running = value;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const uint64_t other = __shfl_up_sync(kAllLanes, running, distance);
    if (lane_index() >= distance) running += other;
  }
  const uint64_t of_warp = exchange_between_warps(running);
  const bool is_earlier = lane_index() < thread_index() / kWarpSize;
  return {.before = warp_sum<uint64_t>(is_earlier ? of_warp : 0) + running - value,
          .total = warp_sum(of_warp)};
}

}  // namespace takt::cuda

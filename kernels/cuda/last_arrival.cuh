#pragma once

#include "kernels/cuda/ptx/scalar.cuh"

// Blocks that split a sum each write a partial result and then arrive at a counter. The last to
// arrive adds the parts in a fixed order, so nobody waits and the bits do not depend on timing.
// It must read them with __ldcg, since L1 is not coherent. The counter wraps back to zero.

namespace takt::cuda {

// The fences are cumulative: they also order what other threads do before and after the barriers
// on either side of this call.
__device__ inline uint32_t arrive(uint32_t* counter, uint32_t parts) {
  __threadfence();
  const uint32_t earlier = atomicInc(counter, parts - 1);
  __threadfence();
  return earlier;
}

// Called by a whole warp.
__device__ inline bool warp_arrives_last(uint32_t* counter, uint32_t parts) {
  __syncwarp();
  const uint32_t earlier = lane_index() == 0 ? arrive(counter, parts) : 0;
  __syncwarp();
  return __shfl_sync(kAllLanes, earlier, 0) == parts - 1;
}

// Called by a whole block.
__device__ inline bool block_arrives_last(uint32_t* counter, uint32_t parts) {
  __shared__ uint32_t earlier;
  __syncthreads();
  if (thread_index() == 0) earlier = arrive(counter, parts);
  __syncthreads();
  return earlier == parts - 1;
}

}  // namespace takt::cuda

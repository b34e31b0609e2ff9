#pragma once

#include <cstdint>

// Clusters of blocks, sm_90 and up. A launch without clusters has one block in each.

namespace takt::cuda {

// Publishes the barriers that this thread initialised, at the cluster_sync() that follows.
__device__ inline void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Called by every thread of the cluster. It orders nothing but what a fence has released.
__device__ inline void cluster_sync() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  asm volatile("barrier.cluster.wait;" ::: "memory");
}

// Arrives at the barrier that has this address in the block of that rank, which must not exit
// before the arrival.
__device__ inline void barrier_arrive_in(uint32_t barrier, int rank) {
  asm volatile(
      "{\n"
      ".reg .b32 remote;\n"
      "mapa.shared::cluster.u32 remote, %0, %1;\n"
      "mbarrier.arrive.shared::cluster.b64 _, [remote];\n"
      "}" ::"r"(barrier),
      "r"(rank)
      : "memory");
}

}  // namespace takt::cuda

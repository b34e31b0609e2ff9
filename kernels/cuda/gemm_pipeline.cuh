#pragma once

#include "kernels/cuda/gemm.h"
#include "kernels/cuda/ptx/mbarrier.cuh"
#include "kernels/cuda/ptx/scalar.cuh"
#include "kernels/cuda/ptx/shared.cuh"
#include "kernels/cuda/ptx/tma.cuh"
#include "kernels/cuda/ptx/wgmma.cuh"

namespace takt::cuda {

inline constexpr int kMaxHopperSharedBytes = 227 * 1024;

// A ring of stages in shared memory, each kRowsA and kRowsB rows of kTileDepth values. One thread
// fills them by TMA, and a warpgroup for each 64 rows of A multiplies them. Every thread walks
// the ring with its own copy of this object, on from one tile to the next, so that loads for the
// next tile overlap this one's epilogue.
template <int kRowsA, int kRowsB, int kStages>
class GemmPipeline {
 public:
  static constexpr int kBytesA = kRowsA * kSwizzleRowBytes;
  static constexpr int kStageBytes = kBytesA + (kRowsB * kSwizzleRowBytes);
  static constexpr int kBytes = (kStages * kStageBytes) + kSwizzleAtomBytes;  // with the barriers
  static constexpr int kConsumerWarps = kRowsA / kWgmmaRows * kWarpgroupWarps;

  static_assert(kTileDepth * 2 == kSwizzleRowBytes);
  static_assert(kBytesA % kSwizzleAtomBytes == 0 && kStageBytes % kSwizzleAtomBytes == 0);
  static_assert(kStages >= 2 && 2 * kStages * kBarrierBytes <= kSwizzleAtomBytes);

  // Called by the whole block.
  __device__ explicit GemmPipeline(uint32_t base) : base_(base) {
    if (thread_index() == 0) {
      for (int stage = 0; stage < kStages; ++stage) {
        barrier_init(full(stage), 1);
        barrier_init(empty(stage), kConsumerWarps);
      }
      fence_async_proxy();
    }
    __syncthreads();
  }

  // Loads the stages from `begin` to `end` along K. Called by the producer thread.
  __device__ void produce(const CUtensorMap& a, int row_a, const CUtensorMap& b, int row_b,
                          int begin, int end) {
#pragma unroll 1
    for (int k = begin; k < end; ++k) {
      barrier_wait(empty(stage_), parity_ ^ 1);
      barrier_arrive_expecting(full(stage_), kStageBytes);
      tma_load(tile_a(), a, row_a, k * kTileDepth, full(stage_));
      tma_load(tile_a() + kBytesA, b, row_b, k * kTileDepth, full(stage_));
      advance();
    }
  }

  // The product over the next `count` stages (at least one) for this warpgroup's 64 rows of A.
  __device__ WgmmaTile<kRowsB> consume(int warpgroup, int count) {
    WgmmaTile<kRowsB> sums{};
    pin_registers(sums);
    int previous = 0;
#pragma unroll 1
    for (int k = 0; k < count; ++k) {
      barrier_wait(full(stage_), parity_);
      __syncwarp();  // lanes may leave the wait apart, and wgmma needs them together
      multiply_stage(sums, warpgroup);
      // This stage's wgmmas keep the tensor cores busy while the one before is handed back.
      wgmma_wait<1>();
      if (k > 0) release(previous);
      previous = stage_;
      advance();
    }
    __syncwarp();
    wgmma_wait<0>();
    pin_registers(sums);
    release(previous);
    return sums;
  }

 private:
  __device__ uint32_t tile_a() const { return base_ + (stage_ * kStageBytes); }
  __device__ uint32_t full(int stage) const {
    return base_ + (kStages * kStageBytes) + (stage * kBarrierBytes);
  }
  __device__ uint32_t empty(int stage) const { return full(kStages + stage); }

  __device__ void advance() {
    if (++stage_ == kStages) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }

  __device__ void release(int stage) const {
    if (lane_index() == 0) barrier_arrive(empty(stage));
  }

  __device__ void multiply_stage(WgmmaTile<kRowsB>& sums, int warpgroup) const {
    const uint64_t a = wgmma_descriptor(tile_a() + (warpgroup * kWgmmaRows * kSwizzleRowBytes));
    const uint64_t b = wgmma_descriptor(tile_a() + kBytesA);
    constexpr uint64_t kStep = kWgmmaDepth * 2 / 16;  // a descriptor counts in 16 bytes
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < kTileDepth / kWgmmaDepth; ++k) {
      wgmma(sums, a + (k * kStep), b + (k * kStep));
    }
    wgmma_commit();
  }

  uint32_t base_;
  int stage_ = 0;
  uint32_t parity_ = 0;
};

}  // namespace takt::cuda

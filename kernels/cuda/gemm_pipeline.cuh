#pragma once

#include <algorithm>

#include "kernels/cuda/gemm_tile.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/cluster.cuh"
#include "kernels/cuda/ptx/mbarrier.cuh"
#include "kernels/cuda/ptx/tma.cuh"

namespace takt::cuda {

// A ring of stages in shared memory, each a tile's weight rows and then its tokens. One thread
// fills them by TMA, and a warpgroup for each 64 weight rows multiplies them. Every thread walks
// the ring with its own copy of this object, on from one unit to the next, so that loads for the
// next unit overlap this one's epilogue.
//
// In a cluster of two, each block loads half of the tokens into both. So a stage is empty only when
// the consumers of both blocks have released it.
template <typename Tile>
class GemmPipeline {
 public:
  static constexpr int kStages = Tile::kStages;
  static constexpr int kWeightBytes = Tile::kWeightRows * kSwizzleRowBytes;
  static constexpr int kTokenBytes = Tile::kTokens * kSwizzleRowBytes;
  static constexpr int kStageBytes = kWeightBytes + kTokenBytes;
  static constexpr int kBytes = (kStages * kStageBytes) + kSwizzleAtomBytes;  // with the barriers

  static_assert(kStageRowBytes == kSwizzleRowBytes);
  static_assert(kWeightBytes % kSwizzleAtomBytes == 0 && kTokenBytes / 2 % kSwizzleAtomBytes == 0);
  static_assert(kStages >= 2 && 2 * kStages * kBarrierBytes <= kSwizzleAtomBytes);

  // Called by the whole cluster.
  __device__ GemmPipeline(uint32_t base, const GemmArguments& arguments)
      : arguments_(arguments), base_(base) {
    if (thread_index() == 0) {
      for (int stage = 0; stage < kStages; ++stage) {
        barrier_init(full(stage), 1);
        barrier_init(empty(stage), Tile::kWarpgroups * kWarpgroupWarps * cluster());
      }
      fence_async_proxy();
      fence_barrier_init();
    }
    if (cluster() == 1) {
      __syncthreads();
    } else {
      cluster_sync();
    }
  }

  // Loads all of the block's units. Called by the producer thread.
  __device__ void produce() {
    tma_prefetch_map(arguments_.in_map);
    // Weights that only one tile reads should not push activations out of L2.
    const uint64_t policy =
        arguments_.shape.tokens <= Tile::kTokens ? evict_first_policy() : evict_normal_policy();
    for_each_unit<Tile>(arguments_, [&](const Unit& unit, bool is_first) {
      int k = unit.begin;
      if (is_first) k += fill_ring(unit, policy);
#pragma unroll 1
      for (; k < unit.end; ++k) {
        barrier_wait(empty(stage_), parity_ ^ 1);
        load_weights(stage_, unit, k, policy);
        load_tokens(stage_, unit, k);
        advance();
      }
    });
    // The block has to outlive the other one's arrivals at its barriers.
    if (cluster() == 1) return;
#pragma unroll 1
    for (int stage = 0; stage < kStages; ++stage) {
      barrier_wait(empty(stage_), parity_ ^ 1);
      advance();
    }
  }

  // The unit's product for this warpgroup's 64 weight rows.
  __device__ Tile::Sums consume(const Unit& unit, int warpgroup) {
    if constexpr (Tile::kFp8) {
      return consume_fp8(unit, warpgroup);
    } else {
      return consume_bf16(unit, warpgroup);
    }
  }

 private:
  // A wgmma takes 32 bytes of K, and a descriptor counts in 16 bytes.
  static constexpr int kSteps = kSwizzleRowBytes / 32;
  static constexpr uint64_t kStep = 2;

  __device__ int cluster() const { return arguments_.plan.tiling.cluster; }
  __device__ uint32_t weights(int stage) const { return base_ + (stage * kStageBytes); }
  __device__ uint32_t tokens(int stage) const { return weights(stage) + kWeightBytes; }
  __device__ uint32_t full(int stage) const { return weights(kStages) + (stage * kBarrierBytes); }
  __device__ uint32_t empty(int stage) const { return full(kStages + stage); }

  __device__ void advance() {
    if (++stage_ == kStages) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }

  // Weights do not depend on the kernel before, so a ring of them streams in while it runs.
  // Returns the number of stages.
  __device__ int fill_ring(const Unit& unit, uint64_t policy) {
    const int count = min(kStages, unit.end - unit.begin);
#pragma unroll 1
    for (int stage = 0; stage < count; ++stage) {
      load_weights(stage, unit, unit.begin + stage, policy);
    }
    wait_for_previous_kernel();
#pragma unroll 1
    for (int stage = 0; stage < count; ++stage) {
      load_tokens(stage, unit, unit.begin + stage);
      advance();
    }
    return count;
  }

  // The other block's tokens may land before this arrival, but cannot end the phase without it.
  __device__ void load_weights(int stage, const Unit& unit, int k, uint64_t policy) const {
    barrier_arrive_expecting(full(stage), kStageBytes);
    tma_load(weights(stage), arguments_.weights_map, unit.weight_row, k * stage_depth(Tile::kFp8),
             full(stage), policy);
  }

  __device__ void load_tokens(int stage, const Unit& unit, int k) const {
    const int column = k * stage_depth(Tile::kFp8);
    if (cluster() == 1) {
      tma_load(tokens(stage), arguments_.in_map, unit.token, column, full(stage));
    } else {
      const int row = cluster_rank(arguments_.plan) * (Tile::kTokens / 2);
      tma_load_for_pair(tokens(stage) + (row * kSwizzleRowBytes), arguments_.in_map,
                        unit.token + row, column, full(stage));
    }
  }

  __device__ void await_stage() const {
    barrier_wait(full(stage_), parity_);
    __syncwarp();  // lanes may leave the wait apart, and wgmma needs them together
  }

  __device__ void release(int stage) const {
    if (lane_index() < cluster()) barrier_arrive_in(empty(stage), lane_index());
  }

  __device__ uint64_t describe_weights(int warpgroup) const {
    return wgmma_descriptor(weights(stage_) + (warpgroup * kWgmmaRows * kSwizzleRowBytes));
  }

  __device__ Tile::Sums consume_bf16(const Unit& unit, int warpgroup) {
    typename Tile::Sums sums{};
    pin_registers(sums);
    int previous = 0;
#pragma unroll 1
    for (int k = unit.begin; k < unit.end; ++k) {
      await_stage();
      const uint64_t a = describe_weights(warpgroup);
      const uint64_t b = wgmma_descriptor(tokens(stage_));
      wgmma_fence();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) wgmma(sums, a + (step * kStep), b + (step * kStep));
      wgmma_commit();
      // This stage's wgmmas keep the tensor cores busy while the one before is handed back.
      wgmma_wait<1>();
      if (k > unit.begin) release(previous);
      previous = stage_;
      advance();
    }
    __syncwarp();
    wgmma_wait<0>();
    pin_registers(sums);
    release(previous);
    return sums;
  }

  // The index of a weight row's first scale. A row past the last borrows the last one's.
  __device__ int first_scale(int row) const {
    const WeightScales& scales = arguments_.weight_scales;
    return (min(row, arguments_.shape.weight_rows - 1) >> scales.row_shift) * scales.per_row;
  }

  // An FP8 wgmma keeps about 14 bits of its sums, so each stage starts from zero and is then added
  // in float32. One warpgroup adds while the other multiplies. 128 sums leave registers for the
  // stage's product of 128 tokens only, so the widest tile takes two turns.
  __device__ Tile::Sums consume_fp8(const Unit& unit, int warpgroup) {
    constexpr int kTurnTokens = std::min(Tile::kTokens, 128);
    const WeightScales& scales = arguments_.weight_scales;
    const int row = unit.weight_row + (warpgroup * kWgmmaRows) + upper_row();
    const int upper_first = first_scale(row);
    const int lower_first = first_scale(row + 8);
    typename Tile::Sums sums{};
    WgmmaTile<kTurnTokens> product{};
#pragma unroll 1
    for (int k = unit.begin; k < unit.end; ++k) {
      const int along = min(k, scales.per_row - 1);
      const float upper = scales.data[upper_first + along];
      const float lower = scales.data[lower_first + along];
      await_stage();
#pragma unroll
      for (int token = 0; token < Tile::kTokens; token += kTurnTokens) {
        multiply_fp8(product, describe_weights(warpgroup),
                     wgmma_descriptor(tokens(stage_) + (token * kSwizzleRowBytes)));
        if (token + kTurnTokens == Tile::kTokens) release(stage_);
#pragma unroll
        for (int i = 0; i < kTurnTokens / 2; ++i) {
          float& sum = sums[(token / 2) + i];
          sum = fmaf(product[i], i % 4 < 2 ? upper : lower, sum);
        }
      }
      advance();
    }
    return sums;
  }

  template <size_t kCount>
  __device__ static void multiply_fp8(std::array<float, kCount>& product, uint64_t a, uint64_t b) {
    pin_registers(product);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      wgmma_fp8(product, a + (step * kStep), b + (step * kStep), step > 0);
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin_registers(product);
  }

  const GemmArguments& arguments_;
  uint32_t base_;
  int stage_ = 0;
  uint32_t parity_ = 0;
};

}  // namespace takt::cuda

#pragma once

#include <array>

#include "kernels/cuda/gemm.h"
#include "kernels/cuda/last_arrival.cuh"
#include "kernels/cuda/ptx/scalar.cuh"

// With too few tiles to keep every multiprocessor busy, K is split as well.

namespace takt::cuda {

// One split of one tile. A tile's units are consecutive, so they run at about the same time.
struct Unit {
  int index;
  int tile;
  int begin;  // in stages along K
  int end;
};

// Calls function(unit) for each of this block's units.
template <typename Function>
__device__ void for_each_unit(const GemmArguments& arguments, Function function) {
  const GemmPlan& plan = arguments.plan;
  const int stages = divide_up(arguments.shape.depth, kTileDepth);
  for (int index = block_index(); index < plan.tiles * plan.splits; index += block_count()) {
    const int split = index % plan.splits;
    function(Unit{.index = index,
                  .tile = index / plan.splits,
                  .begin = split * stages / plan.splits,
                  .end = (split + 1) * stages / plan.splits});
  }
}

// Each of a block's kWarps consumers does this for its own part of the tile. True if it now holds
// the sums over all of K.
template <int kWarps, size_t kCount>
__device__ bool gather_splits(std::array<float, kCount>& sums, const GemmArguments& arguments,
                              const Unit& unit, int warp) {
  static_assert(kWarps <= kTileCounters);
  const int splits = arguments.plan.splits;
  if (splits == 1) return true;

  // Partial sums stay in the accumulators' own layout, which makes every access coalesced.
  const auto partial = [&](int index, size_t first) {
    const size_t row = (((static_cast<size_t>(index) * kWarps) + warp) * kCount) + first;
    return reinterpret_cast<float4*>(arguments.partials + (row * kWarpSize)) + lane_index();
  };
#pragma unroll
  for (size_t i = 0; i < kCount; i += 4) {
    *partial(unit.index, i) = make_float4(sums[i], sums[i + 1], sums[i + 2], sums[i + 3]);
  }
  uint32_t* counter = &arguments.counters[(unit.tile * kTileCounters) + warp];
  if (!warp_arrives_last(counter, splits)) return false;

  sums = {};
  for (int split = 0; split < splits; ++split) {
#pragma unroll
    for (size_t i = 0; i < kCount; i += 4) {
      const float4 part = __ldcg(partial((unit.tile * splits) + split, i));
      sums[i] += part.x;
      sums[i + 1] += part.y;
      sums[i + 2] += part.z;
      sums[i + 3] += part.w;
    }
  }
  return true;
}

}  // namespace takt::cuda

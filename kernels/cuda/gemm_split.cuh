#pragma once

#include "kernels/cuda/gemm_tile.cuh"
#include "kernels/cuda/last_arrival.cuh"

// The tiles that are too few to fill a wave are split along K as well.

namespace takt::cuda {

// Called by a warpgroup for its part of a split tile. True if it now holds the sums over all of K.
template <typename Tile>
__device__ bool gather_splits(typename Tile::Sums& sums, const GemmArguments& arguments,
                              const Unit& unit, int warpgroup) {
  static_assert(Tile::kWarpgroups <= kCountersPerMultiprocessor);
  constexpr int kGroups = Tile::kTokens / 8;  // of tokens, each with four of a thread's sums
  const int splits = arguments.plan.tiling.splits;
  const int part = (unit.split_tile * Tile::kWarpgroups) + warpgroup;
  const int thread = thread_index() % kWarpgroupThreads;
  const int tokens = arguments.shape.tokens - unit.token;

  // Partial sums stay in the accumulators' own layout, which makes every access coalesced.
  const auto partials_of = [&](int split) {
    return reinterpret_cast<float4*>(arguments.partials) +
           ((((part * splits) + split) * kGroups * kWarpgroupThreads) + thread);
  };
  float4* own = partials_of(unit.split);
#pragma unroll
  for (int group = 0; group < kGroups; ++group) {
    const float* four = &sums[4 * group];
    if (8 * group < tokens) {
      own[ptrdiff_t{group} * kWarpgroupThreads] = make_float4(four[0], four[1], four[2], four[3]);
    }
  }

  warpgroup_sync(warpgroup);
  const bool is_last =
      thread == 0 && static_cast<int>(arrive(&arguments.counters[part], splits)) == splits - 1;
  if (!warpgroup_any(warpgroup, is_last)) return false;

  // Each read is a round trip to L2, so a narrow tile has several splits' in flight.
  constexpr int kSplitsAtOnce = kGroups < 8 ? 4 : 1;
  sums = {};
#pragma unroll 1
  for (int first = 0; first < splits; first += kSplitsAtOnce) {
#pragma unroll
    for (int split = first; split < first + kSplitsAtOnce; ++split) {
      const float4* source = partials_of(split);
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        float4 four{};
        if (split < splits && 8 * group < tokens)
          four = __ldcg(&source[ptrdiff_t{group} * kWarpgroupThreads]);
        sums[4 * group] += four.x;
        sums[(4 * group) + 1] += four.y;
        sums[(4 * group) + 2] += four.z;
        sums[(4 * group) + 3] += four.w;
      }
    }
  }
  return true;
}

}  // namespace takt::cuda

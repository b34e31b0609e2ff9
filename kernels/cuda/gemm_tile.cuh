#pragma once

#include "kernels/cuda/gemm.h"
#include "kernels/cuda/ptx/scalar.cuh"
#include "kernels/cuda/ptx/wgmma.cuh"

// A block computes the transpose of its tile: weights go on wgmma's side of a fixed 64 rows, and
// tokens on the side that can be narrow or wide. So every tile multiplies the same way round.

namespace takt::cuda {

template <int kTileWeightRows, int kTileTokens, int kRingStages, bool kIsFp8>
struct GemmTile {
  static constexpr int kWeightRows = kTileWeightRows;
  static constexpr int kTokens = kTileTokens;
  static constexpr int kStages = kRingStages;
  static constexpr bool kFp8 = kIsFp8;
  static constexpr int kWarpgroups = kWeightRows / kWgmmaRows;  // of consumers
  using Sums = WgmmaTile<kTokens>;
};

// A block's part of one unit of the plan.
struct Unit {
  int weight_row;  // the first
  int token;
  int begin;  // in stages along K
  int end;
  int split;
  int split_tile;  // counts the blocks' tiles that are split; negative if this one is whole
};

// Tiles run along a band of this many tokens before moving to the next weight rows. A wave of 132
// large tiles then covers about 2048 x 2048 outputs: the square, which reads the least from memory.
inline constexpr int kBandTokens = 2048;

__device__ inline int cluster_rank(const GemmPlan& plan) {
  return block_index() & (plan.tiling.cluster - 1);
}

// A tile's splits are consecutive units, so they run at about the same time.
template <typename Tile>
__device__ Unit find_unit(const GemmArguments& arguments, int index) {
  const GemmPlan& plan = arguments.plan;
  const int cluster = plan.tiling.cluster;
  const int stages = divide_up(arguments.shape.depth, stage_depth(Tile::kFp8));
  Unit unit{.end = stages, .split_tile = -1};
  int tile = index;
  if (const int past = index - plan.whole_tiles; past >= 0) {
    const int splits = plan.tiling.splits;
    tile = plan.whole_tiles + (past / splits);
    unit.split = past % splits;
    unit.split_tile = (past / splits * cluster) + cluster_rank(plan);
    unit.begin = unit.split * stages / splits;
    unit.end = (unit.split + 1) * stages / splits;
  }

  constexpr int kBand = kBandTokens / Tile::kTokens;
  const int across = divide_up(arguments.shape.weight_rows, Tile::kWeightRows * cluster);
  const int top = tile / (kBand * across) * kBand;
  const int height = min(kBand, divide_up(arguments.shape.tokens, Tile::kTokens) - top);
  const int within = tile - (top * across);
  unit.token = (top + (within % height)) * Tile::kTokens;
  unit.weight_row = ((within / height * cluster) + cluster_rank(plan)) * Tile::kWeightRows;
  return unit;
}

// Calls function(unit, whether it is the first) for each of this block's units. It has at least
// one.
template <typename Tile, typename Function>
__device__ void for_each_unit(const GemmArguments& arguments, Function function) {
  const GemmPlan& plan = arguments.plan;
#pragma unroll 1
  for (int index = block_index() >> (plan.tiling.cluster - 1); index < plan.units();
       index += plan.clusters) {
    function(find_unit<Tile>(arguments, index), index < plan.clusters);
  }
}

// Of a warpgroup's 64 weight rows, a thread has this one and the one 8 further on.
__device__ inline int upper_row() {
  return (thread_index() % kWarpgroupThreads / kWarpSize * 16) + (lane_index() / 4);
}

// Of each 8 tokens, a thread has this one and the next.
__device__ inline int even_token() { return lane_index() % 4 * 2; }

}  // namespace takt::cuda

#include <algorithm>
#include <bit>

#include "kernels/cuda/gemm.h"

namespace takt::cuda {
namespace {

constexpr int32_t kMaxSplits = 8;

// What summing the splits costs a block, counted in stages of its main loop.
struct SplitRules {
  int32_t max_waves;
  int32_t fixed_cost;
  int32_t cost_per_split;
};

// A fence, an atomic and a read through L2 take about 2 microseconds, in which a multiprocessor's
// share of 3 TB/s brings in 5 stages. The producer loads on meanwhile, so only the last unit pays.
constexpr SplitRules kDecodeRules{.max_waves = kMaxSplitWaves, .fixed_cost = 5};
// A stage is 512 cycles of wgmma, and 64 KiB of partial sums pass through L2 in twice that.
constexpr SplitRules kTiledRules{.max_waves = 1, .fixed_cost = 8, .cost_per_split = 2};

int32_t choose_splits(int32_t tiles, int32_t depth, int32_t multiprocessors, SplitRules rules) {
  const int32_t stages = divide_up(depth, kTileDepth);
  int32_t best = 1;
  int64_t best_cost = int64_t{divide_up(tiles, multiprocessors)} * stages;
  for (int32_t splits = 2; splits <= std::min(kMaxSplits, stages); ++splits) {
    const int32_t waves = divide_up(tiles * splits, multiprocessors);
    if (waves > rules.max_waves) break;
    const int32_t cost =
        (waves * divide_up(stages, splits)) + rules.fixed_cost + (rules.cost_per_split * splits);
    if (cost < best_cost) {
      best = splits;
      best_cost = cost;
    }
  }
  return best;
}

// The splits do not depend on the token count, so every decode batch sums in the same order.
GemmPlan plan_decode(const GemmShape& shape, int32_t multiprocessors) {
  const int32_t tiles = divide_up(shape.weight_rows, kDecodeWeightRows);
  const auto tokens = static_cast<int32_t>(std::bit_ceil(static_cast<uint32_t>(shape.tokens)));
  return {.tile_tokens = std::max(8, tokens),
          .tile_weight_rows = kDecodeWeightRows,
          .tiles = tiles,
          .splits = choose_splits(tiles, shape.depth, multiprocessors, kDecodeRules)};
}

GemmPlan plan_tiled(const GemmShape& shape, int32_t multiprocessors) {
  const int32_t down = divide_up(shape.tokens, kTileTokens);
  const int32_t narrow = down * divide_up(shape.weight_rows, 128);
  const int32_t wide = down * divide_up(shape.weight_rows, 256);
  // A narrow tile does half the arithmetic of a wide one with two thirds of the loads.
  if (5 * divide_up(wide, multiprocessors) <= 3 * divide_up(narrow, multiprocessors)) {
    return {.tile_tokens = kTileTokens, .tile_weight_rows = 256, .tiles = wide};
  }
  return {.tile_tokens = kTileTokens,
          .tile_weight_rows = 128,
          .tiles = narrow,
          .splits = choose_splits(narrow, shape.depth, multiprocessors, kTiledRules)};
}

}  // namespace

GemmPlan plan_gemm(const GemmShape& shape, int32_t multiprocessors) {
  GemmPlan plan = shape.tokens <= kMaxDecodeTokens ? plan_decode(shape, multiprocessors)
                                                   : plan_tiled(shape, multiprocessors);
  plan.blocks = std::min(plan.tiles * plan.splits, multiprocessors);
  return plan;
}

}  // namespace takt::cuda

#include <algorithm>
#include <bit>

#include "kernels/cuda/gemm.h"

namespace takt::cuda {
namespace {

constexpr int32_t kMaxSplits = 8;
// Summing the splits takes a fence, an atomic and a read through L2: about 2 microseconds, in
// which a multiprocessor's share of 3 TB/s brings in 5 stages of weights. The producer goes on
// loading meanwhile, so only the last unit of a block pays for it.
constexpr int32_t kReductionStages = 5;

// Does not look at the token count, so every decode batch sums in the same order.
int32_t choose_splits(int32_t tiles, int32_t stages, int32_t multiprocessors) {
  int32_t best = 1;
  int64_t best_cost = int64_t{divide_up(tiles, multiprocessors)} * stages;
  for (int32_t splits = 2; splits <= std::min(kMaxSplits, stages); ++splits) {
    const int32_t waves = divide_up(tiles * splits, multiprocessors);
    if (waves > kMaxSplitWaves) break;
    const int64_t cost = (int64_t{waves} * divide_up(stages, splits)) + kReductionStages;
    if (cost < best_cost) {
      best = splits;
      best_cost = cost;
    }
  }
  return best;
}

GemmPlan plan_decode(const GemmShape& shape, int32_t multiprocessors) {
  const int32_t tiles = divide_up(shape.weight_rows, kDecodeWeightRows);
  const int32_t splits = choose_splits(tiles, divide_up(shape.depth, kTileDepth), multiprocessors);
  const auto tokens = static_cast<int32_t>(std::bit_ceil(static_cast<uint32_t>(shape.tokens)));
  return {.tile_tokens = std::max(8, tokens),
          .tile_weight_rows = kDecodeWeightRows,
          .splits = splits,
          .blocks = std::min(tiles * splits, multiprocessors)};
}

GemmPlan plan_tiled(const GemmShape& shape, int32_t multiprocessors) {
  const auto tiles = [&](int32_t weight_rows) {
    return divide_up(shape.tokens, kTileTokens) * divide_up(shape.weight_rows, weight_rows);
  };
  // A narrow tile does half the arithmetic of a wide one with two thirds of the loads.
  const int32_t narrow_cost = 3 * divide_up(tiles(128), multiprocessors);
  const int32_t wide_cost = 5 * divide_up(tiles(256), multiprocessors);
  const int32_t weight_rows = narrow_cost < wide_cost ? 128 : 256;
  return {.tile_tokens = kTileTokens,
          .tile_weight_rows = weight_rows,
          .blocks = std::min(tiles(weight_rows), multiprocessors)};
}

}  // namespace

GemmPlan plan_gemm(const GemmShape& shape, int32_t multiprocessors) {
  return shape.tokens <= kMaxDecodeTokens ? plan_decode(shape, multiprocessors)
                                          : plan_tiled(shape, multiprocessors);
}

}  // namespace takt::cuda

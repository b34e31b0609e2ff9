#include "kernels/cuda/gemm_plan.h"

#include <algorithm>
#include <limits>
#include <span>

namespace takt::cuda {
namespace {

// One multiprocessor's share of an H100, in a nanosecond. The first two follow from the 800 TFLOP/s
// and 3.0 TB/s that cuBLAS is reported to reach. The rest are assumptions.
constexpr double kOutputStagesPerNs = 48;  // an output's 64 bf16 or 128 FP8 multiply-adds
constexpr double kMemoryBytesPerNs = 22.7;
constexpr double kCacheBytesPerNs = 60;
constexpr double kArrivalNs = 1500;  // of a split: two fences and an atomic
constexpr double kPairingNs = 200;   // the barrier that starts a cluster

// The slowest of the tensor cores, the weights' way from memory, and both operands' way from L2.
double stage_ns(const GemmShape& shape, const GemmTiling& tiling) {
  const double weight_bytes = tiling.weight_rows * kStageRowBytes;
  const double token_bytes = std::min(shape.tokens, tiling.tokens) * kStageRowBytes;
  return std::max({tiling.weight_rows * tiling.tokens / kOutputStagesPerNs,
                   weight_bytes / divide_up(shape.tokens, tiling.tokens) / kMemoryBytesPerNs,
                   (weight_bytes + (token_bytes / tiling.cluster)) / kCacheBytesPerNs});
}

double estimate_ns(const GemmShape& shape, const GemmPlan& plan) {
  const GemmTiling& tiling = plan.tiling;
  const double stage = stage_ns(shape, tiling);
  // A tile's sums, as float32, to or from L2.
  const double sums =
      tiling.weight_rows * std::min(shape.tokens, tiling.tokens) * 4.0 / kCacheBytesPerNs;
  const double whole =
      (divide_up(plan.whole_tiles, plan.clusters) * ((shape.stages() * stage) + (sums / 2))) +
      ((tiling.cluster - 1) * kPairingNs);
  if (tiling.splits == 1) return whole;
  // The producer loads on during an arrival, so only the last one is paid for.
  const int32_t waves = divide_up(plan.units() - plan.whole_tiles, plan.clusters);
  return whole + (waves * ((divide_up(shape.stages(), tiling.splits) * stage) + sums)) +
         kArrivalNs + ((tiling.splits + 0.5) * sums);
}

template <typename Visit>
void for_each_plan(const GemmShape& shape, std::span<const GemmTiling> tiles,
                   const GemmLimits& limits, Visit visit) {
  for (GemmTiling tiling : tiles) {
    for (tiling.cluster = 1; tiling.cluster <= 2; ++tiling.cluster) {
      for (tiling.splits = 1; tiling.splits <= limits.max_splits; ++tiling.splits) {
        if (const auto plan = plan_gemm(shape, tiling, limits)) visit(*plan);
      }
    }
  }
}

GemmPlan fastest(const GemmShape& shape, std::span<const GemmTiling> tiles,
                 const GemmLimits& limits) {
  GemmPlan best;
  double best_ns = std::numeric_limits<double>::infinity();
  for_each_plan(shape, tiles, limits, [&](const GemmPlan& plan) {
    const double ns = estimate_ns(shape, plan);
    if (ns >= best_ns) return;
    best = plan;
    best_ns = ns;
  });
  return best;
}

// The splits are those of one token, so they depend on N and K alone.
GemmPlan plan_decode(const GemmShape& shape, const GemmLimits& limits) {
  GemmShape alone = shape;
  alone.tokens = 1;
  GemmPlan plan = fastest(alone, std::span(kGemmTiles).first(1), limits);
  if (shape.tokens <= plan.tiling.tokens) return plan;
  plan.tiling.tokens = kMaxDecodeTokens;
  // With more tokens than this, they are over a third of what a lone block reads from L2.
  if (shape.tokens <= kMaxDecodeTokens / 2) return plan;
  GemmTiling pairing = plan.tiling;
  pairing.cluster = 2;
  const std::optional<GemmPlan> paired = plan_gemm(shape, pairing, limits);
  return paired && 2 * paired->clusters == plan.clusters ? *paired : plan;
}

}  // namespace

bool is_known_tiling(const GemmTiling& tiling) {
  const GemmTiling tile{.weight_rows = tiling.weight_rows, .tokens = tiling.tokens};
  const int32_t max_cluster = tiling.tokens >= kMaxDecodeTokens ? 2 : 1;
  return std::ranges::find(kGemmTiles, tile) != kGemmTiles.end() && tiling.cluster >= 1 &&
         tiling.cluster <= max_cluster && tiling.splits >= 1 && tiling.splits <= kMaxSplits;
}

std::optional<GemmPlan> plan_gemm(const GemmShape& shape, const GemmTiling& tiling,
                                  const GemmLimits& limits) {
  if (!is_known_tiling(tiling)) return std::nullopt;
  const int32_t room = tiling.cluster == 1 ? limits.multiprocessors : limits.pairs;
  const int32_t weight_rows = tiling.weight_rows * tiling.cluster;
  const int64_t tiles =
      int64_t{divide_up(shape.tokens, tiling.tokens)} * divide_up(shape.weight_rows, weight_rows);
  if (room == 0 || tiles > std::numeric_limits<int32_t>::max() / 2) return std::nullopt;

  GemmPlan plan{.tiling = tiling, .tiles = static_cast<int32_t>(tiles)};
  const int32_t split_tiles = tiling.splits == 1 ? 0 : plan.tiles % room;
  const int64_t partials = int64_t{split_tiles} * tiling.splits * weight_rows * tiling.tokens;
  if (tiling.splits > std::min(limits.max_splits, shape.stages()) ||
      (tiling.splits > 1 && split_tiles == 0) ||
      partials > int64_t{kPartialsPerMultiprocessor} * limits.multiprocessors) {
    return std::nullopt;
  }
  plan.whole_tiles = plan.tiles - split_tiles;
  plan.clusters = std::min(plan.units(), room);
  return plan;
}

GemmPlan plan_gemm(const GemmShape& shape, const GemmLimits& limits) {
  if (shape.tokens <= kMaxDecodeTokens) return plan_decode(shape, limits);
  return fastest(shape, std::span(kGemmTiles).subspan(1), limits);
}

std::vector<GemmTiling> gemm_candidates(const GemmShape& shape, const GemmLimits& limits) {
  std::vector<GemmPlan> plans;
  for_each_plan(shape, kGemmTiles, limits, [&](const GemmPlan& plan) { plans.push_back(plan); });
  std::ranges::stable_sort(plans, {},
                           [&](const GemmPlan& plan) { return estimate_ns(shape, plan); });
  std::vector<GemmTiling> tilings(plans.size());
  std::ranges::transform(plans, tilings.begin(), &GemmPlan::tiling);
  return tilings;
}

}  // namespace takt::cuda

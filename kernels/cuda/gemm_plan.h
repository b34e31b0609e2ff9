#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/cuda/rows.h"

// How a GEMM is divided among the multiprocessors. This is host arithmetic only.

namespace takt::cuda {

// A stage is one swizzled row's worth of K: 64 values of bf16, or 128 of FP8.
inline constexpr int32_t kStageRowBytes = 128;

constexpr int32_t stage_depth(bool is_fp8) { return kStageRowBytes / (is_fp8 ? 1 : 2); }

struct GemmShape {
  int32_t tokens = 0;       // M
  int32_t weight_rows = 0;  // N
  int32_t depth = 0;        // K
  bool is_fp8 = false;

  constexpr int32_t stages() const { return divide_up(depth, stage_depth(is_fp8)); }
};

struct GemmTiling {
  int32_t weight_rows = 0;  // of a block's tile
  int32_t tokens = 0;
  int32_t cluster = 1;  // blocks that take neighbouring weight rows, and share the tokens' loads
  int32_t splits = 1;   // of K, for the tiles that are left after the whole waves

  bool operator==(const GemmTiling&) const = default;
};

inline constexpr int32_t kMaxDecodeTokens = 64;
inline constexpr int32_t kMaxTileTokens = 256;
inline constexpr int32_t kMaxSplits = 8;

// The tiles that have a kernel. The first two are the decode GEMM's.
inline constexpr std::array<GemmTiling, 5> kGemmTiles = {
    {{64, 16}, {64, kMaxDecodeTokens}, {64, 128}, {128, 128}, {128, kMaxTileTokens}}};

// The workspace for a split K, in words. Each split takes a float for each output of its tile, and
// each warpgroup of a split tile takes a counter.
inline constexpr int32_t kPartialsPerMultiprocessor = 128 * kMaxTileTokens;
inline constexpr int32_t kCountersPerMultiprocessor = 2;

struct GemmLimits {
  int32_t multiprocessors = 0;
  int32_t pairs = 0;  // clusters of two that run at once; an odd one out in a GPC is in none
  int32_t max_splits = kMaxSplits;
};

// Here a tile is a whole cluster's, and a unit is a tile or a split of one. Each cluster stays on
// its multiprocessors and takes every `clusters`-th unit.
struct GemmPlan {
  GemmTiling tiling;
  int32_t tiles = 0;
  int32_t whole_tiles = 0;  // the first ones, which are not split
  int32_t clusters = 0;

  constexpr int32_t units() const { return whole_tiles + ((tiles - whole_tiles) * tiling.splits); }
};

// Whether any GEMM could run with it.
bool is_known_tiling(const GemmTiling& tiling);

// Nothing if the tiling is unknown, exceeds a limit or the workspace, or has no tile to split.
std::optional<GemmPlan> plan_gemm(const GemmShape& shape, const GemmTiling& tiling,
                                  const GemmLimits& limits);

// The plan that the cost model expects to be fastest.
GemmPlan plan_gemm(const GemmShape& shape, const GemmLimits& limits);

// Every tiling that has a plan, in the order of the cost model's preference.
std::vector<GemmTiling> gemm_candidates(const GemmShape& shape, const GemmLimits& limits);

}  // namespace takt::cuda

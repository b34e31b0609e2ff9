#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/cuda/rows.h"

// out = in * weights^T on Hopper, in bf16 with float32 sums.

namespace takt::cuda {

// Gated weights alternate 8 rows of gate with the same 8 rows of up. A thread's accumulators are
// 8 apart in both directions, so it holds both halves of an output whichever side weights are on.
inline constexpr int32_t kGateRows = 8;

enum class Epilogue : uint8_t { kBf16, kFloat, kSwiGlu };

// 64 bf16 values fill one swizzled row of 128 bytes.
inline constexpr int32_t kTileDepth = 64;

// The tiled kernel: 128 tokens by 128 or 256 weight rows. Each warp stores 16 tokens.
inline constexpr int32_t kTileTokens = 128;
inline constexpr int32_t kStoreTokens = 16;

// The decode kernel: 64 weight rows by 8, 16, 32 or 64 tokens.
inline constexpr int32_t kDecodeWeightRows = 64;
inline constexpr int32_t kMaxDecodeTokens = 64;

struct GemmShape {
  int32_t tokens = 0;       // M
  int32_t weight_rows = 0;  // N
  int32_t depth = 0;        // K
};

struct GemmPlan {
  int32_t tile_tokens = 0;  // up to kMaxDecodeTokens selects the decode kernel
  int32_t tile_weight_rows = 0;
  int32_t tiles = 0;
  int32_t splits = 1;  // of K, for each tile
  int32_t blocks = 0;

  constexpr bool is_decode() const { return tile_tokens <= kMaxDecodeTokens; }
};

GemmPlan plan_gemm(const GemmShape& shape, int32_t multiprocessors);

// The workspace for a split K. Each split of a tile takes a float for each of the tile's outputs,
// which leaves room for 8 waves of the decode kernel; and a tile takes a counter for each warp.
inline constexpr int32_t kMaxSplitWaves = 8;
inline constexpr int32_t kTileCounters = 8;
inline constexpr int32_t kPartialsPerMultiprocessor =
    kMaxSplitWaves * kDecodeWeightRows * kMaxDecodeTokens;
inline constexpr int32_t kCountersPerMultiprocessor = kMaxSplitWaves * kTileCounters;

struct GemmArguments {
  // Boxes are 128 bytes wide and swizzled. They are tile_tokens, tile_weight_rows and kStoreTokens
  // high. Only the tiled kernel uses out_map.
  CUtensorMap in_map;
  CUtensorMap weights_map;
  CUtensorMap out_map;
  RowsView out;
  GemmShape shape;
  GemmPlan plan;
  Epilogue epilogue;
  float* partials;
  uint32_t* counters;  // zero between launches
};

// Call once before the first launch: they raise the kernels' shared-memory limits.
cudaError_t prepare_tiled_gemm();
cudaError_t prepare_decode_gemm();

cudaError_t tiled_gemm(const GemmArguments& arguments, cudaStream_t stream);
cudaError_t decode_gemm(const GemmArguments& arguments, cudaStream_t stream);

}  // namespace takt::cuda

#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/cuda/gemm_plan.h"
#include "kernels/cuda/rows.h"

// out = in * weights^T + bias on Hopper, from bf16 or FP8 operands with float32 sums.

namespace takt::cuda {

// Gated weights alternate 8 rows of gate with the same 8 rows of up. A thread's accumulators are
// 8 weight rows apart, so it holds both halves of an output.
inline constexpr int32_t kGateRows = 8;

enum class Epilogue : uint8_t { kBf16, kFloat, kSwiGlu };

// What FP8 weights are multiplied by: [rows >> row_shift][per_row]. A row has one scale, or one for
// each stage of K.
struct WeightScales {
  const float* data = nullptr;
  int32_t row_shift = 0;
  int32_t per_row = 1;
};

// Laid out as a RowsView of bf16 or, if there are scales, as Fp8Rows. A GEMM starts to read them
// while the kernel before it is still running.
struct GemmWeights {
  void* data = nullptr;
  int32_t rows = 0;
  int32_t depth = 0;
  const uint16_t* bias = nullptr;  // [rows] of bf16, or null
  WeightScales scales;

  constexpr bool is_fp8() const { return scales.data != nullptr; }
  constexpr RowsView bf16_rows() const { return {.data = data, .count = rows, .width = depth}; }
};

// A warpgroup sends its outputs through shared memory in boxes of this many tokens.
inline constexpr int32_t kStoreTokens = 64;

constexpr bool stores_by_tma(int32_t tile_tokens, Epilogue epilogue) {
  return tile_tokens > kMaxDecodeTokens && epilogue != Epilogue::kFloat;
}

// A warpgroup's 64 weight rows give 64 outputs in bf16, or half as many when gated.
constexpr int32_t store_row_bytes(Epilogue epilogue) {
  return epilogue == Epilogue::kSwiGlu ? 64 : 128;
}

struct GemmArguments {
  // Each box is swizzled over its whole width.
  CUtensorMap weights_map;  // kStageRowBytes by the tile's weight rows
  CUtensorMap in_map;       // kStageRowBytes by the tile's tokens / the cluster's blocks
  CUtensorMap out_map;      // store_row_bytes() by kStoreTokens, if stores_by_tma()
  RowsView out;
  GemmShape shape;
  GemmPlan plan;
  Epilogue epilogue;
  const uint16_t* bias;
  WeightScales weight_scales;
  const float* token_scales;  // for FP8; readable to the end of the last tile
  float* partials;
  uint32_t* counters;  // zero between launches
};

// Call once before the first launch. Raises the kernels' shared-memory limits, and finds how many
// clusters of two blocks the GPU can run at once.
cudaError_t prepare_gemm(int32_t& pairs);

cudaError_t gemm(const GemmArguments& arguments, cudaStream_t stream);

// One tile and type, for the two functions above.
struct GemmKernel {
  void (*function)(GemmArguments);
  int32_t threads;
  int32_t shared_bytes;
};

GemmKernel find_decode_gemm(const GemmTiling& tiling, bool is_fp8);
GemmKernel find_tiled_gemm(const GemmTiling& tiling, bool is_fp8);

}  // namespace takt::cuda

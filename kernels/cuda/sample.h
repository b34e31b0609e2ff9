#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/cuda/rows.h"
#include "takt/core/step.h"

namespace takt::cuda {

// Weights are summed in 64 bits with 40 of them after the point.
inline constexpr int32_t kMaxVocabularySize = 1 << 23;

// The segment of a sample that only pads a step to the size of its graph. These come last.
inline constexpr int32_t kNoSegment = -1;

struct SampleArguments {
  RowsView logits;   // float32, [samples][vocabulary]
  RowsView scratch;  // float32 and as wide, with a row for each block that may be launched
  const Sample* samples;
  const Segment* segments;
  const BlockId* blocks;
  const LogitBias* biases;
  const TokenId* slot_tokens;
  int32_t block_shift;
  SampleResult* results;
};

// Draws as Sampling describes.
cudaError_t sample(const SampleArguments& arguments, cudaStream_t stream);

}  // namespace takt::cuda

#pragma once

#include <span>

#include "takt/core/step.h"

namespace takt::cpu {

// The four arrays have room for row_stride(vocabulary_size) elements each.
struct SampleRow {
  float* logits;  // overwritten
  int vocabulary_size;
  std::span<const LogitBias> biases;
  std::span<const TokenId> history;  // the sequence so far; read only for penalties

  // Working memory.
  float* scratch;
  float* original;
  int32_t* counts;  // all 0, before and after
};

// Draws a token as Sampling describes.
SampleResult draw(const Sample& sample, const SampleRow& row);

}  // namespace takt::cpu

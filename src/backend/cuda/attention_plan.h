#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cuda/attention.h"
#include "takt/core/step.h"
#include "takt/model/ops.h"

namespace takt::cuda {

// A short segment has too few rows to fill the GPU, so its keys are split among blocks.
inline constexpr int32_t kMaxSplitTokens = 16;
inline constexpr int32_t kSplitKeys = 256;
// One block merges a tile's splits in series. Past this many, each split doubles instead.
inline constexpr int32_t kMaxKeySplits = 64;
// The blocks that splitting may add to a step: four waves on an H100, at two to a multiprocessor.
// More would balance no better, and a graph launches this many whether they have work or not.
inline constexpr int32_t kMaxSplitBlocks = 1024;

// Turns a step into the attention kernel's work list, which every layer shares.
class AttentionPlanner {
 public:
  // If `deterministic`, keys are never split, which leaves every row one order of summation.
  explicit AttentionPlanner(const OpsConfig& config, bool deterministic = false);

  // Bounds on any plan.
  int32_t max_partial_rows() const { return max_partial_rows_; }
  int32_t max_items() const { return graph_items(max_tokens_); }
  // The bound on the plan of a step that has at most this many tokens.
  int32_t graph_items(int32_t tokens) const;

  // Longest first, so that the last blocks to start are the quickest. Valid until the next call.
  std::span<const AttentionItem> plan(std::span<const Segment> segments);

 private:
  bool try_plan(std::span<const Segment> segments, int32_t split_keys);
  bool add_tile(const Segment& segment, int32_t row_begin, int32_t split_keys);

  int32_t group_;
  int32_t kv_heads_;
  int32_t max_tokens_;
  int32_t max_sequences_;
  int32_t max_splits_;
  int32_t max_partial_rows_;
  int32_t partial_rows_ = 0;
  std::vector<AttentionItem> items_;
};

}  // namespace takt::cuda

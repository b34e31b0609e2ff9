#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cuda/attention.h"
#include "takt/backend/cuda/cuda_ops.h"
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
// A step this small would leave most multiprocessors without one of the wgmma kernel's tiles. The
// portable kernel's are half the size, and one kernel alone makes the step fit a graph.
inline constexpr int32_t kMaxPortableStepTokens = 256;

// Turns a step into the attention kernels' work list, which every layer shares.
class AttentionPlanner {
 public:
  // Under `deterministic`, one kernel takes every row and keys are never split, which leaves one
  // order of summation. `capability` is the GPU's.
  AttentionPlanner(const OpsConfig& config, const CudaOptions& options, int32_t capability);

  bool has_wgmma() const { return has_wgmma_; }

  // Bounds on any plan.
  int32_t max_partial_rows() const { return max_partial_rows_; }
  int32_t max_items() const { return graph_items(max_tokens_); }
  // The bound on the plan of a step that has at most this many tokens.
  int32_t graph_items(int32_t tokens) const;

  // The wgmma kernel's items and then the portable kernel's. Each part has its longest first, so
  // that the last blocks to start are the quickest. Valid until the next call.
  std::span<const AttentionItem> plan(std::span<const Segment> segments);

  // How many items of the latest plan, once it is padded to `items`, are the wgmma kernel's.
  int32_t wgmma_items(int32_t items) const { return only_wgmma_ ? items : wgmma_items_; }

 private:
  bool takes_wgmma(const Segment& segment) const;
  void add_wgmma_tiles(const Segment& segment);
  bool try_portable_tiles(std::span<const Segment> segments, int32_t split_keys);
  bool add_tile(const Segment& segment, int32_t row_begin, int32_t split_keys);

  int32_t group_;
  int32_t kv_heads_;
  int32_t max_tokens_;
  int32_t max_sequences_;
  int32_t max_splits_;
  int32_t max_partial_rows_;
  bool has_wgmma_;
  bool only_wgmma_;

  int32_t tokens_ = 0;  // these four describe the latest plan
  int32_t wgmma_items_ = 0;
  int32_t partial_rows_ = 0;
  std::vector<AttentionItem> items_;
};

}  // namespace takt::cuda

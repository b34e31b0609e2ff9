#include "src/backend/cuda/attention_plan.h"

#include <algorithm>

#include "kernels/cuda/attention_prefill.h"
#include "src/backend/cuda/device.h"

namespace takt::cuda {
namespace {

// Partial results over all heads: 33 MiB at head size 128. With 32 heads that is half a million
// keys in splits of kSplitKeys. A step with more fills the GPU with longer splits just as well.
constexpr int64_t kMaxPartialHeads = 65536;

int32_t partial_rows_for(const OpsConfig& config, int64_t splits) {
  const int64_t heads = std::min(splits * config.max_tokens * config.heads, kMaxPartialHeads);
  return static_cast<int32_t>(divide_up<int64_t>(heads, config.kv_heads));
}

bool wgmma_can_run(const OpsConfig& config, const CudaOptions& options, int32_t capability) {
  return capability == kHopperCapability && !options.portable_attention && !options.fp8_cache &&
         config.block_size >= kPageKeys && config.heads / config.kv_heads <= kPrefillRows;
}

void sort_longest_first(std::span<AttentionItem> items) {
  std::ranges::sort(items, std::ranges::greater(),
                    [](const AttentionItem& item) { return item.key_end - item.key_begin; });
}

}  // namespace

AttentionPlanner::AttentionPlanner(const OpsConfig& config, const CudaOptions& options,
                                   int32_t capability)
    : group_(config.heads / config.kv_heads),
      kv_heads_(config.kv_heads),
      max_tokens_(config.max_tokens),
      max_sequences_(config.max_sequences),
      max_splits_(options.deterministic
                      ? 1
                      : std::min(divide_up(config.max_positions, kSplitKeys), kMaxKeySplits)),
      max_partial_rows_(partial_rows_for(config, max_splits_)),
      has_wgmma_(wgmma_can_run(config, options, capability)),
      only_wgmma_(has_wgmma_ && options.deterministic) {
  items_.reserve(max_items());
}

int32_t AttentionPlanner::graph_items(int32_t tokens) const {
  // A segment has at most one ragged tile, and no whole tile has fewer than kAttentionRows.
  const int64_t tiles =
      (int64_t{tokens} * group_ / kAttentionRows) + std::min(tokens, max_sequences_);
  return static_cast<int32_t>(std::min(tiles * max_splits_, tiles + (kMaxSplitBlocks / kv_heads_)));
}

std::span<const AttentionItem> AttentionPlanner::plan(std::span<const Segment> segments) {
  tokens_ = 0;
  for (const Segment& segment : segments) tokens_ += segment.token_count;
  items_.clear();
  for (const Segment& segment : segments) {
    if (takes_wgmma(segment)) add_wgmma_tiles(segment);
  }
  wgmma_items_ = static_cast<int32_t>(items_.size());
  int32_t split_keys = kSplitKeys;
  while (!try_portable_tiles(segments, split_keys)) split_keys *= 2;
  sort_longest_first(std::span(items_).first(wgmma_items_));
  sort_longest_first(std::span(items_).subspan(wgmma_items_));
  return items_;
}

bool AttentionPlanner::takes_wgmma(const Segment& segment) const {
  return only_wgmma_ ||
         (has_wgmma_ && tokens_ > kMaxPortableStepTokens && segment.token_count > kMaxSplitTokens);
}

void AttentionPlanner::add_wgmma_tiles(const Segment& segment) {
  for (int32_t first = 0; first < segment.token_count; first += prefill_tokens(group_)) {
    const int32_t count = std::min(prefill_tokens(group_), segment.token_count - first);
    items_.push_back({.token_begin = segment.token_begin,
                      .position = segment.position,
                      .block_begin = segment.block_begin,
                      .row_begin = first * group_,
                      .row_count = count * group_,
                      .key_end = segment.position + first + count,
                      .splits = 1});
  }
}

// False if the splits are too many.
bool AttentionPlanner::try_portable_tiles(std::span<const Segment> segments, int32_t split_keys) {
  items_.resize(wgmma_items_);
  partial_rows_ = 0;
  for (const Segment& segment : segments) {
    if (takes_wgmma(segment)) continue;
    for (int32_t row = 0; row < segment.token_count * group_; row += kAttentionRows) {
      if (!add_tile(segment, row, split_keys)) return false;
    }
  }
  return std::ssize(items_) <= graph_items(tokens_);
}

// False if the partial results do not fit.
bool AttentionPlanner::add_tile(const Segment& segment, int32_t row_begin, int32_t split_keys) {
  const int32_t row_count = std::min(kAttentionRows, (segment.token_count * group_) - row_begin);
  const int32_t keys = segment.position + ((row_begin + row_count - 1) / group_) + 1;
  if (segment.token_count > kMaxSplitTokens) split_keys = keys;
  while (divide_up(keys, split_keys) > max_splits_) split_keys *= 2;

  const int32_t splits = divide_up(keys, split_keys);
  const int32_t partial_rows = splits > 1 ? splits * row_count : 0;
  if (partial_rows_ + partial_rows > max_partial_rows_) return false;
  for (int32_t split = 0; split < splits; ++split) {
    items_.push_back({.token_begin = segment.token_begin,
                      .position = segment.position,
                      .block_begin = segment.block_begin,
                      .row_begin = row_begin,
                      .row_count = row_count,
                      .key_begin = split * split_keys,
                      .key_end = std::min(keys, (split + 1) * split_keys),
                      .split = split,
                      .splits = splits,
                      .partial_begin = partial_rows_});
  }
  partial_rows_ += partial_rows;
  return true;
}

}  // namespace takt::cuda

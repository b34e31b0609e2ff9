#include "src/backend/cuda/attention_plan.h"

#include <algorithm>

namespace takt::cuda {
namespace {

// Partial results over all heads: 33 MiB at head size 128. With 32 heads that is half a million
// keys in splits of kSplitKeys. A step with more fills the GPU with longer splits just as well.
constexpr int64_t kMaxPartialHeads = 65536;

int32_t partial_rows_for(const OpsConfig& config, int64_t splits) {
  const int64_t heads = std::min(splits * config.max_tokens * config.heads, kMaxPartialHeads);
  return static_cast<int32_t>(divide_up<int64_t>(heads, config.kv_heads));
}

}  // namespace

AttentionPlanner::AttentionPlanner(const OpsConfig& config, bool deterministic)
    : group_(config.heads / config.kv_heads),
      kv_heads_(config.kv_heads),
      max_tokens_(config.max_tokens),
      max_sequences_(config.max_sequences),
      max_splits_(
          deterministic ? 1 : std::min(divide_up(config.max_positions, kSplitKeys), kMaxKeySplits)),
      max_partial_rows_(partial_rows_for(config, max_splits_)) {
  items_.reserve(max_items());
}

int32_t AttentionPlanner::graph_items(int32_t tokens) const {
  // A segment has at most one ragged tile.
  const int64_t tiles =
      (int64_t{tokens} * group_ / kAttentionRows) + std::min(tokens, max_sequences_);
  return static_cast<int32_t>(std::min(tiles * max_splits_, tiles + (kMaxSplitBlocks / kv_heads_)));
}

std::span<const AttentionItem> AttentionPlanner::plan(std::span<const Segment> segments) {
  int32_t split_keys = kSplitKeys;
  while (!try_plan(segments, split_keys)) split_keys *= 2;
  std::ranges::sort(items_, std::ranges::greater(),
                    [](const AttentionItem& item) { return item.key_end - item.key_begin; });
  return items_;
}

bool AttentionPlanner::try_plan(std::span<const Segment> segments, int32_t split_keys) {
  items_.clear();
  partial_rows_ = 0;
  int32_t tokens = 0;
  for (const Segment& segment : segments) {
    tokens += segment.token_count;
    for (int32_t row = 0; row < segment.token_count * group_; row += kAttentionRows) {
      if (!add_tile(segment, row, split_keys)) return false;
    }
  }
  return std::ssize(items_) <= graph_items(tokens);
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

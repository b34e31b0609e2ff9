#include "tests/support/steps.h"

#include <algorithm>
#include <numeric>

#include "takt/core/check.h"

namespace takt {
namespace {

template <typename Range>
int32_t count(const Range& range) {
  return static_cast<int32_t>(range.size());
}

}  // namespace

std::vector<std::vector<BlockId>> shuffled_tables(std::span<const int32_t> lengths,
                                                  int32_t block_size) {
  int32_t total = 0;
  for (const int32_t length : lengths) total += blocks_for(length, block_size);
  std::vector<BlockId> blocks(total);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::ranges::sort(blocks, {}, [](BlockId block) { return mix_bits(block + kGoldenGamma); });

  std::vector<std::vector<BlockId>> tables;
  auto next = blocks.begin();
  for (const int32_t length : lengths) {
    const auto end = next + blocks_for(length, block_size);
    tables.emplace_back(next, end);
    next = end;
  }
  return tables;
}

void add_segment(Step& step, std::span<const TokenId> tokens, int32_t position,
                 std::span<const BlockId> table, int32_t block_size) {
  const int32_t blocks = blocks_for(position + count(tokens), block_size);
  TAKT_CHECK(!tokens.empty() && blocks <= count(table));
  step.segments.push_back({.position = position,
                           .token_begin = count(step.tokens),
                           .token_count = count(tokens),
                           .block_begin = count(step.blocks),
                           .block_count = blocks});
  step.tokens.insert(step.tokens.end(), tokens.begin(), tokens.end());
  step.blocks.insert(step.blocks.end(), table.begin(), table.begin() + blocks);
}

Sample& add_sample(Step& step, int32_t offset, std::span<const LogitBias> biases) {
  const Segment& segment = step.segments.back();
  TAKT_CHECK(offset >= 0 && offset < segment.token_count);
  step.samples.push_back({.segment = count(step.segments) - 1,
                          .row = segment.token_begin + offset,
                          .position = segment.position + offset + 1,
                          .prompt_length = segment.position + offset + 1,
                          .bias_begin = count(step.biases),
                          .bias_count = count(biases)});
  step.biases.insert(step.biases.end(), biases.begin(), biases.end());
  return step.samples.back();
}

}  // namespace takt

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "takt/core/step.h"

namespace takt {

constexpr int32_t blocks_for(int32_t positions, int32_t block_size) {
  return (positions + block_size - 1) / block_size;
}

// Block tables for sequences of these lengths. Together they use blocks 0 to n - 1, shuffled.
std::vector<std::vector<BlockId>> shuffled_tables(std::span<const int32_t> lengths,
                                                  int32_t block_size);

// `table` may run past the segment; the step gets only the part it needs.
void add_segment(Step& step, std::span<const TokenId> tokens, int32_t position,
                 std::span<const BlockId> table, int32_t block_size);

// Asks for the token after the last segment's token number `offset`, with an all-prompt history.
Sample& add_sample(Step& step, int32_t offset, std::span<const LogitBias> biases = {});

}  // namespace takt

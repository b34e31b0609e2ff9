#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <numbers>

#include "kernels/cuda/rows.h"

namespace takt::cuda {

// The query heads that share a KV head are packed into rows: row r of a segment is its token
// r / group, and head r % group of the group. A block takes a tile of rows through a range of keys.
inline constexpr int32_t kAttentionRows = 64;
inline constexpr int32_t kAttentionKeys = 64;

// 1 / sqrt(head size), for scores in base 2.
template <int kHeadSize>
  requires(kHeadSize == 64 || kHeadSize == 128)
inline constexpr float kScoreScale =
    std::numbers::log2e_v<float> * (kHeadSize == 64 ? 0.125F : std::numbers::sqrt2_v<float> / 16);

// The work of one block for each KV head. Items without rows may pad the end of a list.
struct AttentionItem {
  int32_t token_begin;  // these three are the segment's
  int32_t position;
  int32_t block_begin;
  int32_t row_begin;
  int32_t row_count;  // at most the kernel's tile
  int32_t key_begin;  // a multiple of kAttentionKeys
  int32_t key_end;    // a multiple too, or one past the last row's position
  // When `splits` is above 1, the tile's splits own row_count partial rows each, in order, from
  // partial_begin on. The tile also owns the counter of that index.
  int32_t split;
  int32_t splits;
  int32_t partial_begin;
};

struct AttentionArguments {
  RowsView qkv;  // [tokens][heads + 2 * kv_heads][head_size]
  RowsView out;  // [tokens][heads][head_size]
  KvCache cache;
  int32_t group;  // heads / kv_heads
  int32_t item_count;
  const AttentionItem* items;
  const int32_t* blocks;
  float* partial_values;   // [partial rows][kv_heads][head_size]
  float* partial_softmax;  // [partial rows][kv_heads][the largest score, the sum of weights]
  uint32_t* counters;      // [partial rows][kv_heads], zero between launches
};

// Call once before the first launch: it raises the kernel's shared-memory limit.
cudaError_t prepare_attention();

// Head size 64 or 128. An FP8 cache needs sm_90 or later.
cudaError_t attention(const AttentionArguments& arguments, cudaStream_t stream);

}  // namespace takt::cuda

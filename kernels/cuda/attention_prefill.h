#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/cuda/attention.h"

namespace takt::cuda {

// A tile is as many whole tokens as fit these rows, and its keys are never split.
inline constexpr int32_t kPrefillRows = 128;
// One load brings this many keys or values, so a cache block must hold at least as many.
inline constexpr int32_t kPageKeys = 64;
// The values in a row of a load: the 128 bytes of the swizzle.
inline constexpr int32_t kBoxColumns = 64;

constexpr int32_t prefill_tokens(int32_t group) { return kPrefillRows / group; }

struct PrefillArguments {
  // [tokens][heads][head_size], in boxes of [prefill_tokens()][group][kBoxColumns].
  CUtensorMap queries;
  // The layer's keys and then its values, as [rows][kPageKeys][head_size] in boxes of
  // [1][kPageKeys][kBoxColumns]. Both outer strides are one row, so the box at (r - s, s) is the
  // kPageKeys - s rows from r on, followed by s rows that are out of bounds and arrive as zeros.
  CUtensorMap pages;
  RowsView out;  // [tokens][heads][head_size]
  KvCache cache;
  int32_t value_row;  // where the values start in `pages`
  int32_t group;
  int32_t item_count;
  const AttentionItem* items;  // longest first
  const int32_t* blocks;
};

// Call once before the first launch: it raises the kernel's shared-memory limit.
cudaError_t prepare_prefill_attention();

// sm_90a only. Head size 64 or 128, and a bf16 cache.
cudaError_t prefill_attention(const PrefillArguments& arguments, int32_t multiprocessors,
                              cudaStream_t stream);

}  // namespace takt::cuda

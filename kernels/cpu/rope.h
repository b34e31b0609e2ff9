#pragma once

#include "kernels/cpu/layout.h"

namespace takt::cpu {

// One token's heads that belong to one KV head.
struct HeadGroup {
  float* queries;      // [query_heads][head_size]
  const float* key;    // [head_size]
  const float* value;  // [head_size]
  bool bf16_queries;   // rounds them once rotated, for Attention::bf16_dot
  int query_heads;
};

// Rotates the queries in place, and stores the rotated key and the value at `position`.
// `rotation` is head_size / 2 cosines and then as many sines.
void rotate_and_store(const HeadGroup& group, const float* rotation, const CacheView& cache,
                      int position);

}  // namespace takt::cpu

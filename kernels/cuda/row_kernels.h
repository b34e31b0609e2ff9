#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/cuda/rows.h"
#include "takt/core/step.h"

// The kernels that work a row at a time. Each needs at least one row.

namespace takt::cuda {

// The slot of a row that only pads a step to the size of its graph. Nothing is stored for it.
inline constexpr int32_t kNoSlot = -1;

struct RecordTokensArguments {
  int32_t count;
  TokenId* tokens;               // [count]; pending ones are filled in
  const int32_t* slots;          // [count]
  const SampleResult* previous;  // the results of the step before
  TokenId* slot_tokens;          // [the cache's slots]
};

cudaError_t record_tokens(const RecordTokensArguments& arguments, cudaStream_t stream);

// out[row] = in[indices[row] - first], or zeros if `in` has no such row. This is both the
// embedding, or a rank's part of it, and the choice of sampled rows.
cudaError_t gather_rows(const RowsView& in, const int32_t* indices, const RowsView& out,
                        cudaStream_t stream, int32_t first = 0);

// Sets every row to `values`, which are bf16 and padded as a row is.
cudaError_t repeat_row(const uint16_t* values, const RowsView& out, cudaStream_t stream);

struct AddNormArguments {
  RowsView delta;  // its data may be null
  RowsView residual;
  RowsView weight;  // one row
  RowsView out;
  float epsilon;
};

// residual += delta; out = RMSNorm(residual) * weight.
cudaError_t add_norm(const AddNormArguments& arguments, cudaStream_t stream);

inline constexpr int32_t kMaxHeadSize = 128;

struct RotateArguments {
  RowsView qkv;  // [tokens][heads + 2 * kv_heads][head_size]
  KvCache cache;
  int32_t heads;
  float scale;
  const float* frequencies;  // [head_size / 2]
  const int32_t* positions;  // [tokens]
  const int32_t* slots;      // [tokens]

  // RMSNorm weights in bf16: [head_size] each, or null.
  const uint16_t* query_norm;
  const uint16_t* key_norm;
  float epsilon;
};

// Normalises and rotates the queries and keys. The queries stay in place, and the keys and the
// values go to the cache.
cudaError_t rotate_and_store(const RotateArguments& arguments, cudaStream_t stream);

// out = SiLU(gate) * up, where the columns of `in` alternate kGateRows of each.
cudaError_t swiglu_rows(const RowsView& in, const RowsView& out, cudaStream_t stream);

}  // namespace takt::cuda

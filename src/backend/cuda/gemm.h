#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>

#include "kernels/cuda/rows.h"
#include "takt/core/status.h"

namespace takt::cuda {

// Multiplies on one stream. `in` and `weights` are bf16 and have at least one row.
class Gemm {
 public:
  virtual ~Gemm() = default;

  virtual std::string_view name() const = 0;

  // Called at set-up for each matrix that gated_linear() will be given.
  virtual Status reserve_gated(int32_t max_rows, const RowsView& weights) = 0;

  virtual Status linear(const RowsView& in, const RowsView& weights, const RowsView& out) = 0;
  // `weights` alternates kGateRows rows of gate and of up, and `out` is bf16.
  virtual Status gated_linear(const RowsView& in, const RowsView& weights, const RowsView& out) = 0;
};

Result<std::unique_ptr<Gemm>> make_wgmma_gemm(int32_t multiprocessors, cudaStream_t stream);

// Loads the library, which nothing else needs.
Result<std::unique_ptr<Gemm>> make_cublas_gemm(cudaStream_t stream);

}  // namespace takt::cuda

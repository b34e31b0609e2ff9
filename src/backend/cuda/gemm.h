#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "kernels/cuda/gemm.h"
#include "kernels/cuda/row_kernels.h"
#include "src/backend/cuda/device.h"
#include "src/backend/cuda/gemm_table.h"
#include "takt/backend/cuda/cuda_ops.h"
#include "takt/core/status.h"

namespace takt::cuda {

// Multiplies on one stream. `in` is bf16 and has at least one row.
class Gemm {
 public:
  virtual ~Gemm() = default;

  virtual std::string_view name() const = 0;
  virtual bool takes_fp8() const = 0;

  // Called at set-up for each matrix, since a product never allocates.
  virtual Status reserve(int32_t max_rows, const GemmWeights& weights, bool is_gated) = 0;

  virtual Status linear(const RowsView& in, const GemmWeights& weights, const RowsView& out) = 0;
  // `weights` alternates kGateRows rows of gate and of up, and `out` is bf16.
  virtual Status gated_linear(const RowsView& in, const GemmWeights& weights,
                              const RowsView& out) = 0;

  // The norm is here because it can quantize its output on the way, for the next product. Call
  // forget_norm() if anything else may write that output in between.
  virtual Status add_norm(const AddNormArguments& arguments) = 0;
  virtual void forget_norm() {}
};

// For measuring tilings against each other.
class TunableGemm : public Gemm {
 public:
  virtual std::vector<GemmTiling> candidates(const GemmShape& shape) const = 0;
  // The one that a product of this shape would use.
  virtual GemmTiling tiling(const GemmShape& shape) const = 0;
  // Until it is cleared, a product for which it is no candidate is an error.
  virtual void force(std::optional<GemmTiling> tiling) = 0;
};

struct WgmmaOptions {
  int32_t multiprocessors = 0;
  // Never splits K, so that an output's bits do not depend on the other rows or on their number.
  bool deterministic = false;
  GemmTable table;
};

Result<std::unique_ptr<TunableGemm>> make_wgmma_gemm(WgmmaOptions options, cudaStream_t stream);

// Loads the library, which nothing else needs.
Result<std::unique_ptr<Gemm>> make_cublas_gemm(cudaStream_t stream);

// The one that the options ask for, or why the GPU cannot have it.
Result<std::unique_ptr<Gemm>> make_gemm(const CudaOptions& options, const DeviceInfo& device,
                                        cudaStream_t stream);

}  // namespace takt::cuda

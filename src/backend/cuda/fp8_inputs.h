#pragma once

#include <cstdint>

#include "kernels/cuda/quantize.h"
#include "src/backend/cuda/device.h"

namespace takt::cuda {

// The FP8 copy of a product's input, with a scale for each token. There is room for one at a time.
class Fp8Inputs {
 public:
  explicit Fp8Inputs(cudaStream_t stream) : stream_(stream) {}

  Status reserve(int32_t max_rows, int32_t width);

  // Also makes the copy, if there is room for it. With no FP8 weights, there is none.
  Status add_norm(const AddNormArguments& arguments);
  void forget_norm() { normed_ = {}; }

  // Launches a kernel, unless `in` is what the norm has just copied.
  Result<Fp8Rows> quantize(const RowsView& in);

 private:
  Fp8Rows copy_of(const RowsView& in) const;
  bool has_room(const RowsView& in) const { return in.count <= rows_ && in.width <= width_; }

  cudaStream_t stream_;
  int32_t rows_ = 0;
  int32_t width_ = 0;
  DeviceMemory values_;
  DeviceMemory scales_;
  RowsView normed_;
};

}  // namespace takt::cuda

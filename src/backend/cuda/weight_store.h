#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "kernels/cuda/rows.h"
#include "src/backend/cuda/device.h"
#include "takt/model/tensor.h"

namespace takt::cuda {

// Owns the weights on the device, as bf16 rows. They are converted straight into two small pinned
// buffers, one filling while the other is copied, so the host never holds a second copy.
class WeightStore {
 public:
  Status initialise(cudaStream_t stream);

  // The rows of all the parts, in order.
  Result<RowsView> add(std::span<const Tensor> parts);
  // kGateRows rows of each in turn, made up to a whole turn with zeros.
  Result<RowsView> add_gated(const Tensor& gate, const Tensor& up);

 private:
  struct Staging {
    PinnedMemory memory;
    EventHandle copied;
  };

  // Given a row of zeros.
  using FillRow = std::function<void(int32_t row, std::span<Bf16> values)>;

  Result<RowsView> upload(int64_t rows, int32_t width, const FillRow& fill);

  cudaStream_t stream_ = nullptr;
  std::array<Staging, 2> staging_;
  std::vector<DeviceMemory> matrices_;
};

}  // namespace takt::cuda

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <vector>

#include "kernels/cuda/gemm.h"
#include "src/backend/cuda/device.h"
#include "takt/model/tensor.h"

namespace takt::cuda {

// Which matrices are held in FP8: none, those that the checkpoint stores so, or all.
enum class Fp8Use : uint8_t { kNever, kAsStored, kAlways };

// Owns the weights on the device. They are converted straight into two small pinned buffers, one
// filling while the other is copied, so the host never holds a second copy. A result lasts as long
// as the store, and is complete once the stream has been synchronised.
class WeightStore {
 public:
  Status initialise(cudaStream_t stream);

  // The rows of all the parts, in order.
  Result<const GemmWeights*> add(std::span<const Tensor> parts, Fp8Use fp8 = Fp8Use::kNever);
  // kGateRows rows of each in turn, made up to a whole turn with zeros.
  Result<const GemmWeights*> add_gated(const Tensor& gate, const Tensor& up,
                                       Fp8Use fp8 = Fp8Use::kNever);

 private:
  struct Staging {
    PinnedMemory memory;
    EventHandle copied;
  };

  // Where a row of the matrix comes from. A row past the part's last is zeros.
  struct Origin {
    const Tensor& part;
    int32_t row;
  };

  struct Source {
    std::span<const Tensor> parts;
    int64_t rows;
    std::function<Origin(int32_t row)> origin;

    void read_bf16(int32_t row, std::byte* target) const;
  };

  // Given a row of zeros.
  using FillRow = std::function<void(int32_t row, std::byte* target)>;
  using SendRows = std::function<Status(int32_t first, int32_t count, const void* staged)>;

  Result<const GemmWeights*> store(const Source& source, Fp8Use fp8);
  Status copy_bf16(const Source& source, GemmWeights& weights);
  Status copy_fp8(const Source& source, GemmWeights& weights);
  Status quantize(const Source& source, GemmWeights& weights);

  Result<void*> allocate(int64_t bytes);
  Result<void*> upload(int32_t rows, int64_t row_bytes, const FillRow& fill);
  Status stage(int32_t rows, int64_t row_bytes, const FillRow& fill, const SendRows& send);

  cudaStream_t stream_ = nullptr;
  std::array<Staging, 2> staging_;
  size_t turn_ = 0;
  DeviceMemory unquantized_;  // one staging buffer's rows
  std::vector<DeviceMemory> memory_;
  std::deque<GemmWeights> matrices_;
};

}  // namespace takt::cuda

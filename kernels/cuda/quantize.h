#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/cuda/row_kernels.h"
#include "kernels/cuda/rows.h"

// From bf16 to FP8 (e4m3), on Hopper. A row's largest size becomes 448, the largest in e4m3.

namespace takt::cuda {

// A row stands for its bytes times its scale. Rows are padded to the 16 bytes of TMA's strides.
struct Fp8Rows {
  uint8_t* data = nullptr;
  float* scales = nullptr;  // [count]
  int32_t count = 0;
  int32_t width = 0;

  constexpr int64_t row_bytes() const { return int64_t{divide_up(width, 16)} * 16; }
  constexpr int64_t bytes() const { return count * row_bytes(); }
};

cudaError_t quantize_rows(const RowsView& in, const Fp8Rows& out, cudaStream_t stream);

// add_norm(), and then quantize_rows() of its output, in one launch.
cudaError_t add_norm_and_quantize(const AddNormArguments& arguments, const Fp8Rows& quantized,
                                  cudaStream_t stream);

}  // namespace takt::cuda

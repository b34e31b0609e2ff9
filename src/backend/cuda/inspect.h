#pragma once

#include <cuda_runtime_api.h>

#include <span>

#include "kernels/cuda/rows.h"
#include "takt/core/status.h"

namespace takt::cuda {

// Copy the first rows of a matrix, as many as `values` holds, as unpadded float32. Both wait.
Status read_rows(const RowsView& view, std::span<float> values, cudaStream_t stream);
Status write_rows(const RowsView& view, std::span<const float> values, cudaStream_t stream);

}  // namespace takt::cuda

#pragma once

#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/row_kernels.h"
#include "kernels/cuda/vector.cuh"

namespace takt::cuda {

// Called by a whole block.
__device__ inline void add_norm_row(const AddNormArguments& arguments, int row) {
  const int width = arguments.residual.width;
  float squares = 0;
  for_each_vector(width, [&](int column) {
    Values values = load_values(arguments.residual, row, column);
    if (arguments.delta.data != nullptr) {
      const Values delta = load_values(arguments.delta, row, column);
#pragma unroll
      for (int i = 0; i < kVectorSize; ++i) values[i] += delta[i];
      store_values(arguments.residual, row, column, values);
    }
#pragma unroll
    for (int i = 0; i < kVectorSize; ++i) {
      if (column + i < width) squares = fmaf(values[i], values[i], squares);
    }
  });
  const float scale = rsqrtf((block_sum(squares) / static_cast<float>(width)) + arguments.epsilon);

  // A thread reads back only what it wrote.
  for_each_vector(width, [&](int column) {
    Values values = load_values(arguments.residual, row, column);
    const Values weight = load_values(arguments.weight, 0, column);
#pragma unroll
    for (int i = 0; i < kVectorSize; ++i) values[i] = values[i] * scale * weight[i];
    store_values(arguments.out, row, column, values);
  });
}

}  // namespace takt::cuda

#pragma once

#include <algorithm>
#include <array>

#include "kernels/cuda/ptx/scalar.cuh"
#include "kernels/cuda/rows.h"

namespace takt::cuda {

// Eight consecutive values of a row, from a column that is a multiple of 8.
using Values = std::array<float, kVectorSize>;

__device__ inline Values load_values(const uint16_t* source) {
  const uint4 v = *reinterpret_cast<const uint4*>(source);
  return {low_bf16(v.x), high_bf16(v.x), low_bf16(v.y), high_bf16(v.y),
          low_bf16(v.z), high_bf16(v.z), low_bf16(v.w), high_bf16(v.w)};
}

__device__ inline void store_values(uint16_t* target, const Values& v) {
  *reinterpret_cast<uint4*>(target) = make_uint4(pack_bf16(v[0], v[1]), pack_bf16(v[2], v[3]),
                                                 pack_bf16(v[4], v[5]), pack_bf16(v[6], v[7]));
}

__device__ inline Values load_values(const RowsView& view, int row, int column) {
  if (!view.is_float) return load_values(view.at<uint16_t>(row, column));
  const auto* source = reinterpret_cast<const float4*>(view.at<float>(row, column));
  const float4 low = source[0];
  const float4 high = source[1];
  return {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
}

__device__ inline void store_values(const RowsView& view, int row, int column, const Values& v) {
  if (view.is_float) {
    auto* target = reinterpret_cast<float4*>(view.at<float>(row, column));
    target[0] = make_float4(v[0], v[1], v[2], v[3]);
    target[1] = make_float4(v[4], v[5], v[6], v[7]);
  } else {
    store_values(view.at<uint16_t>(row, column), v);
  }
}

// Deals the vectors of a row out to the block's threads, and calls function(first column).
template <typename Function>
__device__ void for_each_vector(int width, Function function) {
  for (int column = thread_index() * kVectorSize; column < width;
       column += thread_count() * kVectorSize) {
    function(column);
  }
}

inline constexpr int kMaxRowThreads = 512;

// Whole warps, and no more than have a vector to work on.
constexpr int threads_for(int width) {
  return std::min(divide_up(width, kVectorSize * kWarpSize) * kWarpSize, int{kMaxRowThreads});
}

}  // namespace takt::cuda

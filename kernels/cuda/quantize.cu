#include "kernels/cuda/add_norm.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/fp8.cuh"
#include "kernels/cuda/quantize.h"

namespace takt::cuda {
namespace {

constexpr float kLargestFp8 = 448;
// Keeps the scale of a row of zeros, and its inverse, normal numbers.
constexpr float kLeastSize = 0x1p-100F;

__device__ uint32_t pack_scaled(const float* four, float factor) {
  return pack_e4m3(four[0] * factor, four[1] * factor, four[2] * factor, four[3] * factor);
}

// Called by a whole block. A NaN does not count towards the scale, and stays a NaN.
__device__ void quantize_row(const RowsView& in, const Fp8Rows& out, int row) {
  float size = kLeastSize;
  for_each_vector(in.width, [&](int column) {
    const Values values = load_values(in.at<uint16_t>(row, column));
#pragma unroll
    for (int i = 0; i < kVectorSize; ++i) {
      if (column + i < in.width) size = fmaxf(size, fabsf(values[i]));
    }
  });
  const auto larger = [](float a, float b) { return fmaxf(a, b); };
  size = warp_reduce(exchange_between_warps(warp_reduce(size, larger)), larger);
  if (thread_index() == 0) out.scales[row] = size / kLargestFp8;

  const float factor = kLargestFp8 / size;
  for_each_vector(in.width, [&](int column) {
    const Values values = load_values(in.at<uint16_t>(row, column));
    *reinterpret_cast<uint2*>(out.data + (row * out.row_bytes()) + column) =
        make_uint2(pack_scaled(values.data(), factor), pack_scaled(&values[4], factor));
  });
}

__global__ __launch_bounds__(kMaxRowThreads) void quantize_kernel(RowsView in, Fp8Rows out) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  quantize_row(in, out, block_index());
}

__global__ __launch_bounds__(kMaxRowThreads) void add_norm_and_quantize_kernel(
    AddNormArguments arguments, Fp8Rows quantized) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  add_norm_row(arguments, block_index());
  quantize_row(arguments.out, quantized, block_index());  // a thread reads back only what it wrote
}

}  // namespace

cudaError_t quantize_rows(const RowsView& in, const Fp8Rows& out, cudaStream_t stream) {
  return launch_kernel(quantize_kernel, {.blocks = in.count, .threads = threads_for(in.width)},
                       stream, in, out);
}

cudaError_t add_norm_and_quantize(const AddNormArguments& arguments, const Fp8Rows& quantized,
                                  cudaStream_t stream) {
  const LaunchShape shape{.blocks = quantized.count, .threads = threads_for(quantized.width)};
  return launch_kernel(add_norm_and_quantize_kernel, shape, stream, arguments, quantized);
}

}  // namespace takt::cuda

#include "kernels/cuda/gemm.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/row_kernels.h"
#include "kernels/cuda/vector.cuh"

namespace takt::cuda {
namespace {

static_assert(kGateRows == kVectorSize);

__global__ __launch_bounds__(kMaxRowThreads) void swiglu_kernel(RowsView in, RowsView out) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int row = block_index();
  for_each_vector(out.width, [&](int column) {
    Values values = load_values(in, row, 2 * column);
    const Values up = load_values(in, row, (2 * column) + kGateRows);
#pragma unroll
    for (int i = 0; i < kVectorSize; ++i) values[i] = swiglu(values[i], up[i]);
    store_values(out, row, column, values);
  });
}

}  // namespace

cudaError_t swiglu_rows(const RowsView& in, const RowsView& out, cudaStream_t stream) {
  return launch_kernel(swiglu_kernel, {.blocks = out.count, .threads = threads_for(out.width)},
                       stream, in, out);
}

}  // namespace takt::cuda

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/row_kernels.h"
#include "kernels/cuda/vector.cuh"

namespace takt::cuda {
namespace {

__global__ __launch_bounds__(kMaxRowThreads) void repeat_row_kernel(const uint16_t* values,
                                                                    RowsView out) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  for_each_vector(out.width, [&](int column) {
    store_values(out, block_index(), column, load_values(values + column));
  });
}

}  // namespace

cudaError_t repeat_row(const uint16_t* values, const RowsView& out, cudaStream_t stream) {
  return launch_kernel(repeat_row_kernel, {.blocks = out.count, .threads = threads_for(out.width)},
                       stream, values, out);
}

}  // namespace takt::cuda

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/row_kernels.h"
#include "kernels/cuda/vector.cuh"

namespace takt::cuda {
namespace {

__global__ __launch_bounds__(kMaxRowThreads) void gather_rows_kernel(RowsView in,
                                                                     const int32_t* indices,
                                                                     RowsView out, int32_t first) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int row = block_index();
  const int source = indices[row] - first;
  const bool is_here = source >= 0 && source < in.count;
  for_each_vector(out.width, [&](int column) {
    store_values(out, row, column, is_here ? load_values(in, source, column) : Values{});
  });
}

}  // namespace

cudaError_t gather_rows(const RowsView& in, const int32_t* indices, const RowsView& out,
                        cudaStream_t stream, int32_t first) {
  return launch_kernel(gather_rows_kernel, {.blocks = out.count, .threads = threads_for(out.width)},
                       stream, in, indices, out, first);
}

}  // namespace takt::cuda

#include "kernels/cuda/add_norm.cuh"
#include "kernels/cuda/launch.cuh"

namespace takt::cuda {
namespace {

__global__ __launch_bounds__(kMaxRowThreads) void add_norm_kernel(AddNormArguments arguments) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  add_norm_row(arguments, block_index());
}

}  // namespace

cudaError_t add_norm(const AddNormArguments& arguments, cudaStream_t stream) {
  const RowsView& out = arguments.out;
  return launch_kernel(add_norm_kernel, {.blocks = out.count, .threads = threads_for(out.width)},
                       stream, arguments);
}

}  // namespace takt::cuda

#include "kernels/cuda/row_kernels.h"
#include "kernels/cuda/vector.cuh"

namespace takt::cuda {
namespace {

__global__ __launch_bounds__(kMaxRowThreads) void gather_rows_kernel(RowsView in,
                                                                     const int32_t* indices,
                                                                     RowsView out) {
  const int row = block_index();
  const int source = indices[row];
  for_each_vector(out.width, [&](int column) {
    store_values(out, row, column, load_values(in, source, column));
  });
}

}  // namespace

cudaError_t gather_rows(const RowsView& in, const int32_t* indices, const RowsView& out,
                        cudaStream_t stream) {
  gather_rows_kernel<<<out.count, threads_for(out.width), 0, stream>>>(in, indices, out);
  return cudaGetLastError();
}

}  // namespace takt::cuda

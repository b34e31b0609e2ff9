#include "kernels/cuda/ptx/scalar.cuh"
#include "kernels/cuda/row_kernels.h"

namespace takt::cuda {
namespace {

constexpr int kThreads = 128;

__global__ __launch_bounds__(kThreads) void record_tokens_kernel(RecordTokensArguments arguments) {
  const int row = (block_index() * kThreads) + thread_index();
  if (row >= arguments.count) return;
  TokenId token = arguments.tokens[row];
  if (is_pending(token)) {
    token = arguments.previous[pending_index(token)].token;
    if (token == kNoToken) token = 0;
    arguments.tokens[row] = token;
  }
  arguments.slot_tokens[arguments.slots[row]] = token;
}

}  // namespace

cudaError_t record_tokens(const RecordTokensArguments& arguments, cudaStream_t stream) {
  record_tokens_kernel<<<divide_up(arguments.count, kThreads), kThreads, 0, stream>>>(arguments);
  return cudaGetLastError();
}

}  // namespace takt::cuda

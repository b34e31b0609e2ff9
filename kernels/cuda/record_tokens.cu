#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/scalar.cuh"
#include "kernels/cuda/row_kernels.h"

namespace takt::cuda {
namespace {

constexpr int kThreads = 128;

__global__ __launch_bounds__(kThreads) void record_tokens_kernel(RecordTokensArguments arguments) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int row = (block_index() * kThreads) + thread_index();
  if (row >= arguments.count || arguments.slots[row] == kNoSlot) return;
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
  const LaunchShape shape{.blocks = divide_up(arguments.count, kThreads), .threads = kThreads};
  return launch_kernel(record_tokens_kernel, shape, stream, arguments);
}

}  // namespace takt::cuda

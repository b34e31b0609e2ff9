#include "src/backend/cuda/step_graphs.h"

#include <algorithm>

namespace takt::cuda {

std::vector<int32_t> graph_sizes(int32_t max_tokens) {
  const int32_t largest = std::min(max_tokens, kMaxGraphTokens);
  std::vector<int32_t> sizes;
  for (int32_t size = 1; size < largest; size += std::min(size, size < 64 ? 16 : 32)) {
    sizes.push_back(size);
  }
  sizes.push_back(largest);
  return sizes;
}

Status StepGraphs::add(const StepSize& size, cudaStream_t stream,
                       const std::function<Status()>& enqueue) {
  TAKT_RETURN_IF_ERROR(check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal),
                             "cudaStreamBeginCapture"));
  const Status enqueued = enqueue();
  cudaGraph_t captured = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(stream, &captured);
  const std::unique_ptr<CUgraph_st, Releaser<cudaGraphDestroy>> graph(captured);
  TAKT_RETURN_IF_ERROR(enqueued);
  TAKT_RETURN_IF_ERROR(check(ended, "cudaStreamEndCapture"));

  cudaGraphExec_t executable = nullptr;
  TAKT_RETURN_IF_ERROR(
      check(cudaGraphInstantiate(&executable, captured, 0), "cudaGraphInstantiate"));
  graphs_.push_back({.size = size, .executable = GraphHandle(executable)});
  // Otherwise its first launch would pay for this.
  return check(cudaGraphUpload(executable, stream), "cudaGraphUpload");
}

const StepGraphs::Graph* StepGraphs::find(const StepSize& size) const {
  // A graph always reads the head, which a step without samples need not.
  if (size.samples == 0) return nullptr;
  const auto found =
      std::ranges::find_if(graphs_, [&](const Graph& graph) { return graph.size.holds(size); });
  return found == graphs_.end() ? nullptr : &*found;
}

}  // namespace takt::cuda

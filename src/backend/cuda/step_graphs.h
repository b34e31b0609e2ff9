#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "src/backend/cuda/device.h"
#include "src/backend/cuda/step_queue.h"

namespace takt::cuda {

// Up to here a step is bound by reading the weights, so padding it is nearly free. A larger one
// takes longer than the host needs to launch the next.
inline constexpr int32_t kMaxGraphTokens = 256;

// The token counts that get a graph, ascending.
std::vector<int32_t> graph_sizes(int32_t max_tokens);

// The kernels of a whole step, captured once for each of a few sizes. A step runs in the smallest
// that holds it.
class StepGraphs {
 public:
  struct Graph {
    StepSize size;
    GraphHandle executable;
  };

  // Captures what `enqueue` puts on the stream. Sizes come in ascending order.
  Status add(const StepSize& size, cudaStream_t stream, const std::function<Status()>& enqueue);

  // Null if the step is better launched kernel by kernel.
  const Graph* find(const StepSize& size) const;

 private:
  std::vector<Graph> graphs_;
};

}  // namespace takt::cuda

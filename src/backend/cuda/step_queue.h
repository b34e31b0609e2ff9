#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cuda/attention.h"
#include "src/backend/cuda/device.h"
#include "takt/core/step.h"
#include "takt/model/ops.h"

namespace takt::cuda {

// A step as the kernels read it. The pointers are the device's.
struct DeviceStep {
  int32_t token_count = 0;
  int32_t sample_count = 0;
  int32_t item_count = 0;
  TokenId* tokens = nullptr;
  const int32_t* positions = nullptr;  // of each token
  const int32_t* slots = nullptr;      // of each token
  const BlockId* blocks = nullptr;
  const Segment* segments = nullptr;
  const Sample* samples = nullptr;
  const int32_t* sample_rows = nullptr;
  const LogitBias* biases = nullptr;
  const AttentionItem* items = nullptr;
  SampleResult* results = nullptr;  // still the previous step's, until this one is sampled
};

// Carries steps to the GPU and results back, each in one copy and without waiting. The host side
// is double-buffered. The device side need not be, since the stream runs steps in order.
class StepQueue {
 public:
  static constexpr int kDepth = 2;

  Status initialise(const OpsConfig& config, int32_t max_items, cudaStream_t stream);

  // Each begin() is followed by an end(), which is told the first fault since, if there was one.
  Result<DeviceStep> begin(const Step& step, std::span<const AttentionItem> items);
  void end(const Status& launched);

  Status collect(StepResult& result);

  bool empty() const { return launched_ == collected_; }

 private:
  struct Flight {
    PinnedMemory step;
    PinnedMemory results;
    EventHandle done;
    int32_t sample_count = 0;
    Status status;
  };

  void locate_tokens(const Step& step);
  Status finish(const Flight& flight);

  cudaStream_t stream_ = nullptr;
  int32_t block_shift_ = 0;
  int64_t capacity_bytes_ = 0;
  std::array<Flight, kDepth> flights_;
  uint64_t launched_ = 0;
  uint64_t collected_ = 0;
  DeviceMemory step_;
  DeviceMemory results_;
  std::vector<int32_t> positions_;
  std::vector<int32_t> slots_;
  std::vector<int32_t> sample_rows_;
};

}  // namespace takt::cuda

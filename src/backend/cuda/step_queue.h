#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "kernels/cuda/attention.h"
#include "src/backend/cuda/device.h"
#include "takt/core/step.h"
#include "takt/model/ops.h"

namespace takt::cuda {

// The lengths of a step's arrays, or the room that a graph has for them.
struct StepSize {
  int32_t tokens = 0;
  int32_t samples = 0;
  int32_t items = 0;

  bool holds(const StepSize& other) const {
    return tokens >= other.tokens && samples >= other.samples && items >= other.items;
  }
};

// A step as the kernels read it. The pointers are the device's, and the counts include padding.
struct DeviceStep {
  int32_t token_count = 0;
  int32_t sample_count = 0;
  int32_t item_count = 0;
  TokenId* tokens = nullptr;
  int32_t* positions = nullptr;  // of each token
  int32_t* slots = nullptr;      // of each token
  Segment* segments = nullptr;
  Sample* samples = nullptr;
  int32_t* sample_rows = nullptr;
  AttentionItem* items = nullptr;
  BlockId* blocks = nullptr;
  LogitBias* biases = nullptr;      // also the blocks' address: Sample::bias_begin skips them
  SampleResult* results = nullptr;  // still the previous step's, until this one is sampled
};

// Carries steps to the GPU and results back, each in one copy and without waiting. The host side
// is double-buffered. The device side need not be, since the stream runs steps in order.
class StepQueue {
 public:
  static constexpr int kDepth = 2;

  Status initialise(const OpsConfig& config, int32_t max_items, cudaStream_t stream);

  // Where a step that is padded to `size` lies. It depends on nothing else, so a graph can keep it.
  DeviceStep layout(const StepSize& size) const;

  // Each begin() is followed by an end(), which is told the first fault since, if there was one.
  Status begin(const Step& step, std::span<const AttentionItem> items, const StepSize& size);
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

  DeviceStep layout_at(void* base, const StepSize& size) const;
  void pack_tokens(const Step& step, const DeviceStep& host) const;
  Status finish(const Flight& flight);

  cudaStream_t stream_ = nullptr;
  int32_t block_shift_ = 0;
  int32_t max_sequences_ = 0;
  int64_t capacity_bytes_ = 0;
  std::array<Flight, kDepth> flights_;
  uint64_t launched_ = 0;
  uint64_t collected_ = 0;
  DeviceMemory step_;
  DeviceMemory results_;
};

}  // namespace takt::cuda

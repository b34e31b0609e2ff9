#pragma once

#include <cstdint>

#include "kernels/cuda/rows.h"
#include "src/backend/cuda/attention_plan.h"
#include "src/backend/cuda/device.h"
#include "src/backend/cuda/step_queue.h"
#include "src/backend/cuda/tensor_map.h"

namespace takt::cuda {

// Runs the planner's latest plan, in one launch for each kernel that has a part in it.
class AttentionKernels {
 public:
  // The planner must outlive this object.
  Status initialise(const OpsConfig& config, const AttentionPlanner& planner,
                    int32_t multiprocessors, cudaStream_t stream);

  Status attend(const RowsView& qkv, const KvCache& cache, const DeviceStep& step,
                const RowsView& out) const;

 private:
  Status attend_by_wgmma(const AttentionArguments& work) const;

  const AttentionPlanner* planner_ = nullptr;
  int32_t group_ = 0;
  int32_t multiprocessors_ = 0;
  cudaStream_t stream_ = nullptr;
  EncodeFunction encode_ = nullptr;
  DeviceMemory partial_values_;
  DeviceMemory partial_softmax_;
  DeviceMemory counters_;
};

}  // namespace takt::cuda

#pragma once

#include <memory>

#include "kernels/cuda/rows.h"
#include "src/backend/cuda/device.h"
#include "src/backend/cuda/gpu_group.h"
#include "takt/model/ops.h"

namespace takt::cuda {

// One rank's end of the collectives of Ops.
class Collectives {
 public:
  // Every rank must call it, since it runs each collective once: NCCL connects, and takes its
  // memory, at first use, which has to come before the cache is sized and a graph is captured.
  Status initialise(std::shared_ptr<GpuGroup> group, const OpsConfig& config, cudaStream_t stream);

  Status all_reduce(const RowsView& rows) { return group_->all_reduce(shard_.rank, rows, stream_); }
  Status all_gather(const RowsView& part, const RowsView& whole);

 private:
  std::shared_ptr<GpuGroup> group_;
  Shard shard_;
  cudaStream_t stream_ = nullptr;
  DeviceMemory gathered_;  // [ranks][samples][a rank's logits]
};

}  // namespace takt::cuda

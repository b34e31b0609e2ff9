#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <latch>
#include <vector>

#include "kernels/cuda/rows.h"
#include "takt/backend/cuda/cuda_ops.h"
#include "takt/core/status.h"

namespace takt {

// NCCL's communicators, one for each rank. A rank's calls come from its own thread.
class GpuGroup {
 public:
  explicit GpuGroup(int32_t ranks) : set_up_(ranks) {}
  GpuGroup(const GpuGroup&) = delete;
  GpuGroup& operator=(const GpuGroup&) = delete;

  // Every graph that holds a collective must be gone, or NCCL would wait for it.
  ~GpuGroup();

  Status initialise(int32_t ranks);
  int32_t ranks() const { return static_cast<int32_t>(communicators_.size()); }

  // Once for each rank, before its first collective. One that waits on the GPU could otherwise hold
  // up another's allocations, and so never be joined.
  void await_ranks() { set_up_.arrive_and_wait(); }

  // Both take the rows' padding along. `all` gets the rows of each rank in turn.
  Status all_reduce(int32_t rank, const cuda::RowsView& rows, cudaStream_t stream);
  Status all_gather(int32_t rank, const cuda::RowsView& rows, void* all, cudaStream_t stream);

 private:
  // The part of NCCL 2's stable ABI that is used, so that building needs no NCCL.
  using Communicator = struct NcclCommunicator*;
  struct Nccl {
    int (*init_all)(Communicator*, int count, const int* devices) = nullptr;
    int (*destroy)(Communicator) = nullptr;
    int (*abort)(Communicator) = nullptr;
    int (*all_reduce)(const void*, void*, size_t count, int type, int operation, Communicator,
                      cudaStream_t) = nullptr;
    int (*all_gather)(const void*, void*, size_t count, int type, Communicator,
                      cudaStream_t) = nullptr;
    const char* (*error_string)(int) = nullptr;
  };

  Status check_call(int result, const char* call);

  Nccl nccl_;
  std::latch set_up_;
  std::vector<Communicator> communicators_;
  std::atomic<bool> failed_ = false;
};

}  // namespace takt

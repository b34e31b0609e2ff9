#pragma once

#include <memory>

#include "takt/core/status.h"
#include "takt/model/ops.h"

namespace takt {

struct CpuOptions {
  int threads = 0;    // 0: as many as affinity and cgroup limits allow
  bool int8 = false;  // quantizes every matrix at load, and its inputs in each step
};

// Ops on this machine's widest SIMD instructions. A step runs inside launch(), on the calling
// thread and `threads` - 1 others. Its results do not depend on the batch or the thread count.
Result<std::unique_ptr<Ops>> make_cpu_ops(const OpsConfig& config, const CpuOptions& options);

}  // namespace takt

#pragma once

#include <cstdint>

#include "src/backend/cuda/device.h"
#include "takt/core/step.h"
#include "takt/model/ops.h"

namespace takt::cuda {

// Names the first of the model's shapes that the kernels cannot handle.
Status check_config(const OpsConfig& config);

// A bad index would corrupt another sequence's cache in silence, or kill the CUDA context.
void check_step(const Step& step, const OpsConfig& config, int32_t cache_blocks);

// What is left for the cache of `utilization` of the GPU's memory, after what this process has
// taken since `before`. It is less if other processes hold the memory.
Result<int64_t> cache_budget(const MemoryInfo& before, const MemoryInfo& now, double utilization);

}  // namespace takt::cuda

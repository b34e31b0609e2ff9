#pragma once

#include <cstdint>

#include "takt/cost/hardware.h"
#include "takt/cost/model_shape.h"

namespace takt {

struct MemoryNeeds {
  ModelShape model;  // the whole of it
  int32_t gpus = 1;
  int32_t max_tokens = 0;  // the two ceilings
  int32_t max_sequences = 0;
  double gpu_memory_utilization = 0;
};

// How a real back end would divide one device's memory.
struct MemoryPlan {
  int64_t usable_bytes = 0;
  int64_t weight_bytes = 0;
  int64_t buffer_bytes = 0;
  int64_t default_cache_bytes = 0;  // 0 if the rest does not fit
  int64_t cache_bytes_per_token = 0;

  int64_t left_bytes() const { return usable_bytes - weight_bytes - buffer_bytes; }
};

MemoryPlan plan_memory(const HardwareProfile& hardware, const MemoryNeeds& needs);

}  // namespace takt

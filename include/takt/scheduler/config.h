#pragma once

#include <cstdint>

#include "takt/core/time.h"

namespace takt {

// Every number must be positive.
struct SchedulerConfig {
  int32_t num_blocks = 0;
  int32_t block_size = 0;  // tokens
  int32_t max_num_seqs = 0;
  int32_t max_num_batched_tokens = 0;
  bool enable_chunked_prefill = true;
  bool enable_prefix_caching = true;
  Duration max_queue_time = Duration::max();  // from Request::queued_at to the first step
};

}  // namespace takt

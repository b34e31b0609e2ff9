#pragma once

#include <cstdint>
#include <span>

#include "takt/core/time.h"
#include "takt/scheduler/config.h"
#include "takt/scheduler/sequence.h"

namespace takt {

// All that a scheduling policy decides. Both functions are pure.
struct Policy {
  // Lower is admitted first, served first and preempted last; arrival breaks ties. Asked each time
  // a sequence starts to wait, so that a step never has to sort the queue.
  int64_t (*order)(const Sequence& sequence);

  // The next step's tokens, from 1 to max_num_batched_tokens. Without chunked prefill it must be
  // the maximum when nothing is running, or a long prompt would never start.
  int32_t (*budget)(const SchedulerConfig& config, std::span<const Sequence* const> running,
                    TimePoint now);
};

// First come, first served. A prompt is admitted only with budget that older sequences left over,
// so it never takes a decode's turn.
inline constexpr Policy kFcfs = {
    .order = [](const Sequence& sequence) { return int64_t{sequence.request.priority}; },
    .budget = [](const SchedulerConfig& config, std::span<const Sequence* const> /*running*/,
                 TimePoint /*now*/) { return config.max_num_batched_tokens; },
};

}  // namespace takt

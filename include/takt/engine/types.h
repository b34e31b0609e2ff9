#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "takt/core/event.h"
#include "takt/core/status.h"
#include "takt/core/time.h"
#include "takt/cost/step_cost.h"
#include "takt/scheduler/config.h"

namespace takt {

struct EngineConfig {
  SchedulerConfig scheduler;
  // Limits on the queue: the requests submitted and not yet in any step, and their prompts.
  int32_t max_num_waiting_reqs = 0;
  int64_t max_num_waiting_tokens = 0;
  // The first guess at what steps take, which the engine corrects as it runs. May be null.
  std::shared_ptr<const StepCost> cost;
};

// Every request that has not ended is either running or waiting.
struct EngineStats {
  int32_t running = 0;
  int32_t waiting = 0;               // the queue, imports too, and sequences that are preempted
  double kv_cache_usage = 0;         // the share of blocks that sequences and transfers hold
  Duration predicted_queue_delay{};  // for a request that arrives now; 0 with an empty queue
  // How long there has been work without a step finishing; 0 when idle. For liveness.
  Duration stalled_for{};
  EffectiveTargets targets;
  int32_t transfers = 0;        // exports and imports that have not ended
  int32_t transfer_blocks = 0;  // that they hold
};

// Called on the engine's thread with no lock held, so it may submit and cancel. It must not block.
class EngineListener {
 public:
  virtual ~EngineListener() = default;

  // In order, and never empty. The engine's stats already reflect them.
  virtual void on_events(std::vector<Event> events) = 0;

  // The step's events come next.
  virtual void on_step(const StepRecord& step) = 0;

  // The back end failed, and every request has been aborted and released. Always the last call.
  virtual void on_fault(const Status& fault) = 0;
};

}  // namespace takt

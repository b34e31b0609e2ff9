#pragma once

// Runs a workload through the production engine loop and scheduler, on virtual time.

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "takt/core/status.h"
#include "takt/cost/jitter.h"
#include "takt/engine/types.h"
#include "takt/report/record.h"
#include "takt/workload/workload.h"

namespace takt::plan {

// One server. Its steps take what engine.cost says, stretched by the jitter.
struct Replica {
  EngineConfig engine;
  int depth = 2;
  int32_t max_model_len = 0;
  int32_t vocabulary_size = 0;
  Jitter jitter;
  std::shared_ptr<const StepCost> seed;  // what its scheduler believes at first; null: the truth
  int64_t kv_bytes_per_token = 1;        // on all its GPUs
};

// What its engine starts with.
EngineConfig engine_of(const Replica& replica);

// Servers that compute the replicas' long prompts. Each is set up like a replica.
struct PrefillServers {
  int32_t count = 0;
  int32_t min_tokens = 1;
  Duration timeout = std::chrono::seconds(10);
  int64_t link_bytes_per_second = 1;  // into each replica
};

// Summed over the servers. A step's decodes are charged what they would take alone, and its
// prefill the rest.
struct Usage {
  int64_t steps = 0;
  int64_t preemptions = 0;
  double prefill_seconds = 0;
  double decode_seconds = 0;
  double kv_token_seconds = 0;  // slots held, times for how long
  int64_t transfers = 0;        // prompts that were long enough for a prefill server
  int64_t fallbacks = 0;        // those of them that did not come in full
};

struct Replay {
  report::Run run;  // a record for each item, in their order
  Usage usage;
  EffectiveTargets targets;  // the scheduler's
};

// From a request's arrival until the engine has it: transport and validation. So the next request
// of a closed loop just misses the step after its last, as it does on a real server.
inline constexpr Duration kTransit = std::chrono::microseconds(500);

// Requests, or the users of a closed loop, are dealt to the replicas in turn. User u
// first asks at starts[u], or at once if `starts` is empty. `progress` may be empty, and hears the
// share of requests that have ended.
Result<Replay> replay(const Replica& replica, const workload::Workload& workload,
                      int32_t replicas = 1, const std::function<void(double)>& progress = {},
                      std::span<const Duration> starts = {}, const PrefillServers& prefill = {});

}  // namespace takt::plan

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "takt/core/request.h"
#include "takt/engine/types.h"
#include "takt/scheduler/policy.h"

namespace takt {

// Gives the same numbers with every standard library, unlike <random>'s distributions.
class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(mix_bits(seed)) {}

  // Both ends included.
  int32_t roll(int32_t low, int32_t high) {
    state_ += kGoldenGamma;
    return low + static_cast<int32_t>(mix_bits(state_) % static_cast<uint64_t>(high - low + 1));
  }
  bool one_in(int32_t n) { return roll(1, n) == 1; }

 private:
  uint64_t state_;
};

// A configuration, a workload and its faults. A tick is one transition of the pipeline, and one
// millisecond of virtual time.
struct Scenario {
  static constexpr int32_t kNoTick = -1;

  struct Submission {
    int32_t tick = 0;
    std::vector<Request> requests;  // a request's seed is its id, so its samples can be told
  };
  struct Cancel {
    int32_t tick = 0;
    RequestId id = 0;
  };
  struct Reconfiguration {
    int32_t tick = 0;
    EngineConfig config;
  };

  EngineConfig config;
  int depth = 1;
  std::optional<Policy> own_policy;  // in place of the config's
  std::vector<Reconfiguration> reconfigurations;
  std::vector<Submission> submissions;  // by tick
  std::vector<Cancel> cancels;
  int32_t sample_failure_odds = 0;  // one in this many, or none
  int32_t fault_tick = kNoTick;
  int32_t shutdown_tick = kNoTick;
};

TimePoint time_of(int32_t tick);

Scenario draw_scenario(Dice& dice);

}  // namespace takt

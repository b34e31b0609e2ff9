#pragma once

#include <array>

#include "takt/core/time.h"
#include "takt/cost/online_cost.h"
#include "takt/scheduler/config.h"

namespace takt {

// Decodes get dearer as contexts grow, so no stream is added once they take this much of a gap. A
// target that one stream fills so far is impossible, since it would serve one request at a time.
inline constexpr double kFullOfDecodes = 0.9;

// Derives targets from the step costs, and tells when those that are set cannot be met. Its
// answers stay as they are until the costs have moved far, so that they can be logged.
class TargetTracker {
 public:
  TargetTracker(const SchedulerConfig& config, const OnlineCost& cost);

  void reconfigure(const SchedulerConfig& config);
  void after_step(const SchedulerConfig& config, const OnlineCost& cost);

  const EffectiveTargets& effective() const { return effective_; }

  // The TTFT target to order by: the derived one unless one is set and possible.
  Duration ttft() const { return ttft_; }
  Duration derived_itl() const { return derived_itl_; }

 private:
  // In seconds, each alone in a step: one token, a short chunk, a long prompt.
  using Probes = std::array<double, 3>;

  static Probes probe(const OnlineCost& cost);

  Probes recent_;  // a moving average
  Probes used_;    // what the targets were derived from
  Duration ttft_{};
  Duration derived_itl_{};
  EffectiveTargets effective_;
};

}  // namespace takt

#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "takt/core/backend.h"
#include "takt/core/time.h"
#include "takt/cost/step_cost.h"

namespace takt {

// Real time by default. A planner supplies virtual time.
struct SimClock {
  std::function<TimePoint()> now = Clock::now;
  std::function<void(TimePoint)> wait_until;  // empty: sleep
};

struct SimConfig {
  std::shared_ptr<const StepCost> cost;
  int depth = 1;
  int32_t vocabulary_size = 0;
  std::vector<TokenId> filler;  // every answer is these, over and over; not empty
};

// A device that computes nothing, and takes as long over it as the cost model says.
class SimBackend final : public Backend {
 public:
  explicit SimBackend(SimConfig config, SimClock clock = {});

  int depth() const override { return config_.depth; }
  void launch(const Step& step) override;
  Status collect(StepResult& result) override;

 private:
  SampleResult draw(const Step& step, const Sample& sample) const;

  SimConfig config_;
  SimClock clock_;
  std::array<StepResult, 2> flights_;
  size_t launched_ = 0;
  size_t collected_ = 0;
  TimePoint busy_until_;
};

}  // namespace takt

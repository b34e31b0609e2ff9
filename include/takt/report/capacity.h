#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "takt/core/status.h"
#include "takt/report/record.h"

namespace takt::report {

struct CapacitySearch {
  double first_rate = 1;
  double least_rate = 1e-3;
  double most_rate = 1e5;
  double tolerance = 0.05;  // ends once the failing rate is within this share of the passing one
};

struct Capacity {
  double rate = 0;                     // the highest that passed; 0 if none did
  std::optional<double> failing_rate;  // the lowest that failed; unset if none did
};

// Doubles or halves the rate until one run passes and one fails, then bisects. Each run is appended
// to `runs`, also when a later one returns a fault. The headline among them is the run at capacity,
// or the slowest if none passed.
Result<Capacity> find_capacity(const CapacitySearch& search, const Judgement& judgement,
                               const std::function<Result<Run>(double rate)>& run_at,
                               std::vector<Run>& runs);

}  // namespace takt::report

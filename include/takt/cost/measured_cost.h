#pragma once

#include <span>
#include <vector>

#include "takt/cost/hardware.h"
#include "takt/cost/step_cost.h"

namespace takt {

// A step's time as a sum of terms fitted to timed steps: a constant, a piecewise-linear function of
// the tokens and another of the samples, and a slope for each measure of attention. No coefficient
// is negative, so it never falls when anything in the shape grows.
class MeasuredCost final : public StepCost {
 public:
  // `steps` is not empty, and each took some time.
  explicit MeasuredCost(std::span<const TimedStep> steps);

  Duration predict(const StepShape& shape) const override;

 private:
  template <typename Visit>
  void for_each_term(const StepShape& shape, const Visit& visit) const;

  std::vector<double> token_knots_;
  std::vector<double> sample_knots_;
  std::vector<double> coefficients_;
};

}  // namespace takt

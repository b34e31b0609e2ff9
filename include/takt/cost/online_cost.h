#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "takt/core/time.h"
#include "takt/cost/step_cost.h"

namespace takt {

// A first guess at step costs, corrected by the steps that have run. It cuts the guess into parts
// and learns a factor for each: a machine that slows down is followed within
// a few steps, and a guess of quite the wrong shape within a few hundred.
class OnlineCost {
 public:
  // With a null `guess` it starts from a generic one, at the scale of the first step observed.
  explicit OnlineCost(std::shared_ptr<const StepCost> guess);

  Duration predict(const StepShape& shape) const;
  void observe(const StepShape& shape, Duration took);

  // A step with prefill seldom takes longer than its prediction times this: 1 to 3.
  double caution() const;

 private:
  // In seconds: what any step costs, the tokens, the decodes' attention, the chunks' attention.
  static constexpr size_t kParts = 4;
  using Parts = std::array<double, kParts>;

  Parts parts_of(const StepShape& shape) const;
  void correct(const Parts& shares, double error);

  bool scale_known_;
  std::shared_ptr<const StepCost> guess_;
  double fixed_seconds_;
  double context_seconds_;
  double pair_seconds_;
  Parts factors_ = {1, 1, 1, 1};
  std::array<Parts, kParts> covariance_{};
  // Absolute, in the logarithm, over steps with prefill. It starts as if four had been well off.
  double mean_error_ = 0.08;
  double errors_seen_ = 4;
};

// The shape of one sequence's `count` tokens from `position` on, with one sample.
inline StepShape lone_shape(int32_t position, int32_t count) {
  StepShape shape;
  shape.add(position, count, 1);
  return shape;
}

}  // namespace takt

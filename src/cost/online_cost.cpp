#include "takt/cost/online_cost.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

namespace takt {
namespace {

// Variances of logarithms. The first two make a step remove 39% of an error in the whole, so a
// doubling is within 1% after nine.
constexpr double kStepNoise = 0.1 * 0.1;
constexpr double kWholeDrift = 0.05 * 0.05;
constexpr double kPartDrift = 0.01 * 0.01;
constexpr double kMostDoubt = 0.5 * 0.5;
// One step that the operating system held up then counts as twice its prediction at most.
constexpr double kMaxError = std::numbers::ln2;
constexpr double kMaxFactorRatio = 100;  // to that of the fixed part
constexpr double kErrorMemory = 32;      // steps
constexpr double kShortestSeconds = 1e-7;
constexpr double kLongestSeconds = 1e6;

// Roughly a model of 8 billion parameters on a data-centre GPU.
class GenericCost : public StepCost {
 public:
  Duration predict(const StepShape& shape) const override {
    return std::chrono::nanoseconds(6'000'000 + (int64_t{25'000} * shape.tokens) +
                                    (40 * shape.decode_context) + shape.chunk_pairs);
  }
};

template <typename Vector>
double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// What each token of a segment of `count` pays for each position before it.
double attention_seconds(const StepCost& cost, int32_t count) {
  constexpr int32_t kPosition = 4096;
  const Duration added =
      cost.predict(lone_shape(kPosition, count)) - cost.predict(lone_shape(0, count));
  return std::max(to_seconds(added), 0.0) / (count * kPosition);
}

}  // namespace

OnlineCost::OnlineCost(std::shared_ptr<const StepCost> guess)
    : scale_known_(guess != nullptr),
      guess_(guess ? std::move(guess) : std::make_shared<GenericCost>()),
      fixed_seconds_(std::max(to_seconds(guess_->predict(lone_shape(0, 1))), kShortestSeconds)),
      context_seconds_(attention_seconds(*guess_, 1)),
      pair_seconds_(attention_seconds(*guess_, 128)) {
  for (size_t i = 0; i < kParts; ++i) covariance_[i][i] = kMostDoubt;
}

OnlineCost::Parts OnlineCost::parts_of(const StepShape& shape) const {
  const double rest = std::max(to_seconds(guess_->predict(shape)) - fixed_seconds_, 0.0);
  const double context =
      std::min(static_cast<double>(shape.decode_context) * context_seconds_, rest);
  const double pairs =
      std::min(static_cast<double>(shape.chunk_pairs) * pair_seconds_, rest - context);
  return {fixed_seconds_, rest - context - pairs, context, pairs};
}

Duration OnlineCost::predict(const StepShape& shape) const {
  const Parts parts = parts_of(shape);
  const double seconds = dot(parts, factors_);
  return std::chrono::round<Duration>(
      std::chrono::duration<double>(std::clamp(seconds, kShortestSeconds, kLongestSeconds)));
}

void OnlineCost::observe(const StepShape& shape, Duration took) {
  Parts shares = parts_of(shape);
  const double predicted = dot(shares, factors_);
  for (size_t i = 0; i < kParts; ++i) shares[i] *= factors_[i] / predicted;
  const double ratio = std::max(to_seconds(took), kShortestSeconds) / predicted;
  if (!std::exchange(scale_known_, true)) {
    factors_.fill(ratio);
    return;
  }
  const double error = std::clamp(std::log(ratio), -kMaxError, kMaxError);
  correct(shares, error);
  if (shape.chunks == 0 || shape.samples == shape.tokens)
    return;  // decodes and guesses say little of prefill
  errors_seen_ = std::min(errors_seen_ + 1, kErrorMemory);
  mean_error_ += (std::abs(error) - mean_error_) / errors_seen_;
}

// A Kalman filter on the factors' logarithms, which keeps them positive. The derivative of a
// prediction's logarithm by one of them is that part's share of it.
void OnlineCost::correct(const Parts& shares, double error) {
  Parts spread{};
  for (size_t i = 0; i < kParts; ++i) {
    // Doubt about a part that no step exercises must not grow for ever.
    if (covariance_[i][i] < kMostDoubt) covariance_[i][i] += kPartDrift;
    for (double& entry : covariance_[i]) entry += kWholeDrift;
    spread[i] = dot(covariance_[i], shares);
  }
  const double variance = dot(spread, shares) + kStepNoise;
  for (size_t i = 0; i < kParts; ++i) {
    factors_[i] *= std::exp(error * spread[i] / variance);
    factors_[i] =
        std::clamp(factors_[i], factors_[0] / kMaxFactorRatio, factors_[0] * kMaxFactorRatio);
    for (size_t j = 0; j < kParts; ++j) covariance_[i][j] -= spread[i] * spread[j] / variance;
  }
}

// A request is judged by its worst gap of hundreds. Six mean errors are 4.8 standard deviations of
// a normal error, and still about four when the mean itself is underestimated.
double OnlineCost::caution() const { return std::min(1 + (6 * mean_error_), 3.0); }

}  // namespace takt

#include "takt/cost/measured_cost.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "step_duration.h"
#include "takt/core/check.h"

namespace takt {
namespace {

using Rows = std::vector<std::vector<double>>;

std::vector<double> knots(std::span<const TimedStep> steps, int32_t StepShape::* count) {
  std::set<double> counts;
  for (const TimedStep& step : steps) counts.insert(step.shape.*count);
  return {counts.begin(), counts.end()};
}

// How far `x` reaches into each interval between two knots. The last has no end.
template <typename Visit>
void for_each_ramp(const std::vector<double>& knots, double x, const Visit& visit) {
  for (size_t i = 1; i < knots.size(); ++i) {
    const double end = i + 1 < knots.size() ? std::min(x, knots[i]) : x;
    visit(std::max(end - knots[i - 1], 0.0));
  }
}

// The x >= 0 that brings every row's product with it nearest to 1, by coordinate descent.
std::vector<double> solve_non_negative(const Rows& rows) {
  constexpr int kMaxSweeps = 20000;
  const size_t size = rows.front().size();
  Rows gram(size, std::vector<double>(size));
  std::vector<double> downhill(size);
  for (const std::vector<double>& row : rows) {
    for (size_t i = 0; i < size; ++i) {
      downhill[i] += row[i];
      for (size_t j = 0; j < size; ++j) gram[i][j] += row[i] * row[j];
    }
  }
  std::vector<double> x(size);
  for (int sweep = 0; sweep < kMaxSweeps; ++sweep) {
    double gain = 0;
    for (size_t i = 0; i < size; ++i) {
      if (gram[i][i] == 0) continue;
      const double change = std::max(downhill[i] / gram[i][i], -x[i]);
      x[i] += change;
      for (size_t j = 0; j < size; ++j) downhill[j] -= change * gram[i][j];
      gain += change * change * gram[i][i];
    }
    if (gain < 1e-12) break;
  }
  return x;
}

}  // namespace

template <typename Visit>
void MeasuredCost::for_each_term(const StepShape& shape, const Visit& visit) const {
  visit(1.0);
  for_each_ramp(token_knots_, shape.tokens, visit);
  for_each_ramp(sample_knots_, shape.samples, visit);
  visit(static_cast<double>(shape.decode_context));
  visit(static_cast<double>(shape.chunk_context));
  visit(static_cast<double>(shape.chunk_pairs));
}

MeasuredCost::MeasuredCost(std::span<const TimedStep> steps)
    : token_knots_(knots(steps, &StepShape::tokens)),
      sample_knots_(knots(steps, &StepShape::samples)) {
  TAKT_CHECK(!steps.empty());
  // Each row is divided by its time, so that errors are relative.
  Rows rows;
  for (const TimedStep& step : steps) {
    TAKT_CHECK(step.seconds > 0);
    std::vector<double>& row = rows.emplace_back();
    for_each_term(step.shape, [&](double term) { row.push_back(term / step.seconds); });
  }
  coefficients_ = solve_non_negative(rows);
}

Duration MeasuredCost::predict(const StepShape& shape) const {
  if (shape.tokens == 0) return {};
  double seconds = 0;
  auto coefficient = coefficients_.begin();
  for_each_term(shape, [&](double term) { seconds += term * *coefficient++; });
  return step_duration(seconds);
}

}  // namespace takt

#include "takt/report/capacity.h"

#include <algorithm>
#include <cmath>

#include "takt/report/summary.h"

namespace takt::report {
namespace {

std::optional<double> next_rate(const CapacitySearch& search, const Capacity& found) {
  if (!found.failing_rate) {
    if (found.rate >= search.most_rate) return std::nullopt;
    return std::min(2 * found.rate, search.most_rate);
  }
  if (found.rate == 0) {
    if (*found.failing_rate <= search.least_rate) return std::nullopt;
    return std::max(*found.failing_rate / 2, search.least_rate);
  }
  if (*found.failing_rate <= found.rate * (1 + search.tolerance)) return std::nullopt;
  return std::sqrt(found.rate * *found.failing_rate);
}

}  // namespace

Result<Capacity> find_capacity(const CapacitySearch& search, const Judgement& judgement,
                               const std::function<Result<Run>(double rate)>& run_at,
                               std::vector<Run>& runs) {
  TAKT_CHECK(search.tolerance > 0 && search.least_rate > 0);
  Capacity found;
  std::optional<size_t> headline;
  std::optional<double> rate =
      std::max(std::min(search.first_rate, search.most_rate), search.least_rate);
  for (; rate; rate = next_rate(search, found)) {
    TAKT_ASSIGN_OR_RETURN(Run run, run_at(*rate));
    const bool passed = passes(run, judgement);
    if (passed) {
      found.rate = *rate;
    } else {
      found.failing_rate = rate;
    }
    run.rate = rate;
    run.on_curve = true;
    run.headline = passed || found.rate == 0;
    if (run.headline) {
      if (headline) runs[*headline].headline = false;
      headline = runs.size();
    }
    runs.push_back(std::move(run));
  }
  return found;
}

}  // namespace takt::report

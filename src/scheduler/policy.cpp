// The policies that count tokens and not time.

#include "takt/scheduler/policy.h"

#include <algorithm>

namespace takt {
namespace {

Budget whole_budget(const Outlook& /*outlook*/) { return {}; }

// A batch forms when nothing is running, and stays open only while its prompts overflow a step.
Budget one_batch(const Outlook& outlook) {
  const bool open = outlook.running == 0 || outlook.last_block == QueueBlock::kBudget;
  return {.seats = open ? std::max(outlook.config.max_num_seqs - outlook.admitted, 0) : 0};
}

Order order_by_rank(const Outlook& outlook, const Budget& budget) {
  const SchedulerConfig& config = outlook.config;
  int32_t seats = std::min({budget.seats, config.max_num_seqs - outlook.running,
                            config.max_num_batched_tokens - outlook.decodes.tokens});
  Order order;
  for (Sequence* sequence : outlook.backlog.by_rank()) {
    order.turns.push_back({.sequence = sequence});
    if (sequence->state == Sequence::State::kWaiting && seats-- <= 0) break;
  }
  return order;
}

}  // namespace

TimePoint Outlook::aged_since() const { return start - scaled(targets.ttft(), kAgeingTargets); }

Policy policy_of(SchedulingPolicy name) {
  if (name == SchedulingPolicy::kTargets) return {budget_by_time, order_by_deadline};
  return {name == SchedulingPolicy::kStatic ? one_batch : whole_budget, order_by_rank};
}

int32_t tokens_within(const OnlineCost& cost, const StepShape& shape, int32_t position,
                      int32_t most, Duration limit) {
  const auto fits = [&](int32_t tokens) {
    StepShape with = shape;
    with.add(position, tokens, 1);
    return cost.predict(with) <= limit;
  };
  if (most == 0 || limit == Duration::max() || fits(most)) return most;
  int32_t low = 0;  // fits, and `most` does not
  while (most - low > 1) {
    const int32_t middle = low + ((most - low) / 2);
    (fits(middle) ? low : most) = middle;
  }
  return low;
}

}  // namespace takt

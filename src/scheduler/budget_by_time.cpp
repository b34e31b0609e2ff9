// The budget of the `targets` policy: a step lasts as long as its streams can wait.

#include <algorithm>
#include <optional>

#include "takt/scheduler/policy.h"

namespace takt {
namespace {

// A stream that is behind on its mean gap catches up in steps this much of the target.
constexpr double kCatchUp = 0.8;

// The gaps that this step keeps to.
struct Gaps {
  Duration worst;
  std::optional<Duration> mean;

  Duration steady() const { return std::min(worst, mean.value_or(worst)); }
};

// A target that one of these streams could not meet alone is not worth holding the queue for. And
// one that nobody asked for must not cap the batch, so prefill keeps half of the step.
Gaps gaps_to_keep(const Outlook& outlook, Duration decodes) {
  const StepShape& shape = outlook.decodes;
  const auto context = static_cast<int32_t>(shape.decode_context / shape.decodes);
  const Duration alone = outlook.cost.predict(lone_shape(context - 1, 1));
  const auto if_possible = [&](const std::optional<Duration>& target) {
    return target >= scaled(alone, 1 / kFullOfDecodes) ? target : std::nullopt;
  };
  const std::optional<Duration> mean = if_possible(outlook.config.tpot_target);
  const Duration derived =
      std::max({outlook.targets.derived_itl(), 2 * decodes, mean.value_or(Duration::zero())});
  return {.worst = if_possible(outlook.config.itl_target).value_or(derived), .mean = mean};
}

// How long the most pressed stream can wait from the start of the step.
Duration least_slack(const Outlook& outlook, const Gaps& gaps) {
  Duration slack = gaps.worst;
  for (const Stream& stream : outlook.streams) {
    slack = std::min(slack, gaps.worst - (outlook.start - stream.last_token_at));
    if (!gaps.mean) continue;
    const Duration banked =
        scaled(*gaps.mean, stream.tokens) - (outlook.start - stream.first_token_at);
    slack = std::min(slack, std::max(banked, scaled(*gaps.mean, kCatchUp)));
  }
  return slack;
}

// What to predict for a step that must end within `slack`. However noisy the machine, prefill gets
// a quarter of the room that the decodes leave.
Duration with_caution(const Outlook& outlook, Duration slack, Duration decodes) {
  return std::max(scaled(slack, kUsableGap / outlook.cost.caution()),
                  decodes + ((slack - decodes) / 4));
}

// From a full step at the start of a prompt, and the same step far into one.
Pace pace_within(const Outlook& outlook, Duration decodes, Duration limit) {
  constexpr int32_t kFar = 4096;
  const int32_t most = std::max(outlook.config.max_num_batched_tokens - outlook.decodes.tokens, 2);
  const int32_t tokens = std::max(tokens_within(outlook.cost, outlook.decodes, 0, most, limit), 2);
  const auto seconds_at = [&](int32_t position) {
    StepShape shape = outlook.decodes;
    shape.add(position, tokens, 1);
    return to_seconds(outlook.cost.predict(shape));
  };
  const double step = seconds_at(0);
  const double stretch = step / std::max(step - to_seconds(decodes), step / 10);
  const double pair = stretch * std::max(seconds_at(kFar) - step, 0.0) / (1.0 * tokens * kFar);
  const double token = std::max((step / tokens) - (pair * tokens / 2), step / tokens / 2);
  return {.token_seconds = token, .pair_seconds = pair, .decode_seconds = to_seconds(decodes)};
}

}  // namespace

Budget budget_by_time(const Outlook& outlook) {
  if (outlook.streams.empty()) {
    return {.pace = pace_within(outlook, Duration::zero(), Duration::max())};
  }
  const Duration decodes = outlook.cost.predict(outlook.decodes);
  const Gaps gaps = gaps_to_keep(outlook, decodes);
  // Streams that fill the gap will end, so the pace to expect is never nil.
  const Duration steady =
      std::max(with_caution(outlook, gaps.steady(), decodes), scaled(decodes, 1 / kFullOfDecodes));
  const TimePoint aged = outlook.aged_since();
  const bool starved = std::ranges::any_of(
      outlook.backlog.lanes(), [&](const auto& entry) { return entry.second.is_starved(aged); });
  const int32_t seats_when_full = starved ? 1 : 0;
  return {.seats = decodes > scaled(gaps.steady(), kFullOfDecodes) ? seats_when_full : INT32_MAX,
          .time = with_caution(outlook, least_slack(outlook, gaps), decodes),
          .one_token_anyway = starved,
          .when_out_of_seats = QueueBlock::kBudget,
          .pace = pace_within(outlook, decodes, steady)};
}

}  // namespace takt

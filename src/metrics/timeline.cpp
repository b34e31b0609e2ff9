#include "takt/metrics/timeline.h"

#include <algorithm>

#include "takt/core/check.h"

namespace takt {
namespace {

bool within(std::optional<Duration> value, std::optional<Duration> target) {
  return !value || !target || *value <= *target;
}

}  // namespace

bool Targets::met_by(const Timing& timing) const {
  return within(timing.ttft, ttft) && within(timing.max_gap, max_gap) &&
         within(timing.tpot, tpot) && within(timing.e2e, e2e);
}

Timeline::Timeline(TimePoint arrived, TimePoint queued)
    : arrived_(arrived), queued_(queued), scheduled_(queued) {}

Duration Timeline::mark_scheduled(TimePoint at) {
  // The engine reads the clock once a step, maybe just before this request reached its inbox.
  scheduled_ = std::max(at, queued_);
  return scheduled_ - queued_;
}

std::optional<Duration> Timeline::mark_token(TimePoint at) {
  if (++tokens_ == 1) {
    first_token_ = last_token_ = at;
    return std::nullopt;
  }
  const Duration gap = at - last_token_;
  max_gap_ = std::max(max_gap_, gap);
  last_token_ = at;
  return gap;
}

Timing Timeline::timing() const {
  TAKT_CHECK(tokens_ > 0);
  Timing timing{.tokenize = queued_ - arrived_,
                .queue = scheduled_ - queued_,
                .prefill = first_token_ - scheduled_,
                .ttft = first_token_ - arrived_,
                .e2e = last_token_ - arrived_};
  if (tokens_ > 1) {
    timing.tpot = (last_token_ - first_token_) / (tokens_ - 1);
    timing.max_gap = max_gap_;
  }
  return timing;
}

bool Timeline::on_target(const Targets& targets, TimePoint now) const {
  if (!within(now - arrived_, targets.e2e)) return false;
  if (tokens_ == 0) return within(now - arrived_, targets.ttft);
  return targets.met_by(timing()) && within(now - last_token_, targets.max_gap);
}

}  // namespace takt

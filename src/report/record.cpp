#include "takt/report/record.h"

#include <algorithm>

namespace takt::report {
namespace {

bool within(std::optional<Duration> value, std::optional<Duration> target) {
  return !value || !target || *value <= *target;
}

// Gaps are kept as floats, so the target is rounded as they were.
bool gaps_within(const Record& record, std::optional<Duration> target) {
  return !target || record.gaps_ms.empty() ||
         std::ranges::max(record.gaps_ms) <= static_cast<float>(to_milliseconds(*target));
}

// Counts the wait that was in progress when it ended.
bool was_on_target(const Record& record, const Judgement& judgement) {
  const Duration elapsed = record.ended - record.due;
  if (!within(elapsed, judgement.e2e)) return false;
  if (record.output_tokens == 0) return within(elapsed, judgement.ttft);
  return within(record.ended - record.last_token, judgement.max_gap);
}

}  // namespace

Outcome outcome_of(StatusCode code) {
  switch (code) {
    case StatusCode::kOk:
      return Outcome::kSucceeded;
    case StatusCode::kInvalidArgument:
    case StatusCode::kNotFound:
      return Outcome::kInvalid;
    case StatusCode::kResourceExhausted:
    case StatusCode::kUnavailable:
      return Outcome::kRejected;
    case StatusCode::kDeadlineExceeded:
      return Outcome::kTimedOut;
    case StatusCode::kCancelled:
      return Outcome::kCancelled;
    default:
      return Outcome::kFailed;
  }
}

void Record::add_tokens(Duration at, int32_t count) {
  if (count <= 0) return;
  if (output_tokens == 0) {
    first_token = at;
  } else {
    gaps_ms.push_back(static_cast<float>(to_milliseconds(at - last_token)));
  }
  gaps_ms.resize(gaps_ms.size() + count - 1);
  last_token = at;
  output_tokens += count;
}

std::optional<Duration> Record::ttft() const {
  if (output_tokens == 0) return std::nullopt;
  return first_token - due;
}

std::optional<Duration> Record::e2e() const {
  if (output_tokens == 0) return std::nullopt;
  return last_token - due;
}

std::optional<Duration> Record::tpot() const {
  if (output_tokens < 2) return std::nullopt;
  return (last_token - first_token) / (output_tokens - 1);
}

std::optional<Duration> Record::max_gap() const {
  if (gaps_ms.empty()) return std::nullopt;
  return std::chrono::round<Duration>(
      std::chrono::duration<double, std::milli>(std::ranges::max(gaps_ms)));
}

Verdict judge(const Record& record, const Judgement& judgement) {
  if (record.outcome == Outcome::kInvalid) return Verdict::kLeftOut;
  const bool met = within(record.ttft(), judgement.ttft) && within(record.e2e(), judgement.e2e) &&
                   within(record.tpot(), judgement.tpot) && gaps_within(record, judgement.max_gap);
  if (met && record.outcome == Outcome::kSucceeded) return Verdict::kMet;
  if (met && record.outcome == Outcome::kCancelled && was_on_target(record, judgement)) {
    return Verdict::kLeftOut;
  }
  return Verdict::kMissed;
}

Run run_of(const workload::Workload& workload) {
  return {.name = workload.name,
          .classes = workload.classes,
          .rate = workload.rate,
          .concurrency = workload.concurrency,
          .on_curve = workload.on_curve};
}

}  // namespace takt::report

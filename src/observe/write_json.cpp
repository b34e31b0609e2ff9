#include <fmt/core.h>

#include <array>

#include "json_text.h"

namespace takt {
namespace {

// Down to the nanosecond, so that parts add up in the text as they do on the clock.
std::string milliseconds(std::optional<Duration> time) {
  return time ? fmt::format("{}", to_milliseconds(*time)) : "null";
}

std::string unix_seconds(TimePoint at, const WallClock& clock) {
  const int64_t microseconds = clock.unix_nanoseconds(at) / 1000;
  return fmt::format("{}.{:06}", microseconds / 1'000'000, microseconds % 1'000'000);
}

std::string optional_text(std::string_view text) {
  return text.empty() ? "null" : json_quote(text);
}

std::string to_json(const Account& account) {
  const auto known = [](bool is_known, Duration time) {
    return milliseconds(is_known ? std::optional(time) : std::nullopt);
  };
  const Duration gap = account.worst_gap.total();
  const bool has_gap = gap > Duration::zero();
  return fmt::format(
      R"("output_tokens":{},"preemptions":{},"queue_ms":{},"ttft_ms":{},"tpot_ms":{},)"
      R"("max_gap_ms":{},"e2e_ms":{},"max_gap_cause":{},"max_gap_end_ms":{},)"
      R"("parts":{},"ttft_parts":{},"max_gap_parts":{})",
      account.tokens, account.preemptions, known(account.scheduled, account.whole.queued()),
      known(account.tokens > 0, account.first_token.total()), milliseconds(account.tpot),
      known(has_gap, gap), milliseconds(account.whole.total()),
      optional_text(has_gap ? cause_name(account.worst_gap.largest()) : ""),
      known(has_gap, account.worst_gap_end), to_json(account.whole), to_json(account.first_token),
      to_json(account.worst_gap));
}

std::string to_json(const StepRecord& step, const WallClock& clock) {
  return fmt::format(
      R"({{"started_at":{},"ms":{},"predicted_ms":{},"predicted_decodes_ms":{},"tokens":{},)"
      R"("decode_tokens":{},"sequences":{},"waiting":{},"block":"{}","kv_cache_usage":{:.4f}}})",
      unix_seconds(step.started_at, clock), milliseconds(step.finished_at - step.started_at),
      milliseconds(step.predicted), milliseconds(step.predicted_decodes), step.tokens,
      step.decode_tokens, step.sequences, step.waiting, block_name(step.block),
      step.kv_cache_usage);
}

}  // namespace

void append_item(std::string& list, std::string_view item) {
  if (!list.empty()) list += ',';
  list += item;
}

std::string_view block_name(QueueBlock block) {
  constexpr std::array<std::string_view, 4> kNames = {"none", "slots", "memory", "budget"};
  return kNames.at(static_cast<size_t>(block));
}

std::string to_json(const Parts& parts) {
  std::string members;
  for (const Cause cause : kCauses) {
    if (parts[cause] == Duration::zero()) continue;
    append_item(members,
                fmt::format(R"("{}_ms":{})", cause_name(cause), milliseconds(parts[cause])));
  }
  return "{" + members + "}";
}

std::string to_json(const RequestRecord& request, const WallClock& clock) {
  std::string missed;
  for (const Miss& miss : request.misses) {
    append_item(missed,
                fmt::format(R"("{}":"{}")", target_name(miss.target), cause_name(miss.cause)));
  }
  return fmt::format(
      R"({{"version":{},"request_id":{},"arrived_at":{},"outcome":"{}","error":{},"tenant":{},)"
      R"("priority":{},"n":{},"prompt_tokens":{},"cached_tokens":{},"imported_tokens":{},)"
      R"("max_tokens":{},{},"missed":{{{}}},"trace_id":{}}})",
      kRecordVersion, json_quote(request.request_id), unix_seconds(request.arrived_at, clock),
      request.state(), optional_text(request.error), optional_text(request.tenant),
      request.priority, request.answers, request.prompt_tokens, request.cached_tokens,
      request.imported_tokens, request.max_tokens, to_json(request.account), missed,
      optional_text(request.trace_id));
}

std::string to_json(const Snapshot& snapshot) {
  const WallClock clock;
  std::string targets;
  for (const Target target : kAllTargets) {
    append_item(targets, fmt::format(R"("{}_ms":{})", target_name(target),
                                     milliseconds(snapshot.targets[target])));
  }
  std::string limits;
  for (const auto& [setting, value] : snapshot.limits) {
    append_item(limits, fmt::format("{}:{}", json_quote(setting), value));
  }
  std::string requests;
  for (const auto& request : snapshot.requests) append_item(requests, to_json(*request, clock));
  std::string steps;
  for (const StepRecord& step : snapshot.steps) append_item(steps, to_json(step, clock));
  return fmt::format(
      R"({{"version":{},"taken_at":{},"model":{},"simulated":{},"scheduling_policy":{},)"
      R"("targets":{{{}}},"limits":{{{}}},"kv_cache_tokens":{},"requests":[{}],"steps":[{}]}})",
      kRecordVersion, unix_seconds(snapshot.taken_at, clock), json_quote(snapshot.model_name),
      snapshot.simulated, json_quote(snapshot.scheduling_policy), targets, limits,
      snapshot.kv_cache_tokens, requests, steps);
}

}  // namespace takt

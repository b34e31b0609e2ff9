#pragma once

#include <cstdint>
#include <istream>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "takt/core/event.h"
#include "takt/core/status.h"
#include "takt/core/time.h"
#include "takt/metrics/metrics.h"
#include "takt/metrics/timeline.h"

namespace takt {

// Of the request log's lines and of /debug/requests. Adding a field leaves it as it is.
inline constexpr int kRecordVersion = 1;

// What is remembered of a request. It holds none of its text.
struct RequestRecord {
  std::string request_id;
  std::string tenant;
  TimePoint arrived_at;
  int32_t priority = 0;
  int32_t answers = 1;
  int32_t prompt_tokens = 0;
  int32_t max_tokens = 0;
  int32_t cached_tokens = 0;
  int32_t imported_tokens = 0;  // from a prefill server; they do not count as cached
  Account account;
  std::vector<Miss> misses;
  std::optional<Outcome> outcome;  // unset while it is open
  std::string error;
  std::string trace_id;  // in hexadecimal; empty if it has none

  TimePoint ended_at() const { return arrived_at + account.whole.total(); }
  // "open" while it has no outcome.
  std::string_view state() const { return outcome ? outcome_name(*outcome) : "open"; }
};

// A server's recent past. In one that has been read back, every TimePoint is Unix time.
struct Snapshot {
  TimePoint taken_at;
  std::string model_name;
  std::string scheduling_policy;
  bool simulated = false;
  Targets targets;
  Limits limits;
  int64_t kv_cache_tokens = 0;
  std::vector<std::shared_ptr<const RequestRecord>> requests;
  std::vector<StepRecord> steps;  // oldest first
};

// The body of /debug/requests.
std::string to_json(const Snapshot& snapshot);
Result<Snapshot> read_snapshot(std::string_view json);

struct RequestLog {
  Snapshot snapshot;  // only its requests, and the time at which the last one ended
  int64_t damaged_lines = 0;
  int64_t earlier_lines = 0;  // left out for `max_requests`
};

// Keeps the last `max_requests`. A damaged line, such as a full disk leaves, is counted and
// skipped.
Result<RequestLog> read_request_log(std::istream& lines, size_t max_requests);

}  // namespace takt

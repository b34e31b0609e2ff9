#pragma once

// What happened to each request of a run. Every figure of a report derives from these.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "takt/core/status.h"
#include "takt/core/time.h"
#include "takt/workload/workload.h"

namespace takt::report {

enum class Outcome : uint8_t { kSucceeded, kInvalid, kRejected, kTimedOut, kCancelled, kFailed };

inline constexpr std::array<std::string_view, 6> kOutcomeNames = {
    "succeeded", "invalid", "rejected", "timed_out", "cancelled", "failed"};

Outcome outcome_of(StatusCode code);

// Moments count from the start of the run.
struct Record {
  int32_t group = 0;  // indexes Run::classes
  Outcome outcome = Outcome::kFailed;
  Duration due{};  // latencies count from here
  Duration first_token{};
  Duration last_token{};
  Duration ended{};
  int32_t prompt_tokens = 0;
  int32_t asked_tokens = 0;  // max_tokens
  int32_t output_tokens = 0;
  std::optional<int32_t> cached_tokens;
  std::optional<Duration> queue;     // as the server tells it
  std::optional<Duration> transfer;  // likewise, if it asked a prefill server for the prompt
  std::vector<float> gaps_ms;
  std::string finish_reason;
  std::string error;

  // Only a real client knows the rest.
  int32_t attempts = 1;
  std::optional<Duration> send_lag;      // from `due` to sending the first attempt
  std::optional<Duration> first_answer;  // the first text that is not reasoning
  std::optional<Duration> ttft_excess;   // the client's TTFT of the last attempt less the server's
  bool chunk_gaps = false;  // the gaps lie between chunks of an unknown number of tokens
  bool unreachable = false;

  // Tokens that come together are one gap and then zeros.
  void add_tokens(Duration at, int32_t count = 1);

  // Unset without a token; the last two need two.
  std::optional<Duration> ttft() const;
  std::optional<Duration> e2e() const;
  std::optional<Duration> tpot() const;
  std::optional<Duration> max_gap() const;
};

// When a run passes. A target that is unset is always met.
struct Judgement {
  std::optional<Duration> ttft;
  std::optional<Duration> max_gap;
  std::optional<Duration> tpot;
  std::optional<Duration> e2e;
  double attainment = 0.99;

  bool has_targets() const { return ttft || max_gap || tpot || e2e; }
};

// Invalid requests, and those cancelled while still on target, are left out.
enum class Verdict : uint8_t { kMet, kMissed, kLeftOut };

Verdict judge(const Record& record, const Judgement& judgement);

struct Run {
  std::string name;
  std::vector<std::string> classes = {"all"};
  std::optional<double> rate;  // asked of an open loop
  int32_t concurrency = 0;     // of a closed loop
  std::vector<Record> records;
  bool headline = true;   // pooled into the report's main figures
  bool on_curve = false;  // a point of the charts of latency against load
};

// A run named and classed like `workload`, with no records yet.
Run run_of(const workload::Workload& workload);

}  // namespace takt::report

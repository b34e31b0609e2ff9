#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "takt/core/time.h"
#include "takt/metrics/causes.h"
#include "takt/metrics/step_clocks.h"

namespace takt {

// What a client is told of one answer's time. ttft = tokenize + transfer + queue + prefill.
struct Timing {
  Duration tokenize{};
  std::optional<Duration> transfer;  // unset if it did not wait for a prefill server
  Duration queue{};
  Duration prefill{};
  Duration ttft{};
  Duration e2e{};
  // Unset for an answer of one token, which has no gaps.
  std::optional<Duration> tpot;
  std::optional<Duration> max_gap;
  std::optional<Cause> max_gap_cause;
  Parts parts;  // they sum to e2e
};

// Where an answer's time went up to some moment, counting a wait that was still going on.
struct Account {
  Parts whole;
  Parts first_token;         // the same as `whole` while there is no token
  Parts worst_gap;           // all zero while there is no gap
  Duration worst_gap_end{};  // from arrival
  std::optional<Duration> tpot;
  int32_t tokens = 0;
  int32_t preemptions = 0;
  bool scheduled = false;
};

enum class Target : uint8_t { kTtft, kItl, kTpot, kE2e };

inline constexpr std::array kAllTargets = {Target::kTtft, Target::kItl, Target::kTpot,
                                           Target::kE2e};

std::string_view target_name(Target target);

// A target that was passed, and the largest part of the time that it limits.
struct Miss {
  Target target = Target::kTtft;
  Cause cause = Cause::kTokenize;

  bool operator==(const Miss&) const = default;
};

// The operator's latency targets. One that is unset is always met.
struct Targets {
  std::optional<Duration> ttft;
  std::optional<Duration> max_gap;
  std::optional<Duration> tpot;
  std::optional<Duration> e2e;

  std::optional<Duration>& operator[](Target target);
  const std::optional<Duration>& operator[](Target target) const;
  std::vector<Miss> misses(const Account& account) const;
};

// The moments of one answer, from which every latency and its causes are derived. Each mark takes
// constant time.
class Timeline {
 public:
  // `clocks` must outlive it, and be given each step before that step's events are marked here.
  // `transfer` is the part of the time before `queued` that it waited for a prefill server.
  Timeline(TimePoint arrived, TimePoint queued, StepClocks& clocks, Duration transfer = {});

  // `prefill_tokens` are those of the prompt that were not cached. Returns the time in the queue.
  Duration mark_scheduled(TimePoint at, int32_t prefill_tokens);
  void mark_preempted(TimePoint at);
  void mark_resumed();
  // Returns the gap since the token before, if there was one.
  std::optional<Duration> mark_token(TimePoint at);

  int32_t tokens() const { return account_.tokens; }

  // Up to the latest token. Needs one.
  Timing timing() const;
  // Up to `end`, or to the latest mark if that is later.
  Account account(TimePoint end) const;

 private:
  // These divide the time from reached_ to `end`.
  Parts wait_in_queue(TimePoint end) const;
  Parts wait_for_token(TimePoint end, bool token_came) const;
  void charge(const Parts& wait, Account& account) const;

  StepClocks* clocks_;
  std::shared_ptr<const StepClocks::Mark> queued_;
  TimePoint reached_;  // account_ goes up to here
  StepClocks::Reading reading_;
  Account account_;
  int32_t prefill_tokens_ = 0;
  std::optional<TimePoint> preempted_at_;
  bool evicted_ = false;  // preempted, and not yet in a step again
  bool resumed_ = false;  // since the latest token
};

}  // namespace takt

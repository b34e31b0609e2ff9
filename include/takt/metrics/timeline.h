#pragma once

#include <cstdint>
#include <optional>

#include "takt/core/time.h"

namespace takt {

// Where one answer's time went. ttft = tokenize + queue + prefill.
struct Timing {
  Duration tokenize{};
  Duration queue{};
  Duration prefill{};
  Duration ttft{};
  Duration e2e{};
  // Unset for an answer of one token, which has no gaps.
  std::optional<Duration> tpot;
  std::optional<Duration> max_gap;
};

// The operator's latency targets. One that is unset is always met.
struct Targets {
  std::optional<Duration> ttft;
  std::optional<Duration> max_gap;
  std::optional<Duration> tpot;
  std::optional<Duration> e2e;

  bool met_by(const Timing& timing) const;
};

// The moments of one answer, from which every latency is derived.
class Timeline {
 public:
  Timeline(TimePoint arrived, TimePoint queued);

  // Returns the time spent in the queue.
  Duration mark_scheduled(TimePoint at);
  // Returns the gap since the token before, if there was one.
  std::optional<Duration> mark_token(TimePoint at);

  int32_t tokens() const { return tokens_; }

  // Up to the latest token. Needs one.
  Timing timing() const;
  // For an unfinished answer: whether no target has been passed yet, counting the wait in progress.
  bool on_target(const Targets& targets, TimePoint now) const;

 private:
  TimePoint arrived_;
  TimePoint queued_;
  TimePoint scheduled_;
  TimePoint first_token_;
  TimePoint last_token_;
  Duration max_gap_{};
  int32_t tokens_ = 0;
};

}  // namespace takt

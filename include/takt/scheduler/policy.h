#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <span>
#include <vector>

#include "takt/core/event.h"
#include "takt/core/time.h"
#include "takt/cost/online_cost.h"
#include "takt/scheduler/backlog.h"
#include "takt/scheduler/config.h"
#include "takt/scheduler/sequence.h"
#include "takt/scheduler/target_tracker.h"

namespace takt {

// A sequence that decodes in the step. The time of a token in flight is predicted.
struct Stream {
  TimePoint first_token_at;
  TimePoint last_token_at;
  int32_t tokens;  // drawn before this step
};

// All that a policy may know. Every decode is in the step already: it decides the prefill.
struct Outlook {
  const SchedulerConfig& config;
  const OnlineCost& cost;
  const TargetTracker& targets;
  const Backlog& backlog;
  TimePoint start;  // of this step: now, or when the one in flight should end
  std::span<const Stream> streams;
  StepShape decodes;
  int32_t running;
  int32_t admitted;       // since nothing was running
  QueueBlock last_block;  // of the step before

  // Sequences that have been waiting since this time or before have aged.
  TimePoint aged_since() const;
};

// How fast the backlog will move, with the decodes beside it. Zero promises nothing, and then
// nothing is refused early.
struct Pace {
  double token_seconds = 0;
  double pair_seconds = 0;
  double decode_seconds = 0;  // of each step; the other two include their share of it

  double seconds(const Work& work) const {
    return (token_seconds * static_cast<double>(work.tokens)) +
           (pair_seconds * static_cast<double>(work.pairs));
  }
};

// What the prefill may take. The scheduler applies the limits of the config as well. With no stream
// there must be a token, and with nothing running both counts must leave those limits whole, or a
// prompt might never start.
struct Budget {
  int32_t tokens = INT32_MAX;
  int32_t seats = INT32_MAX;        // sequences to admit
  Duration time = Duration::max();  // of the whole step, as predicted
  bool one_token_anyway = false;    // whatever the time
  QueueBlock when_out_of_seats = QueueBlock::kSlots;
  Pace pace;
};

struct Turn {
  Sequence* sequence;
  TimePoint due = kNever;  // of its first token
  bool on_time = false;    // is expected to make it
  Work ahead;              // in its lane
};

struct Order {
  // The head of the backlog, in the order of service; not empty. No sequence is admitted ahead of
  // one before it here.
  std::vector<Turn> turns;
  std::vector<Sequence*> given_up;  // hopeful until now, and to be set aside
};

// All that a scheduling policy decides. Both functions are pure, and look only at the head of the
// backlog, so that a long queue does not slow a step.
struct Policy {
  Budget (*budget)(const Outlook& outlook);
  Order (*order)(const Outlook& outlook, const Budget& budget);
};

Policy policy_of(SchedulingPolicy name);

Budget budget_by_time(const Outlook& outlook);
Order order_by_deadline(const Outlook& outlook, const Budget& budget);

// A sequence that has waited this many TTFT targets goes to the front. That leaves two for those
// that were set aside with it to be computed inside 30.
inline constexpr double kAgeingTargets = 28;

// The shares of a gap target and of a TTFT target that steps may use. The rest is for a token's way
// to the client: 1.2 ms of a gap of 30, and 5 ms of 500.
inline constexpr double kUsableGap = 0.96;
inline constexpr double kUsableTtft = 0.99;

// The most tokens, up to `most`, that a chunk at `position` can add to `shape` within `limit`.
int32_t tokens_within(const OnlineCost& cost, const StepShape& shape, int32_t position,
                      int32_t most, Duration limit);

// Saturates, at a length that can still be added to a time.
inline Duration scaled(Duration duration, double factor) {
  constexpr double kCentury = 3.2e18;
  const double ticks = static_cast<double>(duration.count()) * factor;
  return Duration(static_cast<Duration::rep>(std::clamp(ticks, -kCentury, kCentury)));
}

}  // namespace takt

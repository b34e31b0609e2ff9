#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>

#include "takt/core/event.h"
#include "takt/core/time.h"

namespace takt {

// How much longer a step took than its decodes would have taken alone.
Duration prefill_time(const StepRecord& step);

// Clocks that each run only while steps are in some state. A request reads them twice and takes the
// difference, so a step costs the same however many requests wait on it. For one thread.
class StepClocks {
 public:
  struct Reading {
    Duration no_slot{};
    Duration no_memory{};
    Duration prefill{};
    int64_t prefill_tokens = 0;
  };

  // The queue's two clocks at a moment. Unset until the step that holds the moment has finished.
  struct Mark {
    TimePoint at;
    std::optional<Reading> reading;
  };

  void add(const StepRecord& step);
  // At the end of the latest step.
  const Reading& now() const { return now_; }
  // `at` must not be before that of the last call.
  std::shared_ptr<const Mark> mark(TimePoint at);

  // A prompt of `tokens`, first scheduled at the reading `from`, has just been computed.
  void finish_prompt(const Reading& from, int32_t tokens);
  // About how many tokens of finished prompts were computed after `from`. It reads each of them.
  int64_t finished_tokens_since(const Reading& from) const;

 private:
  static constexpr size_t kPromptsKept = 4096;

  // Its ends are readings of prefill_tokens.
  struct FinishedPrompt {
    int64_t begin = 0;
    int64_t end = 0;
    int32_t tokens = 0;
  };

  void run_queue_clocks(QueueBlock block, TimePoint until);

  Reading now_;
  std::optional<TimePoint> reached_;
  std::deque<std::shared_ptr<Mark>> unread_;
  std::deque<FinishedPrompt> finished_;
};

}  // namespace takt

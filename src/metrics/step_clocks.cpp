#include "takt/metrics/step_clocks.h"

#include <algorithm>

namespace takt {

Duration prefill_time(const StepRecord& step) {
  const Duration took = std::max(step.finished_at - step.started_at, Duration::zero());
  if (step.decode_tokens >= step.tokens) return {};
  if (step.decode_tokens == 0) return took;
  // The cost model only divides the step; its length is the measured one.
  const double decodes = step.predicted > Duration::zero()
                             ? to_seconds(step.predicted_decodes) / to_seconds(step.predicted)
                             : static_cast<double>(step.decode_tokens) / step.tokens;
  return std::chrono::round<Duration>(took * (1 - std::clamp(decodes, 0.0, 1.0)));
}

void StepClocks::add(const StepRecord& step) {
  if (!reached_) reached_ = step.started_at;
  for (; !unread_.empty() && unread_.front()->at <= step.finished_at; unread_.pop_front()) {
    run_queue_clocks(step.block, unread_.front()->at);
    unread_.front()->reading = now_;
  }
  run_queue_clocks(step.block, step.finished_at);
  now_.prefill += prefill_time(step);
  now_.prefill_tokens += step.tokens - step.decode_tokens;
}

std::shared_ptr<const StepClocks::Mark> StepClocks::mark(TimePoint at) {
  // Requests that left without a step would otherwise pile up here.
  while (!unread_.empty() && unread_.front().use_count() == 1) unread_.pop_front();
  return unread_.emplace_back(std::make_shared<Mark>(Mark{.at = at}));
}

void StepClocks::finish_prompt(const Reading& from, int32_t tokens) {
  if (now_.prefill_tokens == from.prefill_tokens) return;
  if (finished_.size() == kPromptsKept) finished_.pop_front();
  finished_.push_back({.begin = from.prefill_tokens, .end = now_.prefill_tokens, .tokens = tokens});
}

int64_t StepClocks::finished_tokens_since(const Reading& from) const {
  int64_t tokens = 0;
  for (auto one = finished_.rbegin(); one != finished_.rend() && one->end > from.prefill_tokens;
       ++one) {
    const int64_t shared = one->end - std::max(one->begin, from.prefill_tokens);
    tokens += one->tokens * shared / (one->end - one->begin);
  }
  return tokens;
}

// The pause before a step counts with it. After an idle spell that is long, but nobody was queued.
void StepClocks::run_queue_clocks(QueueBlock block, TimePoint until) {
  if (until <= *reached_) return;
  if (block == QueueBlock::kSlots) now_.no_slot += until - *reached_;
  if (block == QueueBlock::kMemory) now_.no_memory += until - *reached_;
  reached_ = until;
}

}  // namespace takt

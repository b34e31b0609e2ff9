// The half of Scheduler that builds a step.

#include <algorithm>
#include <utility>

#include "takt/core/check.h"
#include "takt/scheduler/scheduler.h"

namespace takt {

bool Scheduler::plan(TimePoint now, Step& step) {
  TAKT_CHECK(flights_.size() <= 1);  // a pending token can name only the step just before
  step.clear();
  Draft draft{.step = step,
              .now = now,
              .budget = policy_.budget(config_, running_, now),
              .samples = config_.max_num_seqs};
  TAKT_CHECK(draft.budget > 0 && draft.budget <= config_.max_num_batched_tokens);
  draft.parts.reserve(running_.size());

  continue_running(draft);
  while (!draft.short_of_blocks && admit_next(draft)) {
  }

  if (draft.parts.empty()) {
    // Whatever is left must be waiting for a commit, or it would wait for ever.
    TAKT_CHECK(!flights_.empty() || sequences_.empty());
    return false;
  }
  flights_.push_back(std::move(draft.parts));
  return true;
}

void Scheduler::continue_running(Draft& draft) {
  // Preemption shortens running_ from the back, so a victim is never in this step already.
  for (size_t i = 0; i < running_.size() && !draft.full(); ++i) {
    Sequence& sequence = *running_[i];
    if (sequence.last_sample_planned()) continue;
    const int32_t tokens = sequence.chunk(sequence.planned, draft.budget, draft.samples);
    if (make_room(sequence, tokens, draft)) add_segment(sequence, tokens, draft);
  }
}

// Preempts from the bottom rank up until `sequence` has blocks for its next `tokens`. Returns false
// if it has to sit this step out, or was itself at the bottom.
bool Scheduler::make_room(Sequence& sequence, int32_t tokens, Draft& draft) {
  while (!tables_.grow(sequence, sequence.planned + tokens)) {
    draft.short_of_blocks = true;
    draft.awaits_release = draft.awaits_release || release_is_coming();
    if (draft.awaits_release) return false;

    // check_fits() leaves room for any one sequence, so the top rank is never the victim.
    TAKT_CHECK(running_.size() > 1);
    Sequence& victim = *running_.back();
    emit(victim, draft.now, Preempted{});
    stop(victim, Sequence::State::kPreempted);
    release_if_unnamed(victim, draft.now);
    if (&victim == &sequence) return false;
  }
  return true;
}

// Whether committing the steps already planned will free a sequence's blocks. Waiting a step for
// them costs less than computing a victim again.
bool Scheduler::release_is_coming() const {
  const auto stopped = [](const Part& part) {
    return part.sequence->state != Sequence::State::kRunning;
  };
  return (!flights_.empty() && std::ranges::any_of(flights_.front(), stopped)) ||
         std::ranges::any_of(running_, &Sequence::last_sample_planned);
}

// Looks only at the head of the queue: nothing overtakes it, and the cost of a step does not
// depend on how many wait.
bool Scheduler::admit_next(Draft& draft) {
  if (waiting_.empty() || draft.full() || num_running() >= config_.max_num_seqs) return false;
  Sequence& sequence = **waiting_.begin();

  std::vector<BlockId> prefix = tables_.find_prefix(sequence);
  const int32_t cached = static_cast<int32_t>(prefix.size()) * config_.block_size;
  const int32_t tokens = sequence.chunk(cached, draft.budget, draft.samples);
  // With its output, a preempted sequence may have outgrown any step, so it can always be split.
  // So can a prompt that is scored, since a step has few samples.
  const bool may_split = config_.enable_chunked_prefill || sequence.scheduled ||
                         sequence.scoring() || sequence.known() > config_.max_num_batched_tokens;
  if (cached + tokens < sequence.known() && !may_split) return false;
  // A spare block for each running sequence is what they need for their next block_size steps.
  if (!tables_.assign(sequence, std::move(prefix), /*headroom=*/num_running())) return false;

  waiting_.erase(waiting_.begin());
  running_.insert(std::ranges::upper_bound(running_, &sequence, ByRank{}), &sequence);
  sequence.state = Sequence::State::kRunning;
  if (!sequence.scheduled) {
    sequence.scheduled = true;
    set_expiry(sequence, sequence.request.deadline);
    emit(sequence, draft.now, Scheduled{.cached_tokens = cached});
  }
  add_segment(sequence, tokens, draft);
  return true;
}

void Scheduler::add_segment(Sequence& sequence, int32_t tokens, Draft& draft) {
  const int32_t block_count = tables_.blocks_for(sequence.planned + tokens);
  const int32_t samples = sequence.plan(tokens, block_count, draft.step);
  draft.parts.push_back({.sequence = &sequence, .tokens = tokens, .samples = samples});
  draft.budget -= tokens;
  draft.samples -= samples;
}

}  // namespace takt

// The part of Scheduler that builds a step: every decode, then the prefill that the policy allows.

#include <algorithm>
#include <utility>

#include "takt/core/check.h"
#include "takt/scheduler/scheduler.h"

namespace takt {

using State = Sequence::State;

bool Scheduler::plan(TimePoint now, Step& step) {
  TAKT_CHECK(flights_.size() <= 1);  // a pending token can name only the step just before
  step.clear();
  if (waits_to_guess()) return false;
  const int32_t guessed = make_guesses();
  if (running_.empty()) admitted_ = 0;
  Draft draft{.step = step,
              .now = now,
              .start = next_start(now),
              .tokens = config_.max_num_batched_tokens,
              .samples = config_.max_num_seqs};
  draft.parts.reserve(running_.size());

  plan_decodes(draft);
  const StepShape decodes = draft.shape;
  if (!backlog_.empty()) plan_prefill(draft);
  if (draft.parts.empty()) {
    // Whatever is left must be waiting for a commit or a loan, or it would wait for ever.
    TAKT_CHECK(!flights_.empty() || sequences_.empty() || tables_.num_lent() > 0);
    return false;
  }

  ++steps_;
  last_block_ = why_queue_stopped(draft);
  const StepRecord record{
      .planned_at = now,
      .tokens = draft.shape.tokens,
      .decode_tokens = decodes.tokens,
      .drafted_tokens = guessed,
      .sequences = static_cast<int32_t>(draft.parts.size()),
      .waiting = static_cast<int32_t>(backlog_.work().seats),
      .block = last_block_,
      .kv_cache_usage = kv_cache_usage(),
      .predicted = cost_.predict(draft.shape),
      .predicted_decodes = decodes.tokens > 0 ? cost_.predict(decodes) : Duration::zero()};
  flights_.push_back({.parts = std::move(draft.parts), .shape = draft.shape, .record = record});
  return true;
}

TimePoint Scheduler::next_start(TimePoint now) const {
  if (flights_.empty()) return now;
  const StepRecord& before = flights_.front().record;
  return std::max(now, std::max(before.planned_at, last_finished_at_) + before.predicted);
}

QueueBlock Scheduler::why_queue_stopped(const Draft& draft) const {
  if (backlog_.work().seats == 0) return QueueBlock::kNone;
  if (num_running() >= config_.max_num_seqs) return QueueBlock::kSlots;
  if (draft.budget.seats == 0) return draft.budget.when_out_of_seats;
  return draft.short_of_blocks ? QueueBlock::kMemory : QueueBlock::kBudget;
}

void Scheduler::plan_decodes(Draft& draft) {
  streams_.clear();
  // Preemption shortens running_ from the back, so a victim is never in this step already.
  for (size_t i = 0; i < running_.size() && !draft.full(); ++i) {
    Sequence& sequence = *running_[i];
    if (sequence.lane != nullptr) {
      draft.half_done.push_back(&sequence);
    } else if (!sequence.last_sample_planned() && make_room(sequence, draft)) {
      const bool any_seen = sequence.known() > sequence.prompt_length;
      streams_.push_back(
          {.first_token_at = any_seen ? sequence.first_token_at : draft.start,
           .last_token_at = sequence.samples_in_flight > 0 ? draft.start : sequence.last_token_at,
           .tokens = sequence.output_length()});
      add_segment(sequence, 1 + static_cast<int32_t>(sequence.guesses.size()), draft);
    }
  }
}

bool Scheduler::lacks_blocks() const {
  const auto needs_one = [&](const Sequence* sequence) {
    return !sequence->last_sample_planned() &&
           tables_.blocks_for(sequence->length()) > std::ssize(sequence->blocks);
  };
  return num_running() > pool().num_free() &&
         std::ranges::count_if(running_, needs_one) > pool().num_free();
}

// Preempts from the bottom rank up until `sequence` has a block for its next token. Returns false
// if it has to sit this step out, or was itself at the bottom.
bool Scheduler::make_room(Sequence& sequence, Draft& draft) {
  const auto guesses = static_cast<int32_t>(sequence.guesses.size());  // there is room for any
  while (!tables_.grow(sequence, sequence.planned + 1 + guesses)) {
    draft.short_of_blocks = true;
    draft.awaits_release = draft.awaits_release || release_is_coming();
    if (draft.awaits_release) return false;

    // check_fits() leaves room for any one sequence, so the top rank is never the victim.
    TAKT_CHECK(running_.size() > 1);
    const bool itself = running_.back() == &sequence;
    preempt_last(draft.now);
    if (itself) return false;
  }
  return true;
}

// Whether committing the steps already planned will free a sequence's blocks. Waiting a step for
// them costs less than computing a victim again.
bool Scheduler::release_is_coming() const {
  const auto stopped = [](const Part& part) { return part.sequence->state != State::kRunning; };
  return (!flights_.empty() && std::ranges::any_of(flights_.front().parts, stopped)) ||
         std::ranges::any_of(running_, &Sequence::last_sample_planned);
}

void Scheduler::plan_prefill(Draft& draft) {
  const Order order = ask_policy(draft);
  bool admitting = !draft.short_of_blocks;
  for (const Turn& turn : order.turns) {
    if (draft.full()) break;
    if (turn.sequence->state == State::kRunning) {
      continue_prefill(turn, draft);
    } else {
      admitting = admitting && admit(turn, draft);
    }
  }
  // Those that hold blocks may be far down the order, behind a queue that cannot move without them.
  for (Sequence* sequence : draft.half_done) {
    if (draft.full()) break;
    if (sequence->last_step != steps_) continue_prefill({.sequence = sequence}, draft);
  }
  if (pace_.token_seconds == 0) return;
  for (const Turn& turn : order.turns) {
    if (turn.sequence->state == State::kWaiting) recount_cached(*turn.sequence);
  }
}

// Gives the draft its budget, and acts on all that the order says about the backlog.
Order Scheduler::ask_policy(Draft& draft) {
  const Outlook outlook{.config = config_,
                        .cost = cost_,
                        .targets = targets_,
                        .backlog = backlog_,
                        .start = draft.start,
                        .streams = streams_,
                        .decodes = draft.shape,
                        .running = num_running(),
                        .admitted = admitted_,
                        .last_block = last_block_};
  const Policy policy = own_policy_.value_or(policy_of(config_.policy));
  const Budget budget = policy.budget(outlook);
  draft.tokens = std::min(draft.tokens, budget.tokens);
  draft.budget = budget;
  pace_ = budget.pace;

  Order order;
  do {
    order = policy.order(outlook, budget);
    for (Sequence* sequence : order.given_up) Backlog::set_aside(*sequence);
  } while (refuse_newcomers(order, draft.now) && !backlog_.empty());
  return order;
}

// A step is never empty for want of time.
int32_t Scheduler::tokens_in_time(int32_t position, int32_t most, const Draft& draft) const {
  const int32_t tokens = tokens_within(cost_, draft.shape, position, most, draft.budget.time);
  const bool first = draft.parts.size() == streams_.size();
  return std::max(tokens, first && (streams_.empty() || draft.budget.one_token_anyway) ? 1 : 0);
}

void Scheduler::continue_prefill(const Turn& turn, Draft& draft) {
  const int32_t position = turn.sequence->planned;
  const int32_t most = turn.sequence->chunk(position, draft.tokens, draft.samples);
  const int32_t tokens = tokens_in_time(position, most, draft);
  if (tokens > 0) add_prefill(turn, tokens, draft);
  if (tokens < most) draft.tokens = 0;
}

bool Scheduler::admit(const Turn& turn, Draft& draft) {
  if (num_running() >= config_.max_num_seqs || draft.budget.seats == 0) return false;
  Sequence& sequence = *turn.sequence;

  std::vector<BlockId> prefix = tables_.find_prefix(sequence);
  const int32_t cached = static_cast<int32_t>(prefix.size()) * config_.block_size;
  const int32_t most = sequence.chunk(cached, draft.tokens, draft.samples);
  int32_t tokens = tokens_in_time(cached, most, draft);
  // With its output, a preempted sequence may have outgrown any step, so it can always be split. So
  // can a prompt that is scored, since a step has few samples, or that came under a larger budget.
  const bool may_split = config_.enable_chunked_prefill || sequence.scheduled ||
                         sequence.scoring() || sequence.known() > config_.max_num_batched_tokens;
  if (!may_split) {
    // A step takes one whole prompt however long that is, or a long one would wait for every
    // stream.
    if (draft.parts.size() == streams_.size()) tokens = most;
    if (cached + tokens < sequence.known()) return false;
  }
  if (tokens == 0) {
    draft.tokens = 0;
    return false;
  }
  // A spare block for each running sequence is what they need for their next block_size steps.
  if (!tables_.assign(sequence, std::move(prefix), /*headroom=*/num_running())) {
    draft.short_of_blocks = true;
    return false;
  }

  start_running(sequence, draft.now);
  const bool in_good_time = draft.now - sequence.request.queued_at < sequence.max_queue_time / 2;
  if (!turn.on_time && in_good_time) sequence.lane->jammed = false;
  --draft.budget.seats;
  add_prefill(turn, tokens, draft);
  if (tokens < most) draft.tokens = 0;
  return true;
}

void Scheduler::start_running(Sequence& sequence, TimePoint now) {
  running_.insert(std::ranges::upper_bound(running_, &sequence, ByRank{}), &sequence);
  sequence.state = State::kRunning;
  admitted_ = std::min(admitted_ + 1, config_.max_num_seqs);
  admissions_.advance(now);
  if (std::exchange(sequence.scheduled, true)) {
    emit(sequence, now, Resumed{});
    return;
  }
  set_expiry(sequence, sequence.request.deadline);
  emit(sequence, now, Scheduled{.cached_tokens = sequence.planned});
}

void Scheduler::add_prefill(const Turn& turn, int32_t tokens, Draft& draft) {
  Sequence& sequence = *turn.sequence;
  add_segment(sequence, tokens, draft);
  sequence.last_step = steps_;
  sequence.lane->turn_at = draft.now;
  if (sequence.planned < sequence.known()) {
    backlog_.set_position(sequence, sequence.planned);
    return;
  }
  backlog_.erase(sequence);
  // Its first token comes at the end of the step, which later prompts must not make late.
  if (turn.due != kNever && turn.due > draft.start + cost_.predict(draft.shape)) {
    draft.budget.time =
        std::min(draft.budget.time, scaled(turn.due - draft.start, 1 / cost_.caution()));
  }
}

void Scheduler::add_segment(Sequence& sequence, int32_t tokens, Draft& draft) {
  const int32_t position = sequence.planned;
  const int32_t samples = sequence.plan(tokens, tables_.blocks_for(position + tokens), draft.step);
  draft.parts.push_back({.sequence = &sequence, .tokens = tokens, .samples = samples});
  draft.shape.add(position, tokens, samples);
  draft.tokens -= tokens;
  draft.samples -= samples;
  sequence.share->tokens += tokens / sequence.share->weight;
}

}  // namespace takt

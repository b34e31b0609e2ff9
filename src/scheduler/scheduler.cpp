// The life of a sequence: how it arrives, takes a step's result and leaves.

#include "takt/scheduler/scheduler.h"

#include <algorithm>
#include <chrono>
#include <iterator>
#include <string>

#include "takt/core/check.h"

namespace takt {
namespace {

using State = Sequence::State;

TimePoint saturating_add(TimePoint start, Duration duration) {
  return start > kNever - duration ? kNever : start + duration;
}

Status queue_timeout(Duration limit) {
  const auto limit_ms = std::chrono::ceil<std::chrono::milliseconds>(limit).count();
  return resource_exhausted("the request was still queued after max-queue-time (" +
                            std::to_string(limit_ms) + " ms)");
}

void check_limits(const SchedulerConfig& config) {
  TAKT_CHECK(config.max_num_seqs > 0 && config.max_num_batched_tokens > 0);
  TAKT_CHECK(config.max_queue_time > Duration::zero());
}

FinishReason finish_reason(const Sequence& sequence) {
  const std::vector<TokenId>& stops = sequence.request.stop_tokens;
  if (std::ranges::find(stops, sequence.tokens.back()) != stops.end()) return FinishReason::kStop;
  const bool full = sequence.known() - sequence.prompt_length == sequence.request.max_tokens;
  return full ? FinishReason::kLength : FinishReason::kNone;
}

template <typename What>
What report(const SampleResult& sample, const Sampling& sampling) {
  What what{.token = sample.token};
  if (sampling.logprobs >= 0) {
    what.logprob = sample.logprob;
    what.top.assign(sample.top.begin(), sample.top.begin() + sampling.logprobs);
  }
  return what;
}

}  // namespace

Status check_fits(const SchedulerConfig& config, const Request& request) {
  const int64_t prompt = std::ssize(request.prompt);
  const int64_t capacity = int64_t{config.num_blocks} * config.block_size;
  const int64_t needed = prompt + request.max_tokens - 1;  // the last token drawn is never stored
  if (needed > capacity) {
    return invalid_argument("a prompt of " + std::to_string(prompt) + " tokens with max_tokens " +
                            std::to_string(request.max_tokens) + " needs room for " +
                            std::to_string(needed) + " tokens, but the KV cache holds " +
                            std::to_string(capacity));
  }
  if (!config.enable_chunked_prefill && prompt > config.max_num_batched_tokens) {
    return invalid_argument(
        "a prompt of " + std::to_string(prompt) + " tokens is over max-num-batched-tokens (" +
        std::to_string(config.max_num_batched_tokens) + "), and enable-chunked-prefill is off");
  }
  return {};
}

Scheduler::Scheduler(const SchedulerConfig& config, std::shared_ptr<const StepCost> cost,
                     std::optional<Policy> policy)
    : config_(config),
      own_policy_(policy),
      cost_(std::move(cost)),
      targets_(config, cost_),
      tables_(config) {
  check_limits(config);
}

void Scheduler::reconfigure(const SchedulerConfig& config, TimePoint now) {
  check_limits(config);
  config_ = config;
  targets_.reconfigure(config);
  pace_ = {};
  while (num_running() > config_.max_num_seqs) preempt_last(now);
}

void Scheduler::add(Request request, TimePoint now) {
  const RequestId id = request.id;
  const TimePoint queue_expiry = saturating_add(request.queued_at, config_.max_queue_time);
  const auto [entry, inserted] = sequences_.emplace(id, Sequence(std::move(request), arrivals_++));
  TAKT_CHECK(inserted);
  Sequence& sequence = entry->second;
  sequence.max_queue_time = config_.max_queue_time;
  set_expiry(sequence, std::min(sequence.request.deadline, queue_expiry));
  backlog_.open_share(sequence);
  if (backlog_.empty()) newcomers_.clear();  // they have all gone
  newcomers_.push_back(id);
  enqueue(sequence, now);
}

void Scheduler::abort(RequestId id, const Status& status, TimePoint now) {
  const auto entry = sequences_.find(id);
  if (entry == sequences_.end() || entry->second.state == State::kEnded) return;
  Sequence& sequence = entry->second;
  emit(sequence, now, Aborted{status});
  stop(sequence, State::kEnded);
  release_if_unnamed(sequence, now);
}

void Scheduler::abort_all(const Status& status, TimePoint now) {
  for (auto next = sequences_.begin(); next != sequences_.end();) {
    const RequestId id = (next++)->first;  // aborting may erase the entry
    abort(id, status, now);
  }
}

void Scheduler::expire(TimePoint now) {
  while (!expiries_.empty() && expiries_.begin()->first <= now) {
    const auto [expiry, id] = *expiries_.begin();
    const Sequence& sequence = sequences_.at(id);
    if (expiry == sequence.request.deadline) {
      abort(id, deadline_exceeded("the request's deadline passed"), now);
    } else {
      sequence.lane->jammed = true;
      abort(id, queue_timeout(sequence.max_queue_time), now);
    }
  }
}

StepRecord Scheduler::commit(const StepResult& result, TimePoint now) {
  TAKT_CHECK(!flights_.empty());
  const Flight& flight = flights_.front();
  events_.reserve(events_.size() + result.samples.size());

  StepRecord record = flight.record;
  std::span<const SampleResult> rest = result.samples;
  for (const Part& part : flight.parts) {
    Sequence& sequence = *part.sequence;
    sequence.committed += part.tokens;
    --sequence.steps_in_flight;
    TAKT_CHECK(part.samples <= std::ssize(rest));
    const auto samples = rest.first(part.samples);
    rest = rest.subspan(part.samples);
    if (sequence.guesses.empty()) {
      for (const SampleResult& sample : samples) accept(sequence, sample, result.finished_at);
    } else {
      record.accepted_tokens += check_guesses(sequence, samples, result.finished_at);
    }
    tables_.publish(sequence);
    if (sequence.state != State::kRunning) release_if_unnamed(sequence, now);
  }
  TAKT_CHECK(rest.empty());

  record.started_at = std::max(record.planned_at, last_finished_at_);
  record.finished_at = last_finished_at_ = result.finished_at;
  cost_.observe(flight.shape, record.finished_at - record.started_at);
  targets_.after_step(config_, cost_);
  flights_.pop_front();
  return record;
}

void Scheduler::abandon_steps(TimePoint now) {
  for (const Flight& flight : flights_) {
    for (const Part& part : flight.parts) {
      TAKT_CHECK(part.sequence->state == State::kEnded);
      --part.sequence->steps_in_flight;
      release_if_unnamed(*part.sequence, now);
    }
  }
  flights_.clear();
}

void Scheduler::accept(Sequence& sequence, const SampleResult& sample, TimePoint at) {
  const int32_t position = sequence.next_sample - sequence.samples_in_flight--;
  if (sample.token == kNoToken) {
    sequence.poisoned = true;
    tables_.forget(sequence);
  }
  if (sequence.state == State::kEnded) return;
  if (sequence.poisoned) {
    emit(sequence, at, Aborted{internal_error("the model gave logits that are not finite")});
    stop(sequence, State::kEnded);
    return;
  }

  if (position < sequence.prompt_length) {
    emit(sequence, at, report<Scored>(sample, sequence.request.sampling));
    return;
  }
  if (position == sequence.prompt_length) sequence.first_token_at = at;
  sequence.last_token_at = at;
  sequence.tokens.push_back(sample.token);
  auto generated = report<Generated>(sample, sequence.request.sampling);
  const FinishReason finish = generated.finish = finish_reason(sequence);
  emit(sequence, at, std::move(generated));
  if (finish != FinishReason::kNone) stop(sequence, State::kEnded);
}

// Finishing, aborting and preempting all come to this: the sequence is planned no more. Work is
// never taken back out of a step, so its blocks stay until release_if_unnamed().
void Scheduler::stop(Sequence& sequence, State state) {
  backlog_.erase(sequence);
  if (sequence.state == State::kRunning) {
    running_.erase(std::ranges::lower_bound(running_, &sequence, ByRank{}));
  }
  if (state == State::kEnded) set_expiry(sequence, kNever);
  sequence.state = state;
}

void Scheduler::release_if_unnamed(Sequence& sequence, TimePoint now) {
  if (sequence.steps_in_flight > 0) return;
  tables_.release(sequence);
  if (sequence.state == State::kPreempted) {
    enqueue(sequence, now);
    return;
  }
  emit(sequence, now, Released{});
  backlog_.close_share(sequence);
  const RequestId id = sequence.request.id;
  sequences_.erase(id);
}

void Scheduler::preempt_last(TimePoint now) {
  Sequence& victim = *running_.back();
  emit(victim, now, Preempted{});
  stop(victim, State::kPreempted);
  release_if_unnamed(victim, now);
}

void Scheduler::enqueue(Sequence& sequence, TimePoint now) {
  if (backlog_.work().seats == 0) admissions_.start(now);
  sequence.state = State::kWaiting;
  backlog_.insert(sequence, now);
  recount_cached(sequence);
}

void Scheduler::recount_cached(Sequence& sequence) {
  backlog_.set_position(sequence, tables_.count_cached(sequence),
                        tables_.most_cached(sequence, sequence.shared_tokens));
}

void Scheduler::set_expiry(Sequence& sequence, TimePoint expiry) {
  expiries_.erase({sequence.expiry, sequence.request.id});
  sequence.expiry = expiry;
  if (expiry != kNever) expiries_.emplace(expiry, sequence.request.id);
}

}  // namespace takt

#include "takt/service/dispatcher.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "takt/core/quote.h"

namespace takt {
namespace {

RequestId sequence_id(CallId call, size_t index) { return (call * kMaxAnswers) + index; }
CallId call_of(RequestId sequence) { return sequence / kMaxAnswers; }
size_t index_of(RequestId sequence) { return sequence % kMaxAnswers; }

Outcome outcome_of(const Status& status, bool admitted) {
  switch (status.code()) {
    case StatusCode::kOk:
      return Outcome::kSucceeded;
    case StatusCode::kInvalidArgument:
    case StatusCode::kNotFound:
      return Outcome::kInvalid;
    case StatusCode::kResourceExhausted:
      return Outcome::kRejected;
    case StatusCode::kUnavailable:
      return admitted ? Outcome::kFailed : Outcome::kRejected;
    case StatusCode::kDeadlineExceeded:
      return Outcome::kTimedOut;
    case StatusCode::kCancelled:
      return Outcome::kCancelled;
    case StatusCode::kInternal:
      break;
  }
  return Outcome::kFailed;
}

// A client whose deadline passes cancels the call, a little before our copy of the deadline: that
// started later by the transit time, and gRPC rounds a timeout up to three digits (1%).
bool at_deadline(const Call& call, TimePoint now) {
  if (call.deadline == kNever) return false;
  using std::chrono::milliseconds;
  const Duration timeout = call.deadline - call.arrived_at;
  const Duration transit = std::clamp<Duration>(timeout / 4, milliseconds(20), milliseconds(500));
  const Duration slack = transit + timeout / 100;
  return call.deadline - now <= slack;
}

}  // namespace

Dispatcher::Dispatcher(DispatchConfig config, Metrics& metrics)
    : config_(std::move(config)), metrics_(metrics), observer_(metrics) {}

void Dispatcher::reconfigure(DispatchConfig config) { config_ = std::move(config); }

void Dispatcher::open(std::shared_ptr<Call> call) {
  ++open_calls_;
  const CallId id = call->id;
  calls_.emplace(id, std::move(call));
}

const Call* Dispatcher::hold(CallId id) {
  Call* call = find_open(id);
  if (call != nullptr) call->transfer_since = Clock::now();
  return call;
}

bool Dispatcher::is_held(CallId id) {
  const Call* call = find_open(id);
  return call != nullptr && call->transfer_since && call->answers.empty();
}

bool Dispatcher::start(CallId id, const ValidRequest& valid, const ServedModel& model,
                       Engine& engine) {
  engine_ = &engine;
  Call* call = find_open(id);
  if (call == nullptr) return false;

  call->prompt_tokens = static_cast<int32_t>(valid.request.prompt.size());
  call->max_tokens = valid.request.max_tokens;
  call->priority = valid.request.priority;
  const TimePoint now = Clock::now();
  std::vector<Request> requests(valid.answers, valid.request);
  for (size_t i = 0; i < requests.size(); ++i) {
    requests[i].id = sequence_id(id, i);
    requests[i].sampling.seed += i;
    requests[i].arrived_at = call->arrived_at;
    requests[i].queued_at = now;
    requests[i].deadline = call->deadline;
  }
  if (const Status status = engine.submit(std::move(requests)); !status.ok()) {
    refuse(id, status);
    return false;
  }
  const Timeline timeline(call->arrived_at, now, clocks_, now - call->transfer_since.value_or(now));
  for (int32_t i = 0; i < valid.answers; ++i) {
    call->answers.emplace_back(i, valid, *model.tokenizer, timeline, metrics_);
  }
  call->unfinished = call->unreleased = valid.answers;
  return true;
}

void Dispatcher::refuse(CallId id, const Status& status) {
  if (Call* call = find_open(id)) {
    end(*call, outcome_of(status, !call->answers.empty()), status, Clock::now());
  }
}

void Dispatcher::cancel(CallId id, TimePoint at) {
  Call* call = find_open(id);
  if (call == nullptr) return;
  call->cancelled_at = at;
  if (at_deadline(*call, at)) {
    end(*call, Outcome::kTimedOut, deadline_exceeded("the deadline passed"), at);
  } else {
    end(*call, Outcome::kCancelled, cancelled("the client cancelled"), at);
  }
}

void Dispatcher::end_all(const Status& status) {
  std::vector<CallId> ids;
  ids.reserve(calls_.size());
  for (const auto& [id, call] : calls_) ids.push_back(id);
  for (const CallId id : ids) refuse(id, status);
}

Snapshot Dispatcher::snapshot() const {
  Snapshot snapshot = observer_.snapshot();
  snapshot.targets = config_.targets;
  snapshot.scheduling_policy = config_.scheduling_policy;
  size_t room = Observer::kRequestsKept;  // goes to the oldest, which have waited longest
  for (auto next = calls_.begin(); next != calls_.end() && room > 0; ++next) {
    if (!next->second->sink) continue;
    snapshot.requests.push_back(
        std::make_shared<RequestRecord>(describe(*next->second, snapshot.taken_at)));
    --room;
  }
  return snapshot;
}

void Dispatcher::on_step(const StepRecord& step) {
  metrics_.step(step);
  clocks_.add(step);
  observer_.add(step);
}

void Dispatcher::deliver(const Event& event) {
  Call& call = *calls_.at(call_of(event.request));
  Answer& answer = call.answers.at(index_of(event.request));
  if (std::holds_alternative<Released>(event.what)) {
    release(call, event.at);
  } else if (std::holds_alternative<Preempted>(event.what)) {
    metrics_.preempted();
    if (!answer.finished()) answer.on_preempted(event.at);
  } else if (answer.finished()) {
    // It was in flight when a stop string or a cancel ended the answer.
    if (call.cancelled_at && std::holds_alternative<Generated>(event.what)) {
      metrics_.token_after_cancel();
    }
  } else if (std::holds_alternative<Resumed>(event.what)) {
    answer.on_resumed();
  } else if (const auto* scheduled = std::get_if<Scheduled>(&event.what)) {
    if (config_.prefix_caching) {
      metrics_.prefix_cache_queried(answer.usage().prompt_tokens,
                                    scheduled->cached_tokens - scheduled->imported_tokens);
    }
    metrics_.tokens_imported(scheduled->imported_tokens);
    if (const auto echo = answer.on_scheduled(*scheduled, event.at)) send(call, *echo, event.at);
  } else if (const auto* scored = std::get_if<Scored>(&event.what)) {
    send(call, answer.on_scored(*scored), event.at);
  } else if (const auto* generated = std::get_if<Generated>(&event.what)) {
    const Delta delta = answer.on_token(*generated, event.at);
    if (delta.finish && generated->finish == FinishReason::kNone) engine_->cancel(event.request);
    send(call, delta, event.at);
  } else {
    const Status& status = std::get<Aborted>(event.what).status;
    end(call, outcome_of(status, true), status, event.at);
  }
}

Call* Dispatcher::find_open(CallId id) {
  const auto found = calls_.find(id);
  return found != calls_.end() && found->second->sink ? found->second.get() : nullptr;
}

void Dispatcher::send(Call& call, const Delta& delta, TimePoint at) {
  const int64_t unread_bytes = call.sink->send(call.request_id, delta);
  if (delta.finish && --call.unfinished == 0) {
    end(call, Outcome::kSucceeded, {}, at);
  } else if (unread_bytes > config_.max_unread_bytes) {
    call.sink->drop_unread();
    end(call, Outcome::kCancelled,
        resource_exhausted(fmt::format("the client left more than {} bytes unread "
                                       "(max-unread-bytes)",
                                       config_.max_unread_bytes)),
        at);
  }
}

void Dispatcher::release(Call& call, TimePoint at) {
  if (--call.unreleased > 0) return;
  // Every sequence ends before it is released, so the call has its outcome.
  TAKT_CHECK(!call.sink);
  if (call.cancelled_at) metrics_.cancel_took(std::max(at - *call.cancelled_at, Duration::zero()));
  const CallId id = call.id;
  calls_.erase(id);
}

void Dispatcher::end(Call& call, Outcome outcome, const Status& status, TimePoint at) {
  record(call, outcome, status, at);
  for (size_t i = 0; i < call.answers.size(); ++i) {
    if (!call.answers[i].finished()) engine_->cancel(sequence_id(call.id, i));
    call.answers[i].abandon();
  }
  std::exchange(call.sink, nullptr)->close(status);
  --open_calls_;
  const CallId id = call.id;
  if (call.unreleased == 0) calls_.erase(id);
}

// Of several answers, the one that stands for the request has missed the most, or else ended last.
RequestRecord Dispatcher::describe(const Call& call, TimePoint now) const {
  RequestRecord record{.request_id = call.request_id,
                       .tenant = call.tenant,
                       .arrived_at = call.arrived_at,
                       .priority = call.priority,
                       .answers = std::max(1, static_cast<int32_t>(call.answers.size())),
                       .prompt_tokens = call.prompt_tokens,
                       .max_tokens = call.max_tokens};
  if (call.answers.empty()) {
    const TimePoint tokenized = std::min(call.transfer_since.value_or(now), now);
    record.account.whole[Cause::kTokenize] =
        std::max(tokenized - call.arrived_at, Duration::zero());
    record.account.whole[Cause::kTransfer] = now - tokenized;
    record.account.first_token = record.account.whole;
    record.misses = config_.targets.misses(record.account);
  }
  for (const Answer& answer : call.answers) {
    const Account account = answer.account(now);
    std::vector<Miss> misses = config_.targets.misses(account);
    if (std::pair(misses.size(), account.whole.total()) <
        std::pair(record.misses.size(), record.account.whole.total())) {
      continue;
    }
    record.cached_tokens = answer.usage().cached_tokens;
    record.imported_tokens = answer.usage().imported_tokens;
    record.account = account;
    record.misses = std::move(misses);
  }
  return record;
}

void Dispatcher::record(const Call& call, Outcome outcome, const Status& status, TimePoint at) {
  RequestRecord ended = describe(call, at);
  ended.outcome = outcome;
  // The refusal of an invalid request may quote its prompt, so only its client sees that.
  const std::string_view error =
      outcome == Outcome::kInvalid ? "" : std::string_view(status.message());
  ended.error = error;
  metrics_.request_judged(outcome, ended.misses);
  metrics_.request_spent(ended.account.whole);
  metrics_.request_ended(outcome, at - call.arrived_at);
  observer_.add(std::move(ended), call.traceparent.value_or(""));

  const auto level = outcome == Outcome::kFailed ? spdlog::level::warn : spdlog::level::debug;
  if (!spdlog::should_log(level)) return;
  spdlog::log(level, "request {} {} after {:.1f} ms{}{}", quote(call.request_id),
              outcome_name(outcome), to_milliseconds(at - call.arrived_at),
              error.empty() ? "" : ": ", error);
}

}  // namespace takt

#include "takt/engine/inbox.h"

#include <algorithm>
#include <iterator>
#include <string>
#include <utility>
#include <variant>

namespace takt {

Status Inbox::submit(std::vector<Request> requests, TimePoint now) {
  const auto count = static_cast<int32_t>(requests.size());
  const std::scoped_lock lock(mutex_);
  int64_t tokens = 0;
  for (const Request& request : requests) {
    TAKT_RETURN_IF_ERROR(check_fits(config_.scheduler, request));
    tokens += std::ssize(request.prompt);
  }
  TAKT_RETURN_IF_ERROR(closed_);
  const bool has_place = count > 0 && take_place(requests.front().import);
  if (!has_place) TAKT_RETURN_IF_ERROR(check_room(count, tokens));
  if (entries_.empty()) progress_at_ = now;
  TAKT_RETURN_IF_ERROR(enter(requests));
  if (queued_ == 0) pace_.start(now);
  unfinished_ += count;
  queued_ += count;
  queued_tokens_ += tokens;
  for (Request& request : requests) mail_.requests.push_back(std::move(request));
  changed_.notify_one();
  return {};
}

void Inbox::cancel(RequestId id) {
  const std::scoped_lock lock(mutex_);
  const auto entry = entries_.find(id);
  if (entry == entries_.end() || entry->second.cancelled) return;
  entry->second.cancelled = true;
  mail_.cancels.push_back(id);
}

void Inbox::reconfigure(const EngineConfig& config) {
  const std::scoped_lock lock(mutex_);
  SchedulerConfig limits = config.scheduler;
  limits.num_blocks = config_.scheduler.num_blocks;
  limits.block_size = config_.scheduler.block_size;
  limits.enable_prefix_caching = config_.scheduler.enable_prefix_caching;
  mail_.config = config_.scheduler = limits;
  config_.max_num_waiting_reqs = config.max_num_waiting_reqs;
  config_.max_num_waiting_tokens = config.max_num_waiting_tokens;
  changed_.notify_one();
}

EngineStats Inbox::stats(TimePoint now) const {
  const std::scoped_lock lock(mutex_);
  EngineStats stats{.running = running_,
                    .waiting = unfinished_ - running_ + reserved_,
                    .kv_cache_usage = kv_cache_usage_,
                    .targets = targets_};
  if (queued_ > 0)
    stats.predicted_queue_delay = std::max(pace_.predict(queued_, now), backlog_time_);
  if (!entries_.empty()) stats.stalled_for = std::max(now - progress_at_, Duration::zero());
  return stats;
}

Status Inbox::reserve(TransferId import, int32_t requests, int64_t prompt_tokens, TimePoint now) {
  const std::scoped_lock lock(mutex_);
  const Place place{.requests = requests, .tokens = requests * prompt_tokens};
  TAKT_RETURN_IF_ERROR(check_room(place.requests, place.tokens));
  if (queued_ == 0) pace_.start(now);
  places_[import] = place;
  reserved_ += place.requests;
  queued_ += place.requests;
  queued_tokens_ += place.tokens;
  return {};
}

void Inbox::give_up_place(TransferId import) {
  const std::scoped_lock lock(mutex_);
  take_place(import);
}

bool Inbox::take_place(TransferId import) {
  const auto place = places_.extract(import);
  if (place.empty()) return false;
  reserved_ -= place.mapped().requests;
  queued_ -= place.mapped().requests;
  queued_tokens_ -= place.mapped().tokens;
  return true;
}

void Inbox::close(const Status& reason) {
  const std::scoped_lock lock(mutex_);
  if (closed_.ok()) closed_ = reason;
  changed_.notify_one();
}

void Inbox::wake() {
  const std::scoped_lock lock(mutex_);
  mail_.woken = true;
  changed_.notify_one();
}

bool Inbox::has_work() const {
  const std::scoped_lock lock(mutex_);
  return is_busy();
}

bool Inbox::wait(TimePoint until) {
  std::unique_lock lock(mutex_);
  const auto ready = [this] { return !closed_.ok() || is_busy(); };
  if (until == kNever) {
    changed_.wait(lock, ready);
  } else {
    changed_.wait_until(lock, until, ready);
  }
  return closed_.ok();
}

Inbox::Mail Inbox::take() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(mail_, {});
}

void Inbox::record(std::span<const Event> events, const Scheduler& scheduler) {
  const std::scoped_lock lock(mutex_);
  running_ = scheduler.num_running();
  kv_cache_usage_ = scheduler.kv_cache_usage();
  targets_ = scheduler.targets();
  backlog_time_ = scheduler.backlog_time();
  for (const Event& event : events) {
    if (const auto* generated = std::get_if<Generated>(&event.what)) {
      if (generated->finish != FinishReason::kNone) --unfinished_;
    } else if (std::holds_alternative<Scheduled>(event.what)) {
      leave_queue(event.request);
      pace_.advance(event.at);
    } else if (std::holds_alternative<Aborted>(event.what)) {
      leave_queue(event.request);
      --unfinished_;
    } else if (std::holds_alternative<Released>(event.what)) {
      // A cancel that came too late must not hit the next request to use the id.
      if (entries_.at(event.request).cancelled) std::erase(mail_.cancels, event.request);
      entries_.erase(event.request);
    }
  }
}

void Inbox::record_step(TimePoint now) {
  const std::scoped_lock lock(mutex_);
  progress_at_ = now;
}

Status Inbox::check_room(int64_t requests, int64_t tokens) const {
  if (queued_ == 0) return {};
  const auto full = [](int64_t held, int64_t more, const std::string& limit_name, int64_t limit) {
    return resource_exhausted("the queue is full: " + std::to_string(held) + " waiting and " +
                              std::to_string(more) + " more would pass " + limit_name + " (" +
                              std::to_string(limit) + ")");
  };
  if (queued_ + requests > config_.max_num_waiting_reqs) {
    return full(queued_, requests, "max-num-waiting-reqs", config_.max_num_waiting_reqs);
  }
  if (queued_tokens_ + tokens > config_.max_num_waiting_tokens) {
    return full(queued_tokens_, tokens, "max-num-waiting-tokens", config_.max_num_waiting_tokens);
  }
  return {};
}

// Makes an entry for every request, or for none.
Status Inbox::enter(std::span<const Request> requests) {
  for (size_t i = 0; i < requests.size(); ++i) {
    const Entry entry{.prompt_tokens = std::ssize(requests[i].prompt)};
    if (entries_.try_emplace(requests[i].id, entry).second) continue;
    for (const Request& entered : requests.first(i)) entries_.erase(entered.id);
    return invalid_argument("request id " + std::to_string(requests[i].id) + " is in use");
  }
  return {};
}

void Inbox::leave_queue(RequestId id) {
  Entry& entry = entries_.at(id);
  if (!std::exchange(entry.queued, false)) return;
  --queued_;
  queued_tokens_ -= entry.prompt_tokens;
}

}  // namespace takt

#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "takt/core/event.h"
#include "takt/core/request.h"
#include "takt/core/status.h"
#include "takt/engine/types.h"
#include "takt/scheduler/queue_pace.h"
#include "takt/scheduler/scheduler.h"

namespace takt {

// All that the engine's thread shares with others: requests and cancels on their way in, and the
// counts that admit or refuse them. Its lock is never held during a step or a listener's call.
class Inbox {
 public:
  struct Mail {
    std::vector<Request> requests;
    std::vector<RequestId> cancels;  // at most one for each request not yet released
    std::optional<SchedulerConfig> config;
    bool woken = false;
  };

  explicit Inbox(const EngineConfig& config) : config_(config) {}

  // For any thread; Engine describes them.
  Status submit(std::vector<Request> requests, TimePoint now);
  void cancel(RequestId id);
  void reconfigure(const EngineConfig& config);
  EngineStats stats(TimePoint now) const;

  // Keeps a place in the queue for the requests that will name this import, or refuses as submit()
  // would. They are then never refused for want of room.
  Status reserve(TransferId import, int32_t requests, int64_t prompt_tokens, TimePoint now);
  void give_up_place(TransferId import);

  // Refuses all later submissions with the first reason given, and ends wait().
  void close(const Status& reason);

  // Makes the next wait() return, for work that does not pass through here.
  void wake();

  // Whether there is a request not yet released, a new config, or a wake() since the last take().
  bool has_work() const;

  // Blocks until there is work or `until` has come (true), or the inbox is closed.
  bool wait(TimePoint until);

  Mail take();

  // Brings the counts up to date with a transition of the scheduler.
  void record(std::span<const Event> events, const Scheduler& scheduler);
  void record_step(TimePoint now);

 private:
  // A request, from submit() to its Released event.
  struct Entry {
    int64_t prompt_tokens = 0;
    bool queued = true;
    bool cancelled = false;
  };

  struct Place {
    int32_t requests = 0;
    int64_t tokens = 0;
  };

  bool is_busy() const { return !entries_.empty() || mail_.config || mail_.woken; }
  Status check_room(int64_t requests, int64_t tokens) const;
  Status enter(std::span<const Request> requests);
  void leave_queue(RequestId id);
  bool take_place(TransferId import);

  mutable std::mutex mutex_;
  EngineConfig config_;
  std::condition_variable changed_;
  Status closed_;
  Mail mail_;
  std::unordered_map<RequestId, Entry> entries_;
  std::unordered_map<TransferId, Place> places_;  // they count as queued
  int32_t reserved_ = 0;                          // their requests
  int32_t unfinished_ = 0;
  int32_t queued_ = 0;
  int64_t queued_tokens_ = 0;
  int32_t running_ = 0;
  double kv_cache_usage_ = 0;
  EffectiveTargets targets_;
  Duration backlog_time_{};
  QueuePace pace_;
  TimePoint progress_at_;  // the last step finished, or work came to an idle engine
};

}  // namespace takt

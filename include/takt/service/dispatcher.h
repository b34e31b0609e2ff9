#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "takt/engine/engine.h"
#include "takt/metrics/metrics.h"
#include "takt/observe/observer.h"
#include "takt/service/answer.h"
#include "takt/service/generate.h"
#include "takt/service/served_model.h"
#include "takt/service/validate.h"

namespace takt {

struct DispatchConfig {
  Targets targets;
  int64_t max_unread_bytes = 0;
  bool prefix_caching = true;
  std::string scheduling_policy;  // its name, for `takt explain`
};

// One client request, from its arrival until the engine has released its last sequence.
struct Call {
  CallId id = 0;
  std::string request_id;
  TimePoint arrived_at;
  TimePoint deadline = kNever;
  std::shared_ptr<ResponseSink> sink;  // null once the request has its outcome
  std::string tenant;                  // its name
  std::optional<std::string> traceparent;

  // Known once it is valid.
  int32_t prompt_tokens = 0;
  int32_t max_tokens = 0;
  int32_t priority = 0;
  std::optional<TimePoint> transfer_since;  // if it waits or has waited for a prefill server
  std::vector<Answer> answers;              // empty until the engine takes the request
  int32_t unfinished = 0;
  int32_t unreleased = 0;
  std::optional<TimePoint> cancelled_at;
};

// Gives each request exactly one outcome, and routes the engine's events to its client.
// It belongs to one thread; a call's outcome is counted before its client can see it.
class Dispatcher {
 public:
  Dispatcher(DispatchConfig config, Metrics& metrics);

  // Before the first call, from any thread.
  Status open_outputs(const ObserveConfig& config) { return observer_.open(config); }
  // Calls are judged by the targets in force when they end.
  void reconfigure(DispatchConfig config);

  void open(std::shared_ptr<Call> call);
  // Notes that the call waits for a prefill server. Null if it already has its outcome.
  const Call* hold(CallId id);
  bool is_held(CallId id);
  // These three do nothing to a call that already has its outcome. Returns whether the engine took
  // it.
  bool start(CallId id, const ValidRequest& valid, const ServedModel& model, Engine& engine);
  void refuse(CallId id, const Status& status);
  void cancel(CallId id, TimePoint at);

  // Each step comes before its events.
  void on_step(const StepRecord& step);
  void deliver(const Event& event);
  void end_all(const Status& status);

  // The recent requests and steps, and the calls still open. Cheap, unlike to_json() on it.
  Snapshot snapshot() const;

  // Calls without an outcome. Any thread may ask.
  int64_t open_calls() const { return open_calls_; }

 private:
  Call* find_open(CallId id);
  void send(Call& call, const Delta& delta, TimePoint at);
  void release(Call& call, TimePoint at);
  // May destroy the call.
  void end(Call& call, Outcome outcome, const Status& status, TimePoint at);
  RequestRecord describe(const Call& call, TimePoint now) const;
  void record(const Call& call, Outcome outcome, const Status& status, TimePoint at);

  DispatchConfig config_;
  Metrics& metrics_;
  StepClocks clocks_;
  Observer observer_;
  Engine* engine_ = nullptr;  // known from the first start()
  std::map<CallId, std::shared_ptr<Call>> calls_;
  std::atomic<int64_t> open_calls_ = 0;
};

}  // namespace takt

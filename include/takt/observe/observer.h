#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "takt/core/event.h"
#include "takt/core/status.h"
#include "takt/metrics/metrics.h"
#include "takt/observe/record.h"

namespace takt {

struct ObserveConfig {
  std::string model_name;
  bool simulated = false;
  std::optional<std::string> request_log;  // a path
  std::optional<std::string> otlp_traces_endpoint;
};

// Remembers the latest requests and steps, and hands each request to the request log and the trace
// collector, whose threads it never waits for. It belongs to one thread.
class Observer {
 public:
  static constexpr size_t kRequestsKept = 8192;
  static constexpr size_t kStepsKept = 16384;

  explicit Observer(Metrics& metrics);
  // Writes and sends what is left, giving up after a few seconds.
  ~Observer();

  // Before anything is added. Fails on a log that cannot be written or a URL that is not one.
  Status open(const ObserveConfig& config);

  // `traceparent` is the client's header, which is ignored unless it is well formed.
  void add(RequestRecord request, std::string_view traceparent);
  void add(const StepRecord& step);

  Snapshot snapshot() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace takt

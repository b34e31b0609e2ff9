#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "takt/engine/types.h"
#include "tests/engine/oracle.h"

namespace takt {

// All that the engine has said about one request.
struct History {
  std::optional<TimePoint> scheduled_at;
  int32_t cached_tokens = 0;
  int32_t imported_tokens = 0;
  Output output;
  std::vector<TimePoint> token_times;
  int32_t preemptions = 0;
  int32_t resumptions = 0;
  FinishReason finish = FinishReason::kNone;
  Status status;  // of Aborted
  std::optional<TimePoint> released_at;
  int64_t released_after_steps = 0;

  bool ended() const { return finish != FinishReason::kNone || !status.ok(); }
};

// Keeps each request's history, and requires its events to follow event.h.
class Recorder : public EngineListener {
 public:
  void on_events(std::vector<Event> events) override;
  void on_step(const StepRecord& step) override;
  void on_fault(const Status& status) override;

  // A test may set this. It is called once the events are in the histories.
  std::function<void(const std::vector<Event>&)> after_events = [](const std::vector<Event>&) {};

  std::map<RequestId, History> histories;
  int64_t steps = 0;
  int64_t step_tokens = 0;
  int64_t drafted = 0;
  int64_t accepted = 0;
  Status fault;

 private:
  void record(const Event& event);
};

}  // namespace takt

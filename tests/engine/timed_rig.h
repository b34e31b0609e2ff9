#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "takt/engine/pipeline.h"

namespace takt {

// 6 ms a step, 20 us a token, 40 ns for each position that a decode reads and 1 ns a pair: about
// 1,150 tokens in 30 ms.
class LinearCost : public StepCost {
 public:
  Duration predict(const StepShape& shape) const override;
};

// The targets policy on LinearCost, with 500 ms to the first token and gaps of 30 ms.
EngineConfig timed_config();

// The production pipeline on virtual time, with steps that take what LinearCost says.
class TimedRig : private Backend, private EngineListener {
 public:
  struct Served {
    TimePoint arrived_at;
    TimePoint started_at = kNever;
    TimePoint first_token_at = kNever;
    TimePoint last_token_at;
    TimePoint ended_at = kNever;
    size_t first_token_step = 0;  // counted from 1
    int32_t tokens = 0;
    Duration worst_gap{};
    Status status;

    Duration ttft() const { return first_token_at - arrived_at; }
  };

  TimedRig(const EngineConfig& config, int depth);

  // Its prompt is like no other. The id is that of the next submission.
  Request request(int32_t prompt_length, int32_t max_tokens) const;

  // Arrives now.
  RequestId submit(Request request);
  RequestId submit(int32_t prompt_length, int32_t max_tokens);

  // Submits `count` requests, with exponential gaps of mean 1 / `rate` seconds.
  void offer(double rate, int count, const std::function<Request(int)>& make);

  void run_steps(size_t count);
  void run_until(TimePoint end);
  void run_to_idle();

  // Requests that succeeded within timed_config()'s targets.
  int count_on_target() const;

  TimePoint now;
  // Multiplies a step's time.
  std::function<double(const StepShape&)> slowdown = [](const StepShape&) { return 1.0; };
  std::map<RequestId, Served> served;
  std::vector<StepRecord> steps;
  Pipeline& pipeline() { return pipeline_; }

 private:
  int depth() const override { return depth_; }
  void launch(const Step& step) override;
  Status collect(StepResult& result) override;
  void on_events(std::vector<Event> events) override;
  void on_step(const StepRecord& step) override { steps.push_back(step); }
  void on_fault(const Status& /*fault*/) override {}

  RequestId submit_at(Request request, TimePoint arrived_at);

  int depth_;
  TimePoint busy_until_;
  std::deque<std::pair<TimePoint, size_t>> in_flight_;  // each step's end and samples
  Pipeline pipeline_;
};

}  // namespace takt

#pragma once

// Engines that share a virtual clock.

#include <functional>
#include <map>
#include <vector>

#include "takt/backend/sim/sim_backend.h"
#include "takt/engine/pipeline.h"
#include "takt/plan/replay.h"
#include "takt/transfer/source.h"
#include "takt/transfer/timers.h"

namespace takt::plan {

inline constexpr TimePoint kStart = TimePoint() + std::chrono::hours(1);

class VirtualTime final : public Timers {
 public:
  TimePoint now() const override { return now_; }
  void post_at(TimePoint due, std::function<void()> task) override {
    tasks_.emplace(due, std::move(task));
  }

  void move_to(TimePoint time) { now_ = std::max(now_, time); }
  TimePoint next_due() const { return tasks_.empty() ? kNever : tasks_.begin()->first; }
  void run_next() { tasks_.extract(tasks_.begin()).mapped()(); }

 private:
  TimePoint now_ = kStart;
  std::multimap<TimePoint, std::function<void()>> tasks_;
};

// One server's engine. Where its thread would wait for a step, it runs ahead of the shared clock to
// the step's end, and is not due again until the clock has caught up.
class Node final : EngineListener {
 public:
  using OnEvent = std::function<void(const Event&)>;

  Node(const Replica& replica, const VirtualTime& time, Usage& usage, OnEvent on_event);

  Pipeline& pipeline() { return pipeline_; }
  BlockFormat format();

  TimePoint next_due() const { return is_busy_ || pipeline_.has_work() ? now() : kNever; }
  void advance() { is_busy_ = pipeline_.advance(); }

 private:
  TimePoint now() const { return std::max(time_.now(), waited_until_); }

  void on_events(std::vector<Event> events) override;
  void on_step(const StepRecord& step) override;
  void on_fault(const Status& /*fault*/) override { TAKT_CHECK(false); }  // SimBackend has none

  const SchedulerConfig& config_;
  const VirtualTime& time_;
  Usage& usage_;
  OnEvent on_event_;
  TimePoint waited_until_;
  bool is_busy_ = false;
  SimBackend backend_;
  Pipeline pipeline_;
};

}  // namespace takt::plan

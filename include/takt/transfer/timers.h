#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "takt/core/time.h"

namespace takt {

// Runs tasks one at a time, each when it is due, and equals in the order they were posted. The
// planner supplies virtual time.
class Timers {
 public:
  virtual ~Timers() = default;
  virtual TimePoint now() const = 0;
  virtual void post_at(TimePoint due, std::function<void()> task) = 0;
  void post(std::function<void()> task) { post_at(now(), std::move(task)); }
};

// Real time, on a thread of its own. Any thread may post.
class TimerThread final : public Timers {
 public:
  TimerThread();
  ~TimerThread() override { stop(); }

  TimePoint now() const override { return Clock::now(); }
  void post_at(TimePoint due, std::function<void()> task) override;

  // Waits for the task that is running, and drops the others and any that come later.
  void stop();

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::multimap<TimePoint, std::function<void()>> tasks_;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace takt

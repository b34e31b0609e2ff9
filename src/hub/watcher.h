#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <string>
#include <thread>
#include <utility>

#include "takt/core/progress.h"
#include "takt/core/status.h"
#include "takt/core/time.h"

namespace takt {

// Keeps the Progress callback informed. Every wait in this module ticks it, so that any can be
// cancelled.
class Watcher {
 public:
  static constexpr std::chrono::milliseconds kInterval{100};

  explicit Watcher(const Progress& progress) : progress_(progress) {}

  // A total of 0 is a wait.
  void begin(std::string what, int64_t total_bytes) {
    what_ = std::move(what);
    done_bytes_ = 0;
    total_bytes_ = total_bytes;
  }

  void set_done(int64_t bytes) { done_bytes_ = bytes; }

  Status report() {
    next_report_ = Clock::now() + kInterval;
    if (!progress_ || progress_(what_, done_bytes_, total_bytes_)) return {};
    return cancelled("the download was cancelled");
  }

  Status tick() { return Clock::now() >= next_report_ ? report() : Status(); }

  Status sleep(Duration duration) {
    const TimePoint end = Clock::now() + duration;
    while (Clock::now() < end) {
      std::this_thread::sleep_until(std::min(end, Clock::now() + kInterval));
      TAKT_RETURN_IF_ERROR(tick());
    }
    return {};
  }

 private:
  const Progress& progress_;
  std::string what_;
  int64_t done_bytes_ = 0;
  int64_t total_bytes_ = 0;
  TimePoint next_report_ = Clock::now() + kInterval;
};

}  // namespace takt

#pragma once

#include <atomic>
#include <thread>

#include "takt/core/time.h"

namespace takt {

// While it lives, it ends the process if `timeout` passes without a sign of life, or if a stop
// signal waits three seconds for one. For start-up on several GPUs, which hangs where nothing can
// interrupt it.
class Watchdog {
 public:
  explicit Watchdog(Duration timeout);

  // For any thread.
  void feed() { fed_at_ = Clock::now(); }

 private:
  std::atomic<TimePoint> fed_at_ = Clock::now();
  std::jthread thread_;
};

}  // namespace takt

#include "watchdog.h"

#include <spdlog/spdlog.h>

#include <cstdlib>

#include "signals.h"

namespace takt {

using namespace std::chrono_literals;

Watchdog::Watchdog(Duration timeout)
    : thread_([this, timeout](const std::stop_token& done) {
        for (; !done.stop_requested(); std::this_thread::sleep_for(20ms)) {
          const Duration silent = Clock::now() - fed_at_.load();
          if (silent > timeout) {
            spdlog::error(
                "start-up is stuck: the GPUs have not answered for {:.2f} s (step-timeout)",
                to_seconds(silent));
            std::_Exit(1);
          }
          if (silent > 3s && take_stop_signal(Duration::zero())) {
            spdlog::warn("exiting without waiting for the GPUs");
            std::_Exit(0);
          }
        }
      }) {}

}  // namespace takt

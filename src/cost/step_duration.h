#pragma once

#include <algorithm>
#include <chrono>

#include "takt/core/time.h"

namespace takt {

// At most an hour, so that no profile, however absurd, can overflow a clock in one step.
inline Duration step_duration(double seconds) {
  return std::chrono::duration_cast<Duration>(
      std::chrono::duration<double>(std::min(seconds, 3600.0)));
}

}  // namespace takt

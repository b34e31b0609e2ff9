#pragma once

#include <functional>

#include "takt/config/settings.h"
#include "takt/core/status.h"
#include "takt/cost/hardware.h"

namespace takt {

// Loads the model as `serve` would and times it. `progress` hears the share that is done.
Result<HardwareProfile> calibrate(const Settings& settings,
                                  const std::function<void(double)>& progress);

}  // namespace takt

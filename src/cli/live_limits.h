#pragma once

#include <cstdint>

#include "takt/config/settings.h"
#include "takt/engine/types.h"

namespace takt {

// Sets the part of `config` that a reload may change, and leaves the cache and the cost model.
// `device` is the one in use, and `context` the most tokens in a sequence.
void apply_live_settings(const Settings& settings, Settings::Device device, int32_t context,
                         EngineConfig& config);

}  // namespace takt

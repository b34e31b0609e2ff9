#pragma once

#include "takt/config/settings.h"

namespace takt {

// Points spdlog at standard error, one line a message whatever the message holds.
void start_logging(Settings::LogLevel level, Settings::LogFormat format);

}  // namespace takt

#pragma once

#include "takt/config/settings.h"
#include "takt/core/status.h"

namespace takt {

// Points spdlog at standard error, one line a message whatever the message holds.
void start_logging(Settings::LogLevel level, Settings::LogFormat format);

// For ModelSource::on_stale.
void warn_of_stale_model(const Status& cause);

}  // namespace takt

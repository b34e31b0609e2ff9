#pragma once

#include <optional>

#include "loaded_model.h"
#include "takt/config/settings.h"
#include "takt/core/status.h"
#include "takt/service/role.h"

namespace takt {

// A server's part in transfers, if it has one. All but the format, so that a fault shows before the
// weights are loaded.
Result<std::optional<TransferConfig>> read_role(const Settings& settings);

void describe_blocks(const LoadedModel& loaded, const Settings& settings, TransferConfig& role);

}  // namespace takt

#pragma once

// How settings size a server's buffers, cache and engine, on a real device or a simulated one.

#include <cstdint>

#include "takt/config/settings.h"
#include "takt/core/status.h"
#include "takt/engine/types.h"
#include "takt/model/config.h"

namespace takt {

Result<OpsConfig> size_buffers(const ModelConfig& model, Settings::Device device,
                               const Settings& settings);

// The blocks of a cache of `bytes`, which must hold a max-model-len that is set.
Result<int32_t> count_blocks(int64_t bytes, int64_t block_bytes, const OpsConfig& sizes,
                             const Settings& settings);

// The most tokens in a sequence.
int32_t fit_context(const OpsConfig& sizes, int32_t blocks);

// All but the cost model.
EngineConfig engine_config(const OpsConfig& sizes, int32_t blocks, Settings::Device device,
                           const Settings& settings);

}  // namespace takt

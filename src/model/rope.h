#pragma once

#include "json_object.h"
#include "takt/model/config.h"

namespace takt {

// A float32 holds every position below this exactly, as the rotation's angle needs.
inline constexpr int32_t kMaxModelPositions = 1 << 24;

// Sets rope_frequencies and rope_scale from config.json, given head_size and max_positions, which
// YaRN may raise.
Status read_rope(const JsonObject& json, ModelConfig& config);

}  // namespace takt

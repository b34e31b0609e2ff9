#pragma once

#include <cstddef>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "takt/core/status.h"

namespace takt {

// Keeps the order of keys, which a chat template shows to the model.
using Json = nlohmann::ordered_json;

// A tool's schema is some ten levels deep.
inline constexpr size_t kMaxJsonDepth = 100;
// Twice a context of a million token ids.
inline constexpr size_t kMaxJsonValues = size_t{1} << 21;

// Parses a client's JSON within those limits, in linear time. Of a repeated key, the last counts.
Result<Json> parse_json(std::string_view text);

}  // namespace takt

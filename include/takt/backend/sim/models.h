#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "takt/cost/model_shape.h"
#include "takt/model/config.h"

namespace takt {

// The shapes and context of a well-known model, by its hub id or its bare name, in any case and
// with or without "-Instruct". Enough to simulate it, and not to run it.
std::optional<ModelConfig> known_model(std::string_view name);
std::vector<std::string> known_model_names();

// In bf16 throughout.
ModelShape shape_of(const ModelConfig& config);

}  // namespace takt

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "json_object.h"
#include "takt/model/config.h"

namespace takt {

// What sets one model_type apart from Llama.
struct Family {
  enum class Window : uint8_t {
    kNone,
    kEveryLayer,  // unless sliding_window is null
    kOptIn,       // with use_sliding_window, from layer max_window_layers on
  };

  std::string_view model_type;
  std::string_view architecture;
  bool qkv_bias = false;
  bool head_norms = false;
  Window window = Window::kNone;

  // What transformers takes for a field that is left out. Unset: it follows from other fields.
  int32_t max_positions = 0;
  std::optional<int32_t> kv_heads;
  std::optional<int32_t> head_size;
};

// Refuses any other model by name, with the list of those supported.
Result<Family> read_family(const JsonObject& json);

// Within its window, a sliding layer sees what a full one does. So the window caps the context.
Status apply_window(const JsonObject& json, const Family& family, ModelConfig& config);

}  // namespace takt

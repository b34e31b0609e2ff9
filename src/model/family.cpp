#include "family.h"

#include <algorithm>
#include <array>
#include <limits>
#include <string>

#include "takt/core/quote.h"

namespace takt {
namespace {

using Window = Family::Window;

constexpr std::array kFamilies = {
    Family{.model_type = "llama", .architecture = "LlamaForCausalLM", .max_positions = 2048},
    Family{.model_type = "mistral",
           .architecture = "MistralForCausalLM",
           .window = Window::kEveryLayer,
           .max_positions = 131072,
           .kv_heads = 8},
    Family{.model_type = "qwen2",
           .architecture = "Qwen2ForCausalLM",
           .qkv_bias = true,
           .window = Window::kOptIn,
           .max_positions = 32768,
           .kv_heads = 32},
    Family{.model_type = "qwen3",
           .architecture = "Qwen3ForCausalLM",
           .head_norms = true,
           .window = Window::kOptIn,
           .max_positions = 32768,
           .kv_heads = 32,
           .head_size = 128},
};

constexpr int32_t kNoLimit = std::numeric_limits<int32_t>::max();

Result<Family> find_family(const JsonObject& json, const std::string& key, const std::string& name,
                           std::string_view Family::* field) {
  std::string supported;
  for (const Family& family : kFamilies) {
    if (family.*field == name) return family;
    if (!supported.empty()) supported += &family == &kFamilies.back() ? " and " : ", ";
    supported += family.*field;
  }
  return json.error(key, quote(name) + " is not supported; takt runs " + supported);
}

Result<bool> some_layer_slides(const JsonObject& json, Window window, int32_t layers) {
  if (window == Window::kNone || json.is_null("sliding_window")) return false;
  if (window == Window::kOptIn) {
    TAKT_ASSIGN_OR_RETURN(const bool is_on, json.boolean("use_sliding_window", false));
    if (!is_on) return false;
  }
  if (json.has("layer_types")) {
    TAKT_ASSIGN_OR_RETURN(const auto types, json.texts("layer_types"));
    return std::ranges::count(types, "sliding_attention") > 0;
  }
  if (window == Window::kEveryLayer) return true;
  TAKT_ASSIGN_OR_RETURN(const int32_t first, json.integer("max_window_layers", 0, kNoLimit, 28));
  return first < layers;
}

Status check_layer_types(const JsonObject& json) {
  TAKT_ASSIGN_OR_RETURN(const auto types, json.texts("layer_types"));
  for (const std::string& type : types) {
    if (type == "full_attention" || type == "sliding_attention") continue;
    return json.error("layer_types", quote(type) +
                                         " is not supported; takt has full_attention and "
                                         "sliding_attention");
  }
  return {};
}

}  // namespace

// As in transformers, model_type decides. `architectures` only rules out other heads than the
// language model's.
Result<Family> read_family(const JsonObject& json) {
  TAKT_ASSIGN_OR_RETURN(const std::string type, json.text("model_type"));
  TAKT_ASSIGN_OR_RETURN(const Family family,
                        find_family(json, "model_type", type, &Family::model_type));
  TAKT_ASSIGN_OR_RETURN(const auto names, json.texts("architectures"));
  for (const std::string& name : names) {
    if (name == "LLaMAForCausalLM") continue;  // the spelling of the first Llama conversions
    TAKT_RETURN_IF_ERROR(find_family(json, "architectures", name, &Family::architecture).status());
  }
  TAKT_RETURN_IF_ERROR(check_layer_types(json));
  return family;
}

Status apply_window(const JsonObject& json, const Family& family, ModelConfig& config) {
  TAKT_ASSIGN_OR_RETURN(const bool slides, some_layer_slides(json, family.window, config.layers));
  if (!slides) return {};
  TAKT_ASSIGN_OR_RETURN(const int32_t window, json.integer("sliding_window", 2, kNoLimit, 4096));
  if (window >= config.max_positions) return {};
  config.positions_without_window = config.max_positions;
  config.max_positions = window;
  return {};
}

}  // namespace takt

#include "takt/model/config.h"

#include <algorithm>
#include <limits>

#include "family.h"
#include "file.h"
#include "json_object.h"
#include "quantized.h"
#include "rope.h"
#include "takt/core/quote.h"
#include "takt/core/sampling.h"

namespace takt {
namespace {

// Far above any published model, and low enough that a row's width fits an int32.
constexpr int32_t kMaxWidth = 1 << 18;
constexpr int32_t kMaxLayers = 1024;
constexpr int32_t kMaxHeads = 1024;
constexpr int32_t kMaxHeadSize = 1024;
constexpr int32_t kMaxVocabulary = 1 << 21;

Status check_features(const JsonObject& json, const Family& family) {
  TAKT_RETURN_IF_ERROR(check_quantization(json));
  TAKT_ASSIGN_OR_RETURN(const std::string activation, json.text("hidden_act", "silu"));
  if (activation != "silu" && activation != "swish") {
    return json.error("hidden_act", quote(activation) + " is not supported; takt has silu");
  }
  for (const std::string key : {"attention_bias", "mlp_bias", "rope_interleaved"}) {
    // Qwen2 has its biases whatever the field says.
    if (family.qkv_bias && key == "attention_bias") continue;
    TAKT_ASSIGN_OR_RETURN(const bool is_on, json.boolean(key, false));
    if (is_on) return json.error(key, "only false is supported");
  }
  return {};
}

Status read_heads(const JsonObject& json, const Family& family, ModelConfig& config) {
  TAKT_ASSIGN_OR_RETURN(config.heads, json.integer("num_attention_heads", 1, kMaxHeads));
  const int32_t usual =
      json.is_null("num_key_value_heads") ? config.heads : family.kv_heads.value_or(config.heads);
  TAKT_ASSIGN_OR_RETURN(config.kv_heads,
                        json.integer("num_key_value_heads", 1, config.heads, usual));
  if (config.heads % config.kv_heads != 0) {
    return json.error("num_key_value_heads", "must divide num_attention_heads, and comes to " +
                                                 std::to_string(config.kv_heads));
  }
  if (!json.has("head_dim") && !family.head_size && config.hidden_size % config.heads != 0) {
    return json.error("num_attention_heads", "does not divide hidden_size");
  }
  TAKT_ASSIGN_OR_RETURN(config.head_size,
                        json.integer("head_dim", 2, kMaxHeadSize,
                                     family.head_size.value_or(config.hidden_size / config.heads)));
  if (config.head_size % 2 != 0 || config.head_size > kMaxHeadSize) {
    return json.error("head_dim", "must be even and at most " + std::to_string(kMaxHeadSize) +
                                      ", and comes to " + std::to_string(config.head_size));
  }
  return {};
}

Status read_shapes(const JsonObject& json, const Family& family, ModelConfig& config) {
  TAKT_ASSIGN_OR_RETURN(config.hidden_size, json.integer("hidden_size", 1, kMaxWidth));
  TAKT_ASSIGN_OR_RETURN(config.intermediate_size, json.integer("intermediate_size", 1, kMaxWidth));
  TAKT_ASSIGN_OR_RETURN(config.layers, json.integer("num_hidden_layers", 1, kMaxLayers));
  TAKT_ASSIGN_OR_RETURN(config.vocabulary_size, json.integer("vocab_size", 2, kMaxVocabulary));
  TAKT_ASSIGN_OR_RETURN(
      config.max_positions,
      json.integer("max_position_embeddings", 2, kMaxModelPositions, family.max_positions));
  return read_heads(json, family, config);
}

Status add_eos_tokens(const JsonObject& json, int32_t vocabulary_size,
                      std::vector<TokenId>& tokens) {
  TAKT_ASSIGN_OR_RETURN(const auto ids, json.integers("eos_token_id", 0, vocabulary_size - 1));
  for (const int64_t id : ids) tokens.push_back(static_cast<TokenId>(id));
  std::ranges::sort(tokens);
  tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
  if (tokens.size() > kMaxEosTokens) {
    return json.error("eos_token_id", "more than " + std::to_string(kMaxEosTokens) + " tokens");
  }
  return {};
}

Status read_optional(const JsonObject& json, const std::string& key, double least, double most,
                     std::optional<float>& value) {
  if (!json.has(key)) return {};
  TAKT_ASSIGN_OR_RETURN(const double number, json.number(key, least, most));
  value = static_cast<float>(number);
  return {};
}

Status read_sampling(const JsonObject& json, int32_t vocabulary_size, GenerationDefaults& out) {
  TAKT_RETURN_IF_ERROR(read_optional(json, "temperature", 0, 100, out.temperature));
  TAKT_RETURN_IF_ERROR(read_optional(json, "top_p", 1e-9, 1, out.top_p));
  TAKT_RETURN_IF_ERROR(read_optional(json, "min_p", 0, 1, out.min_p));
  TAKT_RETURN_IF_ERROR(
      read_optional(json, "repetition_penalty", 0.01, 100, out.repetition_penalty));
  TAKT_ASSIGN_OR_RETURN(const bool samples, json.boolean("do_sample", true));
  if (!samples || out.temperature.value_or(1) < kMinTemperature) out.temperature = 0;
  if (json.has("top_k")) {
    TAKT_ASSIGN_OR_RETURN(const int32_t top_k,
                          json.integer("top_k", -1, std::numeric_limits<int32_t>::max()));
    out.top_k = top_k > 0 && top_k < vocabulary_size ? top_k : 0;
  }
  return {};
}

}  // namespace

Result<ModelConfig> read_model_config(const std::filesystem::path& folder) {
  TAKT_ASSIGN_OR_RETURN(const JsonObject json, JsonObject::read(folder / "config.json"));
  TAKT_ASSIGN_OR_RETURN(const Family family, read_family(json));
  TAKT_RETURN_IF_ERROR(check_features(json, family));
  ModelConfig config{.qkv_bias = family.qkv_bias, .head_norms = family.head_norms};
  TAKT_RETURN_IF_ERROR(read_shapes(json, family, config));
  TAKT_RETURN_IF_ERROR(read_rope(json, config));
  TAKT_RETURN_IF_ERROR(apply_window(json, family, config));
  TAKT_RETURN_IF_ERROR(add_eos_tokens(json, config.vocabulary_size, config.eos_tokens));
  TAKT_ASSIGN_OR_RETURN(const double epsilon, json.number("rms_norm_eps", 1e-30, 1, 1e-6));
  config.norm_epsilon = static_cast<float>(epsilon);
  config.stored_in_fp8 = json.has("quantization_config");
  TAKT_ASSIGN_OR_RETURN(config.tied_embeddings, json.boolean("tie_word_embeddings", false));
  return config;
}

Result<GenerationDefaults> read_generation_defaults(const std::filesystem::path& folder,
                                                    const ModelConfig& config) {
  GenerationDefaults defaults{.eos_tokens = config.eos_tokens};
  const std::filesystem::path path = folder / "generation_config.json";
  if (!has_entry(path)) return defaults;
  TAKT_ASSIGN_OR_RETURN(const JsonObject json, JsonObject::read(path));
  TAKT_RETURN_IF_ERROR(read_sampling(json, config.vocabulary_size, defaults));
  TAKT_RETURN_IF_ERROR(add_eos_tokens(json, config.vocabulary_size, defaults.eos_tokens));
  return defaults;
}

OpsConfig ops_config(const ModelConfig& config) {
  return {.layers = config.layers,
          .heads = config.heads,
          .kv_heads = config.kv_heads,
          .head_size = config.head_size,
          .vocabulary_size = config.vocabulary_size,
          .norm_epsilon = config.norm_epsilon,
          .rope_frequencies = config.rope_frequencies,
          .rope_scale = config.rope_scale};
}

OpsConfig shard_of(OpsConfig whole, const Shard& shard) {
  whole.heads = shard.heads(whole.heads).count;
  whole.kv_heads = shard.heads(whole.kv_heads).count;
  whole.shard = shard;
  return whole;
}

ModelConfig shard_of(ModelConfig config, const Shard& shard) {
  config.heads = shard.heads(config.heads).count;
  config.kv_heads = shard.heads(config.kv_heads).count;
  config.intermediate_size = shard.neurons(config.intermediate_size).count;
  config.vocabulary_size = shard.table_rows(config.vocabulary_size).count;
  return config;
}

Status check_ranks(const ModelConfig& config, int32_t ranks) {
  const auto divides = [&](int32_t size) {
    return config.heads % size == 0 && size <= config.intermediate_size &&
           (config.kv_heads % size == 0 || size % config.kv_heads == 0);
  };
  if (divides(ranks)) return {};
  std::string sizes = "1";
  for (int32_t size = 2; size <= config.heads; ++size) {
    if (divides(size)) sizes += ", " + std::to_string(size);
  }
  return invalid_argument("tensor-parallel-size " + std::to_string(ranks) +
                          " does not divide the model's " + std::to_string(config.heads) +
                          " heads and " + std::to_string(config.kv_heads) +
                          " KV heads; the sizes that do are " + sizes);
}

}  // namespace takt

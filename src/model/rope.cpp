#include "rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "takt/core/quote.h"

namespace takt {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kLeastFactor = 1e-3;
constexpr double kMostFactor = 1e6;
constexpr double kLeastTheta = 2;
constexpr double kMostTheta = 1e15;

// Every scaling slows each pair by some share, from 0 to 1, of the whole factor.
float slow_down(float frequency, double factor, double share) {
  return static_cast<float>(frequency * (1 - share + (share / factor)));
}

Status scale_linearly(const JsonObject& rope, ModelConfig& config) {
  TAKT_ASSIGN_OR_RETURN(const double factor, rope.number("factor", kLeastFactor, kMostFactor));
  for (float& frequency : config.rope_frequencies) frequency = slow_down(frequency, factor, 1);
  return {};
}

// The share falls from 1 to 0 as a pair's turns over the trained context go from low to high.
Status scale_as_llama3(const JsonObject& rope, int32_t trained_positions, ModelConfig& config) {
  TAKT_ASSIGN_OR_RETURN(const double factor, rope.number("factor", kLeastFactor, kMostFactor));
  TAKT_ASSIGN_OR_RETURN(const double low,
                        rope.number("low_freq_factor", kLeastFactor, kMostFactor));
  TAKT_ASSIGN_OR_RETURN(const double high, rope.number("high_freq_factor", low, kMostFactor));
  for (float& frequency : config.rope_frequencies) {
    const double turns = static_cast<double>(trained_positions) * frequency / kTurn;
    if (turns >= high) continue;
    frequency = slow_down(frequency, factor, turns <= low ? 1 : (high - turns) / (high - low));
  }
  return {};
}

Result<double> yarn_scale(const JsonObject& rope, double factor) {
  TAKT_ASSIGN_OR_RETURN(const double above, rope.number("mscale", 0, 100, 0));
  TAKT_ASSIGN_OR_RETURN(const double below, rope.number("mscale_all_dim", 0, 100, 0));
  const double growth = 0.1 * std::log(std::max(factor, 1.0));
  const bool is_ratio = above != 0 && below != 0;
  const double usual = is_ratio ? (1 + (above * growth)) / (1 + (below * growth)) : 1 + growth;
  return rope.number("attention_factor", 0.01, 100, usual);
}

// The share rises with the pair's index, from the pair that makes beta_fast turns over the trained
// context to the one that makes beta_slow.
Status scale_as_yarn(const JsonObject& rope, double theta, int32_t trained_positions,
                     ModelConfig& config) {
  const double stretch = static_cast<double>(config.max_positions) / trained_positions;
  TAKT_ASSIGN_OR_RETURN(const double factor,
                        rope.number("factor", kLeastFactor, kMostFactor, stretch));
  TAKT_ASSIGN_OR_RETURN(const double fast, rope.number("beta_fast", kLeastFactor, kMostFactor, 32));
  TAKT_ASSIGN_OR_RETURN(const double slow, rope.number("beta_slow", kLeastFactor, kMostFactor, 1));
  TAKT_ASSIGN_OR_RETURN(const bool whole_pairs, rope.boolean("truncate", true));
  TAKT_ASSIGN_OR_RETURN(const double scale, yarn_scale(rope, factor));

  const auto pair_making = [&](double turns) {
    return config.head_size * std::log(trained_positions / (turns * kTurn)) / (2 * std::log(theta));
  };
  double first = std::max(pair_making(fast), 0.0);
  double last = std::min(pair_making(slow), config.head_size - 1.0);
  if (whole_pairs) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  const double ramp = last == first ? 1e-3 : last - first;
  for (int pair = 0; float& frequency : config.rope_frequencies) {
    frequency = slow_down(frequency, factor, std::clamp((pair++ - first) / ramp, 0.0, 1.0));
  }
  config.rope_scale = static_cast<float>(scale);
  // Qwen's instructions add the scaling and leave max_position_embeddings as it was.
  const double reach = std::min<double>(std::round(trained_positions * factor), kMaxModelPositions);
  config.max_positions = std::max(config.max_positions, static_cast<int32_t>(reach));
  return {};
}

// The order of preference between spellings is that of transformers.
Status apply_scaling(const JsonObject& json, const JsonObject& rope, double theta,
                     ModelConfig& config) {
  const std::string type_key = rope.has("rope_type") ? "rope_type" : "type";
  // Scaling parameters with no type are more likely a slip than a wish to have them ignored.
  const auto no_type = rope.has("factor") ? std::nullopt : std::optional<std::string>("default");
  TAKT_ASSIGN_OR_RETURN(const std::string type, rope.text(type_key, no_type));
  if (type == "default") return {};
  if (type == "linear") return scale_linearly(rope, config);

  const std::string key = "original_max_position_embeddings";
  const JsonObject& holder = json.has(key) ? json : rope;
  TAKT_ASSIGN_OR_RETURN(const int32_t trained_positions,
                        holder.integer(key, 1, kMaxModelPositions, config.max_positions));
  if (type == "llama3") return scale_as_llama3(rope, trained_positions, config);
  if (type == "yarn") return scale_as_yarn(rope, theta, trained_positions, config);
  return rope.error(type_key,
                    quote(type) + " is not supported; takt has default, linear, llama3 and yarn");
}

Status check_whole_heads_turn(const JsonObject& json) {
  TAKT_ASSIGN_OR_RETURN(const double share, json.number("partial_rotary_factor", 0, 1, 1));
  if (share != 1) return json.error("partial_rotary_factor", "only 1 is supported");
  return {};
}

// A rope_scaling added by hand hides all of rope_parameters, and would lose the theta there.
Status check_no_other_theta(const JsonObject& json, double theta) {
  if (!json.has("rope_parameters")) return {};
  TAKT_ASSIGN_OR_RETURN(const JsonObject rope, json.object("rope_parameters"));
  TAKT_ASSIGN_OR_RETURN(const double other,
                        rope.number("rope_theta", kLeastTheta, kMostTheta, theta));
  if (other == theta) return {};
  return rope.error("rope_theta", "hidden by rope_scaling; move the scaling into rope_parameters");
}

// In float32 at each step, which is how the model was trained.
std::vector<float> plain_frequencies(double theta, int32_t head_size) {
  std::vector<float> frequencies;
  for (int32_t i = 0; i < head_size; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(head_size);
    frequencies.push_back(1 / std::pow(static_cast<float>(theta), exponent));
  }
  return frequencies;
}

}  // namespace

Status read_rope(const JsonObject& json, ModelConfig& config) {
  TAKT_RETURN_IF_ERROR(check_whole_heads_turn(json));
  TAKT_ASSIGN_OR_RETURN(double theta, json.number("rope_theta", kLeastTheta, kMostTheta, 1e4));
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    if (!json.has(key)) continue;
    TAKT_ASSIGN_OR_RETURN(const JsonObject rope, json.object(key));
    if (rope.keys().empty()) continue;
    TAKT_RETURN_IF_ERROR(check_whole_heads_turn(rope));
    for (const std::string& member : rope.keys()) {
      if (rope.object(member).ok()) return rope.error(member, "RoPE by layer is not supported");
    }
    TAKT_ASSIGN_OR_RETURN(theta, rope.number("rope_theta", kLeastTheta, kMostTheta, theta));
    TAKT_RETURN_IF_ERROR(check_no_other_theta(json, theta));
    config.rope_frequencies = plain_frequencies(theta, config.head_size);
    return apply_scaling(json, rope, theta, config);
  }
  config.rope_frequencies = plain_frequencies(theta, config.head_size);
  return {};
}

}  // namespace takt

#include "quantized.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "takt/core/quote.h"

namespace takt {
namespace {

constexpr int32_t kBlock = 128;

Status check_one_of(const JsonObject& json, const std::string& key,
                    std::initializer_list<std::string_view> known,
                    std::optional<std::string> fallback = {}) {
  TAKT_ASSIGN_OR_RETURN(const std::string value, json.text(key, std::move(fallback)));
  std::string list;
  for (const std::string_view name : known) {
    if (name == value) return {};
    list.append(list.empty() ? "" : " or ").append(name);
  }
  return json.error(key, quote(value) + " is not supported; takt reads " + list);
}

Status check_block(const JsonObject& json, const std::string& key) {
  TAKT_ASSIGN_OR_RETURN(const std::vector<int64_t> sizes, json.integers(key, 1, 1 << 24));
  if (sizes.empty() || sizes == std::vector<int64_t>{kBlock, kBlock}) return {};
  return json.error(key, "only [128, 128] is supported");
}

Status check_group(const JsonObject& group) {
  if (!group.has("weights")) return {};
  TAKT_ASSIGN_OR_RETURN(const JsonObject weights, group.object("weights"));
  TAKT_RETURN_IF_ERROR(check_one_of(weights, "type", {"float"}, "int"));
  TAKT_ASSIGN_OR_RETURN(const int32_t bits, weights.integer("num_bits", 1, 64, 8));
  if (bits != 8)
    return weights.error("num_bits", std::to_string(bits) + " is not supported; only 8");
  TAKT_ASSIGN_OR_RETURN(const bool is_symmetric, weights.boolean("symmetric", true));
  if (!is_symmetric) return weights.error("symmetric", "only true is supported");
  TAKT_RETURN_IF_ERROR(check_one_of(weights, "strategy", {"tensor", "channel", "block"}, "tensor"));
  return check_block(weights, "block_structure");
}

Status check_compressed_tensors(const JsonObject& json) {
  // Older FP8 checkpoints have the second name for the same layout.
  TAKT_RETURN_IF_ERROR(check_one_of(json, "format", {"float-quantized", "naive-quantized"}));
  // Writers leave these empty when they are not used. Sparse weights may be stored densely.
  for (const char* key : {"sparsity_config", "transform_config"}) {
    if (!json.has(key)) continue;
    TAKT_ASSIGN_OR_RETURN(const JsonObject extra, json.object(key));
    TAKT_ASSIGN_OR_RETURN(const std::string format, extra.text("format", ""));
    if (!extra.keys().empty() && format != "dense") return json.error(key, "not supported");
  }
  TAKT_ASSIGN_OR_RETURN(const JsonObject groups, json.object("config_groups"));
  for (const std::string& name : groups.keys()) {
    TAKT_ASSIGN_OR_RETURN(const JsonObject group, groups.object(name));
    TAKT_RETURN_IF_ERROR(check_group(group));
  }
  return {};
}

}  // namespace

Status check_quantization(const JsonObject& config) {
  if (!config.has("quantization_config")) return {};
  TAKT_ASSIGN_OR_RETURN(const JsonObject json, config.object("quantization_config"));
  TAKT_RETURN_IF_ERROR(check_one_of(json, "quant_method", {"fp8", "compressed-tensors"}));
  if (*json.text("quant_method") != "fp8") return check_compressed_tensors(json);
  TAKT_RETURN_IF_ERROR(check_one_of(json, "fmt", {"e4m3"}, "e4m3"));
  return check_block(json, "weight_block_size");
}

bool is_activation_scale(const std::string& name) {
  constexpr std::array kEndings = {".input_scale", ".q_scale",  ".k_scale",
                                   ".v_scale",     ".kv_scale", ".prob_scale"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

Result<TensorScales> layout_of_scales(std::span<const int64_t> shape, int32_t rows,
                                      int32_t columns) {
  const int64_t down = shape.empty() ? 1 : shape[0];
  const int64_t across = shape.size() < 2 ? 1 : shape[1];
  const int32_t blocks_down = (rows + kBlock - 1) / kBlock;
  const int32_t blocks_across = (columns + kBlock - 1) / kBlock;
  if (shape.size() <= 2 && across == 1 && (down == 1 || down == rows)) {
    return TensorScales{
        .block_rows = down == 1 ? rows : 1, .block_columns = columns, .blocks_across = 1};
  }
  if (shape.size() == 2 && down == blocks_down && across == blocks_across) {
    return TensorScales{
        .block_rows = kBlock, .block_columns = kBlock, .blocks_across = blocks_across};
  }
  return invalid_argument("expected one scale for the tensor, for each of " + std::to_string(rows) +
                          " rows, or for each of " + std::to_string(blocks_down) + " x " +
                          std::to_string(blocks_across) + " blocks of 128 x 128");
}

}  // namespace takt

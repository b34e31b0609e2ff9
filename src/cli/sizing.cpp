#include "sizing.h"

#include <algorithm>
#include <limits>
#include <string>

#include "live_limits.h"

namespace takt {

using std::to_string;

Result<OpsConfig> size_buffers(const ModelConfig& model, Settings::Device device,
                               const Settings& settings) {
  if (settings.max_model_len > model.max_positions) {
    return invalid_argument("max-model-len is " + to_string(*settings.max_model_len) +
                            ", but the model's context is " + to_string(model.max_positions));
  }
  OpsConfig sizes = ops_config(model);
  sizes.block_size = settings.block_size_on(device);
  sizes.max_positions = settings.max_model_len.value_or(model.max_positions);
  sizes.max_sequences = settings.max_num_seqs_ceiling_on();
  sizes.max_tokens = settings.max_num_batched_tokens_ceiling_on(device, sizes.max_positions);
  return sizes;
}

Result<int32_t> count_blocks(int64_t bytes, int64_t block_bytes, const OpsConfig& sizes,
                             const Settings& settings) {
  // Slots are numbered in 32 bits.
  const int64_t blocks = std::min<int64_t>(bytes / block_bytes,
                                           std::numeric_limits<int32_t>::max() / sizes.block_size);
  const int64_t needed =
      (int64_t{settings.max_model_len.value_or(1)} + sizes.block_size - 1) / sizes.block_size;
  if (blocks >= needed) return static_cast<int32_t>(blocks);
  const std::string what =
      settings.max_model_len ? "max-model-len " + to_string(*settings.max_model_len) : "one block";
  return invalid_argument("the KV cache has " + to_string(bytes) + " bytes, which hold " +
                          to_string(blocks * sizes.block_size) + " tokens, but " + what +
                          " needs " + to_string(needed * block_bytes) +
                          " bytes; raise kv-cache-memory-bytes");
}

int32_t fit_context(const OpsConfig& sizes, int32_t blocks) {
  return std::min(sizes.max_positions, blocks * sizes.block_size);
}

EngineConfig engine_config(const OpsConfig& sizes, int32_t blocks, Settings::Device device,
                           const Settings& settings) {
  EngineConfig config{.scheduler = {.num_blocks = blocks,
                                    .block_size = sizes.block_size,
                                    .enable_prefix_caching = settings.enable_prefix_caching}};
  apply_live_settings(settings, device, fit_context(sizes, blocks), config);
  return config;
}

}  // namespace takt

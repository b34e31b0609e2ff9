#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "takt/core/ids.h"
#include "takt/core/status.h"
#include "takt/model/ops.h"

namespace takt {

// A model of one of the supported families, as its config.json describes it.
struct ModelConfig {
  int32_t hidden_size = 0;
  int32_t intermediate_size = 0;
  int32_t layers = 0;
  int32_t heads = 0;
  int32_t kv_heads = 0;
  int32_t head_size = 0;
  int32_t vocabulary_size = 0;
  int32_t max_positions = 0;  // the context: as YaRN extends it, and as a sliding window caps it
  std::optional<int32_t> positions_without_window;  // set if one does cap it
  float norm_epsilon = 0;
  bool tied_embeddings = false;
  bool qkv_bias = false;
  bool head_norms = false;              // an RMSNorm of each query and key head
  std::vector<float> rope_frequencies;  // with any scaling applied; see OpsConfig
  float rope_scale = 1;
  std::vector<TokenId> eos_tokens;  // config.json's own; GenerationDefaults has them all
  bool stored_in_fp8 = false;
};

// Reads config.json. A model that the forward pass would compute wrongly is refused.
Result<ModelConfig> read_model_config(const std::filesystem::path& folder);

// What the model's authors recommend. Each value is within the range that Sampling gives for it.
struct GenerationDefaults {
  std::optional<float> temperature;
  std::optional<float> top_p;
  std::optional<int32_t> top_k;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::vector<TokenId> eos_tokens;  // from both files: sorted, distinct, at most kMaxEosTokens
};

inline constexpr int kMaxEosTokens = 16;

// Reads generation_config.json, which may be absent.
Result<GenerationDefaults> read_generation_defaults(const std::filesystem::path& folder,
                                                    const ModelConfig& config);

// The model's shapes. The caller sets block_size, max_tokens, max_sequences and max_positions.
OpsConfig ops_config(const ModelConfig& config);

// The same for one rank, of a number that check_ranks() takes.
OpsConfig shard_of(OpsConfig whole, const Shard& shard);

// The shapes of a rank's weights, as if they were a model.
ModelConfig shard_of(ModelConfig config, const Shard& shard);

// Refuses a tensor-parallel size that does not divide the model, naming those that do.
Status check_ranks(const ModelConfig& config, int32_t ranks);

}  // namespace takt

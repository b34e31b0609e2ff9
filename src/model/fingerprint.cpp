#include <array>
#include <bit>
#include <string>
#include <vector>

#include "takt/core/sampling.h"
#include "takt/model/checkpoint.h"

namespace takt {
namespace {

class Digest {
 public:
  void add(int32_t value) { bits_ = mix_bits(bits_ + kGoldenGamma + static_cast<uint32_t>(value)); }
  void add(float value) { add(std::bit_cast<int32_t>(value)); }

  Status add(const Result<Tensor>& row) {
    TAKT_RETURN_IF_ERROR(row.status());
    std::vector<float> values(row->columns);
    row->read(0, std::span(values));
    for (const float value : values) add(value);
    return {};
  }

  uint64_t bits() const { return bits_; }

 private:
  uint64_t bits_ = 0;
};

struct Weights {
  const char* name;
  int32_t rows;
  int32_t columns;
};

}  // namespace

Result<std::string> fingerprint(const ModelConfig& config, Checkpoint& checkpoint) {
  Digest digest;
  for (const int32_t size :
       {config.layers, config.heads, config.kv_heads, config.vocabulary_size}) {
    digest.add(size);
  }
  for (const float frequency : config.rope_frequencies) digest.add(frequency);
  digest.add(config.rope_scale);
  digest.add(config.norm_epsilon);

  const int32_t hidden = config.hidden_size;
  const int32_t queries = config.heads * config.head_size;
  const int32_t keys = config.kv_heads * config.head_size;
  const std::array<Weights, 7> matrices = {
      {{"self_attn.q_proj.weight", queries, hidden},
       {"self_attn.k_proj.weight", keys, hidden},
       {"self_attn.v_proj.weight", keys, hidden},
       {"self_attn.o_proj.weight", hidden, queries},
       {"mlp.gate_proj.weight", config.intermediate_size, hidden},
       {"mlp.up_proj.weight", config.intermediate_size, hidden},
       {"mlp.down_proj.weight", hidden, config.intermediate_size}}};
  const int32_t tokens = config.vocabulary_size;
  TAKT_RETURN_IF_ERROR(digest.add(
      checkpoint.part("model.embed_tokens.weight", tokens, hidden, {tokens / 2, 1}, {0, hidden})));
  for (int32_t layer = 0; layer < config.layers; ++layer) {
    const std::string prefix = "model.layers." + std::to_string(layer) + ".";
    for (const char* norm : {"input_layernorm.weight", "post_attention_layernorm.weight"}) {
      TAKT_RETURN_IF_ERROR(digest.add(checkpoint.vector(prefix + norm, hidden)));
    }
    for (const char* norm : {"self_attn.q_norm.weight", "self_attn.k_norm.weight"}) {
      if (!checkpoint.stores(prefix + norm)) continue;
      TAKT_RETURN_IF_ERROR(digest.add(checkpoint.vector(prefix + norm, config.head_size)));
    }
    for (const auto& [name, rows, columns] : matrices) {
      TAKT_RETURN_IF_ERROR(
          digest.add(checkpoint.part(prefix + name, rows, columns, {rows / 2, 1}, {0, columns})));
    }
  }
  return std::to_string(digest.bits());
}

}  // namespace takt

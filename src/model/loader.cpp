#include <array>
#include <cstring>
#include <string>
#include <vector>

#include "takt/model/model.h"

namespace takt {
namespace {

constexpr const char* kEmbeddingName = "model.embed_tokens.weight";
constexpr const char* kHeadName = "lm_head.weight";

int64_t elements(const Tensor& tensor) { return int64_t{tensor.rows} * tensor.columns; }

bool same_values(const Tensor& a, const Tensor& b) {
  const size_t bytes = elements(a) * element_bytes(a.type);
  return a.type == b.type && a.type != DataType::kFp8 &&
         std::memcmp(a.data.get(), b.data.get(), bytes) == 0;
}

int64_t count_weights(const ModelConfig& config, bool tied) {
  const int64_t attention = int64_t{2} * (config.heads + config.kv_heads) * config.head_size;
  const int64_t layer = attention + (int64_t{3} * config.intermediate_size) + 2;
  const int64_t ends = (int64_t{config.vocabulary_size} * (tied ? 1 : 2)) + 1;
  const int64_t biases = config.qkv_bias ? config.heads + (2 * config.kv_heads) : 0;
  const int64_t by_head = (biases + (config.head_norms ? 2 : 0)) * config.head_size;
  return (config.hidden_size * ((config.layers * layer) + ends)) + (config.layers * by_head);
}

// One vector with the values of all the parts, in order.
Tensor joined(std::span<const Tensor> parts) {
  const auto values = std::make_shared<std::vector<Bf16>>();
  for (const Tensor& part : parts) {
    values->resize(values->size() + part.columns);
    part.read(0, std::span(*values).last(part.columns));
  }
  return {.type = DataType::kBf16,
          .rows = 1,
          .columns = static_cast<int32_t>(values->size()),
          .data = {values, reinterpret_cast<const std::byte*>(values->data())}};
}

}  // namespace

// Takes a rank's part of each tensor from the checkpoint and hands it to the device, one at a time.
class Model::Loader {
 public:
  Loader(const ModelConfig& config, Checkpoint& checkpoint, Ops& ops, const Progress& progress,
         const Shard& shard)
      : config_(config),
        checkpoint_(checkpoint),
        ops_(ops),
        progress_(progress),
        shard_(shard),
        queries_(by_head(config.heads)),
        keys_(by_head(config.kv_heads)),
        neurons_{config.intermediate_size, shard.neurons(config.intermediate_size)},
        tokens_{config.vocabulary_size, shard.table_rows(config.vocabulary_size)} {}

  Status load(Model& model) {
    TAKT_ASSIGN_OR_RETURN(const bool tied, shares_embedding());
    total_weights_ = count_weights(shard_of(config_, shard_), tied);
    // Of two tied tensors, a writer may keep either.
    const bool only_head =
        tied && checkpoint_.stores(kHeadName) && !checkpoint_.stores(kEmbeddingName);
    TAKT_ASSIGN_OR_RETURN(model.embedding_, table(only_head ? kHeadName : kEmbeddingName));
    model.layers_.resize(config_.layers);
    for (int32_t index = 0; index < config_.layers; ++index) {
      const std::string prefix = "model.layers." + std::to_string(index) + ".";
      TAKT_RETURN_IF_ERROR(load_layer(prefix, model.layers_[index]));
    }
    TAKT_ASSIGN_OR_RETURN(model.final_norm_, gain("model.norm.weight", config_.hidden_size));
    TAKT_ASSIGN_OR_RETURN(model.head_, tied ? model.embedding_ : table(kHeadName));
    return checkpoint_.check_all_used();
  }

 private:
  // A dimension that the ranks divide.
  struct Divided {
    int32_t whole;
    Extent own;
  };

  Divided by_head(int32_t heads) const {
    return {heads * config_.head_size, shard_.heads(heads).times(config_.head_size)};
  }

  // As in transformers, a stored head that differs from the embedding overrules config.json.
  Result<bool> shares_embedding() {
    if (!config_.tied_embeddings) return false;
    if (!checkpoint_.stores(kHeadName) || !checkpoint_.stores(kEmbeddingName)) return true;
    TAKT_ASSIGN_OR_RETURN(const Tensor head, from_hidden(kHeadName, tokens_));
    TAKT_ASSIGN_OR_RETURN(const Tensor embedding, from_hidden(kEmbeddingName, tokens_));
    return same_values(head, embedding);
  }

  Status load_layer(const std::string& prefix, Layer& layer) {
    const int32_t hidden = config_.hidden_size;
    TAKT_ASSIGN_OR_RETURN(layer.attention_norm, gain(prefix + "input_layernorm.weight", hidden));
    TAKT_ASSIGN_OR_RETURN(layer.qkv, qkv(prefix + "self_attn."));
    TAKT_ASSIGN_OR_RETURN(layer.qkv.bias, qkv_bias(prefix + "self_attn."));
    TAKT_ASSIGN_OR_RETURN(layer.head_norms, head_norms(prefix + "self_attn."));
    TAKT_ASSIGN_OR_RETURN(layer.attention_out,
                          to_hidden(prefix + "self_attn.o_proj.weight", queries_));
    TAKT_ASSIGN_OR_RETURN(layer.mlp_norm, gain(prefix + "post_attention_layernorm.weight", hidden));
    TAKT_ASSIGN_OR_RETURN(layer.gate_up, gate_up(prefix + "mlp."));
    TAKT_ASSIGN_OR_RETURN(layer.down, to_hidden(prefix + "mlp.down_proj.weight", neurons_));
    return {};
  }

  Result<Vector> gain(const std::string& name, int32_t size) {
    TAKT_ASSIGN_OR_RETURN(const Tensor values, checkpoint_.vector(name, size));
    return report(name, elements(values), ops_.pack_vector(values));
  }

  Result<Matrix> to_hidden(const std::string& name, const Divided& columns) {
    const int32_t hidden = config_.hidden_size;
    TAKT_ASSIGN_OR_RETURN(const Tensor values,
                          checkpoint_.part(name, hidden, columns.whole, {0, hidden}, columns.own));
    return report(name, elements(values), ops_.pack({&values, 1}));
  }

  Result<Matrix> table(const std::string& name) {
    TAKT_ASSIGN_OR_RETURN(const Tensor values, from_hidden(name, tokens_));
    return report(name, elements(values), ops_.pack_table(values));
  }

  Result<Matrix> qkv(const std::string& prefix) {
    TAKT_ASSIGN_OR_RETURN(const Tensor q, from_hidden(prefix + "q_proj.weight", queries_));
    TAKT_ASSIGN_OR_RETURN(const Tensor k, from_hidden(prefix + "k_proj.weight", keys_));
    TAKT_ASSIGN_OR_RETURN(const Tensor v, from_hidden(prefix + "v_proj.weight", keys_));
    return report(prefix + "{q,k,v}_proj.weight", elements(q) + elements(k) + elements(v),
                  ops_.pack(std::array{q, k, v}));
  }

  Result<Vector> qkv_bias(const std::string& prefix) {
    if (!config_.qkv_bias) return Vector{};
    TAKT_ASSIGN_OR_RETURN(const Tensor q, own_bias(prefix + "q_proj.bias", queries_));
    TAKT_ASSIGN_OR_RETURN(const Tensor k, own_bias(prefix + "k_proj.bias", keys_));
    TAKT_ASSIGN_OR_RETURN(const Tensor v, own_bias(prefix + "v_proj.bias", keys_));
    const Tensor bias = joined(std::array{q, k, v});
    return report(prefix + "{q,k,v}_proj.bias", elements(bias), ops_.pack_vector(bias));
  }

  Result<HeadNorms> head_norms(const std::string& prefix) {
    HeadNorms norms;
    if (!config_.head_norms) return norms;
    TAKT_ASSIGN_OR_RETURN(norms.query, gain(prefix + "q_norm.weight", config_.head_size));
    TAKT_ASSIGN_OR_RETURN(norms.key, gain(prefix + "k_norm.weight", config_.head_size));
    return norms;
  }

  Result<Matrix> gate_up(const std::string& prefix) {
    TAKT_ASSIGN_OR_RETURN(const Tensor gate, from_hidden(prefix + "gate_proj.weight", neurons_));
    TAKT_ASSIGN_OR_RETURN(const Tensor up, from_hidden(prefix + "up_proj.weight", neurons_));
    return report(prefix + "{gate,up}_proj.weight", elements(gate) + elements(up),
                  ops_.pack_gated(gate, up));
  }

  Result<Tensor> from_hidden(const std::string& name, const Divided& rows) {
    const int32_t hidden = config_.hidden_size;
    return checkpoint_.part(name, rows.whole, hidden, rows.own, {0, hidden});
  }

  Result<Tensor> own_bias(const std::string& name, const Divided& size) {
    TAKT_ASSIGN_OR_RETURN(const Tensor whole, checkpoint_.vector(name, size.whole));
    return whole.part({0, 1}, size.own);
  }

  template <typename Handle>
  Result<Handle> report(const std::string& name, int64_t weights, Result<Handle> packed) {
    if (!packed.ok()) return packed.status().within(name);
    done_weights_ += weights;
    constexpr int64_t kBytes = sizeof(Bf16);
    if (progress_ && !progress_("weights", done_weights_ * kBytes, total_weights_ * kBytes)) {
      return cancelled("loading the weights was cancelled");
    }
    return packed;
  }

  const ModelConfig& config_;
  Checkpoint& checkpoint_;
  Ops& ops_;
  const Progress& progress_;
  Shard shard_;
  Divided queries_;
  Divided keys_;  // and values
  Divided neurons_;
  Divided tokens_;
  int64_t done_weights_ = 0;
  int64_t total_weights_ = 0;
};

Result<std::unique_ptr<Model>> Model::load(const ModelConfig& config, Checkpoint& checkpoint,
                                           Ops& ops, const Progress& progress, const Shard& shard) {
  std::unique_ptr<Model> model(new Model(ops, shard));
  TAKT_RETURN_IF_ERROR(Loader(config, checkpoint, ops, progress, shard).load(*model));
  TAKT_RETURN_IF_ERROR(model->allocate_buffers(config));
  return model;
}

Status Model::allocate_buffers(const ModelConfig& config) {
  const int32_t hidden = config.hidden_size;
  const ModelConfig own = shard_of(config, shard_);
  const int32_t queries = own.heads * config.head_size;
  const int32_t keys = own.kv_heads * config.head_size;
  const auto working = [this](Rows rows, int32_t width) {
    return ops_.allocate(rows, width, Precision::kWorking);
  };
  // The residual sums every layer's output and the logits decide ties, so neither is rounded.
  TAKT_ASSIGN_OR_RETURN(residual_, ops_.allocate(Rows::kTokens, hidden, Precision::kFull));
  TAKT_ASSIGN_OR_RETURN(delta_, working(Rows::kTokens, hidden));
  TAKT_ASSIGN_OR_RETURN(normed_, working(Rows::kTokens, hidden));
  TAKT_ASSIGN_OR_RETURN(qkv_, working(Rows::kTokens, queries + (2 * keys)));
  TAKT_ASSIGN_OR_RETURN(attended_, working(Rows::kTokens, queries));
  TAKT_ASSIGN_OR_RETURN(gated_, working(Rows::kTokens, own.intermediate_size));
  TAKT_ASSIGN_OR_RETURN(selected_, working(Rows::kSamples, hidden));
  TAKT_ASSIGN_OR_RETURN(logits_,
                        ops_.allocate(Rows::kSamples, config.vocabulary_size, Precision::kFull));
  own_logits_ = logits_;
  if (shard_.ranks == 1) return {};
  TAKT_ASSIGN_OR_RETURN(own_logits_,
                        ops_.allocate(Rows::kSamples, own.vocabulary_size, Precision::kFull));
  return {};
}

}  // namespace takt

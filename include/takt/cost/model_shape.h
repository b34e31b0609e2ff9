#pragma once

#include <algorithm>
#include <cstdint>

namespace takt {

// All about a model that its speed and its memory depend on.
struct ModelShape {
  int32_t hidden_size = 0;
  int32_t intermediate_size = 0;
  int32_t layers = 0;
  int32_t heads = 0;
  int32_t kv_heads = 0;
  int32_t head_size = 0;
  int32_t vocabulary_size = 0;
  bool tied_embeddings = false;
  bool fp8_weights = false;   // the layers' matrices; the embedding and the head stay bf16
  bool int8_weights = false;  // every matrix, with a 16-bit scale for each 32 weights
  bool fp8_cache = false;

  int64_t query_width() const { return int64_t{heads} * head_size; }
  int64_t qkv_width() const { return int64_t{heads + (2 * kv_heads)} * head_size; }

  // Norms and biases are left out: they are under a thousandth of any model.
  int64_t layer_parameters() const {
    return (qkv_width() + query_width() + (int64_t{3} * intermediate_size)) * hidden_size * layers;
  }
  int64_t head_parameters() const { return int64_t{vocabulary_size} * hidden_size; }
  int64_t table_parameters() const { return head_parameters() * (tied_embeddings ? 1 : 2); }
  int64_t parameters() const { return layer_parameters() + table_parameters(); }

  double table_weight_bytes() const { return int8_weights ? 1 + (2.0 / 32) : 2; }
  double layer_weight_bytes() const { return fp8_weights ? 1 : table_weight_bytes(); }
  int64_t weight_bytes() const {
    return static_cast<int64_t>((layer_parameters() * layer_weight_bytes()) +
                                (table_parameters() * table_weight_bytes()));
  }
  int64_t kv_bytes_per_token() const {
    return int64_t{layers} * kv_heads * head_size * 2 * (fp8_cache ? 1 : 2);
  }

  bool can_shard(int32_t gpus) const {
    return heads % gpus == 0 && (kv_heads % gpus == 0 || gpus % kv_heads == 0);
  }

  // What each of `gpus` holds under tensor parallelism. KV heads are copied when they are too few.
  ModelShape shard(int32_t gpus) const {
    ModelShape part = *this;
    part.intermediate_size = (intermediate_size + gpus - 1) / gpus;
    part.vocabulary_size = (vocabulary_size + gpus - 1) / gpus;
    part.heads = heads / gpus;
    part.kv_heads = std::max(kv_heads / gpus, 1);
    return part;
  }

  bool operator==(const ModelShape&) const = default;
};

}  // namespace takt

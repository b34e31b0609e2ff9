#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "takt/core/backend.h"
#include "takt/core/progress.h"
#include "takt/model/checkpoint.h"
#include "takt/model/config.h"
#include "takt/model/ops.h"

namespace takt {

// The one forward pass of every family, on whichever device `Ops` stands for.
class Model : public Backend {
 public:
  // Packs the weights and allocates the buffers; the caller then allocates the cache. `ops` must
  // outlive the model, and `checkpoint` need not. `shard` is that of the Ops.
  static Result<std::unique_ptr<Model>> load(const ModelConfig& config, Checkpoint& checkpoint,
                                             Ops& ops, const Progress& progress,
                                             const Shard& shard = {});

  // Once the cache is allocated, lets the device record the pass, which makes small steps cheaper.
  Status record_pass();

  int depth() const override { return ops_.depth(); }
  void launch(const Step& step) override;
  Status collect(StepResult& result) override { return ops_.collect(result); }
  BlockStore* block_store() override { return ops_.block_store(); }

  // Runs a step to its end, with no other in flight, and returns a row of logits for each of its
  // samples instead of drawing them.
  Result<std::vector<float>> logits(const Step& step);

 private:
  class Loader;

  struct Layer {
    Vector attention_norm;
    Matrix qkv;
    HeadNorms head_norms;
    Matrix attention_out;
    Vector mlp_norm;
    Matrix gate_up;
    Matrix down;
  };

  Model(Ops& ops, const Shard& shard) : ops_(ops), shard_(shard) {}

  Status allocate_buffers(const ModelConfig& config);
  void forward_and_sample();
  void forward();
  void run_layer(int32_t index);
  void sum_over_ranks(const Buffer& buffer);

  Ops& ops_;
  Shard shard_;

  Matrix embedding_;
  std::vector<Layer> layers_;
  Vector final_norm_;
  Matrix head_;

  // Heads and the intermediate size are the rank's.
  Buffer residual_;    // [tokens, hidden]
  Buffer delta_;       // [tokens, hidden]: a sublayer's output, until the next norm adds it in
  Buffer normed_;      // [tokens, hidden]
  Buffer qkv_;         // [tokens, (heads + 2 * kv_heads) * head_size]
  Buffer attended_;    // [tokens, heads * head_size]
  Buffer gated_;       // [tokens, intermediate]
  Buffer selected_;    // [samples, hidden]
  Buffer logits_;      // [samples, vocabulary]
  Buffer own_logits_;  // [samples, the rank's rows of the head]; logits_ itself on a single device
};

}  // namespace takt

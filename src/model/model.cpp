#include "takt/model/model.h"

namespace takt {

Status Model::record_pass() {
  return ops_.record([this] { forward_and_sample(); });
}

void Model::launch(const Step& step) {
  ops_.replay(step, [this] { forward_and_sample(); });
}

Result<std::vector<float>> Model::logits(const Step& step) {
  ops_.launch(step, [this] { forward(); });
  StepResult undrawn;
  TAKT_RETURN_IF_ERROR(ops_.collect(undrawn));
  std::vector<float> values(step.samples.size() * logits_.width);
  if (!values.empty()) TAKT_RETURN_IF_ERROR(ops_.read(logits_, values));
  return values;
}

void Model::forward_and_sample() {
  forward();
  ops_.sample(logits_);
}

void Model::forward() {
  ops_.embed(embedding_, residual_);
  sum_over_ranks(residual_);
  for (int32_t index = 0; index < std::ssize(layers_); ++index) run_layer(index);
  ops_.add_norm(&delta_, residual_, final_norm_, normed_);
  // The head is the widest matrix, so it runs only on the rows that are sampled.
  ops_.select_samples(normed_, selected_);
  ops_.linear(selected_, head_, own_logits_);
  // Every rank then draws the same tokens, which the next step needs on each device.
  if (shard_.ranks > 1) ops_.all_gather(own_logits_, logits_);
}

void Model::run_layer(int32_t index) {
  const Layer& layer = layers_[index];

  ops_.add_norm(index == 0 ? nullptr : &delta_, residual_, layer.attention_norm, normed_);
  ops_.linear(normed_, layer.qkv, qkv_);
  ops_.rotate_and_store(qkv_, index, layer.head_norms);
  ops_.attend(qkv_, index, attended_);
  ops_.linear(attended_, layer.attention_out, delta_);
  sum_over_ranks(delta_);

  ops_.add_norm(&delta_, residual_, layer.mlp_norm, normed_);
  ops_.gated_linear(normed_, layer.gate_up, gated_);
  ops_.linear(gated_, layer.down, delta_);
  sum_over_ranks(delta_);
}

void Model::sum_over_ranks(const Buffer& buffer) {
  if (shard_.ranks > 1) ops_.all_reduce(buffer);
}

}  // namespace takt

// scripts/lib/fit_profiles.py fits the rates to these formulas: change the two together.

#include "takt/cost/kernel_cost.h"

#include <algorithm>
#include <cmath>

#include "step_duration.h"
#include "takt/core/check.h"

namespace takt {
namespace {

// Reading and computing overlap, though not perfectly where they take about as long.
double slower_of(double a, double b) {
  return std::sqrt(std::sqrt((a * a * a * a) + (b * b * b * b)));
}

double gemm(const GemmRates& rates, double bytes_each, double rows, double inputs, double outputs) {
  const double weights = inputs * outputs;
  return rates.launch_seconds + (rows * inputs * rates.input_seconds) +
         slower_of(weights * bytes_each / rates.bytes_per_second, 2 * rows * weights / rates.flops);
}

}  // namespace

KernelCost::KernelCost(const KernelRates& rates, const ModelShape& model, int32_t gpus)
    : model_(model.shard(gpus)),
      launch_seconds_(rates.launch_seconds),
      bf16_(rates.gemm_bf16),
      layer_gemm_(model.fp8_weights ? rates.gemm_fp8 : rates.gemm_bf16),
      attention_(model.fp8_cache ? rates.attention_fp8 : rates.attention_bf16) {
  if (gpus == 1) return;
  const auto found = std::ranges::find(rates.all_reduce, gpus, &AllReduceRates::gpus);
  TAKT_CHECK(found != rates.all_reduce.end() && model.can_shard(gpus));
  all_reduce_ = *found;
}

Duration KernelCost::predict(const StepShape& shape) const { return step_duration(seconds(shape)); }

double KernelCost::seconds(const StepShape& shape) const {
  if (shape.tokens == 0) return 0;
  const double tokens = shape.tokens;
  // Attention and the MLP each end by summing their bf16 output across the GPUs.
  const double layer = matrices(tokens) + attention(shape) + element_wise(tokens) +
                       (2 * all_reduce(tokens * model_.hidden_size * 2));
  return (model_.layers * layer) + head(shape.samples);
}

double KernelCost::matrices(double tokens) const {
  const auto product = [&](int64_t inputs, int64_t outputs) {
    return gemm(layer_gemm_, model_.layer_weight_bytes(), tokens, inputs, outputs);
  };
  return product(model_.hidden_size, model_.qkv_width()) +
         product(model_.query_width(), model_.hidden_size) +
         product(model_.hidden_size, int64_t{2} * model_.intermediate_size) +
         product(model_.intermediate_size, model_.hidden_size);
}

double KernelCost::attention(const StepShape& shape) const {
  const double kv_heads = static_cast<double>(shape.decodes + shape.chunks) * model_.kv_heads;
  const double bytes = static_cast<double>(shape.decode_context + shape.chunk_context) *
                       static_cast<double>(model_.kv_bytes_per_token()) / model_.layers;
  const double queries = static_cast<double>(shape.tokens - shape.decodes) * model_.heads;
  // A multiply and an add for each element of a key, and the same for its value.
  const double operations = 4 * static_cast<double>(shape.chunk_pairs) * model_.query_width();
  return attention_.launch_seconds + (kv_heads * attention_.kv_head_seconds) +
         (bytes / attention_.bytes_per_second) + (queries * attention_.query_seconds) +
         (operations / attention_.flops);
}

// Two norms, which each read and write the residual and a second row; SwiGLU, which reads two rows
// and writes one; RoPE and the store into the cache, which between them read and write the QKV.
double KernelCost::element_wise(double tokens) const {
  constexpr int kKernels = 5;
  const double values = (8.0 * model_.hidden_size) + (3.0 * model_.intermediate_size) +
                        (2.0 * static_cast<double>(model_.qkv_width()));
  return (kKernels * launch_seconds_) + (tokens * values * 2 / bf16_.bytes_per_second);
}

// Logits are float32, written once and read once. Several GPUs agree on each winner.
double KernelCost::head(double samples) const {
  if (samples == 0) return 0;
  const double logit_bytes = samples * model_.vocabulary_size * 4;
  return gemm(bf16_, model_.table_weight_bytes(), samples, model_.hidden_size,
              model_.vocabulary_size) +
         launch_seconds_ + (2 * logit_bytes / bf16_.bytes_per_second) + all_reduce(samples * 8);
}

double KernelCost::all_reduce(double bytes) const {
  if (all_reduce_.gpus == 0) return 0;
  return all_reduce_.launch_seconds + (bytes / all_reduce_.bytes_per_second);
}

}  // namespace takt

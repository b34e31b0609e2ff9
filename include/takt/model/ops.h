#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "takt/core/backend.h"
#include "takt/core/status.h"
#include "takt/core/step.h"
#include "takt/model/shard.h"
#include "takt/model/tensor.h"

namespace takt {

// The shapes and ceilings that size a back end's buffers.
struct OpsConfig {
  int32_t layers = 0;
  int32_t heads = 0;
  int32_t kv_heads = 0;  // query head h reads KV head h / (heads / kv_heads)
  int32_t head_size = 0;
  int32_t vocabulary_size = 0;
  float norm_epsilon = 0;
  // Pair i of a head is its elements i and i + head_size / 2. It turns by the float32 product of
  // the position and rope_frequencies[i], and is then multiplied by rope_scale.
  std::vector<float> rope_frequencies;
  float rope_scale = 1;

  int32_t block_size = 0;     // a power of two from 16 to 256
  int32_t max_tokens = 0;     // in a step
  int32_t max_sequences = 0;  // segments in a step, and samples
  int32_t max_positions = 0;  // in a sequence

  Shard shard;  // the heads above are this rank's, and the vocabulary is the whole
};

// Handles to memory that the Ops owns, in a layout of its own.
struct Vector {
  const void* data = nullptr;
  int32_t size = 0;
};

struct Matrix {
  const void* data = nullptr;
  int32_t outputs = 0;
  int32_t inputs = 0;
  Vector bias;  // for linear(): null, or a pack_vector() of `outputs` values set by the caller
};

// RMSNorm weights for each query head and for each key head: head_size values, or null for none.
struct HeadNorms {
  Vector query;
  Vector key;
};

// Whether a buffer has a row for each token of the step, or for each sample.
enum class Rows : uint8_t { kTokens, kSamples };

// kWorking is what the back end multiplies in (float32 on CPU, bf16 on CUDA); kFull is float32.
enum class Precision : uint8_t { kWorking, kFull };

struct Buffer {
  void* data = nullptr;
  int32_t width = 0;
  Rows rows = Rows::kTokens;
  Precision precision = Precision::kWorking;
};

// What a device does for the forward pass. Weights and the KV cache are held in bf16.
// Set-up runs in this order: weights and buffers, then the cache, then steps.
class Ops {
 public:
  virtual ~Ops() = default;

  // For the log: the device's name and the kernels in use.
  virtual std::string description() const = 0;

  // ---- Set-up. A shape the device cannot handle is an error that names it.

  // One matrix with the rows (outputs) of all the parts, in order.
  virtual Result<Matrix> pack(std::span<const Tensor> parts) = 0;
  // The embedding or the head, which is never quantized.
  virtual Result<Matrix> pack_table(const Tensor& table) { return pack({&table, 1}); }
  // For gated_linear(). Its `outputs` is the row count of one of the two.
  virtual Result<Matrix> pack_gated(const Tensor& gate, const Tensor& up) = 0;
  virtual Result<Vector> pack_vector(const Tensor& values) = 0;
  virtual Result<Buffer> allocate(Rows rows, int32_t width, Precision precision) = 0;

  virtual int64_t cache_bytes_per_block() const = 0;
  // What the cache should take when the operator has not said, given what is allocated so far.
  virtual Result<int64_t> default_cache_bytes() = 0;
  // The cache starts with any content: no op may let a slot it has not written affect a result.
  virtual Status allocate_cache(int32_t blocks) = 0;
  // As in Backend, once the cache is allocated.
  virtual BlockStore* block_store() { return nullptr; }

  // ---- Steps, as in Backend. launch() takes the step in, fills in pending tokens, and records
  // each token's id in its cache slot (so that penalties read a sequence's history through its
  // block table). Then it calls `pass`, which calls the ops below.

  virtual int depth() const = 0;
  virtual void launch(const Step& step, const std::function<void()>& pass) = 0;
  virtual Status collect(StepResult& result) = 0;
  // What a later collect() is already known to fail with.
  virtual Status launch_fault() const { return {}; }

  // For the pass that serves requests, which calls the same ops in every step. record() ends set-up
  // and lets the device keep what `pass` does. replay() is launch() for that pass and no other.
  virtual Status record(const std::function<void()>& /*pass*/) { return {}; }
  virtual void replay(const Step& step, const std::function<void()>& pass) { launch(step, pass); }

  // ---- Ops. They never allocate or wait, and act on as many rows as the step has (maybe none).

  // residual[row] = table[the row's token]. `residual` is kFull; `table` is any pack() result,
  // of the shard's table_rows(). A token that is not among its own_tokens() gives zeros.
  virtual void embed(const Matrix& table, const Buffer& residual) = 0;
  // residual += *delta, unless delta is null; then out = RMSNorm(residual) * weight.
  virtual void add_norm(const Buffer* delta, const Buffer& residual, const Vector& weight,
                        const Buffer& out) = 0;
  // out = in * weights^T + weights.bias. `in` is kWorking; `out` has either precision.
  virtual void linear(const Buffer& in, const Matrix& weights, const Buffer& out) = 0;
  // out = SiLU(in * gate^T) * (in * up^T).
  virtual void gated_linear(const Buffer& in, const Matrix& weights, const Buffer& out) = 0;
  // A row of `qkv` is its query heads, key heads and value heads. Applies `norms` to the queries
  // and keys and then rotates them. The queries stay in place; the keys and the values go to the
  // layer's cache, and may be overwritten in `qkv`.
  virtual void rotate_and_store(const Buffer& qkv, int32_t layer, const HeadNorms& norms) = 0;
  // Causal attention of the queries in `qkv` over the cache, scaled by 1 / sqrt(head_size).
  virtual void attend(const Buffer& qkv, int32_t layer, const Buffer& out) = 0;
  // out[sample] = in[the sample's row]. Both are kWorking.
  virtual void select_samples(const Buffer& in, const Buffer& out) = 0;
  // Draws the step's samples as Sampling describes. May overwrite `logits`, which is kFull.
  virtual void sample(const Buffer& logits) = 0;

  // ---- Collectives. Only a device that takes several ranks has them, and every rank calls the
  // same ones in the same order.

  // Each rank's buffer becomes the sum of them all.
  virtual void all_reduce(const Buffer& /*buffer*/) { TAKT_CHECK(false); }
  // `part` has the logits of the shard's table_rows(), and `whole` gets those of every rank.
  virtual void all_gather(const Buffer& /*part*/, const Buffer& /*whole*/) { TAKT_CHECK(false); }

  // ---- Inspection, with no step in flight: whole rows from the first on, as float32.

  virtual Status read(const Buffer& buffer, std::span<float> values) = 0;
  virtual Status write(const Buffer& buffer, std::span<const float> values) = 0;
};

}  // namespace takt

#include "takt/backend/cpu/cpu_ops.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <limits>
#include <string>
#include <utility>

#include "kernels/cpu/matmul.h"
#include "kernels/cpu/narrow.h"
#include "kernels/cpu/norm.h"
#include "kernels/cpu/target.h"
#include "src/backend/cpu/kv_cache.h"
#include "src/backend/cpu/sampler.h"
#include "src/backend/cpu/weights.h"
#include "takt/backend/cpu/host_limits.h"

namespace takt {
namespace cpu {
namespace {

// By default the cache takes half of the memory that is left, up to this. More would serve more
// sequences at once than a CPU can compute for.
constexpr int64_t kMaxDefaultCacheBytes = int64_t{4} << 30;
// Left for the rest of the server, so that a model that is too large meets an error and not the
// kernel's out-of-memory killer.
constexpr int64_t kReservedBytes = int64_t{64} << 20;
// A row of an element-wise op takes about as long as handing it to another thread.
constexpr int kRowsPerItem = 8;

Activations rows_of(const Buffer& buffer) {
  return {static_cast<float*>(buffer.data), row_stride(buffer.width)};
}

int64_t memory_budget() {
  const int64_t available = available_memory().value_or(std::numeric_limits<int64_t>::max());
  return std::max<int64_t>(available - kReservedBytes, 0);
}

Status check_config(const OpsConfig& config) {
  if (config.head_size < 16 || config.head_size > kMaxHeadSize || config.head_size % 16 != 0) {
    return invalid_argument("head size " + std::to_string(config.head_size) +
                            ": the CPU back end needs a multiple of 16 up to 256");
  }
  if (config.kv_heads < 1 || config.heads < 1 || config.heads % config.kv_heads != 0) {
    return invalid_argument(std::to_string(config.heads) + " heads cannot be shared evenly among " +
                            std::to_string(config.kv_heads) + " KV heads");
  }
  if (config.block_size < kTileSlots || config.block_size > 256 ||
      !std::has_single_bit(static_cast<unsigned>(config.block_size))) {
    return invalid_argument("block size " + std::to_string(config.block_size) +
                            ": the CPU back end needs a power of two from 16 to 256");
  }
  TAKT_CHECK(std::ssize(config.rope_frequencies) == config.head_size / 2);
  TAKT_CHECK(config.layers > 0 && config.vocabulary_size > 0);
  TAKT_CHECK(config.max_tokens > 0 && config.max_sequences > 0 && config.max_positions > 0);
  return {};
}

Arithmetic arithmetic_for(const Target& target, bool int8) {
  if (int8) return target.int8_dot ? Arithmetic::kInt8Dot : Arithmetic::kInt8;
  // Not for int8: with a scale for every 32 inputs, the matrix instructions are no faster.
  if (target.amx) return Arithmetic::kBf16Amx;
  return target.bf16_dot ? Arithmetic::kBf16Dot : Arithmetic::kFloat;
}

class CpuOps final : public Ops {
 public:
  CpuOps(OpsConfig config, bool int8, std::unique_ptr<ThreadPool> pool)
      : config_(std::move(config)),
        target_(current_target()),
        int8_(int8),
        arithmetic_(arithmetic_for(target_, int8)),
        pool_(std::move(pool)),
        arena_(memory_budget()),
        weights_(arithmetic_, target_.lanes, arena_, *pool_),
        cache_(config_, arena_, *pool_),
        sampler_(config_, cache_, *pool_) {}

  Status allocate_working_memory() { return sampler_.allocate(arena_); }

  std::string description() const override {
    const int threads = pool_->threads();
    return std::string("CPU (") + target_.name + (int8_ ? ", int8, " : ", ") +
           std::to_string(threads) + (threads == 1 ? " thread)" : " threads)");
  }

  Result<Matrix> pack(std::span<const Tensor> parts) override { return weights_.pack(parts); }
  Result<Matrix> pack_gated(const Tensor& gate, const Tensor& up) override {
    return weights_.pack_gated(gate, up);
  }
  Result<Vector> pack_vector(const Tensor& values) override { return weights_.pack_vector(values); }

  Result<Buffer> allocate(Rows rows, int32_t width, Precision precision) override {
    TAKT_CHECK(width > 0);
    const int64_t count = capacity(rows);
    const std::string what = "the activations of " + std::to_string(count) +
                             (rows == Rows::kTokens ? " tokens a step" : " sequences a step");
    TAKT_ASSIGN_OR_RETURN(float* const data, arena_.allocate<float>(count * row_stride(width),
                                                                    Arena::Pages::kHuge, what));
    return Buffer{.data = data, .width = width, .rows = rows, .precision = precision};
  }

  int64_t cache_bytes_per_block() const override { return cache_.block_bytes(); }

  Result<int64_t> default_cache_bytes() override {
    const int64_t bytes = std::min(arena_.left_bytes() / 2, kMaxDefaultCacheBytes);
    if (bytes < cache_.block_bytes()) {
      return resource_exhausted(
          "not enough memory for a KV cache: the weights and activations leave " +
          std::to_string(arena_.left_bytes() >> 20) + " MiB");
    }
    return bytes;
  }

  Status allocate_cache(int32_t blocks) override {
    TAKT_RETURN_IF_ERROR(cache_.allocate(blocks));
    if (arithmetic_ != Arithmetic::kFloat) {
      narrowed_inputs_ = weights_.widest_input();
      // A narrower row's stride may have the padding that the widest lacks.
      const int64_t stride = narrow_stride(narrowed_inputs_, arithmetic_) + (2 * kMaxLanes);
      const int64_t rows = std::max(config_.max_tokens, config_.max_sequences);
      TAKT_ASSIGN_OR_RETURN(narrowed_, arena_.allocate<float>(rows * stride, Arena::Pages::kHuge,
                                                              "the inputs of a matrix product"));
    }
    return {};
  }

  BlockStore* block_store() override { return &cache_; }

  int depth() const override { return 1; }

  void launch(const Step& step, const std::function<void()>& pass) override {
    TAKT_CHECK(!launched_);
    check_step(step);
    step_ = &step;
    cache_.begin_step(step);
    samples_.assign(step.samples.size(), {.token = kNoToken});
    pass();
    cache_.end_step();
    step_ = nullptr;
    finished_at_ = Clock::now();
    launched_ = true;
  }

  Status collect(StepResult& result) override {
    TAKT_CHECK(launched_);
    launched_ = false;
    result.samples.swap(samples_);
    result.finished_at = finished_at_;
    return {};
  }

  void embed(const Matrix& table, const Buffer& residual) override {
    TAKT_CHECK(residual.rows == Rows::kTokens && residual.width == table.inputs);
    for_rows(residual, [&](int row) {
      TAKT_CHECK(step_->tokens[row] < table.outputs);
      weights_.unpack_row(table, step_->tokens[row], rows_of(residual).row(row));
    });
  }

  void add_norm(const Buffer* delta, const Buffer& residual, const Vector& weight,
                const Buffer& out) override {
    TAKT_CHECK(weight.size == residual.width && same_shape(out, residual));
    TAKT_CHECK(delta == nullptr || same_shape(*delta, residual));
    for_rows(residual, [&](int row) {
      cpu::add_norm(delta == nullptr ? nullptr : rows_of(*delta).row(row),
                    rows_of(residual).row(row), static_cast<const float*>(weight.data),
                    residual.width, config_.norm_epsilon, rows_of(out).row(row));
    });
  }

  void linear(const Buffer& in, const Matrix& weights, const Buffer& out) override {
    multiply(in, weights, false, out);
    if (weights.bias.data == nullptr) return;
    TAKT_CHECK(weights.bias.size == weights.outputs);
    const auto* bias = static_cast<const float*>(weights.bias.data);
    for_rows(out, [&](int row) {
      float* values = rows_of(out).row(row);
      std::transform(values, values + out.width, bias, values, std::plus());
    });
  }

  void gated_linear(const Buffer& in, const Matrix& weights, const Buffer& out) override {
    multiply(in, weights, true, out);
  }

  void rotate_and_store(const Buffer& qkv, int32_t layer, const HeadNorms& norms) override {
    check_heads(qkv, config_.heads + (2 * config_.kv_heads));
    cache_.rotate_and_store(rows_of(qkv), layer, norms);
  }

  void attend(const Buffer& qkv, int32_t layer, const Buffer& out) override {
    check_heads(qkv, config_.heads + (2 * config_.kv_heads));
    check_heads(out, config_.heads);
    cache_.attend(rows_of(qkv), layer, rows_of(out));
  }

  void select_samples(const Buffer& in, const Buffer& out) override {
    TAKT_CHECK(in.rows == Rows::kTokens && out.rows == Rows::kSamples && in.width == out.width);
    for_rows(out, [&](int row) {
      std::copy_n(rows_of(in).row(step_->samples[row].row), in.width, rows_of(out).row(row));
    });
  }

  void sample(const Buffer& logits) override {
    TAKT_CHECK(step_ != nullptr);
    TAKT_CHECK(logits.rows == Rows::kSamples && logits.width == config_.vocabulary_size);
    sampler_.draw_all(*step_, rows_of(logits), samples_);
  }

  Status read(const Buffer& buffer, std::span<float> values) override {
    TAKT_ASSIGN_OR_RETURN(const ptrdiff_t rows, whole_rows(buffer, std::ssize(values)));
    for (ptrdiff_t row = 0; row < rows; ++row) {
      std::copy_n(rows_of(buffer).row(row), buffer.width, values.begin() + (row * buffer.width));
    }
    return {};
  }

  Status write(const Buffer& buffer, std::span<const float> values) override {
    TAKT_ASSIGN_OR_RETURN(const ptrdiff_t rows, whole_rows(buffer, std::ssize(values)));
    for (ptrdiff_t row = 0; row < rows; ++row) {
      std::copy_n(values.begin() + (row * buffer.width), buffer.width, rows_of(buffer).row(row));
    }
    return {};
  }

 private:
  static bool same_shape(const Buffer& a, const Buffer& b) {
    return a.rows == b.rows && a.width == b.width;
  }

  int capacity(Rows rows) const {
    return rows == Rows::kTokens ? config_.max_tokens : config_.max_sequences;
  }

  int rows_in_step(const Buffer& buffer) const {
    TAKT_CHECK(step_ != nullptr);
    const bool tokens = buffer.rows == Rows::kTokens;
    return static_cast<int>(tokens ? step_->tokens.size() : step_->samples.size());
  }

  Result<ptrdiff_t> whole_rows(const Buffer& buffer, ptrdiff_t values) const {
    if (values % buffer.width != 0 || values / buffer.width > capacity(buffer.rows)) {
      return invalid_argument(
          std::to_string(values) + " values are not whole rows of a buffer of " +
          std::to_string(capacity(buffer.rows)) + " x " + std::to_string(buffer.width));
    }
    return values / buffer.width;
  }

  void check_heads(const Buffer& buffer, int heads) const {
    TAKT_CHECK(step_ != nullptr);
    TAKT_CHECK(buffer.rows == Rows::kTokens && buffer.width == heads * config_.head_size);
  }

  // The kernels index memory with these numbers. At depth 1 no token is pending.
  void check_step(const Step& step) const {
    const auto in_vocabulary = [&](TokenId id) { return id >= 0 && id < config_.vocabulary_size; };
    TAKT_CHECK(std::ssize(step.tokens) <= config_.max_tokens);
    TAKT_CHECK(std::ssize(step.samples) <= config_.max_sequences);
    TAKT_CHECK(std::ranges::all_of(step.tokens, in_vocabulary));
    TAKT_CHECK(std::ranges::all_of(step.biases, in_vocabulary, &LogitBias::token));
    for (const Sample& sample : step.samples) {
      TAKT_CHECK(sample.segment >= 0 && sample.segment < std::ssize(step.segments));
      const Segment& segment = step.segments[sample.segment];
      const int token = sample.row - segment.token_begin;
      TAKT_CHECK(token >= 0 && token < segment.token_count);
      TAKT_CHECK(sample.position == segment.position + token + 1);
      TAKT_CHECK(sample.bias_begin + sample.bias_count <= std::ssize(step.biases));
      TAKT_CHECK(sample.sampling.logprobs <= kMaxTopLogprobs);
      TAKT_CHECK(sample.forced == kNoToken || in_vocabulary(sample.forced));
    }
  }

  template <typename Body>
  void for_rows(const Buffer& buffer, const Body& body) {
    const int rows = rows_in_step(buffer);
    pool_->for_ranges(divide_up(rows, kRowsPerItem), [&](int begin, int end, int /*thread*/) {
      for (int row = begin * kRowsPerItem; row < std::min(end * kRowsPerItem, rows); ++row) {
        body(row);
      }
    });
  }

  Activations narrow(const Buffer& in) {
    if (arithmetic_ == Arithmetic::kFloat) return rows_of(in);
    TAKT_CHECK(in.width <= narrowed_inputs_);
    const Activations out = {narrowed_, narrow_stride(in.width, arithmetic_)};
    for_rows(in, [&](int row) {
      narrow_row(arithmetic_, rows_of(in).row(row), in.width, out.row(row));
    });
    return out;
  }

  void multiply(const Buffer& in, const Matrix& weights, bool gated, const Buffer& out) {
    TAKT_CHECK(in.width == weights.inputs && out.width == weights.outputs);
    TAKT_CHECK(in.rows == out.rows && in.data != out.data);
    const Matmul product = {.arithmetic = arithmetic_,
                            .in = narrow(in),
                            .weights = static_cast<const Pair*>(weights.data),
                            .out = rows_of(out),
                            .rows = rows_in_step(in),
                            .units = units_in(weights.inputs, arithmetic_),
                            .panels = weights_.panels(weights.outputs, gated),
                            .gated = gated,
                            .threads = pool_->threads(),
                            .one_stream = target_.one_stream,
                            .across_pages = target_.amx};
    pool_->for_ranges(matmul_pieces(product),
                      [&](int begin, int end, int /*thread*/) { matmul(product, begin, end); });
  }

  OpsConfig config_;
  Target target_;
  bool int8_;
  Arithmetic arithmetic_;
  std::unique_ptr<ThreadPool> pool_;
  Arena arena_;
  Weights weights_;
  KvCache cache_;
  Sampler sampler_;
  float* narrowed_ = nullptr;
  int narrowed_inputs_ = 0;  // that a row of it has room for

  const Step* step_ = nullptr;  // during launch()
  bool launched_ = false;
  std::vector<SampleResult> samples_;
  TimePoint finished_at_;
};

}  // namespace
}  // namespace cpu

Result<std::unique_ptr<Ops>> make_cpu_ops(const OpsConfig& config, const CpuOptions& options) {
  TAKT_RETURN_IF_ERROR(cpu::check_config(config));
  const int threads = options.threads != 0
                          ? options.threads
                          : std::min(cpu::usable_threads(), cpu::ThreadPool::kMaxThreads);
  TAKT_ASSIGN_OR_RETURN(auto pool, cpu::ThreadPool::start(threads));
  auto ops = std::make_unique<cpu::CpuOps>(config, options.int8, std::move(pool));
  TAKT_RETURN_IF_ERROR(ops->allocate_working_memory());
  return std::unique_ptr<Ops>(std::move(ops));
}

}  // namespace takt

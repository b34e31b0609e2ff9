#include "takt/backend/cuda/cuda_ops.h"

#include <algorithm>
#include <utility>

#include "kernels/cuda/gemm.h"
#include "kernels/cuda/row_kernels.h"
#include "kernels/cuda/sample.h"
#include "src/backend/cuda/attention_kernels.h"
#include "src/backend/cuda/attention_plan.h"
#include "src/backend/cuda/bounds.h"
#include "src/backend/cuda/collectives.h"
#include "src/backend/cuda/device.h"
#include "src/backend/cuda/gemm.h"
#include "src/backend/cuda/inspect.h"
#include "src/backend/cuda/kv_pool.h"
#include "src/backend/cuda/step_graphs.h"
#include "src/backend/cuda/step_queue.h"
#include "src/backend/cuda/weight_store.h"

namespace takt {
namespace cuda {
namespace {

// Matrix::data is the store's record of the matrix.
GemmWeights weights_of(const Matrix& matrix) {
  GemmWeights weights = *static_cast<const GemmWeights*>(matrix.data);
  TAKT_CHECK(matrix.bias.data == nullptr || matrix.bias.size == weights.rows);
  weights.bias = static_cast<const uint16_t*>(matrix.bias.data);
  return weights;
}

// RowsView has no read-only twin. The kernels never write through these.
RowsView weights_of(const void* data, int32_t rows, int32_t width) {
  return {.data = const_cast<void*>(data), .count = rows, .width = width};
}

static_assert(kMaxGraphTokens <= kMaxPortableStepTokens, "a graph has one attention kernel");

class CudaOps final : public Ops {
 public:
  CudaOps(const OpsConfig& config, CudaOptions options, DeviceInfo device)
      : config_(config),
        options_(std::move(options)),
        device_(std::move(device)),
        planner_(config, options_, device_.capability),
        cache_(config, options_.fp8_cache) {}

  // Steps may still be running on the memory that the members are about to free.
  ~CudaOps() override {
    if (stream_) static_cast<void>(synchronise(stream()));
  }

  Status initialise(std::shared_ptr<GpuGroup> group) {
    TAKT_ASSIGN_OR_RETURN(memory_at_start_, query_memory());
    TAKT_ASSIGN_OR_RETURN(stream_, make_stream());
    TAKT_ASSIGN_OR_RETURN(gemm_, make_gemm(options_, device_, stream()));
    TAKT_RETURN_IF_ERROR(weights_.initialise(stream()));
    TAKT_RETURN_IF_ERROR(steps_.initialise(config_, planner_.max_items(), stream()));
    TAKT_RETURN_IF_ERROR(
        attention_.initialise(config_, planner_, device_.multiprocessors, stream()));

    TAKT_ASSIGN_OR_RETURN(sample_scratch_, allocate_device(sample_scratch().bytes(), "sampling"));
    const int64_t bytes = std::ssize(config_.rope_frequencies) * 4;
    TAKT_ASSIGN_OR_RETURN(frequencies_, allocate_device(bytes, "RoPE"));
    TAKT_RETURN_IF_ERROR(
        upload_async(frequencies_.get(), config_.rope_frequencies.data(), bytes, stream()));
    if (config_.shard.ranks > 1)
      TAKT_RETURN_IF_ERROR(collectives_.initialise(std::move(group), config_, stream()));
    return synchronise(stream());
  }

  std::string description() const override {
    return device_.name + " (sm_" + std::to_string(device_.capability) + ", " +
           std::to_string(device_.multiprocessors) + " SMs), " + std::string(gemm_->name()) +
           " GEMM" + (options_.fp8 ? " in FP8" : "") +
           (options_.fp8_cache ? ", KV cache in FP8" : "");
  }

  Result<Matrix> pack(std::span<const Tensor> parts) override {
    TAKT_ASSIGN_OR_RETURN(const GemmWeights* weights, weights_.add(parts, fp8_use()));
    TAKT_RETURN_IF_ERROR(gemm_->reserve(max_rows(), *weights, false));
    return Matrix{.data = weights, .outputs = weights->rows, .inputs = weights->depth};
  }

  Result<Matrix> pack_table(const Tensor& table) override {
    TAKT_ASSIGN_OR_RETURN(const GemmWeights* weights, weights_.add({&table, 1}));
    return Matrix{.data = weights, .outputs = weights->rows, .inputs = weights->depth};
  }

  Result<Matrix> pack_gated(const Tensor& gate, const Tensor& up) override {
    TAKT_ASSIGN_OR_RETURN(const GemmWeights* weights, weights_.add_gated(gate, up, fp8_use()));
    TAKT_RETURN_IF_ERROR(gemm_->reserve(max_rows(), *weights, true));
    return Matrix{.data = weights, .outputs = gate.rows, .inputs = weights->depth};
  }

  Result<Vector> pack_vector(const Tensor& values) override {
    TAKT_CHECK(values.rows == 1);
    TAKT_ASSIGN_OR_RETURN(const GemmWeights* row, weights_.add({&values, 1}));
    return Vector{.data = row->data, .size = row->depth};
  }

  Result<Buffer> allocate(Rows rows, int32_t width, Precision precision) override {
    TAKT_CHECK(width > 0);
    Buffer buffer{.width = width, .rows = rows, .precision = precision};
    TAKT_ASSIGN_OR_RETURN(DeviceMemory memory,
                          allocate_device(all_rows(buffer).bytes(), "activations"));
    buffer.data = buffers_.emplace_back(std::move(memory)).get();
    return buffer;
  }

  int64_t cache_bytes_per_block() const override { return cache_.block_bytes(); }

  Status launch_fault() const override { return fault_; }

  Result<int64_t> default_cache_bytes() override {
    TAKT_ASSIGN_OR_RETURN(const MemoryInfo now, query_memory());
    return cache_budget(memory_at_start_, now, options_.memory_utilization);
  }

  Status allocate_cache(int32_t blocks) override {
    TAKT_RETURN_IF_ERROR(cache_.allocate(blocks));
    return synchronise(stream());  // a fault in loading the weights belongs to set-up
  }

  BlockStore* block_store() override { return &cache_; }

  int depth() const override { return StepQueue::kDepth; }

  void launch(const Step& step, const std::function<void()>& pass) override {
    run_step(step, pass, StepGraphs());
  }

  // After a failure there are no graphs, and steps run all the same.
  Status record(const std::function<void()>& pass) override {
    TAKT_CHECK(cache_.blocks() > 0 && steps_.empty() && fault_.ok());
    planner_.plan({});
    StepGraphs graphs;
    for (const int32_t tokens : graph_sizes(config_.max_tokens)) {
      const StepSize size{.tokens = tokens,
                          .samples = std::min(tokens, config_.max_sequences),
                          .items = planner_.graph_items(tokens)};
      const Status added = graphs.add(size, stream(), [&] {
        enqueue_kernels(size, pass);
        return std::exchange(fault_, {});
      });
      if (!added.ok()) cudaGetLastError();  // or the next launch would report it again
      TAKT_RETURN_IF_ERROR(added);
    }
    graphs_ = std::move(graphs);
    return synchronise(stream());
  }

  void replay(const Step& step, const std::function<void()>& pass) override {
    run_step(step, pass, graphs_);
  }

  Status collect(StepResult& result) override { return steps_.collect(result); }

  void embed(const Matrix& table, const Buffer& residual) override {
    const Extent rows = config_.shard.table_rows(config_.vocabulary_size);
    TAKT_CHECK(table.inputs == residual.width && table.outputs >= rows.count);
    TAKT_CHECK(!weights_of(table).is_fp8());
    if (!has_work(residual)) return;
    const Extent tokens = config_.shard.own_tokens(config_.vocabulary_size);
    RowsView own = weights_of(table).bf16_rows();
    own.data = own.at<uint16_t>(tokens.first - rows.first, 0);
    own.count = tokens.count;
    note(check(gather_rows(own, step_.tokens, step_rows(residual), stream(), tokens.first),
               "the embedding kernel"));
  }

  void add_norm(const Buffer* delta, const Buffer& residual, const Vector& weight,
                const Buffer& out) override {
    TAKT_CHECK(weight.size == residual.width && out.width == residual.width);
    TAKT_CHECK(delta == nullptr || delta->width == residual.width);
    if (!has_work(out)) return;
    const AddNormArguments arguments{.delta = delta != nullptr ? step_rows(*delta) : RowsView{},
                                     .residual = step_rows(residual),
                                     .weight = weights_of(weight.data, 1, weight.size),
                                     .out = step_rows(out),
                                     .epsilon = config_.norm_epsilon};
    note(gemm_->add_norm(arguments));
  }

  void linear(const Buffer& in, const Matrix& weights, const Buffer& out) override {
    check_product(in, weights, out);
    if (!has_work(out)) return;
    note(gemm_->linear(step_rows(in), weights_of(weights), step_rows(out)));
  }

  void gated_linear(const Buffer& in, const Matrix& weights, const Buffer& out) override {
    check_product(in, weights, out);
    TAKT_CHECK(out.precision == Precision::kWorking);
    if (!has_work(out)) return;
    note(gemm_->gated_linear(step_rows(in), weights_of(weights), step_rows(out)));
  }

  void rotate_and_store(const Buffer& qkv, int32_t layer, const HeadNorms& norms) override {
    check_heads(qkv, config_.heads + (2 * config_.kv_heads));
    for (const Vector& norm : {norms.query, norms.key}) {
      TAKT_CHECK(norm.data == nullptr || norm.size == config_.head_size);
    }
    if (!has_work(qkv)) return;
    gemm_->forget_norm();
    const RotateArguments arguments{.qkv = step_rows(qkv),
                                    .cache = cache_.layer(layer),
                                    .heads = config_.heads,
                                    .scale = config_.rope_scale,
                                    .frequencies = as<float>(frequencies_),
                                    .positions = step_.positions,
                                    .slots = step_.slots,
                                    .query_norm = static_cast<const uint16_t*>(norms.query.data),
                                    .key_norm = static_cast<const uint16_t*>(norms.key.data),
                                    .epsilon = config_.norm_epsilon};
    note(check(cuda::rotate_and_store(arguments, stream()), "the RoPE kernel"));
  }

  void attend(const Buffer& qkv, int32_t layer, const Buffer& out) override {
    check_heads(qkv, config_.heads + (2 * config_.kv_heads));
    check_heads(out, config_.heads);
    if (!has_work(out)) return;
    gemm_->forget_norm();
    note(attention_.attend(step_rows(qkv), cache_.layer(layer), step_, step_rows(out)));
  }

  void select_samples(const Buffer& in, const Buffer& out) override {
    TAKT_CHECK(in.rows == Rows::kTokens && out.rows == Rows::kSamples && in.width == out.width);
    if (!has_work(out)) return;
    gemm_->forget_norm();
    note(check(gather_rows(step_rows(in), step_.sample_rows, step_rows(out), stream()),
               "the kernel that selects samples"));
  }

  void sample(const Buffer& logits) override {
    TAKT_CHECK(logits.rows == Rows::kSamples && logits.precision == Precision::kFull);
    TAKT_CHECK(logits.width == config_.vocabulary_size);
    if (!has_work(logits)) return;
    const SampleArguments arguments{.logits = step_rows(logits),
                                    .scratch = sample_scratch(),
                                    .samples = step_.samples,
                                    .segments = step_.segments,
                                    .blocks = step_.blocks,
                                    .biases = step_.biases,
                                    .slot_tokens = cache_.slot_tokens(),
                                    .block_shift = cache_.block_shift(),
                                    .results = step_.results};
    note(check(cuda::sample(arguments, stream()), "the sampling kernel"));
  }

  void all_reduce(const Buffer& buffer) override {
    if (has_work(buffer)) note(collectives_.all_reduce(step_rows(buffer)));
  }

  void all_gather(const Buffer& part, const Buffer& whole) override {
    if (has_work(whole)) note(collectives_.all_gather(step_rows(part), step_rows(whole)));
  }

  Status read(const Buffer& buffer, std::span<float> values) override {
    TAKT_CHECK(steps_.empty());
    return read_rows(all_rows(buffer), values, stream());
  }

  Status write(const Buffer& buffer, std::span<const float> values) override {
    TAKT_CHECK(steps_.empty());
    gemm_->forget_norm();
    return write_rows(all_rows(buffer), values, stream());
  }

 private:
  cudaStream_t stream() const { return stream_.get(); }
  int32_t max_rows() const { return std::max(config_.max_tokens, config_.max_sequences); }

  Fp8Use fp8_use() const {
    if (options_.fp8) return Fp8Use::kAlways;
    return gemm_->takes_fp8() ? Fp8Use::kAsStored : Fp8Use::kNever;
  }

  void run_step(const Step& step, const std::function<void()>& pass, const StepGraphs& graphs) {
    check_step(step, config_, cache_.blocks());
    const std::span<const AttentionItem> items = planner_.plan(step.segments);
    const StepSize size{.tokens = static_cast<int32_t>(step.tokens.size()),
                        .samples = static_cast<int32_t>(step.samples.size()),
                        .items = static_cast<int32_t>(items.size())};
    const StepGraphs::Graph* graph = graphs.find(size);
    note(steps_.begin(step, items, graph != nullptr ? graph->size : size));
    if (fault_.ok() && graph != nullptr) {
      note(check(cudaGraphLaunch(graph->executable.get(), stream()), "cudaGraphLaunch"));
    } else if (fault_.ok()) {
      enqueue_kernels(size, pass);
    }
    steps_.end(fault_);
  }

  void enqueue_kernels(const StepSize& size, const std::function<void()>& pass) {
    step_ = steps_.layout(size);
    record_step_tokens();
    pass();
  }

  void record_step_tokens() {
    if (step_.token_count == 0) return;
    const RecordTokensArguments arguments{.count = step_.token_count,
                                          .tokens = step_.tokens,
                                          .slots = step_.slots,
                                          .previous = step_.results,
                                          .slot_tokens = cache_.slot_tokens()};
    note(check(record_tokens(arguments, stream()), "the kernel that records tokens"));
  }

  // Keeps the first fault. Nothing is launched after it.
  void note(const Status& status) {
    if (fault_.ok() && !status.ok()) fault_ = status;
  }

  bool has_work(const Buffer& buffer) const { return fault_.ok() && step_rows(buffer).count > 0; }

  static void check_product(const Buffer& in, const Matrix& weights, const Buffer& out) {
    TAKT_CHECK(in.precision == Precision::kWorking && in.rows == out.rows);
    TAKT_CHECK(in.width == weights.inputs && out.width == weights.outputs);
  }

  void check_heads(const Buffer& buffer, int32_t heads) const {
    TAKT_CHECK(buffer.rows == Rows::kTokens && buffer.precision == Precision::kWorking);
    TAKT_CHECK(buffer.width == heads * config_.head_size);
  }

  RowsView all_rows(const Buffer& buffer) const {
    return {.data = buffer.data,
            .count = buffer.rows == Rows::kTokens ? config_.max_tokens : config_.max_sequences,
            .width = buffer.width,
            .is_float = buffer.precision == Precision::kFull};
  }

  RowsView step_rows(const Buffer& buffer) const {
    RowsView view = all_rows(buffer);
    view.count = buffer.rows == Rows::kTokens ? step_.token_count : step_.sample_count;
    return view;
  }

  // A sampling block fills a multiprocessor, so more rows than those would never be in use.
  RowsView sample_scratch() const {
    return {.data = sample_scratch_.get(),
            .count = std::min(config_.max_sequences, device_.multiprocessors),
            .width = config_.vocabulary_size,
            .is_float = true};
  }

  OpsConfig config_;
  CudaOptions options_;
  DeviceInfo device_;
  MemoryInfo memory_at_start_;
  StreamHandle stream_;
  Collectives collectives_;  // before the graphs, so that the communicators outlive them
  std::unique_ptr<Gemm> gemm_;
  WeightStore weights_;
  AttentionPlanner planner_;
  AttentionKernels attention_;
  StepQueue steps_;
  StepGraphs graphs_;

  std::vector<DeviceMemory> buffers_;
  DeviceMemory frequencies_;
  DeviceMemory sample_scratch_;
  KvPool cache_;

  DeviceStep step_;  // the one being launched
  Status fault_;
};

}  // namespace
}  // namespace cuda

Result<std::string> find_cuda_device() {
  TAKT_ASSIGN_OR_RETURN(const cuda::DeviceInfo device, cuda::query_device());
  return device.name;
}

Result<std::unique_ptr<Ops>> make_cuda_ops(const OpsConfig& config, const CudaOptions& options,
                                           std::shared_ptr<GpuGroup> group) {
  const bool is_share = options.memory_utilization > 0 && options.memory_utilization <= 1;
  if (!is_share) return invalid_argument("gpu-memory-utilization must be above 0 and at most 1");
  TAKT_RETURN_IF_ERROR(cuda::check_config(config));
  TAKT_ASSIGN_OR_RETURN(cuda::DeviceInfo device, cuda::query_device(config.shard.rank));
  if (group) TAKT_RETURN_IF_ERROR(cuda::check(cudaSetDevice(config.shard.rank), "cudaSetDevice"));
  if (options.fp8_cache && device.capability < 90) {
    return invalid_argument("kv-cache-dtype: fp8 needs a GPU of sm_90 or later, and " +
                            device.name + " is sm_" + std::to_string(device.capability));
  }
  auto ops = std::make_unique<cuda::CudaOps>(config, options, std::move(device));
  TAKT_RETURN_IF_ERROR(ops->initialise(std::move(group)));
  return ops;
}

}  // namespace takt

#include "src/backend/cuda/probe.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <memory>
#include <numeric>

#include "kernels/cuda/rows.h"
#include "src/backend/cuda/device.h"
#include "takt/model/checkpoint.h"

namespace takt::cuda {
namespace {

constexpr int32_t kRandomRows = 2039;
constexpr int64_t kColdBytes = int64_t{200} << 20;  // four times an H100's L2
constexpr int32_t kLaunches = 32;
constexpr int32_t kTrials = 3;
constexpr int32_t kFillTokens = 2048;

// Two bf16 results differ by a step of 2^-7 at most, and attention also rounds its weights.
constexpr double kElementTolerance = 0.05;
// e4m3 is out by 2.7% on average in each operand, and SwiGLU multiplies two products.
constexpr double kFp8RowTolerance = 0.15;

int32_t copies_to_stay_cold(int64_t bytes) {
  return static_cast<int32_t>(std::min<int64_t>(divide_up(kColdBytes, bytes), kLaunches));
}

// A back end, and a buffer that it fills with random rows of unit size.
class Bench {
 public:
  Status initialise(const CudaOptions& options, const ProbeShapes& shapes, OpsConfig config,
                    int32_t width) {
    TAKT_ASSIGN_OR_RETURN(const DeviceInfo device, query_device());
    is_timed_ = !device.is_emulated();
    config.layers = is_timed_ ? config.layers : 1;
    config.heads = shapes.heads;
    config.kv_heads = shapes.kv_heads;
    config.head_size = shapes.head_size;
    config.vocabulary_size = kRandomRows;
    config.norm_epsilon = 1e-9F;
    config.rope_frequencies.assign(shapes.head_size / 2,
                                   0);  // a key then depends on its token alone
    config.block_size = shapes.block_size;
    config_ = config;
    TAKT_ASSIGN_OR_RETURN(ops_, make_cuda_ops(config, options));
    TAKT_ASSIGN_OR_RETURN(const Tensor rows, random("rows", kRandomRows, width));
    TAKT_ASSIGN_OR_RETURN(table_, ops_->pack_table(rows));
    TAKT_ASSIGN_OR_RETURN(const Tensor ones, weights_->vector("norm.weight", width));
    TAKT_ASSIGN_OR_RETURN(gain_, ops_->pack_vector(ones));
    TAKT_ASSIGN_OR_RETURN(embedded_, ops_->allocate(Rows::kTokens, width, Precision::kFull));
    TAKT_ASSIGN_OR_RETURN(in_, ops_->allocate(Rows::kTokens, width, Precision::kWorking));
    return {};
  }

  Ops& ops() { return *ops_; }
  const OpsConfig& config() const { return config_; }
  const Buffer& in() const { return in_; }
  bool is_timed() const { return is_timed_; }

  Result<Tensor> random(const std::string& name, int32_t rows, int32_t columns) {
    return weights_->matrix(name, rows, columns);
  }

  // The sequences take the blocks in turn, so that no two pages of one are neighbours.
  void add_segment(Step& step, int32_t sequence, int32_t sequences, int32_t position,
                   int32_t tokens) {
    const int32_t blocks = divide_up(position + tokens, config_.block_size);
    step.segments.push_back({.position = position,
                             .token_begin = static_cast<int32_t>(step.tokens.size()),
                             .token_count = tokens,
                             .block_begin = static_cast<int32_t>(step.blocks.size()),
                             .block_count = blocks});
    for (int32_t i = 0; i < blocks; ++i) step.blocks.push_back((i * sequences) + sequence);
    for (int32_t i = 0; i < tokens; ++i) {
      step.tokens.push_back(static_cast<TokenId>(mix_bits(++drawn_) % kRandomRows));
    }
  }

  void fill_input() {
    ops_->embed(table_, embedded_);
    ops_->add_norm(nullptr, embedded_, gain_, in_);
  }

  // Returns the seconds that it took.
  Result<double> run(const Step& step, const std::function<void()>& pass) {
    const TimePoint start = Clock::now();
    ops_->launch(step, pass);
    StepResult result;
    TAKT_RETURN_IF_ERROR(ops_->collect(result));
    return to_seconds(result.finished_at - start);
  }

  // `op` is given the launch's number. The values are those of the last launch, so they also show
  // launches that collide in their scratch memory.
  Result<Measurement> measure(const Step& step, const Buffer& out,
                              const std::function<void(int32_t)>& op) {
    Measurement measured{.values = std::vector<float>(step.tokens.size() * out.width),
                         .width = out.width};
    TAKT_RETURN_IF_ERROR(run(step, [&] { op(0); }).status());
    if (is_timed_) {
      TAKT_ASSIGN_OR_RETURN(const double empty, least_time(step, [] {}));
      const auto repeat = [&] {
        for (int32_t launch = 0; launch < kLaunches; ++launch) op(launch);
      };
      TAKT_ASSIGN_OR_RETURN(const double full, least_time(step, repeat));
      measured.seconds = (full - empty) / kLaunches;
    }
    TAKT_RETURN_IF_ERROR(ops_->read(out, measured.values));
    return measured;
  }

 private:
  Result<double> least_time(const Step& step, const std::function<void()>& pass) {
    double least = std::numeric_limits<double>::infinity();
    for (int32_t trial = 0; trial < kTrials; ++trial) {
      TAKT_ASSIGN_OR_RETURN(const double seconds, run(step, pass));
      least = std::min(least, seconds);
    }
    return least;
  }

  std::unique_ptr<Checkpoint> weights_ = dummy_checkpoint();
  OpsConfig config_;
  std::unique_ptr<Ops> ops_;
  Matrix table_;
  Vector gain_;
  Buffer embedded_;
  Buffer in_;
  uint64_t drawn_ = 0;
  bool is_timed_ = false;
};

// Without the top bit of its exponent, no code is NaN and none is above 1.875.
Tensor random_fp8(uint64_t seed, int32_t rows, int32_t columns) {
  constexpr int32_t kBlock = 128;
  const auto words =
      std::make_shared<std::vector<uint64_t>>(divide_up<int64_t>(int64_t{rows} * columns, 8));
  const auto draw = [&] { return mix_bits(seed += kGoldenGamma); };
  for (uint64_t& word : *words) word = draw() & 0xbfbfbfbfbfbfbfbf;
  TensorScales scales{
      .block_rows = kBlock, .block_columns = kBlock, .blocks_across = divide_up(columns, kBlock)};
  scales.values.resize(static_cast<size_t>(divide_up(rows, kBlock)) * scales.blocks_across);
  for (float& scale : scales.values) scale = static_cast<float>(1 + (draw() % 8)) / 128;
  return {.type = DataType::kFp8,
          .rows = rows,
          .columns = columns,
          .data = {words, reinterpret_cast<const std::byte*>(words->data())},
          .scales = std::make_shared<TensorScales>(std::move(scales))};
}

Result<Tensor> random_part(Bench& bench, const ProbeMatrix& matrix, uint64_t part) {
  if (matrix.is_stored_in_fp8) return random_fp8(part, matrix.outputs, matrix.inputs);
  return bench.random("part " + std::to_string(part), matrix.outputs, matrix.inputs);
}

Result<Matrix> pack(Bench& bench, const ProbeMatrix& matrix) {
  TAKT_ASSIGN_OR_RETURN(const Tensor first, random_part(bench, matrix, 1));
  if (matrix.kind == ProbeMatrix::Kind::kHead) return bench.ops().pack_table(first);
  if (matrix.kind == ProbeMatrix::Kind::kLinear) return bench.ops().pack({&first, 1});
  TAKT_ASSIGN_OR_RETURN(const Tensor second, random_part(bench, matrix, 2));
  return bench.ops().pack_gated(first, second);
}

double row_disagreement(std::span<const float> found, std::span<const float> reference,
                        bool is_fp8) {
  double squares = 0;
  double error_squares = 0;
  for (size_t i = 0; i < found.size(); ++i) {
    const double error = double{found[i]} - reference[i];
    squares += double{reference[i]} * reference[i];
    error_squares += error * error;
  }
  if (!std::isfinite(error_squares) || squares == 0) return std::numeric_limits<double>::infinity();
  if (is_fp8) return std::sqrt(error_squares / squares) / kFp8RowTolerance;
  const double typical = std::sqrt(squares / static_cast<double>(found.size()));
  double worst = 0;
  for (size_t i = 0; i < found.size(); ++i) {
    worst = std::max(worst, std::abs(found[i] - reference[i]) / (std::abs(reference[i]) + typical));
  }
  return worst / kElementTolerance;
}

// One token's attention in double precision. `rows` has each token id's queries, keys and values.
std::vector<float> attend_on_host(const OpsConfig& config, std::span<const float> rows,
                                  std::span<const TokenId> context) {
  const auto size = static_cast<size_t>(config.head_size);
  const auto head_of = [&](TokenId token, int32_t head) {
    const size_t heads = config.heads + (2 * config.kv_heads);
    return rows.subspan(((token * heads) + head) * size, size);
  };
  std::vector<float> out;
  for (int32_t head = 0; head < config.heads; ++head) {
    const std::span<const float> query = head_of(context.back(), head);
    const int32_t key_head = config.heads + (head / (config.heads / config.kv_heads));
    std::vector<double> sums(size);
    double total = 0;
    for (const TokenId token : context) {
      const double score =
          std::inner_product(query.begin(), query.end(), head_of(token, key_head).begin(), 0.0);
      const double weight = std::exp(score / std::sqrt(config.head_size));
      const std::span<const float> value = head_of(token, key_head + config.kv_heads);
      for (size_t i = 0; i < size; ++i) sums[i] += weight * value[i];
      total += weight;
    }
    for (const double sum : sums) out.push_back(static_cast<float>(sum / total));
  }
  return out;
}

// A batch whose sequences are all the same length.
class AttentionBench {
 public:
  explicit AttentionBench(const AttentionCase& batch) : batch_(batch), contexts_(batch.sequences) {}

  Status initialise(const CudaOptions& options, const ProbeShapes& shapes) {
    const int64_t cache_bytes =
        int64_t{4} * batch_.sequences * batch_.context * shapes.kv_heads * shapes.head_size;
    const int32_t blocks = divide_up(batch_.context, shapes.block_size);
    TAKT_RETURN_IF_ERROR(
        bench_.initialise(options, shapes,
                          {.layers = copies_to_stay_cold(cache_bytes),
                           .max_tokens = std::max(batch_.sequences * batch_.tokens, kFillTokens),
                           .max_sequences = batch_.sequences,
                           .max_positions = std::max(blocks * shapes.block_size, kRandomRows)},
                          (shapes.heads + (2 * shapes.kv_heads)) * shapes.head_size));
    TAKT_ASSIGN_OR_RETURN(
        out_, ops().allocate(Rows::kTokens, shapes.heads * shapes.head_size, Precision::kWorking));
    TAKT_RETURN_IF_ERROR(ops().allocate_cache(
        std::max(batch_.sequences * blocks, divide_up(kRandomRows, shapes.block_size))));
    TAKT_RETURN_IF_ERROR(read_every_token());
    return poison_last_blocks(blocks);
  }

  Result<Measurement> measure(bool is_fp8) {
    const int32_t cached = batch_.context - batch_.tokens;
    Step step;
    for (int32_t sequence = 0; sequence < batch_.sequences; ++sequence) {
      for (int32_t position = 0; position < cached; position += kFillTokens) {
        Step chunk;
        extend(chunk, sequence, std::min(kFillTokens, cached - position));
        TAKT_RETURN_IF_ERROR(store_random(chunk));
      }
      extend(step, sequence, batch_.tokens);
    }
    TAKT_RETURN_IF_ERROR(store_random(step));
    const auto attend = [&](int32_t launch) {
      ops().attend(bench_.in(), launch % bench_.config().layers, out_);
    };
    TAKT_ASSIGN_OR_RETURN(Measurement measured, bench_.measure(step, out_, attend));
    for (const int32_t sequence : {0, batch_.sequences - 1}) {
      const auto width = static_cast<size_t>(out_.width);
      const auto row = static_cast<size_t>(((sequence + 1) * batch_.tokens) - 1);
      const double error =
          row_disagreement(std::span(measured.values).subspan(row * width, width),
                           attend_on_host(bench_.config(), rows_, contexts_[sequence]), is_fp8);
      measured.host_disagreement = std::max(measured.host_disagreement, error);
    }
    return measured;
  }

 private:
  Ops& ops() { return bench_.ops(); }

  Status read_every_token() {
    static_assert(kRandomRows <= kFillTokens);
    Step step;
    bench_.add_segment(step, 0, 1, 0, kRandomRows);
    std::iota(step.tokens.begin(), step.tokens.end(), 0);
    TAKT_RETURN_IF_ERROR(bench_.run(step, [&] { bench_.fill_input(); }).status());
    rows_.resize(step.tokens.size() * bench_.in().width);
    return ops().read(bench_.in(), rows_);
  }

  // Fresh memory is mostly zeros, which would hide a read past the end of a sequence.
  Status poison_last_blocks(int32_t blocks) {
    const int32_t size = bench_.config().block_size;
    const std::vector nans(static_cast<size_t>(size) * bench_.in().width,
                           std::numeric_limits<float>::quiet_NaN());
    TAKT_RETURN_IF_ERROR(ops().write(bench_.in(), nans));
    for (int32_t sequence = 0; sequence < batch_.sequences; ++sequence) {
      Step step;
      bench_.add_segment(step, sequence, batch_.sequences, (blocks - 1) * size, size);
      TAKT_RETURN_IF_ERROR(bench_.run(step, [&] { store_in_every_layer(); }).status());
    }
    return {};
  }

  void extend(Step& step, int32_t sequence, int32_t tokens) {
    std::vector<TokenId>& context = contexts_[sequence];
    bench_.add_segment(step, sequence, batch_.sequences, static_cast<int32_t>(context.size()),
                       tokens);
    context.insert(context.end(), step.tokens.end() - tokens, step.tokens.end());
  }

  Status store_random(const Step& step) {
    const auto pass = [&] {
      bench_.fill_input();
      store_in_every_layer();
    };
    return bench_.run(step, pass).status();
  }

  void store_in_every_layer() {
    for (int32_t layer = 0; layer < bench_.config().layers; ++layer) {
      ops().rotate_and_store(bench_.in(), layer, {});
    }
  }

  AttentionCase batch_;
  Bench bench_;
  Buffer out_;
  std::vector<float> rows_;
  std::vector<std::vector<TokenId>> contexts_;
};

}  // namespace

ProbeShapes probe_shapes(const ModelConfig& model, int32_t block_size) {
  return {.layers = model.layers,
          .hidden = model.hidden_size,
          .intermediate = model.intermediate_size,
          .heads = model.heads,
          .kv_heads = model.kv_heads,
          .head_size = model.head_size,
          .vocabulary = model.vocabulary_size,
          .block_size = block_size};
}

int32_t ProbeMatrix::cold_copies() const {
  return copies_to_stay_cold(int64_t{2} * weight_rows() * inputs);
}

std::vector<ProbeMatrix> probe_matrices(const ProbeShapes& shapes) {
  using enum ProbeMatrix::Kind;
  const int32_t queries = shapes.heads * shapes.head_size;
  return {{"qkv", kLinear, queries + (2 * shapes.kv_heads * shapes.head_size), shapes.hidden},
          {"attention_out", kLinear, shapes.hidden, queries},
          {"gate_up", kGated, shapes.intermediate, shapes.hidden},
          {"down", kLinear, shapes.hidden, shapes.intermediate},
          {"head", kHead, shapes.vocabulary, shapes.hidden}};
}

Result<std::vector<Measurement>> probe_gemm(const CudaOptions& options, const ProbeShapes& shapes,
                                            const ProbeMatrix& matrix,
                                            std::span<const int32_t> tokens) {
  const int32_t most = std::ranges::max(tokens);
  Bench bench;
  TAKT_RETURN_IF_ERROR(bench.initialise(
      options, shapes, {.layers = 1, .max_tokens = most, .max_sequences = 1, .max_positions = most},
      matrix.inputs));
  Ops& ops = bench.ops();
  std::vector<Matrix> copies(bench.is_timed() ? matrix.cold_copies() : 1);
  for (Matrix& copy : copies) {
    TAKT_ASSIGN_OR_RETURN(copy, pack(bench, matrix));
  }
  const bool is_head = matrix.kind == ProbeMatrix::Kind::kHead;
  TAKT_ASSIGN_OR_RETURN(const Buffer out,
                        ops.allocate(Rows::kTokens, matrix.outputs,
                                     is_head ? Precision::kFull : Precision::kWorking));
  TAKT_RETURN_IF_ERROR(ops.allocate_cache(divide_up(most, shapes.block_size)));

  const auto product = matrix.kind == ProbeMatrix::Kind::kGated ? &Ops::gated_linear : &Ops::linear;
  const auto multiply = [&](int32_t launch) {
    (ops.*product)(bench.in(), copies[launch % copies.size()], out);
  };
  std::vector<Measurement> measurements;
  for (const int32_t count : tokens) {
    Step step;
    bench.add_segment(step, 0, 1, 0, count);
    TAKT_RETURN_IF_ERROR(bench.run(step, [&] { bench.fill_input(); }).status());
    TAKT_ASSIGN_OR_RETURN(measurements.emplace_back(), bench.measure(step, out, multiply));
  }
  return measurements;
}

Result<std::vector<Measurement>> probe_attention(const CudaOptions& options,
                                                 const ProbeShapes& shapes,
                                                 std::span<const AttentionCase> cases) {
  std::vector<Measurement> measurements;
  for (const AttentionCase& batch : cases) {
    AttentionBench bench(batch);
    TAKT_RETURN_IF_ERROR(bench.initialise(options, shapes));
    TAKT_ASSIGN_OR_RETURN(measurements.emplace_back(), bench.measure(options.fp8_cache));
  }
  return measurements;
}

double disagreement(const Measurement& found, const Measurement& reference, bool is_fp8) {
  TAKT_CHECK(found.values.size() == reference.values.size() && found.width == reference.width);
  const auto width = static_cast<size_t>(found.width);
  double worst = 0;
  for (size_t first = 0; first < found.values.size(); first += width) {
    worst = std::max(worst, row_disagreement({&found.values[first], width},
                                             {&reference.values[first], width}, is_fp8));
  }
  return worst;
}

double greedy_shortfall(std::span<const float> logits, TokenId token) {
  const double mean =
      std::accumulate(logits.begin(), logits.end(), 0.0) / static_cast<double>(logits.size());
  if (!std::isfinite(mean)) return std::numeric_limits<double>::infinity();
  const double largest = std::ranges::max(logits);
  return logits[token] == largest ? 0 : (largest - logits[token]) / (largest - mean);
}

}  // namespace takt::cuda

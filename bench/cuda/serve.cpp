#include <algorithm>
#include <latch>
#include <numeric>
#include <set>

#include "bench/cuda/bench.h"
#include "kernels/cuda/rows.h"
#include "takt/engine/engine.h"
#include "takt/model/model.h"

namespace takt::cuda {
namespace {

constexpr int32_t kMaxStepTokens = 8192;

struct Load {
  int32_t streams;
  int32_t prompt;
  int32_t tokens;
};

// Rounding reorders close logits. 32 layers of random weights amplify it to an estimated 4% of the
// logits' spread, or 40% in FP8, which makes for shortfalls of up to 0.04 and 0.4.
constexpr double kMaxShortfall = 0.15;
constexpr double kMaxFp8Shortfall = 0.6;

// Notes each stream's tokens, and when they were drawn.
class Listener : public EngineListener {
 public:
  explicit Listener(int32_t streams) : tokens(streams), times(streams), released(streams) {}

  void on_events(std::vector<Event> events) override {
    for (const Event& event : events) {
      if (const auto* generated = std::get_if<Generated>(&event.what)) {
        tokens[event.request].push_back(generated->token);
        times[event.request].push_back(event.at);
      }
      if (const auto* aborted = std::get_if<Aborted>(&event.what)) failure = aborted->status;
      if (std::holds_alternative<Released>(event.what)) released.count_down();
    }
  }
  void on_step(const StepRecord& /*step*/) override {}
  void on_fault(const Status& fault) override { failure = fault; }

  std::vector<std::vector<TokenId>> tokens;
  std::vector<std::vector<TimePoint>> times;
  std::latch released;
  Status failure;
};

struct Outcome {
  double first_token = 0;
  std::optional<double> median_gap;
  std::vector<std::vector<TokenId>> answers;
};

std::vector<TokenId> prompt_of(int32_t stream, int32_t length, int32_t vocabulary) {
  std::vector<TokenId> prompt(length);
  for (int32_t i = 0; i < length; ++i) {
    prompt[i] = static_cast<TokenId>(mix_bits((stream << 16) + i) % vocabulary);
  }
  return prompt;
}

Result<Outcome> run(Model& model, const EngineConfig& config, int32_t vocabulary,
                    const Load& load) {
  std::vector<Request> requests(load.streams);
  for (int32_t id = 0; id < load.streams; ++id) {
    requests[id].id = static_cast<RequestId>(id);
    requests[id].prompt = prompt_of(id, load.prompt, vocabulary);
    requests[id].max_tokens = load.tokens;
    requests[id].sampling.temperature = 0;
  }
  const TimePoint start = Clock::now();
  for (Request& request : requests) request.arrived_at = request.queued_at = start;
  Listener listener(load.streams);
  {
    Engine engine(config, model, listener);
    TAKT_RETURN_IF_ERROR(engine.submit(std::move(requests)));
    listener.released.wait();
  }
  TAKT_RETURN_IF_ERROR(listener.failure);
  std::vector<double> gaps;
  for (const std::vector<TimePoint>& times : listener.times) {
    if (std::ssize(times) != load.tokens) return internal_error("a stream lost tokens");
    for (size_t i = 1; i < times.size(); ++i) gaps.push_back(to_seconds(times[i] - times[i - 1]));
  }
  std::ranges::sort(gaps);
  Outcome outcome{.first_token = to_seconds(listener.times[0][0] - start),
                  .answers = std::move(listener.tokens)};
  if (!gaps.empty()) outcome.median_gap = gaps[gaps.size() / 2];
  return outcome;
}

// Random weights, which are the same for any options.
struct LoadedModel {
  Status load(const ModelConfig& config, const OpsConfig& sizes, const CudaOptions& options,
              int32_t blocks) {
    TAKT_ASSIGN_OR_RETURN(ops, make_cuda_ops(sizes, options));
    TAKT_ASSIGN_OR_RETURN(model, Model::load(config, *dummy_checkpoint(), *ops, {}));
    return ops->allocate_cache(blocks);
  }

  std::unique_ptr<Ops> ops;
  std::unique_ptr<Model> model;
};

// Reads an answer back in one step, with no graph and no other step in flight, on cuBLAS and the
// portable attention. FP8 keeps its own GEMM, so that both sides round their operands alike.
class Reference {
 public:
  Status load(const Workload& workload, OpsConfig sizes, bool is_fp8) {
    sizes.max_tokens = sizes.max_positions;
    sizes.max_sequences = workload.decode_tokens;
    sizes_ = sizes;
    const CudaOptions options{.gemm = is_fp8 ? GemmChoice::kTakt : GemmChoice::kCublas,
                              .fp8 = is_fp8,
                              .portable_attention = true};
    return loaded_.load(workload.model, sizes, options, blocks());
  }

  // The largest greedy_shortfall() among the answer's tokens.
  Result<double> shortfall(std::vector<TokenId> prompt, std::span<const TokenId> answer) const {
    const auto prompt_length = static_cast<int32_t>(prompt.size());
    Step step{.tokens = std::move(prompt), .blocks = std::vector<BlockId>(blocks())};
    step.tokens.insert(step.tokens.end(), answer.begin(), answer.end() - 1);
    std::iota(step.blocks.begin(), step.blocks.end(), 0);
    const auto length = static_cast<int32_t>(step.tokens.size());
    step.segments.push_back({.token_count = length, .block_count = blocks()});
    for (int32_t position = prompt_length; position <= length; ++position) {
      step.samples.push_back({.row = position - 1, .position = position});
    }
    TAKT_ASSIGN_OR_RETURN(const std::vector<float> logits, loaded_.model->logits(step));
    const auto width = static_cast<size_t>(sizes_.vocabulary_size);
    double worst = 0;
    for (size_t i = 0; i < answer.size(); ++i) {
      worst = std::max(worst, greedy_shortfall({&logits[i * width], width}, answer[i]));
    }
    return worst;
  }

 private:
  int32_t blocks() const { return divide_up(sizes_.max_positions, sizes_.block_size); }

  OpsConfig sizes_;
  LoadedModel loaded_;
};

std::vector<Load> loads_of(const Workload& workload) {
  std::vector<Load> loads;
  loads.reserve(workload.streams.size() + workload.prompts.size());
  for (const int32_t streams : workload.streams) {
    loads.push_back({streams, workload.decode_context, workload.decode_tokens});
  }
  for (const int32_t prompt : workload.prompts) loads.push_back({1, prompt, 1});
  return loads;
}

// Prints the load's row. Returns the shortfall of its first and last streams.
Result<double> measure(const Workload& workload, const Load& load, Model& model,
                       const EngineConfig& config, const Reference& reference) {
  const int32_t vocabulary = workload.model.vocabulary_size;
  // The first use of a kernel loads it.
  const Load warm_up{load.streams, load.prompt, 1};
  TAKT_RETURN_IF_ERROR(run(model, config, vocabulary, warm_up).status());
  TAKT_ASSIGN_OR_RETURN(const Outcome outcome, run(model, config, vocabulary, load));
  double worst = 0;
  for (const int32_t stream : std::set{0, load.streams - 1}) {
    TAKT_ASSIGN_OR_RETURN(
        const double shortfall,
        reference.shortfall(prompt_of(stream, load.prompt, vocabulary), outcome.answers[stream]));
    worst = std::max(worst, shortfall);
  }
  const auto timed = [&](std::optional<double> seconds) {
    return workload.device.is_emulated() ? std::nullopt : seconds;
  };
  Row()
      .number("streams", load.streams)
      .number("prompt_tokens", load.prompt)
      .number("output_tokens", load.tokens)
      .number("shortfall", worst)
      .number("first_token_seconds", timed(outcome.first_token))
      .number("median_gap_seconds", timed(outcome.median_gap))
      .print();
  return worst;
}

}  // namespace

Status serve_model(const Workload& workload, const CudaOptions& options) {
  const int32_t decode_length = workload.decode_context + workload.decode_tokens;
  OpsConfig sizes = ops_config(workload.model);
  sizes.block_size = workload.shapes.block_size;
  sizes.max_sequences = workload.streams.back();
  sizes.max_positions = std::max(workload.prompts.back() + 1, decode_length);
  const int32_t blocks = (sizes.max_sequences * divide_up(decode_length, sizes.block_size)) +
                         divide_up(sizes.max_positions, sizes.block_size);
  sizes.max_tokens = std::min(kMaxStepTokens, blocks * sizes.block_size);

  LoadedModel served;
  TAKT_RETURN_IF_ERROR(served.load(workload.model, sizes, options, blocks));
  TAKT_RETURN_IF_ERROR(served.model->record_pass());
  Reference reference;
  TAKT_RETURN_IF_ERROR(reference.load(workload, sizes, options.fp8));
  const EngineConfig config{.scheduler = {.num_blocks = blocks,
                                          .block_size = sizes.block_size,
                                          .max_num_seqs = sizes.max_sequences,
                                          .max_num_batched_tokens = sizes.max_tokens,
                                          .enable_prefix_caching = false},
                            .max_num_waiting_reqs = sizes.max_sequences,
                            .max_num_waiting_tokens = int64_t{blocks} * sizes.block_size};

  double worst = 0;
  for (const Load& load : loads_of(workload)) {
    TAKT_ASSIGN_OR_RETURN(const double shortfall,
                          measure(workload, load, *served.model, config, reference));
    worst = std::max(worst, shortfall);
  }
  if (worst <= (options.fp8 ? kMaxFp8Shortfall : kMaxShortfall)) return {};
  return internal_error("a served token is not the reference's: its shortfall is " +
                        std::to_string(worst));
}

}  // namespace takt::cuda

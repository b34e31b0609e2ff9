// Prints the CPU back end's rates as shares of what the machine can do. See docs/cpu.md.

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <numeric>
#include <string>
#include <string_view>

#include "bench/probes.h"
#include "takt/backend/cpu/arena.h"
#include "takt/backend/cpu/cpu_ops.h"
#include "takt/backend/cpu/host_limits.h"
#include "takt/hub/hub.h"
#include "takt/model/model.h"

namespace takt {
namespace {

constexpr const char* kUsage = "usage: cpu_bench [MODEL] [--threads N] [--rounds N]";
constexpr int kBlockSize = 16;
constexpr int kPromptTokens = 512;
constexpr int kMaxPositions = 576;
constexpr int kBlocksPerStream = kMaxPositions / kBlockSize;
constexpr int kMaxStreams = 16;

struct Options {
  std::string model = "HuggingFaceTB/SmolLM2-135M-Instruct";
  int threads = 0;
  int rounds = 10;
};

// `steps` steps in a row, in each of which every stream computes `tokens` tokens and draws one.
struct Case {
  const char* name;
  int streams;
  int context;  // tokens that each stream has before the first step
  int tokens;
  int steps;
  double least_flops_share;
  double least_bandwidth_share;
};

constexpr std::array<Case, 3> kCases = {{
    {"decode, 1 stream at 512", 1, kPromptTokens, 1, 16, 0, 0.7},
    {"decode, 16 streams at 128", kMaxStreams, 128, 1, 8, 0, 0},
    {"prefill, 512 tokens", 1, 0, kPromptTokens, 1, 0.5, 0},
}};

Result<Options> parse_options(std::span<char*> arguments) {
  Options options;
  for (size_t i = 1; i < arguments.size(); ++i) {
    const std::string_view argument = arguments[i];
    if (!argument.starts_with('-')) {
      options.model = argument;
      continue;
    }
    if ((argument != "--threads" && argument != "--rounds") || ++i == arguments.size()) {
      return invalid_argument(kUsage);
    }
    int& value = argument == "--threads" ? options.threads : options.rounds;
    const std::string_view text = arguments[i];
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc() || end != text.end() || value < 1) return invalid_argument(kUsage);
  }
  if (options.threads == 0) options.threads = cpu::usable_threads();
  return options;
}

// The least work that a case needs. Norms, RoPE, softmax and sampling count as nothing.
class Work {
 public:
  explicit Work(const ModelConfig& config)
      : layer_weights_(1.0 * config.layers * config.hidden_size *
                       ((2.0 * (config.heads + config.kv_heads) * config.head_size) +
                        (3.0 * config.intermediate_size))),
        head_weights_(1.0 * config.vocabulary_size * config.hidden_size),
        query_elements_(1.0 * config.layers * config.heads * config.head_size),
        key_elements_(1.0 * config.layers * config.kv_heads * config.head_size) {}

  double weight_bytes() const { return sizeof(Bf16) * (layer_weights_ + head_weights_); }

  // A multiply and an add for each weight, and for each element of a visible key and value.
  double operations(const Case& test) const {
    const double tokens = test.tokens * test.steps;
    const double visible = tokens * (test.context + ((tokens + 1) / 2));
    return 2.0 * test.streams *
           ((tokens * layer_weights_) + (test.steps * head_weights_) +
            (2 * visible * query_elements_));
  }

  // Each step reads the weights once, and the keys and values from before it.
  double bytes(const Case& test) const {
    const double mean_context = test.context + (test.tokens * (test.steps - 1) / 2.0);
    return test.steps *
           (weight_bytes() + (test.streams * mean_context * 2 * key_elements_ * sizeof(Bf16)));
  }

 private:
  double layer_weights_;
  double head_weights_;
  double query_elements_;
  double key_elements_;
};

void add_segment(Step& step, int stream, int position, int tokens, int vocabulary_size) {
  const auto row = static_cast<int32_t>(step.tokens.size());
  const auto table = static_cast<int32_t>(step.blocks.size());
  for (int i = 0; i < tokens; ++i) {
    const uint64_t bits = sampling_key(static_cast<uint64_t>(stream), position + i);
    step.tokens.push_back(static_cast<TokenId>(bits % static_cast<uint64_t>(vocabulary_size)));
  }
  // Streams that grow together get their blocks in turn.
  const int blocks = (position + tokens + kBlockSize - 1) / kBlockSize;
  for (int i = 0; i < blocks; ++i) step.blocks.push_back((i * kMaxStreams) + stream);
  step.samples.push_back({.segment = static_cast<int32_t>(step.segments.size()),
                          .row = row + tokens - 1,
                          .position = position + tokens,
                          .sampling = {.temperature = 0}});
  step.segments.push_back({position, row, tokens, table, blocks});
}

Status run_step(Model& model, const Step& step) {
  StepResult result;
  model.launch(step);
  TAKT_RETURN_IF_ERROR(model.collect(result));
  for (const SampleResult& sample : result.samples) {
    if (sample.token == kNoToken) return internal_error("the logits are not finite");
  }
  return {};
}

// Gives every stream the longest context that any case starts it with.
Status fill_cache(Model& model, int vocabulary_size) {
  for (int stream = 0; stream < kMaxStreams; ++stream) {
    int context = 0;
    for (const Case& test : kCases) {
      if (stream < test.streams) context = std::max(context, test.context);
    }
    Step step;
    add_segment(step, stream, 0, context, vocabulary_size);
    TAKT_RETURN_IF_ERROR(run_step(model, step));
  }
  return {};
}

// Cases a second.
Result<double> run_case(Model& model, const Case& test, int vocabulary_size) {
  Step step;
  const TimePoint start = Clock::now();
  for (int i = 0; i < test.steps; ++i) {
    step.clear();
    for (int stream = 0; stream < test.streams; ++stream) {
      add_segment(step, stream, test.context + (i * test.tokens), test.tokens, vocabulary_size);
    }
    TAKT_RETURN_IF_ERROR(run_step(model, step));
  }
  return 1 / to_seconds(Clock::now() - start);
}

struct Rates {
  double flops = 0;
  double bandwidth = 0;
  std::array<double, kCases.size()> cases = {};
};

// Probes and cases take turns, because a shared machine drifts: each probe runs next to the case
// whose target it sets. Each keeps its best round.
Result<Rates> measure(Model& model, const ModelConfig& config, const Options& options) {
  TAKT_ASSIGN_OR_RETURN(const auto pool, cpu::ThreadPool::start(options.threads));
  // As large as the weights and on the same kind of page, so the caches help both alike.
  const auto words = static_cast<int64_t>(Work(config).weight_bytes() / sizeof(uint32_t));
  cpu::Arena arena(cpu::available_memory().value_or(INT64_MAX));
  TAKT_ASSIGN_OR_RETURN(uint32_t* const memory,
                        arena.allocate<uint32_t>(words, cpu::Arena::Pages::kHuge, "the probe"));
  std::iota(memory, memory + words, 0U);

  TAKT_RETURN_IF_ERROR(fill_cache(model, config.vocabulary_size));
  Rates best;
  for (int round = 0; round < options.rounds; ++round) {
    best.bandwidth =
        std::max(best.bandwidth, cpu::probe_bandwidth(*pool, {memory, memory + words}));
    for (size_t i = 0; i < kCases.size(); ++i) {
      TAKT_ASSIGN_OR_RETURN(const double rate, run_case(model, kCases[i], config.vocabulary_size));
      best.cases[i] = std::max(best.cases[i], rate);
    }
    best.flops = std::max(best.flops, cpu::probe_flops(*pool));
  }
  return best;
}

// Returns whether every target is met.
bool report(const Rates& rates, const Work& work) {
  std::printf("FMA peak %.1f GFLOP/s, memory bandwidth %.1f GB/s\n\n", rates.flops / 1e9,
              rates.bandwidth / 1e9);
  std::printf("%-26s %9s %12s %13s  target\n", "", "tokens/s", "of FMA peak", "of bandwidth");
  bool all_met = true;
  for (size_t i = 0; i < kCases.size(); ++i) {
    const Case& test = kCases[i];
    const double flops = rates.cases[i] * work.operations(test) / rates.flops;
    const double bandwidth = rates.cases[i] * work.bytes(test) / rates.bandwidth;
    const bool met = flops >= test.least_flops_share && bandwidth >= test.least_bandwidth_share;
    all_met = all_met && met;
    std::printf("%-26s %9.1f %11.1f%% %12.1f%%", test.name,
                rates.cases[i] * test.streams * test.tokens * test.steps, 100 * flops,
                100 * bandwidth);
    if (const double least = std::max(test.least_flops_share, test.least_bandwidth_share);
        least > 0) {
      std::printf("  %.0f%% of %s: %s", 100 * least,
                  test.least_flops_share > 0 ? "FMA peak" : "bandwidth", met ? "met" : "MISSED");
    }
    std::printf("\n");
  }
  return all_met;
}

Result<bool> run(std::span<char*> arguments) {
  TAKT_ASSIGN_OR_RETURN(const Options options, parse_options(arguments));
  TAKT_ASSIGN_OR_RETURN(const auto folder, resolve_model({.model = options.model}, {}));
  TAKT_ASSIGN_OR_RETURN(const ModelConfig config, read_model_config(folder));
  OpsConfig shapes = ops_config(config);
  shapes.block_size = kBlockSize;
  shapes.max_tokens = kPromptTokens;
  shapes.max_sequences = kMaxStreams;
  shapes.max_positions = kMaxPositions;

  const TimePoint start = Clock::now();
  TAKT_ASSIGN_OR_RETURN(const auto ops, make_cpu_ops(shapes, {.threads = options.threads}));
  TAKT_ASSIGN_OR_RETURN(const auto checkpoint, open_safetensors(folder));
  TAKT_ASSIGN_OR_RETURN(const auto model, Model::load(config, *checkpoint, *ops, {}));
  TAKT_RETURN_IF_ERROR(ops->allocate_cache(kMaxStreams * kBlocksPerStream));
  const Work work(config);
  std::printf("%s on %s: %.0f MB of weights, loaded in %.2f s\n", options.model.c_str(),
              ops->description().c_str(), work.weight_bytes() / 1e6,
              to_seconds(Clock::now() - start));

  TAKT_ASSIGN_OR_RETURN(const Rates rates, measure(*model, config, options));
  return report(rates, work);
}

}  // namespace
}  // namespace takt

int main(int argc, char** argv) {
  const takt::Result<bool> met = takt::run({argv, argv + argc});
  if (!met.ok()) {
    std::fprintf(stderr, "%s\n", met.status().message().c_str());
    return 2;
  }
  return *met ? 0 : 1;
}

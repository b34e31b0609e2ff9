// Prints the CPU back end's rates as shares of what the machine can do. See docs/cpu.md.

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <map>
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

constexpr const char* kUsage =
    "usage: cpu_bench [MODEL] [--threads N] [--rounds N] [--int8] [--dummy] [--short] [--json]";
constexpr int kBlockSize = 16;
constexpr int kPromptTokens = 512;
constexpr int kLongTokens = 4096;
constexpr int kMaxPositions = kLongTokens + 64;
constexpr int kSharedBlocks = 9;  // of each stream; only the first grows longer
constexpr int kMaxStreams = 16;

struct Options {
  std::string model = "HuggingFaceTB/SmolLM2-135M-Instruct";
  int threads = 0;
  int rounds = 10;
  bool int8 = false;
  bool dummy = false;
  bool only_short = false;
  bool json = false;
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

// A prefill leaves the context for the decode after it.
constexpr std::array<Case, 5> kCases = {{
    {"prefill, 512 tokens", 1, 0, kPromptTokens, 1, 0.5, 0},
    {"decode, 1 stream at 512", 1, kPromptTokens, 1, 16, 0, 0.7},
    {"decode, 16 streams at 128", kMaxStreams, 128, 1, 8, 0, 0},
    {"prefill, 4096 tokens", 1, 0, kPromptTokens, kLongTokens / kPromptTokens, 0, 0},
    {"decode, 1 stream at 4096", 1, kLongTokens, 1, 16, 0, 0},
}};
constexpr size_t kShortCases = 3;

Result<Options> parse_options(std::span<char*> arguments) {
  Options options;
  const std::map<std::string_view, bool*> switches = {{"--int8", &options.int8},
                                                      {"--dummy", &options.dummy},
                                                      {"--short", &options.only_short},
                                                      {"--json", &options.json}};
  for (size_t i = 1; i < arguments.size(); ++i) {
    const std::string_view argument = arguments[i];
    if (!argument.starts_with('-')) {
      options.model = argument;
      continue;
    }
    if (const auto found = switches.find(argument); found != switches.end()) {
      *found->second = true;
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
  Work(const ModelConfig& config, bool int8)
      : bytes_per_weight_(int8 ? 34.0 / 32 : 2),
        layer_weights_(1.0 * config.layers * config.hidden_size *
                       ((2.0 * (config.heads + config.kv_heads) * config.head_size) +
                        (3.0 * config.intermediate_size))),
        head_weights_(1.0 * config.vocabulary_size * config.hidden_size),
        query_elements_(1.0 * config.layers * config.heads * config.head_size),
        key_elements_(1.0 * config.layers * config.kv_heads * config.head_size) {}

  double weight_bytes() const { return bytes_per_weight_ * (layer_weights_ + head_weights_); }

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
  double bytes_per_weight_;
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
  for (int i = 0; i < blocks; ++i) {
    const int shared = std::min(i, kSharedBlocks);
    step.blocks.push_back((shared * kMaxStreams) + stream + (i - shared));
  }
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
  std::vector<double> cases;
};

// Probes and cases take turns, because a shared machine drifts: each probe runs next to the case
// whose target it sets. Each keeps its best round.
Result<Rates> measure(Model& model, const ModelConfig& config, const Options& options) {
  TAKT_ASSIGN_OR_RETURN(const auto pool, cpu::ThreadPool::start(options.threads));
  // As large as the weights and on the same kind of page, so the caches help both alike.
  const auto words =
      static_cast<int64_t>(Work(config, options.int8).weight_bytes() / sizeof(uint32_t));
  cpu::Arena arena(cpu::available_memory().value_or(INT64_MAX));
  TAKT_ASSIGN_OR_RETURN(uint32_t* const memory,
                        arena.allocate<uint32_t>(words, cpu::Arena::Pages::kHuge, "the probe"));
  std::iota(memory, memory + words, 0U);

  for (int stream = 0; stream < kMaxStreams; ++stream) {
    Step step;
    add_segment(step, stream, 0, kSharedBlocks * kBlockSize, config.vocabulary_size);
    TAKT_RETURN_IF_ERROR(run_step(model, step));
  }
  Rates best{.cases = std::vector<double>(options.only_short ? kShortCases : kCases.size())};
  for (int round = 0; round < options.rounds; ++round) {
    best.flops = std::max(best.flops, cpu::probe_flops(*pool, options.int8));
    for (size_t i = 0; i < best.cases.size(); ++i) {
      if (kCases[i].least_bandwidth_share > 0) {
        best.bandwidth =
            std::max(best.bandwidth, cpu::probe_bandwidth(*pool, {memory, memory + words}));
      }
      TAKT_ASSIGN_OR_RETURN(const double rate, run_case(model, kCases[i], config.vocabulary_size));
      best.cases[i] = std::max(best.cases[i], rate);
    }
  }
  return best;
}

// Returns whether every target is met.
bool report(const Rates& rates, const Work& work) {
  std::printf("multiply-add peak %.1f GOP/s, memory bandwidth %.1f GB/s\n\n", rates.flops / 1e9,
              rates.bandwidth / 1e9);
  std::printf("%-26s %9s %12s %13s  target\n", "", "tokens/s", "of peak", "of bandwidth");
  bool all_met = true;
  for (size_t i = 0; i < rates.cases.size(); ++i) {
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
                  test.least_flops_share > 0 ? "peak" : "bandwidth", met ? "met" : "MISSED");
    }
    std::printf("\n");
  }
  return all_met;
}

void print_json(const Rates& rates, const Work& work) {
  for (size_t i = 0; i < rates.cases.size(); ++i) {
    const Case& test = kCases[i];
    std::printf(R"(%s"%s": {"tokens_per_s": %g, "of_peak": %g, "of_bandwidth": %g})",
                i == 0 ? "{" : ", ", test.name,
                rates.cases[i] * test.streams * test.tokens * test.steps,
                rates.cases[i] * work.operations(test) / rates.flops,
                rates.cases[i] * work.bytes(test) / rates.bandwidth);
  }
  std::printf("}\n");
}

Result<bool> run(std::span<char*> arguments) {
  TAKT_ASSIGN_OR_RETURN(const Options options, parse_options(arguments));
  TAKT_ASSIGN_OR_RETURN(const auto folder,
                        resolve_model({.model = options.model, .weights = !options.dummy}, {}));
  TAKT_ASSIGN_OR_RETURN(const ModelConfig config, read_model_config(folder));
  OpsConfig shapes = ops_config(config);
  shapes.block_size = kBlockSize;
  shapes.max_tokens = kPromptTokens;
  shapes.max_sequences = kMaxStreams;
  shapes.max_positions = kMaxPositions;

  const TimePoint start = Clock::now();
  TAKT_ASSIGN_OR_RETURN(const auto ops,
                        make_cpu_ops(shapes, {.threads = options.threads, .int8 = options.int8}));
  TAKT_ASSIGN_OR_RETURN(const auto checkpoint,
                        options.dummy ? dummy_checkpoint() : open_safetensors(folder));
  TAKT_ASSIGN_OR_RETURN(const auto model, Model::load(config, *checkpoint, *ops, {}));
  TAKT_RETURN_IF_ERROR(
      ops->allocate_cache((kMaxStreams * kSharedBlocks) + (kMaxPositions / kBlockSize)));
  const Work work(config, options.int8);
  std::fprintf(stderr, "%s on %s: %.0f MB of weights, loaded in %.2f s\n", options.model.c_str(),
               ops->description().c_str(), work.weight_bytes() / 1e6,
               to_seconds(Clock::now() - start));

  TAKT_ASSIGN_OR_RETURN(const Rates rates, measure(*model, config, options));
  if (options.json) print_json(rates, work);
  return options.json || report(rates, work);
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

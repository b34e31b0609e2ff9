#include "takt/cost/calibrate.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <random>
#include <utility>

#include "takt/cost/kernel_cost.h"

namespace takt {
namespace {

// Reading the weights hides the arithmetic of a few rows: of some fifty on AMX. A step says what
// more rows would cost only if it takes this many times as long as one row does.
constexpr double kComputeBound = 2.5;

// A step of equal segments.
struct Probe {
  int32_t sequences = 1;
  int32_t position = 0;
  int32_t tokens = 1;  // in each segment
  bool samples = true;
};

int32_t blocks_for(const Probe& probe, const ProbeLimits& limits) {
  return (probe.position + probe.tokens + limits.block_size - 1) / limits.block_size;
}

bool fits(const Probe& probe, const ProbeLimits& limits) {
  return probe.position >= 0 && probe.sequences <= limits.max_sequences &&
         int64_t{probe.sequences} * probe.tokens <= limits.max_tokens &&
         probe.position + probe.tokens <= limits.max_positions &&
         int64_t{probe.sequences} * blocks_for(probe, limits) <= limits.num_blocks;
}

// Each sequence has blocks of its own, so that the processor's caches help no more than in service.
Step make_step(const Probe& probe, const ProbeLimits& limits, BlockId first_block) {
  const int32_t blocks = blocks_for(probe, limits);
  Step step;
  step.blocks.resize(static_cast<size_t>(probe.sequences) * blocks);
  std::iota(step.blocks.begin(), step.blocks.end(), first_block);
  for (int32_t row = 0; row < probe.sequences * probe.tokens; ++row) {
    step.tokens.push_back(static_cast<TokenId>(mix_bits(row) % limits.vocabulary_size));
  }
  for (int32_t i = 0; i < probe.sequences; ++i) {
    step.segments.push_back({.position = probe.position,
                             .token_begin = i * probe.tokens,
                             .token_count = probe.tokens,
                             .block_begin = i * blocks,
                             .block_count = blocks});
    if (!probe.samples) continue;
    const int32_t end = probe.position + probe.tokens;
    step.samples.push_back({.segment = i,
                            .row = ((i + 1) * probe.tokens) - 1,
                            .position = end,
                            .prompt_length = end,
                            .bias_begin = 0,
                            .bias_count = 0,
                            .sampling = limits.sampling});
  }
  return step;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// A step's time is from the end of the one before, with the pipeline as full as the engine keeps
// it. The back end's own clock is the only one read.
class Stopwatch {
 public:
  Stopwatch(Backend& backend, const ProbeLimits& limits) : backend_(backend), limits_(limits) {}

  // The first step also wakes the threads or loads the kernels, and is not timed.
  Status start() { return run({}, 1).status(); }

  Result<std::vector<double>> run(const Probe& probe, int repeats, BlockId first_block = 0) {
    const Step step = make_step(probe, limits_, first_block);
    std::vector<double> seconds;
    for (int launched = 0; std::ssize(seconds) < repeats;) {
      for (; launched < repeats && launched - std::ssize(seconds) < backend_.depth(); ++launched) {
        backend_.launch(step);
      }
      TAKT_RETURN_IF_ERROR(backend_.collect(result_));
      const TimePoint end = result_.finished_at;
      seconds.push_back(std::max(to_seconds(end - last_end_.value_or(end)), 1e-9));
      spent_seconds_ += seconds.back();
      last_end_ = end;
    }
    return seconds;
  }

  // The shorter of two, unless the `budget` for all steps has run out.
  Result<TimedStep> quick(const Probe& probe, double budget_seconds) {
    TAKT_ASSIGN_OR_RETURN(std::vector<double> seconds, run(probe, 1));
    if (spent_seconds_ + seconds[0] < budget_seconds) {
      TAKT_ASSIGN_OR_RETURN(const std::vector<double> again, run(probe, 1));
      seconds[0] = std::min(seconds[0], again[0]);
    }
    return TimedStep{shape(probe), seconds[0]};
  }

  StepShape shape(const Probe& probe) const { return shape_of(make_step(probe, limits_, 0)); }
  double spent_seconds() const { return spent_seconds_; }

 private:
  Backend& backend_;
  const ProbeLimits& limits_;
  StepResult result_;
  std::optional<TimePoint> last_end_;
  double spent_seconds_ = 0;
};

// Times each probe in several rounds, each in another order, so that a passing disturbance spoils
// few of its samples and no one kind of step.
class Survey {
 public:
  Survey(Backend& backend, const ProbeLimits& limits, std::function<void(double)> progress)
      : limits_(limits), watch_(backend, limits), progress_(std::move(progress)) {}

  Result<Calibration> run() {
    TAKT_RETURN_IF_ERROR(watch_.start());
    TAKT_ASSIGN_OR_RETURN(const int32_t chunk,
                          add_rising([](int32_t n) -> Probe { return {.tokens = n}; }));
    TAKT_ASSIGN_OR_RETURN(const int32_t filled, fill_cache(chunk));
    TAKT_ASSIGN_OR_RETURN(const int32_t batch, add_rising([&](int32_t n) -> Probe {
                            return {.sequences = n, .position = std::min(filled / n, 64) - 1};
                          }));
    TAKT_RETURN_IF_ERROR(add_long_contexts(filled, chunk, batch));
    std::vector<size_t> order(entries_.size());
    std::iota(order.begin(), order.end(), 0);
    std::mt19937 random(1);
    for (int round = 1; round < kRounds; ++round) {
      std::ranges::shuffle(order, random);
      for (size_t i = 0; i < entries_.size(); ++i) {
        done_ = (round + 1 + (static_cast<double>(i) / std::ssize(entries_))) / (kRounds + 1);
        TAKT_RETURN_IF_ERROR(visit(order[i]));
      }
    }
    Calibration found;
    for (const Entry& entry : entries_) {
      found.steps.push_back({watch_.shape(entry.probe), median(entry.seconds)});
    }
    std::vector<Jitter::Timing> timings;
    timings.reserve(history_.size());
    for (const auto& [entry, seconds] : history_) {
      timings.push_back({.seconds = seconds, .usual_seconds = median(entries_[entry].seconds)});
    }
    found.jitter = Jitter::of(timings);
    return found;
  }

 private:
  static constexpr int kRounds = 9;
  static constexpr double kLongStepSeconds = 0.2;  // sizes stop rising after one this long
  static constexpr double kVisitSeconds = 0.03;    // a shorter step is repeated
  static constexpr double kFillSeconds = 4;
  static constexpr int32_t kMaxFillTokens = 1 << 18;

  struct Entry {
    Probe probe;
    std::vector<double> seconds;
  };

  Status visit(size_t index) {
    Entry& entry = entries_[index];
    progress_(done_);
    const double repeats = entry.seconds.empty() ? 1 : kVisitSeconds / entry.seconds.back();
    TAKT_ASSIGN_OR_RETURN(const std::vector<double> seconds,
                          watch_.run(entry.probe, static_cast<int>(std::clamp(repeats, 1.0, 8.0))));
    entry.seconds.insert(entry.seconds.end(), seconds.begin(), seconds.end());
    for (const double one : seconds) history_.emplace_back(index, one);
    return {};
  }

  Status add(const Probe& probe) {
    if (!fits(probe, limits_)) return {};
    entries_.push_back({.probe = probe});
    return visit(entries_.size() - 1);
  }

  // Sizes 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128...: closest where the step turns from reading
  // to computing on a CPU. Returns the largest.
  Result<int32_t> add_rising(const std::function<Probe(int32_t)>& of_size) {
    int32_t largest = 1;
    const size_t first = entries_.size();
    for (int32_t n = 1; fits(of_size(n), limits_);) {
      TAKT_RETURN_IF_ERROR(add(of_size(n)));
      largest = n;
      const double seconds = entries_.back().seconds[0];
      const bool computes = seconds > kComputeBound * entries_[first].seconds[0];
      if (n >= 16 && computes && seconds > kLongStepSeconds) break;
      n += n >= 32 ? n : std::max(n % 3 == 0 ? n / 3 : n / 2, 1);
    }
    return largest;
  }

  // Memory that was never written reads as one shared page of zeros, far too quickly. Returns how
  // many tokens' slots, from block 0 on, are now real.
  Result<int32_t> fill_cache(int32_t chunk) {
    const Probe probe{.tokens = std::min(chunk, 256), .samples = false};
    const int32_t blocks = blocks_for(probe, limits_);
    const double start = watch_.spent_seconds();
    BlockId next = 0;
    for (double share = 0; share < 1 && next + blocks <= limits_.num_blocks &&
                           next * limits_.block_size < kMaxFillTokens;
         next += blocks) {
      progress_((1 + share) / (kRounds + 1));
      TAKT_RETURN_IF_ERROR(watch_.run(probe, 1, next).status());
      share = (watch_.spent_seconds() - start) / kFillSeconds;
    }
    done_ = 2.0 / (kRounds + 1);
    return next * limits_.block_size;
  }

  Status add_long_contexts(int32_t filled, int32_t chunk, int32_t batch) {
    const int32_t far = std::min(filled / 2, limits_.max_positions);
    for (int32_t sequences = 1; sequences <= std::min(batch, 16); sequences *= 2) {
      const int32_t context = std::min(filled / sequences, far);
      TAKT_RETURN_IF_ERROR(add({.sequences = sequences, .position = context - 1}));
      TAKT_RETURN_IF_ERROR(add({.sequences = sequences, .position = (context / 4) - 1}));
    }
    for (int32_t tokens = 4; tokens <= chunk / 2; tokens *= 4) {
      TAKT_RETURN_IF_ERROR(add({.position = (far / 2) - tokens, .tokens = tokens}));
    }
    TAKT_RETURN_IF_ERROR(add({.tokens = 2, .samples = false}));
    return add({.tokens = 8, .samples = false});
  }

  const ProbeLimits& limits_;
  Stopwatch watch_;
  std::function<void(double)> progress_;
  double done_ = 0;
  std::vector<Entry> entries_;
  std::vector<std::pair<size_t, double>> history_;  // each step's entry and seconds, in order
};

KernelRates slowed(KernelRates rates, double memory, double compute) {
  rates.launch_seconds *= memory;
  for (GemmRates* gemm : {&rates.gemm_bf16, &rates.gemm_fp8}) {
    gemm->launch_seconds *= memory;
    gemm->bytes_per_second /= memory;
    gemm->flops /= compute;
    gemm->input_seconds *= compute;
  }
  for (AttentionRates* attention : {&rates.attention_bf16, &rates.attention_fp8}) {
    attention->launch_seconds *= memory;
    attention->kv_head_seconds *= memory;
    attention->bytes_per_second /= memory;
    attention->query_seconds *= compute;
    attention->flops /= compute;
  }
  return rates;
}

}  // namespace

Result<std::vector<TimedStep>> time_few_steps(Backend& backend, const ProbeLimits& limits) {
  constexpr double kBudgetSeconds = 0.12;
  Stopwatch watch(backend, limits);
  TAKT_RETURN_IF_ERROR(watch.start());
  TAKT_ASSIGN_OR_RETURN(const TimedStep decode, watch.quick({}, kBudgetSeconds));
  std::vector<TimedStep> steps = {decode};
  // 24 rows are whole vector tiles on every CPU.
  for (Probe chunk{.tokens = 24}; fits(chunk, limits); chunk.tokens *= 4) {
    TAKT_ASSIGN_OR_RETURN(const TimedStep step, watch.quick(chunk, kBudgetSeconds));
    steps.push_back(step);
    const double enough = watch.spent_seconds() > kBudgetSeconds ? 1.5 : kComputeBound;
    if (step.seconds > enough * decode.seconds) break;
  }
  return steps;
}

Result<Calibration> time_many_steps(Backend& backend, const ProbeLimits& limits,
                                    const std::function<void(double)>& progress) {
  return Survey(backend, limits, progress).run();
}

// Two AVX2 cores, as in docs/cpu.md. Attention reads its short runs at a third of the rate.
KernelRates typical_cpu_rates() {
  const GemmRates gemm = {.launch_seconds = 2e-6, .bytes_per_second = 38e9, .flops = 160e9};
  const AttentionRates attention = {.launch_seconds = 2e-6,
                                    .kv_head_seconds = 2e-7,
                                    .bytes_per_second = 14e9,
                                    .query_seconds = 1e-7,
                                    .flops = 110e9};
  return {.launch_seconds = 1e-6,
          .gemm_bf16 = gemm,
          .gemm_fp8 = gemm,
          .attention_bf16 = attention,
          .attention_fp8 = attention};
}

KernelRates scale_rates(const KernelRates& rates, const ModelShape& model,
                        const std::vector<TimedStep>& steps) {
  TAKT_CHECK(!steps.empty());
  // Among equals this takes the first light step and the last heavy one.
  const auto [light, heavy] = std::ranges::minmax(steps, {}, [](const TimedStep& step) {
    return std::pair(step.shape.tokens, step.shape.chunks);
  });
  double memory = 1;
  double compute = 1;
  const auto correct = [&](double& factor, const TimedStep& step) {
    const KernelCost cost(slowed(rates, memory, compute), model);
    factor = std::clamp(factor * step.seconds / cost.seconds(step.shape), 1e-3, 1e3);
  };
  for (int round = 0; round < 100; ++round) {
    correct(memory, light);
    if (heavy.shape.tokens > light.shape.tokens) {
      correct(compute, heavy);
    } else {
      compute = memory;
    }
  }
  return slowed(rates, memory, compute);
}

}  // namespace takt

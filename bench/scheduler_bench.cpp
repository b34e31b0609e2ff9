// Times the scheduler with 1,024 streams running and 10,000 requests queued. Steps take no real
// time: a virtual clock moves by what an H100 would take. Exits with 1 if planning misses its
// target.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <iomanip>
#include <iostream>
#include <memory>
#include <vector>

#include "takt/cost/hardware.h"
#include "takt/scheduler/scheduler.h"

namespace takt {
namespace {

constexpr int32_t kStreams = 1024;
constexpr int32_t kQueued = 10'000;
constexpr int kWarmSteps = 100;  // long enough for the queue to hold late and hopeful requests
constexpr int kTimedSteps = 300;
constexpr double kTargetMicroseconds = 100;
constexpr ModelShape kLlama8B = {4096, 14336, 32, 32, 8, 128, 128256};

struct Case {
  int32_t block_size;
  int32_t context;  // of each stream, half-way through the timed steps
  bool has_target;
};

struct Timing {
  double plan = 0;  // microseconds
  double commit = 0;
  double prefill_tokens = 0;
};

class Load {
 public:
  Load(const Case& shape, const std::shared_ptr<const StepCost>& cost)
      : cost_(cost),
        config_{.num_blocks = kStreams * (shape.context + 1024) / shape.block_size,
                .block_size = shape.block_size,
                .max_num_seqs = kStreams + 64,
                .max_num_batched_tokens = INT32_MAX,
                .max_queue_time = std::chrono::hours(1)},
        scheduler_(config_, cost) {
    for (int32_t i = 0; i < kStreams; ++i) {
      add(shape.context - kWarmSteps - (kTimedSteps / 2), 2 * (kWarmSteps + kTimedSteps));
    }
    step();
    config_.max_num_batched_tokens = 8192;
    config_.policy = SchedulingPolicy::kTargets;
    config_.ttft_target = std::chrono::seconds(5);
    scheduler_.reconfigure(config_, now_);
  }

  // The queued requests leave after one token, so every step orders, sizes and admits.
  void fill_queue() {
    while (scheduler_.backlog().work().seats < kQueued) {
      add(static_cast<int32_t>(64 + (mix_bits(requests_) % 1024)), 1);
    }
  }

  Timing step() {
    const TimePoint start = Clock::now();
    TAKT_CHECK(scheduler_.plan(now_, step_));
    const TimePoint planned = Clock::now();
    result_.samples.resize(step_.samples.size());
    result_.finished_at = now_ += cost_->predict(shape_of(step_));
    const TimePoint computed = Clock::now();
    const StepRecord record = scheduler_.commit(result_, now_);
    scheduler_.take_events();
    const TimePoint committed = Clock::now();
    TAKT_CHECK(scheduler_.num_running() >= kStreams);
    return {.plan = 1000 * to_milliseconds(planned - start),
            .commit = 1000 * to_milliseconds(committed - computed),
            .prefill_tokens = static_cast<double>(record.tokens - record.decode_tokens)};
  }

 private:
  void add(int32_t prompt_length, int32_t max_tokens) {
    ++requests_;
    scheduler_.add({.id = requests_,
                    .prompt = std::vector<TokenId>(prompt_length, static_cast<TokenId>(requests_)),
                    .max_tokens = max_tokens,
                    .arrived_at = now_,
                    .queued_at = now_},
                   now_);
  }

  std::shared_ptr<const StepCost> cost_;
  SchedulerConfig config_;
  Scheduler scheduler_;
  TimePoint now_;
  RequestId requests_ = 0;
  Step step_;
  StepResult result_;
};

Timing measure(const Case& shape, const std::shared_ptr<const StepCost>& cost) {
  Load load(shape, cost);
  Timing mean;
  for (int i = 0; i < kWarmSteps + kTimedSteps; ++i) {
    load.fill_queue();
    const Timing one = load.step();
    if (i < kWarmSteps) continue;
    mean.plan += one.plan / kTimedSteps;
    mean.commit += one.commit / kTimedSteps;
    mean.prefill_tokens += one.prefill_tokens / kTimedSteps;
  }
  return mean;
}

int run() {
  const auto cost = make_step_cost(*load_profile("h100-sxm"), kLlama8B);
  std::cout << "| Block size | Context | Prefill tokens | Plan, us | Commit, us |\n"
            << "|---|---|---|---|---|\n"
            << std::fixed << std::setprecision(0);
  bool met = true;
  // An H100 holds about 450 tokens for each of 1,024 streams of this model, and eight about 4,000.
  for (const Case& shape : {Case{64, 512, true}, Case{64, 1024, true}, Case{64, 4096, true},
                            Case{64, 16384, false}, Case{16, 1024, false}, Case{16, 4096, false}}) {
    const Timing mean = measure(shape, cost);
    std::cout << "| " << shape.block_size << " | " << shape.context << " | " << mean.prefill_tokens
              << " | " << mean.plan << " | " << mean.commit << " |\n";
    met = met && (!shape.has_target || mean.plan < kTargetMicroseconds);
  }
  std::cout << "\nPlanning in under " << kTargetMicroseconds
            << " us, with blocks of 64 and contexts up to 4096: " << (met ? "met" : "MISSED")
            << '\n';
  return met ? 0 : 1;
}

}  // namespace
}  // namespace takt

int main() { return takt::run(); }

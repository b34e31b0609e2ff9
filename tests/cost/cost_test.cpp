#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <string>

#include "takt/backend/sim/models.h"
#include "takt/backend/sim/sim_backend.h"
#include "takt/cost/calibrate.h"
#include "takt/cost/hardware.h"
#include "takt/cost/kernel_cost.h"
#include "takt/cost/measured_cost.h"
#include "tests/support/must.h"

namespace takt {
namespace {

using testing::HasSubstr;

constexpr ModelShape kSmall = {576, 1536, 30, 9, 3, 64, 49152, true};
constexpr ProbeLimits kLimits = {.num_blocks = 4096,
                                 .block_size = 16,
                                 .max_tokens = 2048,
                                 .max_sequences = 512,
                                 .max_positions = 8192,
                                 .vocabulary_size = 49152};

ModelShape known(const char* name) { return shape_of(known_model(name).value()); }

double milliseconds(const StepCost& cost, int32_t sequences, int32_t position, int32_t tokens = 1) {
  StepShape shape;
  for (int32_t i = 0; i < sequences; ++i) shape.add(position, tokens, 1);
  return to_milliseconds(cost.predict(shape));
}

StepShape random_shape(std::mt19937& random) {
  StepShape shape;
  for (auto n = random() % 40; n > 0; --n) shape.add(random() % 1500, 1, 1);
  shape.add(random() % 1000, 1 + (random() % (random() % 2 == 0 ? 8 : 500)), random() % 2);
  return shape;
}

// A device on virtual time whose steps take what `truth` says.
struct Device {
  explicit Device(const KernelRates& rates, int depth = 1)
      : truth(std::make_shared<KernelCost>(rates, kSmall)),
        backend({.cost = truth, .depth = depth, .vocabulary_size = 2, .filler = {1}},
                {.now = [this] { return now; },
                 .wait_until = [this](TimePoint end) { now = std::max(now, end); }}) {}

  double seconds() const { return to_seconds(now - TimePoint()); }

  std::shared_ptr<KernelCost> truth;
  TimePoint now;
  SimBackend backend;
};

void unwatched(double /*share*/) {}

TEST(H100, GivesThePublishedTokenGapOfVllmWithinATenth) {
  const auto cost = make_step_cost(must(load_profile("h100-sxm")), known("llama-3.1-8b"));
  for (const int32_t context : {1, 1000, 20'000, 120'000}) {
    const double published = 6.44 + (4.37e-5 * context);
    EXPECT_NEAR(milliseconds(*cost, 1, context), published, published / 10) << context;
  }
}

TEST(H200, ReadsFasterAndComputesAsFast) {
  const auto h100 = make_step_cost(must(load_profile("h100-sxm")), known("llama-3.1-8b"));
  const auto h200 = make_step_cost(must(load_profile("h200-sxm")), known("llama-3.1-8b"));
  EXPECT_NEAR(milliseconds(*h100, 1, 100) / milliseconds(*h200, 1, 100), 1.35, 0.08);
  EXPECT_NEAR(milliseconds(*h100, 1, 0, 8192) / milliseconds(*h200, 1, 0, 8192), 1.03, 0.03);
}

TEST(KernelCost, MoreGpusHelpButLessThanInProportion) {
  const HardwareProfile h100 = must(load_profile("h100-sxm"));
  const ModelShape model = known("llama-3.1-70b");
  EXPECT_THAT(parallel_sizes(h100, model), testing::ElementsAre(1, 2, 4, 8));
  EXPECT_THAT(parallel_sizes(h100, kSmall), testing::ElementsAre(1));
  for (const int32_t tokens : {1, 2048}) {
    const double gain = milliseconds(*make_step_cost(h100, model, 2), 1, 0, tokens) /
                        milliseconds(*make_step_cost(h100, model, 4), 1, 0, tokens);
    EXPECT_GT(gain, 1.3);
    EXPECT_LT(gain, 1.9);
  }
}

TEST(StepCosts, NeverFallWhenAStepGrows) {
  Device device(typical_cpu_rates());
  std::vector<TimedStep> steps = must(time_many_steps(device.backend, kLimits, unwatched)).steps;
  std::mt19937 random(1);
  for (TimedStep& step : steps) step.seconds *= std::uniform_real_distribution(0.5, 2.0)(random);
  const MeasuredCost noisy(steps);
  const KernelCost h100(must(load_profile("h100-sxm")).kernels, known("llama-3.1-70b"), 4);
  for (int i = 0; i < 2000; ++i) {
    const StepShape shape = random_shape(random);
    StepShape larger = shape;
    larger.add(random() % 100, 1 + (random() % 3), random() % 2);
    ASSERT_GE(noisy.predict(larger), noisy.predict(shape));
    ASSERT_GE(h100.predict(larger), h100.predict(shape));
  }
}

TEST(Calibration, PredictsMixedStepsThatItNeverTimed) {
  for (const int depth : {1, 2}) {
    Device device(typical_cpu_rates(), depth);
    const MeasuredCost cost(must(time_many_steps(device.backend, kLimits, unwatched)).steps);
    EXPECT_LT(device.seconds(), 60);
    std::mt19937 random(2);
    for (int i = 0; i < 500; ++i) {
      const StepShape shape = random_shape(random);
      ASSERT_NEAR(to_seconds(cost.predict(shape)) / device.truth->seconds(shape), 1, 0.04) << i;
    }
  }
}

TEST(Calibration, KeepsWithinTheSmallestLimits) {
  Device device(typical_cpu_rates());
  const ProbeLimits least = {1, 16, 1, 1, 2, 2};
  for (const auto& steps : {must(time_many_steps(device.backend, least, unwatched)).steps,
                            must(time_few_steps(device.backend, least))}) {
    for (const TimedStep& step : steps) EXPECT_EQ(step.shape.tokens, 1);
    EXPECT_NEAR(milliseconds(MeasuredCost(steps), 1, 0) / milliseconds(*device.truth, 1, 0), 1,
                0.01);
  }
}

TEST(Seed, FindsAnotherMachinesRatesInAFifthOfASecond) {
  KernelRates rates = typical_cpu_rates();
  rates.gemm_bf16.bytes_per_second *= 0.8;
  rates.gemm_bf16.flops *= 2;
  Device device(rates);
  const auto steps = must(time_few_steps(device.backend, kLimits));
  EXPECT_LT(device.seconds(), 0.2);
  const KernelCost seed(scale_rates(typical_cpu_rates(), kSmall, steps), kSmall);
  for (const int32_t tokens : {1, 16, 256}) {
    EXPECT_NEAR(milliseconds(seed, 1, 0, tokens) / milliseconds(*device.truth, 1, 0, tokens), 1,
                0.1);
  }
}

TEST(SeedAndCalibration, FindTheCostOfArithmeticThatASlowDecodeHides) {
  KernelRates rates = typical_cpu_rates();
  rates.gemm_bf16.bytes_per_second = 1e9;
  rates.gemm_bf16.flops = 60e9;
  Device device(rates);
  const auto few = must(time_few_steps(device.backend, kLimits));
  const KernelCost seed(scale_rates(typical_cpu_rates(), kSmall, few), kSmall);
  const MeasuredCost measured(must(time_many_steps(device.backend, kLimits, unwatched)).steps);
  const double truth = milliseconds(*device.truth, 1, 0, 512);
  EXPECT_NEAR(milliseconds(seed, 1, 0, 512) / truth, 1, 0.2);
  EXPECT_NEAR(milliseconds(measured, 1, 0, 512) / truth, 1, 0.1);
}

TEST(Profile, ReadsBackWhatItWrote) {
  HardwareProfile profile = must(load_profile("h100-sxm"));
  profile.calibration = {kSmall, {{{.tokens = 1, .samples = 1}, 0.25}}};
  const HardwareProfile read = must(parse_profile(profile_json(profile)));
  EXPECT_EQ(profile_json(read), profile_json(profile));
  EXPECT_NEAR(milliseconds(*make_step_cost(read, kSmall), 1, 0), 250, 1e-3);
  EXPECT_LT(milliseconds(*make_step_cost(read, known("llama-3.1-8b")), 1, 0), 10);
}

TEST(Profile, NamesWhatIsWrong) {
  const auto fault = [](const std::string& from, const std::string& to) {
    std::string text = profile_json(must(load_profile("h100-sxm")));
    return parse_profile(text.replace(text.find(from), from.size(), to)).status().message();
  };
  EXPECT_THAT(fault("\"format_version\": 1", "\"format_version\": 2"), HasSubstr("format_version"));
  EXPECT_THAT(fault("\"flops\": ", "\"flops\": -"), HasSubstr("kernels.gemm_bf16.flops must be"));
  EXPECT_THAT(fault("\"gpus\": 4", "\"gpus\": 4.5"), HasSubstr("all_reduce[1].gpus"));
  EXPECT_THAT(fault("h100-sxm", "\\u001b[2J"), HasSubstr("name must be"));
  EXPECT_THAT(fault("\"name\"", "\"calibration\": {}, \"name\""), HasSubstr("calibration.model"));
  EXPECT_FALSE(parse_profile(std::string(100'000, '[') + std::string(100'000, ']')).ok());
  EXPECT_THAT(load_profile("h100").status().message(), HasSubstr("h100-sxm"));
}

TEST(Profile, TakesWhatGpuCheckMeasuredAndNotWhatItEmulated) {
  const auto from = [](const std::string& evidence) {
    return parse_profile(R"({"format_version": 1, "gemm_flops": 5e14, "attention_flops": 4e14,
        "gemm_bytes_per_second": 2e12, "attention_bytes_per_second": 1e12, "steps": [],
        "device": {"name": "A GPU", "memory_bytes": 8e10, "evidence": ")" +
                         evidence + "\"}}");
  };
  const HardwareProfile measured = must(from("measured"));
  EXPECT_EQ(measured.name, "A GPU");
  EXPECT_EQ(measured.kernels.gemm_bf16.bytes_per_second, 2e12);
  EXPECT_THAT(from("emulated").status().message(), HasSubstr("the emulator times nothing"));
}

}  // namespace
}  // namespace takt

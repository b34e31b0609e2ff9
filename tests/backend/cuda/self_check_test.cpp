// How the self-check judges, and what it does about each verdict. A script plays the child.

#include "takt/backend/cuda/self_check.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>

#include "src/backend/cuda/device.h"
#include "src/backend/cuda/verdict.h"
#include "tests/support/golden.h"
#include "tests/support/must.h"
#include "tests/support/temporary_folder.h"

namespace takt::cuda {
namespace {

using Kind = Verdict::Kind;

Kind judge(std::vector<float> values, double seconds) {
  const Measurement reference{.values = {1, -1, 100, 100}, .width = 2, .seconds = 1};
  Judge judge;
  judge.compare("a", "load", 1, {std::move(values), 2, seconds}, reference, false);
  judge.compare("b", "load", 1, reference, reference, false);
  return Verdict::from_text("a library's line\n" + judge.verdict().to_text()).kind;
}

TEST(Judge, ToleratesRoundingAndNoise) {
  EXPECT_EQ(judge({1.008F, -1, 101, 100}, 1.4), Kind::kPassed);
  EXPECT_EQ(judge({1, -1, 100, 100}, 1.6), Kind::kSlower);
  EXPECT_EQ(judge({1.2F, -1, 100, 100}, 0.1), Kind::kWrong);
  EXPECT_EQ(judge({1, -1, NAN, 100}, 1), Kind::kWrong);
}

class SelfCheck : public testing::Test {
 protected:
  void SetUp() override {
    if (must(query_device()).capability != kHopperCapability) GTEST_SKIP() << "it needs Hopper";
    setenv("TAKT_EMULATOR_SELF_CHECK", "1", 1);  // NOLINT(concurrency-mt-unsafe): one thread
  }

  // `script` is what the child does for `kernel`. The other kernel passes.
  void child_does(const std::string& kernel, const std::string& script) {
    folder.write("child", "#!/bin/sh\n[ $2 = " + kernel + " ] || exec echo passed:\n" + script);
    std::filesystem::permissions(config.program, std::filesystem::perms::owner_all);
  }

  Result<SelfCheckReport> check(const CudaOptions& options = {}) {
    return self_check(model, 64, options, config);
  }

  TemporaryFolder folder;
  ModelConfig model = must(read_model_config(kTinyLlama));
  SelfCheckConfig config{.program = folder.path() / "child"};
};

TEST_F(SelfCheck, TheProbesSeeADifferenceAsSmallAsFp8s) {
  const ProbeShapes shapes = probe_shapes(model, 64);
  const auto product = [&](const CudaOptions& options) {
    return must(probe_gemm(options, shapes, probe_matrices(shapes)[2], std::vector{9}))[0];
  };
  const Measurement bf16 = product({});
  const Measurement fp8 = product({.fp8 = true});
  EXPECT_GT(disagreement(fp8, bf16, false), 1);
  EXPECT_LT(disagreement(fp8, bf16, true), 1);
}

TEST_F(SelfCheck, AKernelThatFailsInAnyWayGivesWay) {
  for (const char* script :
       {"echo wrong:", "echo slower:", "kill -KILL $$", "echo passed:; exit 1", ""}) {
    child_does("gemm", script);
    const SelfCheckReport report = must(check({.gemm_table = "table"}));
    EXPECT_TRUE(report.gemm_gave_way && !report.attention_gave_way) << script;
    EXPECT_TRUE(report.options.gemm == GemmChoice::kCublas && !report.options.gemm_table);
    EXPECT_EQ(report.warnings.size(), 1U);
  }
  child_does("attention", "echo wrong:");
  const SelfCheckReport report = must(check());
  EXPECT_TRUE(report.attention_gave_way && report.options.portable_attention);
  EXPECT_EQ(report.options.gemm, GemmChoice::kAuto);
}

TEST_F(SelfCheck, AHungChildIsEndedByTheLimitOrByAStop) {
  child_does("gemm", "exec sleep 600");
  config.keep_going = [] { return false; };
  EXPECT_EQ(check().status().code(), StatusCode::kCancelled);
  config.keep_going = nullptr;
  config.limit = std::chrono::milliseconds(100);
  EXPECT_TRUE(must(check()).gemm_gave_way);
}

TEST_F(SelfCheck, AKernelStaysIfTheCheckCannotRunOrIsNotWanted) {
  EXPECT_EQ(must(check()).warnings.size(), 2U);  // there is no child yet
  child_does("gemm", "echo unchecked:");
  EXPECT_FALSE(must(check()).gemm_gave_way);
  child_does("gemm", "echo wrong:");
  EXPECT_TRUE(must(check({.gemm = GemmChoice::kTakt})).warnings.empty());
}

TEST_F(SelfCheck, WithoutCublasToTurnToAWrongGemmIsFatalAndASlowOneStays) {
  child_does("gemm", "echo wrong:it differs");
  EXPECT_TRUE(check({.deterministic = true})
                  .status()
                  .message()
                  .ends_with("it differs; deterministic: true rules out cuBLAS"));
  child_does("gemm", "echo slower:");
  const SelfCheckReport report = must(check({.fp8 = true}));
  EXPECT_FALSE(report.gemm_gave_way);
  EXPECT_EQ(report.warnings.size(), 1U);
}

TEST_F(SelfCheck, ATimingNeverChangesDeterministicAttention) {
  child_does("attention", "echo slower:");
  EXPECT_TRUE(must(check()).attention_gave_way);
  EXPECT_FALSE(must(check({.deterministic = true})).attention_gave_way);
  EXPECT_TRUE(must(check({.fp8_cache = true})).warnings.empty());
}

TEST_F(SelfCheck, OnlyAPassIsRememberedAndOnlyForTheSameBuildAndShapes) {
  config.cache = folder.path() / "cache";
  const std::string script = "cat " + (folder.path() / "verdict").string();
  child_does("gemm", script);
  const auto gives_way_when_child_says = [&](const char* verdict) {
    folder.write("verdict", verdict);
    return must(check()).gemm_gave_way;
  };
  EXPECT_TRUE(gives_way_when_child_says("slower:"));
  EXPECT_FALSE(gives_way_when_child_says("passed:"));
  EXPECT_FALSE(gives_way_when_child_says("wrong:"));
  ++model.hidden_size;
  EXPECT_TRUE(gives_way_when_child_says("wrong:"));
  --model.hidden_size;
  child_does("gemm", script + " # another build");
  EXPECT_TRUE(gives_way_when_child_says("wrong:"));
}

}  // namespace
}  // namespace takt::cuda

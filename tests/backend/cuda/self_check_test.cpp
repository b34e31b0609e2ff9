// How the self-check judges, and what it does about each verdict. A script plays the child.

#include "takt/backend/cuda/self_check.h"

#include <gtest/gtest.h>

#include <array>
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

TEST(GreedyShortfall, SeparatesANearTieFromABlindPick) {
  const std::vector<float> logits = {4, 3.5, 0, -7.5};
  EXPECT_EQ(greedy_shortfall(logits, 0), 0);
  EXPECT_EQ(greedy_shortfall(logits, 1), 0.125);
  EXPECT_EQ(greedy_shortfall(logits, 2), 1);
  EXPECT_EQ(greedy_shortfall(std::vector<float>{4, NAN}, 0), INFINITY);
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

// The host's reference is close enough to tell the FP8 cache's rounding from bf16's.
TEST_F(SelfCheck, DecodeAttentionIsComparedWithTheHost) {
  const auto error = [&](const CudaOptions& options) {
    const std::array cases = {AttentionCase{.sequences = 2, .tokens = 1, .context = 270}};
    return must(probe_attention(options, probe_shapes(model, 64), cases))[0].host_disagreement;
  };
  const double bf16 = error({});
  EXPECT_TRUE(bf16 > 0 && bf16 < 0.2) << bf16;
  const double fp8 = error({.fp8_cache = true});
  EXPECT_TRUE(fp8 > 0.1 && fp8 < 0.5) << fp8;
}

TEST_F(SelfCheck, WrongPortableAttentionIsFatal) {
  child_does("portable", "echo wrong:it differs");
  EXPECT_TRUE(check({.fp8_cache = true})
                  .status()
                  .message()
                  .ends_with("the host: it differs; no other kernel can take its place"));
}

TEST_F(SelfCheck, TheProbeOfAnFp8CheckpointRunsTheFp8Gemm) {
  const ProbeShapes shapes = probe_shapes(model, 64);
  const ProbeMatrix matrix{.outputs = 200, .inputs = 300, .is_stored_in_fp8 = true};
  const auto product = [&](GemmChoice gemm) {
    return must(probe_gemm({.gemm = gemm}, shapes, matrix, std::vector{9}))[0];
  };
  EXPECT_GT(disagreement(product(GemmChoice::kAuto), product(GemmChoice::kCublas), false), 1);
  const Kind kind = judge_stored_fp8({}, shapes, true).kind;
  EXPECT_TRUE(kind == Kind::kPassed || kind == Kind::kSlower);
}

TEST_F(SelfCheck, AnFp8CheckpointGivesWayWhenWrongButNotWhenSlow) {
  child_does("stored-fp8", "echo wrong:");
  EXPECT_FALSE(must(check()).gemm_gave_way);
  model.stored_in_fp8 = true;
  EXPECT_EQ(must(check()).options.gemm, GemmChoice::kCublas);
  EXPECT_FALSE(check({.deterministic = true}).ok());
  child_does("stored-fp8", "echo slower:");
  const SelfCheckReport report = must(check());
  EXPECT_FALSE(report.gemm_gave_way);
  EXPECT_EQ(report.warnings.size(), 1U);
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
  EXPECT_EQ(must(check()).warnings.size(), 3U);  // there is no child yet
  child_does("gemm", "echo unchecked:");
  EXPECT_FALSE(must(check()).gemm_gave_way);
  child_does("gemm", "echo wrong:");
  EXPECT_TRUE(must(check({.gemm = GemmChoice::kTakt})).warnings.empty());
}

TEST_F(SelfCheck, AttentionIsCheckedWhateverTheGemm) {
  for (const GemmChoice gemm : {GemmChoice::kTakt, GemmChoice::kCublas}) {
    child_does("attention", "echo wrong:");
    const SelfCheckReport report = must(check({.gemm = gemm}));
    EXPECT_TRUE(report.attention_gave_way && report.options.portable_attention);
    EXPECT_EQ(report.options.gemm, gemm);
    child_does("portable", "echo wrong:");
    EXPECT_FALSE(check({.gemm = gemm}).ok());
  }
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

// The choice of tiles, and the table that overrules it. These need no GPU.

#include <gtest/gtest.h>

#include <array>
#include <random>

#include "src/backend/cuda/gemm_table.h"
#include "tests/support/must.h"

namespace takt::cuda {
namespace {

constexpr GemmLimits kH100{.multiprocessors = 132, .pairs = 66};

// Weight rows and depth: QKV, the attention output, gate and up, down, and the head.
constexpr std::array<std::pair<int32_t, int32_t>, 5> kLlama8b = {
    {{6144, 4096}, {4096, 4096}, {28672, 4096}, {4096, 14336}, {128256, 4096}}};

// The share of the multiprocessors that have a tile's stage to work on, over the whole launch.
double occupancy(const GemmShape& shape) {
  const GemmPlan plan = plan_gemm(shape, kH100);
  const int32_t split_waves = divide_up(plan.units() - plan.whole_tiles, plan.clusters);
  const double waves =
      divide_up(plan.whole_tiles, plan.clusters) + (1.0 * split_waves / plan.tiling.splits);
  return plan.tiles * plan.tiling.cluster / (waves * kH100.multiprocessors);
}

TEST(PlanGemm, KeepsAnH100BusyOnLlama8b) {
  for (const auto& [rows, depth] : kLlama8b) {
    for (const bool is_fp8 : {false, true}) {
      for (int32_t tokens = 1; tokens <= 8192; tokens += tokens < 512 ? 1 : 256) {
        ASSERT_GE(occupancy({tokens, rows, depth, is_fp8}), tokens <= kMaxDecodeTokens ? 0.9 : 0.7)
            << tokens << " x " << rows << " x " << depth << (is_fp8 ? " in FP8" : "");
      }
    }
  }
}

TEST(PlanGemm, DecodeReadsEachWeightOnceAndSplitsAsForOneToken) {
  for (const auto& [rows, depth] : kLlama8b) {
    const GemmPlan alone = plan_gemm({1, rows, depth}, kH100);
    for (int32_t tokens = 1; tokens <= kMaxDecodeTokens; ++tokens) {
      const GemmPlan plan = plan_gemm({tokens, rows, depth}, kH100);
      EXPECT_GE(plan.tiling.tokens, tokens);
      EXPECT_EQ(plan.tiling.splits, alone.tiling.splits);
      EXPECT_EQ(plan.whole_tiles * plan.tiling.cluster, alone.whole_tiles);
    }
  }
}

TEST(PlanGemm, LargeProductsTakeLargeTilesInAsManyPairsAsTheGpuRuns) {
  const GemmShape shape{.tokens = 4096, .weight_rows = 4096, .depth = 4096};
  EXPECT_EQ(plan_gemm(shape, kH100).tiling, (GemmTiling{128, 256, 2, 1}));
  EXPECT_EQ(plan_gemm(shape, {.multiprocessors = 132, .pairs = 64}).clusters, 64);
  EXPECT_EQ(plan_gemm(shape, {.multiprocessors = 132, .pairs = 0}).tiling.cluster, 1);
}

void check_fit(const GemmShape& shape, const GemmPlan& plan, const GemmLimits& limits) {
  const GemmTiling& tiling = plan.tiling;
  ASSERT_TRUE(is_known_tiling(tiling));
  ASSERT_EQ(plan.tiles, divide_up(shape.tokens, tiling.tokens) *
                            divide_up(shape.weight_rows, tiling.weight_rows * tiling.cluster));
  ASSERT_EQ(plan.clusters,
            std::min(plan.units(), tiling.cluster == 1 ? limits.multiprocessors : limits.pairs));
  ASSERT_LE(tiling.splits, std::min(limits.max_splits, shape.stages()));
  const int32_t split_tiles = (plan.tiles - plan.whole_tiles) * tiling.cluster;
  ASSERT_LE(split_tiles * tiling.splits * tiling.tokens * tiling.weight_rows,
            kPartialsPerMultiprocessor * limits.multiprocessors);
  ASSERT_LE(split_tiles * tiling.weight_rows / 64,
            kCountersPerMultiprocessor * limits.multiprocessors);
}

TEST(PlanGemm, EveryCandidateFitsTheKernelsAndTheirWorkspace) {
  std::mt19937 random(1);
  const auto up_to = [&](int bits) {
    return static_cast<int32_t>(1 + (random() % (1U << (random() % bits))));
  };
  for (int i = 0; i < 5000; ++i) {
    GemmLimits limits{.multiprocessors = up_to(9), .max_splits = i % 4 == 0 ? 1 : kMaxSplits};
    limits.pairs = std::max(0, (limits.multiprocessors / 2) - (i % 3));
    const GemmShape shape{up_to(14), up_to(19), up_to(17), i % 2 == 0};
    ASSERT_NO_FATAL_FAILURE(check_fit(shape, plan_gemm(shape, limits), limits)) << i;
    for (const GemmTiling& tiling : gemm_candidates(shape, limits)) {
      const GemmPlan plan = plan_gemm(shape, tiling, limits).value_or(GemmPlan{});
      ASSERT_NO_FATAL_FAILURE(check_fit(shape, plan, limits)) << i;
    }
  }
}

const std::string kHeading = "takt-gemm-table 1\ndevice NVIDIA H100\n";

TEST(GemmTable, ReadsWhatItWritesAndFindsByShapeTypeAndTokens) {
  const GemmTiling first{64, 64, 2, 4};
  const GemmTiling second{128, 256, 1, 1};
  const std::string text = to_text(
      {"NVIDIA H100", {{17, {64, 6144, 4096, false}, first}, {1, {99, 6144, 4096, true}, second}}});
  EXPECT_TRUE(text.starts_with(kHeading));
  EXPECT_TRUE(text.ends_with("\nbf16 6144 4096 17 64 64 64 2 4\nfp8 6144 4096 1 99 128 256 1 1\n"));
  const Result<GemmTable> table = parse_gemm_table(text);
  ASSERT_TRUE(table.ok());
  EXPECT_EQ(table->device, "NVIDIA H100");
  EXPECT_EQ(table->find({17, 6144, 4096}), first);
  EXPECT_EQ(table->find({64, 6144, 4096}), first);
  EXPECT_EQ(table->find({64, 6144, 4096, true}), second);
  for (const GemmShape& other :
       {GemmShape{16, 6144, 4096}, {65, 6144, 4096}, {20, 4096, 4096}, {20, 6144, 6144}}) {
    EXPECT_EQ(table->find(other), std::nullopt);
  }
}

TEST(GemmTable, OpensTheReleasedSampleWhole) {
  const GemmTable table = must(read_gemm_table("data/released/gemm-table-1.txt"));
  EXPECT_EQ(table.device, "A made-up GPU");
  EXPECT_EQ(table.entries.size(), 5);
  EXPECT_EQ(table.find({20, 6144, 4096, false}), (GemmTiling{64, 64, 2, 4}));
}

TEST(GemmTable, NamesTheLineThatIsWrong) {
  for (const auto& [text, start] : std::initializer_list<std::pair<std::string, std::string>>{
           {"", "line 1: expected 'takt-gemm-table 1'"},
           {"takt-gemm-table 2\n", "line 1: expected"},
           {"takt-gemm-table 1\n", "line 2: expected 'device'"},
           {kHeading + "\n# note\nbf16 1 1 1 1 64 16 1\n", "line 5: expected type weight_rows"},
           {kHeading + "bf16 1 1 1 1 64 16 1 1 1\n", "line 3: expected"},
           {kHeading + "bf16 1 99999999999 1 1 64 16 1 1\n", "line 3: expected"},
           {kHeading + "int8 1 1 1 1 64 16 1 1\n", "line 3: the type"},
           {kHeading + "fp8 1 1 2 1 64 16 1 1\n", "line 3: sizes"},
           {kHeading + "fp8 1 1 1 1 64 32 1 1\n", "line 3: no kernel"},
           {kHeading + "fp8 1 1 1 1 64 16 2 1\n", "line 3: no kernel"},
           {kHeading + "fp8 1 1 1 1 64 64 1 0\n", "line 3: no kernel"},
           {kHeading + std::string(1 << 16, '\n'), "more than 65536 bytes"}}) {
    const std::string message = parse_gemm_table(text).status().message();
    EXPECT_TRUE(message.starts_with(start)) << message;
  }
  EXPECT_EQ(read_gemm_table("data").status().message(), "data: not a file that can be read");
  EXPECT_EQ(read_gemm_table("ops/CMakeLists.txt").status().message(),
            "ops/CMakeLists.txt: line 1: expected 'takt-gemm-table 1'");
}

}  // namespace
}  // namespace takt::cuda

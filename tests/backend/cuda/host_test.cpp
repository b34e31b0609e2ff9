// What the CUDA back end works out on the host. These run on the real runtime, and need no GPU.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <random>
#include <tuple>

#include "kernels/cuda/attention_prefill.h"
#include "src/backend/cuda/attention_plan.h"
#include "src/backend/cuda/bounds.h"
#include "takt/backend/cuda/cuda_ops.h"

namespace takt::cuda {
namespace {

constexpr int64_t kGiB = int64_t{1} << 30;

OpsConfig llama_8b() {
  return {.layers = 32,
          .heads = 32,
          .kv_heads = 8,
          .head_size = 128,
          .vocabulary_size = 128256,
          .rope_frequencies = std::vector<float>(64),
          .block_size = 64,
          .max_tokens = 8192,
          .max_sequences = 256,
          .max_positions = 131072};
}

TEST(FindCudaDevice, SaysWhyWhenThereIsNoDriver) {
  if (std::filesystem::exists("/proc/driver/nvidia")) GTEST_SKIP() << "this machine has a driver";
  const Result<std::string> device = find_cuda_device();
  ASSERT_EQ(device.status().code(), StatusCode::kUnavailable);
  EXPECT_NE(device.status().message().find("NVIDIA"), std::string::npos);
  EXPECT_EQ(make_cuda_ops(llama_8b(), {}).status().message(), device.status().message());
}

TEST(MakeCudaOps, NamesWhatItCannotTake) {
  const auto refusal = [](auto change, const CudaOptions& options = {}) {
    OpsConfig config = llama_8b();
    change(config);
    const Status status = make_cuda_ops(config, options).status();
    return status.code() == StatusCode::kInvalidArgument ? status.message() : "not refused";
  };
  EXPECT_EQ(refusal([](OpsConfig& c) { c.head_size = 96; }),
            "the head size is 96, and CUDA takes 64 or 128");
  for (const int32_t size : {8, 48, 512}) {
    EXPECT_TRUE(refusal([&](OpsConfig& c) { c.block_size = size; }).starts_with("block-size"));
  }
  EXPECT_TRUE(refusal([](OpsConfig& c) { c.vocabulary_size = 1 << 24; }).starts_with("the voc"));
  EXPECT_TRUE(refusal([](OpsConfig& c) { c.max_tokens = 1 << 30; }).starts_with("a step's"));
  for (const double share : {0.0, 1.5, std::nan("")}) {
    EXPECT_TRUE(refusal([](OpsConfig&) {}, {.memory_utilization = share}).starts_with("gpu-mem"));
  }
}

TEST(CheckStepDeathTest, StopsAnIndexOutsideItsTable) {
  const Step good{.tokens = {5},
                  .blocks = {3},
                  .segments = {{.position = 63, .token_count = 1, .block_count = 1}}};
  check_step(good, llama_8b(), 4);
  EXPECT_DEATH(check_step(good, llama_8b(), 3), "cache_blocks");
  Step bad = good;
  bad.segments[0].position = 64;
  EXPECT_DEATH(check_step(bad, llama_8b(), 4), "block_count");
  bad = good;
  bad.tokens[0] = llama_8b().vocabulary_size;
  EXPECT_DEATH(check_step(bad, llama_8b(), 4), "vocabulary_size");
}

TEST(CacheBudget, IsTheShareOfTheCardLessWhatWeHold) {
  const auto budget = [](int64_t free_before, int64_t free_now, double share) {
    return cache_budget({free_before * kGiB, 80 * kGiB}, {free_now * kGiB, 80 * kGiB}, share);
  };
  EXPECT_EQ(*budget(80, 64, 0.75), 44 * kGiB);
  // Another process holds 10 GiB, which our share leaves room for, and then 40, which it does not.
  EXPECT_EQ(*budget(70, 54, 0.75), 44 * kGiB);
  EXPECT_EQ(*budget(40, 24, 0.75), (24 * kGiB) - (kGiB / 4));
  EXPECT_EQ(budget(80, 64, 0.125).status().message(),
            "no GPU memory is left for the KV cache: gpu-memory-utilization allows 10240 MiB of "
            "81920 MiB, weights and buffers take 16384 MiB, and 65536 MiB are free");
}

// Each row meets each of its keys once, and no two splits share a partial row.
void check_plan(AttentionPlanner& planner, const std::vector<Segment>& segments, int32_t group) {
  const auto plan = planner.plan(segments);
  const int32_t tokens = segments.back().token_begin + segments.back().token_count;
  ASSERT_LE(std::ssize(plan), std::min(planner.graph_items(tokens), planner.max_items()));
  const auto size = static_cast<int32_t>(plan.size());
  for (int32_t i = 0; i < size; ++i) {
    const AttentionItem& item = plan[i];
    if (i < planner.wgmma_items(size)) {
      ASSERT_TRUE(item.row_count <= kPrefillRows && item.row_begin % group == 0);
      ASSERT_EQ(item.splits, 1);
    } else {
      ASSERT_LE(item.row_count, kAttentionRows);
    }
    if (i == 0 || i == planner.wgmma_items(size)) continue;
    ASSERT_LE(item.key_end - item.key_begin, plan[i - 1].key_end - plan[i - 1].key_begin);
  }
  std::vector<AttentionItem> items(plan.begin(), plan.end());
  std::ranges::sort(items, {}, [](const AttentionItem& item) {
    return std::tuple(item.token_begin, item.row_begin, item.split);
  });
  auto item = items.begin();
  int32_t partial_rows = 0;
  for (const Segment& segment : segments) {
    for (int32_t row = 0; row < segment.token_count * group;) {
      ASSERT_NE(item, items.end());
      const AttentionItem tile = *item;
      ASSERT_LE(tile.splits, std::min<int64_t>(kMaxKeySplits, items.end() - item));
      ASSERT_LE(tile.row_count, (segment.token_count * group) - row);
      int32_t key = 0;
      for (int32_t split = 0; split < tile.splits; ++split, ++item) {
        ASSERT_EQ(std::tie(item->token_begin, item->row_begin, item->split, item->key_begin),
                  std::tie(segment.token_begin, row, split, key));
        ASSERT_TRUE(key % kAttentionKeys == 0 && item->key_end > key);
        ASSERT_TRUE(tile.splits == 1 || item->partial_begin == partial_rows);
        key = item->key_end;
      }
      row += tile.row_count;
      ASSERT_EQ(key, segment.position + ((row - 1) / group) + 1);
      if (tile.splits > 1) partial_rows += tile.splits * tile.row_count;
    }
  }
  EXPECT_EQ(item, items.end());
  EXPECT_LE(partial_rows, planner.max_partial_rows());
}

TEST(AttentionPlanner, CoversEveryRowAndKeyWithinItsBounds) {
  std::mt19937 random(2);
  const auto below = [&](int32_t limit) { return static_cast<int32_t>(random() % limit); };
  for (int i = 0; i < 200; ++i) {
    OpsConfig config = llama_8b();
    config.kv_heads = 1 + below(8);
    config.heads = config.kv_heads * (1 + below(i % 4 == 0 ? 80 : 8));
    AttentionPlanner planner(config, {.deterministic = i % 5 == 0}, i % 3 == 0 ? 80 : 90);
    std::vector<Segment> segments;
    int32_t tokens = 0;
    for (int32_t left = 1 + below(100); left > 0; --left) {
      const int32_t count = below(4) == 0 ? 1 + below(80) : 1;
      segments.push_back({below(1 << below(17)), tokens, count});
      tokens += count;
    }
    ASSERT_NO_FATAL_FAILURE(check_plan(planner, segments, config.heads / config.kv_heads)) << i;
  }
}

TEST(AttentionPlanner, GivesTheWgmmaKernelTheLongSegmentsOfALargeStep) {
  const auto items = [](int32_t tokens, const CudaOptions& options = {}, int32_t capability = 90,
                        int32_t block_size = 64) {
    OpsConfig config = llama_8b();
    config.block_size = block_size;
    AttentionPlanner planner(config, options, capability);
    const std::vector<Segment> segments = {{9, 0, 1}, {0, 1, tokens}};
    return planner.wgmma_items(static_cast<int32_t>(planner.plan(segments).size()));
  };
  EXPECT_EQ(items(255), 0);
  EXPECT_EQ(items(256), 8);
  EXPECT_EQ(items(1, {.deterministic = true}), 2);
  EXPECT_EQ(items(256, {.portable_attention = true}), 0);
  EXPECT_EQ(items(256, {.fp8_cache = true}), 0);
  EXPECT_EQ(items(256, {}, 100), 0);
  EXPECT_EQ(items(256, {}, 90, 32), 0);
}

TEST(AttentionPlanner, SplitsByAFixedSizeUntilThereAreBlocksEnough) {
  AttentionPlanner planner(llama_8b(), {}, 90);
  const auto longest_split = [&](int32_t sequences, int32_t keys) {
    std::vector<Segment> segments(sequences);
    for (int32_t i = 0; i < sequences; ++i) segments[i] = {keys - 1, i, 1};
    check_plan(planner, segments, 4);
    const AttentionItem first = planner.plan(segments).front();
    return first.key_end - first.key_begin;
  };
  EXPECT_EQ(longest_split(1, 1000), kSplitKeys);
  EXPECT_EQ(longest_split(8, 4096), kSplitKeys);
  EXPECT_EQ(longest_split(9, 4096), 2 * kSplitKeys);
  EXPECT_EQ(longest_split(64, 4096), 2048);
  EXPECT_EQ(longest_split(1, 131072), 131072 / kMaxKeySplits);
  EXPECT_EQ(longest_split(256, 131072), 131072);
}

}  // namespace
}  // namespace takt::cuda

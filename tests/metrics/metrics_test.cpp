#include "takt/metrics/metrics.h"

#include <gtest/gtest.h>

#include <cmath>

#include "tests/metrics/exposition.h"

namespace takt {
namespace {

using namespace std::chrono_literals;

constexpr TimePoint kStart{1h};

Timeline tokens_at(std::initializer_list<Duration> times) {
  Timeline timeline(kStart, kStart);
  timeline.mark_scheduled(kStart);
  for (const Duration time : times) timeline.mark_token(kStart + time);
  return timeline;
}

TEST(Timeline, GivesTheMeanAndTheWorstGap) {
  const Timing timing = tokens_at({300ms, 340ms, 380ms, 580ms, 620ms, 660ms}).timing();
  EXPECT_EQ(timing.ttft, 300ms);
  EXPECT_EQ(timing.tpot, 72ms);
  EXPECT_EQ(timing.max_gap, 200ms);
  EXPECT_EQ(timing.e2e, 660ms);
}

TEST(Timeline, TimeToFirstTokenIsItsThreeParts) {
  Timeline timeline(kStart, kStart + 100ms);
  EXPECT_EQ(timeline.mark_scheduled(kStart + 600ms), 500ms);
  EXPECT_EQ(timeline.mark_token(kStart + 650ms), std::nullopt);
  const Timing timing = timeline.timing();
  EXPECT_EQ(timing.tokenize, 100ms);
  EXPECT_EQ(timing.queue, 500ms);
  EXPECT_EQ(timing.prefill, 50ms);
  EXPECT_EQ(timing.ttft, 650ms);
  EXPECT_EQ(timing.tpot, std::nullopt);
  EXPECT_EQ(timing.max_gap, std::nullopt);
}

TEST(Timeline, QueueTimeIsNeverNegative) {
  EXPECT_EQ(Timeline(kStart, kStart + 2ms).mark_scheduled(kStart + 1ms), 0ms);
}

TEST(Targets, EachOneThatIsSetMustHold) {
  const Timing timing = tokens_at({300ms, 310ms, 320ms, 420ms}).timing();
  EXPECT_TRUE(Targets{}.met_by(timing));
  EXPECT_TRUE((Targets{300ms, 100ms, 40ms, 420ms}.met_by(timing)));
  EXPECT_FALSE(Targets{.ttft = 299ms}.met_by(timing));
  EXPECT_FALSE(Targets{.max_gap = 99ms}.met_by(timing));
  EXPECT_FALSE(Targets{.tpot = 39ms}.met_by(timing));
  EXPECT_FALSE(Targets{.e2e = 419ms}.met_by(timing));
}

TEST(Targets, AWaitInProgressCounts) {
  const Targets targets{.ttft = 300ms, .max_gap = 50ms};
  EXPECT_TRUE(tokens_at({}).on_target(targets, kStart + 300ms));
  EXPECT_FALSE(tokens_at({}).on_target(targets, kStart + 301ms));
  EXPECT_TRUE(tokens_at({290ms}).on_target(targets, kStart + 340ms));
  EXPECT_FALSE(tokens_at({290ms}).on_target(targets, kStart + 341ms));
}

TEST(Buckets, PutAnyQuantileWithinAQuarter) {
  const std::vector<Duration> buckets = default_buckets();
  EXPECT_EQ(buckets.front(), 100us);
  EXPECT_EQ(buckets.back(), 10min);
  for (size_t i = 1; i < buckets.size(); ++i) {
    EXPECT_GT(buckets[i], buckets[i - 1]);
    EXPECT_LE(buckets[i] * 4, buckets[i - 1] * 5);
  }
}

TEST(Metrics, ThreeGapsAreThreeSamplesAndOneMean) {
  Metrics metrics({.model_name = "m"});
  for (const Duration gap : {10ms, 10ms, 100ms}) metrics.next_token(gap);
  metrics.answer_ended(tokens_at({5ms, 15ms, 25ms, 125ms}).timing(), FinishReason::kStop);
  metrics.answer_ended(tokens_at({5ms}).timing(), FinishReason::kLength);
  const std::string text = metrics.render({});
  EXPECT_EQ(series_value(text, "takt_inter_token_latency_seconds_count"), 3);
  EXPECT_EQ(series_value(text, "takt_inter_token_latency_seconds_bucket", "le=\"0.01\""), 2);
  EXPECT_EQ(series_value(text, "takt_request_time_per_output_token_seconds_count"), 1);
  EXPECT_DOUBLE_EQ(series_value(text, "takt_request_time_per_output_token_seconds_sum"), 0.04);
  EXPECT_DOUBLE_EQ(series_value(text, "takt_request_max_token_gap_seconds_sum"), 0.1);
}

TEST(Metrics, AModelNameStaysInsideItsLabel) {
  const std::string text = Metrics({.model_name = "a\"} 1\nb\\"}).render({.running = 3});
  EXPECT_EQ(series_value(text, "takt_num_requests_running", R"(model_name="a\"} 1\nb\\")"), 3);
}

TEST(Metrics, OnlyTheVllmPrefixAddsItsSeries) {
  for (const std::string prefix : {"takt_", "vllm:"}) {
    Metrics metrics({.prefix = prefix, .model_name = "m"});
    metrics.describe_cache(7, 16, true);
    metrics.step(5);
    metrics.answer_ended(tokens_at({5ms}).timing(), FinishReason::kLength);
    const std::string text = metrics.render({});
    EXPECT_EQ(series_value(text, prefix + "iteration_tokens_sum"), 5);
    for (const double value :
         {series_value(text, prefix + "request_success_total", "finished_reason=\"length\""),
          series_value(text, prefix + "iteration_tokens_total_count"),
          series_value(text, prefix + "cache_config_info", "num_gpu_blocks=\"7\"")}) {
      EXPECT_TRUE(prefix == "vllm:" ? value == 1 : std::isnan(value));
    }
  }
}

}  // namespace
}  // namespace takt

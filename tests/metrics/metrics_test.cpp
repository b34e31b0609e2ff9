#include "takt/metrics/metrics.h"

#include <gtest/gtest.h>

#include <cmath>

#include "tests/metrics/exposition.h"

namespace takt {
namespace {

using namespace std::chrono_literals;

constexpr TimePoint kStart{1h};

Timing tokens_at(std::initializer_list<Duration> times) {
  StepClocks clocks;
  Timeline timeline(kStart, kStart, clocks);
  timeline.mark_scheduled(kStart, 1);
  for (const Duration time : times) timeline.mark_token(kStart + time);
  return timeline.timing();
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
  metrics.answer_ended(tokens_at({5ms, 15ms, 25ms, 125ms}), FinishReason::kStop);
  metrics.answer_ended(tokens_at({5ms}), FinishReason::kLength);
  const std::string text = metrics.render({});
  EXPECT_EQ(series_value(text, "takt_inter_token_latency_seconds_count"), 3);
  EXPECT_EQ(series_value(text, "takt_inter_token_latency_seconds_bucket", "le=\"0.01\""), 2);
  EXPECT_EQ(series_value(text, "takt_request_time_per_output_token_seconds_count"), 1);
  EXPECT_DOUBLE_EQ(series_value(text, "takt_request_time_per_output_token_seconds_sum"), 0.04);
  EXPECT_DOUBLE_EQ(series_value(text, "takt_request_max_token_gap_seconds_sum"), 0.1);
}

TEST(Metrics, BoundsAreSpeltAsRulesWouldSpellThem) {
  Metrics metrics({.model_name = "m"});
  metrics.next_token(70ms);
  metrics.next_token(1h);
  const std::string text = metrics.render({});
  for (const auto& [bound, count] :
       {std::pair("0.0001", 0), {"0.07", 1}, {"600", 1}, {"+Inf", 2}}) {
    const std::string label = std::string("le=\"") + bound + "\"";
    EXPECT_EQ(series_value(text, "takt_inter_token_latency_seconds_bucket", label), count);
  }
}

TEST(Metrics, AModelNameStaysInsideItsLabel) {
  const std::string text = Metrics({.model_name = "a\"} 1\nb\\"}).render({.running = 3});
  EXPECT_EQ(series_value(text, "takt_num_requests_running", R"(model_name="a\"} 1\nb\\")"), 3);
}

TEST(Metrics, OnlyTheVllmPrefixAddsItsSeries) {
  for (const std::string prefix : {"takt_", "vllm:"}) {
    Metrics metrics({.prefix = prefix, .model_name = "m"});
    metrics.describe_cache(7, 16, true);
    metrics.step({.tokens = 5});
    metrics.answer_ended(tokens_at({5ms}), FinishReason::kLength);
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

TEST(Metrics, EveryMissHasACause) {
  Metrics metrics({.model_name = "m"});
  const std::vector<Miss> slow = {{Target::kTtft, Cause::kQueueSlots},
                                  {Target::kItl, Cause::kOthersPrefill}};
  metrics.request_judged(Outcome::kSucceeded);
  metrics.request_judged(Outcome::kSucceeded, slow);
  metrics.request_judged(Outcome::kCancelled, slow);
  metrics.request_judged(Outcome::kRejected);
  metrics.request_judged(Outcome::kCancelled);
  metrics.request_judged(Outcome::kInvalid, slow);
  const std::string text = metrics.render({});
  EXPECT_EQ(series_value(text, "takt_slo_requests_total", R"(result="met")"), 1);
  EXPECT_EQ(series_value(text, "takt_slo_requests_total", R"(result="missed")"), 3);
  const auto misses = [&](const char* labels) {
    return series_value(text, "takt_slo_misses_total", labels);
  };
  EXPECT_EQ(misses(R"(cause="queue_slots",target="ttft")"), 2);
  EXPECT_EQ(misses(R"(cause="others_prefill",target="itl")"), 2);
  EXPECT_EQ(misses(R"(cause="rejected",target="outcome")"), 1);
  EXPECT_EQ(misses(R"(cause="preempted",target="e2e")"), 0);
}

TEST(Metrics, PredictionErrorIsOverTheRealTime) {
  Metrics metrics({.model_name = "m"});
  metrics.step({.started_at = kStart, .finished_at = kStart + 20ms, .predicted = 15ms});
  metrics.step({.started_at = kStart, .finished_at = kStart + 20ms, .predicted = 25ms});
  metrics.step({.started_at = kStart, .finished_at = kStart + 20ms});
  const std::string text = metrics.render({});
  EXPECT_EQ(series_value(text, "takt_step_seconds_count"), 3);
  EXPECT_EQ(series_value(text, "takt_step_prediction_error_ratio_count"), 2);
  EXPECT_DOUBLE_EQ(series_value(text, "takt_step_prediction_error_ratio_sum"), 0.5);
}

TEST(Metrics, ALimitHasOneSeriesWithItsLatestValue) {
  Metrics metrics({.model_name = "m"});
  metrics.set_limit("max-num-seqs", 8);
  metrics.set_limit("max-num-seqs", 2);
  metrics.config_reloaded(ReloadResult::kRejected);
  const std::string text = metrics.render({.targets = {.max_gap = 30ms}});
  EXPECT_EQ(series_value(text, "takt_limit", "max-num-seqs"), 2);
  EXPECT_EQ(series_value(text, "takt_target_seconds", "itl"), 0.03);
  EXPECT_EQ(series_value(text, "takt_target_seconds", "ttft"), 0);
  EXPECT_EQ(series_value(text, "takt_config_reloads_total", "rejected"), 1);
  EXPECT_EQ(series_value(text, "takt_config_last_reload_successful"), 0);
  EXPECT_GT(series_value(text, "takt_process_resident_memory_bytes"), 1e6);
  EXPECT_GT(series_value(text, "takt_process_cpu_seconds_total"), 0);
}

}  // namespace
}  // namespace takt

// Incidents staged amid random traffic, under each policy and pipeline depth.

#include <gtest/gtest.h>

#include <random>
#include <tuple>

#include "stage.h"
#include "takt/observe/explain.h"
#include "tests/support/must.h"

namespace takt {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kTtft = "Time to first token";
constexpr std::string_view kGap = "Worst gap";

// One section of the output, on one line.
std::string section(const std::string& text, std::string_view title) {
  const size_t begin = text.find(title);
  if (begin == std::string::npos) return text;
  std::string joined;
  for (const char c : text.substr(begin, text.find("\n\n", begin) - begin)) {
    if (c != ' ' && c != '\n') {
      joined += c;
    } else if (!joined.ends_with(' ')) {
      joined += ' ';
    }
  }
  return joined;
}

#define EXPECT_SAYS(text, words) EXPECT_PRED_FORMAT2(testing::IsSubstring, words, text)

class Incidents : public testing::TestWithParam<std::tuple<SchedulingPolicy, int, int>> {
 protected:
  // Poisson arrivals of 100 to 300 tokens in and 20 to 40 out. The device takes some 80 a second.
  void add_traffic(double rate, Duration from, Duration until) {
    for (Duration at = from;;) {
      const double uniform = (random() + 1.0) / 0x1p32;
      at += std::chrono::round<Duration>(1.0s * -std::log(uniform) / rate);
      if (at > until) return;
      arrivals.push_back({at, 100 + static_cast<int32_t>(random() % 200),
                          20 + static_cast<int32_t>(random() % 20)});
    }
  }

  void run() {
    snapshot = stage(arrivals, config, std::get<1>(GetParam()));
    text = explain_tails(snapshot, std::nullopt);
  }

  std::mt19937 random{static_cast<uint32_t>(std::get<2>(GetParam()))};
  std::vector<Arrival> arrivals;
  EngineConfig config{.scheduler = {.num_blocks = 8192,
                                    .block_size = 16,
                                    .max_num_seqs = 256,
                                    .max_num_batched_tokens = 2048,
                                    .enable_prefix_caching = false,
                                    .policy = std::get<0>(GetParam()),
                                    .ttft_target = 500ms,
                                    .itl_target = 100ms},
                      .max_num_waiting_reqs = 10000,
                      .max_num_waiting_tokens = 10'000'000};
  Snapshot snapshot;
  std::string text;
};

TEST_P(Incidents, ABurst) {
  add_traffic(5, 0s, 8s);
  add_traffic(1000, 4s, 4100ms);
  run();
  EXPECT_SAYS(section(text, kTtft), "Cause: a burst of requests");
  EXPECT_SAYS(section(text, kTtft), "max-num-batched-tokens (now 2048)");
}

TEST_P(Incidents, ALongPrompt) {
  add_traffic(10, 0s, 8s);
  arrivals.push_back({3900ms, 100, 100, "victim"});
  arrivals.push_back({4s, 12000, 10, "novel"});
  run();
  const std::string gap = section(text, kGap);
  EXPECT_SAYS(gap, "Cause: a long prompt");
  EXPECT_SAYS(gap, "\"novel\" brought 12,000 uncached tokens");
  EXPECT_SAYS(gap, "max-num-batched-tokens (now 2048)");
  EXPECT_SAYS(section(must(explain_request(snapshot, "cmpl-victim")), kGap),
              "Cause: a long prompt");
  EXPECT_SAYS(section(must(explain_request(snapshot, "novel")), kTtft),
              "Cause: a long prompt, the request's own");
}

TEST_P(Incidents, AKvShortage) {
  config.scheduler.num_blocks = 128;
  add_traffic(5, 0s, 4s);
  for (int i = 0; i < 8; ++i) arrivals.push_back({1s + 100ms * i, 200, 400});
  run();
  for (const std::string_view title : {kTtft, kGap}) {
    EXPECT_SAYS(section(text, title), "Cause: a KV cache shortage");
    EXPECT_SAYS(section(text, title), "Raise kv-cache-memory-bytes");
  }
}

TEST_P(Incidents, ALowMaxNumSeqs) {
  config.scheduler.max_num_seqs = 2;
  add_traffic(15, 0s, 4s);
  run();
  EXPECT_SAYS(section(text, kTtft), "Cause: a full batch (max-num-seqs)");
  EXPECT_SAYS(section(text, kTtft), "Raise max-num-seqs (now 2)");
}

TEST_P(Incidents, DecodesThatFillTheTokenBudget) {
  config.scheduler.max_num_batched_tokens = 4;
  for (int i = 0; i < 7; ++i) arrivals.push_back({100ms * i, 2, 150});
  run();
  EXPECT_SAYS(section(text, kTtft), "Cause: decodes filling every step");
  EXPECT_SAYS(section(text, kTtft), "To make room for prompts, raise");
  EXPECT_SAYS(section(text, kTtft), "max-num-batched-tokens (now 4)");
}

TEST_P(Incidents, SteadyOverloadIsNoBurst) {
  add_traffic(120, 0s, 4s);
  for (Arrival& arrival : arrivals) arrival.output_tokens = 2;
  run();
  EXPECT_SAYS(section(text, kTtft), "Cause: more load than the server can take");
}

TEST_P(Incidents, CalmTrafficIsNone) {
  add_traffic(10, 0s, 8s);
  run();
  for (const char* incident :
       {"burst of", "a long prompt", "shortage", "full batch", "more load"}) {
    EXPECT_PRED_FORMAT2(testing::IsNotSubstring, incident, text);
  }
  snapshot.targets = {.ttft = 500ms, .max_gap = 100ms};
  text = explain_tails(snapshot, std::nullopt);
  EXPECT_SAYS(section(text, kTtft), "Cause: none");
  EXPECT_PRED_FORMAT2(testing::IsNotSubstring, "Do:", text);
}

INSTANTIATE_TEST_SUITE_P(All, Incidents,
                         testing::Combine(testing::Values(SchedulingPolicy::kFcfs,
                                                          SchedulingPolicy::kTargets),
                                          testing::Values(1, 2), testing::Range(0, 3)));

}  // namespace
}  // namespace takt

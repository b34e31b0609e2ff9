// What the `targets` policy promises, on virtual time.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <string>
#include <vector>

#include "tests/engine/scenario.h"
#include "tests/engine/timed_rig.h"

namespace takt {
namespace {

using namespace std::chrono_literals;

Duration length(const StepRecord& step) { return step.finished_at - step.started_at; }

bool refused_for(const TimedRig::Served& one, const std::string& cause) {
  return one.status.code() == StatusCode::kResourceExhausted && one.started_at == kNever &&
         one.status.message().find(cause) != std::string::npos;
}

// The parameter is the depth.
class Targets : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Depth, Targets, testing::Values(1, 2));

TEST_P(Targets, StepsFillTheGapAndChunksShrinkAsAttentionGrows) {
  TimedRig rig(timed_config(), GetParam());
  rig.offer(10, 50, [&](int /*index*/) { return rig.request(1000, 1); });  // earns the model trust
  rig.run_to_idle();
  rig.steps.clear();
  const RequestId stream = rig.submit(16, 500);
  rig.run_steps(5);
  rig.submit(60'000, 1);
  rig.run_to_idle();

  EXPECT_LE(rig.served[stream].worst_gap, 30ms);
  std::erase_if(rig.steps, [](const StepRecord& step) { return step.tokens <= 16; });
  rig.steps.pop_back();  // the rest of the prompt
  for (const StepRecord& step : rig.steps) EXPECT_GT(length(step), 26ms);
  EXPECT_GT(rig.steps.front().tokens, 3 * rig.steps.back().tokens);
}

TEST_P(Targets, WithNothingDecodingPrefillTakesTheWholeBudgetAndNoMore) {
  TimedRig rig(timed_config(), GetParam());
  rig.submit(20'000, 1);
  rig.run_to_idle();
  ASSERT_EQ(rig.steps.size(), 3U);
  EXPECT_EQ(rig.steps[0].tokens, 8192);
  EXPECT_EQ(rig.steps[1].tokens, 8192);
}

TEST_P(Targets, AStepEndsInTimeForAFirstTokenInIt) {
  EngineConfig config = timed_config();
  config.scheduler.ttft_target = 50ms;
  TimedRig rig(config, GetParam());
  rig.submit(8000, 1);
  const RequestId small = rig.submit(100, 1);
  rig.run_to_idle();
  EXPECT_LE(rig.served[small].ttft(), 50ms);
  EXPECT_GT(rig.steps[0].tokens, 1000);
}

TEST_P(Targets, TheMeanGapIsKeptToo) {
  EngineConfig config = timed_config();
  config.scheduler.tpot_target = 15ms;
  TimedRig rig(config, GetParam());
  const RequestId id = rig.submit(16, 200);
  rig.run_steps(20);
  for (int i = 0; i < 30; ++i) rig.submit(4000, 1);
  rig.run_to_idle();
  const TimedRig::Served& stream = rig.served[id];
  const Duration mean = (stream.last_token_at - stream.first_token_at) / 199;
  EXPECT_LE(mean, 15ms);
  EXPECT_GT(mean, 14ms);
  EXPECT_GT(stream.worst_gap, 25ms) << "time saved early is spent on prefill";
  EXPECT_LE(stream.worst_gap, 30ms);
}

TEST_P(Targets, AShortPromptPassesALongOneWithinThreeSteps) {
  for (const Duration ttft : {Duration(100ms), Duration(320ms), Duration(500ms), Duration(60s)}) {
    for (const size_t head_start : {0U, 2U}) {
      EngineConfig config = timed_config();
      config.scheduler.max_num_batched_tokens = 512;
      config.scheduler.ttft_target = ttft;
      TimedRig rig(config, GetParam());
      const RequestId large = rig.submit(8192, 4);
      rig.run_steps(head_start);
      const RequestId small = rig.submit(16, 4);
      rig.run_to_idle();
      EXPECT_LE(rig.served[small].first_token_step, head_start + 3) << to_milliseconds(ttft);
      EXPECT_EQ(rig.served[small].tokens, 4);
      EXPECT_EQ(rig.served[large].tokens, 4);
    }
  }
}

TEST_P(Targets, ShortPromptsDoNotMakeALongOneLate) {
  TimedRig rig(timed_config(), GetParam());
  rig.submit(16, 200);
  rig.run_steps(2);
  const RequestId large = rig.submit(10'000, 1);  // takes about 370 ms
  rig.run_steps(9);
  for (int i = 0; i < 14; ++i) rig.submit(800, 1);
  rig.run_to_idle();
  EXPECT_LE(rig.served[large].ttft(), 500ms);
  EXPECT_EQ(rig.count_on_target(), 16);
}

TEST_P(Targets, TheFewestAreSetAsideCostliestFirst) {
  TimedRig rig(timed_config(), GetParam());
  rig.submit(16, 200);
  rig.run_steps(2);
  const RequestId largest = rig.submit(9000, 1);
  for (const int32_t tokens : {3000, 5000, 2000, 3000}) rig.submit(tokens, 1);
  rig.run_to_idle();
  EXPECT_GT(rig.served[largest].ttft(), 500ms);
  EXPECT_EQ(rig.count_on_target(), 5);
}

TEST_P(Targets, ACachedPrefixCostsNothing) {
  TimedRig rig(timed_config(), GetParam());
  const Request document = rig.request(30'000, 1);
  rig.submit(document);
  rig.run_to_idle();
  for (int i = 0; i < 20; ++i) rig.submit(2000, 1);
  Request again = rig.request(1, 1);
  again.prompt = document.prompt;
  const RequestId id = rig.submit(again);
  const size_t before = rig.steps.size();
  rig.run_to_idle();
  EXPECT_EQ(rig.served[id].first_token_step, before + 1);
}

// Each step is offered more cached requests than it can hold.
TEST_P(Targets, AColdPromptAmidEndlessCachedOnesStartsWithinTheAgeingBound) {
  EngineConfig config = timed_config();
  config.scheduler.ttft_target = 100ms;
  config.scheduler.max_queue_time = 4s;
  TimedRig rig(config, GetParam());
  const auto cached = [&](int /*index*/) {
    Request request = rig.request(1024, 2);
    std::ranges::fill(request.prompt, 0);
    return request;
  };
  rig.offer(1000, 200, cached);
  const RequestId cold = rig.submit(2500, 1);
  rig.offer(1000, 4000, cached);
  EXPECT_GT(rig.served[cold].ttft(), 10 * 100ms) << "it was not even set aside";
  EXPECT_LE(rig.served[cold].started_at - rig.served[cold].arrived_at, 30 * 100ms);
  EXPECT_LE(rig.served[cold].ttft(), (28 * 100ms) + 400ms) << "its own prefill takes 300 ms";
}

TEST_P(Targets, PrioritiesHoldUntilTheWorseHasAgedAndThenTakeTurns) {
  TimedRig rig(timed_config(), GetParam());
  const auto at = [&](int32_t priority) {
    Request request = rig.request(1000, 4);
    request.priority = priority;
    return request;
  };
  for (int i = 0; i < 700; ++i) rig.submit(at(0));  // about 19 s of work
  const RequestId worse = rig.submit(at(1));
  rig.run_until(rig.now + 15s);
  EXPECT_GT(rig.served[worse].ttft(), 13s);
  EXPECT_LE(rig.served[worse].ttft(), 30 * 500ms);

  const RequestId better = rig.submit(at(-1));
  rig.run_to_idle();
  EXPECT_LE(rig.served[better].ttft(), 500ms) << "an aged backlog shut it out";
}

// With one seat to spare for two users in a closed loop, their lane keeps emptying and forming
// anew.
TEST_P(Targets, NeitherABetterPriorityNorADebtOfTokensStarvesARequest) {
  for (const bool by_priority : {true, false}) {
    EngineConfig config = timed_config();
    config.scheduler.ttft_target = 200ms;
    config.scheduler.max_num_seqs = 9;
    TimedRig rig(config, GetParam());
    for (int i = 0; i < 8; ++i) rig.submit(16, 4000);  // tenant 0 draws eight tokens a step
    rig.run_steps(5);
    const auto user_request = [&] {
      Request request = rig.request(16, 30);
      request.priority = by_priority ? -1 : 0;
      request.tenant = by_priority ? 0 : 1;
      return request;
    };
    std::vector<RequestId> users(by_priority ? 2 : 3);
    for (RequestId& id : users) id = rig.submit(user_request());
    rig.run_steps(50);
    const RequestId victim = rig.submit(16, 30);
    for (const TimePoint end = rig.now + 10s; rig.now < end; rig.pipeline().advance()) {
      for (RequestId& id : users) {
        if (rig.served[id].ended_at != kNever) id = rig.submit(user_request());
      }
    }
    EXPECT_GT(rig.served[victim].ttft(), 20 * 200ms) << by_priority;
    EXPECT_LE(rig.served[victim].ttft(), 30 * 200ms) << by_priority;
  }
}

TEST_P(Targets, TenantsShareTokensByWeight) {
  for (const int32_t seats : {256, 4}) {  // short of time, and short of seats
    EngineConfig config = timed_config();
    config.scheduler.max_num_seqs = seats;
    TimedRig rig(config, GetParam());
    constexpr std::array<double, 3> kWeights = {1, 1, 3};
    constexpr std::array<int32_t, 3> kPrompts = {400, 2000, 1000};
    std::map<RequestId, int32_t> tenants;
    for (int i = 0; i < 1500; ++i) {
      Request request = rig.request(kPrompts[i / 500], 10);
      request.tenant = tenants[request.id] = i / 500;
      request.tenant_weight = kWeights[i / 500];
      rig.submit(request);
    }
    rig.run_until(rig.now + 16s);
    std::array<double, 3> tokens{};
    for (const auto& [id, one] : rig.served) {
      if (one.tokens > 0) tokens[tenants[id]] += kPrompts[tenants[id]] + one.tokens;
    }
    EXPECT_NEAR(tokens[1] / tokens[0], 1, 0.1) << seats;
    EXPECT_NEAR(tokens[2] / tokens[0], 3, 0.3) << seats;
  }
}

TEST_P(Targets, AQuietTenantIsOnTimeBesideAFloodAndEarnsNoCredit) {
  EngineConfig config = timed_config();
  config.scheduler.max_queue_time = 20s;
  TimedRig rig(config, GetParam());
  for (int i = 0; i < 1000; ++i) rig.submit(1000, 4);
  rig.run_until(rig.now + 10s);
  std::vector<RequestId> ids;
  for (int i = 0; i < 40; ++i) {
    Request request = rig.request(1000, 4);
    request.tenant = 1;
    ids.push_back(rig.submit(request));
  }
  rig.run_until(rig.now + 4s);
  EXPECT_LE(rig.served[ids.front()].ttft(), 500ms);
  EXPECT_GT(rig.served[ids.back()].ttft(), 1800ms) << "alone it would take 1.1 s";
  EXPECT_LT(rig.served[ids.back()].ttft(), 2800ms);
}

TEST_P(Targets, WhatCannotStartInTimeIsRefusedBeforeTheNextStep) {
  EngineConfig config = timed_config();
  config.scheduler.max_queue_time = 2s;
  TimedRig rig(config, GetParam());
  rig.submit(16, 500);
  rig.run_steps(2);
  const TimePoint burst = rig.now;
  for (int i = 0; i < 100; ++i) rig.submit(2000, 1);  // about 57 ms each
  Request hurried = rig.request(2000, 1);
  hurried.deadline = rig.now + 1s;
  const RequestId late = rig.submit(hurried);
  const RequestId small = rig.submit(16, 1);
  rig.run_steps(2);
  EXPECT_NEAR(to_seconds(rig.pipeline().stats().predicted_queue_delay), 2, 0.2);
  rig.run_to_idle();

  EXPECT_TRUE(refused_for(rig.served[late], "past its deadline"));
  EXPECT_LE(rig.served[small].ttft(), 500ms);
  int refused = 0;
  Duration longest_wait{};
  for (const auto& [id, one] : rig.served) {
    if (one.status.ok()) {
      longest_wait = std::max(longest_wait, one.started_at - one.arrived_at);
      continue;
    }
    refused += refused_for(one, "past max-queue-time (2000 ms)") ? 1 : 0;
    EXPECT_EQ(one.ended_at, burst) << one.status.message();
  }
  EXPECT_GT(refused, 50);
  EXPECT_GT(longest_wait, 1700ms) << "some that could have started were refused";
}

TEST_P(Targets, QuestionsOnTwoNewDocumentsAreNotRefusedForWorkThatIsDoneOnce) {
  EngineConfig config = timed_config();
  config.scheduler.max_queue_time = 3s;
  TimedRig rig(config, GetParam());
  for (int i = 0; i < 200; ++i) {
    Request request = rig.request(20'050, 2);  // 0.6 s alone
    std::fill_n(request.prompt.begin(), 20'000, 1000 + (i % 2));
    std::fill_n(request.prompt.begin(), 500, 0);  // a system prompt
    rig.submit(request);
  }
  rig.run_to_idle();
  for (const auto& [id, one] : rig.served) ASSERT_TRUE(one.status.ok()) << one.status.message();
}

TEST_P(Targets, StreamsThatFillTheirGapStarveNobody) {
  for (int target_us = 5800; target_us < 9000; target_us += 200) {
    EngineConfig config = timed_config();
    config.scheduler.ttft_target = 50ms;
    config.scheduler.itl_target = std::chrono::microseconds(target_us);
    TimedRig rig(config, GetParam());
    for (int i = 0; i < 40; ++i) rig.submit(16, 500);  // 6.8 ms a step, and growing
    rig.run_steps(5);
    const RequestId id = rig.submit(4, 1);
    rig.run_to_idle();
    const TimedRig::Served& one = rig.served[id];
    EXPECT_LE(one.started_at - one.arrived_at, 30 * 50ms) << target_us;
    EXPECT_EQ(rig.pipeline().stats().targets.impossible, target_us < 6700) << target_us;
  }
}

TEST_P(Targets, AnIdleServerRefusesNothing) {
  EngineConfig config = timed_config();
  config.scheduler.max_queue_time = 1ms;
  TimedRig rig(config, GetParam());
  const RequestId id = rig.submit(100'000, 2);
  rig.run_to_idle();
  EXPECT_EQ(rig.served[id].tokens, 2);
}

TEST_P(Targets, AtTwiceCapacityGoodputStaysNearItsPeak) {
  struct Load {
    int32_t seats;
    int32_t output;
    double capacity;  // requests a second, roughly
  };
  for (const Load load : {Load{256, 20, 30}, Load{8, 40, 16}}) {
    double peak = 0;
    double goodput = 0;
    for (const double times : {0.9, 1.1, 1.4, 2.0}) {
      EngineConfig config = timed_config();
      config.scheduler.max_num_seqs = load.seats;
      config.scheduler.max_queue_time = 2s;
      config.scheduler.enable_prefix_caching = false;
      TimedRig rig(config, GetParam());
      Dice dice(2);
      const double rate = times * load.capacity;
      rig.offer(rate, static_cast<int>(rate * 60), [&](int /*index*/) {
        const int32_t prompt = dice.roll(800, 1600);
        return rig.request(prompt, dice.roll(load.output / 2, load.output * 3 / 2));
      });
      rig.run_to_idle();
      goodput = rig.count_on_target() / 60.0;
      peak = std::max(peak, goodput);
      if (times < 2) continue;
      const auto count = [&](const std::string& cause) {
        return std::ranges::count_if(
            rig.served, [&](const auto& entry) { return refused_for(entry.second, cause); });
      };
      EXPECT_GT(count(""), rate * 60 * 0.3) << "it was not overloaded";
      EXPECT_LT(count("still queued"), count("") / 2) << "most refusals should come on arrival";
    }
    EXPECT_GE(goodput, 0.9 * peak) << load.seats;
    EXPECT_GE(goodput, 0.9 * load.capacity) << load.seats;
  }
}

TEST_P(Targets, WhenCostsDoubleGapsAreBackWithinTwentySteps) {
  for (const bool only_prefill : {false, true}) {
    TimedRig rig(timed_config(), GetParam());
    for (int i = 0; i < 16; ++i) rig.submit(100, 2000);
    for (int i = 0; i < 200; ++i) rig.submit(3000, 1);
    rig.run_steps(300);
    rig.steps.clear();
    rig.slowdown = [&](const StepShape& shape) {
      return only_prefill && shape.chunks == 0 ? 1 : 2;
    };
    rig.run_steps(400);

    EXPECT_GT(length(rig.steps[1]), 30ms);
    size_t recovered = 0;
    for (size_t i = 0; i < rig.steps.size(); ++i) {
      if (length(rig.steps[i]) > 30ms) recovered = i + 1;
    }
    RecordProperty("steps", std::to_string(recovered));
    EXPECT_LE(recovered, 20U);
    EXPECT_GT(length(rig.steps.back()), 28ms) << "the gap is no longer used";
  }
}

TEST_P(Targets, NoisyStepsGetAMargin) {
  TimedRig rig(timed_config(), GetParam());
  Dice dice(3);
  rig.slowdown = [&](const StepShape&) { return dice.roll(900, 1100) / 1000.0; };
  rig.offer(20, 600, [&](int /*index*/) { return rig.request(dice.roll(100, 2000), 50); });
  rig.run_to_idle();
  EXPECT_GE(rig.count_on_target(), 594);
}

TEST_P(Targets, NoStreamIsAddedThatWouldBreakTheGapsOfAll) {
  EngineConfig config = timed_config();
  config.scheduler.max_num_seqs = 2000;  // that many decodes would take 46 ms
  TimedRig rig(config, GetParam());
  for (int i = 0; i < 2000; ++i) rig.submit(16, 40);
  rig.run_to_idle();
  for (const auto& [id, one] : rig.served) {
    ASSERT_EQ(one.tokens, 40);
    ASSERT_LE(one.worst_gap, 30ms);
  }
}

TEST_P(Targets, UnsetTargetsAreDerivedAndFollowTheCostsOnlyWhenTheyMoveFar) {
  EngineConfig config = timed_config();
  config.scheduler.ttft_target = config.scheduler.itl_target = std::nullopt;
  TimedRig rig(config, GetParam());
  const EffectiveTargets first = rig.pipeline().stats().targets;
  EXPECT_EQ(first.itl, 31ms);    // 5 x 6.02 ms
  EXPECT_EQ(first.ttft, 250ms);  // 5 x 49.06 ms
  EXPECT_FALSE(first.impossible);

  const auto targets_at = [&](double slowdown) {
    rig.slowdown = [slowdown](const StepShape&) { return slowdown; };
    rig.offer(2, 30, [&](int /*index*/) { return rig.request(1000, 20); });
    rig.run_to_idle();
    return rig.pipeline().stats().targets;
  };
  EXPECT_EQ(targets_at(1.3), first);
  EXPECT_GT(targets_at(3).itl, 55ms);
}

TEST_P(Targets, ADerivedGapDoesNotCapTheBatch) {
  EngineConfig config = timed_config();
  config.scheduler.itl_target = std::nullopt;
  config.scheduler.max_num_seqs = 2000;
  TimedRig rig(config, GetParam());
  for (int i = 0; i < 2000; ++i) rig.submit(16, 100);
  rig.run_to_idle();
  EXPECT_EQ(std::ranges::max(rig.steps, {}, &StepRecord::sequences).sequences, 2000);
}

TEST_P(Targets, ImpossibleTargetsAreReportedAndServedAsIfUnset) {
  const auto run = [&](std::optional<Duration> target) {
    EngineConfig config = timed_config();
    config.scheduler.ttft_target = config.scheduler.itl_target = target;
    TimedRig rig(config, GetParam());
    const EffectiveTargets before = rig.pipeline().stats().targets;
    rig.offer(20, 100, [&](int index) { return rig.request(index % 5 == 0 ? 4000 : 200, 30); });
    rig.run_to_idle();
    EXPECT_EQ(before.impossible, target.has_value());
    EXPECT_EQ(rig.pipeline().stats().targets, before);
    return rig.now;
  };
  EXPECT_EQ(run(2ms), run(std::nullopt));
}

}  // namespace
}  // namespace takt

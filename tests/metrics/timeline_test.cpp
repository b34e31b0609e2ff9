#include "takt/metrics/timeline.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

namespace takt {
namespace {

using namespace std::chrono_literals;
using enum Cause;

constexpr TimePoint kStart{1h};

Parts parts(std::initializer_list<std::pair<Cause, Duration>> times) {
  Parts all;
  for (const auto& [cause, time] : times) all[cause] = time;
  return all;
}

// An engine on virtual time, whose steps follow one another without a pause.
class TimelineTest : public testing::Test {
 protected:
  void run(Duration time, StepRecord step) {
    step.started_at = now;
    step.finished_at = now += time;
    clocks.add(step);
  }
  void decode(Duration time, QueueBlock block = QueueBlock::kNone) {
    run(time, {.tokens = 1, .decode_tokens = 1, .block = block});
  }

  Timeline tokens_at(std::initializer_list<Duration> times) {
    Timeline timeline(kStart, kStart, clocks);
    timeline.mark_scheduled(kStart, 1);
    for (const Duration time : times) timeline.mark_token(kStart + time);
    return timeline;
  }

  StepClocks clocks;
  TimePoint now = kStart;
};

TEST_F(TimelineTest, GivesTheMeanAndTheWorstGap) {
  const Timing timing = tokens_at({300ms, 340ms, 380ms, 580ms, 620ms, 660ms}).timing();
  EXPECT_EQ(timing.ttft, 300ms);
  EXPECT_EQ(timing.tpot, 72ms);
  EXPECT_EQ(timing.max_gap, 200ms);
  EXPECT_EQ(timing.e2e, 660ms);
}

TEST_F(TimelineTest, TimeToFirstTokenIsItsThreeParts) {
  Timeline timeline(kStart, kStart + 100ms, clocks);
  EXPECT_EQ(timeline.mark_scheduled(kStart + 600ms, 1), 500ms);
  EXPECT_EQ(timeline.mark_token(kStart + 650ms), std::nullopt);
  const Timing timing = timeline.timing();
  EXPECT_EQ(timing.tokenize, 100ms);
  EXPECT_EQ(timing.queue, 500ms);
  EXPECT_EQ(timing.prefill, 50ms);
  EXPECT_EQ(timing.ttft, 650ms);
  EXPECT_EQ(timing.tpot, std::nullopt);
  EXPECT_EQ(timing.max_gap, std::nullopt);
  EXPECT_EQ(timing.max_gap_cause, std::nullopt);
}

TEST_F(TimelineTest, QueueTimeIsNeverNegative) {
  EXPECT_EQ(Timeline(kStart, kStart + 2ms, clocks).mark_scheduled(kStart + 1ms, 1), 0ms);
}

TEST_F(TimelineTest, QueueTimeGoesToWhatHeldEachStepBack) {
  decode(50ms, QueueBlock::kMemory);
  Timeline timeline(now + 990ms, now + 990ms, clocks);
  decode(1000ms, QueueBlock::kMemory);  // only its last 10 ms count
  decode(30ms, QueueBlock::kSlots);
  decode(5ms, QueueBlock::kBudget);
  decode(30ms, QueueBlock::kSlots);
  timeline.mark_scheduled(now, 1);
  EXPECT_EQ(timeline.account(now).whole,
            parts({{kQueueMemory, 10ms}, {kQueueSlots, 60ms}, {kQueueBehind, 5ms}}));
}

TEST_F(TimelineTest, StepsThatAreReportedLateDoNotCount) {
  Timeline timeline(now + 40ms, now + 40ms, clocks);
  decode(30ms, QueueBlock::kMemory);
  decode(30ms, QueueBlock::kSlots);
  EXPECT_EQ(timeline.account(now).whole, parts({{kQueueSlots, 20ms}}));
}

TEST_F(TimelineTest, PromptsShareAStepByTheirTokens) {
  Timeline timeline(now, now, clocks);
  timeline.mark_scheduled(now, 100);
  run(80ms, {.tokens = 400});
  timeline.mark_token(now);
  EXPECT_EQ(timeline.timing().parts, parts({{kPrefill, 20ms}, {kOthersPrefill, 60ms}}));
}

TEST_F(TimelineTest, AnUnfinishedPromptIsNotChargedForThoseThatPassedIt) {
  Timeline earlier(now, now, clocks);
  earlier.mark_scheduled(now, 5100);
  run(500ms, {.tokens = 5000});
  Timeline starved(now, now, clocks);
  starved.mark_scheduled(now, 100'000);
  run(10ms, {.tokens = 100});
  earlier.mark_token(now);
  Timeline urgent(now, now, clocks);
  urgent.mark_scheduled(now, 900);
  run(90ms, {.tokens = 900});
  urgent.mark_token(now);
  run(25ms, {.tokens = 250});
  EXPECT_EQ(starved.account(now).whole, parts({{kPrefill, 25ms}, {kOthersPrefill, 100ms}}));
}

TEST_F(TimelineTest, AGapIsDividedAsTheCostModelDividesItsStep) {
  Timeline timeline = tokens_at({0ms});
  decode(10ms);
  timeline.mark_token(now);
  run(100ms, {.tokens = 513, .decode_tokens = 1, .predicted = 50ms, .predicted_decodes = 5ms});
  timeline.mark_token(now);
  decode(10ms);
  timeline.mark_token(now);
  EXPECT_EQ(timeline.timing().parts, parts({{kDecode, 30ms}, {kOthersPrefill, 90ms}}));
  EXPECT_EQ(timeline.timing().max_gap_cause, kOthersPrefill);
  EXPECT_EQ(timeline.account(now).worst_gap_end, 110ms);
}

TEST_F(TimelineTest, PreemptionLastsUntilTheTokenAfterResuming) {
  Timeline timeline = tokens_at({0ms});
  timeline.mark_preempted(now + 1ms);
  decode(10ms);
  timeline.mark_token(now);  // was in flight
  decode(200ms);
  EXPECT_EQ(timeline.account(now).worst_gap, parts({{kPreempted, 200ms}}));
  timeline.mark_resumed();
  run(40ms, {.tokens = 300});
  timeline.mark_token(now);
  decode(10ms);
  timeline.mark_token(now);
  EXPECT_EQ(timeline.timing().parts, parts({{kDecode, 20ms}, {kPreempted, 240ms}}));
  EXPECT_EQ(timeline.timing().max_gap_cause, kPreempted);
  EXPECT_EQ(timeline.account(now + 5ms).whole[kPreempted], 240ms);
}

TEST_F(TimelineTest, EachTargetThatIsSetMustHold) {
  const Account account = tokens_at({300ms, 310ms, 320ms, 420ms}).account(kStart);
  using Misses = std::vector<Miss>;
  EXPECT_EQ(Targets{}.misses(account), Misses{});
  EXPECT_EQ((Targets{300ms, 100ms, 40ms, 420ms}.misses(account)), Misses{});
  EXPECT_EQ(Targets{.ttft = 299ms}.misses(account), (Misses{{Target::kTtft, kPrefill}}));
  EXPECT_EQ(Targets{.max_gap = 99ms}.misses(account), (Misses{{Target::kItl, kDecode}}));
  EXPECT_EQ(Targets{.tpot = 39ms}.misses(account), (Misses{{Target::kTpot, kDecode}}));
  EXPECT_EQ(Targets{.e2e = 419ms}.misses(account), (Misses{{Target::kE2e, kPrefill}}));
}

TEST_F(TimelineTest, AWaitInProgressCounts) {
  const Targets targets{.ttft = 300ms, .max_gap = 50ms};
  EXPECT_EQ(targets.misses(tokens_at({}).account(kStart + 300ms)).size(), 0);
  EXPECT_EQ(targets.misses(tokens_at({}).account(kStart + 301ms)).size(), 1);
  EXPECT_EQ(targets.misses(tokens_at({290ms}).account(kStart + 340ms)).size(), 0);
  EXPECT_EQ(targets.misses(tokens_at({290ms}).account(kStart + 341ms)).size(), 1);
}

TEST_F(TimelineTest, PartsSumToTheNanosecondWhateverHappens) {
  std::mt19937 random(7);
  const auto below = [&](int limit) { return static_cast<int32_t>(random() % limit); };
  const auto some_time = [&] { return Duration(below(30'000'000)); };
  std::set<Cause> seen;
  for (int round = 0; round < 500; ++round) {
    const TimePoint arrived = now - some_time();
    Timeline timeline(arrived, now, clocks, (now - arrived) / (1 + below(3)));
    bool scheduled = false;
    bool evicted = false;
    for (int step = below(40); step >= 0; --step) {
      if (!scheduled && below(4) == 0) {
        timeline.mark_scheduled(now, 1 + below(600));
        scheduled = true;
      } else if (scheduled && below(6) == 0) {
        evicted ? timeline.mark_resumed() : timeline.mark_preempted(now + some_time());
        evicted = !evicted;
      }
      const int32_t decodes = below(8);
      run(some_time(), {.tokens = decodes + (below(2) * below(500)),
                        .decode_tokens = decodes,
                        .block = static_cast<QueueBlock>(below(4)),
                        .predicted = some_time() * below(2),
                        .predicted_decodes = some_time()});
      if (scheduled && below(2) == 0) {
        timeline.mark_token(now);
        ASSERT_EQ(timeline.timing().parts.total(), now - arrived);
      }
      const TimePoint end = now + some_time();
      const Account account = timeline.account(end);
      ASSERT_EQ(account.whole.total(), end - arrived);
      for (const Cause cause : kCauses) {
        ASSERT_GE(std::min(account.first_token[cause], account.worst_gap[cause]), 0ns);
        ASSERT_GE(account.whole[cause], account.first_token[cause] + account.worst_gap[cause]);
        if (account.whole[cause] > 0ns) seen.insert(cause);
      }
    }
  }
  EXPECT_EQ(seen.size(), kCauses.size());
}

}  // namespace
}  // namespace takt

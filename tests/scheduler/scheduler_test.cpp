// The shapes of steps. Their correctness under any load is the simulation's job, in tests/engine.

#include "takt/scheduler/scheduler.h"

#include <gtest/gtest.h>

#include <string>
#include <variant>
#include <vector>

namespace takt {
namespace {

constexpr TimePoint kNow;

constexpr SchedulerConfig kConfig = {
    .num_blocks = 64, .block_size = 4, .max_num_seqs = 4, .max_num_batched_tokens = 10};

// The prompt is the id, repeated.
void add(Scheduler& scheduler, RequestId id, int32_t prompt_length, int32_t max_tokens,
         int32_t priority = 0) {
  scheduler.add({.id = id,
                 .prompt = std::vector<TokenId>(prompt_length, static_cast<TokenId>(id)),
                 .max_tokens = max_tokens,
                 .priority = priority},
                kNow);
}

// Each segment as POSITION+TOKENS, with a star if it draws a token.
std::string shape(const Step& step) {
  std::vector<bool> samples(step.segments.size());
  for (const Sample& sample : step.samples) samples[sample.segment] = sample.forced == kNoToken;
  std::string text;
  for (size_t i = 0; i < step.segments.size(); ++i) {
    if (i > 0) text += ' ';
    text += std::to_string(step.segments[i].position) + "+" +
            std::to_string(step.segments[i].token_count) + (samples[i] ? "*" : "");
  }
  return text;
}

void commit(Scheduler& scheduler, const Step& step) {
  scheduler.commit({.samples = std::vector<SampleResult>(step.samples.size())}, kNow);
}

// Plans and commits one step.
std::string run_step(Scheduler& scheduler) {
  Step step;
  if (scheduler.plan(kNow, step)) commit(scheduler, step);
  return shape(step);
}

std::vector<RequestId> take_victims(Scheduler& scheduler) {
  std::vector<RequestId> victims;
  for (const Event& event : scheduler.take_events()) {
    if (std::holds_alternative<Preempted>(event.what)) victims.push_back(event.request);
  }
  return victims;
}

TEST(Scheduler, MixesDecodesWithChunksUnderTheBudget) {
  Scheduler scheduler(kConfig);
  add(scheduler, 1, 3, 4);
  add(scheduler, 2, 20, 2);
  add(scheduler, 3, 2, 1);
  EXPECT_EQ(run_step(scheduler), "0+3* 0+7");
  EXPECT_EQ(run_step(scheduler), "3+1* 7+9");
  EXPECT_EQ(run_step(scheduler), "4+1* 16+4* 0+2*");
  EXPECT_EQ(run_step(scheduler), "5+1* 20+1*");
  EXPECT_EQ(run_step(scheduler), "");
}

TEST(Scheduler, WithoutChunkingAPromptWaitsForAStepThatHoldsIt) {
  SchedulerConfig config = kConfig;
  config.enable_chunked_prefill = false;
  Scheduler scheduler(config);
  add(scheduler, 1, 3, 2);
  add(scheduler, 2, 10, 1);
  add(scheduler, 3, 2, 1);  // would fit, and does not overtake
  EXPECT_EQ(run_step(scheduler), "0+3*");
  EXPECT_EQ(run_step(scheduler), "3+1*");
  EXPECT_EQ(run_step(scheduler), "0+10*");
  EXPECT_EQ(run_step(scheduler), "0+2*");
}

TEST(Scheduler, AdmitsOnlyAWholePromptWithABlockToSpareForEachRunningSequence) {
  for (const int32_t num_blocks : {5, 6}) {
    SchedulerConfig config = kConfig;
    config.num_blocks = num_blocks;
    Scheduler scheduler(config);
    add(scheduler, 1, 3, 2);
    add(scheduler, 2, 16, 1);
    EXPECT_EQ(run_step(scheduler), num_blocks == 5 ? "0+3*" : "0+3* 0+7");
  }
}

TEST(Scheduler, AScoredPromptTakesTheSamplesThatAreLeftAndNoCachedBlock) {
  for (const bool chunking : {true, false}) {
    SchedulerConfig config = kConfig;
    config.enable_chunked_prefill = chunking;
    Scheduler scheduler(config);
    add(scheduler, 1, 9, 3);
    EXPECT_EQ(run_step(scheduler), "0+9*");
    scheduler.add({.id = 2,
                   .prompt = std::vector<TokenId>(9, 1),
                   .sampling = {.logprobs = 0},
                   .prompt_logprobs = true},
                  kNow);
    add(scheduler, 3, 2, 1);
    EXPECT_EQ(run_step(scheduler), "9+1* 0+3");
    EXPECT_EQ(run_step(scheduler), "10+1* 3+3");
    EXPECT_EQ(run_step(scheduler), "6+3* 0+2*");
  }
}

TEST(Scheduler, PlansAheadWithPendingTokens) {
  Scheduler scheduler(kConfig);
  add(scheduler, 1, 2, 1);
  add(scheduler, 2, 2, 5);
  Step step;
  ASSERT_TRUE(scheduler.plan(kNow, step));
  ASSERT_TRUE(scheduler.plan(kNow, step));
  EXPECT_EQ(shape(step), "2+1*");
  EXPECT_EQ(step.tokens, std::vector<TokenId>{pending_token(1)});
}

// Three sequences that fill the pool, and all need another block after the next step.
Scheduler crowded(int32_t last_max_tokens) {
  Scheduler scheduler(
      {.num_blocks = 6, .block_size = 2, .max_num_seqs = 4, .max_num_batched_tokens = 10});
  add(scheduler, 1, 2, 9);
  add(scheduler, 2, 2, 9);
  add(scheduler, 3, 2, last_max_tokens);
  run_step(scheduler);
  run_step(scheduler);
  return scheduler;
}

TEST(Scheduler, CountsAVictimInFlightBeforeChoosingAnother) {
  Scheduler scheduler = crowded(9);
  Step first;
  Step second;
  ASSERT_TRUE(scheduler.plan(kNow, first));
  EXPECT_FALSE(scheduler.plan(kNow, second));
  EXPECT_FALSE(scheduler.plan(kNow, second));
  EXPECT_EQ(take_victims(scheduler), std::vector<RequestId>{3});
  commit(scheduler, first);
  EXPECT_EQ(run_step(scheduler), "4+1* 4+1*");
}

TEST(Scheduler, WaitsForALastTokenRatherThanPreempt) {
  Scheduler scheduler = crowded(3);
  Step first;
  Step second;
  ASSERT_TRUE(scheduler.plan(kNow, first));
  EXPECT_FALSE(scheduler.plan(kNow, second));
  commit(scheduler, first);
  EXPECT_EQ(run_step(scheduler), "4+1* 4+1*");
  EXPECT_TRUE(take_victims(scheduler).empty());
}

TEST(Scheduler, APolicySetsTheOrderAndTheBudget) {
  const Policy newest_first = {.budget = [](const Outlook&) { return Budget{.tokens = 5}; },
                               .order =
                                   [](const Outlook& outlook, const Budget&) {
                                     Order order;
                                     for (Sequence* sequence : outlook.backlog.by_rank()) {
                                       order.turns.insert(order.turns.begin(),
                                                          {.sequence = sequence});
                                     }
                                     return order;
                                   }};
  Scheduler scheduler(kConfig, nullptr, newest_first);
  add(scheduler, 1, 20, 1);
  add(scheduler, 2, 2, 1);
  EXPECT_EQ(run_step(scheduler), "0+2* 0+3");
}

TEST(Scheduler, ABetterPriorityPassesTheQueueAndAHalfDonePromptButNoDecode) {
  Scheduler scheduler(kConfig);
  add(scheduler, 1, 2, 9, /*priority=*/5);
  add(scheduler, 2, 20, 1, /*priority=*/5);
  add(scheduler, 3, 3, 1, /*priority=*/5);
  EXPECT_EQ(run_step(scheduler), "0+2* 0+8");
  add(scheduler, 4, 12, 1, /*priority=*/-1);
  EXPECT_EQ(run_step(scheduler), "2+1* 0+9");
  EXPECT_EQ(run_step(scheduler), "3+1* 9+3* 8+6");
}

TEST(Scheduler, AStaticBatchTakesNobodyInUntilItsLastSequenceEnds) {
  SchedulerConfig config = kConfig;
  config.policy = SchedulingPolicy::kStatic;
  config.max_num_seqs = 3;
  Scheduler scheduler(config);
  add(scheduler, 1, 10, 1);
  add(scheduler, 2, 4, 3);
  add(scheduler, 3, 2, 1);
  add(scheduler, 4, 5, 2);
  EXPECT_EQ(run_step(scheduler), "0+10*");
  // The first left before the second began, so the next three make a batch.
  EXPECT_EQ(run_step(scheduler), "0+4* 0+2* 0+4");
  add(scheduler, 5, 1, 1);
  EXPECT_EQ(run_step(scheduler), "4+1* 4+1*");
  EXPECT_EQ(run_step(scheduler), "5+1* 5+1*");
  EXPECT_EQ(run_step(scheduler), "0+1*");
}

TEST(Scheduler, AStaticBatchOutgrowsOneStepButNotItsSeats) {
  SchedulerConfig config = kConfig;
  config.policy = SchedulingPolicy::kStatic;
  config.max_num_seqs = 3;
  Scheduler scheduler(config);
  add(scheduler, 1, 2, 3);
  add(scheduler, 2, 8, 1);
  add(scheduler, 3, 3, 1);
  add(scheduler, 4, 4, 1);
  EXPECT_EQ(run_step(scheduler), "0+2* 0+8*");
  EXPECT_EQ(run_step(scheduler), "2+1* 0+3*");
  EXPECT_EQ(run_step(scheduler), "3+1*");
  EXPECT_EQ(run_step(scheduler), "0+4*");
}

TEST(Scheduler, ARecordSaysWhatAStepHeldAndWhatStoppedTheQueue) {
  const auto second_step = [](const SchedulerConfig& config, int32_t prompt_length) {
    Scheduler scheduler(config);
    add(scheduler, 1, 3, 4);
    run_step(scheduler);
    add(scheduler, 2, prompt_length, 1);
    add(scheduler, 3, 2, 1);
    Step step;
    EXPECT_TRUE(scheduler.plan(kNow, step));
    return scheduler.commit({.samples = std::vector<SampleResult>(step.samples.size())}, kNow);
  };
  const StepRecord record = second_step(kConfig, 20);
  EXPECT_EQ(record.tokens, 10);
  EXPECT_EQ(record.decode_tokens, 1);
  EXPECT_EQ(record.sequences, 2);
  EXPECT_EQ(record.waiting, 1);
  EXPECT_EQ(record.kv_cache_usage, 6.0 / 64);
  EXPECT_GE(record.predicted, record.predicted_decodes);
  EXPECT_EQ(record.block, QueueBlock::kBudget);
  EXPECT_EQ(second_step(kConfig, 2).block, QueueBlock::kNone);
  EXPECT_EQ(second_step(kConfig, 256).block, QueueBlock::kMemory);
  SchedulerConfig two_seats = kConfig;
  two_seats.max_num_seqs = 2;
  EXPECT_EQ(second_step(two_seats, 2).block, QueueBlock::kSlots);
}

}  // namespace
}  // namespace takt

#include "takt/plan/replay.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "tests/support/must.h"

namespace takt::plan {
namespace {

using namespace std::chrono_literals;
using report::Outcome;
using report::Record;
using workload::Workload;

// 10 ms a step, and 1 ms for each token of a chunk.
class RoundCost : public StepCost {
 public:
  Duration predict(const StepShape& shape) const override {
    return 10ms + ((shape.tokens - shape.decodes) * 1ms);
  }
};

Replica replica(int depth = 1) {
  return {.engine = {.scheduler = {.num_blocks = 64,
                                   .block_size = 16,
                                   .max_num_seqs = 8,
                                   .max_num_batched_tokens = 256},
                     .max_num_waiting_reqs = 100,
                     .max_num_waiting_tokens = 100'000,
                     .cost = std::make_shared<RoundCost>()},
          .depth = depth,
          .max_model_len = 1024,
          .vocabulary_size = 1000};
}

Workload same_requests(size_t count, int32_t input, int32_t output) {
  return {.items = {count, workload::Item{.input_tokens = input, .output_tokens = output}}};
}

int64_t count(const Replay& replay, Outcome outcome) {
  return std::ranges::count(replay.run.records, outcome, &Record::outcome);
}

TEST(Replay, ALoneRequestTakesItsSteps) {
  for (const int depth : {1, 2}) {
    const Replay result = must(replay(replica(depth), same_requests(1, 100, 4)));
    const Record& record = result.run.records[0];
    EXPECT_EQ(record.ttft(), kTransit + 110ms);
    EXPECT_EQ(record.gaps_ms, std::vector<float>(3, 10));
    EXPECT_EQ(result.usage.steps, 4);
    EXPECT_NEAR(result.usage.prefill_seconds, 0.11, 1e-6);
    EXPECT_NEAR(result.usage.decode_seconds, 0.03, 1e-6);
  }
}

TEST(Replay, APrefillServerTakesALongPromptOffTheReplica) {
  Workload load = same_requests(2, 8, 60);
  load.items[1] = {.due = 50ms, .input_tokens = 257, .output_tokens = 1};
  Replica heavy = replica();
  heavy.kv_bytes_per_token = 1000;
  const auto run = [&](int32_t count, int64_t link) {
    return must(replay(heavy, load, 1, {}, {},
                       {.count = count, .min_tokens = 100, .link_bytes_per_second = link}));
  };
  EXPECT_GT(std::ranges::max(run(0, 1).run.records[0].gaps_ms), 250);

  const Replay fast = run(1, int64_t{1} << 40);
  EXPECT_EQ(std::ranges::max(fast.run.records[0].gaps_ms), 10);
  EXPECT_EQ(fast.usage.transfers, 1);
  EXPECT_EQ(fast.usage.fallbacks, 0);
  // It waits for the step in flight, and then for one step of 256 tokens.
  EXPECT_NEAR(to_milliseconds(*fast.run.records[1].transfer), 8 + 266, 0.01);
  EXPECT_NEAR(to_milliseconds(*run(1, 256'000).run.records[1].transfer), 8 + 266 + 1000, 0.01);
}

TEST(Replay, JitterStretchesEveryStep) {
  Replica slow = replica();
  slow.jitter = {.slowdowns = {2, 2}};
  const Replay result = must(replay(slow, same_requests(1, 100, 4)));
  EXPECT_NEAR(to_milliseconds(result.run.records[0].ended), 0.5 + (2 * 140), 0.01);
}

TEST(Replay, AnArrivalWaitsForTheStepAndThenStallsTheOther) {
  Workload load = same_requests(2, 100, 4);
  load.items[1].due = 50ms;
  const Replay result = must(replay(replica(), load));
  EXPECT_EQ(result.run.records[1].queue, 60ms);
  EXPECT_EQ(result.run.records[1].ttft(), kTransit + 170ms);
  EXPECT_EQ(result.run.records[0].max_gap(), 110ms);
}

TEST(Replay, ReplicasTakeTurns) {
  const Replay result = must(replay(replica(), same_requests(3, 100, 1), 2));
  EXPECT_EQ(result.run.records[0].ttft(), kTransit + 210ms);
  EXPECT_EQ(result.run.records[1].ttft(), kTransit + 110ms);
  EXPECT_EQ(result.run.records[2].ttft(), kTransit + 210ms);
}

TEST(Replay, UsersThinkBetweenRequests) {
  Workload load = same_requests(6, 100, 2);
  load.concurrency = 2;
  load.think_time = 1s;
  const Replay result = must(replay(replica(), load, 5));
  EXPECT_EQ(count(result, Outcome::kSucceeded), 6);
  for (size_t i = 2; i < 6; ++i) {
    EXPECT_EQ(result.run.records[i].due, result.run.records[i - 2].ended + 1s);
  }
}

TEST(Replay, EveryRequestHasTheOutcomeThatTheServerWouldGive) {
  Replica small = replica();
  small.engine.scheduler.max_num_seqs = 1;
  small.engine.scheduler.max_queue_time = 300ms;
  small.engine.max_num_waiting_reqs = 4;
  Workload load = same_requests(10, 100, 10);
  load.items[0].input_tokens = 1020;
  const Replay result = must(replay(small, load));
  EXPECT_EQ(count(result, Outcome::kInvalid), 1);
  EXPECT_EQ(count(result, Outcome::kSucceeded), 2);  // each takes 200 ms
  EXPECT_EQ(count(result, Outcome::kRejected), 7);
}

TEST(Replay, OnlySharedPrefixesHit) {
  Workload load = same_requests(3, 100, 1);
  load.concurrency = 1;
  load.prefix_block_tokens = 64;
  load.items[0].prefix_ids = load.items[2].prefix_ids = {7};
  const Replay result = must(replay(replica(), load));
  EXPECT_EQ(result.run.records[1].cached_tokens, 0);
  EXPECT_EQ(result.run.records[2].cached_tokens, 64);
}

TEST(Replay, ASmallCachePreemptsAndLosesNothing) {
  const Replay result = must(replay(replica(2), same_requests(8, 50, 300)));
  EXPECT_GT(result.usage.preemptions, 0);
  for (const Record& record : result.run.records) EXPECT_EQ(record.output_tokens, 300);
}

}  // namespace
}  // namespace takt::plan

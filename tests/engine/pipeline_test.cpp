#include "takt/engine/pipeline.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "tests/engine/oracle.h"
#include "tests/engine/recorder.h"
#include "tests/engine/scenario.h"

namespace takt {
namespace {

using std::chrono::milliseconds;

constexpr int32_t kBlockSize = 16;
constexpr milliseconds kStepTime(10);

EngineConfig roomy_config() {
  return {.scheduler = {.num_blocks = 64,
                        .block_size = kBlockSize,
                        .max_num_seqs = 4,
                        .max_num_batched_tokens = 64},
          .max_num_waiting_reqs = 100,
          .max_num_waiting_tokens = 10'000};
}

bool mentions(const Status& status, const std::string& text) {
  return status.message().find(text) != std::string::npos;
}

// The production pipeline on the oracle, with steps of kStepTime on a virtual clock.
struct Rig {
  Rig(const EngineConfig& config, int depth)
      : oracle(config.scheduler, depth, [this] { return now; }),
        pipeline(config, oracle, recorder, [this] { return now; }) {
    oracle.on_collect = [this] {
      now += kStepTime;
      return Status();
    };
  }

  // Requests with the same `text` have the same prompt, as far as it goes.
  Request request(RequestId id, uint64_t text, int32_t prompt_length, int32_t max_tokens) const {
    Request made{.id = id, .sampling = {.seed = id, .logprobs = 1}, .max_tokens = max_tokens};
    made.queued_at = now;
    Dice dice(text);
    for (int32_t i = 0; i < prompt_length; ++i) made.prompt.push_back(dice.roll(0, 11));
    return made;
  }

  void submit(const Request& made) { ASSERT_TRUE(pipeline.submit({made}).ok()); }
  const History& history(RequestId id) { return recorder.histories[id]; }

  void run_steps(int64_t steps) {
    const int64_t end = recorder.steps + steps;
    while (recorder.steps < end && pipeline.advance()) {
    }
  }

  void run_to_idle() {
    run_steps(10'000);
    const EngineStats stats = pipeline.stats();
    EXPECT_EQ(stats.running + stats.waiting, 0);
    EXPECT_EQ(stats.kv_cache_usage, 0);
    EXPECT_EQ(stats.predicted_queue_delay, Duration::zero());
  }

  bool gave_solo_output(const Request& made) {
    return history(made.id).output == Oracle::solo_run(made);
  }

  TimePoint now = time_of(0);
  Oracle oracle;
  Recorder recorder;
  Pipeline pipeline;
};

// The parameter is the depth.
class PipelineTest : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Depth, PipelineTest, testing::Values(1, 2));

TEST_P(PipelineTest, CancelsAndDeadlinesFreeRunningWorkWithinTwoSteps) {
  for (const bool by_deadline : {false, true}) {
    for (const int32_t prompt_length : {8, 600}) {  // decoding, and mid-prefill
      Rig rig(roomy_config(), GetParam());
      const Request neighbour = rig.request(1, 1, 8, 30);
      Request doomed = rig.request(2, 2, prompt_length, 100);
      if (by_deadline) doomed.deadline = rig.now + (3 * kStepTime);
      rig.submit(neighbour);
      rig.submit(doomed);
      rig.run_steps(3);
      if (!by_deadline) rig.pipeline.cancel(2);
      rig.run_to_idle();

      EXPECT_EQ(rig.history(2).status.code(),
                by_deadline ? StatusCode::kDeadlineExceeded : StatusCode::kCancelled);
      EXPECT_EQ(rig.history(2).output.tokens.size(), prompt_length == 8 ? 3U : 0U);
      EXPECT_LE(rig.history(2).released_after_steps, 3 + 2);
      EXPECT_TRUE(rig.gave_solo_output(neighbour));
    }
  }
}

TEST_P(PipelineTest, QueuedRequestsThatAreGivenUpComputeNothing) {
  EngineConfig config = roomy_config();
  config.scheduler.max_num_seqs = 1;
  config.scheduler.max_queue_time = 8 * kStepTime;
  Rig rig(config, GetParam());
  Request late = rig.request(3, 3, 8, 5);
  late.deadline = rig.now + (5 * kStepTime);
  rig.submit(rig.request(1, 1, 8, 20));  // runs for longer than max_queue_time
  rig.submit(rig.request(2, 2, 8, 5));
  rig.submit(late);
  rig.submit(rig.request(4, 4, 8, 5));
  rig.run_steps(2);
  rig.pipeline.cancel(2);
  rig.run_to_idle();

  EXPECT_EQ(rig.history(1).finish, FinishReason::kLength);
  EXPECT_EQ(rig.history(2).status.code(), StatusCode::kCancelled);
  EXPECT_EQ(rig.history(2).released_after_steps, 2);
  EXPECT_EQ(rig.history(3).status.code(), StatusCode::kDeadlineExceeded);
  EXPECT_EQ(rig.history(3).released_after_steps, 5);
  EXPECT_EQ(rig.history(4).status.code(), StatusCode::kResourceExhausted);
  EXPECT_TRUE(mentions(rig.history(4).status, "max-queue-time (80 ms)"));
  EXPECT_EQ(rig.history(4).released_after_steps, 8);
  EXPECT_EQ(rig.recorder.step_tokens, 8 + 19);
}

TEST_P(PipelineTest, ALateCancelDoesNotHitTheNextUserOfAnId) {
  Rig rig(roomy_config(), GetParam());
  const Request request = rig.request(1, 1, 8, 1);
  rig.oracle.on_collect = [&] {
    if (rig.recorder.steps == 0) rig.pipeline.cancel(1);
    return Status();
  };
  for (int round = 0; round < 2; ++round) {
    rig.recorder.histories.clear();
    rig.submit(request);
    rig.run_to_idle();
    EXPECT_TRUE(rig.gave_solo_output(request));
  }
}

TEST_P(PipelineTest, RefusesWhatCouldNeverFitAndRunsTheNextRequest) {
  EngineConfig config = roomy_config();
  config.scheduler.num_blocks = 16;
  Rig rig(config, GetParam());
  const Status status = rig.pipeline.submit({rig.request(1, 1, 300, 10)});
  EXPECT_EQ(status.code(), StatusCode::kInvalidArgument);
  EXPECT_TRUE(mentions(status, "300") && mentions(status, "256")) << status.message();
  EXPECT_FALSE(rig.pipeline.submit({rig.request(1, 1, 250, 8)}).ok());
  EXPECT_FALSE(rig.pipeline.submit({rig.request(1, 1, 250, INT32_MAX)}).ok());

  const Request largest = rig.request(1, 1, 250, 7);
  rig.submit(largest);
  rig.run_to_idle();
  EXPECT_TRUE(rig.gave_solo_output(largest));
}

TEST_P(PipelineTest, WithoutChunkingAPromptOverTheBudgetIsRefused) {
  EngineConfig config = roomy_config();
  config.scheduler.enable_chunked_prefill = false;
  Rig rig(config, GetParam());
  const Status status = rig.pipeline.submit({rig.request(1, 1, 65, 1)});
  EXPECT_EQ(status.code(), StatusCode::kInvalidArgument);
  EXPECT_TRUE(mentions(status, "65") && mentions(status, "(64)")) << status.message();
  rig.submit(rig.request(1, 1, 64, 1));
}

TEST_P(PipelineTest, ASubmissionIsAllOrNothing) {
  Rig rig(roomy_config(), GetParam());
  const Request good = rig.request(1, 1, 8, 3);
  EXPECT_FALSE(rig.pipeline.submit({good, rig.request(2, 2, 2000, 1)}).ok());
  EXPECT_EQ(rig.pipeline.submit({good, good}).code(), StatusCode::kInvalidArgument);
  EXPECT_EQ(rig.pipeline.stats().waiting, 0);

  rig.submit(good);
  EXPECT_FALSE(rig.pipeline.submit({rig.request(2, 2, 8, 3), good}).ok());
  rig.run_to_idle();
  EXPECT_EQ(rig.recorder.histories.size(), 1U);
  EXPECT_TRUE(rig.gave_solo_output(good));
}

TEST_P(PipelineTest, FourRequestsShareAPoolThatHoldsOne) {
  for (const bool caching : {false, true}) {
    EngineConfig config = roomy_config();
    config.scheduler.num_blocks = 16;
    config.scheduler.enable_prefix_caching = caching;
    Rig rig(config, GetParam());
    for (RequestId id = 1; id <= 4; ++id) rig.submit(rig.request(id, id, 100, 100));
    rig.run_to_idle();

    int32_t preemptions = 0;
    for (RequestId id = 1; id <= 4; ++id) {
      EXPECT_TRUE(rig.gave_solo_output(rig.request(id, id, 100, 100)));
      EXPECT_LE(rig.history(id).preemptions, 1);
      preemptions += rig.history(id).preemptions;
    }
    EXPECT_GT(preemptions, 0);
    // Each needs 199 tokens, and a victim loses at most its half of the pool.
    EXPECT_LE(rig.recorder.step_tokens, (4 * 199) + (preemptions * 128));
  }
}

TEST_P(PipelineTest, PromptsAroundOneBlockGiveTheSameTokensColdWarmAndCancelled) {
  for (const int32_t length : {kBlockSize - 1, kBlockSize, kBlockSize + 1}) {
    Rig rig(roomy_config(), GetParam());
    const auto request = [&](RequestId id) { return rig.request(id, 7, length, 20); };
    rig.submit(request(1));  // cold, and twice in one step
    rig.submit(request(2));
    rig.run_to_idle();
    rig.submit(request(3));  // warm
    rig.run_to_idle();
    rig.submit(request(4));
    rig.run_steps(2);
    rig.pipeline.cancel(4);
    rig.submit(request(5));  // after a cancel
    rig.run_to_idle();

    for (const RequestId id : {1, 2, 3, 5}) {
      EXPECT_TRUE(rig.gave_solo_output(request(id))) << length << ", request " << id;
      EXPECT_EQ(rig.history(id).cached_tokens, id > 2 && length > kBlockSize ? kBlockSize : 0);
    }
  }
}

TEST_P(PipelineTest, TheNextTurnOfAConversationHitsTheAnswerToo) {
  Rig rig(roomy_config(), GetParam());
  Request turn = rig.request(1, 1, 20, 30);
  rig.submit(turn);
  rig.run_to_idle();
  std::ranges::copy(rig.history(1).output.tokens, std::back_inserter(turn.prompt));
  turn.id = 2;
  rig.submit(turn);
  rig.run_to_idle();
  EXPECT_EQ(rig.history(2).cached_tokens, 48);
  EXPECT_TRUE(rig.gave_solo_output(turn));
}

TEST_P(PipelineTest, NanLogitsFailOneRequestAndLeaveNothingCached) {
  Rig rig(roomy_config(), GetParam());
  rig.oracle.fails = [](const Step&, const Sample& sample) { return sample.sampling.seed == 2; };
  const Request neighbour = rig.request(1, 1, 8, 30);
  rig.submit(neighbour);
  rig.submit(rig.request(2, 2, 200, 10));  // its first chunks are published before it samples
  rig.run_to_idle();
  rig.submit(rig.request(3, 2, 200, 10));
  rig.run_to_idle();

  EXPECT_EQ(rig.history(2).status.code(), StatusCode::kInternal);
  EXPECT_TRUE(rig.history(2).output.tokens.empty());
  EXPECT_TRUE(rig.gave_solo_output(neighbour));
  EXPECT_EQ(rig.history(3).finish, FinishReason::kLength);
  EXPECT_EQ(rig.history(3).cached_tokens, 0);
}

TEST_P(PipelineTest, MinTokensOutweighsABiasTowardsTheStopToken) {
  Rig rig(roomy_config(), GetParam());
  Request request = rig.request(1, 1, 8, 30);
  request.stop_tokens = {3};
  request.logit_bias = {{.token = 3, .bias = 100}};
  request.min_tokens = 5;
  rig.submit(request);
  rig.run_to_idle();
  EXPECT_EQ(rig.history(1).finish, FinishReason::kStop);
  EXPECT_EQ(rig.history(1).output.tokens.size(), 6U);
}

TEST_P(PipelineTest, PredictsTheWaitOfASteadyQueue) {
  EngineConfig config = roomy_config();
  config.scheduler.max_num_seqs = 1;
  Rig rig(config, GetParam());
  for (RequestId id = 1; id <= 60; ++id) rig.submit(rig.request(id, id, 8, 5));
  rig.run_steps(200);
  const Duration predicted = rig.pipeline.stats().predicted_queue_delay;
  const Request probe = rig.request(99, 99, 8, 5);
  rig.submit(probe);
  rig.run_to_idle();

  const Duration waited = rig.history(99).scheduled_at.value_or(kNever) - probe.queued_at;
  EXPECT_EQ(waited, 20 * 5 * kStepTime);
  EXPECT_NEAR(to_seconds(predicted), to_seconds(waited), 0.05 * to_seconds(waited));
}

TEST_P(PipelineTest, ThePredictedWaitGrowsWhileTheQueueStandsStill) {
  Rig rig(roomy_config(), GetParam());
  rig.now += std::chrono::hours(1);  // idle time is not waiting
  rig.submit(rig.request(1, 1, 8, 5));
  rig.now += std::chrono::seconds(3);
  EXPECT_EQ(rig.pipeline.stats().predicted_queue_delay, std::chrono::seconds(3));
}

TEST_P(PipelineTest, ATenantHitsItsOwnPrefixAndNobodyElses) {
  Rig rig(roomy_config(), GetParam());
  RequestId id = 0;
  for (const auto& [tenant, cached] :
       {std::pair(1, 0), {1, 32}, {2, 0}, {0, 0}, {257, 0}, {2, 32}}) {
    Request request = rig.request(++id, 7, 40, 2);
    request.tenant = tenant;
    rig.submit(request);
    rig.run_to_idle();
    EXPECT_EQ(rig.history(id).cached_tokens, cached) << id;
  }
}

TEST_P(PipelineTest, ALowerMaxNumSeqsHoldsFromTheNextStepAndLosesNothing) {
  EngineConfig config = roomy_config();
  Rig rig(config, GetParam());
  for (RequestId id = 1; id <= 6; ++id) rig.submit(rig.request(id, id, 10, 40));
  rig.run_steps(20);
  ASSERT_EQ(rig.pipeline.stats().running, 4);

  config.scheduler.max_num_seqs = 1;
  config.max_num_waiting_reqs = 1;
  rig.pipeline.reconfigure(config);
  rig.oracle.set_limits(config.scheduler);
  EXPECT_EQ(rig.pipeline.submit({rig.request(7, 7, 10, 1)}).code(), StatusCode::kResourceExhausted);
  rig.pipeline.advance();
  EXPECT_EQ(rig.pipeline.stats().running, 1);
  rig.run_to_idle();
  for (RequestId id = 1; id <= 6; ++id) {
    EXPECT_TRUE(rig.gave_solo_output(rig.request(id, id, 10, 40)));
    EXPECT_EQ(rig.history(id).resumptions, id >= 2 && id <= 4 ? 1 : 0);
  }
}

TEST_P(PipelineTest, AStallCountsFromTheLastStepOrTheFirstRequest) {
  Rig rig(roomy_config(), GetParam());
  rig.now += std::chrono::hours(1);
  EXPECT_EQ(rig.pipeline.stats().stalled_for, Duration::zero());
  rig.submit(rig.request(1, 1, 8, 50));
  rig.now += std::chrono::seconds(3);
  rig.submit(rig.request(2, 2, 8, 5));
  EXPECT_EQ(rig.pipeline.stats().stalled_for, std::chrono::seconds(3));
  rig.run_steps(10);
  rig.now += std::chrono::seconds(2);
  EXPECT_EQ(rig.pipeline.stats().stalled_for, std::chrono::seconds(2));
}

TEST(Pipeline, EventsComePromptlyWhenLaunchDoesTheComputing) {
  Rig rig(roomy_config(), 1);
  const TimePoint start = rig.now;
  rig.oracle.on_collect = [] { return Status(); };
  rig.oracle.on_launch = [&](const Step&) {
    EXPECT_EQ(rig.history(1).scheduled_at, start);
    EXPECT_EQ(std::ssize(rig.history(1).token_times), rig.recorder.steps);
    rig.now += kStepTime;
  };
  rig.submit(rig.request(1, 1, 8, 2));
  rig.run_to_idle();
  EXPECT_EQ(rig.history(1).token_times,
            (std::vector<TimePoint>{start + kStepTime, start + (2 * kStepTime)}));
}

TEST(Pipeline, AtDepthTwoTheNextStepIsLaunchedBeforeTheLastIsCollected) {
  Rig rig(roomy_config(), 2);
  std::vector<size_t> in_flight;
  rig.oracle.on_collect = [&] {
    in_flight.push_back(rig.oracle.in_flight().size());
    return Status();
  };
  rig.submit(rig.request(1, 1, 8, 4));
  rig.run_to_idle();
  EXPECT_EQ(in_flight, (std::vector<size_t>{2, 2, 2, 1}));
}

}  // namespace
}  // namespace takt

#include <gtest/gtest.h>

#include <chrono>
#include <memory>
#include <vector>

#include "takt/engine/pipeline.h"
#include "takt/scheduler/guesser.h"
#include "tests/engine/oracle.h"
#include "tests/engine/recorder.h"
#include "tests/engine/scenario.h"

namespace takt {
namespace {

using namespace std::chrono_literals;
using Tokens = std::vector<TokenId>;

TEST(Guesser, ContinuesTheLongestMatchAndThenTheLatest) {
  const Tokens text = {1, 2, 3, 50, 51, 9, 2, 3, 60, 61, 1, 2, 3};
  Guesser longest;
  longest.follow(text);
  EXPECT_EQ(longest.guess(text, 3), (Tokens{50, 51, 9}));

  const Tokens tied = {2, 3, 50, 2, 3, 60, 7, 2, 3};
  Guesser latest;
  latest.follow(tied);
  EXPECT_EQ(latest.guess(tied, 2), (Tokens{60, 7}));
}

TEST(Guesser, CarriesOnAPatternPastTheEndOfTheText) {
  const Tokens text = {9, 4, 5, 4, 5};
  Guesser guesser;
  guesser.follow(text);
  EXPECT_EQ(guesser.guess(text, 5), (Tokens{4, 5, 4, 5, 4}));
}

TEST(Guesser, OneTokenIsNoMatch) {
  for (const Tokens& text : {Tokens{7}, Tokens{7, 7}, Tokens{1, 7, 2, 7}}) {
    Guesser guesser;
    guesser.follow(text);
    EXPECT_EQ(guesser.chance(0), 0);
  }
}

TEST(Guesser, LearnsFromTheTextAloneWhetherItsMatchesHold) {
  Guesser misled;
  Guesser quoting;
  Tokens noise;
  Tokens quotation;
  for (TokenId i = 0; i < 60; ++i) {
    for (const TokenId token : {100 + i, 1, 2}) {
      noise.push_back(token);
      misled.follow(noise);
    }
    quotation.push_back(i % 20);
    quoting.follow(quotation);
  }
  EXPECT_GT(misled.chance(0), 0);
  EXPECT_LT(misled.chance(0), 0.01);
  EXPECT_GT(quoting.chance(0), 0.95);
}

// Tokens are free up to `free_tokens` in a step, as when a device is bound by its memory.
class Roofline : public StepCost {
 public:
  explicit Roofline(int32_t free_tokens) : free_tokens_(free_tokens) {}
  Duration predict(const StepShape& shape) const override {
    return Duration(10ms) * std::max(shape.tokens, free_tokens_) / free_tokens_;
  }

 private:
  int32_t free_tokens_;
};

struct Trial {
  int depth = 1;
  int32_t streams = 1;
  bool repeats = true;
  int32_t free_tokens = 8;
  std::optional<Duration> itl_target;
  int32_t max_num_seqs = 32;
  static constexpr int32_t kOutput = 200;

  Recorder run() const {
    const auto cost = std::make_shared<Roofline>(free_tokens);
    const EngineConfig config{.scheduler = {.num_blocks = 256,
                                            .block_size = 16,
                                            .max_num_seqs = max_num_seqs,
                                            .max_num_batched_tokens = 64,
                                            .itl_target = itl_target,
                                            .num_speculative_tokens = 7},
                              .cost = cost};
    TimePoint now = time_of(0);
    Oracle oracle(config.scheduler, depth, [&] { return now; });
    oracle.on_collect = [&] {
      now += cost->predict(shape_of(oracle.in_flight().front()));
      return Status();
    };
    Recorder recorder;
    Pipeline pipeline(config, oracle, recorder, [&] { return now; });
    std::vector<Request> requests;
    for (RequestId id = 1; std::ssize(requests) < streams; ++id) {
      requests.push_back(
          {.id = id, .prompt = {1, 2}, .sampling = {.seed = id}, .max_tokens = kOutput});
      if (repeats) requests.back().logit_bias = {{.token = 5, .bias = 2}};
    }
    EXPECT_TRUE(pipeline.submit(requests).ok());
    while (pipeline.advance()) {
    }
    for (const Request& request : requests) {
      EXPECT_EQ(recorder.histories[request.id].output, Oracle::solo_run(request));
    }
    EXPECT_EQ(pipeline.scheduler().pool().num_held(), 0);
    return recorder;
  }
};

TEST(Speculation, AnAnswerThatRepeatsItselfTakesFewSteps) {
  for (const int depth : {1, 2}) {
    const Recorder run = Trial{.depth = depth}.run();
    EXPECT_LT(run.steps, Trial::kOutput / 5);
    EXPECT_EQ(run.accepted, run.drafted);
    EXPECT_EQ(run.steps + run.accepted, Trial::kOutput);
  }
}

TEST(Speculation, BacksOffWhenGuessesMiss) {
  for (const int depth : {1, 2}) {
    const Recorder run = Trial{.depth = depth, .repeats = false}.run();
    EXPECT_LT(run.drafted, Trial::kOutput / 20);
  }
}

TEST(Speculation, UsesOnlyTheComputeThatTheBatchLeaves) {
  EXPECT_GT(Trial{.streams = 4}.run().drafted, 0);
  EXPECT_EQ(Trial{.streams = 8}.run().drafted, 0);
  EXPECT_EQ(Trial{.free_tokens = 1}.run().drafted, 0);
}

TEST(Speculation, KeepsToTheGapTargetAndTheSamplesOfAStep) {
  EXPECT_EQ(Trial{.itl_target = 12ms}.run().drafted, 0);
  EXPECT_GT(Trial{.itl_target = 20ms}.run().drafted, 0);
  EXPECT_EQ(Trial{.max_num_seqs = 1}.run().drafted, 0);
}

}  // namespace
}  // namespace takt

// An answer does not depend on its neighbours: the production pipeline on the CPU back end gives a
// seeded, penalised request the same bits however it is scheduled.

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "takt/backend/cpu/cpu_ops.h"
#include "takt/engine/pipeline.h"
#include "takt/model/checkpoint.h"
#include "takt/model/config.h"
#include "takt/model/model.h"
#include "tests/engine/recorder.h"
#include "tests/engine/scenario.h"
#include "tests/support/golden.h"
#include "tests/support/must.h"

namespace takt {
namespace {

constexpr SchedulerConfig kRoomy = {
    .num_blocks = 128, .block_size = 16, .max_num_seqs = 32, .max_num_batched_tokens = 512};
constexpr RequestId kSubject = 1000;
constexpr int32_t kSubjectOutput = 36;

// Token ids are below 512, so that they suit both models.
Request make_request(RequestId id, int32_t prompt_length, int32_t max_tokens) {
  Request request{.id = id, .max_tokens = max_tokens};
  request.sampling = {.seed = id,
                      .temperature = 0.9F,
                      .top_p = 0.95F,
                      .top_k = 40,
                      .repetition_penalty = 1.3F,
                      .frequency_penalty = 0.5F,
                      .presence_penalty = 0.5F,
                      .logprobs = 5};
  Dice dice(id);
  for (int32_t i = 0; i < prompt_length; ++i) request.prompt.push_back(dice.roll(20, 511));
  return request;
}

std::vector<uint32_t> bits(std::span<const TokenLogprob> logprobs) {
  std::vector<uint32_t> words;
  for (const TokenLogprob& entry : logprobs) {
    words.push_back(entry.token);
    words.push_back(std::bit_cast<uint32_t>(entry.logprob));
  }
  return words;
}

std::vector<uint32_t> bits(const History& history) { return bits(history.output.logprobs); }

struct Outcome {
  History subject;
  int32_t most_running = 0;
  int64_t steps = 0;
  int64_t computed_tokens = 0;
  int64_t drafted = 0;
  int64_t accepted = 0;
};

struct EvenSteps : Backend {
  explicit EvenSteps(Backend& inner) : device(inner) {}

  int depth() const override { return device.depth(); }
  void launch(const Step& step) override { device.launch(step); }
  Status collect(StepResult& result) override {
    Status status = device.collect(result);
    result.finished_at = now += std::chrono::milliseconds(1);
    return status;
  }

  Backend& device;
  TimePoint now = time_of(0);
};

// A loaded model. Each run has a new scheduler, over whatever the last left in the cache.
class Machine {
 public:
  Machine(const std::string& folder, int threads, int32_t block_size = kRoomy.block_size) {
    const ModelConfig config = must(read_model_config(folder));
    OpsConfig shapes = ops_config(config);
    shapes.block_size = block_size;
    shapes.max_tokens = kRoomy.max_num_batched_tokens;
    shapes.max_sequences = kRoomy.max_num_seqs;
    shapes.max_positions = 512;
    ops_ = must(make_cpu_ops(shapes, {.threads = threads}));
    model_ = must(Model::load(config, *must(open_safetensors(folder)), *ops_, /*progress=*/{}));
    must(ops_->allocate_cache(kRoomy.num_blocks));
  }

  // Each wave is submitted once the one before has finished.
  Outcome run(const SchedulerConfig& config, const std::vector<std::vector<Request>>& waves) {
    Outcome outcome;
    Recorder recorder;
    // Every step seems to take a millisecond, so guesses are free, however fast this machine is.
    const bool guessing = config.num_speculative_tokens > 0;
    EvenSteps even(*model_);
    Pipeline pipeline({.scheduler = config}, guessing ? static_cast<Backend&>(even) : *model_,
                      recorder, [&] { return guessing ? even.now : Clock::now(); });
    for (const std::vector<Request>& wave : waves) {
      must(pipeline.submit(wave));
      while (pipeline.advance()) {
        outcome.most_running = std::max(outcome.most_running, pipeline.stats().running);
      }
    }
    for (const auto& [id, history] : recorder.histories) must(history.status);
    outcome.subject = recorder.histories.at(kSubject);
    outcome.steps = recorder.steps;
    outcome.computed_tokens = recorder.step_tokens;
    outcome.drafted = recorder.drafted;
    outcome.accepted = recorder.accepted;
    return outcome;
  }

 private:
  std::unique_ptr<Ops> ops_;
  std::unique_ptr<Model> model_;
};

class Trial {
 public:
  // The prompt is `prompt_blocks` and a half blocks long.
  Trial(const std::string& folder, int32_t prompt_blocks)
      : folder_(folder),
        prompt_blocks_(prompt_blocks),
        prompt_length_((prompt_blocks * 16) + 8),
        subject_(make_request(kSubject, prompt_length_, kSubjectOutput)),
        machine_(folder, 2),
        alone_(machine_.run(kRoomy, {{subject_}}).subject) {
    EXPECT_EQ(alone_.output.logprobs.size(), size_t{kSubjectOutput} * 6);
  }

  // Without this, the other checks could pass on a sampler that ignored both.
  void check_seed_and_penalties_matter() {
    Request reseeded = subject_;
    ++reseeded.sampling.seed;
    EXPECT_NE(machine_.run(kRoomy, {{reseeded}}).subject.output.tokens, alone_.output.tokens);
    Request unpenalised = subject_;
    unpenalised.sampling.repetition_penalty = 1;
    unpenalised.sampling.frequency_penalty = unpenalised.sampling.presence_penalty = 0;
    EXPECT_NE(machine_.run(kRoomy, {{unpenalised}}).subject.output.tokens, alone_.output.tokens);
  }

  // The others end at different times, so the subject decodes in batches of many sizes.
  void check_among_others(int32_t place, int32_t shortest_output, int32_t longest_output) {
    std::vector<Request> wave;
    Dice dice(place);
    for (RequestId id = 1; id <= 31; ++id) {
      const int32_t prompt_length = dice.roll(1, 8);
      wave.push_back(make_request(id, prompt_length, dice.roll(shortest_output, longest_output)));
    }
    wave.insert(wave.begin() + place, subject_);
    const Outcome outcome = machine_.run(kRoomy, {wave});
    EXPECT_EQ(outcome.most_running, 32);
    EXPECT_EQ(bits(outcome.subject), bits(alone_)) << "at place " << place << " of 32";
  }

  void check_chunked(int32_t chunk) {
    SchedulerConfig config = kRoomy;
    config.max_num_batched_tokens = chunk;
    const Outcome outcome = machine_.run(config, {{subject_}});
    EXPECT_EQ(outcome.steps, ((prompt_length_ + chunk - 1) / chunk) + kSubjectOutput - 1);
    EXPECT_EQ(bits(outcome.subject), bits(alone_)) << "in chunks of " << chunk;
  }

  void check_on(int threads, int32_t block_size) {
    SchedulerConfig config = kRoomy;
    config.block_size = block_size;
    const Outcome outcome = Machine(folder_, threads, block_size).run(config, {{subject_}});
    EXPECT_EQ(bits(outcome.subject), bits(alone_))
        << "on " << threads << " threads with blocks of " << block_size;
  }

  // Another request, which goes its own way after `blocks` blocks, computes the prefix.
  void check_cached(int32_t blocks) {
    const int32_t shared = blocks * 16;
    Request earlier = make_request(1, shared + 5, 1);
    std::copy_n(subject_.prompt.begin(), shared, earlier.prompt.begin());
    const Outcome outcome = machine_.run(kRoomy, {{earlier}, {subject_}});
    EXPECT_EQ(outcome.subject.cached_tokens, shared);
    EXPECT_EQ(bits(outcome.subject), bits(alone_)) << "with " << shared << " tokens cached";
  }

  // Two older requests outgrow a small pool at their 17th token, and the one that is left does
  // again at its 33rd. Each time the subject gives way.
  void check_preempted(bool caching) {
    SchedulerConfig config = kRoomy;
    config.num_blocks = prompt_blocks_ + 5;
    config.enable_prefix_caching = caching;
    const Outcome outcome =
        machine_.run(config, {{make_request(1, 1, 34), make_request(2, 1, 18), subject_}});
    EXPECT_EQ(outcome.subject.preemptions, 2);
    const int64_t again = outcome.computed_tokens - (34 + 18 + prompt_length_ + kSubjectOutput - 1);
    EXPECT_EQ(again < prompt_length_, caching) << again << " tokens were computed again";
    EXPECT_EQ(bits(outcome.subject), bits(alone_)) << "preempted, with caching " << caching;
  }

  // The answer comes back as part of a prompt, after the first request has cached its blocks.
  void check_scored(int32_t max_num_seqs) {
    SchedulerConfig config = kRoomy;
    config.max_num_seqs = max_num_seqs;
    Request earlier = subject_;
    earlier.id = 1;
    Request echo = subject_;
    std::ranges::copy(alone_.output.tokens, std::back_inserter(echo.prompt));
    echo.prompt_logprobs = true;
    echo.max_tokens = 1;
    const Outcome outcome = machine_.run(config, {{earlier}, {make_request(2, 3, 8), echo}});
    const std::span scores(outcome.subject.output.scores);
    ASSERT_EQ(scores.size(), (echo.prompt.size() - 1) * 6);
    EXPECT_EQ(bits(scores.last(alone_.output.logprobs.size())), bits(alone_))
        << "scored with " << max_num_seqs << " samples a step";
  }

  // Biases narrow the answer to two tokens, between which the penalties then keep turning it.
  void check_speculated() {
    Request narrowed = subject_;
    narrowed.logit_bias = {{.token = 30, .bias = 100}, {.token = 31, .bias = 94}};
    narrowed.sampling.repetition_penalty = 1.01F;
    narrowed.sampling.frequency_penalty = 0.15F;
    narrowed.max_tokens = 90;
    SchedulerConfig config = kRoomy;
    config.num_speculative_tokens = 5;
    const Outcome outcome = machine_.run(config, {{narrowed}});
    EXPECT_GT(outcome.accepted, 0);
    EXPECT_GT(outcome.drafted, outcome.accepted);
    EXPECT_EQ(bits(outcome.subject), bits(machine_.run(kRoomy, {{narrowed}}).subject));
  }

 private:
  std::string folder_;
  int32_t prompt_blocks_;
  int32_t prompt_length_;
  Request subject_;
  Machine machine_;
  History alone_;
};

TEST(Invariance, TinyModel) {
  Trial trial(kTinyLlama, 18);
  trial.check_seed_and_penalties_matter();
  for (const int32_t place : {0, 1, 5, 6, 17, 31}) trial.check_among_others(place, 2, 40);
  for (int32_t chunk = 1; chunk <= 34; ++chunk) trial.check_chunked(chunk);
  for (const int32_t chunk : {63, 64, 65, 100, 127, 128, 129, 255, 256, 257, 295}) {
    trial.check_chunked(chunk);
  }
  for (const int threads : {1, 3, 4, 7, 16}) trial.check_on(threads, 16);
  for (const int32_t block_size : {32, 256}) trial.check_on(2, block_size);
  for (const int32_t blocks : {1, 7, 18}) trial.check_cached(blocks);
  for (const bool caching : {false, true}) trial.check_preempted(caching);
  for (const int32_t max_num_seqs : {1, 7, 32}) trial.check_scored(max_num_seqs);
  trial.check_speculated();
}

TEST(Invariance, RealModel) {
  const char* folder = std::getenv("TAKT_TEST_MODEL");  // NOLINT(concurrency-mt-unsafe)
  if (folder == nullptr || *folder == '\0') {
    GTEST_SKIP() << "TAKT_TEST_MODEL does not name HuggingFaceTB/SmolLM2-135M-Instruct's folder";
  }
  Trial trial(folder, 4);
  trial.check_among_others(13, 2, 10);
  trial.check_chunked(7);
  trial.check_on(1, 16);
  trial.check_cached(4);
  for (const bool caching : {false, true}) trial.check_preempted(caching);
}

}  // namespace
}  // namespace takt

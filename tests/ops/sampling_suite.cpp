// sample(), and the tokens that launch() fills in and records for it.

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "tests/ops/reference_sampler.h"
#include "tests/ops/rig.h"
#include "tests/ops/suite.h"
#include "tests/support/must.h"
#include "tests/support/steps.h"

namespace takt {
namespace {

using reference::Draw;
using reference::Table;
using Tokens = std::vector<TokenId>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int32_t kVocabulary = 131;
constexpr Sampling kGreedy = {.temperature = 0};

// Any token not listed is too unlikely ever to be drawn.
std::vector<float> logits_with(const std::map<TokenId, float>& listed) {
  std::vector<float> logits(kVocabulary, -60);
  for (const auto& [token, logit] : listed) logits[token] = logit;
  return logits;
}

std::vector<float> logits_for(std::map<TokenId, float> weights) {
  for (auto& [token, weight] : weights) weight = std::log(weight);
  return logits_with(weights);
}

Table one_row_each(const std::vector<std::vector<float>>& rows) {
  Table table(static_cast<int32_t>(rows.size()), static_cast<int32_t>(rows.front().size()));
  for (int32_t i = 0; i < table.rows; ++i) std::ranges::copy(rows[i], table.row(i).begin());
  return table;
}

// Runs each draw as a sequence of its own. Later batches reuse the blocks of earlier ones.
class Sampler {
 public:
  explicit Sampler(const Device& device, int32_t vocabulary_size = kVocabulary)
      : rig_(device, config_for(vocabulary_size)),
        logits_(rig_.allocate(Rows::kSamples, vocabulary_size, Precision::kFull)) {
    rig_.start(1024);
  }

  Rig& rig() { return rig_; }

  std::vector<SampleResult> results(std::span<const Draw> draws) {
    std::vector<SampleResult> all;
    while (!draws.empty()) {
      const size_t count = std::min<size_t>(draws.size(), rig_.config().max_sequences);
      const StepResult result = run_batch(draws.first(count));
      EXPECT_EQ(result.samples.size(), count);
      all.insert(all.end(), result.samples.begin(), result.samples.end());
      draws = draws.subspan(count);
    }
    return all;
  }

  Tokens tokens(const std::vector<Draw>& draws) {
    Tokens drawn;
    for (const SampleResult& result : results(draws)) drawn.push_back(result.token);
    return drawn;
  }

  Tokens over_seeds(const Draw& draw, int seeds) {
    std::vector<Draw> draws(seeds, draw);
    for (int seed = 0; seed < seeds; ++seed) draws[seed].sampling.seed = seed;
    return tokens(draws);
  }

 private:
  static OpsConfig config_for(int32_t vocabulary_size) {
    OpsConfig config = small_config();
    config.vocabulary_size = vocabulary_size;
    config.max_positions = 2048;
    return config;
  }

  StepResult run_batch(std::span<const Draw> draws) {
    const int32_t block_size = rig_.config().block_size;
    std::vector<int32_t> lengths;
    for (const Draw& draw : draws) {
      lengths.push_back(static_cast<int32_t>(draw.prompt.size() + draw.output.size()));
    }
    const auto tables = shuffled_tables(lengths, block_size);
    Step step;
    std::vector<std::vector<float>> rows;
    for (size_t i = 0; i < draws.size(); ++i) {
      Tokens history = draws[i].prompt;
      history.insert(history.end(), draws[i].output.begin(), draws[i].output.end());
      // The last few tokens arrive with the sample, and the others in earlier steps.
      const int32_t late = std::min(lengths[i], 1 + static_cast<int32_t>(i % 3));
      record(std::span(history).first(lengths[i] - late), tables[i]);
      add_segment(step, std::span(history).last(late), lengths[i] - late, tables[i], block_size);
      Sample& sample = add_sample(step, late - 1, draws[i].biases);
      sample.prompt_length = static_cast<int32_t>(draws[i].prompt.size());
      sample.sampling = draws[i].sampling;
      sample.forced = draws[i].forced;
      rows.push_back(draws[i].logits);
    }
    rig_.write(logits_, one_row_each(rows));
    return rig_.run(step, [&] { rig_.ops().sample(logits_); });
  }

  void record(std::span<const TokenId> history, const std::vector<BlockId>& table) {
    for (int32_t position = 0; !history.empty();) {
      const auto count = std::min(static_cast<int32_t>(history.size()), rig_.config().max_tokens);
      Step step;
      add_segment(step, history.first(count), position, table, rig_.config().block_size);
      rig_.run(step, [] {});
      history = history.subspan(count);
      position += count;
    }
  }

  Rig rig_;
  Buffer logits_;
};

TEST_P(OpSuite, GreedyTakesTheLargestLogitAndTheLowestIdAmongEquals) {
  EXPECT_EQ(Sampler(GetParam())
                .tokens({{logits_with({{0, 1}, {5, 0.5F}}), kGreedy},
                         {logits_with({{5, 1}, {130, 1.0000001F}}), kGreedy},
                         {logits_with({{129, 2}, {33, 2}, {64, 2}}), kGreedy},
                         {logits_with({{7, -0.0F}, {9, 0.0F}}), kGreedy},
                         {logits_with({{77, -59}}), kGreedy},
                         {logits_with({}), kGreedy},
                         {logits_with({{3, -3e38F}, {4, 3e38F}}), kGreedy}}),
            (Tokens{0, 130, 33, 7, 77, 0, 4}));
}

TEST_P(OpSuite, EachFilterKeepsExactlyItsTokens) {
  struct Case {
    Sampling sampling;
    std::set<TokenId> kept;
  };
  // The running shares are 0.3, 0.55, 0.7, 0.85 and 1.
  const auto logits = logits_for({{130, 6}, {0, 5}, {31, 3}, {32, 3}, {100, 2.99F}});
  const std::vector<Case> cases = {
      {{}, {130, 0, 31, 32, 100}},
      {{.top_k = 1}, {130}},
      {{.top_k = 2}, {130, 0}},
      {{.top_k = 3}, {130, 0, 31, 32}},  // a tie at the cut
      {{.top_k = 130}, {130, 0, 31, 32, 100}},
      {{.top_p = 1e-9F}, {130}},
      {{.top_p = 0.31F}, {130, 0}},
      {{.top_p = 0.56F}, {130, 0, 31, 32}},  // a tie at the cut
      {{.min_p = 1}, {130}},
      {{.min_p = 0.8F}, {130, 0}},
      {{.min_p = 0.499F}, {130, 0, 31, 32}},
      {{.top_p = 0.5F, .top_k = 2}, {130}},           // 6 of the 11 that top_k leaves
      {{.top_p = 0.5F, .min_p = 0.8F}, {130}},        // and that min_p leaves
      {{.temperature = 0.5F, .min_p = 0.8F}, {130}},  // filters see (5 / 6)^2
      {{.temperature = kMinTemperature}, {130}},
  };
  Sampler sampler(GetParam());
  for (size_t i = 0; i < cases.size(); ++i) {
    const Tokens drawn = sampler.over_seeds({logits, cases[i].sampling}, 48);
    EXPECT_EQ(std::set(drawn.begin(), drawn.end()), cases[i].kept) << "case " << i;
  }
}

TEST_P(OpSuite, DrawsInProportionToTheWeights) {
  const std::map<TokenId, float> weights = {{0, 8},  {1, 1},  {31, 5},  {32, 3},
                                            {63, 2}, {90, 4}, {129, 1}, {130, 6}};
  constexpr double kTotal = 30;
  constexpr int kDraws = 2100;
  Draw draw{logits_for(weights), {.temperature = 0.5F}};
  for (float& logit : draw.logits) logit *= draw.sampling.temperature;
  const Tokens drawn = Sampler(GetParam()).over_seeds(draw, kDraws);
  double chi_square = 0;
  for (const auto& [token, weight] : weights) {
    const double expected = kDraws * weight / kTotal;
    const double excess = static_cast<double>(std::ranges::count(drawn, token)) - expected;
    chi_square += excess * excess / expected;
  }
  EXPECT_LT(chi_square, 24.32);  // passed 999 times in 1,000 with 7 degrees of freedom
}

TEST_P(OpSuite, BiasesMoveAndBanTokens) {
  const auto logits = logits_with({{1, 3}, {2, 2}, {130, 1}});
  std::vector<LogitBias> all_but_one;
  for (TokenId token = 0; token < kVocabulary; ++token) {
    if (token != 77) all_but_one.push_back({token, -kInfinity});
  }
  Sampler sampler(GetParam());
  EXPECT_EQ(sampler.tokens({{logits, kGreedy, {{130, 2.5F}}},
                            {logits, kGreedy},
                            {logits, kGreedy, {{1, -kInfinity}}},
                            {logits, kGreedy, {{50, 100}, {1, -100}}},
                            {logits, kGreedy, all_but_one},
                            {logits, {}, all_but_one},
                            {logits, {.top_p = 0.9F, .top_k = 5}, all_but_one}}),
            (Tokens{130, 1, 2, 50, 77, 77, 77}));
  const Tokens drawn = sampler.over_seeds({logits, {.top_k = 2}, {{1, -kInfinity}}}, 48);
  EXPECT_EQ(std::set(drawn.begin(), drawn.end()), (std::set{2, 130}));
}

TEST_P(OpSuite, PenaltiesReadTheHistoryThroughTheBlockTable) {
  const auto positive = logits_with({{10, 3}, {20, 2}});
  const auto negative = logits_with({{10, -2}, {20, -3}});
  const Sampling repetition = {.temperature = 0, .repetition_penalty = 2};
  const Sampling mild = {.temperature = 0, .repetition_penalty = 1.25F};
  const Sampling frequency = {.temperature = 0, .frequency_penalty = 0.4F};
  const Sampling presence = {.temperature = 0, .presence_penalty = 0.75F};
  const Sampling strong_presence = {.temperature = 0, .presence_penalty = 1.5F};
  const Sampling often = {.temperature = 0, .frequency_penalty = 1 / 1499.5F};
  Tokens far_back(700, 1);
  far_back[17] = 10;
  const std::vector<std::pair<Draw, TokenId>> cases = {
      {{positive, repetition, {}, {10}}, 20},
      {{negative, repetition, {}, {1}, {10}}, 20},
      {{positive, repetition, {}, {1}, {2}}, 10},
      {{positive, repetition, {}, far_back}, 20},
      {{positive, mild, {}, {10, 10}, {10, 10}}, 10},     // once, however often it is seen
      {{positive, repetition, {{10, 0.75F}}, {10}}, 20},  // the bias comes first
      {{positive, frequency, {}, {10, 10}, {10, 10}}, 10},
      {{positive, frequency, {}, {1}, {10, 1, 10, 10}}, 20},
      {{positive, presence, {}, {1}, {10, 10, 10}}, 10},
      {{positive, strong_presence, {}, {1, 10}, {1}}, 10},
      {{positive, strong_presence, {}, {1, 1}, {10}}, 20},
      {{positive, often, {}, {1}, Tokens(1499, 10)}, 10},
      {{positive, often, {}, {1}, Tokens(1500, 10)}, 20},
  };
  std::vector<Draw> draws;
  Tokens expected;
  for (const auto& [draw, token] : cases) {
    draws.push_back(draw);
    expected.push_back(token);
  }
  Sampler sampler(GetParam());
  EXPECT_EQ(sampler.tokens(draws), expected);
  // Again in other rows and blocks, which now hold stale tokens and counts.
  std::ranges::reverse(draws);
  std::ranges::reverse(expected);
  EXPECT_EQ(sampler.tokens(draws), expected);
}

TEST_P(OpSuite, ASampleIsNotPenalisedForLaterTokensOfItsSegment) {
  Rig rig(GetParam(), small_config());
  const Buffer logits = rig.allocate(Rows::kSamples, kVocabulary, Precision::kFull);
  rig.start();
  Step step = rig.plain_step(3, 3);
  step.tokens = {1, 10, 20};
  for (Sample& sample : step.samples) sample.sampling = {.temperature = 0, .repetition_penalty = 9};
  rig.write(logits, one_row_each({3, logits_with({{10, 3}, {20, 2}, {30, 1}})}));
  const StepResult result = rig.run(step, [&] { rig.ops().sample(logits); });
  ASSERT_EQ(result.samples.size(), 3U);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(result.samples[i].token, 10 * (i + 1));
}

TEST_P(OpSuite, LogprobsAreOfTheLogitsAsTheyCame) {
  const Draw draw = {logits_for({{130, 0.5F}, {64, 0.125F}, {3, 0.125F}, {9, 0.25F}}),
                     {.temperature = 0.5F, .top_k = 1, .repetition_penalty = 2, .logprobs = 6},
                     {{130, -kInfinity}, {64, 5}},
                     {9}};
  const SampleResult result = Sampler(GetParam()).results({&draw, 1}).at(0);
  EXPECT_EQ(result.token, 64);
  EXPECT_NEAR(result.logprob, std::log(0.125), 1e-5);
  const std::array ranked = {130, 9, 3, 64, 0, 1};
  for (size_t i = 0; i < ranked.size(); ++i) EXPECT_EQ(result.top.at(i).token, ranked.at(i));
  EXPECT_EQ(logprob_mismatches(draw, result), "");
}

TEST_P(OpSuite, AForcedTokenIsScoredHoweverUnlikely) {
  const Sampling sampling = {.top_k = 1, .repetition_penalty = 2, .logprobs = 3};
  std::vector<Draw> draws;
  for (const TokenId token : {0, 9, 77, 130}) {
    draws.push_back({.logits = logits_for({{130, 0.5F}, {0, 0.125F}, {9, 0.375F}}),
                     .sampling = sampling,
                     .biases = {{token, -kInfinity}},
                     .forced = token});
  }
  Sampler sampler(GetParam());
  const std::vector<SampleResult> results = sampler.results(draws);
  for (size_t i = 0; i < draws.size(); ++i) {
    EXPECT_EQ(results.at(i).token, draws[i].forced);
    EXPECT_EQ(logprob_mismatches(draws[i], results.at(i)), "");
  }
  EXPECT_EQ(
      sampler.tokens({{.logits = logits_with({{7, kNan}}), .sampling = sampling, .forced = 3}}),
      Tokens{kNoToken});
}

TEST_P(OpSuite, ARowThatIsNotFiniteFailsAlone) {
  const auto good = logits_with({{42, 1}});
  Sampler sampler(GetParam());
  for (const Sampling& sampling :
       {kGreedy, Sampling{.top_p = 0.9F, .top_k = 3, .repetition_penalty = 2, .logprobs = 20}}) {
    EXPECT_EQ(sampler.tokens({{std::vector(kVocabulary, kNan), sampling},
                              {good, sampling},
                              {logits_with({{42, 1}, {130, kNan}}), sampling},
                              {logits_with({{42, 1}, {0, -kNan}}), sampling},
                              {logits_with({{7, kInfinity}}), sampling},
                              {logits_with({{7, -kInfinity}}), sampling},
                              {logits_with({{7, kNan}}), sampling, {{7, -kInfinity}}},
                              {good, sampling}}),
              (Tokens{kNoToken, 42, kNoToken, kNoToken, kNoToken, kNoToken, kNoToken, 42}));
  }
}

template <typename T>
T one_of(Rig& rig, std::initializer_list<T> choices) {
  return *(choices.begin() + (rig.random_bits() % choices.size()));
}

// Half of the draws have logits in quarters and exact penalties, which makes for many true ties.
Draw random_draw(Rig& rig) {
  const int32_t size = rig.config().vocabulary_size;
  const bool coarse = rig.random_below(2) == 0;
  Draw draw{rig.random(1, size, one_of(rig, {0.5F, 3.0F}), Precision::kFull).values};
  if (coarse) {
    for (float& logit : draw.logits) logit = std::round(logit * 4) / 4;
  }
  draw.sampling = {.seed = rig.random_bits(),
                   .temperature = one_of(rig, {0.0F, 0.1F, 0.7F, 1.0F, 1.0F, 2.0F}),
                   .top_p = one_of(rig, {1.0F, 1.0F, 0.95F, 0.5F, 0.1F}),
                   .min_p = one_of(rig, {0.0F, 0.0F, 0.01F, 0.3F}),
                   .top_k = one_of(rig, {0, 0, 2, 40, size / 2, size - 1}),
                   .repetition_penalty = one_of(rig, {1.0F, 0.5F, coarse ? 2.0F : 1.3F}),
                   .frequency_penalty = one_of(rig, {0.0F, -0.25F, coarse ? 0.5F : 0.3F}),
                   .presence_penalty = one_of(rig, {0.0F, -1.0F, 1.5F}),
                   .logprobs = one_of(rig, {-1, 0, 1, 5, kMaxTopLogprobs})};
  draw.prompt = rig.random_tokens(1 + rig.random_below(40));
  draw.output = rig.random_tokens(rig.random_below(40));
  const auto likeliest = std::ranges::max_element(draw.logits) - draw.logits.begin();
  draw.output.insert(draw.output.end(), rig.random_below(3), static_cast<TokenId>(likeliest));
  const int32_t biases = one_of(rig, {0, 3, std::min(kMaxSampleBiases, size / 2)});
  for (int32_t i = 0; i < biases; ++i) {
    draw.biases.push_back(
        {size - 1 - (i * (size / biases)), one_of(rig, {-kInfinity, -1.0F, 2.5F})});
  }
  return draw;
}

TEST_P(OpSuite, AgreesWithTheReferenceSampler) {
  for (const auto& [vocabulary_size, count] : {std::pair{131, 280}, {2051, 70}, {49157, 12}}) {
    Sampler sampler(GetParam(), vocabulary_size);
    std::vector<Draw> draws(count);
    for (Draw& draw : draws) draw = random_draw(sampler.rig());
    const std::vector<SampleResult> results = sampler.results(draws);
    int undecided = 0;
    for (int i = 0; i < count; ++i) {
      SCOPED_TRACE(testing::Message() << "draw " << i << " of " << vocabulary_size << " tokens");
      const Tokens possible = possible_tokens(draws[i]);
      ASSERT_EQ(std::ranges::count(possible, results.at(i).token), 1)
          << "drew " << results[i].token << ", not " << testing::PrintToString(possible);
      ASSERT_EQ(logprob_mismatches(draws[i], results[i]), "");
      if (possible.size() > 1) ++undecided;
    }
    EXPECT_LE(undecided, count / 20);
  }
}

// Three sequences draw 10, nothing and 20. The next step names them in another order, embeds those
// tokens and is penalised for them.
void check_pending_tokens(const Device& device, bool overlapped) {
  Rig rig(device, small_config());
  Table table(kVocabulary, 8);
  for (TokenId id = 0; id < kVocabulary; ++id) table.row(id)[0] = static_cast<float>(id);
  const Matrix embedding = rig.pack(table);
  const Buffer residual = rig.allocate(Rows::kTokens, 8, Precision::kFull);
  const Buffer first = rig.allocate(Rows::kSamples, kVocabulary, Precision::kFull);
  const Buffer second = rig.allocate(Rows::kSamples, kVocabulary, Precision::kFull);
  rig.start();
  rig.write(first, one_row_each(
                       {logits_with({{10, 1}}), logits_with({{5, kNan}}), logits_with({{20, 1}})}));
  rig.write(second, one_row_each({4, logits_with({{10, 3}, {20, 2}})}));

  Step step;
  const auto add = [&](BlockId block, int32_t position, TokenId token) {
    add_segment(step, std::array{token}, position, std::array{block}, rig.config().block_size);
    add_sample(step, 0).sampling = {.temperature = 0, .repetition_penalty = 2};
  };
  for (const BlockId block : {0, 1, 2}) add(block, 0, 1);
  rig.ops().launch(step, [&] { rig.ops().sample(first); });
  step.clear();
  std::array<StepResult, 2> results;
  if (!overlapped) must(rig.ops().collect(results[0]));
  add(2, 1, pending_token(2));
  add(3, 0, 77);
  add(0, 1, pending_token(0));
  add(1, 1, pending_token(1));
  rig.ops().launch(step, [&] {
    rig.ops().embed(embedding, residual);
    rig.ops().sample(second);
  });
  std::ranges::fill(step.tokens, 99);
  if (overlapped) must(rig.ops().collect(results[0]));
  must(rig.ops().collect(results[1]));

  Tokens drawn;
  for (const StepResult& result : results) {
    for (const SampleResult& sample : result.samples) drawn.push_back(sample.token);
  }
  EXPECT_EQ(drawn, (Tokens{10, kNoToken, 20, 10, 10, 20, 10}));
  const Table rows = rig.read(residual, 4);
  EXPECT_EQ((std::array{rows.row(0)[0], rows.row(1)[0], rows.row(2)[0], rows.row(3)[0]}),
            (std::array<float, 4>{20, 77, 10, 0}));
}

TEST_P(OpSuite, FillsInPendingTokens) {
  if (Rig(GetParam(), small_config()).ops().depth() < 2) {
    GTEST_SKIP() << "this back end runs one step at a time, so no token is ever pending";
  }
  check_pending_tokens(GetParam(), true);
  check_pending_tokens(GetParam(), false);
}

}  // namespace
}  // namespace takt

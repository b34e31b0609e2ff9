// The logit bound. On teacher-forced text, our error against transformers in float32 is at most
// twice that of transformers in bf16, and the top token matches wherever the reference's margin
// exceeds twice that bound.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <iostream>

#include "takt/model/model.h"
#include "tests/ops/suite.h"
#include "tests/support/golden.h"
#include "tests/support/must.h"
#include "tests/support/steps.h"
#include "tests/support/temporary_folder.h"

namespace takt {
namespace {

constexpr int32_t kBlockSize = 64;
constexpr int32_t kChunk = 150;  // so that chunks end inside blocks

// A model on a device, with room for one sequence.
class Runner {
 public:
  Runner(const Device& device, const ModelConfig& config, const std::filesystem::path& weights,
         int32_t positions)
      : table_(shuffled_tables(std::array{positions}, kBlockSize).front()) {
    OpsConfig shapes = ops_config(config);
    shapes.block_size = kBlockSize;
    shapes.max_tokens = kChunk;
    shapes.max_sequences = kChunk;
    shapes.max_positions = config.max_positions;
    ops_ = must(device.make(shapes));
    model_ = must(Model::load(config, *must(open_safetensors(weights)), *ops_, {}));
    must(ops_->allocate_cache(static_cast<int32_t>(table_.size())));
  }

  Model& model() { return *model_; }

  Step step(std::span<const TokenId> tokens, int32_t position) const {
    Step out;
    add_segment(out, tokens, position, table_, kBlockSize);
    return out;
  }

 private:
  std::vector<BlockId> table_;
  std::unique_ptr<Ops> ops_;
  std::unique_ptr<Model> model_;
};

struct Errors {
  void add(double error) {
    largest = std::max(largest, error);
    squares += error * error;
    ++count;
  }
  double rms() const { return std::sqrt(squares / count); }

  double largest = 0;
  double squares = 0;
  int count = 0;
};

class Comparison {
 public:
  void add(std::span<const float> logits, const std::vector<GoldenLogit>& golden) {
    for (const GoldenLogit& entry : golden) {
      ours_.add(std::abs(logits[entry.token] - entry.logit));
      bf16_.add(entry.bf16_error);
    }
    const auto top = std::max_element(logits.data(), logits.data() + logits.size()) - logits.data();
    margins_.push_back(golden[0].logit - golden[1].logit);
    if (top != golden[0].token) missed_margins_.push_back(margins_.back());
  }

  void check(const std::string& name) const {
    const double bound = 2 * bf16_.largest;
    const auto is_decisive = [&](double margin) { return margin > 2 * bound; };
    const auto decisive = std::ranges::count_if(margins_, is_decisive);
    EXPECT_LE(ours_.largest, bound) << name;
    EXPECT_LE(ours_.rms(), 2 * bf16_.rms()) << name;  // also fails on NaN
    EXPECT_EQ(std::ranges::count_if(missed_margins_, is_decisive), 0) << name;
    EXPECT_GT(decisive, 0) << name;
    std::cout << name << ", " << margins_.size() << " positions: largest error " << ours_.largest
              << " (bf16 " << bf16_.largest << "), RMS " << ours_.rms() << " (bf16 " << bf16_.rms()
              << "); top token differs at " << missed_margins_.size() << ", and must not at "
              << decisive << "\n";
  }

 private:
  Errors ours_;
  Errors bf16_;
  std::vector<double> margins_;
  std::vector<double> missed_margins_;
};

// Prefills in chunks, and feeds the last `decodes` tokens one at a time.
Comparison compare(Runner& runner, const Golden& golden, int32_t decodes) {
  const auto positions = static_cast<int32_t>(golden.tokens.size());
  Comparison comparison;
  for (int32_t position = 0; position < positions;) {
    const int32_t count = std::clamp(positions - decodes - position, 1, kChunk);
    Step step = runner.step(std::span(golden.tokens).subspan(position, count), position);
    for (int32_t offset = 0; offset < count; ++offset) {
      if (golden.logits.contains(position + offset)) add_sample(step, offset);
    }
    const std::vector<float> logits = must(runner.model().logits(step));
    for (size_t i = 0; i < step.samples.size(); ++i) {
      const size_t width = logits.size() / step.samples.size();
      comparison.add(std::span(logits).subspan(i * width, width),
                     golden.logits.at(step.samples[i].position - 1));
    }
    position += count;
  }
  return comparison;
}

Runner runner_for(const Device& device, const std::filesystem::path& config_folder,
                  const std::filesystem::path& weights, const Golden& golden) {
  return {device, must(read_model_config(config_folder)), weights,
          static_cast<int32_t>(golden.tokens.size())};
}

TEST_P(LogitSuite, TinyModel) {
  const Golden golden = read_golden("tiny");
  ASSERT_GE(golden.logits.size(), 1000U);
  Runner runner = runner_for(GetParam(), kTinyLlama, kTinyLlama, golden);
  compare(runner, golden, 20).check("tiny");
}

// tests/model shows that every spelling gives the same frequencies, so a slow device takes one.
TEST_P(LogitSuite, EachRopeTypeAndSpellingPastPosition1000) {
  for (const char* name : kRopeGoldens) {
    Golden golden = read_golden(name);
    ASSERT_GE(golden.configs.size(), 3U);
    if (GetParam().slow) golden.configs.resize(1);
    for (const std::string& config : golden.configs) {
      SCOPED_TRACE(config);
      const TemporaryFolder folder;
      folder.write("config.json", config);
      Runner runner = runner_for(GetParam(), folder.path(), kTinyLlama, golden);
      compare(runner, golden, 2).check(name);
    }
  }
}

TEST_P(LogitSuite, EachFamilyAsOldAndNewTransformersSaveIt) {
  for (const std::string name : kFamilyGoldens) {
    const Golden golden = read_golden(name);
    const std::string saved = "data/families/" + name;
    Runner runner = runner_for(GetParam(), saved, saved, golden);
    compare(runner, golden, 3).check(name);
    if (GetParam().slow) continue;  // reading a config does not depend on the device
    const TemporaryFolder old;
    old.write("config.json", golden.configs.at(0));
    Runner old_runner = runner_for(GetParam(), old.path(), saved, golden);
    compare(old_runner, golden, 3).check(name + " with the older config");
  }
}

TEST_P(LogitSuite, LaunchDrawsFromTheSameLogits) {
  const Golden golden = read_golden("tiny");
  Runner runner = runner_for(GetParam(), kTinyLlama, kTinyLlama, golden);
  Step step = runner.step(std::span(golden.tokens).first(19), 0);
  add_sample(step, 18).sampling = {.temperature = 0};
  const std::vector<float> logits = must(runner.model().logits(step));
  runner.model().launch(step);
  StepResult result;
  must(runner.model().collect(result));
  ASSERT_EQ(result.samples.size(), 1U);
  EXPECT_EQ(result.samples[0].token, std::ranges::max_element(logits) - logits.begin());
}

TEST_P(LogitSuite, RealModel) {
  const char* folder = std::getenv("TAKT_TEST_MODEL");  // NOLINT(concurrency-mt-unsafe)
  if (folder == nullptr || *folder == '\0') {
    GTEST_SKIP() << "TAKT_TEST_MODEL does not name HuggingFaceTB/SmolLM2-135M-Instruct's folder";
  }
  Golden golden = read_golden("real");
  ASSERT_GE(golden.logits.size(), 1000U);
  if (GetParam().slow) golden.tokens.resize(24);
  Runner runner = runner_for(GetParam(), folder, folder, golden);
  compare(runner, golden, GetParam().slow ? 1 : 20).check("SmolLM2-135M-Instruct");
}

}  // namespace
}  // namespace takt

#include <algorithm>
#include <array>
#include <cstdlib>

#include "takt/model/model.h"
#include "tests/ops/logit_bound.h"
#include "tests/ops/suite.h"
#include "tests/support/golden.h"
#include "tests/support/must.h"
#include "tests/support/steps.h"
#include "tests/support/temporary_folder.h"

namespace takt {
namespace {

// A model on a device, with room for one sequence.
class Runner {
 public:
  Runner(const Device& device, const ModelConfig& config, const std::filesystem::path& weights,
         int32_t positions)
      : table_(shuffled_tables(std::array{positions}, kLogitBlockSize).front()) {
    OpsConfig shapes = ops_config(config);
    shapes.block_size = kLogitBlockSize;
    shapes.max_tokens = kLogitChunk;
    shapes.max_sequences = kLogitChunk;
    shapes.max_positions = config.max_positions;
    ops_ = must(device.make(shapes));
    model_ = must(Model::load(config, *must(open_safetensors(weights)), *ops_, {}));
    must(ops_->allocate_cache(static_cast<int32_t>(table_.size())));
  }

  Model& model() { return *model_; }
  std::vector<float> logits(const Step& step) { return must(model_->logits(step)); }

  Step step(std::span<const TokenId> tokens, int32_t position) const {
    Step out;
    add_segment(out, tokens, position, table_, kLogitBlockSize);
    return out;
  }

 private:
  std::vector<BlockId> table_;
  std::unique_ptr<Ops> ops_;
  std::unique_ptr<Model> model_;
};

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

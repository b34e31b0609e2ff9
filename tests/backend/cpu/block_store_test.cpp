// Copying blocks of the KV cache from one back end to another.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <set>

#include "takt/backend/cpu/cpu_ops.h"
#include "takt/model/model.h"
#include "tests/ops/rig.h"
#include "tests/support/golden.h"
#include "tests/support/must.h"
#include "tests/support/steps.h"

namespace takt {
namespace {

using Blocks = std::vector<BlockId>;
using Bytes = std::vector<std::byte>;

constexpr int kBlockSize = 16;
constexpr int kBlocks = 6;
constexpr int kCopied = 2 * kBlockSize;  // positions

Device cpu_device() {
  return {.make = [](const OpsConfig& config) { return make_cpu_ops(config, {.threads = 2}); }};
}

class Server {
 public:
  Server() { rig_.start(kBlocks); }

  BlockStore& store() { return *model_->block_store(); }
  int32_t vocabulary_size() const { return rig_.config().vocabulary_size; }

  Bytes read(const Blocks& blocks) {
    Bytes bytes(blocks.size() * store().block_bytes());
    must(store().read_blocks(blocks, bytes));
    return bytes;
  }

  // Computes a text from `position` on. A bias makes kRepeated win, unless the penalties know of
  // its uses in the first two blocks.
  SampleResult answer(const Blocks& table, int position, float penalty = 2) {
    std::vector<TokenId> tokens(kCopied, kRepeated);
    tokens.insert(tokens.end(), {9, 10, 11});
    Step step;
    add_segment(step, std::span(tokens).subspan(position), position, table, kBlockSize);
    const LogitBias bias = {.token = kRepeated, .bias = 40};
    Sample& sample = add_sample(step, static_cast<int32_t>(step.tokens.size()) - 1, {&bias, 1});
    sample.prompt_length = 0;
    sample.sampling = {.temperature = 0, .frequency_penalty = penalty, .logprobs = 1};
    StepResult result;
    model_->launch(step);
    must(model_->collect(result));
    return result.samples[0];
  }

  static constexpr TokenId kRepeated = 7;

 private:
  OpsConfig shapes() const {
    OpsConfig config = ops_config(model_config_);
    config.block_size = kBlockSize;
    config.max_tokens = config.max_positions = 3 * kBlockSize;
    config.max_sequences = 1;
    return config;
  }

  ModelConfig model_config_ = must(read_model_config(kTinyLlama));
  Rig rig_{cpu_device(), shapes()};
  std::unique_ptr<Model> model_ =
      must(Model::load(model_config_, *must(open_safetensors(kTinyLlama)), rig_.ops(), {}));
};

TEST(BlockStore, CopiedBlocksGiveTheSameAnswerPenaltiesIncluded) {
  Server sender;
  EXPECT_EQ(sender.answer({4, 1, 2}, 0, 0).token, Server::kRepeated);
  const SampleResult expected = sender.answer({4, 1, 2}, 0);
  EXPECT_NE(expected.token, Server::kRepeated);

  Server receiver;
  const Bytes bytes = sender.read({4, 1});
  must(receiver.store().write_blocks(Blocks{0, 5}, bytes));
  const SampleResult got = receiver.answer({0, 5, 3}, kCopied);
  EXPECT_EQ(got.token, expected.token);
  EXPECT_EQ(got.logprob, expected.logprob);
  EXPECT_TRUE(receiver.read({0, 5}) == bytes);
  EXPECT_TRUE(receiver.read({1, 2, 4}) == Server().read({1, 2, 4}));
}

TEST(BlockStore, ATokenIdOutsideTheVocabularyIsRefusedAndNothingIsWritten) {
  Server server;
  server.answer({0, 1, 2}, 0);
  const Bytes untouched = server.read({3, 4});
  for (const TokenId token : {-1, server.vocabulary_size(), std::numeric_limits<TokenId>::min()}) {
    Bytes bytes = server.read({0, 1});
    std::memcpy(&bytes[bytes.size() - sizeof(token)], &token, sizeof(token));
    EXPECT_EQ(server.store().write_blocks(Blocks{3, 4}, bytes).message(),
              "a block holds token id " + std::to_string(token) + ", outside the vocabulary of " +
                  std::to_string(server.vocabulary_size()));
    EXPECT_TRUE(server.read({3, 4}) == untouched);
  }
}

TEST(BlockStore, KeysThatAreNotNumbersFailOnlyTheSequenceThatReadsThem) {
  Server server;
  const SampleResult before = server.answer({0, 1, 2}, 0);
  Bytes bytes = server.read({0});
  std::fill_n(bytes.begin(), bytes.size() - (kBlockSize * sizeof(TokenId)), std::byte{0xff});
  must(server.store().write_blocks(Blocks{3}, bytes));
  EXPECT_EQ(server.answer({3, 1, 4}, kCopied).token, kNoToken);
  EXPECT_EQ(server.answer({0, 1, 4}, kCopied).logprob, before.logprob);
}

TEST(BlockStore, AWrongSizeOrAnUnknownBlockIsAnError) {
  Server server;
  Bytes bytes = server.read({0});
  for (const Blocks& blocks : {Blocks{}, Blocks{0, 1}, Blocks{-1}, Blocks{kBlocks}}) {
    EXPECT_FALSE(server.store().read_blocks(blocks, bytes).ok());
    EXPECT_FALSE(server.store().write_blocks(blocks, bytes).ok());
  }
  EXPECT_TRUE(server.store().write_blocks({}, {}).ok());
}

TEST(BlockStore, TheLayoutChangesWithTheShapeOfABlockAndNotWithTheLimits) {
  const auto layout = [](const OpsConfig& config) {
    Rig rig(cpu_device(), config);
    rig.start();
    EXPECT_EQ(rig.ops().block_store()->block_bytes(), rig.ops().cache_bytes_per_block());
    return rig.ops().block_store()->block_layout();
  };
  std::set<std::string> layouts = {layout(small_config()), layout(small_config(32))};
  for (const auto field : {&OpsConfig::block_size, &OpsConfig::layers, &OpsConfig::kv_heads}) {
    OpsConfig config = small_config();
    config.*field *= 2;
    config.heads = config.kv_heads;
    layouts.insert(layout(config));
  }
  EXPECT_EQ(layouts.size(), 5U);
  OpsConfig larger = small_config();
  larger.max_sequences *= 2;
  EXPECT_EQ(layout(larger), layout(small_config()));
}

}  // namespace
}  // namespace takt

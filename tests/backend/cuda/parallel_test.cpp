// Tensor parallelism, on emulated GPUs whose NCCL checks that every rank makes the same calls.

#include <gtest/gtest.h>

#include <array>
#include <filesystem>

#include "takt/backend/cuda/cuda_ops.h"
#include "takt/model/parallel_model.h"
#include "tests/ops/logit_bound.h"
#include "tests/support/must.h"

namespace takt {
namespace {

// With room for two sequences.
class Ranks {
 public:
  Ranks(const std::filesystem::path& folder, int32_t ranks, int32_t positions,
        const CudaOptions& options = {})
      : tables_(shuffled_tables(std::array{positions, positions}, kLogitBlockSize)) {
    const ModelConfig config = must(read_model_config(folder));
    OpsConfig shapes = ops_config(config);
    shapes.block_size = kLogitBlockSize;
    shapes.max_tokens = shapes.max_sequences = kLogitChunk;
    shapes.max_positions = config.max_positions;
    const ParallelModel::Sources sources{
        .ops =
            [=, group = must(make_gpu_group(ranks))](const Shard& shard) {
              return make_cuda_ops(shard_of(shapes, shard), options, group);
            },
        .checkpoint = [folder] { return open_safetensors(folder); }};
    model_ = must(ParallelModel::load(config, ranks, sources, {}));
    must(model_->allocate_cache(2 * static_cast<int32_t>(tables_[0].size())));
  }

  ParallelModel& model() { return *model_; }
  const std::vector<BlockId>& table(size_t sequence) const { return tables_[sequence]; }

  Step step(std::span<const TokenId> tokens, int32_t position, size_t sequence = 0) const {
    Step out;
    add_segment(out, tokens, position, tables_[sequence], kLogitBlockSize);
    return out;
  }

  // Every rank draws from its own copy, so all must have the same bits.
  std::vector<float> logits(const Step& step) {
    const std::vector<std::vector<float>> each = must(model_->logits(step));
    for (const std::vector<float>& other : each) EXPECT_TRUE(other == each.front());
    return each.front();
  }

  // Each step is launched before the token that it takes has been seen.
  std::vector<TokenId> draw(std::span<const TokenId> prompt, int32_t count) {
    std::vector<TokenId> tokens;
    const std::array pending = {pending_token(0)};
    for (int32_t i = 0; i <= count; ++i) {
      if (i < count) {
        Step next = i == 0 ? step(prompt, 0) : step(pending, std::ssize(prompt) + i - 1);
        add_sample(next, std::ssize(next.tokens) - 1).sampling = {.seed = 7};
        model_->launch(next);
      }
      if (i == 0) continue;
      StepResult result;
      must(model_->collect(result));
      tokens.push_back(result.samples.at(0).token);
    }
    return tokens;
  }

 private:
  std::vector<std::vector<BlockId>> tables_;
  std::unique_ptr<ParallelModel> model_;
};

// The model has two KV heads, so on four GPUs each is held twice.
TEST(TensorParallel, TwoAndFourGpusMeetTheLogitBound) {
  const Golden golden = read_golden("tiny");
  ASSERT_GE(golden.logits.size(), 1000U);
  for (const int32_t gpus : {2, 4}) {
    Ranks ranks(kTinyLlama, gpus, std::ssize(golden.tokens));
    compare(ranks, golden, 5).check("tiny on " + std::to_string(gpus) + " GPUs");
  }
}

// Between them they have biases, norms of heads, a tied head and a single KV head.
TEST(TensorParallel, EachFamilyMeetsTheLogitBound) {
  for (const std::string name : kFamilyGoldens) {
    const Golden golden = read_golden(name);
    Ranks ranks("data/families/" + name, 2, std::ssize(golden.tokens));
    compare(ranks, golden, 2).check(name + " on 2 GPUs");
  }
}

TEST(TensorParallel, GraphsDrawWhatSingleLaunchesDo) {
  const std::vector<TokenId> prompt = {5, 300, 17, 511, 0, 256, 255};
  Ranks ranks(kTinyLlama, 2, 64, {.deterministic = true});
  const std::vector<TokenId> plain = ranks.draw(prompt, 5);
  must(ranks.model().record_pass());
  EXPECT_EQ(ranks.draw(prompt, 5), plain);
}

TEST(TensorParallel, ABlockThatIsCopiedOutAndInGivesTheSameLogits) {
  const Golden golden = read_golden("tiny");
  const std::span tokens(golden.tokens);
  for (const bool fp8_cache : {false, true}) {
    Ranks ranks(kTinyLlama, 2, 128, {.fp8_cache = fp8_cache});
    ranks.logits(ranks.step(tokens.first(64), 0));
    const auto next_logits = [&](size_t sequence) {
      Step step = ranks.step(tokens.subspan(64, 1), 64, sequence);
      add_sample(step, 0);
      return ranks.logits(step);
    };
    const std::vector<float> expected = next_logits(0);
    ranks.logits(ranks.step(tokens.subspan(100, 64), 0, 1));
    EXPECT_FALSE(next_logits(1) == expected);

    BlockStore& store = *ranks.model().block_store();
    std::vector<std::byte> bytes(store.block_bytes());
    must(store.read_blocks(std::span(ranks.table(0)).first(1), bytes));
    must(store.write_blocks(std::span(ranks.table(1)).first(1), bytes));
    EXPECT_TRUE(next_logits(1) == expected);
  }
}

TEST(TensorParallel, TooFewGpusAreRefused) {
  const Status status = make_gpu_group(8).status();
  EXPECT_NE(status.message().find("tensor-parallel-size"), std::string::npos) << status.message();
}

}  // namespace
}  // namespace takt

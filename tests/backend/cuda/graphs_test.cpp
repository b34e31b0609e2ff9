// Steps that are replayed from a graph, beside steps that are launched kernel by kernel.

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <array>
#include <map>

#include "src/backend/cuda/device.h"
#include "src/backend/cuda/step_graphs.h"
#include "takt/backend/cuda/cuda_ops.h"
#include "takt/model/model.h"
#include "tests/support/golden.h"
#include "tests/support/must.h"
#include "tests/support/steps.h"

namespace takt {
namespace {

constexpr int32_t kBlockSize = 16;
constexpr std::array kLengths = {16, 320, 16, 16, 48};

// The tiny model, and five sequences that go on from their own last tokens.
class Generator {
 public:
  Generator(bool records, const CudaOptions& options, int32_t block_size = kBlockSize)
      : block_size_(block_size) {
    const ModelConfig config = must(read_model_config(kTinyLlama));
    OpsConfig shapes = ops_config(config);
    shapes.block_size = block_size;
    shapes.max_tokens = shapes.max_positions = 320;
    shapes.max_sequences = kLengths.size();
    ops_ = must(make_cuda_ops(shapes, options));
    model_ = must(Model::load(config, *must(open_safetensors(kTinyLlama)), *ops_, {}));
    must(ops_->allocate_cache(26));
    if (records) must(model_->record_pass());
  }

  // Gives each sequence this many tokens. One token is the last that it drew, still pending if it
  // was in the step before.
  void launch(const std::map<int32_t, int32_t>& counts) {
    Step step;
    std::map<int32_t, int32_t> samples;
    for (const auto& [sequence, count] : counts) {
      std::vector<TokenId> tokens(count);
      for (int32_t i = 0; i < count; ++i) tokens[i] = ((positions_[sequence] + i) * 7) % 500;
      if (count == 1 && samples_.contains(sequence)) tokens[0] = pending_token(samples_[sequence]);
      add_segment(step, tokens, positions_[sequence], tables_[sequence], block_size_);
      positions_[sequence] += count;
      samples[sequence] = static_cast<int32_t>(step.samples.size());
      Sample& sample = add_sample(step, count - 1, std::array{LogitBias{sequence + 1, 6}});
      sample.prompt_length = 0;
      sample.sampling = {.seed = 5U + sequence, .frequency_penalty = 2, .logprobs = 0};
    }
    model_->launch(step);
    samples_ = samples;
  }

  std::vector<TokenLogprob> collect() {
    StepResult result;
    must(model_->collect(result));
    std::vector<TokenLogprob> drawn;
    drawn.reserve(result.samples.size());
    for (const SampleResult& s : result.samples) drawn.push_back({s.token, s.logprob});
    return drawn;
  }

 private:
  int32_t block_size_;
  std::unique_ptr<Ops> ops_;
  std::unique_ptr<Model> model_;
  std::vector<std::vector<BlockId>> tables_ = shuffled_tables(kLengths, block_size_);
  std::array<int32_t, kLengths.size()> positions_{};
  std::map<int32_t, int32_t> samples_;
};

bool is_hopper() { return must(cuda::query_device()).capability == cuda::kHopperCapability; }

// Sizes go up and down, so that padding falls on what a larger step left. Every block of the cache
// belongs to a sequence, and the last step reads them all.
std::vector<std::vector<TokenLogprob>> generate(bool records, const CudaOptions& options) {
  const std::vector<std::map<int32_t, int32_t>> steps = {{{0, 3}, {1, 11}, {2, 2}, {3, 2}, {4, 17}},
                                                         {{0, 1}, {2, 1}, {4, 1}},
                                                         {{4, 1}},
                                                         {{0, 1}, {1, 9}, {4, 1}},
                                                         {{0, 1}, {1, 1}, {2, 1}, {3, 1}, {4, 1}}};
  Generator generator(records, options);
  std::vector<std::vector<TokenLogprob>> drawn;
  for (size_t i = 0; i <= steps.size(); ++i) {
    if (i < steps.size()) generator.launch(steps[i]);
    if (i > 0) drawn.push_back(generator.collect());
  }
  return drawn;
}

TEST(CudaGraphs, APaddedStepDrawsWhatAnUnpaddedOneDoes) {
  if (!is_hopper() && !must(cuda::query_device()).is_emulated()) {
    GTEST_SKIP() << "cuBLAS's bits depend on the number of rows";
  }
  const auto eager = generate(false, {.deterministic = is_hopper()});
  ASSERT_EQ(eager.back().size(), 5U);
  EXPECT_EQ(generate(true, {.deterministic = is_hopper()}), eager);
}

TEST(CudaGraphs, PaddingLeavesTheScalesOfFp8RowsAlone) {
  if (!is_hopper()) GTEST_SKIP() << "FP8 needs Hopper";
  const CudaOptions options{.deterministic = true, .fp8 = true};
  EXPECT_EQ(generate(true, options), generate(false, options));
}

void check_alone_and_in_a_batch(int32_t block_size) {
  Generator alone(true, {.deterministic = true}, block_size);
  alone.launch({{4, 20}});
  alone.launch({{4, 1}});
  const TokenLogprob first = alone.collect().back();
  const TokenLogprob second = alone.collect().back();

  Generator crowded(true, {.deterministic = true}, block_size);
  crowded.launch({{0, 5}, {4, 7}});
  crowded.launch({{1, 270}, {4, 13}});  // too large for a graph
  crowded.collect();
  crowded.launch({{0, 1}, {1, 1}, {4, 1}});
  EXPECT_EQ(crowded.collect().back(), first);
  EXPECT_EQ(crowded.collect().back(), second);
}

TEST(CudaGraphs, ADeterministicAnswerIsTheSameAloneAndInAnyBatch) {
  if (!is_hopper()) GTEST_SKIP() << "deterministic needs Hopper";
  check_alone_and_in_a_batch(kBlockSize);
  check_alone_and_in_a_batch(64);  // whose attention is the wgmma kernel's
}

TEST(CudaGraphs, ASmallStepIsFourCallsAndALargeOneNeverAllocatesOrWaits) {
  const auto calls =
      reinterpret_cast<uint64_t (*)(const char*)>(dlsym(RTLD_DEFAULT, "cudaEmulatorCallCount"));
  if (calls == nullptr) GTEST_SKIP() << "only the emulator counts calls";
  Generator generator(true, {});
  const auto count = [&](const std::map<int32_t, int32_t>& step, auto... names) {
    const std::array before = {calls(names)...};
    generator.launch(step);
    std::array made = {calls(names)...};
    for (size_t i = 0; i < made.size(); ++i) made[i] -= before[i];
    return std::vector(made.begin(), made.end());
  };
  using Counts = std::vector<uint64_t>;
  EXPECT_EQ(
      count({{0, 1}, {2, 6}}, nullptr, "cudaMemcpyAsync", "cudaGraphLaunch", "cudaEventRecord"),
      (Counts{4, 2, 1, 1}));
  EXPECT_EQ(count({{1, 257}}, "cudaMemcpyAsync", "cudaGraphLaunch", "cudaMalloc", "cudaHostAlloc",
                  "cudaStreamBeginCapture", "cudaStreamSynchronize", "cudaEventSynchronize",
                  "cudaDeviceSynchronize"),
            (Counts{2, 0, 0, 0, 0, 0, 0, 0}));
}

TEST(CudaGraphs, SizesEndAtTheLargestStep) {
  using Sizes = std::vector<int32_t>;
  EXPECT_EQ(cuda::graph_sizes(1), Sizes{1});
  EXPECT_EQ(cuda::graph_sizes(24), (Sizes{1, 2, 4, 8, 16, 24}));
  EXPECT_EQ(cuda::graph_sizes(8192),
            (Sizes{1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 160, 192, 224, 256}));
}

}  // namespace
}  // namespace takt
